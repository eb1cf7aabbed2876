"""The one place where fits become numbers. Every score is (T, W)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import prefixes
from ddtorch.linalg.system import Fits, squares

if TYPE_CHECKING:
    from ddtorch.experiment import Point

Scores = dict[str, "torch.Tensor"]


def errors(split: str, predictions: torch.Tensor, targets: torch.Tensor, classes: bool) -> Scores:
    """The MSE of (T, m, W, k) predictions, summed over outputs, and the share misclassified."""
    scores = {f"{split}_mse": squares(predictions - targets[:, :, None]) / targets.shape[1]}
    if classes:
        wrong = predictions.max(3).indices != targets.argmax(2)[..., None]
        scores[f"{split}_error"] = wrong.double().mean(1)
    return scores


def score(design: Design, points: Sequence[Point], fits: Fits) -> Scores:
    """Score linear fits; `points` are theirs, in the same order."""
    like, problem, truth = fits.train_sse, design.problem, design.truth
    samples = like.new_tensor([point.source.samples(problem.draws.task) for point in points])
    scales = like.new_tensor([point.scale for point in points])
    scores = {"train_mse": like / samples, "weight_norm": fits.norm() / scales}
    if fits.loo_sse is not None:
        scores["loo_mse"] = fits.loo_sse / samples
    if fits.ridge is not None:
        scores["ridge_value"] = fits.ridge * scales**2
    if truth is None or fits.weights is None:
        predictions = design.finish(fits.predict(design.test))
        return scores | errors("test", predictions, problem.test[1], problem.data.has_classes)
    real, fake = design.split(fits.weights)
    widths = [point.width for point in points]
    parts = {
        "included_mse": truth.included_error(real, prefixes(real.shape[1], widths, like)),
        "fake_mse": squares(fake),
        "missing_mse": truth.missing_power[:, widths],
    }
    return scores | parts | {"test_mse": sum(parts.values(), like.new_tensor(truth.noise_var))}


def score_weights(design: Design, points: Sequence[Point], weights: torch.Tensor) -> Scores:
    """Score (T, p, W, k) weights, zero past each point's parameter count."""
    widths = [point.params for point in points]
    residuals = design.y[:, :, None] - design.train.times(weights, widths)
    return score(design, points, Fits(range(len(points)), widths, squares(residuals), weights))
