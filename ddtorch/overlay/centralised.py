"""Ridge, least squares and LMMSE on data with a known linear law."""

from __future__ import annotations

import numpy as np

from ddtorch import theory
from ddtorch.data.covariance import given_root
from ddtorch.data.truth import Truth
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.path import fit_one
from ddtorch.linalg.system import System, squares
from ddtorch.overlay import tails
from ddtorch.overlay.rows import Overlay
from ddtorch.solvers import LMMSE
from ddtorch.theory.covariance import learnt_shares, risk_of_shares
from ddtorch.theory.numbers import ratio
from ddtorch.theory.universality import Fit


def _truth(overlay: Overlay) -> Truth:
    truth = overlay.work.problem().truth
    assert truth is not None
    return truth


def _ridges(overlay: Overlay, position: int) -> np.ndarray:
    """The penalty of each trial. One that is tuned by leave-one-out tends to the optimal one."""
    point, penalty = overlay.work.points[position], overlay.penalties[position]
    if isinstance(penalty, str):
        return _truth(overlay).optimal_ridge(point.n, point.width, point.fake_features)
    return np.full(len(overlay.work.trials), penalty)


def _put_decomposition(overlay: Overlay, index: list[int], risk: theory.Decomposition) -> None:
    if overlay.work.lead.bias_variance:
        overlay.put(index, theory_bias=risk.bias, theory_variance=risk.variance)


def _isotropic(overlay: Overlay, index: list[int], *, ridgeless: bool) -> None:
    truth, points = _truth(overlay), [overlay.work.points[j] for j in index]
    n, width, fakes = np.array([(p.n, p.width, p.fake_features) for p in points]).T
    powers = truth.included_power.cpu().numpy()
    law = powers[:, width], truth.missing_power.cpu().numpy()[:, width], truth.noise_var
    ridge = np.stack([_ridges(overlay, j) for j in index], 1)
    if ridgeless and truth.gaussian:
        parts = theory.mismatch_risk(n, width, fakes, *law)
        last = powers[:, width] - powers[:, width - 1]
        overlay.put(
            index,
            theory_mse=parts.risk,
            theory_kind="exact",
            theory_included=parts.included,
            theory_fake=parts.fake,
            theory_missing=parts.missing,
            theory_drop_one=theory.drop_one_change(n, width, fakes, *law, last),
        )
        bias = law[0] * np.maximum(1 - n / (width + fakes), 0)
        _put_decomposition(
            overlay,
            index,
            theory.Decomposition(parts.risk, bias, parts.included + parts.fake - bias),
        )
        return
    risk = theory.ridge_risk(n, width + fakes, ridge, *law)
    overlay.put(index, theory_mse=risk.risk, theory_kind="asymptotic")
    _put_decomposition(overlay, index, risk)
    fixed = np.array([isinstance(overlay.penalties[j], float) for j in index])
    if truth.gaussian and truth.coefficients.shape[2] == 1 and fixed.any():
        bound = theory.ridge_bound(n, width + fakes, ridge, *law, overlay.work.lead.confidence)
        overlay.put(index, bound_mse=np.where(fixed, bound, np.nan))


def _correlated(
    overlay: Overlay, position: int, ridge: np.ndarray, prior: torch.Tensor | None = None
) -> None:
    truth, point = _truth(overlay), overlay.work.points[position]
    unexplained = truth.missing_power[:, point.width].cpu().numpy() + truth.noise_var
    if truth.root is not None and truth.gaussian and prior is None and not ridge.any():
        rank = int(truth.root.diagonal()[: point.width].count_nonzero()) + point.fake_features
        if rank <= point.n:  # least squares does not depend on the covariance
            variance = ratio(unexplained * rank, point.n - rank - 1)[:, None]
            risk = theory.Decomposition(
                unexplained[:, None] + variance, np.zeros_like(variance), variance
            )
            overlay.put([position], theory_mse=risk.risk, theory_kind="exact")
            _put_decomposition(overlay, [position], risk)
            return
    values, powers = truth.modes(point.width, point.fake_features, prior)
    shared = ridge[:1] if (ridge == ridge[0]).all() else ridge
    learnt = learnt_shares(point.n, values, shared[:, None])
    risk = risk_of_shares(point.n, learnt, powers[:, None], unexplained[:, None])
    holds = np.array(True)
    if truth.latent:
        fit = Fit(risk.risk, learnt.sum(-1), (learnt**2).sum(-1) / point.n)
        spread = tails.nonlinear_input_spread(overlay.work, fit, point.params)
        holds = tails.holds_by_law(spread, fit, truth.latent, point.n, point.params)
    overlay.put_risk([position], risk.risk, holds)
    parts = (np.where(holds, part, np.nan) for part in risk)
    _put_decomposition(overlay, [position], theory.Decomposition(*parts))


def attach(overlay: Overlay) -> None:
    work, index = overlay.work, [j for j in overlay.ridge_solutions if overlay.reached[:, j].any()]
    if _truth(overlay).root is None:
        for ridgeless in (True, False):
            if chosen := [j for j in index if (overlay.penalties[j] == 0) == ridgeless]:
                _isotropic(overlay, chosen, ridgeless=ridgeless)
    else:
        for position in index:
            _correlated(overlay, position, _ridges(overlay, position))
    for position, point in enumerate(work.points):
        # An assumed prior R Rᵀ with white noise is ridge on the features A R.
        is_ridge = overlay.penalties[position] is not None
        if type(point.solver) is LMMSE and not is_ridge:
            noise = point.solver.noise(point)
            if isinstance(noise, float):
                root = work.draws.tensor(given_root(point.solver.prior, point.params))
                overlay.reached[:, position] = overlay.rows.columns["status"][position] == "ok"
                _correlated(overlay, position, np.array([noise]), root)


def measure_bias_variance(overlay: Overlay) -> None:
    """Refit on the part of y that the included inputs explain. That fit is E[x̂ | A]: its error
    is the bias, and its distance from the fit on y is an unbiased estimate of the variance."""
    work, truth = overlay.work, _truth(overlay)
    problem = work.problem()
    for position in overlay.ridge_solutions if "ridge_value" in overlay.rows.columns else ():
        point = work.points[position]
        n, width, fakes = point.n, point.width, point.fake_features
        real = problem.inputs.hold().block(0, width)[:, :n]
        clean = real @ truth.best_predictor(width)
        matrix = torch.cat([problem.fakes(0, fakes)[:, :n], real], 2)
        system = System(Columns.of(matrix), torch.cat([clean, problem.targets[:, :n] - clean], 2))
        weights, _ = fit_one(
            system, work.draws.tensor(overlay.rows.columns["ridge_value"][position])
        )
        expected, scatter = weights[:, :, None].chunk(2, 3)
        bias = truth.included_error(
            expected[:, fakes:], torch.ones_like(expected[:1, fakes:])
        ) + squares(expected[:, :fakes])
        variance = squares(truth.whiten(scatter[:, fakes:])) + squares(scatter[:, :fakes])
        overlay.put([position], bias=bias.cpu().numpy(), variance=variance.cpu().numpy())
