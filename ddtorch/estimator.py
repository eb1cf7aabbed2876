"""Width and penalty selection by leave-one-out, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ddtorch.data import Data, Problem
from ddtorch.data.table_scaling import scaling, standardised
from ddtorch.draws import Draws
from ddtorch.experiment import Point
from ddtorch.job import Job
from ddtorch.linalg.columns import Columns
from ddtorch.models import RFF, Linear, ReLU
from ddtorch.settings import Array, require, setting
from ddtorch.solvers import Exact
from ddtorch.sweeps.grid import expand
from ddtorch.sweeps.plan import plan

RIDGES = (0.0, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0)
_MODELS = {"rff": RFF, "relu": ReLU, "linear": Linear}


@dataclass(frozen=True, kw_only=True)
class _Rows(Data):
    """Arrays in memory, all of them for training."""

    fitted_to_sample = True

    x: Array | None = setting(None, "standardised inputs")
    y: Array | None = setting(None, "targets")

    @property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.x and self.y
        return self.x.values, self.y.values

    @property
    def inputs(self) -> int:
        return int(self._arrays[0].shape[1])

    @property
    def outputs(self) -> int:
        return int(self._arrays[1].shape[1])

    def sample(self, draws: Draws) -> Problem:
        x, y = (draws.tensor(values[None]) for values in self._arrays)
        return Problem(self, draws, Columns.of(x), y, lambda: (x[:, :1], y[:, :1]))


class RidgeWidthCV(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression on random features, with the width and penalty of least leave-one-out error.

    Inputs are standardised, and the intercept is unpenalised and refitted for each left-out row.

    Parameters
    ----------
    model : "rff", "relu" or "linear" (the first `width` columns).
    widths : candidates; by default about eighteen, on both sides of the interpolation threshold.
    ridges : candidate penalties λ, which are scikit-learn's `alpha`.
    random_state : seeds the features.

    Attributes
    ----------
    width_, ridge_, loo_mse_ : the choice, and its leave-one-out error.
    curve_ : a DataFrame with every candidate's `train_mse`, `loo_mse` and `weight_norm`.
    """

    def __init__(
        self,
        model: str = "rff",
        widths: Sequence[int] | None = None,
        ridges: Sequence[float] = RIDGES,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.widths = widths
        self.ridges = ridges
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> RidgeWidthCV:
        X, y = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=3
        )
        require(self.model in _MODELS, f"model={self.model!r} must be one of {', '.join(_MODELS)}.")
        self.scaling_, self.single_output_ = scaling(X), y.ndim == 1
        seed = self.random_state
        fixed = {
            "model": _MODELS[self.model],
            "data": _Rows,
            "data.n": len(X),
            "data.x": Array(standardised(X, self.scaling_)),
            "data.y": Array(y.reshape(len(X), -1)),
            "solver": Exact,
            "device": "cpu",
            "seed": seed if isinstance(seed, int) else check_random_state(seed).randint(2**31),
        }
        widths = ["auto"] if self.widths is None else list(self.widths)
        points, _ = expand([fixed], {"width": widths, "ridge": list(self.ridges)})
        ordered: list[Point] = []
        scores = []
        for job in plan(points):
            columns = job.fit().rows.columns
            ordered += job.points
            scores.append(
                pd.DataFrame(
                    {name: columns[name][:, 0] for name in ("train_mse", "loo_mse", "weight_norm")}
                )
            )
        sizes = pd.DataFrame(
            [(point.width, point.ridge) for point in ordered], columns=["width", "ridge"]
        )
        self.curve_ = sizes.join(pd.concat(scores, ignore_index=True))
        best = ordered[self.curve_["loo_mse"].idxmin()]
        self.width_, self.ridge_, self.loo_mse_ = (
            best.width,
            best.ridge,
            float(self.curve_["loo_mse"].min()),
        )
        state = Job.alone(best).fit(keeps_model=True).model
        self.state_ = {name: value.numpy().copy() for name, value in (state or {}).items()}
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        state = {name: torch.tensor(value) for name, value in self.state_.items()}
        inputs = torch.tensor(standardised(X, self.scaling_))
        predictions = _MODELS[self.model]().predict(state, inputs).numpy()
        return predictions[:, 0] if self.single_output_ else predictions
