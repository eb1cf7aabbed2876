"""The closing report and TensorBoard say what the rows show, and no more."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from ddtorch.views import events, report
from ddtorch.views.curves import Curves
from ddtorch.views.recommendation import sweep_choice
from ddtorch.views.summary import summarise


def rows(risks, **columns):
    widths = [10 * (1 + position) for position in range(len(risks))]
    table = {"width": widths, "test_mse": risks, "status": "ok", "trial": 0} | columns
    table = pd.DataFrame(table)
    return table.assign(point=table.width.astype(str))


def said(table):
    return report.table(Curves.of(summarise(table)))


def listed(table):
    lines = map(str.split, said(table).splitlines()[1:])
    return {words[0]: words[1] for words in lines if words[0] in ("best", "peak", "widest")}


@pytest.mark.parametrize(
    "risks",
    [
        [1.0, 0.8, 0.816, 0.7, 0.6],  # a bump of 2%
        [0.5, 0.6, 0.7, 0.8, 0.9],
        [0.9, 0.8, 0.7, 0.6, 0.5],
        [1.0, 0.8, np.inf, 0.7, 0.6, 0.5],  # a run that diverged
        [1.0, 1e-30, 1e-27, 1e-31, 1e-30],  # rounding
    ],
)
def test_no_peak_is_named_where_there_is_none(risks):
    assert "peak" not in listed(rows(risks))
    assert "test_mse shows no peak over width." in said(rows(risks))


def test_a_peak_is_named_even_below_the_first_point():
    assert listed(rows([5, 1, 2, 1.5, 0.5])) == {"best": "50", "peak": "30", "widest": "50"}


def test_a_bump_on_a_curve_that_ends_before_the_threshold_is_not_the_peak():
    table = rows([5, 1, 2, 1.5, 0.5], params=[11, 21, 31, 41, 51], model="rff", ridge=0.0)
    early, crossing = table.assign(threshold=2239), table.assign(threshold=30)
    ending = "The curve ends before the peak, at 51 parameters; the threshold is 2,239."
    assert "peak" not in listed(early) and ending in said(early)
    assert listed(crossing)["peak"] == "30" and "ends before" not in said(crossing)
    early, crossing = (summarise(each.assign(loo_mse=1.0)) for each in (early, crossing))
    assert sweep_choice(early.iloc[-1], early).splitlines()[2:] == [ending]
    assert "The peak is test_mse 2, " in sweep_choice(crossing.iloc[-1], crossing)


def test_rows_without_theory_are_named_with_their_reason():
    table = rows([1, 2, 3, 4], ridge=0.0, theory_gap=["", "uneven", "uneven", np.nan])
    assert report.troubles(table)[0] == "2 of 4 rows have no prediction (width=20,30): uneven."
    assert report.troubles(table.assign(theory_gap="")) == []


def test_the_report_judges_by_the_score_that_is_drawn():
    table = rows([5, 4, 3, 2, 1], test_error=[0.5, 0.4, 0.6, 0.3, 0.35])
    text = report.table(Curves.of(summarise(table)), ["train_mse", "test_error"])
    assert [line.split()[:2] for line in text.splitlines()[1:3]] == [["best", "40"], ["peak", "30"]]


def test_a_bump_within_the_scatter_of_the_trials_is_no_peak():
    trials = [rows([2, 1, bump, 1, 0.9], trial=t) for t, bump in enumerate([0.5, 1.2, 2])]
    assert "peak" not in listed(pd.concat(trials))


@given(st.lists(st.integers(1, 40), max_size=9))
def test_the_peak_is_that_of_a_direct_search(values):
    standing = [
        at
        for at in range(1, len(values) - 1)
        if values[at] >= max(values[at - 1], values[at + 1])
        and 100 * values[at] > 105 * max(min(values[:at]), min(values[at + 1 :]))
    ]
    assert report.peak(values) == max(standing, key=values.__getitem__, default=None)


def test_cross_entropy_is_judged_by_its_error_and_names_the_measured_threshold():
    errors = {"test_error": [0.5, 0.4, 0.5, 0.45, 0.3], "model.loss": "cross_entropy"}
    table = rows([1, 2, 3, 4, 5], train_error=[0.4, 0.2, 0.01, 0, 0], **errors)
    assert listed(table) == {"best": "50", "peak": "30", "widest": "50"}
    assert "Training error first reaches zero at width=40" in said(table)
    assert "never reaches zero; its lowest is 2%" in said(table.assign(train_error=0.02))


def test_a_run_that_was_told_to_stop_is_no_trouble():
    table = rows([1, 2, 3], status=["stopped", "stopped", "not_converged"])
    assert report.troubles(table) == ["1 of 3 rows have status not_converged."]
    shown = [line.split()[-1] for line in said(table).splitlines()[1:]]
    assert shown == ["stopped", "stopped", "0/1"]


def test_a_lost_rank_is_reported():
    table = rows([1, 2, 3, 4], params=[10, 20, 30, 40], threshold=25, rank=[10, np.nan, 25, 25])
    assert report.troubles(table) == []
    (line,) = report.troubles(table.assign(rank=[10, 19, 21, np.nan]))
    assert line.startswith("2 of 4 rows have a rank below") and "21 of 25 at width=30" in line


class Board:
    """What `tensorboard --load_fast=false` keeps in memory while it watches a folder."""

    def __init__(self, folder):
        self.folder, self.reader = folder, EventMultiplexer(tensor_size_guidance={"scalars": 0})
        Image.new("RGB", (4, 3)).save(folder / "curve.png")

    def write(self, table):
        curves = Curves.of(summarise(table))
        events.write_all(self.folder, curves, pd.DataFrame(), self.folder / "curve.png")
        return self.reload()

    def reload(self):
        self.reader.AddRunsFromDirectory(str(self.folder)).Reload()
        return self

    def steps(self):
        return [event.step for event in self.reader.Tensors("curve", "risk_vs_width/test_mse")]


def test_tensorboard_opens_on_the_figure_and_the_risk(tmp_path):
    table = rows([1, 9, 2], ridge_value=0.0, loo_mse=[2, 8, 3], train_mse=[1, 0, 0])
    reader = Board(tmp_path).write(table).reader
    assert [*reader.PluginRunToTagToContent("images")["curve"]] == ["risk_vs_width/curve.png"]
    assert sorted(reader.PluginRunToTagToContent("scalars")["curve"]) == [
        "risk_vs_width/test_mse",
        "risk_vs_width/train_mse",
        "scores_vs_width/loo_mse",
        "summary/best_test_mse",
        "summary/peak_test_mse",
    ]


def test_a_running_tensorboard_follows_a_sweep_that_is_widened(tmp_path):
    board = Board(tmp_path)
    assert board.write(rows([1, 2], width=[20, 40])).steps() == [20, 40]
    assert board.write(rows([1, 2, 3, 4])).steps() == [10, 20, 30, 40]
    for count in (5, 6):  # two commands end between two of the server's reloads
        Board(tmp_path).write(rows(range(1, count + 1)))
    assert board.reload().steps() == Board(tmp_path).reload().steps() == [10, 20, 30, 40, 50, 60]
    both = pd.concat(
        [rows([1, 2, 3], ridge=r).assign(point=lambda t, r=r: t.point + r) for r in "01"]
    )
    assert set(board.write(both).reader.Runs()) == {"ridge=0", "ridge=1"}
