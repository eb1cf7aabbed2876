"""What becomes of a job that fails."""

import pytest

from ddtorch import sweep
from ddtorch.engines.linear.exact import ExactEngine
from ddtorch.solvers import Exact


def failing(monkeypatch, error, most_points):
    sizes, fit = [], ExactEngine.fit

    def fragile(self, work):
        sizes.append(len(work.points))
        if len(work.points) > most_points:
            raise error
        return fit(self, work)

    monkeypatch.setattr(ExactEngine, "fit", fragile)
    return sizes


def test_a_fault_of_the_engine_is_reported_and_not_halved_away(monkeypatch):
    sizes = failing(monkeypatch, IndexError("off by one"), 1)
    with pytest.warns(UserWarning, match="200 rows failed: IndexError: off by one"):
        sweep(solver=Exact(), width=range(1, 201))
    assert sizes == [200]


def test_a_job_that_runs_out_of_memory_is_halved(monkeypatch):
    sizes = failing(monkeypatch, RuntimeError("DefaultCPUAllocator: can't allocate memory"), 4)
    assert set(sweep(solver=Exact(), width=range(1, 9)).status) == {"ok"} and sizes == [8, 4, 4]
