"""The command line does what Hydra documents, and a sweep equals its single runs."""

import itertools
import math
import os
import shlex
import signal
import subprocess
import sys

import pandas as pd
import pytest
from hydra.experimental.callback import Callback
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from processes import ROOT

from ddtorch import load_results
from ddtorch.cli.main import run
from ddtorch.cli.objective import Objective
from ddtorch.cli.task import Command

PARAMS = "hydra:\n  sweeper:\n    params:\n      "


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The points that a command line would fit. `recipe` is the text of an experiment file."""
    points = []

    def note(self, *arguments, **options):
        points.extend(self.sweep.points)
        return pd.DataFrame({"point": ["a"], "status": ["ok"]})

    def plan(line, recipe=None):
        points.clear()
        words = shlex.split(line)
        if recipe:
            (tmp_path / "experiment").mkdir(exist_ok=True)
            (tmp_path / "experiment/mine.yaml").write_text(f"# @package _global_\n{recipe}")
            words += ["experiment=mine", f"--config-dir={tmp_path}"]
        assert run(words) == 0
        return list(points)

    monkeypatch.setattr(Command, "run", note)
    monkeypatch.chdir(tmp_path)
    return plan


@pytest.mark.parametrize(
    ("fixed", "recipe", "sizes"),
    [
        ("", "data:\n  n: ${width}", [10, 20, 40]),
        ("", "width: 7\ndata:\n  n: ${width}", [10, 20, 40]),
        ("'data.n=${width}'", None, [10, 20, 40]),
        ("'data.n=${data.dim}' 'data.dim=${width}'", None, [10, 20, 40]),
        ("", "data:\n  dim: ${width}\n  n: ${.dim}", [10, 20, 40]),
        ("", "data:\n  n: ${oc.select:width,5}", [10, 20, 40]),
        ("", "data:\n  n: ${oc.decode:${width}0}", [100, 200, 400]),
        ("", "width: 7\n" + PARAMS + "data.n: ${width}", [10, 20, 40]),
    ],
)
def test_an_interpolation_follows_a_swept_key(planned, fixed, recipe, sizes):
    points = planned(f"-m width=10,20,40 {fixed}", recipe)
    assert [(p.width, p.n) for p in points] == list(zip([10, 20, 40], sizes, strict=True))


@pytest.mark.parametrize(
    ("fixed", "axes"),
    [
        ("'data.n=${width}'", {"width": ["10", "20"], "solver": ["exact", "gd"]}),
        ("", {"width": ["10", "20"], "data.n": ["${width}", "30"]}),
        ("solver=sgd solver.schedule=StepLR solver.schedule_options.step_size=5",
         {"solver.schedule_options": ["{gamma:0.5}", "{gamma:0.9}"]}),
        ("solver=sgd solver.schedule=StepLR 'solver.schedule_options={step_size:${width}}'",
         {"width": ["10", "20"]}),
    ],
)  # fmt: skip
def test_a_sweep_has_the_points_of_its_single_runs(planned, fixed, axes):
    together = planned(f"-m {fixed} " + " ".join(f"'{k}={','.join(v)}'" for k, v in axes.items()))
    alone = [
        planned(fixed + "".join(f" '{k}={v}'" for k, v in zip(axes, values, strict=True)))[0]
        for values in itertools.product(*axes.values())
    ]
    assert sorted(p.id for p in together) == sorted({p.id for p in alone})
    assert len(together) == len(alone)


def test_an_interpolation_follows_spaced_values_and_keys_that_a_solver_lacks(planned):
    assert [p.n for p in planned("width=log:10:90:3 'data.n=${width}'")] == [10, 30, 90]
    points = planned("width=auto 'seed=${width}'")
    assert len(points) > 9 and all(p.seed == p.width for p in points)
    points = planned("-m solver=exact,cocoa partitions=2,4 'seed=${partitions}'")
    assert [(p.partitions, p.seed) for p in points] == [(1, 2), (1, 4), (2, 2), (4, 4)]


def test_hydras_own_values_resolve_in_a_sweep(planned):
    recipe = "plot:\n  title: ${hydra:job.name} ${data.n}"
    assert planned("-m width=1,2 data.n=9", recipe)[0].plot.title == "ddtorch 9"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("'width=${data.n}'", "width refers to ${data.n}, which is not set"),
        ("-m seed=1,2 'width=${data.n}'", "width refers to ${data.n}, which is not set"),
        ("-m width=1,2 'trials=${width}'", "a sweep has only one trials"),
        ("width=auto 'data.n=${width}'", "data.n cannot follow it"),
        ("-m 'width=sort(range(1000000000,1,-1))'", "limit is 1,000,000"),
        ("-m 'width=sort(range(5,1))'", "empty"),
        ("objective=tset_mse", "objective=tset_mse must be one of"),
        ("-m width=1,2 width.x=1", "There is no key width.x"),
    ],
)
def test_what_cannot_be_resolved_is_refused(cli, line, message):
    assert message in cli(line, status=2) and not cli.out.exists()


@pytest.mark.parametrize(
    ("line", "recipe", "widths"),
    [
        ("'width=sort(range(70,5,-30))'", None, [10, 40, 70]),
        ("'width=sort(range(10,75,30),reverse=true)'", None, [70, 40, 10]),
        ("'width=sort(sweep=int(range(70.0,5,-30)))' hydra/sweeper=basic", None, [10, 40, 70]),
        ("", PARAMS + "width: sort(range(70,5,-30))", [10, 40, 70]),
        (
            "hydra/sweeper=basic",
            PARAMS + "width: log:1:9:3",
            [1, 3, 9],
        ),
    ],
)
def test_a_sorted_range_keeps_its_values(planned, line, recipe, widths):
    assert [p.width for p in planned(f"-m {line}", recipe)] == widths


@given(st.integers(-50, 50), st.integers(-50, 50), st.integers(-9, 9).filter(bool), st.booleans())
def test_a_range_of_tenths_has_the_values_of_a_range_of_whole_numbers(start, stop, step, reverse):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    from ddtorch.cli.mends import mended_hydra

    ends = f"range({start / 10},{stop / 10},{step / 10})"
    with mended_hydra():
        lines = [f"x={ends}", f"x=sort({ends},reverse={reverse})"]
        plain, ordered = (
            list(each.sweep_iterator()) for each in OverridesParser.create().parse_overrides(lines)
        )
    expected = [value / 10 for value in range(start, stop, step)]
    assert_allclose(plain, expected, atol=1e-14)
    assert_allclose(ordered, sorted(expected, reverse=reverse), atol=1e-14)


@pytest.mark.parametrize(
    ("line", "recipe", "folder"),
    [
        ("'hydra.run.dir=é (1)'", None, "é (1)"),
        ("hydra.run.dir=a hydra.job.chdir=true", None, "a"),
        ("width=3", "hydra:\n  run:\n    dir: w${width}", "w3"),
        ("hydra.run.dir=a out=b", None, "b"),
        ("-m width=1,2 solver=exact,gd hydra.sweep.dir=a", None, "a"),
        ("-m width=1,2 hydra.sweep.dir=a hydra/sweeper=basic", None, "a"),
        ("-m width=1,2 hydra.sweep.dir=a out=b", None, "b"),
    ],
)
def test_hydras_folder_is_out_unless_out_is_given(planned, tmp_path, line, recipe, folder):
    assert {tmp_path / p.out for p in planned(line, recipe)} == {tmp_path / folder}


def test_typed_settings_remove_a_ready_experiments_claim_and_title(planned):
    plots = [planned(f"experiment=legendre {more}")[0].plot for more in ("", "seed=1", "data.n=9")]
    assert [(bool(p.claim), bool(p.title)) for p in plots] == [(1, 1), (0, 1), (0, 0)]
    assert planned("experiment=legendre data.n=9 plot.claim=mine")[0].plot.claim == "mine"


class Recorder(Callback):
    calls = ()

    def on_job_start(self, config, **others):
        self.calls.append(("start", config.width, config.hydra.job.num))

    def on_job_end(self, config, job_return, **others):
        self.calls.append(("end", config.width, job_return.return_value))


def test_job_callbacks_get_each_points_config_and_score(cli, monkeypatch):
    monkeypatch.setattr(Recorder, "calls", [])
    line = f"-m solver=exact width=10,20 trials=2 +hydra.callbacks.r._target_={__name__}.Recorder"
    cli(line)
    means = load_results(cli.out).groupby("width")[["test_mse", "weight_norm"]].mean()
    assert Recorder.calls == [
        ("start", 10, 0),
        ("start", 20, 1),
        *(("end", width, pytest.approx(means.test_mse[width])) for width in (10, 20)),
    ]
    # Another sweeper, such as Optuna's, gets the same score from the task itself.
    cli(line, "hydra/sweeper=basic", "width=20", "objective=[weight_norm,params]")
    assert Recorder.calls[-1] == ("end", 20, pytest.approx([means.weight_norm[20], 20]))


def test_the_objective_is_the_best_points_mean_and_a_failed_trial_spoils_its_point():
    rows = pd.DataFrame({"point": list("aabbcc"), "test_mse": [4, 6, 2, 4, 0, math.nan]})
    assert Objective().of(rows) == 3
    assert math.isnan(Objective().of(rows[4:])) and math.isnan(Objective(objective="bias").of(rows))


def test_optuna_finds_the_best_of_its_trials(cli):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    import yaml

    cli(
        "-m hydra/sweeper=optuna hydra.sweeper.n_trials=3 hydra.sweeper.n_jobs=1 solver=exact",
        "hydra.sweeper.sampler.seed=0",
        "ridge=interval(0.1,90)",
    )
    best = yaml.safe_load((cli.out / "launcher/optimization_results.yaml").read_text())
    assert best["best_value"] == load_results(cli.out).test_mse.min()


def test_tab_completion_installs_and_offers_groups_and_keys(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ddtorch"])
    assert run(["-sc", "install=bash"]) == 0
    assert capsys.readouterr().out.endswith("-F hydra_bash_completion ddtorch\n")
    for line, offered in {
        "ddtorch width=5 model=r": {"model=relu", "model=rff"},
        "ddtorch wid": {"width="},
        "ddtorch solver=cocoa solver.ro": {"solver.rounds="},
    }.items():
        monkeypatch.setenv("COMP_LINE", line)
        assert run(["-sc", "query=bash"]) == 0
        assert offered <= set(capsys.readouterr().out.split())
    assert "@hydra.main" in (ROOT / "train.py").read_text()  # the installed function looks for it


@pytest.mark.parametrize("flag", ["--help", "--hydra-help"])
def test_help_ends_quietly_when_its_reader_has_gone(flag):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, ROOT / "train.py", flag]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == "" and done.returncode in (0, 128 + signal.SIGPIPE)
