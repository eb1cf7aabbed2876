"""One trial's data as a Lightning DataModule."""

from __future__ import annotations

import copy

import lightning

from ddtorch.data.batches import Batches


class DataModule(lightning.LightningDataModule):
    """The training, validation and test batches of one row of a sweep. `ddtorch.build` makes it.

    A batch is `(x, y)`: x is (rows, inputs), and y is (rows, outputs), or (rows,) class numbers.
    Training batches come in the sweep's own order. Validation rows are never test rows. If the
    data has no rows to spare for them, there are none until you set `data.n_val`.

    >>> from ddtorch import Experiment, build
    >>> _, data = build(Experiment(width=30))
    >>> x, y = next(iter(data.train_dataloader()))
    >>> tuple(x.shape), tuple(y.shape)
    ((100, 30), (100, 1))
    """

    def __init__(self, train: Batches, test: Batches, validation: Batches | None = None) -> None:
        super().__init__()
        self.train, self.test, self.validation = train, test, validation

    def _own_share(self, batches: Batches) -> Batches:
        own = copy.copy(batches)
        if self.trainer:
            own.share = self.trainer.global_rank, self.trainer.world_size
        return own

    def train_dataloader(self) -> Batches:
        return self._own_share(self.train)

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._own_share(self.validation) if self.validation else []

    def test_dataloader(self) -> Batches:
        return self._own_share(self.test)
