"""The search behind `experiment=table` and `RidgeWidthCV`, against slow references and peers."""

import os
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge, RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ddtorch
from ddtorch import Experiment, RidgeWidthCV, sweep
from ddtorch.data import Table, Wave
from ddtorch.models import RFF, ReLU
from ddtorch.search.choice import Family, Search
from ddtorch.search.penalties import PenaltyPath
from ddtorch.solvers import Exact

LINEAR = Family("linear", lambda x, width, _: x[:, :width], [3])


def slow_fit(A, y, ridge):
    means, width = A.mean(0), A.shape[1]
    stacked = np.vstack([A - means, np.sqrt(ridge) * np.eye(width)])
    weights = np.linalg.pinv(stacked, 1e-10)[:, : len(A)] @ (y - y.mean(0))
    return weights, y.mean(0) - means @ weights


@settings(max_examples=40)
@given(
    st.integers(4, 12),
    st.integers(1, 16),
    st.sampled_from([[0, 0.5], [1e-3, 30]]),
    st.sampled_from(["plain", "lone row", "twin rows", "twin columns"]),
)
def test_a_path_equals_refitting_without_each_row(rows, width, ridges, oddity):
    rng = np.random.default_rng([rows, width])
    A, y = rng.standard_normal((rows, width)) + 3, rng.standard_normal((rows, 2))
    if oddity == "lone row":
        A[:, 0] = np.arange(rows) == 0
    A[1] = A[2] if oddity == "twin rows" else A[1]
    A[:, -1] = A[:, 0] if oddity == "twin columns" else A[:, -1]
    path = PenaltyPath(torch.tensor(A), torch.tensor(y), ridges)
    losses = path.losses()
    for j, ridge in enumerate(ridges):
        weights, intercept = slow_fit(A, y, ridge)
        assert_allclose(np.vstack(path.fit(j)), np.vstack([weights, intercept]), atol=1e-7)
        assert_allclose(losses.weight_norm[j], np.linalg.norm(weights))
        train = ((A @ weights + intercept - y) ** 2).sum(1).mean()
        assert_allclose(losses.train_mse[j], train, atol=1e-12)
        fits = [slow_fit(np.delete(A, i, 0), np.delete(y, i, 0), ridge) for i in range(rows)]
        left_out = np.array([A[i] @ w + b for i, (w, b) in enumerate(fits)])
        assert_allclose(losses.squared[:, j], ((left_out - y) ** 2).sum(1), rtol=1e-6)
        assert_array_equal(losses.wrong[:, j], left_out.argmax(1) != y.argmax(1))


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_penalties_follow_the_features_wherever_the_best_lies(unit):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 3))
    y = x.sum(1) + 3 * rng.standard_normal(40)
    best = Search(torch.tensor(x * unit), torch.tensor(y[:, None])).choose([LINEAR]).best
    peer = RidgeCV(np.logspace(-3, 5, 200)).fit(x, y)
    assert best.ridge / unit**2 == pytest.approx(peer.alpha_, rel=0.5)
    assert best.loo_mse == pytest.approx(-peer.best_score_, rel=0.01)


def test_one_outlier_does_not_hide_a_gain_on_all_the_other_rows():
    rng = np.random.default_rng(0)
    x = np.append(rng.standard_normal(200), 0.5)[:, None]
    y = np.append(x[:200] ** 2, 150)[:, None]
    square = Family("square", lambda x, *_: x**2, [1])
    choice = Search(torch.tensor(x), torch.tensor(y), ridges=[1e-6]).choose([LINEAR, square])
    gain = choice.finalists[0].squared - choice.finalists[1].squared
    assert 0 < gain.mean() < gain.std() / len(gain) ** 0.5 and choice.best.family is square


