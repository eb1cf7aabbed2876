"""Leave-one-out against arithmetic of 200 digits, in which no penalty is lost to rounding."""

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ddtorch
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.system import System, drop_mean

precise = np.vectorize(mpmath.mpf, otypes=[object])


@mpmath.workdps(200)
def precise_loo(A, y, ridge, intercept):
    """The sum of ([H y]_i / H_ii)² at every width, for H = (A Aᵀ + λI)⁻¹ built column by column.

    A vanishing penalty gives the minimum norm, and a huge constant column the intercept.
    """
    ridge = mpmath.mpf(ridge or 1e-70 * np.abs(A).max() ** 2)
    inverse = precise(np.eye(len(A))) / ridge
    if intercept:
        inverse -= 1 / (ridge * len(A))
    errors = []
    for column in precise(A.T):
        image = inverse @ column
        inverse -= np.outer(image / (1 + column @ image), image)
        errors.append(float(((inverse @ precise(y) / inverse.diagonal()) ** 2).sum()))
    return np.array(errors)


def our_loo(A, y, widths, ridges, intercept):
    prepare = drop_mean if intercept else torch.clone
    matrix, targets = prepare(torch.tensor(A)[None]), prepare(torch.tensor(y)[None, :, None])
    system = System(Columns.of(matrix), targets, loo=True, centred=intercept)
    errors = np.full(len(widths), np.nan)
    for fits in fit_all(system, widths, matrix.new_tensor([ridges])):
        errors[list(fits.index)] = fits.loo_sse[0]
    return errors


def assert_right_by_every_route(A, y, ridge, intercept):
    rows, count = A.shape
    expected, widths = precise_loo(A, y, ridge, intercept), range(1, count + 1)
    assert_allclose(our_loo(A, y, widths, [ridge] * count, intercept), expected, rtol=1e-6)
    for width in {min(count, w) for w in (rows // 2, rows - 1, rows, count)}:
        for ridges in ([ridge], [ridge * factor for factor in range(1, 6)]):
            found = our_loo(A, y, [width] * len(ridges), ridges, intercept)[0]
            assert_allclose(found, expected[width - 1], rtol=1e-6, err_msg=f"width {width}")


@settings(max_examples=80)
@given(
    shape=st.sampled_from([(3, 24), (6, 30), (9, 12), (12, 6)]),
    scale=st.sampled_from([1e-40, 1e-6, 1.0, 1e6, 1e40]),
    penalty=st.none() | st.integers(-28, 3),
    flaws=st.sets(st.sampled_from(["repeated rows", "scaled columns", "lone entry", "offset"])),
    intercept=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_scale_and_penalty(shape, scale, penalty, flaws, intercept, seed):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal(shape) + 10 * ("offset" in flaws)
    if "lone entry" in flaws:  # its row has leverage one from this width on
        A[:, 1] = np.arange(len(A)) == 1
    if "repeated rows" in flaws:
        A[2::3] = A[0]
    if "scaled columns" in flaws:
        A *= 10 ** rng.uniform(-2, 2, shape[1])
    ridge = 0.0 if penalty is None else 10.0**penalty * scale**2
    assert_right_by_every_route(A * scale, rng.standard_normal(len(A)), ridge, intercept)


def test_small_columns_before_large_ones():
    rng = np.random.default_rng(0)
    A = rng.standard_normal((4, 40)) * np.repeat([1e-6, 1, 1e3, 1e6], [4, 17, 9, 10])
    assert_right_by_every_route(A, rng.standard_normal(4), 0.0, False)


@pytest.mark.parametrize("widths", [None, [150]])
def test_penalties_far_under_the_scale_of_the_columns(widths):
    rng = np.random.default_rng(0)
    B, y = rng.standard_normal((25, 200)), rng.standard_normal(25)
    repeated, scaled = 1e6 * B[[1, *range(1, 25)]], B * 10 ** rng.uniform(-2, 2, 200)
    for A, ridge, expected in ((repeated, 1e-3, 1.3134028), (scaled, 1e-12, 1.0267967)):
        curve = ddtorch.risk_curve(A, y, A, y, widths, ridge, loo=True).set_index("width")
        assert_allclose(curve.loo_mse[150], expected, rtol=1e-7)
