"""Each shortcut of the iterative engines gives the numbers of the plain way."""

import copy
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from ddtorch import Experiment, optim, solve, sweep
from ddtorch.data import Digits, Gaussian
from ddtorch.engines import checkpoints, curve
from ddtorch.engines.linear import in_place, leap, steps
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.grams import Grams, top_eigenvalue
from ddtorch.linalg.rounds import products_needed, sums_by_products
from ddtorch.linalg.snapshots import Snapshots
from ddtorch.models import NTK, RFF, Frozen
from ddtorch.solvers import GD, SGD, CoCoA

SCORES = ["train_mse", "test_mse", "weight_norm", "min_norm_distance"]


def normal(*shape, seed=0):
    return torch.as_tensor(np.random.default_rng(seed).standard_normal(shape))


def with_history(*arguments, **keys):
    """The rows and the training curves, with no files written."""
    kept, tables = [], curve.Curve.tables
    with patch.object(curve.Curve, "tables", lambda *a: kept.extend(tables(*a)) or []):
        rows = sweep(*arguments, **keys)
    return rows, pd.concat(map(pd.DataFrame, kept))


@pytest.mark.parametrize("top", [0.01, 0.9, 2.0])
@pytest.mark.parametrize("counts", [[0, 1, 5], [1, 2, 90, 700], [8000]])
def test_a_series_sums_the_repeated_steps(top, counts):
    rates = torch.cat([torch.zeros(1), torch.logspace(-9, 0, 60)]).double()[None, :, None] * top
    start, expected, total = normal(2, 61, 3), [], torch.zeros(2, 61, 3).double()
    for count in range(counts[-1] + 1):
        expected += [total] * (count in counts)
        total = total - rates * total + start
    found = sums_by_products(lambda values: rates * values, start, counts, top)
    assert_allclose(found, torch.stack(expected, 2), rtol=1e-9, atol=1e-14 * counts[-1])
    assert products_needed(8000, top) < 800


@pytest.mark.parametrize("rank", [0, 1, 3, 400])
def test_lanczos_finds_the_largest_eigenvalue(rank):
    factor = normal(2, 300, rank)
    gram = factor @ factor.mT
    assert_allclose(top_eigenvalue(gram), torch.linalg.eigvalsh(gram)[:, -1], rtol=1e-11)


def test_carried_gram_matrices_are_those_of_each_prefix():
    matrix = normal(2, 150, 400)
    grams = Grams(Columns.of(matrix), matrix)
    for width in (1, 140, 140, 149, 150, 400, 200, 7):
        own = matrix[..., :width]
        assert_allclose(grams.at(width), own.mT @ own if width < 150 else own @ own.mT, atol=1e-10)


def test_snapshots_keep_each_state_to_its_own_size():
    times, rates = torch.arange(200.0).double(), torch.linspace(0.9, 1.2, 50).double()
    values = (rates[:, None] ** times)[None, :, :, None] * normal(2, 50, 1, 3)
    snapshots = Snapshots.of(values)
    errors = (snapshots.at(range(200)) - values).norm(dim=(1, 3)) / values.norm(dim=(1, 3))
    assert snapshots.basis.shape[2] < 40 and errors.max() < 1e-13


@pytest.mark.parametrize(("lr", "ridge"), [(None, 0), (0.3, 0.2), (50.0, 0)])
def test_few_steps_without_a_decomposition_are_the_same_steps(monkeypatch, lr, ridge):
    experiment = Experiment(model=RFF(), data=Digits(n=230), ridge=ridge, trials=2)
    keys = {"solver": GD(lr=lr, epochs=40), "width": [210, 230, 500]}
    with monkeypatch.context() as context:
        if lr != 50:  # which diverges, and is left to the decomposition
            context.setattr(leap, "Spectrum", None)
        rows, history = with_history(experiment, **keys)
    monkeypatch.setattr(leap, "_ALWAYS_DECOMPOSED", 10**6)
    expected, curves = with_history(experiment, **keys)
    columns = [*SCORES, "step_size", "matched_ridge_mse"]
    assert_allclose(rows.reindex(columns=columns), expected.reindex(columns=columns), rtol=1e-9)
    assert_allclose(history[SCORES], curves[SCORES], rtol=1e-9)