def test_classes_are_judged_by_their_mistakes():
    """One input separates the classes but has a long tail; the other is close and often wrong."""
    rng = np.random.default_rng(0)
    sign = np.repeat([-1.0, 1.0], 100)
    tail = np.tile([*[1.0] * 95, *[30.0] * 5], 2)
    x = np.column_stack([sign * np.where(rng.random(200) < 0.1, -1, 1), sign * tail])
    families = [Family(str(j), lambda x, *_, j=j: x[:, [j]], [1]) for j in (0, 1)]
    inputs, one_hot = torch.tensor(x), torch.tensor(sign[:, None] == [-1, 1]).double()
    chosen = [Search(inputs, one_hot, c).choose(families).best.family.name for c in (False, True)]
    assert chosen == ["0", "1"]


def test_the_bandwidth_goes_past_the_coarse_grid():
    x = np.random.default_rng(0).uniform(-1, 1, (300, 1))
    fitted = RidgeWidthCV("rff", [100]).fit(x[:200], np.sin(40 * x[:200, 0]))
    assert fitted.model_.bandwidth < 0.3 and fitted.score(x[200:], np.sin(40 * x[200:, 0])) > 0.99


def test_many_rows_are_searched_in_part_and_widened_only_while_it_pays(monkeypatch):
    for name, rows in {"_FEW_ROWS": 20, "_COARSE_ROWS": 50, "_REFINING_ROWS": 100}.items():
        monkeypatch.setattr(f"ddtorch.search.choice.{name}", rows)
    x = np.linspace(-3, 3, 300)[:, None]
    y = np.sin(x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 300)
    fitted = RidgeWidthCV("rff").fit(x, y)
    assert fitted.loo_mse_ == pytest.approx(0.01, rel=0.15)
    assert fitted.width_ == 1500  # and not the 3,000 that it may take


def test_any_kind_of_integer_is_the_same_seed():
    x = np.random.default_rng(0).standard_normal((30, 2))
    first, second, other = (
        RidgeWidthCV("rff", [9], random_state=seed).fit(x, x[:, 0] ** 2).predict(x)
        for seed in (3, np.int64(3), 4)
    )
    assert_array_equal(first, second)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("given", [{"widths": [0]}, {"ridges": [-1]}, {"widths": []}])
def test_the_estimator_refuses_impossible_candidates(given):
    with pytest.raises(ddtorch.InputError, match=next(iter(given))):
        RidgeWidthCV(**given).fit(np.eye(4), np.arange(4))


def linear_rows(rows, seed, noise=0.4):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.exponential(1, (rows, 6))).add_prefix("x")
    return frame.assign(y=frame @ np.arange(1, 7) + rng.normal(0, noise, rows))


def run_table(cli, frame, *keys, test=None):
    folder = cli.out.parent
    frame.to_csv(folder / "t.csv", index=False)
    if test is not None:
        test.to_csv(folder / "test.csv", index=False)
        keys = (*keys, f"data.test_path={folder / 'test.csv'}")
    said = cli("experiment=table data.target=y", f"data.path={folder / 't.csv'}", *keys)
    return said, ddtorch.load_model(cli.out), ddtorch.load_results(cli.out)


def test_a_linear_truth_gets_linear_ridge_and_a_curve_through_the_peak(cli):
    train, test = linear_rows(120, 0), linear_rows(400, 1)
    said, model, rows = run_table(cli, train, test=test)
    peer = make_pipeline(StandardScaler(), Ridge(model.settings["ridge"]))
    peer.fit(train.drop(columns="y"), train.y)
    assert_allclose(model.predict(test), peer.predict(test.drop(columns="y")))
    error = np.mean((model.predict(test) - test.y) ** 2)
    assert error < 0.2
    assert f"this model {error:.4g}, the mean {np.mean((test.y - train.y.mean()) ** 2):.4g}" in said
    assert "kept 120 of 120 rows" in said and "The peak is" in said and said.count("\n") < 14
    unpenalised = rows[rows.ridge == 0].set_index("width").test_mse
    assert 100 < unpenalised.idxmax() < 145 < unpenalised.index.max()
    assert (cli.out / "curve.png").exists()


