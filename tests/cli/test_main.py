import json
import re
import subprocess
import sys
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from processes import ROOT, finish, start, wait_for
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import ddtorch
from ddtorch import Experiment, load_results, sweep
from ddtorch.data import Digits
from ddtorch.models import RFF
from ddtorch.solvers import Exact
from ddtorch.views.summary import summarise


def scalars(folder, tag):
    events = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0})
    events.Reload()
    return {event.step: make_ndarray(event.tensor_proto).item() for event in events.Tensors(tag)}


def test_a_sweep_writes_one_table_figure_and_tensorboard_curve(cli):
    output = cli("solver=exact -m data.n=20 width=range(2,61,2) trials=3")
    rows = load_results(cli.out)
    on_disk = pd.read_csv(cli.out / "results.csv", engine="pyarrow")  # which keeps every digit
    assert list(on_disk) == list(rows) and len(rows) == 90
    assert np.array_equal(on_disk.test_mse, rows.test_mse) and np.array_equal(
        on_disk.theory_mse, rows.theory_mse
    )
    medians = rows.groupby("width").test_mse.median()
    assert scalars(cli.out / "tensorboard/curve", "risk_vs_width/test_mse") == pytest.approx(
        medians.to_dict(), rel=2**-23
    )
    assert 20 not in scalars(cli.out / "tensorboard/curve", "risk_vs_width/theory_mse_exact")
    assert (cli.out / "curve.png").read_bytes().startswith(b"\x89PNG")
    lines = [line.split()[:2] for line in output.splitlines()]
    assert (
        ["peak", "20"] in lines
        and ["widest", "60"] in lines
        and ["best", str(medians.idxmin())] in lines
    )
    assert lines[-1] == ["tensorboard", "--logdir"]
    config = yaml.safe_load((cli.out / "config.yaml").read_text())
    assert config["format_version"] == 3 and config["settings"]["data.noise_var"] == 0.1


def test_training_curves_reach_tensorboard(cli):
    cli("model=rff data.n=30 width=200")
    curve = scalars(cli.out / "tensorboard/training/width=200", "training/train_mse")
    assert list(curve) == list(range(1, len(curve) + 1))
    assert curve[len(curve)] == np.float32(load_results(cli.out).train_mse[0]) < 1e-20


def test_a_real_tensorboard_serves_the_curve_and_tiny_values(cli):
    cli("-m solver=exact width=10,20,30 data.signal=1e-50 data.noise_var=0")
    command = [sys.executable, "-m", "tensorboard.main", f"--logdir={cli.out}/tensorboard"]
    options = {"stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--host=127.0.0.1", "--port=0"], **options) as server:
        try:
            address = next(
                m[0] for line in server.stderr if (m := re.search(r"http://127\S+", line))
            )
            url = f"{address}data/plugin/timeseries/timeSeries?requests=" + quote(
                json.dumps([{"plugin": "scalars", "tag": "risk_vs_width/test_mse"}])
            )
            opener = build_opener(ProxyHandler({}))
            points = wait_for(lambda: json.load(opener.open(url))[0].get("runToSeries"), server)[
                "curve"
            ]
        finally:
            server.terminate()
    assert [point["step"] for point in points] == [10, 20, 30]
    assert all(0 < point["value"] < 1e-37 for point in points)


def test_the_basic_sweeper_and_python_give_the_same_rows(cli, tmp_path):
    line = "-m model=rff solver=exact data.n=30 width=log:10:90:3"
    cli(line)
    batched, cli.out = load_results(cli.out), tmp_path / "basic"
    cli(line, "hydra/sweeper=basic")
    direct = sweep(Experiment(model=RFF(), data=Digits(n=30), solver=Exact()), width="log:10:90:3")
    assert batched.width.tolist() == [10, 30, 90]
    for other in (load_results(cli.out), direct):
        assert other.point.tolist() == batched.point.tolist()
        assert_allclose(other.test_mse, batched.test_mse, rtol=1e-6)


def test_a_key_applies_to_the_solvers_and_models_that_have_it(cli):
    cli("-m solver=exact,cocoa solver.rounds=3 partitions=2,8 ridge=log:1:10:3")
    rows = load_results(cli.out)
    assert rows.groupby("solver").size().to_dict() == {"cocoa": 6, "exact": 3}
    assert_allclose(sorted(set(rows.ridge)), [1, 10**0.5, 10])
    cli("-m model=rff,forest solver=exact ridge=1 model.bandwidth=2 width=20 data.n=40")
    assert {"grow", "exact"} <= set(load_results(cli.out).query("n == 40").solver)


def test_the_users_own_class_works_through_target(cli):
    cli("-m model._target_=custom.Cosines model.stretch=1,2.5 data=wave solver=exact width=5")
    rows = load_results(cli.out)
    assert set(rows.model) == {"custom.Cosines"} and rows.test_mse.nunique() == 2


