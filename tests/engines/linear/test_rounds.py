import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import mse, printed_cocoa, svd_solve, within_standard_errors

import ddtorch
from ddtorch import Experiment, sweep, theory
from ddtorch.data import Digits, Gaussian
from ddtorch.draws import Draws
from ddtorch.models import NTK, RFF
from ddtorch.solvers import GD, CoCoA, Exact
from tests.models.test_linear import SMALL, matrices

PAIR = Gaussian(n=15, dim=36, signal=1, noise_var=0.09)


@given(
    st.lists(st.integers(1, 25), min_size=1, max_size=4),
    st.integers(0, 40),
    st.sampled_from([0.0, 0.7]),
    st.booleans(),
    st.sampled_from([(None, None), (1.0, None), (0.5, 5.0)]),
)
def test_iterates_equal_the_printed_algorithm(sizes, rounds, ridge, warm, damping):
    rng = np.random.default_rng(sum(sizes))
    A, y = rng.standard_normal((10, sum(sizes))), rng.standard_normal((10, 2))
    A[:, -1] = A[:, -2:][:, 0]
    x0 = rng.standard_normal((sum(sizes), 2)) if warm else None
    ours = ddtorch.solve_cocoa(
        A, y, sizes, rounds, ridge, x0, aggregation=damping[0], sigma=damping[1]
    )
    assert_allclose(
        ours, printed_cocoa(A, y, sizes, rounds, ridge, x0, *damping), rtol=1e-6, atol=1e-8
    )


def test_limits_with_and_without_a_penalty():
    A, y, _, _ = matrices(Experiment(data=PAIR))
    assert_allclose(ddtorch.solve_cocoa(A, y, 4, 3000, ridge=2.0), svd_solve(A, y, 2.0), atol=1e-10)
    x = ddtorch.solve_cocoa(A, y, 4, 10**9)
    assert_allclose(A @ x, y, atol=1e-10)
    assert np.linalg.norm(x) > 1.01 * np.linalg.norm(svd_solve(A, y))


@pytest.mark.parametrize("ridge", [0, 0.1])
def test_the_solver_follows_the_printed_algorithm_with_fakes_and_outputs(ridge):
    base = {"model": RFF(), "data": SMALL, "width": 45, "fake_features": 5, "ridge": ridge}
    A, y, A_test, y_test = matrices(Experiment(**base))
    row = sweep(Experiment(**base, solver=CoCoA(rounds=7), partitions=3)).iloc[0]
    assert row.blocks == "[17,17,16]" and row.status == "not_converged"
    assert_allclose(
        row.test_mse, mse(A_test @ printed_cocoa(A, y, [17, 17, 16], 7, ridge) - y_test)
    )
    assert_allclose(row.central_mse, mse(A_test @ svd_solve(A, y, ridge) - y_test))


def test_it_is_a_torch_optimiser_with_a_group_for_each_block(monkeypatch):
    from ddtorch import optim

    seen, step = [], optim.CoCoA.step_through
    monkeypatch.setattr(optim.CoCoA, "step_through", lambda o, k: seen.append(o) or step(o, k))
    sweep(Experiment(data=PAIR, solver=CoCoA(rounds=1), partitions=[6, 30]))
    assert isinstance(seen[0], torch.optim.Optimizer)
    assert [group["params"][0].shape[1] for group in seen[0].param_groups] == [6, 30]


def test_it_fits_a_linearised_network():
    experiment = Experiment(model=NTK(), data=Gaussian(n=10, dim=3, n_test=20), width=6, ridge=0.5)
    rows = sweep(experiment, solver=[CoCoA(rounds=5000), Exact()], partitions=3)
    assert_allclose(rows.test_mse[0], rows.test_mse[1], rtol=1e-6)


def test_one_round_matches_the_exact_risk_and_blows_up_near_n():
    rows = sweep(
        Experiment(data=PAIR, solver=CoCoA(rounds=1), trials=2000), partitions=[[6, 30], [15, 21]]
    )
    safe, near = (rows[rows.partitions == split] for split in ("[6,30]", "[15,21]"))
    assert_allclose(safe.theory_mse, 0.894375)
    assert within_standard_errors(safe.test_mse, 0.894375)
    assert np.isinf(near.theory_mse).all() and near.test_mse.mean() > 20


