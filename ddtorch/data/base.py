"""What a data set provides."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, TypeVar

from ddtorch.data.augment import Augmentation
from ddtorch.data.batches import Held
from ddtorch.data.truth import Truth
from ddtorch.draws import Draws
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.settings import Settings, require, setting

Value = TypeVar("Value", int, float)
MAX_SAMPLES = 10**8
_REFERENCE_ROWS = 256
_ENOUGH_VALIDATION_ROWS = 2000


def for_task(value: Value | tuple[Value, ...], task: int) -> Value:
    return value[task] if isinstance(value, tuple) else value


@dataclass
class Problem:
    """One task's float64 samples in each trial of `draws`. Classes are one-hot targets.

    `draw_test` is called when the test rows are first needed. It returns their inputs and targets,
    shaped as the training ones, with one trial if all the trials share them.

    >>> from ddtorch.data import Digits
    >>> problem = Digits(n=30).sample(Draws(seed=0, trials=(0, 1)))
    >>> problem.inputs.whole().shape, problem.test[1].shape
    (torch.Size([2, 30, 64]), torch.Size([2, 500, 10]))
    """

    data: Data
    draws: Draws
    inputs: Columns  # (trials, rows, inputs); `Columns.of(tensor)` makes one
    targets: torch.Tensor  # (trials, rows, outputs)
    draw_test: Callable[[], tuple[torch.Tensor, torch.Tensor]]
    truth: Truth | None = None
    encoding: dict[str, Any] = field(default_factory=dict)  # how raw rows become inputs
    held_out: Literal["test", "validation"] = "test"  # which rows `test` holds

    @cached_property
    def test(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.draw_test()

    @cached_property
    def validation(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs and targets of the `data.n_val` validation rows."""
        assert self.data.n_val
        return self.data.rows_after(replace(self.draws, member=0), self.data.n_val)

    def on_validation_rows(self) -> Problem:
        """The same training rows, with the validation rows in place of the test rows.

        Whatever scores a fit on `test` can then score it on those.
        """
        rows = self.validation
        return replace(self, draw_test=lambda: rows, held_out="validation")

    def fakes(self, start: int, stop: int, *, test: bool = False) -> torch.Tensor:
        """A range of the independent N(0, 1) columns: (trials, rows, stop − start)."""
        if test:
            return self.draws.matrix(f"{self.held_out} fakes", self.test[0].shape[1], start, stop)
        return self.draws.matrix("fakes", self.inputs.rows, start, stop)

    def padded_inputs(self, fakes: int, *, test: bool = False) -> torch.Tensor:
        """The inputs with fake ones before them: (trials or 1, rows, fakes + inputs)."""
        real = self.test[0] if test else self.inputs.whole()
        if not fakes:
            return real
        return torch.cat(
            [self.fakes(0, fakes, test=test), real.expand(len(self.targets), -1, -1)], 2
        )

    def labels(self, targets: torch.Tensor) -> torch.Tensor:
        """The first trial's targets as a batch holds them: classes as (rows,) numbers."""
        has_classes = self.data.has_classes and targets.shape[2] > 1
        return targets[0].argmax(1) if has_classes else targets[0]

    def as_stored(self, dtype: torch.dtype, *, test: bool) -> Held:
        """The first trial's rows in as little memory as will do for batches of `dtype`."""
        inputs, targets = self.test if test else (self.inputs.whole(), self.targets)
        return Held(inputs[0].to(dtype), self.labels(targets))

    @cached_property
    def typical_inputs(self) -> torch.Tensor:
        """Training inputs that set default scales. They do not vary with the trial or with n,
        so that those sweeps see one model, unless the data is preprocessed per trial."""
        if self.data.fitted_to_sample:
            return self.inputs.whole()[0, :_REFERENCE_ROWS].cpu()
        return _typical_inputs(self.data.with_samples(_REFERENCE_ROWS))


@lru_cache(maxsize=4)
def _typical_inputs(data: Data) -> torch.Tensor:
    return data.sample(Draws(0, (0,))).inputs.whole()[0]