def test_two_keys_and_tasks_get_their_maps(cli):
    cli("-m solver=exact data.dim=30 data.n=10 width=5,10,30 ridge=0,1,10 tasks=3 plot.pdf=true")
    assert {"curve.pdf", "heatmap.png", "tasks.png", "tasks.csv"} <= {
        path.name for path in cli.out.iterdir()
    }
    matrix = (
        pd.read_csv(cli.out / "tasks.csv")
        .query("visit == 2")
        .groupby("point")[["test_mse", "theory_mse"]]
        .mean()
    )
    assert_allclose(
        matrix, load_results(cli.out).set_index("point").loc[matrix.index, list(matrix)]
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("width=-3", "width=-3 must be at least 1"),
        ("width=2.5", "whole number"),
        ("widht=5", "Did you mean width"),
        ("n=5", "Did you mean data.n"),
        ("model=rff model.bandwith=2", "Did you mean model.bandwidth"),
        ("solver.rounds=3", "solver=gd has no key solver.rounds"),
        ("model=rf", "Choose from"),
        ("-m seed=range(5,1)", "empty"),
        ("width=1,2", "add -m"),
        ("model=rff,relu", "-m"),
        ("-m width=log:0:10:3", "log:FIRST:LAST:COUNT"),
        ("model=rff data.n=5000", "1,297 training samples"),
        ("data=digits width=65", "64 inputs"),
        ("-m width=10,401", "400 inputs"),
        ("model=legendre data=digits", "one input"),
        ("ridge=-1", "at least 0"),
        ("ridge=nan", "finite"),
        ("model=rff ridge=optimal", "ridge=loo"),
        ("partitions=2", "solver=cocoa"),
        ("solver=cocoa partitions=[6,30]", "sums to 36"),
        ("solver=cocoa partitions=[0,400]", "empty block"),
        ("solver=cocoa partitions=401", "400 parameters"),
        ("solver=cocoa partitions=auto", "solver.nodes"),
        ("solver=cocoa solver.aggregation=1.5", "at most 1"),
        ("solver=cocoa solver.aggregation=0", "above 0"),
        ("solver=lmmse solver.prior=[1,2]", "400 variances"),
        ("model=mlp solver=exact", "cannot fit"),
        ("solver.optimizer=adam", "as torch does"),
        ("solver.optimizer=Adamm", "cannot be imported"),
        ("solver.leap=true solver.momentum=0.9", "solver.leap=false"),
        ("model._target_=custom.deep_net", "model.network._target_"),
        ("data=table", "data.path"),
        ("data.covariance=é(1)", "quote it twice"),
        ("plot.y=tset_mse", "plot.y"),
        ("plot.x=wdth", "plot.x"),
        ("model=rff solver=exact width=1000000000", "GB. Lower width"),
        ("model=mlp width=1000000000", "GB. Lower width"),
        ("data.n=100000000 data.dim=10000 width=10000", "GB. Lower data.n"),
        ("-m width=range(1,1000000000)", "limit is 1,000,000"),
        ("-m width=range(1,1001) seed=range(1000) ridge=range(1000)", "1,000,000,000 points"),
        ("trials=1000000000", "Lower trials"),
    ],
)
def test_bad_input_is_refused_in_two_lines_before_any_work(cli, line, message):
    error = cli(line, status=2)
    assert error.startswith("Error: ") and message in error and len(error.splitlines()) <= 2
    assert not cli.out.exists()


@pytest.mark.parametrize(
    "arguments", [["--help"], ["width=-1"], ["-m", "model=rff,mlp", "data.n=5000"]]
)
def test_help_and_refusals_import_nothing_slow(arguments):
    code = f"import sys; from ddtorch.cli.main import run; run({arguments}); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout.split()
    assert "ddtorch.experiment" in loaded and not {
        "torch",
        "pandas",
        "matplotlib",
        "sklearn",
    } & set(loaded)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_an_encoding_with_no_greek_still_prints(encoding, tmp_path):
    env = {"PYTHONIOENCODING": encoding}
    assert r"\u03bb in" in finish(start("--help", tmp_path, env, encoding=encoding))
    shown = finish(start("--cfg job", tmp_path / "λ", env, encoding=encoding))  # Hydra prints it
    assert r"\u03bb" in shown


def test_summaries_match_numpy_and_keep_infinities():
    values = np.random.default_rng(0).random(9)
    table = pd.DataFrame({"width": [1] * 9 + [2] * 3, "test_mse": [*values, 1, np.inf, np.inf]})
    finite, infinite = summarise(table).filter(like="test_mse").to_numpy()
    assert_allclose(
        finite,
        [values.mean(), values.std(ddof=1) / 3, *np.quantile(values, [0.5, 0.25, 0.75, 0.95])],
    )
    assert np.isinf(infinite).all()


def test_figures_mark_the_threshold_and_leave_a_gap_at_infinity():
    figure = ddtorch.plot(sweep(Experiment(solver=Exact()), width=range(90, 111)))
    lines = figure.axes[0].lines
    assert np.isnan(lines[0].get_ydata()).nonzero()[0].tolist() == [9, 10, 11]
    assert any(list(line.get_xdata()) == [100, 100] for line in lines)
    assert "theory (exact)" in [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert figure.axes[0].get_yscale() == "log"


def test_an_array_curve_can_be_plotted():
    A = np.random.default_rng(0).standard_normal((20, 31))
    curve = ddtorch.risk_curve(A[:10, 1:], A[:10, 0], A[10:, 1:], A[10:, 0])
    assert_allclose(ddtorch.plot(curve).axes[0].lines[0].get_ydata(), curve.test_mse)


@pytest.mark.parametrize(
    "line",
    [
        "model=rff solver=exact intercept=true",
        "model=relu",
        "model=linear data=digits solver=cocoa partitions=2",
        "model=frozen",
        "model=ntk width=8",
        "model=mlp model.dtype=float64 model.output_scale=2 solver.epochs=9",
        "model=forest width=100",
        "model=boosting width=90",
        "model=adaboost width=9",
    ],
)
def test_any_single_runs_model_loads_and_repeats_its_test_error(cli, line):
    from ddtorch.draws import Draws

    cli(line, "data.n=30", "data.n_test=50")
    inputs, targets = (
        part[0].numpy() for part in Digits(n=30, n_test=50).sample(Draws(0, (0,))).test
    )
    model, row = ddtorch.load_model(cli.out), load_results(cli.out).iloc[0]
    assert_allclose(((model.scores(inputs * 16) - targets) ** 2).sum(1).mean(), row.test_mse)
    assert (model.predict(inputs * 16) != targets.argmax(1)).mean() == row.test_error