def test_several_rounds_on_small_blocks_get_no_theory():
    assert "theory_mse" not in sweep(
        Experiment(data=PAIR, solver=CoCoA(rounds=5), partitions=[6, 30])
    )


@pytest.mark.parametrize("similarity", [0.0, 0.9])
@pytest.mark.parametrize(
    ("solver", "partitions"), [(CoCoA(rounds=1), [4, 16, 30]), (CoCoA(), 2), (Exact(), 1)]
)
def test_continual_learning_matches_the_exact_risk(similarity, solver, partitions):
    data = Gaussian(n=[8, 10, 6], dim=55, noise_var=[0.1, 0.5, 0], similarity=similarity)
    rows = sweep(
        Experiment(
            data=data,
            solver=solver,
            partitions=partitions,
            tasks=3,
            trials=1000,
            width=47,
            fake_features=3,
        )
    )
    assert set(rows.theory_kind) == {"exact"}
    assert within_standard_errors(rows.test_mse - rows.theory_mse, 0)


@pytest.mark.parametrize("solver", [Exact(), GD(), CoCoA(), GD(leap=False, tolerance=1e-10)])
def test_each_task_starts_from_the_last_ones_weights(solver):
    data = Gaussian(n=5, dim=30, similarity=0.5)
    problems = [data.sample(Draws(0, (0,), task=task, tasks=3)) for task in range(3)]
    tasks = [(p.inputs.whole()[0].numpy(), p.targets[0].numpy()) for p in problems]
    x = np.zeros((30, 1))
    for A, y in tasks * 2:
        x += svd_solve(A, y - A @ x)
    row = sweep(Experiment(data=data, solver=solver, tasks=3, passes=2)).iloc[0]
    assert_allclose(row.forgetting, np.mean([mse(A @ x - y) for A, y in tasks[:2]]), rtol=1e-6)
    risks = [np.sum((x - p.truth.coefficients[0].numpy()) ** 2) + 0.1 for p in problems]
    assert_allclose(row.test_mse, np.mean(risks), rtol=1e-6)
    assert "theory_mse" not in row


def test_shuffled_orders_differ_by_trial_and_keep_their_theory():
    experiment = Experiment(
        data=Gaussian(n=8, dim=40, similarity=0), solver=Exact(), tasks=3, trials=150
    )
    shuffled = sweep(experiment, shuffle_tasks=True)
    same = np.isclose(shuffled.test_mse, sweep(experiment).test_mse)
    assert within_standard_errors(same, 1 / 6)
    assert within_standard_errors(shuffled.test_mse - shuffled.theory_mse, 0)


def test_digit_pairs_are_forgotten_less_with_more_passes():
    experiment = Experiment(model=RFF(), data=Digits(n=40), solver=CoCoA(), partitions=2, tasks=5)
    once, often = sweep(experiment, passes=[1, 10]).forgetting
    assert often < once / 3


def test_the_bound_covers_correlated_features():
    data = Gaussian(n=60, dim=260, covariance="autoregressive")
    rows = sweep(
        Experiment(
            data=data,
            solver=CoCoA(rounds=1),
            partitions=[8, 245],
            trials=200,
            width=250,
            fake_features=3,
        )
    )
    assert set(rows.theory_kind) == {"bound"} and np.isfinite(rows.theory_mse).all()
    assert (rows.test_mse <= rows.theory_mse).mean() >= 0.95


