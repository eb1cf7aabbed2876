"""Real signals to real processes, and real files."""

import os
import resource
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from processes import ROOT, finish, start, wait_for

import ddtorch
from ddtorch import load_results
from ddtorch.engines.checkpoints import Checkpoint

SLOW = "-m solver=exact data._target_=custom.Slow width=10,100,200 seed=range(4) trials=2"
STORED = ROOT / "tests/stored" / "format_1"


@pytest.fixture
def slow(tmp_path, monkeypatch):
    sampled, stall = tmp_path / "sampled", tmp_path / "stall"
    sampled.touch()
    monkeypatch.setenv("SAMPLED", str(sampled))
    monkeypatch.setenv("STALL", str(stall))
    return sampled, stall


def noted_starts(monkeypatch):
    """The position that each training goes on from."""
    starts, load = [], Checkpoint.load

    def noting(self, entry):
        saved = load(self, entry)
        epochs = saved and saved.get("lightning", {}).get("epoch", -1) + 1
        starts.append((epochs or saved["position"]) if saved else 0)
        return saved

    monkeypatch.setattr(Checkpoint, "load", noting)
    return starts


def interrupt_after_saving(monkeypatch, count, offer=Checkpoint.offer):
    offers = []

    def counted(self, content):
        offer(self, content)
        offers.append(self.path)
        if len(offers) == count:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "offer", counted)
    return offers


