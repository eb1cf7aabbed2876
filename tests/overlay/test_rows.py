"""Theory and the status `ok` are earned, and a row is the model that its settings name."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from custom import deep_net
from numpy.testing import assert_allclose

from ddtorch import Experiment, sweep
from ddtorch.data import Digits, Gaussian, Wave
from ddtorch.models import MLP, NTK, RFF
from ddtorch.solvers import GD, SGD, CoCoA, Exact, LinearSolver
from tests.models.test_linear import matrices

SMALL = Digits(n=20, n_test=20)


@dataclass(frozen=True, kw_only=True)
class FirstColumns(LinearSolver):
    """Interpolates with the first n columns alone, far from the minimum norm."""

    def train(self, stage):
        A, weights = stage.columns.whole(), stage.start.clone()
        weights[:, : A.shape[1], 0] = torch.linalg.solve(A[..., : A.shape[1]], stage.design.y)
        return weights, True


@dataclass(frozen=True, kw_only=True)
class FalseClaim(FirstColumns):
    def penalty(self, setup):
        return 0.0


@dataclass(frozen=True, kw_only=True)
class Shrunk(Exact):
    def train(self, stage):
        return stage.exact * 0.9999, True


@dataclass(frozen=True, kw_only=True)
class TrueClaim(Shrunk):
    def penalty(self, setup):
        return setup.ridge


@pytest.mark.parametrize(
    "solver", [FirstColumns(), FalseClaim(), Shrunk(), CoCoA(local="coordinate", local_steps=400)]
)
def test_a_fit_that_is_not_claimed_and_reached_gets_no_formula(solver):
    rows = sweep(Experiment(data=Gaussian(n=8, dim=30), solver=solver, trials=2))
    assert (rows.status == "ok").all() and "theory_mse" not in rows


def test_a_users_solver_earns_its_formula_by_a_claim():
    assert sweep(solver=TrueClaim()).theory_mse[0] == sweep(solver=Exact()).theory_mse[0]


@pytest.mark.parametrize("tasks", [1, 2])
def test_cocoa_far_from_a_tiny_penaltys_solution_has_not_converged(tasks):
    rows = sweep(solver=CoCoA(), partitions=3, ridge=1e-9, trials=3, tasks=tasks)
    assert (rows.status == "not_converged").all() and "theory_mse" not in rows
    assert (sweep(solver=CoCoA(), partitions=3, ridge=300, tasks=tasks).status == "ok").all()


def test_a_loose_tolerance_is_ok_but_earns_no_formula():
    row = sweep(solver=GD(leap=False, tolerance=0.3)).iloc[0]
    assert row.status == "ok" and row.min_norm_distance > 0.01 and "theory_mse" not in row


@pytest.mark.parametrize("solver", [Exact(), GD()])
def test_rows_report_the_modes_that_were_kept(solver):
    experiment = Experiment(model=RFF(), data=Wave(n=30), width=130, solver=solver)
    rank = np.linalg.matrix_rank(matrices(experiment)[0])
    assert sweep(experiment)["rank"][0] == rank < 30
    assert sweep(solver=solver, width=[7, 400])["rank"].tolist() == [7, 100]


def test_single_steps_with_an_intercept_are_as_long_as_the_leaps():
    experiment = Experiment(data=Gaussian(n=10), width=20, intercept=True)
    A, y, _, _ = matrices(experiment)
    A, y, x = A - A.mean(0), y - y.mean(0), np.zeros((20, 1))
    for _ in range(5):
        x -= 0.02 * 2 * A.T @ (A @ x - y) / 10
    for leap in (True, False):
        row = sweep(experiment, solver=GD(leap=leap, lr=0.02, epochs=5)).iloc[0]
        assert_allclose([row.train_mse, row.step_size], [np.mean((A @ x - y) ** 2), 0.02])


def test_adams_step_goes_as_one_over_the_output_scale():
    solver = GD(optimizer="Adam", lr=0.001, epochs=300)
    rows = sweep(model=MLP(output_scale=100), data=Digits(n=100), solver=solver, width=64)
    assert_allclose([rows.train_mse[0], rows.step_size[0]], [0.111, 1e-5], rtol=0.02)


@pytest.mark.parametrize("kind", [MLP, NTK])
def test_the_default_dtype_does_not_change_a_users_network(kind):
    experiment = Experiment(model=kind(network=deep_net), data=SMALL, solver=GD(epochs=2), width=3)
    expected = sweep(experiment)
    torch.set_default_dtype(torch.float64)
    try:
        assert_allclose(sweep(experiment).test_mse, expected.test_mse, rtol=1e-12)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("kind", [MLP, NTK])
def test_a_subclass_that_overrides_blank_gets_its_own_network(kind):
    @dataclass(frozen=True, kw_only=True)
    class Deep(kind):
        def blank(self, width, inputs, outputs):
            return deep_net(width, inputs, outputs)

    rows = [
        sweep(model=model, data=SMALL, solver=GD(epochs=2), width=3)
        for model in (Deep(), kind(network=deep_net))
    ]
    assert_allclose(*(each[["params", "test_mse"]] for each in rows))


@pytest.mark.parametrize("engine", ["auto", "lightning"])
def test_a_fit_leaves_the_users_generators_as_it_found_them(engine):
    def states():
        return [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]

    before, model = states(), MLP(network={"_target_": deep_net, "dropout": 0.5})
    sweep(model=model, data=SMALL, solver=SGD(epochs=2), width=3, engine=engine)
    assert all(map(torch.equal, before, states()))


def test_the_advice_on_partitions_can_be_followed():
    experiment = Experiment(model=RFF(), solver=CoCoA(), width=2000, partitions=4)
    point = experiment.resolve()
    count = int(point.solver.notice(point).partition("partitions=")[2].split()[0])
    assert 2 <= count <= 6
    near, advised = (
        sweep(experiment, solver=CoCoA(logs=0, rounds=5), partitions=each).test_mse[0]
        for each in (4, count)
    )
    assert advised < near / 10