@dataclass(frozen=True, kw_only=True)
class Data(Settings):
    """A source of samples. Subclass it with `inputs`, `outputs` and `sample`.

    The rows drawn for a smaller n must be the first rows drawn for a larger one, as they are from
    the methods of `draws`.

    >>> @dataclass(frozen=True, kw_only=True)
    ... class Square(Data):
    ...     inputs, outputs = 1, 1
    ...     def sample(self, draws):
    ...         x, x_test = draws.rows("train", self.samples(), 1), draws.rows("test", 50, 1)
    ...         return Problem(self, draws, Columns.of(x), x**2, lambda: (x_test, x_test**2))
    >>> Square(n=7).sample(Draws(seed=0, trials=(0, 1))).targets.shape
    torch.Size([2, 7, 1])
    """

    prefix: ClassVar[str] = "data."
    has_truth: ClassVar[bool] = False
    is_synthetic: ClassVar[bool] = False  # each trial draws a law of its own
    fitted_to_sample: ClassVar[bool] = False  # preprocessing depends on the training rows

    n: int | tuple[int, ...] | None = setting(
        100, "training samples; a list gives each task's", least=1, most=MAX_SAMPLES
    )
    n_val: int | None = setting(
        None, "validation rows; null has them only where they are needed", least=1, most=MAX_SAMPLES
    )
    label_noise: float = setting(0.0, "share of training labels redrawn at random", least=0, most=1)

    @property
    def inputs(self) -> int:
        raise NotImplementedError

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample, before it is flattened to `inputs` numbers."""
        return (self.inputs,)

    @property
    def outputs(self) -> int:
        raise NotImplementedError

    @property
    def has_classes(self) -> bool:
        return False

    @property
    def augmentation(self) -> Augmentation | None:
        """How a network's training batches are varied from epoch to epoch."""
        return None

    @property
    def is_standard_normal(self) -> bool:
        """Whether the inputs are independent N(0, 1) numbers, under a linear teacher."""
        return False

    @property
    def test_rows(self) -> int:
        """For the memory estimate."""
        return 0

    @property
    def pool_rows(self) -> int:
        """The most training samples that can be drawn."""
        return MAX_SAMPLES

    @property
    def nested_in_width(self) -> bool:
        return True

    @property
    def nested_in_rows(self) -> bool:
        return not (self.fitted_to_sample or self.n_val)

    @property
    def distinct_share(self) -> float:
        """The share of its rows that are no copies of others."""
        return 1.0

    @property
    def repeats_rows(self) -> bool:
        """Whether the training rows are drawn with replacement."""
        return False

    @property
    def is_redrawn(self) -> bool:
        """Whether a network gets its training rows anew in each epoch, from `redrawn`."""
        return False

    def redrawn(self, draws: Draws, epoch: int) -> Problem:
        raise NotImplementedError

    def samples(self, task: int = 0) -> int:
        assert self.n is not None
        return for_task(self.n, task)

    def with_samples(self, n: int) -> Data:
        return replace(self, n=min(n, self.pool_rows))

    def with_validation(self) -> Data:
        """These settings with `n_val` filled in, and with `n` lowered if too few rows are spare.

        By default it takes the spare rows, up to 2,000. If they are fewer than that and than a
        fifth of all the rows outside the test set, the training rows make up the difference.

        >>> from ddtorch.data import Digits
        >>> [(data.n, data.n_val) for data in (Digits(n=n).with_validation() for n in (500, 1297))]
        [(500, 797), (1038, 259)]
        """
        counts = self.n if isinstance(self.n, tuple) else (self.samples(),)
        spare = self.pool_rows - max(counts)
        if spare < 0:  # which `check` refuses
            return self
        usual = min(max(spare, self.pool_rows // 5, 1), _ENOUGH_VALIDATION_ROWS)
        count = self.n_val or usual
        require(
            count <= spare or count < self.pool_rows - 1,
            f"data.n_val={count} leaves too few of the {self.pool_rows:,} rows to train on.",
        )
        n = tuple(min(each, self.pool_rows - count) for each in counts)
        return replace(self, n=n if isinstance(self.n, tuple) else n[0], n_val=count)

    def validation_identity(self) -> dict[str, Any]:
        """Keys that name validation rows of its own, in the id of a point that they can change."""
        return {}

    def rows_after(self, draws: Draws, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs and targets of the samples that a larger `n` would add, with label noise."""
        n = self.samples(draws.task)
        more = self.with_samples(n + count).sample(draws)
        return more.inputs.whole()[:, n:].clone(), more.targets[:, n:]

    def specialised(self, width: int, tasks: int) -> Data:
        """These settings as a run of this width and task count sees them."""
        return self

    def check(self, tasks: int) -> None:
        """Refuse settings that cannot be sampled."""
        require(self.n is not None, "data.n must be a whole number.")
        self.check_per_task("n", tasks)

    def check_per_task(self, name: str, tasks: int) -> None:
        value = getattr(self, name)
        if isinstance(value, tuple):
            require(
                len(value) == tasks,
                f"data.{name} lists {len(value)} values, but tasks={tasks}. Give one for each "
                "task, or sweep it with -m and no brackets.",
            )

    def account(self) -> str:
        """What was read from the user's files, in a few lines."""
        return ""

    @property
    def rows_left_out(self) -> int:
        """Of those files, such as rows with gaps."""
        return 0

    def prepare(self) -> None:
        """Fetch or verify files, once, before any work starts."""

    def memory(self, *, whole: bool = True, tested: bool = False) -> int:
        """Float64 entries that one trial's samples take.

        Data that is made on demand takes less unless the inputs are read `whole`, and more if the
        test rows are needed (`tested`).
        """
        return (self.samples() + self.test_rows + (self.n_val or 0)) * (self.inputs + self.outputs)

    def sample(self, draws: Draws) -> Problem:
        raise NotImplementedError

    def relabel(
        self, draws: Draws, targets: torch.Tensor, redraw: Callable[[], torch.Tensor] | None = None
    ) -> torch.Tensor:
        """Apply `label_noise`. New labels come from `redraw`, or else are uniform classes."""
        if not self.label_noise:
            return targets
        _, n, outputs = targets.shape
        coins = draws.each("label noise", lambda rng: rng.random((n, 2)))
        classes = (coins[..., 1] * outputs).long()
        fresh = redraw() if redraw else torch.nn.functional.one_hot(classes, outputs).to(targets)
        return torch.where(coins[..., :1] < self.label_noise, fresh, targets)