def uninterrupted(cli, line):
    resumed, cli.out = cli.out, cli.out.with_name("uninterrupted")
    cli(line)
    return resumed, cli.out


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_sweep_computes_only_what_is_missing(cli, slow, number, status):
    sampled, stall = slow
    stall.touch()
    process = start(
        SLOW, cli.out, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    wait_for(lambda: "2" in sampled.read_text(), process)
    process.send_signal(number)
    assert "Traceback" not in finish(process, status)
    assert set(load_results(cli.out).seed) == {0, 1}
    assert len(pd.read_csv(cli.out / "results.csv")) in (
        (6, 12) if number == signal.SIGKILL else (12,)
    )
    stall.unlink()
    sampled.write_text("")
    cli(SLOW)
    assert sampled.read_text().split() == ["2", "3"]
    first, second = uninterrupted(cli, SLOW)
    assert (first / "results.csv").read_bytes() == (second / "results.csv").read_bytes()


def test_a_full_disk_loses_nothing(cli):
    line = "-m solver=exact width=range(10,400,10) seed=range(6)"

    def limit():  # writes past this size fail, as they do on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (25_000, 25_000))

    output = finish(start(line, cli.out, preexec_fn=limit), 1)
    assert "Finished rows are kept" in output and "Traceback" not in output
    assert 39 <= len(pd.read_csv(cli.out / "results.csv")) <= len(load_results(cli.out))
    assert not list(cli.out.rglob("*.partial"))
    cli(line)
    first, second = uninterrupted(cli, line)
    assert (first / "results.csv").read_bytes() == (second / "results.csv").read_bytes()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_training_resumes_from_its_checkpoint_after_a_signal(cli, monkeypatch, number, status):
    line = (
        "-m model=mlp width=4,9 data.n=40 solver.batch_size=10 solver.epochs=1000 "
        "checkpoint_seconds=0.05"
    )
    process = start(
        line, cli.out, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    wait_for(lambda: list(cli.out.glob("checkpoints/*.pt")), process)
    process.send_signal(number)
    finish(process, status)
    starts = noted_starts(monkeypatch)
    cli(line)
    first, second = uninterrupted(cli, line)
    assert starts[0] > 0 == starts[1] and not list(first.glob("checkpoints/*"))
    for name in ("results.csv", "history.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "solver=sgd solver.epochs=30 solver.optimizer=Adam solver.schedule=StepLR "
        "solver.schedule_options.step_size=7",
        "solver=sgd solver.epochs=30 solver.logs=30 width=20 ridge=0.1",
        "solver=cocoa partitions=8 ridge=1 solver.rounds=30 solver.dropout=0.3 "
        "solver.message_noise=0.01",
        "model=mlp model.network._target_=custom.deep_net model.network.dropout=0.3 width=5 "
        "data.n=30 solver.epochs=30",
        "engine=lightning model=mlp model.network._target_=custom.deep_net width=5 data.n=30 "
        "model.network.dropout=0.3 solver.epochs=30 solver.batch_size=8 solver.schedule=StepLR "
        "solver.schedule_options.step_size=7",
        "engine=lightning solver=cocoa partitions=8 ridge=1 solver.rounds=30 "
        "solver.message_noise=0.01",
    ],
)
def test_every_kind_of_training_resumes_on_its_trajectory(cli, monkeypatch, line):
    interrupt_after_saving(monkeypatch, 12)
    cli(line, "checkpoint_seconds=0", status=130)
    offers = interrupt_after_saving(monkeypatch, None)
    cli(line, "checkpoint_seconds=0")
    assert 10 < len(offers) < 30 - 11
    first, second = uninterrupted(cli, line)
    assert_allclose(load_results(first).test_mse, load_results(second).test_mse, rtol=1e-12)


@pytest.mark.parametrize("damage", ["zeroed", "cut"])
def test_a_damaged_checkpoint_starts_its_group_again(cli, monkeypatch, damage):
    line = "model=mlp width=30 data.n=30 solver.epochs=20"
    interrupt_after_saving(monkeypatch, 5)
    cli(line, "checkpoint_seconds=0", status=130)
    (path,) = cli.out.glob("checkpoints/*.pt")
    content = path.read_bytes()
    at = content.index(torch.load(path)["state"]["weights"][0].numpy().tobytes())
    end = b"" if damage == "cut" else bytes(1000) + content[at + 1000 :]
    path.write_bytes(content[:at] + end)
    interrupt_after_saving(monkeypatch, None)
    starts = noted_starts(monkeypatch)
    cli(line)
    first, second = uninterrupted(cli, line)
    assert starts == [0, 0] and load_results(first).test_mse[0] == load_results(second).test_mse[0]


def test_a_signal_waits_until_the_checkpoint_is_saved(tmp_path):
    path, seen = tmp_path / "saved.pt", []
    checkpoint = Checkpoint(path, seconds=1e9)
    before = signal.signal(signal.SIGUSR2, lambda *_: seen.append(path.exists()))
    try:
        with checkpoint.holding_signals():
            checkpoint.offer(dict)
            signal.raise_signal(signal.SIGUSR2)
            assert not seen and not path.exists()
            checkpoint.offer(dict)
            assert seen == [True]
    finally:
        signal.signal(signal.SIGUSR2, before)


def test_a_wider_sweep_adds_rows_and_changed_settings_keep_the_old_ones(cli):
    cli("-m solver=exact width=10,20")
    old = load_results(cli.out)
    assert "2 of 6 rows are already" in cli("-m solver=exact width=10,20,30 trials=2")
    cli("-m solver=exact width=10,20 data.noise_var=1")
    rows = pd.read_csv(cli.out / "results.csv")
    assert rows.groupby("data.noise_var").size().to_dict() == {0.1: 6, 1.0: 2}
    assert old.merge(rows, on=["point", "trial", "test_mse"]).shape[0] == 2


def test_two_processes_share_one_out(tmp_path):
    lines = [f"-m solver=exact width=10,20,300 seed=range({low},{low + 40})" for low in (0, 20)]
    for process in [start(line, tmp_path) for line in lines]:
        finish(process)
    rows = pd.read_csv(tmp_path / "results.csv")
    expected = ddtorch.sweep(solver=ddtorch.solvers.Exact(), width=[10, 20, 300], seed=range(60))
    assert rows.point.tolist() == expected.point.tolist()
    assert_allclose(rows.test_mse, expected.test_mse)


def test_a_failed_point_is_recorded_and_retried(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FRAGILE", str(tmp_path / "fragile"))
    (tmp_path / "fragile").touch()
    line = "-m solver._target_=custom.Fragile width=range(1,12)"
    assert "seven is unlucky" in cli(line, status=1)
    rows = load_results(cli.out).set_index("width")
    assert (
        rows.reason[7] == "ArithmeticError: seven is unlucky"
        and (rows.status.drop(7) == "ok").all()
    )
    (tmp_path / "fragile").unlink()
    cli(line)
    assert load_results(cli.out).status.tolist() == ["ok"] * 11


def test_stored_results_and_models_still_open():
    rows, expected = load_results(STORED / "run"), pd.read_csv(STORED / "run/results.csv")
    pd.testing.assert_frame_equal(rows[list(expected)], expected, check_dtype=False)
    table = pd.read_csv(STORED / "table.csv")
    best = rows.loc[rows.loo_mse.idxmin()]
    assert_allclose(
        np.mean((ddtorch.load_model(STORED / "run").predict(table) - table.y) ** 2),
        best.test_mse,
        rtol=1e-6,
    )


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        (commands.parent.name, line)
        for commands in sorted(STORED.parent.glob("*/checkpoint_command.txt"))
        for line in commands.read_text().splitlines()
    ],
)
def test_a_stored_checkpoint_still_resumes(cli, monkeypatch, folder, line):
    shutil.copytree(STORED.parent / folder / "checkpoints", cli.out / "checkpoints")
    starts = noted_starts(monkeypatch)
    cli(line)
    assert starts[0] == 10
    starts.clear()
    first, second = uninterrupted(cli, line)
    assert set(starts) == {0}
    assert_allclose(load_results(first).test_mse, load_results(second).test_mse, rtol=1e-9)


def test_newer_damaged_and_pickled_files_are_refused(tmp_path):
    torch.save({"format_version": 99}, tmp_path / "model.pt")
    with pytest.raises(ddtorch.InputError, match="Upgrade"):
        ddtorch.load_model(tmp_path)
    torch.save({"format_version": 1, "state": os.getcwd}, tmp_path / "model.pt")
    with pytest.raises(ddtorch.InputError, match="more than tensors"):
        ddtorch.load_model(tmp_path)
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.npz").write_bytes(b"PK\x03\x04 cut short")
    with pytest.raises(ddtorch.InputError, match=r"a\.npz is damaged"):
        load_results(tmp_path)


def test_files_that_no_sweep_wrote_are_left_alone(cli):
    events = cli.out / "tensorboard/theirs/events.out.tfevents.1.host"
    events.parent.mkdir(parents=True)
    events.write_text("theirs")
    (cli.out / "results.csv").write_text("theirs")
    assert "would be overwritten" in cli("solver=exact", status=2)
    (cli.out / "results.csv").unlink()
    cli("-m solver=exact", "ridge=" + ",".join(f"0.{i}1" for i in range(70)))
    assert events.read_text() == "theirs" and len(load_results(cli.out)) == 70
