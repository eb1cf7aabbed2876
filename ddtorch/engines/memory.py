"""The parts of a job's memory that several engines have in common, in float64 entries.

An estimate is meant to lie within a factor of two of the real peak, beyond the libraries' own
memory. `benchmarks/memory.py` measures that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ddtorch.data import Data
from ddtorch.data.images import Images, StoredImages
from ddtorch.engines.base import checked
from ddtorch.engines.references import has_reference
from ddtorch.experiment import Point
from ddtorch.linalg.columns import HOLD_LIMIT, column_entries
from ddtorch.linalg.memory import Footprint
from ddtorch.linalg.spectrum import SQUARE
from ddtorch.linalg.system import chunk_size
from ddtorch.models import NTK, Kernel, LinearModel
from ddtorch.models.convolutional import ConvNet
from ddtorch.models.kernel import pool_size
from ddtorch.models.trees import Ensemble

_SNAPSHOTS = 20
_PAIR_TEST_ROWS = 2000


def reads_pixels(point: Point) -> bool:
    """Whether the model takes images as the bytes that they are stored in."""
    return isinstance(point.model, ConvNet) and isinstance(point.source, Images)


def drawn_test_rows(source: Data) -> int:
    """A task of two classes takes only their fifth of a stored test set."""
    is_pair = isinstance(source, StoredImages) and source.pairs
    return min(source.test_rows, _PAIR_TEST_ROWS) if is_pair else source.test_rows


def data_entries(point: Point, trials: int) -> int:
    """The samples of every task, in one process."""
    if reads_pixels(point):
        return trials * point.source.memory() // 4  # with the file that they were read from
    is_read_in_blocks = point.model.uses_inputs_as_they_are and not point.bias_variance
    one = point.source.memory(whole=not is_read_in_blocks, tested=not point.knows_truth)
    unused = (point.source.test_rows - drawn_test_rows(point.source)) * point.source.inputs
    return point.tasks * trials * (one - unused)


def model_entries(point: Point) -> int:
    """What one fit needs in order to predict. An ensemble has one for each member."""
    model, source = point.model, point.source
    if isinstance(model, Ensemble):  # a node has two children, a feature, a threshold and values
        leaves, trees = model.size(point)
        return 2 * min(leaves, point.n) * trees * (4 + source.outputs)
    if isinstance(model, Kernel):
        return point.n * (source.inputs + source.outputs)
    if isinstance(model, LinearModel) and not isinstance(model, NTK):
        return model.memory(point) + point.params * source.outputs
    return point.params * (1 if isinstance(model, ConvNet) else 2)  # with the initial weights


def saved_entries(point: Point, trials: int) -> int:
    """The model that a job saves, and the features of its trials, which are drawn again for it."""
    if point.solver.algorithm == "predict":
        return 0
    return (point.ensemble + trials) * model_entries(point)


@dataclass(frozen=True)
class LinearSizes:
    """The matrices of a job whose model is linear. `points` ascend in size."""

    points: Sequence[Point]
    trials: int

    @property
    def lead(self) -> Point:
        return self.points[-1]

    @property
    def model(self) -> LinearModel:
        return checked(self.lead.model, LinearModel)

    @cached_property
    def footprint(self) -> Footprint:
        lead, rows = self.lead, self.model.rows(self.lead)
        per_sample = rows // lead.n  # `ntk` has a row for each sample and output
        return Footprint(
            trials=self.trials,
            rows=rows,
            outputs=lead.source.outputs // per_sample,
            test_rows=0 if lead.knows_truth else drawn_test_rows(lead.source) * per_sample,
            loo=lead.loo or lead.ridge == "loo",
            holds=self.model.holds_design,
        )

    @property
    def matrix(self) -> int:
        """One task's whole training features."""
        return self.trials * self.footprint.rows * self.lead.params

    @property
    def square(self) -> int:
        """The smaller of their two Gram matrices."""
        return self.trials * min(self.footprint.rows, self.lead.params) ** 2

    def weights(self, fits: int) -> int:
        return self.trials * self.lead.params * self.footprint.outputs * fits

    def scoring(self, fits: int) -> int:
        """A few copies of this many fits' weights, and their residuals and predictions."""
        rows = self.footprint.rows + self.footprint.test_rows
        return 5 * self.weights(fits) + 3 * self.trials * rows * self.footprint.outputs * fits

    def at_once(self, snapshots: int) -> int:
        """How many of a training curve's snapshots are scored together."""
        size = self.footprint
        longest = max(size.rows, size.test_rows, self.lead.params)
        return min(snapshots, _SNAPSHOTS, chunk_size(self.trials, longest, size.outputs))

    def spectrum(self) -> int:
        """`Spectrum.of` all the features, with the whole matrix if that has to be made for it."""
        rows, count = self.footprint.rows, self.lead.params
        if count > SQUARE * rows:
            return 5 * self.square
        made = self.matrix * (self.matrix > HOLD_LIMIT or not self.footprint.holds)
        return made + self.matrix + (3 if rows > SQUARE * count else 5) * self.square

    def stepping(self) -> int:
        """The step size's Gram matrix, any centred samples, and an optimiser's own weights."""
        centred = (self.lead.intercept + (not self.lead.is_least_squares)) * self.matrix
        return self.square + centred + 3 * self.weights(len(self.points))

    def blocks(self, sizes: Sequence[int], merged_rounds: int) -> int:
        """CoCoA's factors for blocks of these sizes in every task, and its merged rounds."""
        rows = self.footprint.rows
        ranks = [min(rows, size) for size in sizes]
        kept = sum(rows * rank + rank**2 for rank in ranks)
        order = sum(ranks) if self.lead.ridge else min(rows, sum(ranks))
        merging = 2 * order**2 * (merged_rounds > order / 16)
        making = max(rows * sum(ranks) + merging, 4 * max(ranks) ** 2 * bool(self.lead.ridge))
        return self.trials * (self.lead.tasks * kept + making)

    def assumed_covariances(self) -> int:
        """LMMSE's roots of the prior and the noise, and its fit of them joined to the features."""
        rows, count = self.footprint.rows, self.lead.params
        return 2 * (count**2 + self.matrix) + (1 + 3 * self.trials) * rows**2

    def features(self, *, whole: bool = False) -> int:
        """The columns and the map's own weights. With `whole`, training columns are all held."""
        lead, size = self.lead, self.footprint
        train, test = (
            column_entries(self.trials, rows, lead.params, holds=size.holds)
            for rows in (size.rows, size.test_rows)
        )
        # A design that is never held multiplies weights without making its test columns.
        columns = lead.tasks * ((self.matrix if whole else train) + test * size.holds)
        if self.model.uses_inputs_as_they_are and not (lead.fake_features or lead.intercept):
            return max(columns - data_entries(lead, self.trials), 0)  # they are views of the data
        own = self.trials * self.model.memory(lead)
        # A nested map's weights are drawn a span at a time, unless a model is saved.
        if self.model.nested and not (whole or self.matrix <= HOLD_LIMIT or len(self.points) == 1):
            each = self.model.memory(lead) // lead.width
            own = column_entries(self.trials, each, lead.width, holds=False)
        # Centring the columns, or joining the fake ones, makes a passing copy of them.
        return columns + own + train * (lead.intercept or lead.fake_features > 0) // 2

    def exact_fits(self, *, predicts: bool) -> int:
        """Beside the features. With `predicts`, each fit is scored as soon as it is made."""
        lead, size = self.lead, self.footprint
        if not lead.is_least_squares:  # Newton's method copies one trial's features
            return 2 * (self.matrix + self.square) // self.trials + self.scoring(len(self.points))
        size = size if predicts else replace(size, test_rows=0)
        claimed = [(point, point.solver.penalty(point)) for point in self.points]
        asked = [(point, point.ridge if value is None else value) for point, value in claimed]
        if self.points[0].n != lead.n:
            counts = [point.n for point in self.points]
            return size.sample_path(counts, lead.params, float(asked[-1][1]))
        peaks = [0]
        if tuned := [point.params for point, value in asked if value == "loo"]:
            peaks.append(replace(size, loo=True).tuned_path(tuned))
        if given := [(point, value) for point, value in asked if value != "loo"]:
            ridges = [None if isinstance(v, str) else v / point.scale**2 for point, v in given]
            peaks.append(size.fit_all([point.params for point, _ in given], ridges))
        return max(peaks)

    def staged(
        self, learning: Callable[[LinearSizes], int], *, stacks: bool = False, whole: bool = False
    ) -> int:
        """The peak of a `StagedEngine`, whose `learn` holds `learning` beside the features.

        With `stacks` it learns all the points at once, and with `whole` it holds their features.
        """
        stages = [self] if stacks else [LinearSizes([point], self.trials) for point in self.points]
        peak = max(learning(each) + each.scoring(len(each.points)) for each in stages)
        if has_reference(self.lead):
            references = self.lead.tasks * self.weights(len(self.points))
            peak = references + max(peak, self.exact_fits(predicts=False))
        return self.features(whole=whole) + peak


