"""Linear models under cross-entropy: their problem, their scores, and the `newton` engine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ddtorch.engines.base import Engine, Sharing
from ddtorch.engines.workspace import Workspace
from ddtorch.experiment import Point
from ddtorch.lazy import torch
from ddtorch.linalg.logistic import logistic_path
from ddtorch.linalg.system import apply, squares
from ddtorch.models import LinearModel
from ddtorch.scores.losses import CROSS_ENTROPY
from ddtorch.scores.predictions import Scores, errors
from ddtorch.scores.rows import Outcome
from ddtorch.settings import require
from ddtorch.solvers import Exact, Solver, Stage


@dataclass(frozen=True, kw_only=True)
class ClassStage(Stage):
    """The problem Σ cross-entropy + λ‖x‖² of some points, in a batch of trials.

    Weights are (trials, 1 + features, fits, classes), on the unscaled columns. Their first row is
    the intercept. Two classes have the weights −x/2 and x/2, for the x of logistic regression.
    """

    # (trials, rows, 1 + features): ones and the centred features, or zeros and the plain ones
    matrix: torch.Tensor
    means: torch.Tensor  # (trials, 1, features), or zeros if there is no intercept
    solved: torch.Tensor  # (trials, fits): whether `exact` is a minimiser or a separator
    separates: torch.Tensor  # (trials, fits): whether it is the latter

    @staticmethod
    def of(work: Workspace) -> ClassStage:
        """With each point's exact fit, wherever there is one."""
        points, lead, problem = work.points, work.lead, work.problem()
        assert isinstance(lead.model, LinearModel)
        design = lead.model.design(problem, lead.width, lead.fake_features)
        features, y = design.train.block(0, lead.params), design.y
        means = features.mean(1, keepdim=True) * lead.intercept
        matrix = torch.nn.functional.pad(features, (1, 0), value=lead.intercept)
        matrix[..., 1:] -= means
        del features
        ridges = [float(point.ridge) / point.scale**2 for point in points]
        exact = y.new_zeros(len(y), 1 + lead.params, len(points), y.shape[2])
        solved, separates = torch.zeros(2, len(y), len(points), dtype=torch.bool, device=y.device)
        index = [j for j, ridge in enumerate(ridges) if ridge or y.shape[2] == 2]
        asked = [points[j].params for j in index], [ridges[j] for j in index], lead.intercept
        for trial, targets in enumerate(y):
            for place, fit in logistic_path(matrix[trial, :, 1:], targets, *asked):
                weights, j = torch.cat([fit.offsets[None], fit.weights.T]), index[place]
                if y.shape[2] == 2:
                    weights = torch.cat([-weights, weights], 1) / 2
                exact[trial, : len(weights), j] = weights
                solved[trial, j], separates[trial, j] = fit.converged, fit.separates
        ridge = y.new_tensor(ridges).expand(len(y), -1)
        own = {"matrix": matrix, "means": means, "solved": solved, "separates": separates}
        return ClassStage(points, design, 0, torch.zeros_like(exact), ridge, exact, **own)

    def _squared_norm(self, weights: torch.Tensor) -> torch.Tensor:
        return CROSS_ENTROPY.penalty_factor(weights.shape[3]) * squares(weights[:, 1:])

    def distance(self, weights: torch.Tensor) -> torch.Tensor:
        """From the minimiser, relatively. A separator has a direction only, so from that it is the
        distance between unit vectors. NaN where there is neither."""
        assert self.exact is not None
        size = squares(self.exact).clamp(min=1e-300)
        stretch = torch.where(self.separates, size / squares(weights).clamp(min=1e-300), 1).sqrt()
        gap = squares(weights * stretch[:, None, :, None] - self.exact) / size
        return torch.where(self.solved, gap.sqrt(), torch.nan)

    def objective(self, weights: torch.Tensor) -> torch.Tensor:
        terms = CROSS_ENTROPY.terms(apply(self.matrix, weights), self.design.y[:, :, None])
        return terms.sum((1, 3)) + self.ridge * self._squared_norm(weights)

    def bias(self, weights: torch.Tensor) -> torch.Tensor:
        """The intercept on the uncentred features: (trials, 1, fits, classes)."""
        return weights[:, :1] - apply(self.means, weights[:, 1:])

    def scores(self, weights: torch.Tensor) -> Scores:
        """Of one fit for each point, or any number of them if there is one point."""
        design, points = self.design, [*self.points] * (weights.shape[2] // len(self.points))
        logits = apply(self.matrix, weights)
        test = design.test.hold().times(weights[:, 1:], [point.params for point in points])
        scores = errors("train", logits, design.y, True, CROSS_ENTROPY)
        scores |= errors(
            "test", test + self.bias(weights), design.problem.test[1], True, CROSS_ENTROPY
        )
        scales = weights.new_tensor([point.scale for point in points])
        scores["weight_norm"] = self._squared_norm(weights).sqrt() / scales
        if weights.shape[3] == 2:
            leads = (logits * (2 * design.y - 1)[:, :, None]).sum(3)
            scores["margin"] = leads.amin(1) / scores["weight_norm"]
        return scores

    def measure(self, weights: torch.Tensor) -> Scores:
        return self.scores(weights) | {"min_norm_distance": self.distance(weights)}

    def outcome(
        self, work: Workspace, weights: torch.Tensor, scores: Mapping[str, Any], **ending: Any
    ) -> Outcome:
        """For all the job's points. `ending` holds the outcome's other fields."""
        lead, state = work.lead, None
        assert isinstance(lead.model, LinearModel)
        if work.keeps_model:
            last = weights[:, :, -1:]
            state = lead.model.export(self.design, lead.width, last[:, 1:])
            state["bias"] = self.bias(last)[0, 0, 0]
        ridges = weights.new_tensor([[point.ridge for point in work.points]])
        columns = {**scores, "ridge_value": ridges}
        return Outcome(range(len(work.points)), columns, model=state, **ending)


@dataclass(frozen=True)
class ClassifierEngine(Engine):
    """What the engines of this loss share."""

    solvers: ClassVar[tuple[type[Solver], ...]]  # that it serves

    def supports(self, point: Point) -> bool:
        model = point.model
        is_classifier = isinstance(model, LinearModel) and model.loss == "cross_entropy"
        return is_classifier and type(point.solver) in self.solvers

    def sharing(self, point: Point) -> Sharing:
        nested = isinstance(point.model, LinearModel) and point.model.nested
        return (("ridge", "width") if nested and point.data.nested_in_width else ("ridge",),)

    def points_per_job(self, point: Point) -> int | None:
        return 64

    def memory(self, points: Sequence[Point], trials: int) -> int:
        return trials * self.trial_weight(points)

    def trial_weight(self, points: Sequence[Point]) -> int:
        lead = points[-1]
        assert isinstance(lead.model, LinearModel)
        n, count, test = lead.n, lead.params, lead.source.test_rows
        fits = 4 * (n + count + test) * len(points) * lead.source.outputs
        return (3 * n + test) * count + 2 * min(n, count) ** 2 + fits + lead.model.memory(lead)


@dataclass(frozen=True)
class NewtonEngine(ClassifierEngine):
    """`solver=exact`: the minimiser, or for two separable classes at λ = 0 the separator."""

    name: ClassVar[str] = "newton"
    solvers: ClassVar[tuple[type[Solver], ...]] = (Exact,)

    def check(self, point: Point) -> None:
        require(
            point.ridge or point.source.outputs == 2,
            "With more than two classes, solver=exact needs ridge above 0 under cross_entropy: "
            "separable classes have no minimiser. Try ridge=0.001.",
        )

    def fit(self, work: Workspace) -> Iterator[Outcome]:
        stage = ClassStage.of(work)
        assert stage.exact is not None
        yield stage.outcome(work, stage.exact, stage.scores(stage.exact), converged=stage.solved)
