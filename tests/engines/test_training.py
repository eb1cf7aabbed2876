"""The fast engines' loop: resuming it, and freeing what it held."""

import gc
import weakref
from dataclasses import replace

import pytest
import taped
from custom import deep_net
from fitting import interrupted
from numpy.testing import assert_allclose

from ddtorch import Experiment, sweep
from ddtorch.data import Digits
from ddtorch.engines import graphs
from ddtorch.engines.checkpoints import Checkpoint
from ddtorch.engines.networks.stack import StackEngine
from ddtorch.models import CNN, MLP, NTK, RFF, Kernel
from ddtorch.solvers import GD, SGD, CoCoA, Exact
from ddtorch.sweeps import views, work

SMALL = Digits(n=20, n_test=25)
STEPS = SGD(epochs=8, batch_size=8)


@pytest.fixture
def starts(monkeypatch):
    """The position that each training goes on from. No figures are drawn."""
    positions, load = [], Checkpoint.load

    def noting(self, entry):
        saved = load(self, entry)
        positions.append(saved["position"] if saved else 0)
        return saved

    monkeypatch.setattr(Checkpoint, "load", noting)
    monkeypatch.setattr(views, "write_views", lambda *arguments: None)
    return positions


def use_graphs(monkeypatch, wanted):
    monkeypatch.setattr(graphs, "RECORDERS", {"cpu": taped.record} if wanted else {})


@pytest.mark.parametrize(
    ("model", "engine"), [(MLP(), "stack"), (MLP(network=deep_net), "loop"), (CNN(), "lanes")]
)
def test_a_rerun_with_no_curve_scores_the_last_epoch(model, engine, starts, tmp_path, monkeypatch):
    use_graphs(monkeypatch, engine == "lanes")
    experiment = Experiment(model=model, data=SMALL, solver=STEPS, width=2, device="cpu")
    assert interrupted(experiment, 3, out=tmp_path)
    rows = sweep(experiment, solver__logs=0, out=tmp_path)
    assert starts[-1] == 3 and rows.engine[0] == engine
    assert_allclose(rows.test_mse, sweep(experiment).test_mse, rtol=1e-5)


@pytest.mark.parametrize("began_with_graphs", [True, False])
@pytest.mark.parametrize("widths", [[2], [1, 2]])
def test_a_cnn_resumes_on_the_other_device(
    began_with_graphs, widths, starts, tmp_path, monkeypatch
):
    experiment = Experiment(model=CNN(dtype="float64"), data=SMALL, solver=STEPS, device="cpu")
    use_graphs(monkeypatch, began_with_graphs)
    assert interrupted(experiment, 3, width=widths, out=tmp_path)
    use_graphs(monkeypatch, not began_with_graphs)
    starts.clear()
    rows = sweep(experiment, width=widths, out=tmp_path)
    assert starts[0] == 3 and not list(tmp_path.glob("checkpoints/*"))
    assert_allclose(rows.test_mse, sweep(experiment, width=widths).test_mse, rtol=1e-9)


def test_a_checkpoint_keeps_its_job_when_the_sweep_and_its_batches_change(
    starts, tmp_path, monkeypatch
):
    experiment = Experiment(model=MLP(dtype="float64"), data=SMALL, solver=STEPS, trials=3)
    assert interrupted(experiment, 3, width=[2, 5], out=tmp_path)
    monkeypatch.setattr(StackEngine, "batched_entries", 1)
    starts.clear()
    rows = sweep(experiment, width=[2, 3, 5], trials=4, out=tmp_path)
    assert starts[0] == 3 and len(rows) == 12
    assert_allclose(rows.test_mse, sweep(experiment, width=[2, 3, 5], trials=4).test_mse, rtol=1e-9)


@pytest.mark.parametrize(
    "keys",
    [
        {"model": MLP(), "solver": STEPS},
        {"model": CNN(), "solver": STEPS},
        {"model": MLP(network=deep_net), "solver": replace(STEPS, optimizer="Adam")},
        {"model": NTK(), "solver": STEPS},
        {"model": NTK(), "solver": Exact()},
        {"model": RFF(), "solver": STEPS, "intercept": True},
        {"model": RFF(), "solver": replace(STEPS, optimizer="Adam")},
        {"model": RFF(loss="cross_entropy"), "solver": STEPS},
        {"model": RFF(), "solver": GD()},
        {"model": RFF(), "solver": Exact(), "ensemble": 2},
        {"model": RFF(), "solver": CoCoA(rounds=5), "partitions": 2},
        {"model": Kernel(), "width": 1},
        {"model": MLP(), "solver": STEPS, "engine": "lightning"},
    ],
)
@pytest.mark.parametrize("has_graphs", [False, True])
def test_a_finished_job_is_freed_at_once(keys, has_graphs, monkeypatch):
    use_graphs(monkeypatch, has_graphs)
    monkeypatch.setattr(work, "_WORTH_COLLECTING", 0)
    experiment = Experiment(**{"data": SMALL, "width": 2, "device": "cpu", **keys})
    sweep(experiment)  # first imports hold on to the frames that they were made in
    held, sample, initialise = [], Digits.sample, graphs.Replayer.__init__

    def sampled(self, draws):
        problem = sample(self, draws)
        held.extend(map(weakref.ref, (problem, problem.targets, problem.inputs)))
        return problem

    monkeypatch.setattr(Digits, "sample", sampled)
    monkeypatch.setattr(
        graphs.Replayer,
        "__init__",
        lambda *all_: held.append(weakref.ref(all_[0])) or initialise(*all_),
    )
    gc.disable()
    try:
        assert "reason" not in sweep(experiment, seed=1)
        assert held and not any(each() is not None for each in held)
    finally:
        gc.enable()