@given(st.integers(2, 15), st.integers(3, 30), st.integers(1, 3), st.sampled_from([0.0, 0.1, 3.0]))
def test_the_advised_partition_is_the_best_of_all(n, p, nodes, noise):
    def risk(sizes):
        return theory.cocoa_risk(n, sizes, np.array(sizes) / p, noise)

    allowed = itertools.combinations_with_replacement(range(1, -(-2 * p // nodes) + 1), nodes)
    advised = theory.best_partition(n, p, nodes, noise_var=noise)
    assert sum(advised) == p
    assert_allclose(
        risk(advised), min(risk(sizes) for sizes in allowed if sum(sizes) == p), atol=1e-12
    )


@pytest.mark.parametrize("max_block", [None, 7501, 7520, 9000])
def test_advice_for_large_models_keeps_to_its_limits(max_block):
    sizes = theory.best_partition(7500, 60_001, 8, max_block)
    assert sum(sizes) == 60_001 and min(sizes) >= 1 and max(sizes) <= (max_block or 15_001)


def test_a_split_near_n_is_pointed_out_and_auto_avoids_it(cli):
    assert "near n = 100" in cli("solver=cocoa partitions=4")
    even = ddtorch.load_results(cli.out).test_mse[0]
    auto = sweep(Experiment(solver=CoCoA(nodes=4), partitions="auto")).iloc[0]
    assert auto.test_mse < even / 10


def test_rounds_and_bytes_are_logged(cli):

    cli("solver=cocoa partitions=8 solver.rounds=12 data.targets=3")
    history = pd.read_csv(cli.out / "history.csv")
    assert history.step.tolist() == list(range(1, 13))
    assert (history.bytes_exchanged == history.step * 8 * 100 * 3 * 8).all()
    assert history.train_mse.is_monotonic_decreasing


@pytest.mark.parametrize("faults", [{"dropout": 0.3}, {"local": "coordinate"}])
def test_faulty_networks_still_reach_the_ridge_solution(faults):
    row = sweep(
        Experiment(
            data=PAIR, solver=CoCoA(rounds=3000, tolerance=1e-8, **faults), partitions=3, ridge=10
        )
    ).iloc[0]
    assert row.status == "ok" and row.min_norm_distance < 1e-6


def test_local_sgd_interpolates():
    assert (
        sweep(Experiment(data=PAIR, solver=CoCoA(local="sgd", rounds=300), partitions=3)).train_mse[
            0
        ]
        < 1e-8
    )


def test_faults_are_seeded_sweepable_and_hurt():
    experiment = Experiment(data=PAIR, solver=CoCoA(rounds=30), partitions=4)
    noisy = sweep(experiment, solver__message_noise=[0, 0.01, 0.1], trials=3)
    assert noisy.groupby("solver.message_noise").train_mse.mean().is_monotonic_increasing
    assert_allclose(sweep(experiment, solver__message_noise=0.1).test_mse[0], noisy.test_mse[6])
    assert sweep(experiment, solver__dropout=1).weight_norm[0] == 0


def test_an_unsafe_sigma_diverges():
    rows = sweep(
        Experiment(data=PAIR, solver=CoCoA(aggregation=1, sigma=0.5), partitions=4), ridge=[0, 0.1]
    )
    assert (rows.status == "diverged").all()


@pytest.mark.parametrize("rounds", [2, 12, 100])  # singly, by one round's matrix, by its spectrum
@pytest.mark.parametrize("ridge", [0.0, 0.5])
@pytest.mark.parametrize("sizes", [[20, 25], [30, 45, 140]])
@pytest.mark.parametrize("repeats", [0, 10])
def test_every_route_through_many_rounds_is_the_printed_one(rounds, ridge, sizes, repeats):
    rng = np.random.default_rng(0)
    A, y = rng.standard_normal((90, sum(sizes))), rng.standard_normal((90, 2))
    A[:repeats], x0 = A[repeats : 2 * repeats], rng.standard_normal((sum(sizes), 2))
    expected = printed_cocoa(A, y, sizes, rounds, ridge, x0)
    assert_allclose(ddtorch.solve_cocoa(A, y, sizes, rounds, ridge, x0), expected, atol=1e-9)


def test_the_logged_rounds_are_runs_of_that_length(tmp_path):
    experiment = Experiment(data=Gaussian(n=30, dim=40), partitions=4, trials=2)
    sweep(experiment, solver=CoCoA(rounds=45), out=tmp_path)
    history = pd.read_csv(tmp_path / "history.csv").query("trial == 1")
    assert history.step.tolist() == list(range(1, 46))
    assert (history.bytes_exchanged == history.step * 4 * 30 * 8).all()
    alone = sweep(experiment, solver=CoCoA(logs=0), solver__rounds=history.step)
    assert_allclose(history.test_mse, alone.query("trial == 1").test_mse, rtol=1e-10)
