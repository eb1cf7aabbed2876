"""A job is held against the limit that applies where it runs."""

import math
from types import SimpleNamespace

import psutil
import pytest
import torch
from numpy.testing import assert_allclose

from ddtorch import Experiment, InputError, ranks, sweep
from ddtorch.data import Digits
from ddtorch.models import CNN, MLP, RFF, Forest
from ddtorch.solvers import SGD, Exact
from ddtorch.sweeps import limits
from ddtorch.sweeps.plan import plan

GB = 2**30


def job(gigabytes, processes=1, device="cpu"):
    return SimpleNamespace(
        memory=lambda: gigabytes * GB,
        costliest_key=lambda: ("width", 1000),
        processes=processes,
        lead=Experiment(device=device).resolve(),
    )


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine of 24 GB, of which this process holds 1, and whose control groups are files."""
    used = SimpleNamespace(rss=GB, vms=3 * GB, data=2 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=24 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: used)
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", tmp_path)
    return tmp_path


def test_processes_on_one_machine_count_together(machine):
    limits.check([job(22), job(22, processes=8)])
    with pytest.raises(InputError, match=r"70.0 GB, and the machine leaves 23.0 GB. Lower width"):
        limits.check([job(1), job(70, processes=8)])
    limits.check([job(70, processes=8)], processes_here=2)
    assert limits.most_at_once([job(1), job(7)]) == 3


@pytest.mark.parametrize(
    ("memberships", "caps"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 4 * GB},
        ),
        ("0::/", {"memory.max": 4 * GB}),
        ("5:cpu:/\n4:memory:/docker/hidden\n0::/", {"memory/memory.limit_in_bytes": 4 * GB}),
        (
            "4:memory:/a",
            {"memory/a/memory.limit_in_bytes": 4 * GB, "memory/memory.limit_in_bytes": 2**63},
        ),
    ],
)
def test_a_control_groups_cap_holds(machine, memberships, caps):
    for name, text in {"memberships": memberships, **caps}.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(f"{text}\n")
    limits.check([job(2.9)])
    with pytest.raises(InputError, match=r"memory cap leaves 3.0 GB"):
        limits.check([job(3.1)])


@pytest.mark.skipif(not psutil.LINUX, reason="other systems do not enforce it")
@pytest.mark.parametrize(
    ("kind", "flag", "used"), [("RLIMIT_AS", "-v", 3), ("RLIMIT_DATA", "-d", 2)]
)
def test_ulimit_holds_for_each_process(machine, monkeypatch, kind, flag, used):
    import resource

    number, terabyte = getattr(resource, kind), 1024
    before = resource.getrlimit(number)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=math.inf))
    resource.setrlimit(number, ((terabyte + used) * GB, before[1]))
    try:
        limits.check([job(terabyte), job(2 * terabyte, processes=2)])
        with pytest.raises(InputError, match=f"ulimit {flag} leaves 1,024 GB"):
            limits.check([job(terabyte + 1)])
    finally:
        resource.setrlimit(number, before)


def test_the_gpus_memory_holds_for_the_ranks_that_share_it(machine, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="finds no GPU"):
        limits.check([job(0, device="cuda")])
    card = SimpleNamespace(name="Card", total_memory=80 * GB)
    for name, value in {"is_available": True, "device_count": 2, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    limits.check([job(70, device="auto"), job(150, processes=4, device="cuda")])
    for large in (job(90, device="auto"), job(150, processes=3, device="cuda")):
        with pytest.raises(InputError, match=r"the GPU \(Card\) leaves 80.0 GB"):
            limits.check([large])


def test_ranks_that_share_a_gpu_do_not_use_nccl():
    assert [ranks.backend(gpus, 2) for gpus in (0, 1)] == ["gloo", "gloo"]
    assert "cuda:nccl" in ranks.backend(2, 2)


@pytest.fixture
def gpu(machine, monkeypatch):
    """One GPU, of 1 MB until a test says otherwise. It only answers questions."""
    card = SimpleNamespace(name="Card", total_memory=2**20)
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    return card


def planned(widths=(4,), **keys):
    return plan([Experiment(width=width, **keys).resolve() for width in widths])


def devices(jobs):
    return [job.lead.device for job in limits.placed(jobs)]


@pytest.mark.parametrize(("model", "solver"), [(Forest(), None), (RFF(), Exact())])
def test_what_the_gpu_cannot_hold_runs_on_the_cpu(gpu, model, solver):
    experiment = Experiment(model=model, solver=solver, data=Digits(n=20, n_test=20))
    rows, expected = (sweep(experiment, width=[2, 8], device=each) for each in ("auto", "cpu"))
    assert set(rows.status) == {"ok"} and rows.point.equals(expected.point)
    assert_allclose(rows.test_mse, expected.test_mse, rtol=1e-12)
    with pytest.raises(InputError, match=r"the GPU \(Card\) leaves"):
        sweep(experiment, width=2, device="cuda")


def test_only_what_needs_the_cpu_goes_there(gpu):
    gpu.total_memory = GB
    small, large, vast = (planned([10**power], model=RFF(), solver=SGD()) for power in (2, 6, 8))
    assert devices([*large, *planned(model=Forest()), *small]) == ["auto", "cpu", "cpu"]
    limits.check(limits.placed(large))
    with pytest.raises(InputError, match="the machine leaves"):
        limits.check(limits.placed(vast))


def test_nets_that_fit_the_gpu_one_by_one_stay_on_it(gpu):
    (together,), (widest,) = (planned(widths, model=CNN()) for widths in (range(30, 38), [37]))
    gpu.total_memory = 3 * widest.memory()
    assert together.memory() > gpu.total_memory
    parts = limits.placed([together])
    limits.check(parts)
    assert tuple(point for part in parts for point in part.points) == together.points
    gpu.total_memory = widest.memory() - 1
    assert [job.engine.name for job in limits.placed([widest])] == ["loop"]


def test_ddp_with_too_few_gpus_runs_on_the_cpu(gpu, monkeypatch):
    gpu.total_memory = GB
    keys = {"model": MLP(), "trainer": {"strategy": "ddp", "devices": 2}}
    jobs = planned(**keys)
    assert devices(jobs) == ["cpu"]
    with pytest.raises(InputError, match="Lightning refuses"):
        planned(**keys, device="cuda")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert devices(jobs) == ["auto"]  # as on a cluster's worker that has enough
