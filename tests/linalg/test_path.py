import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import brute_force_loo, fit_predict, mse, svd_solve
from scipy import sparse
from sklearn.datasets import load_digits

import ddtorch
from ddtorch.linalg.columns import Columns, outer
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.samples import sample_path
from ddtorch.linalg.singular import Spectra
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import System, drop_mean

KINDS = ["gaussian", "repeated_rows", "dead_columns", "low_rank", "graded", "sparse", "jump"]


def make(kind, n, p, seed=0, outputs=2, m=25):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n + m, p))
    if kind == "repeated_rows":
        A[1 : n // 2 : 3] = A[0]
    elif kind == "dead_columns":
        A[:n, ::4] = 0
        A[:, 3::7] = A[:, 1:2]
    elif kind == "low_rank":
        A = rng.standard_normal((n + m, max(1, n // 3))) @ A[: max(1, n // 3)]
    elif kind == "graded":
        A = rng.standard_normal((n + m, n + m)) * np.logspace(0, -7, n + m) @ A
    elif kind == "sparse":
        A *= rng.random(A.shape) < 0.06
    elif kind == "jump":
        A[:, 2 * p // 3] *= 1e6
    y = rng.standard_normal((n + m, outputs))
    return A[:n], y[:n], A[n:], y[n:]


def assert_matches_svd(A, y, A_test, y_test, widths=None, ridge=0.0, rtol=1e-6):
    curve = ddtorch.risk_curve(A, y, A_test, y_test, widths, ridge)
    for row in curve.itertuples():
        x = svd_solve(A[:, : row.width], y, row.ridge)
        expected = [mse(A_test[:, : row.width] @ x - y_test), np.linalg.norm(x)]
        assert_allclose([row.test_mse, row.weight_norm], expected, rtol=rtol, err_msg=str(row))
        assert_allclose(row.train_mse, mse(A[:, : row.width] @ x - y), rtol=rtol, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ridge", [0.0, 1e-9, 0.3])
@pytest.mark.parametrize("step", [1, 7, 60])
def test_every_width_matches_the_svd(kind, ridge, step):
    assert_matches_svd(*make(kind, 40, 200), range(step, 201, step), ridge)


@given(
    st.sampled_from(KINDS),
    st.integers(1, 25),
    st.sets(st.integers(1, 90), min_size=1, max_size=30),
    st.sampled_from([0.0, 1e-3, 10.0]),
    st.integers(0, 1000),
)
def test_any_set_of_widths_matches_the_svd(kind, n, widths, ridge, seed):
    assert_matches_svd(*make(kind, n, 90, seed), list(widths), ridge)


@pytest.mark.parametrize("kind", KINDS)
def test_many_penalties_match_the_svd(kind):
    assert_matches_svd(*make(kind, 30, 90), [90, 10, 30, 31], [0, *np.logspace(-8, 2, 14)])


@pytest.mark.parametrize("kind", KINDS[:4])
def test_tall_problems_match_the_svd(kind):
    assert_matches_svd(*make(kind, 150, 60))
    assert_matches_svd(*make(kind, 150, 60), ridge=2.0)


def test_legendre_features_match_the_svd():
    a = np.random.default_rng(0).uniform(-1, 1, 115)
    A, y = np.polynomial.legendre.legvander(a, 149), 2 * a + np.cos(25 * a)
    assert_matches_svd(A[:15], y[:15], A[15:], y[15:])


@pytest.mark.parametrize("loo", [False, True])
@pytest.mark.parametrize("ridge", [0.0, 1e-12])
def test_tall_singular_widths_share_one_qr_and_match_the_svd(ridge, loo):
    """The singular values fall off a cliff, so that the answer is not sensitive to rounding."""
    A, y, _, _ = make("low_rank", 330, 160)
    A += 1e-15 * np.random.default_rng(1).standard_normal(A.shape)
    system = System(Columns.of(torch.tensor(A)[None]), torch.tensor(y)[None], loo)
    spectra = Spectra(system, 160)
    for width in (1, 64, 65, 130, 160):
        spectrum, rotated = spectra.at(width)
        fits, x = (
            spectrum.fit(rotated, system.y.new_full((1, 1), ridge)),
            svd_solve(A[:, :width], y),
        )
        assert fits.rank == min(width, 110)
        assert_allclose(fits.weights[0, :, 0], x, atol=1e-10)
        assert_allclose(fits.train_sse / 330, mse(A[:, :width] @ x - y))
        if loo:
            slack = 1 - np.diag(A[:, :width] @ np.linalg.pinv(A[:, :width], 1e-12))
            assert_allclose(fits.loo_sse / 330, mse((y - A[:, :width] @ x) / slack[:, None]))


def test_a_singular_fit_is_the_same_alone_and_in_a_sweep():
    a = np.random.default_rng(0).uniform(0, 1, 400)
    A, y = np.polynomial.legendre.legvander(a, 149), np.sin(99 * a)
    among = ddtorch.risk_curve(A, y, A, y, range(10, 151, 10)).set_index("width").weight_norm
    for width in (30, 70, 140):
        assert_allclose(among[width], np.linalg.norm(ddtorch.solve(A[:, :width], y)), rtol=1e-9)


def test_numerically_singular_features_get_the_cut_off():
    A, y, A_test, y_test = make("gaussian", 60, 120)
    A[50:] *= 1e-15
    assert_matches_svd(A, y, A_test, y_test)
    assert np.linalg.norm(ddtorch.solve(A, y)) < 10


@pytest.mark.parametrize("kind", ["gaussian", "repeated_rows", "dead_columns", "graded", "sparse"])
def test_structured_input_needs_few_svds(kind, monkeypatch):
    calls, original = [], Spectrum.by_svd
    monkeypatch.setattr(Spectrum, "by_svd", lambda *given: calls.append(1) or original(*given))
    ddtorch.risk_curve(*make(kind, 40, 300))
    assert len(calls) <= 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ridges", [[0.0], [0.5], list(np.logspace(-3, 1, 5))])
@pytest.mark.parametrize("intercept", [False, True])
def test_leave_one_out_equals_refitting(kind, ridges, intercept):
    A, y, _, _ = make(kind, 14, 60)
    widths = (
        [1, 6, 12, 13, 14, 15, 22, 40, 41, 60]
        if len(ridges) > 1
        else list(range(1, 61, 1 if ridges == [0] else 3))
    )
    prepare = drop_mean if intercept else torch.clone
    matrix, targets = prepare(torch.tensor(A)[None]), prepare(torch.tensor(y)[None])
    system = System(Columns.of(matrix), targets, loo=True, centred=intercept)
    grid = [(width, ridge) for ridge in ridges for width in widths]
    penalties = torch.tensor([[ridge for _, ridge in grid]], dtype=torch.float64)
    seen = []
    for fits in fit_all(system, [width for width, _ in grid], penalties):
        for j, measured in zip(fits.index, fits.loo_sse[0] / 14, strict=True):
            width, ridge = grid[j]
            expected = brute_force_loo(A[:, :width], y, ridge, intercept)
            assert_allclose(measured, expected, rtol=1e-6, err_msg=str(grid[j]))
            seen.append(j)
    assert sorted(seen) == list(range(len(grid)))


def test_leave_one_out_on_digits_with_rows_of_leverage_one():
    digits = load_digits()
    A, y = digits.data[:300] / 16, np.eye(10)[digits.target[:300]]
    assert (np.diag(A @ np.linalg.pinv(A)) > 1 - 1e-10).any()
    curve = ddtorch.risk_curve(A, y, A, y, loo=True).set_index("width")
    for width in (20, 50, 64):
        assert_allclose(curve.loo_mse[width], brute_force_loo(A[:, :width], y), rtol=1e-6)


@pytest.mark.parametrize("kind", ["gaussian", "repeated_rows", "sparse"])
@pytest.mark.parametrize("ridge", [0.0, 0.5])
def test_leave_one_out_on_tall_problems(kind, ridge):
    A, y, _, _ = make(kind, 90, 20)
    for row in ddtorch.risk_curve(A, y, A, y, [1, 7, 8, 20], ridge, loo=True).itertuples():
        assert_allclose(row.loo_mse, brute_force_loo(A[:, : row.width], y, ridge), rtol=1e-8)


@given(
    st.sampled_from(KINDS),
    st.sampled_from([(30, 70), (110, 25), (40, 41)]),
    st.integers(0, 1000),
)
def test_the_spectrum_by_any_route_is_the_svd(kind, shape, seed):
    A, y, _, _ = make(kind, *shape, seed)
    system = System(Columns.of(torch.tensor(A)[None]), torch.tensor(y)[None])
    spectrum = Spectrum.of(system.columns, system.y)
    assert spectrum.rank == np.linalg.matrix_rank(A)
    x = svd_solve(A, y)
    for found in (
        spectrum.fit(system, system.y.new_zeros(1, 1)).weights[0, :, 0].numpy(),
        ddtorch.solve(A, y),
    ):
        assert np.linalg.norm(found - x) <= 1e-6 * np.linalg.norm(x)


@pytest.mark.parametrize(("nudge", "svds"), [(0, 0), (1e-9, 1)])
def test_repeated_rows_need_no_svd_but_nearly_repeated_ones_do(nudge, svds, monkeypatch):
    """The Gram matrix cannot tell a singular value of 1e-9 from zero, and the answers differ."""
    A, y, _, _ = make("gaussian", 40, 200)
    A[1] = A[0] + nudge * A[1]
    calls, original = [], Spectrum.by_svd
    monkeypatch.setattr(Spectrum, "by_svd", lambda matrix: calls.append(1) or original(matrix))
    x = svd_solve(A, y)
    assert np.linalg.norm(ddtorch.solve(A, y) - x) <= 1e-5 * np.linalg.norm(x)
    assert len(calls) == svds


@pytest.mark.parametrize("shape", [(5, 9), (70, 5000), (450, 1100)])
def test_the_gram_matrix_in_panels_is_the_product(shape):
    block = torch.tensor(np.random.default_rng(0).standard_normal((2, *shape)))
    assert_allclose(outer(block).tril(), (block @ block.mT).tril(), atol=1e-10)


def ranks_of(paths, count):
    ranks = np.full(count, -1.0)
    for fits in paths:
        ranks[list(fits.index)] = fits.rank[0]
    return ranks


@pytest.mark.parametrize("kind", [*KINDS, "legendre"])
@pytest.mark.parametrize("ridge", [0.0, 1e-20, 0.3])
@pytest.mark.parametrize("step", [1, 17])
def test_the_rank_is_numpys_or_unknown_under_a_penalty(kind, ridge, step):
    A, y, A_test, _ = make(kind, 40, 120, m=2)
    if kind == "legendre":
        A = np.polynomial.legendre.legvander(np.random.default_rng(0).uniform(0, 1, 40), 119)
    test = Columns.of(torch.tensor(A_test)[None])
    system = System(Columns.of(torch.tensor(A)[None]), torch.tensor(y)[None], test=test)
    widths, counts = range(1, 121, step), range(1, 41, step)
    ridges = system.y.new_full((1, len(widths)), ridge)
    narrow = System(Columns.of(torch.tensor(A[:, :15])[None]), system.y)
    for paths, matrices in (
        (fit_all(system, widths, ridges), [A[:, :width] for width in widths]),
        (sample_path(narrow, counts, ridge), [A[:count, :15] for count in counts]),
    ):
        found = ranks_of(paths, len(matrices))
        known = ~np.isnan(found)
        assert ridge or known.all()
        assert_allclose(found[known], np.array([*map(np.linalg.matrix_rank, matrices)])[known])


def test_worked_leave_one_out_values():
    A, y = np.array([[1.0, 0, 1], [0, 1, 1]]), np.array([1.0, 2])
    assert_allclose(ddtorch.risk_curve(A, y, A, y, [3], loo=True).loo_mse, 1.5**2 / 2)


def test_a_batch_of_trials_with_different_ranks():
    problems = [make(kind, 20, 70, seed) for seed, kind in enumerate(KINDS)]
    A, y = (torch.tensor(np.stack(part)) for part in list(zip(*problems, strict=True))[:2])
    widths = list(range(1, 71))
    for fits in fit_all(System(Columns.of(A), y), widths, A.new_zeros(len(A), 70)):
        for trial, (matrix, targets, test, _) in enumerate(problems):
            for j, width in enumerate(fits.widths):
                assert fits.rank[trial, j] == np.linalg.matrix_rank(matrix[:, :width])
                predicted = test[:, : fits.weights.shape[1]] @ fits.weights[trial, :, j].numpy()
                expected = fit_predict(matrix[:, :width], targets, test[:, :width])
                assert np.linalg.norm(predicted - expected) <= 1e-6 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ridge", [0.0, 1e-13, 0.3])
def test_every_sample_count_matches_the_svd(kind, ridge):
    A, y, _, _ = make(kind, 120, 25)
    counts = list(range(1, 121))
    system = System(Columns.of(torch.tensor(A)[None]), torch.tensor(y)[None])
    seen = []
    for fits in sample_path(system, counts, ridge):
        for j, position in enumerate(fits.index):
            n = counts[position]
            x = svd_solve(A[:n], y[:n], ridge)
            assert np.linalg.norm(fits.weights[0, :, j].numpy() - x) <= 1e-6 * np.linalg.norm(x)
            assert_allclose(fits.train_sse[0, j] / n, mse(A[:n] @ x - y[:n]), rtol=1e-6, atol=1e-10)
            seen.append(n)
    assert seen == counts


def test_solve_on_singular_and_badly_scaled_matrices():
    assert_allclose(ddtorch.solve(np.diag([0.0, 1, 1, 1, 1]), np.ones(5)), [0, 1, 1, 1, 1])
    assert_allclose(ddtorch.solve(np.diag([1, 1e-7]), [1, 1]), [1, 1e7])
    assert_allclose(ddtorch.solve(np.zeros((3, 40)), [1, 1, 1]), np.zeros(40))


def test_solve_keeps_the_array_type_and_computes_in_float64():
    A, y, _, _ = make("gaussian", 10, 10)
    single = torch.tensor(A, dtype=torch.float32)
    weights = ddtorch.solve(single, torch.tensor(y[:, 0]))
    assert weights.dtype == torch.float64
    assert_allclose(weights, svd_solve(single.double().numpy(), y[:, 0]))
    assert_allclose(ddtorch.solve(A[::-1], y[::-1]), svd_solve(A, y))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": np.where(np.eye(4, 6, 2), np.nan, 1)}, "nan at row 0, column 2"),
        ({"A": np.full((4, 6), 1e160)}, "too large to square"),
        ({"A": np.full((4, 6), 1e-170)}, "too small to square"),
        ({"y": np.ones(3)}, "4 rows but y has 3"),
        ({"A_test": np.ones((2, 5))}, "A_test has 5"),
        ({"y_test": np.ones((2, 3))}, "y_test has 3"),
        ({"A": np.ones(4)}, "one row per sample"),
        ({"A": [["a"]]}, "real numbers"),
        ({"A": np.ones((4, 6)) * 1j}, "real numbers"),
        ({"y": np.arange(4).astype("datetime64[D]")}, "dates or durations"),
        ({"widths": [7]}, "from 1 to A's 6 columns"),
        ({"widths": [1.5]}, "whole number"),
        ({"widths": []}, "empty"),
        ({"ridge": -1}, "at least 0"),
    ],
)
def test_bad_arrays_are_named(change, message):
    good = {"A": np.ones((4, 6)), "y": np.ones(4), "A_test": np.ones((2, 6)), "y_test": np.ones(2)}
    with pytest.raises(ddtorch.InputError, match=message):
        ddtorch.risk_curve(**{**good, **change})


@pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls two of these experimental
@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda A: np.ma.masked_greater(A, 0.5), "masked array"),
        (lambda A: list(np.ma.masked_greater(A, 0.5)), "masked array"),
        (lambda A: torch.masked.masked_tensor(torch.tensor(A), torch.tensor(A < 1)), "masked"),
        (sparse.csr_matrix, "sparse matrix"),
        (sparse.coo_array, "sparse matrix"),
        (lambda A: torch.tensor(A).to_sparse(), "sparse tensor"),
        (lambda A: torch.tensor(A).to_sparse_csr(), "sparse tensor"),
        (lambda A: A.view([("dose", float)]), "structured array"),
        (lambda A: np.rec.fromarrays(A.T), "structured array"),
    ],
)
def test_masked_sparse_and_structured_arrays_are_refused(spoil, kind):
    A = np.eye(3)
    for name, call in {
        "A": lambda: ddtorch.solve(spoil(A), A),
        "y": lambda: ddtorch.solve(A, spoil(A)),
        "A_test": lambda: ddtorch.risk_curve(A, A, spoil(A), A),
        "x0": lambda: ddtorch.solve_cocoa(A, A, 2, 1, x0=spoil(A)),
    }.items():
        with pytest.raises(ddtorch.InputError, match=f"^{name} is a {kind}"):
            call()


def test_a_masked_array_that_hides_nothing_is_read():
    assert_allclose(ddtorch.solve(np.ma.masked_invalid(np.eye(2)), [1, 2]), [1, 2])
