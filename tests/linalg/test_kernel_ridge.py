"""Kernels, kernel ridge regression and effective parameters, against peers and brute force."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import brute_force_loo, fit_predict, mse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import RBF, Matern

from ddtorch.features.kernels import GaussianKernel, LaplaceKernel, ReLUKernel, TangentKernel
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.kernel_ridge import kernel_path
from ddtorch.linalg.penalties import tuned_path
from ddtorch.linalg.smoother import Smoother
from ddtorch.linalg.system import System, drop_mean


def batched(array):
    return torch.as_tensor(array)[None]


@pytest.mark.parametrize("shift", [0, 1e7])
def test_distance_kernels_match_scikit_learn_even_far_from_the_origin(shift):
    x = np.random.default_rng(0).standard_normal((30, 5)) + shift
    for ours, theirs in ((GaussianKernel(2), RBF(2)), (LaplaceKernel(2), Matern(2, nu=0.5))):
        matrix = ours(torch.as_tensor(x[:20]), torch.as_tensor(x))
        assert_allclose(matrix, theirs(x[:20] - shift, x - shift), rtol=1e-12)


@pytest.mark.parametrize("moved", [1, 15, 29])
@pytest.mark.parametrize("shift", [30, 1e4, 1e9])
def test_distance_kernels_keep_their_digits_in_clusters_that_are_far_apart(moved, shift):
    x = np.random.default_rng(0).standard_normal((2, 30, 3))
    x[:, 1] = x[:, 0] + 1e-9
    x[:, :moved] += shift
    for trial, inputs in enumerate(x):
        scaled = cdist(x[0], inputs) / 2
        for kernel, exponent in ((GaussianKernel(2), scaled**2 / 2), (LaplaceKernel(2), scaled)):
            matrix = kernel(batched(x[0]), torch.as_tensor(x))[trial]
            assert_allclose(matrix, np.exp(-exponent), rtol=0, atol=1e-13)


@pytest.mark.parametrize("intercept", [False, True])
def test_one_far_sample_does_not_hide_the_modes_of_the_others(intercept):
    rng = np.random.default_rng(0)
    A, y, ridges = rng.standard_normal((15, 20)), rng.standard_normal((12, 2)), [0.0, 0.5]
    A[3] *= 1e7
    fitted = kernel_path(
        batched(A[:12] @ A[:12].T), batched(y), [12, 12], ridges, intercept=intercept
    )
    for ridge, fits in zip(ridges, fitted, strict=True):
        # The textbook system, in units that give K a unit diagonal.
        units = np.r_[1 / np.linalg.norm(A[:12], axis=1), 1][:, None]
        border = np.full((12, 1), float(intercept))
        matrix = np.block(
            [[A[:12] @ A[:12].T + ridge * np.eye(12), border], [border.T, 1 - border[:1]]]
        )
        solved = units * np.linalg.solve(units * matrix * units.T, units * np.r_[y, [[0, 0]]])
        expected = A[12:] @ A[:12].T @ solved[:12] + solved[12]
        assert_allclose(fits.predict(batched(A[12:] @ A[:12].T))[0, :, 0], expected, atol=1e-7)


def test_relu_kernels_are_the_limits_of_wide_layers():
    rng, width = np.random.default_rng(0), 200_000
    x = np.r_[rng.standard_normal((5, 3)), np.zeros((1, 3))]
    inputs = torch.as_tensor(x)
    fields = x @ rng.standard_normal((3, width))
    hidden, on = np.maximum(fields, 0), 1.0 * (fields > 0)
    assert_allclose(ReLUKernel(1)(inputs, inputs), hidden @ hidden.T / width, atol=0.02)
    assert_allclose(
        ReLUKernel(1, True)(inputs, inputs), abs(fields) @ abs(fields).T / width, atol=0.03
    )
    tangent = 2 * ((x @ x.T + 1) * (on @ on.T) + hidden @ hidden.T) / width + 1
    assert_allclose(TangentKernel()(inputs, inputs), tangent, atol=0.05)


@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.sampled_from([4, 40]),
    st.lists(st.sampled_from([0.0, 1e-3, 2.0]), min_size=4, max_size=4),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1e-4, 1, 1e4]),
)
def test_kernel_ridge_is_ridge_on_the_features(seed, width, ridges, intercept, repeats, scale):
    rng, counts = np.random.default_rng(seed), [12, 3, 8, 12]
    A, y = scale * rng.standard_normal((15, width)), rng.standard_normal((12, 2))
    A[5] = A[1] if repeats else A[5]
    train, ridges, seen = A[:12], [ridge * scale**2 for ridge in ridges], []
    for fits in kernel_path(
        batched(train @ train.T), batched(y), counts, ridges, intercept=intercept, loo=True
    ):
        predictions = fits.predict(batched(A @ train.T))[0]
        for place, j in enumerate(fits.index):
            n, own = counts[j], (ridges[j], intercept)
            expected = fit_predict(A[:n], y[:n], A, *own)
            weights = fit_predict(A[:n], y[:n], np.eye(width + 1, width), *own)
            assert_allclose(predictions[:, place], expected, atol=1e-8)
            assert_allclose(fits.train_sse[0, place] / n, mse(expected[:n] - y[:n]), atol=1e-9)
            assert_allclose(fits.loo_sse[0, place] / n, brute_force_loo(A[:n], y[:n], *own), 1e-6)
            assert_allclose(fits.squared_norm[0, place], ((weights - weights[-1]) ** 2).sum(), 1e-6)
            seen.append(j)
    assert sorted(seen) == [0, 1, 2, 3]


def test_a_tuned_kernel_takes_the_penalty_that_its_features_would():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((60, 90)) / np.arange(1, 91)
    y = batched(A[:, :1] + 0.5 * rng.standard_normal((60, 1)))
    (ours,) = kernel_path(batched(A @ A.T), y, [60], [None])
    (theirs,) = tuned_path(System(Columns.of(batched(A)), y), [90])
    assert_allclose(ours.ridge, theirs.ridge)


@settings(max_examples=25)
@given(st.sampled_from([3, 9, 10, 25]), st.sampled_from([0.0, 0.7]), st.booleans())
def test_effective_parameters_match_the_smoother_matrix(width, ridge, intercept):
    A = np.random.default_rng(width).standard_normal((17, width))
    train, test = A[:10], A[10:]
    rows = fit_predict(train, np.eye(10), A, ridge, intercept)
    expected = [10 * (part**2).sum(1).mean() for part in (rows[:10], rows[10:])]
    reduced = drop_mean(batched(train)) if intercept else batched(train)
    centred = Columns.of(batched(test - intercept * train.mean(0)))
    features = Smoother.of_features(Columns.of(reduced), centred, intercept)
    kernel = Smoother.of_kernel(batched(train @ train.T), batched(test @ train.T), intercept)
    for smoother in (features, kernel):
        assert_allclose(torch.cat(smoother.counts(torch.tensor([ridge]).double())), expected, 1e-6)
    smallest = np.linalg.svd(reduced[0], compute_uv=False)[-1]
    assert_allclose(features.smallest_singular_value, smallest)
    assert_allclose(kernel.smallest_singular_value, smallest * (width + intercept >= 10))
