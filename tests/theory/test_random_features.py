"""The formulas for random features, early stopping and classification, as plain functions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import svd_solve, within_standard_errors

from ddtorch import theory
from ddtorch.errors import InputError
from ddtorch.features.kernels import GaussianKernel, LaplaceKernel, ReLUKernel, TangentKernel
from ddtorch.linalg.logistic import logistic_path
from ddtorch.linalg.margin import separators

DECAY = np.arange(1, 401) ** -1.2
positive = st.floats(0.05, 20)


def test_worked_values():
    risks = theory.random_feature_risk(
        80, [40, 160, 160, 160], DECAY, DECAY, 0.25, ridge=[0, 0, 0.05, 0], ensemble=[1, 1, 1, 4]
    )
    assert_allclose(risks, [3.5197, 2.7288, 2.3635, 1.7658], atol=1e-4)
    assert_allclose(
        theory.descent_risk(200, [[100], [250]], [10, 100, 1000], 0.02, 1, 0, 0.5).risk,
        [[1.0338, 0.8162, 0.9978], [1.1418, 1.2422, 2.2135]],
        atol=1e-4,
    )
    assert_allclose(
        theory.logistic_error(400, [50, 150, 200, 600], 0.05, flip=0.1),
        [0.1369, 0.2853, 0.2971, 0.3532],
        atol=1e-4,
    )


@settings(max_examples=15)
@given(st.integers(2, 600), positive, st.sampled_from([0.0, 1e-3, 1.0, 1e4]))
def test_infinitely_many_random_features_are_ridge_on_the_kernels_own(n, noise, ridge):
    wide = theory.random_feature_risk(n, np.inf, DECAY, DECAY, noise, ridge)
    assert_allclose(wide, theory.covariance_risk(n, DECAY, DECAY, noise, ridge).risk, rtol=1e-7)


@settings(max_examples=15)
@given(st.integers(2, 300), st.integers(1, 600), st.sampled_from([0.0, 0.01, 3.0]))
def test_averaging_and_tuning_never_hurt(n, p, ridge):
    one, four = theory.random_feature_risk(n, p, DECAY, DECAY, 0.25, ridge, [1, 4])
    assert 0.25 < four <= one * (1 + 1e-12)
    assert np.isinf(one) == (n == p and not ridge)
    assert theory.random_feature_risk(n, p, DECAY, DECAY, 0.25, "optimal") <= one * 1.001


def test_random_projections_and_their_ensembles_match_a_simulation():
    rng, n, p, measured = np.random.default_rng(0), 80, 160, []
    for _ in range(25):
        z = rng.standard_normal((n, 400))
        y = z @ DECAY**0.5 + 0.5 * rng.standard_normal(n)
        maps = DECAY[:, None] ** 0.5 * rng.standard_normal((4, 400, p)) / p**0.5
        fits = np.array([w @ (z @ w).T @ np.linalg.solve(z @ w @ (z @ w).T, y) for w in maps])
        measured.append([((fits[:k].mean(0) - DECAY**0.5) ** 2).sum() + 0.25 for k in (1, 4)])
    predicted = theory.random_feature_risk(n, p, DECAY, DECAY, 0.25, 0, [1, 4])
    assert all(map(within_standard_errors, np.transpose(measured), predicted))


def test_the_gaussian_kernel_has_its_closed_form_spectrum():
    dim, bandwidth = 12, 2.5
    b = 1 / (2 * bandwidth**2)
    ratio = b / (1 / 4 + b + math.sqrt(1 / 16 + b / 2))  # Rasmussen and Williams, section 4.3.1
    modes = theory.kernel_modes(GaussianKernel(bandwidth).profile, dim)
    for degree in range(5):
        equal = np.isclose(modes.eigenvalues, (1 - ratio) ** dim * ratio**degree, rtol=1e-5, atol=0)
        assert modes.multiplicities[equal].sum() == math.comb(dim + degree - 1, degree)
    assert_allclose([modes.eigenvalues @ modes.multiplicities, modes.shares.sum()], 1)


@pytest.mark.parametrize("kernel", [LaplaceKernel(4.0), ReLUKernel(0.1), TangentKernel()])
def test_modes_match_the_eigenvalues_of_a_large_sample(kernel):
    inputs = torch.as_tensor(np.random.default_rng(0).standard_normal((800, 10)))
    sampled = torch.linalg.eigvalsh(kernel(inputs, inputs)).flip(0).numpy() / 800
    modes = theory.kernel_modes(kernel.profile, 10)
    top, second = np.argsort(-modes.eigenvalues)[:2]
    assert modes.multiplicities[[top, second]].tolist() == [1, 10]
    assert_allclose([sampled[0], sampled[1:11].mean()], modes.eigenvalues[[top, second]], rtol=0.05)
    assert modes.shares[second] > 0.9


def test_an_activations_modes_carry_the_powers_of_its_hermite_expansion():
    modes = theory.activation_modes(np.tanh, 500)
    powers = modes.eigenvalues * modes.multiplicities
    assert_allclose([powers.max(), powers.sum()], [0.6057**2, 0.3943], rtol=3e-3)
    relu = theory.kernel_modes(ReLUKernel(1 / 500).profile, 500)
    assert_allclose((relu.eigenvalues * relu.multiplicities)[:3], [0.159, 0.25, 0.0796], rtol=0.01)


@pytest.mark.parametrize("intercept", [False, True])
def test_a_pool_recovers_the_risk_of_a_known_spectrum(intercept):
    rng = np.random.default_rng(0)
    z = rng.standard_normal((700, 400))
    y = z @ DECAY**0.5 + 0.5 * rng.standard_normal(700) + 50 * intercept
    pool = theory.pool_shrinkage((z * DECAY) @ z.T, y, intercept)
    asked = 150, np.array([[30], [100], [400], [np.inf]]) + intercept
    values, powers = np.r_[DECAY, [np.inf] * intercept], np.r_[DECAY, [0] * intercept]
    for ridge in ([0, 1], "optimal"):
        known = theory.random_feature_risk(*asked, values, powers, 0.25, ridge)
        assert_allclose(theory.pool_risk(*asked, pool, ridge), known, rtol=0.1)


@settings(max_examples=15)
@given(positive, st.sampled_from([0.0, 0.3]))
def test_descent_starts_at_the_null_risk_and_ends_at_the_ridge_solution(gamma, ridge):
    gamma += 0.1 * (abs(gamma - 1) < 0.02)
    start, end = theory.descent_risk(1, gamma, [0, 1e12], 0.01, 2, 0.5, 0.25, ridge).risk
    assert_allclose([start, end], [2.75, theory.ridge_risk(1, gamma, ridge, 2, 0.5, 0.25).risk])


def test_descent_matches_plain_steps_even_when_they_overshoot():
    rng, measured = np.random.default_rng(0), []
    for _ in range(30):
        A, x, risks = rng.standard_normal((200, 100)), np.zeros(100), []
        y = A.sum(1) / 10 + rng.standard_normal(200)
        for _ in range(6):
            x = x + 2 * 0.28 * (A.T @ (y - A @ x) - 20 * x) / 200
            risks.append(((x - 0.1) ** 2).sum() + 1)
        measured.append(risks)
    predicted = theory.descent_risk(200, 100, range(1, 7), 0.28, 1, 0, 1, 20).risk
    assert all(map(within_standard_errors, np.transpose(measured), predicted))
    assert theory.descent_risk(200, 100, 5, 0.4, 1, 0, 1).risk == np.inf


def test_classification_matches_a_simulation_with_a_noisy_teacher_and_flipped_labels():
    rng, n, share, flip = np.random.default_rng(0), 200, 0.8, 0.05
    widths, ridges, errors, margins = [15, 80, 140, 300], [0.0, 0.5, 0.0, 0.0], [], []
    for _ in range(8):
        A = rng.standard_normal((n, 300))
        field = share**0.5 * A[:, 0] + (1 - share) ** 0.5 * rng.standard_normal(n)
        signs = np.sign(field) * np.where(rng.random(n) < flip, -1, 1)
        matrix, targets = torch.as_tensor(A), torch.as_tensor(signs[:, None] == [-1, 1]).double()
        fits = dict(logistic_path(matrix, targets, widths, ridges))
        weights = [fits[j].weights[0].numpy() for j in range(4)]
        weights += [
            svd_solve(A[:, :p], signs, ridge) for p, ridge in zip(widths, ridges, strict=True)
        ]
        errors.append([np.arccos(share**0.5 * x[0] / np.linalg.norm(x)) / np.pi for x in weights])
        ((_, found),) = separators(matrix, torch.as_tensor(signs), [300])
        margins.append(1 / float(found.weights.norm()))
    law = n, widths, ridges, share, flip
    predicted = np.r_[theory.logistic_error(*law), theory.least_squares_error(*law)]
    assert all(map(within_standard_errors, np.transpose(errors), predicted))
    assert within_standard_errors(margins, theory.max_margin(n, 300, share, flip))


@settings(max_examples=15)
@given(
    st.floats(-3, 2),
    st.sampled_from([0, 1e-9, 1e-6, 1e-3, 1, 1e6]),
    st.sampled_from([0, 0.01, 0.5, 1]),
    st.sampled_from([0, 0.1, 0.5]),
)
def test_the_logistic_error_lies_between_the_teachers_and_chance(log_gamma, ridge, share, flip):
    error = theory.logistic_error(1000, 1000 * 10**log_gamma, ridge, share, flip)
    assert np.arccos(share**0.5) / np.pi <= error <= 0.5


def test_formulas_refuse_impossible_arguments():
    for call, cause in (
        (lambda: theory.logistic_error(10, 5, 1, flip=0.7), "flip"),
        (lambda: theory.max_margin(10, 5, share=2), "share"),
        (lambda: theory.random_feature_risk(9, 5, DECAY, DECAY[:3], 1), "power for each"),
        (lambda: theory.random_feature_risk(9, 5, DECAY, DECAY, 1, ensemble=0), "ensemble"),
        (lambda: theory.pool_shrinkage(np.eye(3), np.ones(4)), "4 × 4"),
        (lambda: theory.descent_risk(9, 5, -1, 0.1, 1, 0, 0), "steps"),
    ):
        with pytest.raises(InputError, match=cause):
            call()
