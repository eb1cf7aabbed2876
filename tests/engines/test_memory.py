"""A job's memory estimate against what torch and NumPy allocate, and the key that it blames."""

import pytest
from allocations import numpy_peak, torch_peak

from benchmarks.memory import CORRELATED, digits, gaussian, jobs, random, run
from ddtorch import data
from ddtorch.job import _BUFFERS
from ddtorch.models import MLP, RFF
from ddtorch.solvers import GD, SGD, CoCoA, Exact

GB = 2**30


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
    ],
)
def test_the_estimate_is_within_a_factor_of_two(planned):
    (job,) = planned()
    by_torch, by_numpy = (peak(lambda: run(job)) for peak in (torch_peak, numpy_peak))
    # The two peaks may or may not come at the same time.
    assert max(by_torch, by_numpy) / 2 < job.memory() - _BUFFERS < 2 * (by_torch + by_numpy)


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
        (random(RFF, Exact, 5000, 10**7, width=10**4), ("data.dim", 10**7)),
    ],
)
def test_a_refusal_names_the_key_that_costs_most(planned, key):
    assert planned()[0].costliest_key() == key
