"""The search behind `experiment=table`, as a scikit-learn estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ddtorch.data import Data, Problem
from ddtorch.data.tables.copies import originals, with_copies
from ddtorch.data.tables.scaling import scaling, standardised
from ddtorch.draws import Draws
from ddtorch.linalg.columns import Columns
from ddtorch.models import RFF, FeatureModel, Linear, ReLU
from ddtorch.search.choice import is_quick
from ddtorch.search.models import ModelSearch, with_rivals
from ddtorch.settings import Settings, require, setting

_MODELS: dict[str, list[FeatureModel]] = {
    "auto": with_rivals([RFF()]),
    "rff": [RFF()],
    "relu": [ReLU()],
    "linear": [Linear()],
}
_AROUND_THRESHOLD = (0.05, 0.2, 0.5, 0.8, 1, 1.25, 2)


@dataclass(frozen=True, kw_only=True)
class _Columns(Data):
    """All that a model asks of the data set behind a `Problem`."""

    fitted_to_sample = True

    count: int = setting(1, "inputs")

    @property
    def inputs(self) -> int:
        return self.count


@dataclass(frozen=True, kw_only=True)
class _Candidates(Settings):
    """The estimator's arguments, checked as settings are."""

    widths: tuple[int, ...] | None = setting(None, "features", least=1)
    ridges: tuple[float, ...] | None = setting(None, "penalties", least=0)
    random_state: int = setting(0, "seed", least=0, most=2**32 - 1)

    def validate(self) -> None:
        require(self.widths != () and self.ridges != (), "widths and ridges must not be empty.")


class RidgeWidthCV(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Ridge regression on the inputs or on random features, chosen by leave-one-out.

    Inputs are standardised, and a row is left out together with its copies. The intercept is
    unpenalised, and refitted for each left-out row.

    Parameters
    ----------
    model : "auto" compares linear ridge, ReLU features and Fourier features, and takes the simpler
        where they tie. "linear" (the first `width` columns), "relu" and "rff" keep to that one.
    widths : candidates; by default features are added for as long as that pays, up to 4,000.
    ridges : candidate penalties λ, which are scikit-learn's `alpha`; by default, all that matter.
    random_state : seeds the features.

    Attributes
    ----------
    model_ : the chosen model's settings, with its bandwidth if it has one.
    width_, ridge_, loo_mse_ : its width and penalty, and their leave-one-out error.
    curve_ : a DataFrame with the `train_mse`, `loo_mse` and `weight_norm` of each `model`, `width`
        and `ridge`. By default it also has widths on both sides of the interpolation threshold,
        where those are quick to fit.

    Examples
    --------
    >>> x = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    >>> fitted = RidgeWidthCV().fit(x, x[:, 0] * x[:, 1])
    >>> fitted.model_.label(), fitted.predict([[1.0, -1.0]]).round(2)
    ('rff', array([-1.]))
    """

    def __init__(
        self,
        model: str = "auto",
        widths: Sequence[int] | None = None,
        ridges: Sequence[float] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.widths = widths
        self.ridges = ridges
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> RidgeWidthCV:
        """Search on (rows, inputs) X and (rows,) or (rows, outputs) y."""
        X, y = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=3
        )
        require(self.model in _MODELS, f"model={self.model!r} must be one of {', '.join(_MODELS)}.")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        given = _Candidates(widths=self.widths, ridges=self.ridges, random_state=seed)  # type: ignore[arg-type]
        require(
            self.model != "linear" or max(given.widths or [0]) <= X.shape[1],
            f'widths must be at most the {X.shape[1]} inputs for model="linear".',
        )
        self.single_output_, y = y.ndim == 1, np.asarray(y, float).reshape(len(X), -1)
        self.scaling_ = scaling(X)
        inputs, targets = torch.tensor(standardised(X, self.scaling_)[None]), torch.tensor(y[None])
        problem = Problem(
            _Columns(count=X.shape[1]),
            Draws(given.random_state, (0,)),
            Columns.of(inputs),
            targets,
            lambda: (inputs[:, :0], targets[:, :0]),
        )
        problem = with_copies(problem, originals(np.hstack([X, y]), X.shape[1]))
        found = ModelSearch.run(problem, _MODELS[self.model], given.widths, given.ridges)
        best = found.choice.best
        self.model_, self.width_ = found.model(best), best.width
        self.ridge_, self.loo_mse_ = best.ridge, best.loo_mse
        self.state_ = {name: value.numpy().copy() for name, value in found.state(best).items()}
        self.curve_ = _curve(found)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """(rows,) or (rows, outputs) predictions, as y was."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        state = {name: torch.tensor(value) for name, value in self.state_.items()}
        inputs = torch.tensor(standardised(X, self.scaling_))
        predictions = self.model_.predict(state, inputs).numpy()
        return predictions[:, 0] if self.single_output_ else predictions


def _curve(found: ModelSearch) -> pd.DataFrame:
    fits, flexible = list(found.choice.tried), found.choice.flexible
    if flexible.family.widths is None:
        threshold = len(flexible.squared) - 1
        widths = {max(1, round(share * threshold)) for share in _AROUND_THRESHOLD}
        widths -= {fit.width for fit in fits if fit.family is flexible.family}
        fits += [
            found.search.fit(flexible.family, width, flexible.bandwidth)
            for width in widths
            if is_quick(threshold, width)
        ]
    parts = [pd.DataFrame({"model": f.family.name, "width": f.width, **f.curve}) for f in fits]
    return pd.concat(parts).sort_values(["model", "width", "ridge"], ignore_index=True)