@pytest.mark.parametrize(
    "keys",
    [
        {"data": Gaussian(n=30, dim=80), "width": [12, 50, 80], "trials": 4},
        {"model": RFF(), "data": Digits(n=20), "width": [30, 90], "ridge": 0.5, "trials": 2},
        {"data": Gaussian(n=8, dim=40), "width": 40, "ridge": 2.0, "tasks": 2, "trials": 2},
    ],
)
def test_merged_rounds_log_and_stop_as_single_rounds_do(monkeypatch, keys):
    keys = keys | {"solver": CoCoA(rounds=300, tolerance=1e-5, logs=80), "partitions": 3}
    rows, history = with_history(**keys)
    for kind in (CoCoA, optim.CoCoA):
        monkeypatch.setattr(kind, "merges_rounds", False)
    expected, curves = with_history(**keys)
    scores = [name for name in SCORES if name in curves]
    assert rows.status.tolist() == expected.status.tolist()
    assert_allclose(rows[scores], expected[scores], rtol=1e-8, atol=1e-11)
    logged = ["step", "bytes_exchanged", *scores]
    assert_allclose(history[logged], curves[logged], rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("momentum", [None, 0.6])
@pytest.mark.parametrize(
    ("keys", "form"),
    [
        ({"model": RFF(), "width": [5, 60], "ridge": [0, 0.1], "trials": 2}, "InPlaceStepping"),
        ({"model": Frozen(), "width": 60, "intercept": True}, "InPlaceStepping"),
        ({"model": Frozen(), "width": 60, "ridge": [0, 0.1], "trials": 2}, "SampleStepping"),
        ({"model": NTK(), "width": 6}, "SampleStepping"),
    ],
)
@pytest.mark.parametrize("small", [0, 10**6])
def test_momentum_and_steps_on_samples_are_torchs(monkeypatch, momentum, keys, form, small):
    taken, advance = set(), in_place.InPlaceStepping.advance
    monkeypatch.setattr(in_place, "_SMALL_PRODUCT", small)
    monkeypatch.setattr(
        in_place.InPlaceStepping,
        "advance",
        lambda self, until: taken.add(type(self).__name__) or advance(self, until),
    )
    own, by_torch = (
        sweep(
            data=Digits(n=23),
            solver=SGD(momentum=momentum, batch_size=9, epochs=4, optimizer_options=options),
            **keys,
        )
        for options in (None, {"dampening": 0})
    )
    assert taken == {form}
    assert_allclose(own[SCORES], by_torch[SCORES], rtol=1e-9)


@pytest.mark.parametrize(("first", "then"), [("cpu", "cpu"), ("cpu", "gpu"), ("gpu", "cpu")])
@pytest.mark.parametrize("width", [10, 60])
def test_momentum_resumes_whichever_way_took_the_steps(monkeypatch, first, then, width):
    """Where there are CUDA graphs, torch's own optimiser takes them."""
    solver = SGD(momentum=0.8, batch_size=9, epochs=8)
    keys = {"model": Frozen(), "data": Digits(n=23), "solver": solver, "width": width}
    expected, saved, offer = sweep(**keys), {}, checkpoints.Checkpoint.offer

    def keep_the_fifth(self, content):
        if content()["position"] == 5:
            saved.update(copy.deepcopy(content()))
        offer(self, content)

    monkeypatch.setattr(steps, "has_graphs", lambda _: first == "gpu")
    monkeypatch.setattr(checkpoints.Checkpoint, "offer", keep_the_fifth)
    sweep(**keys)
    monkeypatch.setattr(steps, "has_graphs", lambda _: then == "gpu")
    monkeypatch.setattr(checkpoints.Checkpoint, "load", lambda *_: saved)
    monkeypatch.setattr(checkpoints.Checkpoint, "offer", offer)
    assert saved["position"] == 5
    assert_allclose(sweep(**keys)[SCORES], expected[SCORES], rtol=1e-10)


@pytest.mark.parametrize("smallest", [1e-5, 1e-7, 0])
def test_a_lone_ill_conditioned_wide_fit_is_the_pseudoinverse(monkeypatch, smallest):
    left, _, right = np.linalg.svd(normal(30, 70).numpy(), full_matrices=False)
    A, y = left * [*np.geomspace(1, 1e-5, 29), smallest] @ right, normal(30, 2, seed=1).numpy()
    if smallest:
        monkeypatch.setattr(torch.linalg, "svd", None)
    expected = np.linalg.pinv(A, 1e-13) @ y
    assert_allclose(solve(A, y), expected, atol=1e-8 * abs(expected).max())
