"""A *stage* is the problem that some linear fits solve on one task. Here is how they are scored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ddtorch.engines.base import BLOW_UP, checked
from ddtorch.experiment import Point
from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import prefixes
from ddtorch.linalg.grams import Grams
from ddtorch.linalg.system import squares
from ddtorch.models import LinearModel
from ddtorch.models.base import State
from ddtorch.scores.linear import RISK_PARTS, score_weights, with_losses
from ddtorch.scores.losses import LOSSES, Loss
from ddtorch.scores.predictions import Scores, as_validation, errors
from ddtorch.scores.weights import Weights, weight_scores
from ddtorch.solvers import Stage

if TYPE_CHECKING:
    from ddtorch.nn import FeatureNet


@dataclass(frozen=True, kw_only=True)
class LinearStage(Stage):
    """A least-squares stage, with what the engines need beside what a user's solver is given."""

    points: Sequence[Point]
    index: Sequence[int]  # of the points in their job
    task: int = 0
    exact_scores: Scores = field(default_factory=dict)  # that describe `exact`, such as `rank`
    validation: Design | None = None  # `design` with the validation rows as its test rows

    @property
    def lead(self) -> Point:
        return self.points[-1]

    @property
    def model(self) -> LinearModel:
        return checked(self.lead.model, LinearModel)

    @property
    def loss(self) -> Loss:
        return LOSSES[self.model.loss]

    @property
    def samples(self) -> int:
        return self.design.problem.inputs.rows

    @property
    def trains_intercept(self) -> bool:
        """Under the squared loss, centring the data fits the intercept."""
        return False

    def feature_scales(self, fits: int = 0) -> torch.Tensor:
        """Each point's factor on its features. A lone point's is repeated for that many `fits`."""
        return self.start.new_tensor([point.scale for point in self._each(fits)])

    def _each(self, fits: int) -> list[Point]:
        return [*self.points] * max(fits // len(self.points), 1)

    @cached_property
    def grams(self) -> Grams:
        return Grams(self.columns, self.design.y)

    @cached_property
    def centred(self) -> torch.Tensor:
        """A, with a row for each sample even if there is an intercept: (trials, rows, features)."""
        return self.design.system().to_samples(self.columns.whole()).contiguous()

    @property
    def is_wide(self) -> bool:
        """Whether every fit has all the columns of A, and A has no more rows than that."""
        has_all = self.points[0].params == self.lead.params
        return has_all and self.design.train.rows <= self.lead.params and not self.lead.intercept

    @property
    def matrix(self) -> torch.Tensor:
        """The rows that single steps are taken on: (trials, rows, weights)."""
        return self.centred

    @cached_property
    def targets(self) -> torch.Tensor:
        """Those rows' (trials, rows, outputs) targets."""
        return self.design.system().to_samples(self.design.y).contiguous()

    @cached_property
    def scales(self) -> torch.Tensor:
        """(weights, fits, 1): turns modules' weights into the stage's. It is 0 past a fit's end."""
        sizes, intercepts = [p.params for p in self.points], self.start.shape[1] - self.lead.params
        scales = prefixes(self.lead.params, sizes, self.start) * self.feature_scales()[:, None]
        return torch.nn.functional.pad(scales, (0, 0, 0, 0, intercepts, 0), value=1)

    @property
    def penalties(self) -> torch.Tensor:
        """The factor on each squared weight in the penalty, in a shape to multiply weights by."""
        return self.ridge[:, None, :, None]

    def leaves_residual(self) -> torch.Tensor:
        """(trials, fits): whether the best fit misses some samples."""
        assert self.exact is not None
        y = self.design.y[:, :, None]
        return squares(y - self.design.train.times(self.exact)) > 1e-16 * squares(y)

    def without_blow_ups(self, weights: torch.Tensor) -> torch.Tensor:
        """The weights, with NaN for each fit whose objective has blown up."""
        at_start = self.objective(self.start) + squares(self.design.y[:, :, None])
        blown_up = self.objective(weights) > BLOW_UP * at_start
        return torch.where(blown_up[:, None, :, None], torch.nan, weights)

    def scores(self, weights: torch.Tensor) -> Scores:
        """Of one fit for each point, or of any number of fits if there is one point."""
        return self._scores(weights) | self.validation_scores(weights)

    def _scores(self, weights: torch.Tensor) -> Scores:
        return with_losses(score_weights(self.design, self._each(weights.shape[2]), weights))

    @cached_property
    def _validating(self) -> LinearStage | None:
        if self.validation is None:
            return None
        self.validation.system(predicts=True)  # holds the columns that every evaluation needs
        return replace(self, design=self.validation, validation=None)

    def validation_scores(self, weights: torch.Tensor) -> Scores:
        return as_validation(self._validating._scores(weights)) if self._validating else {}

    def for_curve(self, scores: Scores, weights: torch.Tensor) -> Scores:
        """The columns of a training curve, given the weights' `scores`."""
        kept = {name: values for name, values in scores.items() if name not in RISK_PARTS}
        return kept if self.exact is None else kept | {"min_norm_distance": self.distance(weights)}

    def measure(self, weights: torch.Tensor) -> Scores:
        return self.for_curve(self.scores(weights), weights)

    def weights_of(self, module: FeatureNet) -> torch.Tensor:
        """The weights of a lone point's module, in the stage's layout and units."""
        return (module.weight.detach().to(self.start) * self.lead.scale)[None, :, None]

    def give(self, module: FeatureNet, weights: torch.Tensor) -> None:
        """The inverse of `weights_of`."""
        module.set_weight(weights[0, -self.lead.params :, 0] / self.lead.scale)
        if self.trains_intercept:
            module.offset.data.copy_(weights[0, 0, 0])

    def export(self, weights: torch.Tensor) -> State:
        """The saved model of the last point's first trial."""
        return self.model.export(self.design, self.lead.width, weights[:, :, -1:])


@dataclass(frozen=True, kw_only=True)
class LossStage(LinearStage):
    """The problem Σ loss + λ‖x‖² under any other loss, where the intercept has to be trained.

    Weights are (trials, 1 + features, fits, outputs), and their first row is the intercept on the
    centred features. Two classes have the weights −x/2 and x/2, for logistic regression's x.
    """

    solved: torch.Tensor  # (trials, fits): whether `exact` is a minimiser or a separator
    separates: torch.Tensor  # (trials, fits): whether it is the latter

    @property
    def trains_intercept(self) -> bool:
        return self.lead.intercept

    @cached_property
    def matrix(self) -> torch.Tensor:
        return torch.nn.functional.pad(self.centred, (1, 0), value=self.lead.intercept)

    @cached_property
    def targets(self) -> torch.Tensor:
        return self.design.problem.targets.contiguous()

    @cached_property
    def penalties(self) -> torch.Tensor:
        factor = self.loss.penalty_factor(self.start.shape[3])
        penalties = factor * self.ridge[:, None, :, None] * (self.scales > 0)
        penalties[:, 0] = 0
        return penalties

    def leaves_residual(self) -> torch.Tensor:
        """Without an exact fit to ask, that takes a penalty or fewer weights than rows."""
        if self.loss.needs_classes:  # if there is no minimiser, the gradients die away
            return self.solved & ~self.separates
        sizes = self.start.new_tensor([point.params for point in self.points])
        return (self.ridge > 0) | (sizes < self.design.train.rows)

    def distance(self, weights: torch.Tensor) -> torch.Tensor:
        """From the minimiser, relatively. A separator has a direction only, so from that it is the
        distance between unit vectors. NaN where there is neither."""
        assert self.exact is not None
        size = squares(self.exact).clamp(min=1e-300)
        stretch = torch.where(self.separates, size / squares(weights).clamp(min=1e-300), 1).sqrt()
        gap = squares(weights * stretch[:, None, :, None] - self.exact) / size
        return torch.where(self.solved, gap.sqrt(), torch.nan)

    def interpolates(self, weights: torch.Tensor) -> torch.Tensor:
        """(trials, fits): whether a fit has no penalty, and gives every training row's class a
        probability above a half. Its loss then falls for ever, and has no minimiser."""
        chances = self.loss.predictions(self._outputs(weights, test=False))
        return (self.ridge == 0) & ((chances * self.targets[:, :, None]).sum(3).amin(1) > 0.5)

    def _outputs(self, weights: torch.Tensor, *, test: bool) -> torch.Tensor:
        """(trials, samples, fits, outputs), on the training or the test samples."""
        design, sizes = self.design, [point.params for point in self._each(weights.shape[2])]
        raw = (design.test if test else design.train).hold().times(weights[:, 1:], sizes)
        if design.means is not None:
            return (raw if test else design.system().to_samples(raw)) + weights[:, :1]
        if test:
            return design.finish(raw)
        at_zero = self.targets - design.y.view_as(self.targets)  # `ntk` starts from its network
        return design.by_sample(raw) + at_zero[:, :, None]

    def objective(self, weights: torch.Tensor) -> torch.Tensor:
        terms = self.loss.terms(self._outputs(weights, test=False), self.targets[:, :, None])
        return terms.sum((1, 3)) + (self.penalties * weights.square()).sum((1, 3))

    def _scores(self, weights: torch.Tensor) -> Scores:
        problem, own = self.design.problem, weights[:, 1:]
        train, test = (self._outputs(weights, test=held_out) for held_out in (False, True))
        scores = errors("train", train, self.targets, problem.data.has_classes, self.loss)
        scores |= errors("test", test, problem.test[1], problem.data.has_classes, self.loss)
        is_binary = self.loss.needs_classes and weights.shape[3] == 2
        reported = own[..., 1:] - own[..., :1] if is_binary else own
        scores |= weight_scores(Weights(reported, self.feature_scales(weights.shape[2])))
        if is_binary:
            leads = (train * (2 * self.targets - 1)[:, :, None]).sum(3)
            scores["margin"] = leads.amin(1) / scores["weight_norm"]
        return scores

    def weights_of(self, module: FeatureNet) -> torch.Tensor:
        offset = module.offset.detach().to(self.start)
        return torch.cat([offset[None, None, None], super().weights_of(module)], 1)

    def export(self, weights: torch.Tensor) -> State:
        state, last = super().export(weights[:, 1:]), weights[:, :, -1:]
        if self.design.means is not None:
            state["bias"] = (last[:, :1] - self.design.means.times(last[:, 1:]))[0, 0, 0]
        return state
