"""The values that `log:…`, `width=auto` and `ridge=auto` stand for."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ddtorch.experiment import Point
from ddtorch.settings import require

MAX_POINTS = 1_000_000
_AROUND_THRESHOLD = (
    *(0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.85, 0.95),
    *(1, 1.05, 1.2, 1.5, 2, 3, 5, 10),
)
AUTO_RIDGES = (0.0, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0)
_AUTO_ENTRIES = 10**8  # width=auto keeps samples × parameters under this


def log_spaced(key: str, text: str, *, whole: bool) -> list[Any]:
    """The values of `log:first:last:count`; rounded, without repeats, for a whole-number key."""
    try:
        first, last, count = map(float, text.split(":")[1:])
    except ValueError:
        first = last = count = 0
    require(
        min(first, last) > 0
        and max(first, last) < math.inf
        and 1 <= count <= MAX_POINTS
        and count % 1 == 0,
        f"{key}={text} must read log:FIRST:LAST:COUNT, "
        f"with ends above 0 and a whole count up to {MAX_POINTS:,}.",
    )
    values = np.geomspace(first, last, int(count)).tolist()
    return list(
        dict.fromkeys(round(value) if whole else float(f"{value:.12g}") for value in values)
    )


def is_log_sweep(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("log:")


def is_auto_width(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def spelled_out(key: str, values: Sequence[Any], types: Sequence[Any] | None) -> Sequence[Any]:
    """A key's values as a list, with each `log:…` or `ridge=auto` replaced by its numbers.

    `types` are those that the key takes. Another library's key, such as `trainer.max_epochs`, has
    none, and gets whole numbers wherever they fall on one.
    """
    if isinstance(values, range):
        return list(values) if len(values) <= MAX_POINTS else values  # too long: refused later
    listed: list[Any] = []
    for value in values:
        if key == "ridge" and isinstance(value, str) and value == "auto":
            listed += AUTO_RIDGES
        elif not is_log_sweep(value):
            listed.append(value)
        elif types:
            listed += log_spaced(key, value, whole=float not in types)
        else:
            listed += [v if v % 1 else int(v) for v in log_spaced(key, value, whole=False)]
    return listed


def auto_widths(point: Point) -> list[int]:
    """About eighteen widths from far below the threshold to far past it, densest at it."""
    model, widest = point.model, point.model.widest(point.data)

    def reaching(params: float) -> int:
        widths = range(1, (widest or int(params) + 1) + 1)
        found = bisect_left(widths, params, key=lambda width: replace(point, width=width).params)
        return widths[min(found, len(widths) - 1)]

    limit = replace(point, width=widest).params if widest else max(_AUTO_ENTRIES // point.n, 100)
    threshold = min(model.threshold(point) or point.n, limit)
    return sorted({reaching(min(share * threshold, limit)) for share in _AROUND_THRESHOLD})
