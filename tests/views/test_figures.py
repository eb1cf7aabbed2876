"""Figures show what the rows show, and follow the user's style."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image

from ddtorch import Experiment, InputError, plot, sweep
from ddtorch.data import Gaussian
from ddtorch.plot_settings import Plot
from ddtorch.solvers import Exact
from ddtorch.sweeps.work import Worker
from ddtorch.views import figures, style
from ddtorch.views.curves import Curves, Label
from ddtorch.views.redraw import redraw
from ddtorch.views.runs import Run
from ddtorch.views.summary import summarise
from ddtorch.views.thresholds import COUNTED, MEASURED

N, SIGNAL, NOISE = 40, 5, 1
WIDTHS = [4, 16, 32, 36, 44, 48, 80, 200]  # none at the pole
ISOTROPIC = Experiment(
    data=Gaussian(n=N, dim=None, signal=SIGNAL, noise_var=NOISE), solver=Exact(), trials=3
)


def legend(figure):
    legends = [*figure.legends, *(axes.get_legend() for axes in figure.axes)]
    return [text.get_text() for each in legends if each for text in each.get_texts()]


def line(axes, label):
    (found,) = (each for each in axes.lines if each.get_label() == label)
    return np.array(found.get_data(), float)


def rendered(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return figure


def table(widths=(10, 20, 40), risks=(0.9, 4.0, 0.6), **columns):
    return pd.DataFrame({"width": widths, "test_mse": risks, **columns})


@pytest.fixture(scope="module")
def isotropic(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "isotropic"
    return out, sweep(ISOTROPIC, width=WIDTHS, out=str(out))


@pytest.fixture(scope="module")
def history():
    """Five nets under cross-entropy, whose training error is first zero at width 8."""
    ends = {2: (0.4, 0.3), 4: (0.2, 0.1), 8: (0.35, 0), 16: (0.25, 0), 32: (0.1, 0)}
    rows = [
        {
            **{"model": "cnn", "solver": "sgd", "model.loss": "cross_entropy", "width": width},
            **{"params": 100 * width, "threshold": 1600, "point": f"p{width}", "trial": trial},
            **{"visit": 0, "step": 5 * time, "time": time, "train_error": train if time > 1 else 1},
            "test_error": {1: 0.9, 10: 0.6 / width + 0.05, 100: test}[time] + 0.01 * trial,
            **{"train_loss": 1 / time + 3 * train, "test_loss": 1 + test},
        }
        for width, (test, train) in ends.items()
        for trial in range(3)
        for time in (1, 10, 100)
    ]
    return pd.DataFrame(rows)


def test_a_folders_theory_has_its_own_grid_and_breaks_at_the_pole(isotropic):
    width, risk = line(plot(isotropic[0]).axes[0], "theory (exact)")
    with np.errstate(divide="ignore"):
        below = NOISE + NOISE * width / (N - width - 1)
        above = NOISE + SIGNAL * (1 - N / width) + NOISE * N / (width - N - 1)
    assert_allclose(risk, np.select([width < N - 1, width > N + 1], [below, above], np.nan))
    assert {38, 39, 40, 41, 42} < set(width) and len(width) > 3 * len(WIDTHS)
    assert (np.diff(width) > 0).all()


def test_a_tables_theory_breaks_at_the_pole_unless_it_is_penalised(isotropic):
    _, risk = line(plot(isotropic[1]).axes[0], "theory (exact)")
    assert np.flatnonzero(np.isnan(risk)).tolist() == [4]
    _, risk = line(plot(sweep(ISOTROPIC, width=WIDTHS, ridge=1)).axes[0], "theory (asymptotic)")
    assert np.isfinite(risk).all()


def test_theory_between_points_keeps_the_level_of_all_the_trials(tmp_path):
    drawn = Experiment(data=Gaussian(n=30, dim=60, prior=0.1), solver=Exact(), trials=40)
    sweep(drawn, width=[2, 10, 20, 25, 36, 45, 60], out=str(tmp_path))
    between = pd.read_csv(tmp_path / "theory.csv").set_index("value").theory_mse
    direct = sweep(drawn, width=between.index.astype(int).tolist()).groupby("width").theory_mse
    assert len(between) > 10
    assert_allclose(between, direct.mean(), rtol=0.1)


def test_the_legend_lists_what_is_drawn_and_all_of_it(isotropic):
    stopped = table(theory_mse=[np.nan, np.nan, np.inf], theory_kind=["", "", "exact"])
    stopped = stopped.assign(matched_ridge_mse=[1, 3, 0.7], kernel_mse=np.inf, train_mse=0.5)
    partial = pd.concat([table(theory_mse=[np.nan, np.nan, 0.7], trial=t) for t in range(2)])
    assert legend(plot(stopped)) == ["test", "train", "matched ridge"]
    assert {"theory", "medians", "means of 2 trials"} < set(legend(plot(partial)))
    assert not legend(plot(table(train_mse=1e-30)))  # it would lie far below the axis
    for figure in (plot(stopped), plot(partial), plot(isotropic[0], y="test_mse")):
        (axes,) = figure.axes
        drawn = {each.get_label().lstrip("_") for each in (*axes.lines, *axes.collections)}
        assert drawn == {words for words in legend(figure) if not words.startswith("means")}
        assert all(np.isfinite(each.get_ydata()).any() for each in axes.lines)


def test_concatenated_runs_are_separate_curves():
    quiet, noisy = (
        sweep(Experiment(data=Gaussian(n=20, noise_var=noise), solver=Exact()), width=widths)
        for noise, widths in ((0.1, [2, 6, 10]), (1, [4, 8, 12]))
    )
    axes = plot(pd.concat([quiet, noisy])).axes[0]
    assert_allclose(line(axes, "noise_var=0.1"), [quiet.width, quiet.test_mse])
    assert_allclose(line(axes, "noise_var=1"), [noisy.width, noisy.test_mse])


@settings(max_examples=25)
@given(st.lists(st.sets(st.integers(1, 30), min_size=5), min_size=2, max_size=3))
def test_a_curve_never_mixes_two_values_of_a_setting(sweeps):
    runs = [table(sorted(widths), 1.0, seed=seed) for seed, widths in enumerate(sweeps)]
    curves = Curves.of(summarise(pd.concat(runs)))
    assert [set(rows.width) for _, rows in curves] == sweeps


def test_a_key_that_follows_the_axis_names_no_curve():
    assert len(Curves.of(summarise(table(**{"data.n": [20, 40, 80]})))) == 1


def test_the_users_own_columns_are_axes_and_names(isotropic):
    rows = isotropic[1].assign(gamma=lambda rows: rows.params / rows.n, lost=-1.0)
    axes = plot(rows, x="gamma").axes[0]
    assert axes.get_xlabel() == "gamma"
    assert_allclose(line(axes, "test")[0], np.array(WIDTHS) / N)
    assert_allclose(line(axes, COUNTED)[0], 1)
    assert plot(rows, y="lost").axes[0].get_yscale() == "linear"
    methods = pd.concat([table(method="ours"), table(risks=[1, 2, 3], method="theirs")])
    assert legend(plot(methods)) == ["method=ours", "method=theirs"]
    assert_allclose(line(plot(table().set_index("width")).axes[0], "test")[0], [10, 20, 40])


def test_a_size_is_drawn_along_the_key_that_changes_it():
    rows = pd.DataFrame(
        {"width": w, "data.n": n, "n": n, "test_mse": w / n} for w in range(1, 7) for n in (8, 9)
    )
    assert_allclose(line(plot(rows, x="n").axes[0], "width=3"), [[8, 9], [3 / 8, 3 / 9]])


def test_training_curves_are_drawn_against_time(history, tmp_path):
    history.to_csv(tmp_path / "history.csv", index=False)
    for figure in (plot(tmp_path / "history.csv", x="time"), plot(history)):
        assert [axes.get_xlabel() for axes in figure.axes] == ["epochs", "epochs"]
        assert_allclose(line(figure.axes[0], "width=4"), [[1, 10, 100], [0.91, 0.21, 0.21]])
    predicted = history.query("width == 4").assign(test_mse=2.0, theory_mse=lambda h: 3 / h.time)
    assert_allclose(line(plot(predicted, y="test_mse").axes[0], "theory")[1], [3, 0.3, 0.03])


def test_cross_entropy_gets_the_measured_threshold(history):
    ends = history.query("time == 100").drop(columns=["visit", "step", "time"])
    figure = plot(ends.assign(theory_error=0.3))
    assert_allclose(line(figure.axes[0], "theory")[1], 0.3)
    assert [axes.get_ylabel() for axes in figure.axes] == ["share misclassified", "loss"]
    assert line(figure.axes[0], MEASURED)[0, 0] == 8 and COUNTED not in legend(figure)
    assert line(plot(ends, x="params").axes[0], MEASURED)[0, 0] == 800
    assert not {MEASURED, COUNTED} & set(legend(plot(ends.assign(train_error=0.01))))
    assert line(plot(ends.assign(**{"model.loss": "squared"})).axes[0], COUNTED)[0, 0] == 16


def test_one_run_gives_the_heat_map_and_its_cuts(history):
    medians = history.query("trial == 1").pivot(index="time", columns="width")
    for score in (None, "train_loss"):
        axes = plot(history, kind="heatmap", y=score).axes[0]
        assert_allclose(axes.collections[0].get_array(), medians[score or "test_error"])
        assert line(axes, MEASURED)[0, 0] == 8
    axes = plot(history, kind="model_wise").axes[0]
    assert_allclose(line(axes, "at the end")[1], medians.test_error.loc[100])
    assert_allclose(line(axes, "best by test (oracle)")[1], medians.test_error.min())
    axes = plot(history, kind="epoch_wise").axes[0]
    assert_allclose(line(axes, "width=8")[1], medians.test_error[8])


def test_an_ended_run_keeps_its_last_value_and_a_diverged_one_is_blank(history):
    ended = history.query("not (width == 32 and time == 100)").copy()
    ended.loc[(ended.width == 2) & (ended.time == 100), "test_error"] = np.nan
    cells = plot(ended, kind="heatmap").axes[0].collections[0].get_array()
    assert cells[2, 4] == cells[1, 4] and np.argwhere(cells.mask).tolist() == [[2, 0]]


def test_risk_against_effective_parameters_folds_back():
    counts = {"effective_params": [10, 20, 20], "effective_params_test": [18, 90, 12]}
    rows = table(params=[10, 20, 40], threshold=20, **counts)
    drawn = figures.effective_figure(Curves.of(summarise(rows, scores=[*counts])), Plot())
    for axes in (drawn.axes[2], plot(rows, x="effective_params_test").axes[0]):
        assert_allclose(line(axes, "test"), [[18, 90, 12], rows.test_mse])
        assert_allclose(line(axes, "filled: past the threshold")[1], [np.nan, 4, 0.6])


def test_the_chosen_point_is_starred_and_stays_readable():
    curves = Curves.of(summarise(table(risks=[0.9, 1e9, 0.6], point=["a", "b", "c"])))
    (axes,) = figures.curve_figure(curves, pd.DataFrame(), Plot(chosen="c")).axes
    assert_allclose(line(axes, "chosen"), [[40], [0.6]])
    assert axes.get_ylim()[1] == pytest.approx(600)
    (axes,) = figures.curve_figure(curves, pd.DataFrame(), Plot(chosen="gone", ylim=(0, 2))).axes
    assert axes.get_ylim() == (0, 2) and len(axes.lines) == 1


def test_a_kernel_is_a_level_among_widths_and_a_curve_over_samples():
    kernel = table([np.nan], [0.5], model="kernel", params=np.nan, threshold=30)
    axes = plot(pd.concat([table(model="rff"), kernel])).axes[0]
    assert_allclose(line(axes, "model=kernel"), [[0, 1], [0.5, 0.5]])
    assert axes.get_xlim()[0] > 5
    sizes = [10, 20, 40]
    curve = table(np.nan, model="kernel", params=np.nan, threshold=20, **{"data.n": sizes})
    assert [each.get_label() for each in plot(curve).axes[0].lines] == ["test"]


def test_several_runs_are_named_by_label_setting_or_folder(isotropic):
    out, rows = isotropic
    assert legend(plot({"$a$": table(), "b": table()})) == ["$a$", "b"]
    assert legend(plot([table(ridge=0), table(ridge=1)])) == ["ridge=0", "ridge=1"]
    assert legend(plot([table(), table()])) == ["run 1", "run 2"]
    assert legend(plot([out, rows]))[:2] == ["isotropic", "run"]
    assert len(plot([out, table()]).axes[0].lines) >= 3


def test_many_curves_are_named_by_a_colour_bar():
    figure = rendered(plot(pd.concat([table(ridge=r) for r in range(30)]), x="width"))
    assert figure.axes[-1].get_ylabel() == "ridge"
    assert [tick.get_text() for tick in figure.axes[-1].get_yticklabels()][::6] == ["0", "29"]


@pytest.mark.filterwarnings("error")
def test_a_legend_of_many_long_names_stays_inside_the_figure():
    runs = [table(**{"data.target": f"{index} " + 20 * "long "}) for index in range(40)]
    figure = rendered(plot(pd.concat(runs), x="width"))
    (box,) = figure.legends
    assert box.get_title().get_text().endswith("of 40 curves")
    assert (figure.bbox.min <= box.get_window_extent().min).all()
    assert (box.get_window_extent().max <= figure.bbox.max).all()


def test_the_users_axes_gather_several_calls():
    figure = Figure()
    left, right = figure.subplots(1, 2)
    left.plot([10, 40], [1, 1], label="mine")
    assert plot({"a": table()}, ax=left, title="$p$") is figure
    plot({"b": table(risks=[50, 60, 70])}, ax=left)
    assert legend(rendered(figure)) == ["mine", "a", "b"] and not right.lines
    assert left.lines[1].get_color() != left.lines[2].get_color()
    assert left.get_ylim()[0] < 0.6 and left.get_ylim()[1] > 70 and left.get_title() == "$p$"


def test_the_users_style_and_sizes_are_respected(isotropic, tmp_path):
    theirs = {"font.size": 7, "font.family": "serif", "figure.figsize": (3.3, 3)}
    theirs |= {"savefig.dpi": 40, "axes.prop_cycle": mpl.cycler(color=["#112233", "#445566"])}
    with mpl.rc_context(theirs):
        before = dict(mpl.rcParams)
        figure = plot({"a": isotropic[0], "b": table()}, tmp_path / "a.png", y="test_mse")
        assert dict(mpl.rcParams) == before
    label = figure.axes[0].xaxis.label
    assert (label.get_fontsize(), label.get_fontfamily()) == (7, ["serif"])
    assert {to_hex(each.get_color()) for each in figure.axes[0].lines} == {"#112233", "#445566"}
    assert Image.open(tmp_path / "a.png").size == (132, 120)
    assert figure.axes[0].get_position().width > 0.7  # the legend has gone underneath


def test_only_the_users_own_words_are_mathematics():
    names = pd.concat([table(**{"data.target": name}) for name in ("$x^2$", r"$\bad{$")])
    figure = rendered(plot(names.assign(**{"$y$": [1, 2, 3] * 2}), x="$y$", title=r"$\gamma$"))
    texts = [*figure.axes[0].get_legend().get_texts(), figure.axes[0].xaxis.label]
    assert [text.get_parse_math() for text in texts] == [False] * 3
    assert figure.texts[0].get_parse_math()
    figure.axes[0].legend()  # the user's own legend is safe too
    rendered(figure)
    assert legend(rendered(plot({r"$\lambda$": names})))[0] == r"$\lambda$, target=\$x^2\$"
    assert not rendered(plot(table(), title=r"$\bad{$")).texts[0].get_parse_math()
    axes = figures.curve_figure(Run(names).curves(Plot()), pd.DataFrame(), Plot(xlabel="$p$")).axes
    assert axes[0].xaxis.label.get_text() == "$p$" and axes[0].xaxis.label.get_parse_math()
    with mpl.rc_context({"text.usetex": True}):
        text = Figure().text(0, 0, "")
        style.write(text, Label(r"\input{secret}"))
    assert not text.get_usetex()


@pytest.mark.parametrize(
    ("results", "options", "cause"),
    [
        (table(), {"x": "gamma"}, "plot.x=gamma"),
        (table(), {"x": "params"}, "no column params"),
        (table(), {"x": "time"}, "no training curves"),
        (table(), {"y": "test_error"}, "no values of test_error"),
        (table(note="text"), {"y": "note"}, "must hold numbers"),
        (table(), {"kind": "heatmap"}, "needs training curves"),
        (table(), {"kind": "pie"}, "kind=pie"),
        (table(), {"ax": "left"}, "matplotlib axes"),
        (table(), {"path": "results.csv"}, "figure format"),
        (table().iloc[:0], {}, "no results"),
        ([], {}, "no results"),
        ([3], {}, "must be a folder"),
    ],
)
def test_bad_input_names_its_cause(results, options, cause):
    with pytest.raises(InputError, match=cause):
        plot(results, **options)


def test_a_redraw_fits_nothing_and_changes_only_figures(isotropic, tmp_path, monkeypatch):
    out = isotropic[0]
    monkeypatch.setattr(Worker, "fit", None)
    before = {path: path.read_bytes() for path in out.glob("*.*")}
    assert redraw([out], {"y": "weight_norm", "size": [2, 2]}) == [out / "curve.png"]
    assert [path.name for path in out.glob("*.*") if path.read_bytes() != before[path]] == [
        "curve.png"
    ]
    changes = {"labels": ["a", "b"], "y": "test_mse", "style": "ggplot"}
    assert redraw([out, out], changes, tmp_path / "a.svg") == [tmp_path / "a.svg"]
    (tmp_path / "comparison.png").write_text("theirs")
    for changes, cause in (
        ({"y": "test_mse"}, "comparison.png"),
        ({"tilte": "a"}, "plot.title"),
        ({"labels": ["a"]}, "plot.labels"),
        ({"style": "nowhere"}, "plot.style"),
    ):
        with pytest.raises(InputError, match=cause):
            redraw([out, out], changes, tmp_path)
    assert (tmp_path / "comparison.png").read_text() == "theirs"


def test_a_redraw_starts_from_the_sweeps_own_settings(tmp_path):
    small = Experiment(
        solver=Exact(), plot=Plot(size=(3, 2), y="test_mse", pdf=True), out=str(tmp_path)
    )
    sweep(small, width=[10, 20])
    drawn = (tmp_path / "curve.png").read_bytes()
    # A PDF that is there is kept in step with its PNG, and never lost.
    assert [path.name for path in redraw([tmp_path], {"pdf": False})] == ["curve.png", "curve.pdf"]
    assert (tmp_path / "curve.png").read_bytes() == drawn
    assert len(Run.of(tmp_path).theory)
