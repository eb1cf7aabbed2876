import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from reference import brute_force_loo, mse
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ddtorch
from ddtorch import Experiment, sweep
from ddtorch.data import Table
from ddtorch.linalg.columns import Columns
from ddtorch.linalg.path import fit_one
from ddtorch.linalg.system import System, drop_mean
from ddtorch.solvers import Exact


def houses(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(40, 2500, rows).round(2),
            "rooms": rng.integers(1, 7, rows),
            "town": rng.choice(["Malmö", "Lund", "Båstad"], rows),
        }
    )
    return frame.assign(
        price=(frame.area / 10 + 30 * (frame.town == "Lund") + rng.normal(0, 9, rows)).round(1)
    )


CLEAN = houses()
TEXT = CLEAN.to_csv(index=False)
EUROPEAN = CLEAN.to_csv(index=False, sep=";", decimal=",")


def result(path, target="price", **options):
    return sweep(Experiment(data=Table(path=path, target=target, **options), solver=Exact())).iloc[
        0
    ]


def written(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def with_cell(row, column, value, **options):
    frame = CLEAN.astype(object)
    frame.loc[row - 2, column] = value
    return frame.to_csv(index=False, **options)


@pytest.mark.parametrize(
    "content",
    [
        EUROPEAN,
        EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
        TEXT.encode("utf-8-sig"),
        TEXT.replace(",", "\t").encode("utf-16"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(",", ", "),
        TEXT.replace("\n", "\n\n", 5) + ",,,\n\n",
        TEXT.replace("\n", ",,\n"),
        "House prices, spring\n\n" + TEXT,
        "price;;;\n;;;\n" + EUROPEAN,
        "sep=;\n" + EUROPEAN,
        TEXT.replace("price", " PRICE "),
        TEXT.replace("Lund", "lund ", 3),
        CLEAN.to_csv(),
        CLEAN.to_csv(index=False, decimal=","),
        CLEAN.assign(area=CLEAN.area.map("{:,.2f}".format)).to_csv(index=False),
        CLEAN.assign(
            area=CLEAN.area.map(lambda v: f"{v:_.2f}".replace(".", ",").replace("_", "."))
        ).to_csv(index=False, sep=";", decimal=","),
    ],
    ids=range(17),
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, content):
    assert_allclose(
        result(written(tmp_path, content)).test_mse,
        result(written(tmp_path, TEXT, "clean.csv")).test_mse,
        rtol=1e-12,
    )


def test_parquet_xlsx_and_npz_give_the_csv_result(tmp_path):
    CLEAN.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        CLEAN.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    np.savez(
        tmp_path / "t.npz",
        X=CLEAN[["area", "rooms"]],
        town=CLEAN.town.to_numpy(str),
        price=CLEAN.price,
    )
    expected = result(written(tmp_path, TEXT)).test_mse
    assert_allclose(
        [result(tmp_path / name).test_mse for name in ("t.parquet", "t.XLSX", "t.npz")],
        expected,
        rtol=1e-12,
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_cell(9, "area", "unknown"), r"'area' holds numbers, but row 9 has 'unknown'"),
        (with_cell(9, "price", "ask"), r"'price' holds numbers, but row 9 has 'ask'"),
        (with_cell(9, "area", "inf"), "row 9"),
        (with_cell(5, "rooms", None), r"Row 5 has no value in column 'rooms'.*data.missing=drop"),
        (with_cell(5, "rooms", "N/A"), r"Row 5 has no value in column 'rooms'"),
        ("Title\n\n" + with_cell(5, "town", None), r"Row 7 has no value in column 'town'"),
        (TEXT + "1000,200,Total,5000\n", "summary"),
        (TEXT + "1,2,Lund,3,4\n", "column 5 has no name"),
        (TEXT.replace("rooms", "Area"), "two columns"),
        (TEXT.replace("price", "prices"), "Did you mean 'prices'"),
        (
            CLEAN.assign(sold=["1/2/2020", "3/4/2020"] * 30).to_csv(index=False),
            "'sold'.*data.dates",
        ),
        (
            CLEAN.assign(name=[f"house {i}" for i in range(60)]).to_csv(index=False),
            "'name'.*identifier",
        ),
        (CLEAN.assign(area=CLEAN.area.map("{:.0f} m2".format)).to_csv(index=False), "'area'"),
        (
            CLEAN.assign(area=(CLEAN.area // 500).map("{:.0f} m2".format)).to_csv(index=False),
            "'area'",
        ),
        (CLEAN.assign(area="1,234", price=range(60)).to_csv(index=False, sep=";"), "data.decimal"),
        (CLEAN.assign(price=CLEAN.rooms).to_csv(index=False), "data.task"),
        ("area,price\n", "no rows"),
        ("", "empty"),
        (TEXT.replace("Lund", "Lu\0nd"), "NUL"),
    ],
    ids=range(19),
)
def test_ambiguous_or_broken_files_name_their_cause(tmp_path, content, message):
    with pytest.raises(ddtorch.InputError, match=message):
        result(written(tmp_path, content))


def test_pickled_arrays_and_oversized_files_are_refused(tmp_path):
    np.savez(tmp_path / "t.npz", price=np.array([{}, {}]))
    with pytest.raises(ddtorch.InputError, match="pickle"):
        result(tmp_path / "t.npz")
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(ddtorch.InputError, match="limit is 2 GB"):
        result(tmp_path / "huge.csv")


def test_missing_values_are_dropped_or_filled_on_request(tmp_path):
    gappy = written(tmp_path, with_cell(5, "area", None))
    without = written(tmp_path, CLEAN.drop(index=3).to_csv(index=False), "without.csv")
    with pytest.warns(UserWarning, match="kept 59 of 60 rows"):
        assert result(gappy, missing="drop").test_mse == result(without).test_mse
    assert result(gappy, missing="fill").n == 48


@pytest.mark.parametrize("target", [["price"], ["price", "rooms"]])
def test_a_table_fit_is_a_scaler_and_ridge_on_the_training_rows(tmp_path, target):
    test = houses(25, seed=1).assign(area=lambda rows: rows.area * 3)
    data = Table(
        path=written(tmp_path, TEXT),
        test_path=written(tmp_path, test.iloc[:, ::-1].to_csv(index=False), "test.csv"),
        target=target,
    )
    row = sweep(Experiment(data=data, solver=Exact(), ridge=2.0, out=tmp_path / "out")).iloc[0]
    x, x_test = (
        pd.get_dummies(frame.drop(columns=target)).astype(float) for frame in (CLEAN, test)
    )
    expected = make_pipeline(StandardScaler(), Ridge(2.0)).fit(x, CLEAN[target]).predict(x_test)
    assert_allclose(row.test_mse, mse(expected.reshape(25, -1) - test[target].to_numpy()))
    assert_allclose(
        row.loo_mse,
        brute_force_loo(
            StandardScaler().fit_transform(x), CLEAN[target].to_numpy(), 2.0, intercept=True
        ),
    )
    assert_allclose(ddtorch.load_model(tmp_path / "out").predict(test), expected)


def test_worked_values_with_an_intercept():
    def fit(A, y):
        A, y = (torch.tensor(values, dtype=torch.float64)[None] for values in (A, y))
        weights, fits = fit_one(
            System(Columns.of(drop_mean(A)), drop_mean(y), True, True), A.new_zeros(1)
        )
        return weights[0, :, 0], (y - A @ weights).mean(), fits.loo_sse

    weights, intercept, _ = fit([[1, 0, 0], [0, 1, 0]], [[1], [3]])
    assert_allclose([*weights, intercept], [-1, 1, 0, 2], atol=1e-14)
    *_, loo = fit([[1, 0, 2, 0], [0, 1, 0, 3], [2, 2, 1, 1]], [[1], [2], [6]])
    assert_allclose(loo, 2 * 4.6**2 + 3.285714**2, rtol=1e-6)


def test_the_run_ends_with_a_choice_and_a_model_to_take_away(cli, tmp_path):
    path = written(tmp_path, TEXT.replace("price", "Prix (€)"), "données (1), [b].csv")
    output = cli(
        "experiment=table",
        f"data.path={path}",
        "data.target=prix (€)",
        "data.drop=[Rooms]",
        f"data.test_path={path}",
    )
    rows = ddtorch.load_results(cli.out)
    model = ddtorch.load_model(cli.out)
    best = rows.set_index("point").loc[next((cli.out / "models").iterdir()).stem]
    assert (
        f"prefers width={best.width} ridge={best.ridge:.4g}" in output
        and "times the threshold" in output
    )
    predicted = model.predict(CLEAN)
    assert predicted.dtype == np.float64
    assert_allclose(mse(predicted - CLEAN.price.to_numpy()), best.test_mse, rtol=1e-6)
    for rows in (path, CLEAN[["area", "town"]].to_numpy(), CLEAN.to_dict("records")):
        assert_allclose(model.predict(rows), predicted)
    with pytest.raises(ddtorch.InputError, match="no column 'area'"):
        model.predict(CLEAN.drop(columns="area"))


def test_classes_come_back_by_name(tmp_path):
    data = Table(path=written(tmp_path, TEXT), target="town")
    row = sweep(Experiment(data=data, solver=Exact(), fake_features=0, out=tmp_path)).iloc[0]
    model = ddtorch.load_model(tmp_path)
    assert model.classes == ["Båstad", "Lund", "Malmö"] and 0 <= row.test_error < 0.6
    assert ((model.predict(CLEAN) == "Lund") == (CLEAN.town == "Lund")).mean() > 0.8


def test_a_changed_file_never_reuses_rows(cli, tmp_path):
    path = written(tmp_path, TEXT)
    line = f"data=table data.path={path} data.target=price solver=exact"
    cli(line)
    assert "already" in cli(line)
    written(tmp_path, with_cell(4, "price", 1e4))
    assert "already" not in cli(line)
    rows = ddtorch.load_results(cli.out)
    assert rows["data.content"].nunique() == rows.train_mse.nunique() == 2


def test_names_stay_text_in_figures_and_spreadsheets(cli, tmp_path):
    path = written(tmp_path, TEXT.replace("price", "=SUM(A1)").replace("area", "$a_{b^$"))
    cli(
        f"-m data=table data.path={path} solver=exact width=1,2",
        "data.target==SUM(A1),$a_{b^$",
        "plot.title=$\\bad{$",
    )
    assert set(pd.read_csv(cli.out / "results.csv")["data.target"]) == {"'=SUM(A1)", "$a_{b^$"}
    figure = ddtorch.plot(cli.out, tmp_path / "again.png")
    labels = {
        text.get_text(): text.get_parse_math() for text in figure.axes[-1].get_legend().get_texts()
    }
    assert labels["target=$a_{b^$"] is False


def test_the_estimator_passes_scikit_learns_checks():
    results = check_estimator(
        ddtorch.RidgeWidthCV(widths=[5, 100], ridges=[0.01, 1.0]), on_skip=None
    )
    assert sum(each["status"] == "passed" for each in results) > 40


def test_the_linear_estimator_selects_as_ridge_cv_does():
    x, y, ridges = (
        pd.get_dummies(CLEAN.drop(columns="price")).astype(float),
        CLEAN.price,
        [0.01, 0.3, 10, 100],
    )
    ours = ddtorch.RidgeWidthCV("linear", [5], ridges).fit(x, y)
    peer = make_pipeline(StandardScaler(), RidgeCV(ridges)).fit(x, y)
    assert_allclose([ours.ridge_, ours.loo_mse_], [peer[-1].alpha_, -peer[-1].best_score_])
    assert_allclose(ours.predict(x), peer.predict(x))


def test_the_default_estimator_searches_both_sides_of_the_peak():
    fitted = ddtorch.RidgeWidthCV().fit(CLEAN[["area", "rooms"]], CLEAN.price)
    assert fitted.curve_.width.min() < 59 < fitted.curve_.width.max() and 59 in set(
        fitted.curve_.width
    )
    assert fitted.score(houses(seed=2)[["area", "rooms"]], houses(seed=2).price) > 0.8
