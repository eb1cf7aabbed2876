"""The exact solver's memory, counted by torch's allocator, with its fixed buffers scaled down."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from allocations import torch_peak
from numpy.testing import assert_allclose
from reference import svd_solve

from ddtorch.linalg import anchor, columns, memory, system
from ddtorch.linalg.columns import Columns, column_entries
from ddtorch.linalg.memory import Footprint
from ddtorch.linalg.path import fit_all
from ddtorch.linalg.penalties import tuned_path
from ddtorch.linalg.samples import sample_path
from ddtorch.linalg.system import System, squares
from tests.linalg.test_path import KINDS, make

N = 480
THROUGH = list(range(N // 10, 2 * N + 1, N // 10))


@pytest.fixture
def small_buffers(monkeypatch):
    """Makes a few hundred rows behave as tens of thousands do."""
    monkeypatch.setattr(columns, "_SPAN", 12)
    monkeypatch.setattr(system, "_LARGEST_COPY", 24)
    for module in (anchor, columns, memory):
        monkeypatch.setattr(module, "PIECE_LIMIT", 2**9)
    for module in (columns, memory):
        monkeypatch.setattr(module, "HOLD_LIMIT", 0)


def peak(path, test=None):
    """The most float64 entries that torch holds while a path is run and its fits are scored."""

    def run():
        for fits in path:
            if test:
                squares(fits.predict(test) - 1)

    return torch_peak(run) / 8


def unheld(matrix):
    return Columns(lambda start, stop: matrix[..., start:stop].clone(), matrix.shape)


def problem(size, count):
    rng = np.random.default_rng(0)
    A, y, test = (
        torch.tensor(rng.standard_normal((size.trials, *shape)))
        for shape in ((size.rows, count), (size.rows, size.outputs), (size.test_rows, count))
    )
    return System(unheld(A), y, size.loo, test=unheld(test) if size.test_rows else None)


@pytest.mark.parametrize("ridge", [0.0, 1.0])
@pytest.mark.parametrize("widths", [THROUGH, [N // 2, N - 1, N, 2 * N], [N]])
def test_a_sweep_through_the_threshold_holds_two_and_a_half_squares(widths, ridge, small_buffers):
    whole = problem(Footprint(trials=1, rows=N), widths[-1])
    assert peak(fit_all(whole, widths, whole.y.new_full((1, len(widths)), ridge))) <= 2.5 * N**2


def test_ill_conditioned_tall_columns_make_no_matrix_of_rows_by_rows():
    A = np.polynomial.legendre.legvander(np.random.default_rng(0).uniform(0, 1, 3000), 29)
    tall = System(Columns.of(torch.tensor(A)[None]), torch.ones(1, 3000, 1, dtype=torch.float64))
    assert peak(fit_all(tall, [10, 30], tall.y.new_zeros(1, 2))) < 8 * A.size


SQUARE = Footprint(trials=1, rows=200)


@pytest.mark.parametrize("loo", [False, True])
@pytest.mark.parametrize(
    ("size", "widths", "ridges"),
    [
        (SQUARE, range(20, 401, 20), [0.0]),
        (SQUARE, range(20, 201, 10), [1.0]),
        (SQUARE, [100, 400], [1.0]),
        (SQUARE, [190], range(1, 13)),
        (Footprint(trials=3, rows=60, outputs=10, test_rows=500), range(5, 121, 5), [0.0]),
        (Footprint(trials=1, rows=2000), [20, 60], [0.0]),
        (Footprint(trials=2, rows=2000), [60], range(1, 13)),
        (Footprint(trials=1, rows=30, test_rows=100), range(10, 601, 10), [0.0]),
    ],
)
def test_the_estimate_is_within_a_factor_of_two(size, widths, ridges, loo, small_buffers):
    size, pairs = replace(size, loo=loo), [(w, float(r)) for r in ridges for w in widths]
    widths, ridges = zip(*pairs, strict=True)
    whole = problem(size, max(widths))
    path = fit_all(whole, widths, whole.y.new_tensor([ridges] * size.trials))
    spans = column_entries(size.trials, size.rows + size.test_rows, max(widths))
    assert 0.5 < (spans + size.fit_all(widths, ridges)) / peak(path, whole.test) < 2


def test_the_estimates_of_tuning_and_of_a_sweep_over_rows(small_buffers):
    size, counts = replace(SQUARE, loo=True), range(20, 201, 20)
    tuned = peak(tuned_path(problem(size, 300), [100, 300]))
    assert 0.5 < size.tuned_path([100, 300]) / tuned < 2
    for width, ridge in ((100, 0.0), (300, 1.0)):
        by_rows = peak(sample_path(problem(SQUARE, width), counts, ridge))
        assert 0.5 < SQUARE.sample_path(counts, width, ridge) / by_rows < 2


def test_the_estimate_does_not_import_torch():
    code = (
        "import sys; from ddtorch.linalg.memory import Footprint;"
        "Footprint(trials=1, rows=9).fit_all([5, 20], [0.0, None]);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ridge", [0.0, 1e-9, 0.3])
def test_working_in_pieces_changes_no_answer(kind, ridge, request):
    A, y = (torch.tensor(part)[None] for part in make(kind, 60, 150)[:2])
    widths = range(6, 151, 9)

    def left_out(matrix):
        errors = []
        for fits in fit_all(System(matrix, y, loo=True), widths, A.new_full((1, 17), ridge)):
            errors += fits.loo_sse[0].tolist()
            for j, width in enumerate(fits.widths):
                x = svd_solve(A[0, :, :width].numpy(), y[0].numpy(), ridge)
                assert (
                    fits.weights[0, :width, j] - torch.tensor(x)
                ).norm() <= 1e-6 * np.linalg.norm(x)
        return errors

    at_once = left_out(Columns.of(A))
    request.getfixturevalue("small_buffers")
    assert_allclose(left_out(unheld(A)), at_once, rtol=1e-6)
