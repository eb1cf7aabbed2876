"""A job's memory estimate against what torch and NumPy allocate, and the key that it blames."""

import pytest
from allocations import numpy_peak, torch_peak

from benchmarks.memory import CORRELATED, digits, gaussian, jobs, random, run
from ddtorch import InputError, data, load_model, sweep
from ddtorch.draws import Draws
from ddtorch.job import _BUFFERS
from ddtorch.models import CNN, MLP, NTK, RFF
from ddtorch.solvers import GD, SGD, CoCoA, Exact

GB = 2**30
ONE_EPOCH = {"solver__epochs": 1}


def saved(model, solver, width, **keys):
    """An ensemble whose members together far outweigh the fit of any one."""
    keys = {"ensemble": 12, "out": "saved", "data__n_test": 20} | keys
    return digits(model, solver, 20, width=width, **keys)


@pytest.mark.parametrize(
    "planned",
    [
        gaussian(Exact, 10, 6000, width=range(5989, 6001), tasks=2),
        gaussian(CoCoA, 20, 50, **CORRELATED, fake_features=1200, partitions=2, solver__rounds=1),
        digits(RFF, Exact, [10, 20, 40], width=20_000),
        gaussian(Exact, 20, 100, data__targets=5000, theory=False),
        gaussian(GD, 3000, 200),
        gaussian(SGD, 100, 8000, width=[4000, 8000], solver__epochs=1),
        digits(MLP, SGD, 200, width=[3000, 6000], solver__epochs=1),
        saved(RFF, Exact, 2000),
        saved(RFF, Exact, 2000, trials=4),
        saved(RFF, SGD, 2000, **ONE_EPOCH),
        saved(RFF, SGD, 2000, **ONE_EPOCH, out=None),
        saved(RFF, CoCoA, 2000, partitions=2, solver__rounds=1),
        saved(NTK, Exact, 200),
        saved(MLP, SGD, 1000, **ONE_EPOCH),
        saved(MLP, SGD, 8000, **ONE_EPOCH, engine="lightning", ensemble=6, out=None),
        saved(CNN, SGD, 8, **ONE_EPOCH),
    ],
)
def test_the_estimate_is_within_a_factor_of_two(planned):
    (job,) = planned()
    by_torch, by_numpy = (peak(lambda: run(job)) for peak in (torch_peak, numpy_peak))
    # The two peaks may or may not come at the same time.
    assert max(by_torch, by_numpy) / 2 < job.memory() - _BUFFERS < 2 * (by_torch + by_numpy)


@pytest.mark.parametrize(("model", "solver"), [(RFF, Exact), (RFF, SGD), (MLP, SGD)])
def test_an_ensemble_too_large_to_save_is_refused(model, solver, tmp_path):
    keys = {"width": 20_000, "ensemble": 10_000, "data__n": 20, "data__dim": 784, "device": "cpu"}
    with pytest.raises(InputError, match=r"needs about [12],\d{3} GB"):
        sweep(model=model(), solver=solver(), data=data.Gaussian(), out=tmp_path, **keys)
    keys |= {"width": [10_000, 20_000], "out": "unused"}  # a sweep saves no model
    assert all(
        job.memory() < 2 * GB
        for job in jobs(model=model, solver=solver, data=data.Gaussian, **keys)
    )


@pytest.mark.parametrize("model", [RFF(), NTK()])
def test_a_saved_ensemble_has_each_members_own_model(model, tmp_path):
    keys = {"data": data.Digits(n=20, n_test=25), "width": 30, "ensemble": 3, "trials": 2}
    rows = sweep(model=model, solver=Exact(), out=tmp_path, **keys)
    x, y = keys["data"].sample(Draws(0, (0,))).test
    fitted = load_model(tmp_path)
    predictions = fitted.scores(x[0] * fitted.encoding.get("divisor", 1))
    assert ((y[0].numpy() - predictions) ** 2).sum(1).mean() == pytest.approx(rows.test_mse[0])


def test_a_task_sequence_over_many_widths_is_split_into_small_jobs():
    planned = gaussian(Exact, 10, 60_000, width=range(59_001, 60_001), tasks=2)()
    assert sum(job.rows for job in planned) == 1000
    assert max(job.memory() for job in planned) < GB / 8


@pytest.mark.parametrize("widths", [60_000, range(2000, 120_001, 2000)])
def test_all_of_mnist_fits_in_80_gb_at_the_threshold(widths):
    (job,) = jobs(model=RFF, data=data.MNIST, data__n=60_000, solver=Exact, width=widths)
    assert 8 * 60_000**2 < job.memory() < 80e9


def test_every_process_counts():
    one, eight = (
        random(RFF, CoCoA, 10**6, 1000, width=80, partitions=8, solver__processes=count)()[0]
        for count in (1, 8)
    )
    assert eight.memory() > 8 * 8 * 10**6 * 1000 > one.memory()


def test_trials_are_not_batched_past_two_gigabytes():
    planned = random(RFF, Exact, 3000, 2, width=5, model__kernel_limit=True, trials=100)()
    assert max(job.memory() for job in planned) <= 2 * GB
    assert sorted(trial for job in planned for trial in job.trials) == list(range(100))


@pytest.mark.parametrize(
    ("planned", "key"),
    [
        (gaussian(Exact, 100, 400, data__targets=10**7), ("data.targets", 10**7)),
        (random(RFF, Exact, 100, 400, width=400, data__n_test=10**8), ("data.n_test", 10**8)),
        (gaussian(Exact, 10**7, 1000, data__n_test=10**8), ("data.n", 10**7)),  # no test is drawn
        (gaussian(Exact, 10**5, 10**6), ("data.n", 10**5)),  # the width is never held
        (digits(RFF, SGD, 500, width=10**8), ("width", 10**8)),
        (digits(RFF, SGD, 500, width=10, fake_features=10**8), ("fake_features", 10**8)),
        (saved(RFF, Exact, 5000, ensemble=10_000), ("ensemble", 10_000)),
        (random(RFF, Exact, 5000, 10**7, width=10**4), ("data.dim", 10**7)),
    ],
)
def test_a_refusal_names_the_key_that_costs_most(planned, key):
    assert planned()[0].costliest_key() == key
