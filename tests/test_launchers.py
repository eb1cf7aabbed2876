"""What happens when a launcher's jobs are refused, killed or out of time."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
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
    cli("-m hydra/launcher=submitit_slurm solver=exact data._target_=test_launchers.KilledOnce",
        "seed=0,1")  # fmt: skip
    assert sorted(slurm.lines("sampled")) == ["0", "0", "1"]
    assert load_results(cli.out).status.tolist() == ["ok", "ok"]
    assert len(slurm.lines("submissions")) == 2 and not (tmp_path / "outputs").exists()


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