def test_the_rows_hold_the_very_fit_that_the_search_scored(cli):
    frame = linear_rows(80, 0).assign(y=lambda f: np.sin(2 * f.x0)).iloc[:, [0, 6]]
    said, model, rows = run_table(cli, frame, "width=20,60")
    assert model.model.label() != "linear" and set(rows.width) == {1, 20, 60}
    row = rows[(rows.width == model.settings["width"]) & (rows.ridge > 0)].iloc[0]
    assert f"{row.model} {row.loo_mse:.4g}" in said
    assert f"linear ridge {rows.test_mse[rows.model == 'linear'].item():.4g}" in said


def test_typed_penalties_are_all_run_and_other_solvers_sweep_as_they_are(cli):
    _, model, rows = run_table(cli, linear_rows(30, 0), "width=5,9", "ridge=0.5,2")
    assert len(rows) == 5 and set(rows.ridge) == {0.5, 2} and model.settings["ridge"] == 0.5
    cli.out = cli.out.parent / "plain"
    _, _, rows = run_table(cli, linear_rows(30, 0), "width=5", "fake_features=2")
    assert set(rows.model) == {"rff"} and rows.ridge.nunique() == 8


def test_a_search_that_cannot_fit_in_memory_is_refused_first(cli, tmp_path):
    linear_rows(30, 0).to_csv(tmp_path / "t.csv", index=False)
    line = f"experiment=table data.path={tmp_path / 't.csv'} data.target=y width=100000000000"
    assert "Lower width" in cli(line, status=2) and not cli.out.exists()


def test_each_split_gets_a_search_of_its_own(cli, tmp_path):
    linear_rows(30, 0).to_csv(tmp_path / "t.csv", index=False)
    said = cli(f"experiment=table data.path={tmp_path / 't.csv'} data.target=y seed=0,1 width=9")
    assert "for seed=0." in said and "for seed=1." in said and "model.pt" not in said
    assert len(list((cli.out / "models").iterdir())) == 2


def test_classes_report_their_mistakes_beside_the_peers(cli):
    def rings(seed):
        frame = pd.DataFrame(np.random.default_rng(seed).standard_normal((100, 2))).add_prefix("x")
        return frame.assign(y=np.where(np.hypot(frame.x0, frame.x1) < 1.1, "in", "out"))

    said, model, _ = run_table(cli, train := rings(0), "width=200", test=(test := rings(1)))
    wrong = np.mean(model.predict(test) != test.y)
    peer = RidgeClassifierCV().fit(train[["x0", "x1"]], train.y).score(test[["x0", "x1"]], test.y)
    assert wrong < 0.1 < 1 - peer and f"this model {wrong:.1%}" in said
    assert f"the commonest class {np.mean(test.y != train.y.mode()[0]):.1%}" in said


def test_repeated_rows_fool_neither_the_score_nor_the_choice(cli):
    frame, fresh = pd.concat([linear_rows(60, 0, noise=1.4)] * 3), linear_rows(2000, 1, noise=1.4)
    said, model, rows = run_table(cli, frame)
    assert "kept 180 of 180 rows" in said and rows.test_mse.min() > 0.5
    estimator = RidgeWidthCV().fit(frame.drop(columns="y"), frame.y)
    for predicted in (model.predict(fresh), estimator.predict(fresh.drop(columns="y"))):
        assert np.mean((predicted - fresh.y) ** 2) < 1.4 * 1.4**2


def test_rarely_active_units_fake_no_peak(tmp_path):
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((2200, 10))
    units = (hidden @ rng.standard_normal((10, 100)) / 10**0.5 - rng.uniform(0, 3, 100)).clip(0)
    frame = pd.DataFrame(units).add_prefix("u").assign(y=hidden[:, 0] + rng.normal(0, 0.3, 2200))
    frame[:200].to_parquet(tmp_path / "train.pq")
    frame[200:].to_parquet(tmp_path / "test.pq")
    data = Table(path=tmp_path / "train.pq", test_path=tmp_path / "test.pq", target="y")
    rows = sweep(Experiment(data=data, solver=Exact(), ridge=1), data__standardise=[True, False])
    blown_up = make_pipeline(StandardScaler(), Ridge(1)).fit(units[:200], frame.y[:200])
    assert np.mean((blown_up.predict(units[200:]) - frame.y[200:]) ** 2) > 3 * rows.test_mse[0]
    assert rows.test_mse[0] < 1.5 * rows.test_mse[1]


