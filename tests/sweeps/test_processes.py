"""CoCoA on real ranks, and sweeps on real launchers. Everything stays on loopback."""

import os
import socket

import psutil
import pytest
import torch
from numpy.testing import assert_allclose
from processes import finish, start, wait_for

import ddtorch
from ddtorch import load_results

COCOA = (
    "model=rff data.n=40 width=90 fake_features=3 solver=cocoa partitions=[30,3,45,15] "
    "solver.rounds=25"
)


def assert_same_model(first, second):
    ours, theirs = (ddtorch.load_model(out).state for out in (first, second))
    for name in ("weights", "bias"):
        assert_allclose(ours[name], theirs[name], rtol=0, atol=1e-10)
    assert_allclose(load_results(first).test_mse, load_results(second).test_mse, rtol=1e-10)


@pytest.mark.parametrize(
    ("processes", "extra"),
    [(2, "tasks=2"), (3, "ridge=0.1 intercept=true solver.dropout=0.2 solver.message_noise=0.001")],
)
def test_ranks_give_the_single_process_weights(cli, tmp_path, processes, extra):
    (scratch := tmp_path / "données tmp").mkdir()  # where the ranks meet
    line = f"{COCOA} {extra} solver.processes={processes}"
    process = start(line, tmp_path / "ranks", {"TMPDIR": str(scratch)})
    cli(f"{COCOA} {extra}")
    finish(process)
    assert_same_model(tmp_path / "ranks", cli.out)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_more_ranks_than_gpus_give_the_single_process_weights(cli, tmp_path):
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    line = f"{COCOA} device=cuda solver.processes=2"
    finish(start(line, tmp_path / "ranks", {"CUDA_VISIBLE_DEVICES": first}))
    cli(f"{COCOA} device=cpu")
    assert_same_model(tmp_path / "ranks", cli.out)


def test_ranks_that_torchrun_started_give_the_same_weights(cli, tmp_path):
    # This is torchrun's protocol, with its store on a loopback socket instead of on all of them.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    env = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": "2",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    ranks = [
        start(COCOA, tmp_path / f"rank{rank}", {**env, "RANK": str(rank)}) for rank in range(2)
    ]
    cli(COCOA)
    for process in ranks:
        finish(process)
    assert store.num_keys() > 0 and not (tmp_path / "rank1").exists()
    assert_same_model(tmp_path / "rank0", cli.out)


def test_a_rank_builds_its_own_columns_and_reduces_once_a_round(monkeypatch):
    from ddtorch import ranks
    from ddtorch.job import Job
    from ddtorch.models import RFF
    from ddtorch.optim import CoCoA

    built, reduced, in_step = [], [], []
    draw, step = RFF.draw, CoCoA.step

    def counted_step(self, **options):
        before = len(reduced)
        step(self, **options)
        in_step.extend(reduced[before:])

    monkeypatch.setattr(ranks, "world", lambda: (1, 3))
    monkeypatch.setattr(
        torch.distributed, "all_reduce", lambda values: reduced.append(tuple(values.shape))
    )
    monkeypatch.setattr(
        RFF, "draw", lambda self, problem, a, b: built.append((a, b)) or draw(self, problem, a, b)
    )
    monkeypatch.setattr(CoCoA, "step", counted_step)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 3)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 1)
    monkeypatch.setattr(
        torch.distributed, "all_gather_object", lambda box, own: box.__init__([own] * 3)
    )
    solver = ddtorch.solvers.CoCoA(rounds=7, processes=3)
    point = ddtorch.Experiment(
        model=RFF(), data=ddtorch.data.Digits(n=40), solver=solver, width=90, partitions=3
    ).resolve()
    Job.alone(point).fit()
    assert set(built) == {(30, 60)}
    assert in_step == [(1, 40, 10)] * 7


def test_a_dead_rank_ends_the_run_and_leaves_no_process(tmp_path):
    process = start(
        f"{COCOA} ridge=1 solver.rounds=10000000 solver.tolerance=0 solver.processes=2", tmp_path
    )

    def connected():
        children = psutil.Process(process.pid).children()
        talking = [
            child
            for child in children
            if any(c.status == "ESTABLISHED" for c in child.net_connections())
        ]
        return (children, talking) if len(talking) == 2 else None

    children, talking = wait_for(connected, process)
    assert {c.laddr.ip for child in talking for c in child.net_connections()} <= {
        "127.0.0.1",
        "::1",
    }
    talking[1].kill()
    assert "ended the run" in finish(process, 1)
    _, alive = psutil.wait_procs(children, timeout=10)
    assert not [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("has_group", [False, True])
def test_a_sweep_inside_the_users_torchrun_job_leaves_their_group_alone(monkeypatch, has_group):
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def results():
        x = torch.randn(30, 4, generator=torch.Generator().manual_seed(0)).double().numpy()
        experiment = ddtorch.Experiment(solver=ddtorch.solvers.CoCoA(rounds=3), partitions=2)
        chosen = ddtorch.RidgeWidthCV(widths=[5, 50]).fit(x[:, 1:], x[:, 0])
        return [*ddtorch.sweep(experiment, width=[20, 40]).test_mse, chosen.loo_mse_]

    alone = results()
    launched = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    for name, value in launched.items():
        monkeypatch.setenv(name, value)
    if has_group:
        torch.distributed.init_process_group("fake", rank=1, world_size=2, store=FakeStore())
    for name in ("init_process_group", "all_reduce", "broadcast", "barrier"):
        monkeypatch.delattr(torch.distributed, name)
    try:
        assert results() == alone and torch.distributed.is_initialized() == has_group
    finally:
        if has_group:
            torch.distributed.destroy_process_group()


SWEEP = "-m solver._target_=custom.Fragile width=10,100,300 seed=0,1,2 trials=2"


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local", "ray"])
def test_launchers_give_the_serial_table(cli, tmp_path, monkeypatch, launcher):
    pytest.importorskip(f"hydra_plugins.hydra_{launcher.removesuffix('_local')}_launcher")
    monkeypatch.setenv("FRAGILE", str(tmp_path / "absent"))
    process = start(f"{SWEEP} hydra/launcher={launcher}", tmp_path / "launched")
    if launcher == "ray":
        wait_for(lambda: list(tmp_path.glob("launched/parts/*.npz")), process)
        family = [
            psutil.Process(process.pid),
            *psutil.Process(process.pid).children(recursive=True),
        ]
        listening = [
            c
            for c in psutil.net_connections()
            if c.status == "LISTEN" and c.pid in {p.pid for p in family}
        ]
        assert listening and {c.laddr.ip for c in listening} <= {
            "127.0.0.1",
            "::1",
            "::ffff:127.0.0.1",
        }
    finish(process)
    cli(SWEEP)
    launched, serial = load_results(tmp_path / "launched"), load_results(cli.out)
    assert (
        launched.point.tolist() == serial.point.tolist()
        and (tmp_path / "launched/curve.png").exists()
    )
    assert_allclose(launched.test_mse, serial.test_mse, rtol=1e-9)


def test_a_lost_worker_costs_only_its_group(cli, tmp_path, monkeypatch):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    monkeypatch.setenv("FRAGILE", str(tmp_path / "fragile"))
    (tmp_path / "fragile").touch()
    finish(start(f"{SWEEP} hydra/launcher=joblib", cli.out), 1)
    rows = load_results(cli.out)
    assert (rows.status == "failed").tolist() == (rows.seed == 1).tolist() and len(rows) == 18
    (tmp_path / "fragile").unlink()
    assert "12 of 18 rows are already" in cli(SWEEP)
    assert (load_results(cli.out).status == "ok").all()
