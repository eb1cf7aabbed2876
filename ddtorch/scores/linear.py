"""Scores of models that are linear in their parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ddtorch.features.design import Design
from ddtorch.lazy import torch
from ddtorch.linalg.columns import prefixes
from ddtorch.linalg.system import Fits, squares
from ddtorch.scores.losses import SQUARED
from ddtorch.scores.predictions import Scores, errors
from ddtorch.scores.weights import Weights, weight_scores

RISK_PARTS = ("included_mse", "fake_mse", "missing_mse")


class Size(Protocol):
    """What scoring needs to know of one fit."""

    @property
    def width(self) -> int: ...
    @property
    def params(self) -> int: ...
    @property
    def n(self) -> int: ...
    @property
    def scale(self) -> float: ...


def score_fits(design: Design, sizes: Sequence[Size], fits: Fits) -> Scores:
    """Score fits on the design's unscaled columns. `sizes` has one entry for each fit.

    Where the true law is known, the test error follows from the weights and needs no test sample.
    """
    like, problem, truth = fits.train_sse, design.problem, design.truth
    # A sweep over data.n fits fewer rows than the problem has; a later task has its own count.
    samples = problem.inputs.rows if problem.draws.task else like.new_tensor([s.n for s in sizes])
    scales = like.new_tensor([size.scale for size in sizes])
    weights = Weights(fits.weights, scales, None if fits.weights is not None else fits.norm())
    scores = {"train_mse": like / samples, **weight_scores(weights)}
    if fits.loo_sse is not None:
        scores["loo_mse"] = fits.loo_sse / samples
    if fits.ridge is not None:
        scores["ridge_value"] = fits.ridge * scales**2
        scores |= rank_of(fits)
    if truth is None or fits.weights is None:
        predictions = design.finish(fits.predict(design.test))
        return scores | errors("test", predictions, problem.test[1], problem.data.has_classes)
    real, fake = design.split(fits.weights)
    widths = [size.width for size in sizes]
    parts = {
        "included_mse": truth.included_error(real, prefixes(real.shape[1], widths, like)),
        "fake_mse": squares(fake),
        "missing_mse": truth.missing_power[:, widths],
    }
    return scores | parts | {"test_mse": sum(parts.values(), like.new_tensor(truth.noise_var))}


def with_losses(scores: Scores) -> Scores:
    """Under the squared loss, `train_loss` and `test_loss` are the squared errors."""
    return {"train_loss": scores["train_mse"], "test_loss": scores["test_mse"], **scores}


def rank_of(fits: Fits) -> Scores:
    """The `rank` of unpenalised fits. A penalty leaves no mode to cut off, and so no rank."""
    if fits.rank is None or fits.ridge is None:
        return {}
    return {"rank": torch.where(fits.ridge == 0, fits.rank, torch.nan)}


def score_weights(design: Design, sizes: Sequence[Size], weights: torch.Tensor) -> Scores:
    """Score (trials, features, fits, outputs) weights, which are zero past each fit's size."""
    widths = [size.params for size in sizes]
    terms = SQUARED.terms(design.train.times(weights, widths), design.y[:, :, None])
    return score_fits(design, sizes, Fits(range(len(sizes)), widths, terms.sum(1).sum(-1), weights))