def test_relu_features_of_one_input_interpolate(tmp_path):
    x = np.linspace(-3, 3, 40)
    pd.DataFrame({"x": x, "y": np.sin(3 * x)}).to_csv(tmp_path / "t.csv", index=False)
    for data in (Table(path=tmp_path / "t.csv", target="y"), Wave(n=10)):
        rows = sweep(
            Experiment(data=data, solver=Exact(), width=4000), model=[ReLU(), ReLU(bias=False)]
        )
        assert rows.train_mse[0] < 1e-12 < 0.1 < rows.train_mse[1]


def test_the_kernel_limit_of_relu_has_the_bias_too():
    model = ReLU(kernel_limit=True)
    row = sweep(Experiment(model=model, data=Wave(), solver=Exact(), width=40_000, ridge=0.01))
    assert_allclose(row.test_mse, row.kernel_mse, rtol=0.02)


def test_the_module_of_relu_has_the_same_bias():
    from ddtorch.nn import RandomFeatureNet

    built, _ = ddtorch.build(Experiment(model=ReLU(), data=Wave(), width=20))
    fresh = RandomFeatureNet(1, width=20, features="relu", bias=built.hparams.bias)
    assert built.hparams.bias == pytest.approx(3**-0.5, rel=0.1)  # inputs are uniform on [−1, 1]
    assert_allclose(fresh.drawn, built.drawn)


def test_a_search_from_python_returns_its_curves_and_warns_of_dropped_rows(tmp_path):
    linear_rows(30, 0).assign(x0=[None, *range(29)]).to_csv(tmp_path / "t.csv", index=False)
    data = Table(path=tmp_path / "t.csv", target="y", missing="drop")
    experiment = Experiment(model=RFF(), data=data, solver=Exact(), search=True)
    with pytest.warns(UserWarning, match="kept 29 of 30 rows"):
        rows = sweep(experiment, width=[5, 50], ridge="loo")
    assert len(rows) == 5 and "linear" in set(rows.model)


@pytest.mark.parametrize(
    ("name", "target", "rows"),
    [
        ("Auto.data", "mpg", 397),
        ("Carseats.csv", "Sales", 400),
        ("College.csv", "Apps", 777),
        ("Concrete_Data.xls", "-1", 1030),
        ("abalone.csv", "-1", 4177),
        ("california.csv", "median_house_value", 20_640),
        ("diabetes.arff", "class", 768),
        ("heart_scale", "label", 270),
        ("octane.xlsx", "Octane number", 39),
        ("peach.csv", "Brix", 50),
        ("penguins.csv", "species", 344),
        ("prostate.data", "lpsa", 97),
    ],
)
def test_a_published_table_gives_a_model_in_two_attempts(
    capsys, monkeypatch, tmp_path, name, target, rows
):
    from ddtorch.cli.main import run

    monkeypatch.setattr("ddtorch.sweeps.views.write_views", lambda *_, **__: None)  # for speed
    path = Path(os.environ.get("DDTORCH_DATA", "")) / "tables" / name
    if not path.is_file():
        pytest.skip("set DDTORCH_DATA to a folder that holds tables/")
    line = ["experiment=table", f"data.path={path}", f"data.target={target}", f"out={tmp_path}"]
    line += ["width=30"]  # for speed
    if run(line):
        assert run([*line, *shlex.split(capsys.readouterr().err.partition("Add: ")[2])]) == 0
    assert f"of {rows:,} rows" in capsys.readouterr().out
    assert len(ddtorch.load_model(tmp_path).predict(path)) == rows
