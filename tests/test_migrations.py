"""Folders that earlier releases wrote. Each NAME.txt lists the commands that made NAME/."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ddtorch
from ddtorch import load_results
from ddtorch.cli.main import run
from ddtorch.store.results import Store
from ddtorch.sweeps import views

STORED = Path(__file__).parent / "stored"
FIRST = STORED / "format_1_sweeps"
SAMPLES = sorted(commands.with_suffix("") for commands in STORED.glob("*_sweeps/*.txt"))
NUMBERS = ["train_mse", "test_mse", "test_error", "weight_norm", "loo_mse", "ridge_value"]


def run_all(sample, out, lines=slice(None)):
    """Run a sample's commands, without the figures, which take most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(sample.parent)
        patch.setattr(views, "write_views", lambda *arguments: None)
        for line in sample.with_suffix(".txt").read_text().splitlines()[lines]:
            assert run([*shlex.split(line), f"out={out}"]) == 0, line
    return load_results(out)


def contents(folder):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.iterdir()}


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    """What the commands give now."""
    return {
        name: run_all(sample, tmp_path_factory.mktemp(name))
        for name, sample in {sample.name: sample for sample in reversed(SAMPLES)}.items()
    }


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_stored_row_and_curve_opens(sample):
    store = Store(sample)
    for name, table in (("results", store.results()), ("history", store.history())):
        written = load_results(sample / f"{name}.csv")
        keys = [key for key in ("point", "trial", "visit", "step") if key in table]
        both = written.merge(table, on=keys, suffixes=("", " read"), validate="1:1")
        assert len(both) == len(written) == len(table)
        for column in written.select_dtypes(float).columns.intersection(table.columns):
            assert_allclose(both[f"{column} read"].astype(float), both[column], rtol=0)


def test_stored_models_predict_what_they_did():
    expected = json.loads((FIRST / "predictions.json").read_text())
    assert len(expected) == 10
    for point, scores in expected.items():
        model = ddtorch.load_model(FIRST / "models/models" / f"{point}.pt")
        inputs = np.linspace(-0.9, 0.9, 3 * model.inputs).reshape(3, -1)
        assert_allclose(model.scores(inputs), scores, rtol=1e-9, atol=1e-12)


def test_the_same_id_means_the_same_numbers(today):
    """This fails if a default behind `null`, or any arithmetic, changes a point's numbers.

    If that is meant, add an entry to `ddtorch/ids/corrections.py`, and a sample of the new numbers.
    """
    stored = pd.concat(
        rows[~rows.point.isin(Store(sample).outdated())]
        for sample in SAMPLES
        for rows in [load_results(sample)]
    )
    fresh = pd.concat(today.values())
    both = fresh.merge(stored, on=["point", "trial"], suffixes=("", " then"))
    for name in NUMBERS:
        assert_allclose(both[name], both[f"{name} then"], rtol=1e-6, atol=1e-9, err_msg=name)
    assert set(both.point) == set(fresh.point), "these ids need a sample of today's format"


@pytest.mark.parametrize("name", ["linear", "models"])
def test_correct_rows_count_as_done(name, today, tmp_path):
    finished, rows = Store(FIRST / name).finished(), today[name]
    rows = rows[~rows.point.isin(load_results(STORED / "format_3_sweeps/stopped").point)]
    assert {(point, trial) for point in finished for trial in finished[point]} == set(
        zip(rows.point, rows.trial, strict=True)
    )
    out = shutil.copytree(FIRST / name, tmp_path / name)
    before = contents(out / "parts")
    run_all(FIRST / name, out, slice(-1, None))
    after = contents(out / "parts")
    assert {name: after[name] for name in after if name.endswith(".npz")} == before


def test_a_rerun_replaces_corrected_rows(today, tmp_path, cli):
    cli.out = shutil.copytree(FIRST / "corrected", tmp_path / "corrected")
    old, before = load_results(cli.out), contents(cli.out / "parts")
    # Whether a table's rows were right shows only once the table is read.
    assert len(old) == 20 and Store(cli.out).outdated() == set(old.point[old.data != "table"])
    rows, fresh = run_all(FIRST / "corrected", cli.out), today["corrected"]
    pd.testing.assert_frame_equal(rows, fresh)
    assert len(rows) == len(pd.read_csv(cli.out / "results.csv")) == 20
    assert set(Store(cli.out).history().point) <= set(fresh.point)
    assert not Store(cli.out).outdated()
    assert before.items() <= contents(cli.out / "parts").items()


@pytest.mark.parametrize(("age", "rows"), [(-60, [15]), (60, [10, 15])])
def test_a_misread_table_is_replaced_but_a_changed_one_is_not(tmp_path, age, rows):
    """Format 1 took the sixth row of this file, which has no header, for the names."""
    copy = shutil.copytree(STORED / "format_1_misread", tmp_path / "copy")
    written = (copy / "run/config.yaml").stat().st_mtime
    os.utime(copy / "bare.csv", (written + age, written + age))
    assert sorted(run_all(copy / "run", copy / "run").n) == rows


def test_rows_of_a_users_class_that_was_known_by_name_are_replaced(tmp_path):
    copy = shutil.copytree(STORED / "format_1_own", tmp_path / "copy")
    old, new = load_results(copy / "run"), run_all(copy / "run", copy / "run")
    assert len(old) == len(new) == 2 and not set(old.point) & set(new.point)
    assert_allclose(new.test_mse, old.test_mse)


def test_old_rows_have_the_keys_that_were_added_since():
    rows = load_results(FIRST / "linear")
    assert set(rows["model.loss"]) == {"squared"} and set(rows.ensemble) == {1}


def test_the_report_counts_the_rows_that_await_a_rerun(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(views, "write_views", lambda *arguments: None)
    cli.out = shutil.copytree(FIRST / "corrected", tmp_path / "corrected")
    assert "18 other points" in cli("solver=exact width=3")


@pytest.mark.parametrize("name", ["heatmap.png", "curve.pdf", "summary.csv", "model.pt"])
def test_a_users_file_in_an_old_folder_is_not_taken_for_ours(cli, tmp_path, name):
    cli.out = shutil.copytree(FIRST / "linear", tmp_path / "linear")
    (cli.out / name).write_text("mine")
    assert name in cli("solver=exact plot.pdf=true", status=2)
    assert (cli.out / name).read_text() == "mine"