def overlay_entries(points: Sequence[Point], trials: int, fitting: int) -> int:
    """The peak while the formulas are attached. The job's features are still held by then."""
    lead = points[-1]
    if not isinstance(lead.model, LinearModel):
        return 0
    sizes, peaks = LinearSizes(points, trials), [0]
    if lead.identity.get("model.kernel_limit"):
        peaks.append(3 * trials * lead.n**2)
    if lead.bias_variance:
        peaks.append(2 * sizes.matrix + 2 * sizes.square)
    if lead.diagnostics:
        test = trials * lead.source.test_rows * min(lead.n, lead.params)
        peaks.append(sizes.spectrum() + sizes.matrix + 2 * test)
    if lead.theory and lead.pool and lead.model.pools_kernel(lead):
        size = pool_size(lead.pool, lead.model.least_pool(lead) - 1)
        peaks.append(size * (5 * size + lead.source.inputs))
    elif lead.theory and lead.pool:
        samples = lead.source.with_samples(lead.pool).memory()
        block = 2 * min(lead.pool, 2048) * lead.width
        peaks.append(trials * (samples + lead.model.memory(lead) + block + 4 * lead.width**2))
    elif lead.theory and lead.knows_truth:
        is_correlated = lead.identity["data.covariance"] != "identity"
        if isinstance(lead.identity.get("solver.prior", 1.0), float):
            # The eigenvectors reuse the room that making the covariance's root took.
            peaks.append((5 * lead.width**2 - 3 * lead.source.inputs**2) * is_correlated)
        else:
            peaks.append(6 * lead.params**2)
        if lead.solver.algorithm == "cocoa" and is_correlated:
            peaks.append(3 * lead.params**2)
    return min(fitting, sizes.features()) + max(peaks)
