"""Preparing a matrix of training rows: standardising the columns."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

_DOUBLE_ROUNDING, _SINGLE_ROUNDING = 1e-13, 4e-7  # relative to the values
_RARE = 0.1  # a column is rarely active if a smaller share of its rows leaves its usual value


def scaling(rows: np.ndarray, *, standardise: bool = True) -> dict[str, Any]:
    """What `standardised` needs, from (rows, inputs) training values with NaN for gaps.

    The scale is the standard deviation, with two exceptions that it would blow up:

    - A column that is constant up to rounding says nothing. Its scale is infinite.
    - A column that is active in under a tenth of the rows is scaled as if it were active in a
      tenth, and later values are clipped to its training range, of which it saw too little.
    """
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all-NaN columns
        has_gaps = np.isnan(rows).any()
        mean, deviation, median = (
            function(rows, axis=0)
            for function in (
                (np.nanmean, np.nanstd, np.nanmedian) if has_gaps else (np.mean, np.std, np.median)
            )
        )
        low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
    mean = np.nan_to_num(mean)
    if not standardise:
        return {"mean": [0.0] * len(mean), "scale": [1.0] * len(mean), "fill_with": mean.tolist()}
    spread, size = high - low, np.maximum(abs(low), abs(high))
    if (extreme := (size > 1e100) | ((size < 1e-100) & (size > 0))).any():  # squares would not fit
        deviation[extreme] = np.nanstd(rows[:, extreme] / size[extreme], axis=0) * size[extreme]
    constant = ~(spread > _DOUBLE_ROUNDING * size)
    for j in np.flatnonzero(~constant & (spread < np.minimum(_SINGLE_ROUNDING * size, 1))):
        constant[j] = len(np.unique(rows[:, j])) <= 8  # the few neighbours of a float32
    active = (abs(rows - median) > 0).sum(0) / np.maximum((rows == rows).sum(0), 1)
    rare = ~constant & (active < _RARE)
    deviation[rare] *= np.sqrt(_RARE / active[rare])
    deviation[constant] = np.inf
    return {
        "mean": mean.tolist(),
        "scale": deviation.tolist(),
        "low": np.where(rare, low, -np.inf).tolist(),
        "high": np.where(rare, high, np.inf).tolist(),
    }


def standardised(rows: np.ndarray, fitted: Mapping[str, Any]) -> np.ndarray:
    """Apply a `scaling` to (rows, inputs) values. A gap becomes the training mean."""
    result = np.clip(rows, fitted.get("low", -np.inf), fitted.get("high", np.inf))
    np.copyto(result, fitted.get("fill_with", fitted["mean"]), where=np.isnan(result))
    result -= fitted["mean"]
    result /= fitted["scale"]
    return np.asarray(result)
