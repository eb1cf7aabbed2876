"""A linear law on random inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Literal

import numpy as np

from ddtorch import theory
from ddtorch.data import covariance as laws
from ddtorch.data.base import MAX_SAMPLES, Data, Problem, for_task
from ddtorch.data.truth import Truth
from ddtorch.draws import Draws
from ddtorch.lazy import torch
from ddtorch.linalg.columns import WORK_LIMIT, Columns, column_entries
from ddtorch.settings import Array, require, setting


@dataclass(frozen=True, kw_only=True)
class Gaussian(Data):
    """y = aᵀx + noise, with independent coefficients and noise for each output.

    With `task="classification"` there are two classes: 1 where y is positive, and 0 elsewhere.

    >>> problem = Gaussian(n=5, dim=3, task="classification").sample(Draws(seed=0, trials=(0,)))
    >>> tuple(problem.targets.shape)  # (trials, samples, classes)
    (1, 5, 2)
    """

    is_synthetic: ClassVar[bool] = True

    dim: int | None = setting(400, "true features; null follows width", least=1, most=10**7)
    signal: float = setting(1.0, "‖x‖² of each output", least=0)
    noise_var: float | tuple[float, ...] = setting(0.1, "σ²; a list gives each task's", least=0)
    targets: int = setting(1, "outputs", least=1)
    n_test: int = setting(2000, "test samples, where one is needed", least=1, most=MAX_SAMPLES)
    similarity: float = setting(1.0, "correlation between tasks' coefficients", least=0, most=1)
    decay: float | None = setting(None, "a: the power missing at γ is signal·(1 + γ)^−a", above=0)
    band: tuple[int, ...] | None = setting(None, "[from, to]: widths that hold the signal", least=0)
    band_share: float = setting(0.9, "share of the signal inside the band", least=0, most=1)
    coefficients: float | Array | None = setting(None, "x itself: one value, a list or a file")
    prior: float | Array | None = setting(None, "draw x ~ N(0, prior)", least=0)
    entries: Literal["normal", "rademacher", "uniform"] = setting("normal", "law of the inputs")
    covariance: (
        Literal["identity", "autoregressive", "equicorrelated", "power_law", "nonlinear"] | Array
    ) = setting("identity", "Σ of the inputs: a family, variances, a matrix or a file")
    rho: float = setting(0.5, "correlation: autoregressive, equicorrelated", least=-1, most=1)
    exponent: float = setting(1.0, "power_law: Σ_jj = j^−exponent", least=0)
    latent: int = setting(100, "nonlinear: dimension of z in φ(Wz)", least=1, most=laws.MAX_DIM)
    activation: Literal["relu", "abs", "tanh"] = setting("tanh", "nonlinear: φ")
    task: Literal["regression", "classification"] = setting(
        "regression", "classification: the class is the sign of y"
    )

    def validate(self) -> None:
        chosen = [
            f"data.{name}"
            for name in ("decay", "band", "coefficients", "prior")
            if getattr(self, name) is not None
        ]
        require(len(chosen) <= 1, f"{' and '.join(chosen)} each set the coefficients. Keep one.")
        require(
            self.covariance != "nonlinear" or self.entries == "normal",
            "data.covariance=nonlinear needs data.entries=normal.",
        )
        require(
            not self.has_classes or self.targets == 1,
            "data.task=classification has one teacher and two classes. Remove data.targets.",
        )

    @property
    def has_classes(self) -> bool:
        return self.task == "classification"

    @property
    def has_truth(self) -> bool:  # type: ignore[override]
        return not self.has_classes

    @property
    def is_standard_normal(self) -> bool:
        return self.covariance == "identity" and self.entries == "normal"

    @property
    def inputs(self) -> int:
        assert self.dim is not None
        return self.dim

    @property
    def outputs(self) -> int:
        return 2 if self.has_classes else self.targets

    @property
    def test_rows(self) -> int:
        return self.n_test

    @property
    def nested_in_width(self) -> bool:
        return self.dim is not None

    @property
    def nested_in_rows(self) -> bool:
        return self.decay is None

    def specialised(self, width: int, tasks: int) -> Data:
        return self if self.dim else replace(self, dim=width)

    def memory(self, *, whole: bool = True, tested: bool = False) -> int:
        square = 0 if self.covariance == "identity" and self.prior is None else 4 * self.inputs**2
        rows, size = self.samples() + self.n_test * tested, self.inputs + self.outputs
        teacher = 4 * (self.outputs * self.inputs + min(self.inputs, self.outputs) ** 2)
        teacher += (self.n_val or 0) * size  # the validation rows are held whole, as it is
        if self.covariance == "identity" and not whole and rows * size > WORK_LIMIT:
            blocks = column_entries(1, self.samples(), self.inputs, holds=False)
            return square + teacher + blocks + self.n_test * tested * size
        return square + teacher + rows * size

    def check(self, tasks: int) -> None:
        super().check(tasks)
        self.check_per_task("noise_var", tasks)
        dim = self.inputs
        require(
            self.covariance == "identity" or dim <= laws.MAX_DIM,
            f"data.dim={dim} is above {laws.MAX_DIM:,}, the limit for correlated inputs.",
        )
        if isinstance(self.covariance, Array):
            laws.check_covariance("data.covariance", self.covariance, dim)
        if self.prior is not None:
            laws.check_covariance("data.prior", self.prior, dim)
        require(
            self.covariance != "equicorrelated" or self.rho * (dim - 1) >= -1,
            f"data.rho={self.rho} is not positive semi-definite: keep it above −1/(data.dim − 1).",
        )
        require(
            self.band is None or (len(self.band) == 2 and self.band[0] < self.band[1] <= dim),
            f"data.band must be [from, to] with from < to ≤ data.dim={dim}.",
        )
        if isinstance(self.coefficients, Array):
            shape = self.coefficients.values.shape
            require(
                shape in ((dim,), (dim, self.targets)),
                f"data.coefficients has shape {shape}, but data.dim={dim}.",
            )

    def _powers(self) -> tuple[np.ndarray, float]:
        """Each coefficient's square, and the power left beyond the last."""
        dim = self.inputs
        if self.decay is not None:
            left = theory.decayed_power(
                np.arange(dim + 1) / self.samples(), self.signal, self.decay
            )
            return -np.diff(left), float(left[-1])
        if self.band is None or self.band == (0, dim):
            return np.full(dim, self.signal / dim), 0.0
        low, high = self.band
        powers = np.full(dim, self.signal * (1 - self.band_share) / (dim - high + low))
        powers[low:high] = self.signal * self.band_share / (high - low)
        return powers, 0.0

    def _coefficients(self, draws: Draws) -> torch.Tensor:
        dim, outputs = self.inputs, self.targets

        def drawn(source: Draws, name: str) -> torch.Tensor:
            if self.prior is not None:
                return draws.tensor(laws.given_root(self.prior, dim)) @ source.rows(
                    name, dim, outputs
                )
            signs = source.rows(name, dim, outputs, "rademacher")
            return signs * (
                draws.tensor(np.sqrt(self._powers()[0]))[:, None] if given is None else given
            )

        given = None
        if self.coefficients is not None:
            values = getattr(self.coefficients, "values", np.full(dim, self.coefficients))
            given = draws.tensor(values).reshape(1, dim, -1).expand(len(draws.trials), -1, outputs)
        shared = drawn(draws.across_tasks, "coefficients") if given is None else given
        if draws.tasks == 1 or self.similarity == 1:
            return shared
        own = drawn(draws, "task coefficients")
        return math.sqrt(self.similarity) * shared + math.sqrt(1 - self.similarity) * own

    def _inputs(self, draws: Draws, name: str, rows: int, root: torch.Tensor | None) -> Columns:
        dim = self.inputs
        if self.covariance == "nonlinear":
            mixed = draws.rows(name, rows, self.latent).cpu().numpy() @ _mixing(dim, self.latent).T
            mean, deviation = laws.moments(self.activation)
            return Columns.of(
                draws.tensor((laws.ACTIVATIONS[self.activation](mixed) - mean) / deviation)
            )
        white = Columns(
            lambda start, stop: draws.matrix(name, rows, start, stop, self.entries),
            (len(draws.trials), rows, dim),
        )
        return white.hold(WORK_LIMIT) if root is None else Columns.of(white.whole() @ root.T)

    def law(self, draws: Draws) -> Truth:
        """The teacher of each trial, and the inputs' covariance. It draws no samples."""
        root, outputs = None, self.targets
        if self.covariance != "identity":
            law = (self.covariance, self.rho, self.exponent, self.latent, self.activation)
            root = draws.tensor(_root(self.inputs, *law))
        noise_var, tail = for_task(self.noise_var, draws.task), self._powers()[1]
        is_gaussian = self.entries == "normal" and self.covariance != "nonlinear"
        latent = self.latent if self.covariance == "nonlinear" else None
        coefficients = self._coefficients(draws)
        return Truth(coefficients, root, noise_var * outputs, tail * outputs, is_gaussian, latent)

    def _labelled(
        self, draws: Draws, truth: Truth, name: str, rows: int
    ) -> tuple[Columns, torch.Tensor]:
        inputs = self._inputs(draws, name, rows, truth.root)
        deviation = math.sqrt(for_task(self.noise_var, draws.task) + self._powers()[1])
        noise = deviation * draws.rows(f"{name} noise", rows, self.targets)
        y = inputs.times(truth.coefficients[:, :, None])[:, :, 0] + noise
        return inputs, torch.cat([y <= 0, y > 0], 2).to(y) if self.has_classes else y

    def _with_label_noise(
        self, draws: Draws, truth: Truth, names: tuple[str, str], rows: int
    ) -> tuple[Columns, torch.Tensor]:
        """`names` are the streams of the rows, and of the targets that replace some of theirs."""

        def redraw() -> torch.Tensor:
            return self._labelled(draws, truth, names[1], rows)[1]

        inputs, targets = self._labelled(draws, truth, names[0], rows)
        return inputs, self.relabel(draws, targets, None if self.has_classes else redraw)

    def rows_after(self, draws: Draws, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """They have a stream of their own, as a larger `n` changes the law under `decay`."""
        names = "validation", "redrawn validation"
        inputs, targets = self._with_label_noise(draws, self.law(draws), names, count)
        return inputs.whole(), targets

    def sample(self, draws: Draws) -> Problem:
        truth, n = self.law(draws), self.samples(draws.task)

        def draw_test() -> tuple[torch.Tensor, torch.Tensor]:
            inputs, targets = self._labelled(draws, truth, "test", self.n_test)
            return inputs.whole(), targets

        inputs, targets = self._with_label_noise(draws, truth, ("train", "redrawn"), n)
        if self.has_classes:
            return Problem(self, draws, inputs, targets, draw_test, encoding={"classes": [0, 1]})
        return Problem(self, draws, inputs, targets, draw_test, truth)


def _mixing(dim: int, latent: int) -> np.ndarray:
    """W, with unit rows. It is part of the law, so every seed and trial has the same one."""
    rows = Draws(0, (0,)).generators("mixing")[0].standard_normal((dim, latent))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


@lru_cache(maxsize=2)
def _root(
    dim: int, family: str | Array, rho: float, exponent: float, latent: int, activation: str
) -> np.ndarray:
    if isinstance(family, Array):
        return laws.given_root(family, dim)
    index = np.arange(dim)
    if family == "power_law":
        return np.diag((index + 1.0) ** (-exponent / 2))
    if family == "nonlinear":
        mixing = _mixing(dim, latent)
        return laws.lower_root(laws.activated_covariance(mixing @ mixing.T, activation))
    distance = np.abs(index[:, None] - index)
    root = laws.lower_root(rho ** (distance if family == "autoregressive" else distance > 0))
    return np.where(np.abs(root) < 1e-100, 0, root)  # subnormal numbers slow every product
