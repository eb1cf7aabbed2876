"""What happens when a launcher's jobs are refused, killed or out of time."""

import os
import platform
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
from processes import ROOT
from slurm import Slurm

from ddtorch import load_results
from ddtorch.cli import launch
from ddtorch.data import Gaussian


@dataclass(frozen=True, kw_only=True)
class KilledOnce(Gaussian):
    """Notes each seed that it samples. Seed 0 is killed the first time, and seed 1 outlasts it."""

    def sample(self, draws):
        slurm = Path(os.environ["SLURM"])
        with (slurm / "sampled").open("a") as file:
            print(draws.seed, file=file)
        if os.environ["JOB"] == "1_0":
            os.kill(os.getpid(), signal.SIGKILL)
        while not (slurm / "noticed").exists():
            time.sleep(0.05)
        return super().sample(draws)


class PreEmpted(torch.optim.SGD):
    """Counts its steps. In a Slurm job, it gets SIGTERM at the third and SIGUSR2 at the sixth."""

    def step(self, closure=None):
        steps = Path(os.environ["SLURM"], "steps")
        if "JOB" in os.environ:
            with steps.open("a") as file:
                file.write(".")
            if number := {3: signal.SIGTERM, 6: signal.SIGUSR2}.get(steps.stat().st_size):
                signal.raise_signal(number)
        return super().step(closure)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    submitit = pytest.importorskip("submitit")
    slurm = Slurm(tmp_path / "slurm")
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    for name, value in {**slurm.environment, "PYTHONPATH": paths}.items():
        monkeypatch.setenv(name, value)
    # submitit would wait many seconds for a real cluster's accounts and disks.
    watcher = type(submitit.SlurmJob.watcher)(delay_s=0)
    monkeypatch.setattr(submitit.SlurmJob, "watcher", watcher)
    monkeypatch.setattr(submitit.SlurmJob, "_results_timeout_s", 0)
    monkeypatch.chdir(tmp_path)
    yield slurm
    slurm.end_all()


def test_a_refused_submission_is_tried_once_and_quoted(cli, slurm):
    (slurm.folder / "refusal").write_text("sbatch: error: invalid partition specified: gpuu")
    error = cli("-m hydra/launcher=submitit_slurm solver=exact seed=range(16)", status=2)
    assert "did not run its jobs: sbatch: error: invalid partition specified: gpuu" in error
    assert len(slurm.lines("submissions")) == 1 and not list(cli.out.glob("parts/*.npz"))


def test_only_the_killed_job_is_repeated(cli, slurm, monkeypatch, tmp_path):
    unfinished = launch._unfinished

    def noticing(*arguments):
        (slurm.folder / "noticed").touch()
        return unfinished(*arguments)

    monkeypatch.setattr(launch, "_unfinished", noticing)
    data = f"data._target_={__name__}.KilledOnce"
    cli(f"-m hydra/launcher=submitit_slurm solver=exact {data} seed=0,1")
    assert sorted(slurm.lines("sampled")) == ["0", "0", "1"]
    assert load_results(cli.out).status.tolist() == ["ok", "ok"]
    assert len(slurm.lines("submissions")) == 2 and not (tmp_path / "outputs").exists()


def test_a_job_that_is_out_of_time_is_requeued_and_resumes_from_its_checkpoint(cli, slurm):
    line = (
        "-m data.n=10 solver=sgd solver.batch_size=10 solver.epochs=9 solver.lr=0.0001 "
        "solver.optimizer=tests.cli.test_launchers.PreEmpted checkpoint_seconds=1000"
    )
    cli(line, "hydra/launcher=submitit_slurm", "hydra.launcher.timeout_min=1")
    assert slurm.lines("controls") == ["requeue 1"] and len(slurm.lines("submissions")) == 1
    assert slurm.lines("steps") == ["." * 9]
    resumed, cli.out = load_results(cli.out), cli.out.with_name("whole")
    cli(line)
    assert resumed.test_mse.tolist() == load_results(cli.out).test_mse.tolist()


def test_a_time_out_that_may_not_be_requeued_is_no_failed_row(cli, monkeypatch):
    def out_of_time(number, frame):
        raise RuntimeError("Job not requeued")

    out_of_time.__module__ = "submitit.core.job_environment"
    monkeypatch.setattr(Gaussian, "sample", lambda *_: signal.raise_signal(signal.SIGUSR2))
    before = signal.signal(signal.SIGUSR2, out_of_time)
    try:
        with pytest.raises(RuntimeError, match="not requeued"):
            cli("solver=exact")
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert not list(cli.out.glob("parts/*.npz"))


def test_a_clusters_worker_checks_its_own_machine(cli, slurm):
    line = "-m hydra/launcher=submitit_slurm model=rff solver=exact width=1000000000"
    cli(line, status=1)
    (reason,) = load_results(cli.out).reason
    assert reason.startswith(f"On {platform.node()}: This needs about")
    assert len(slurm.lines("submissions")) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_login_node_without_a_gpu_submits_and_draws_a_gpu_sweep(cli, monkeypatch):
    def elsewhere(self, jobs, worker):
        for job in jobs:
            on_cpu = tuple(replace(point, device="cpu") for point in job.points)
            yield from worker.parts(replace(job, points=on_cpu))

    pytest.importorskip("submitit")
    line = "-m solver=exact width=10,50,200 loo=true device=cuda"
    assert "finds no GPU" in cli(line, status=2)
    monkeypatch.setattr(launch.Launcher, "execute", elsewhere)
    cli(line, "hydra/launcher=submitit_slurm")
    assert {"curve.png", "theory.csv", "model.pt"} <= {path.name for path in cli.out.iterdir()}


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_trainers_gpus_are_looked_for_where_the_job_runs(cli, slurm):
    (slurm.folder / "refusal").write_text("submitted")
    line = "-m solver=sgd trainer.accelerator=gpu trainer.devices=[0,1]"
    assert "no GPU for trainer.accelerator" in cli(line, status=2)
    assert "jobs: submitted" in cli(line, "hydra/launcher=submitit_slurm", status=2)


def test_an_interrupted_sweep_cancels_its_jobs(cli, slurm, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr("submitit.SlurmJob.done", interrupt)
    (slurm.folder / "srun").write_text("#!/bin/sh\n")
    cli("-m hydra/launcher=submitit_slurm solver=exact seed=0,1", status=130)
    assert slurm.lines("cancelled") == ["1_0", "1_1"]


@pytest.mark.parametrize(
    ("options", "seeds", "workers", "threads"),
    [("", 40, 32, 1), ("", 4, 32, 8), ("hydra.launcher.n_jobs=2", 40, 2, 16)],
)
def test_joblibs_workers_share_the_cores_that_slurm_gave(
    cli, monkeypatch, options, seeds, workers, threads
):
    joblib = pytest.importorskip("hydra_plugins.hydra_joblib_launcher._core")
    seen = []

    def launched(launcher, job_overrides, initial_job_idx):
        seen.append((launcher.joblib["n_jobs"], launcher.task_function.threads))
        raise KeyboardInterrupt

    monkeypatch.setattr(joblib, "launch", launched)
    monkeypatch.setattr("joblib.cpu_count", lambda: 128)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "32")
    monkeypatch.delenv("OMP_NUM_THREADS")
    cli(f"-m hydra/launcher=joblib solver=exact seed=range({seeds}) {options}", status=130)
    assert seen == [(workers, threads)]
