"""Files as people publish them, and the ways in which one could be misread in silence."""

import gzip
import io
import shlex
import time
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.preprocessing import StandardScaler

import ddtorch
from ddtorch import Experiment, InputError, sweep
from ddtorch.data import Table
from ddtorch.data.tables.files import read_table
from ddtorch.data.tables.layout import Hints
from ddtorch.data.tables.scaling import scaling, standardised
from ddtorch.solvers import Exact

RNG = np.random.default_rng(0)
X = RNG.standard_normal(60).round(3)
PLANTS = pd.DataFrame(
    {
        "height": RNG.normal(170, 8, 30).round(1),
        "weight": RNG.normal(70, 3, 30).round(1),
        "year": np.arange(1990, 2020),
    }
)
PLANT_ROWS = PLANTS[["height", "year", "weight"]].to_numpy()


@pytest.fixture
def file(tmp_path):
    def write(content, name="table.csv"):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def read(path, target="y", **keys):
    return Table(path=path, target=target, **keys).content


def fitted(path, target="y", **keys):
    """Least squares on the file, saved and loaded again."""
    out = path.parent / "out"
    sweep(Experiment(data=Table(path=path, target=target, **keys), solver=Exact(), out=out))
    return ddtorch.load_model(out)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def old_excel(buffer):
    book = xlwt.Workbook()
    sheet = book.add_sheet("plants")
    for i, row in enumerate([list(PLANTS), *PLANTS.to_numpy().tolist()]):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell)
    book.add_sheet("empty")
    book.save(buffer)


NAMED = PLANTS.set_axis([f"plant{i}" for i in range(30)])
ARFF = "% plants\n@relation p\n" + "".join(f"@attribute '{name}' numeric\n" for name in PLANTS)
FORMS = {
    "write.table.tsv": PLANTS.set_axis(range(1, 31)).to_csv(sep="\t", index_label=False),
    "write.table.txt": NAMED.to_csv(sep=" ", index_label=False, quoting=2),
    "write.csv": NAMED.to_csv(),
    "shuffled_index.csv": PLANTS.set_axis(RNG.permutation(99)[:30]).to_csv(),
    "twice_saved.csv": PLANTS.to_csv(index_label="Unnamed: 0"),
    "spaces.dat": PLANTS.to_csv(sep=" ", index=False),
    "aligned.txt": PLANTS.to_string(index=False),
    "mixed.data": "height\tweight year\n"
    + "".join(f"{h}   {w}\t{y:.0f}\n" for h, w, y in PLANTS.to_numpy()),
    "savetxt.txt": saved(lambda to: np.savetxt(to, PLANTS, "%g", header="height weight year")),
    "commented.csv": "# grown indoors, 2020\n" + PLANTS.to_csv(index=False),
    "packed.csv.gz": gzip.compress(PLANTS.to_csv(index=False).encode()),
    "old.xls": saved(old_excel),
    "records.npy": saved(lambda to: np.save(to, PLANTS.to_records(index=False))),
    "weka.arff": ARFF + "@data\n" + PLANTS.to_csv(index=False, header=False),
    "indexed.parquet": saved(PLANTS.set_index("height").to_parquet),
    "row_names.parquet": saved(NAMED.to_parquet),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_a_table_gives_the_same_rows(file, name):
    content = read(file(FORMS[name], name), "weight")
    assert [column["name"] for column in content.inputs] == ["height", "year"]
    assert_array_equal(content.rows, PLANT_ROWS)


def test_row_names_do_not_shift_the_target(file):
    model = fitted(file(FORMS["write.table.tsv"]), "weight")
    assert model.predict({"height": 170, "year": 2005})[0] == pytest.approx(70, abs=2)


@pytest.mark.parametrize("target", [2, -1])
@pytest.mark.parametrize("first", [2, 38])
def test_a_file_with_no_header_keeps_every_row(file, target, first):
    rows = np.column_stack([X[:40], X[20:], [first, *range(39)]])
    text = pd.DataFrame(rows).astype({2: int}).to_csv(index=False, header=False)
    assert_array_equal(read(file(text), target).rows, rows)
    assert_array_equal(read(file(saved(lambda to: np.save(to, rows)), "t.npy"), target).rows, rows)


def test_columns_without_names_are_not_confused_when_the_target_is_absent(file):
    rows = pd.DataFrame({0: X[:30] - 2 * X[30:], 1: X[:30], 2: X[30:]})
    path = file(rows.to_csv(index=False, header=False))
    model = fitted(path, 0)
    only_inputs = file(rows[[1, 2]].to_csv(index=False, header=False), "new.csv")
    for source in (path, only_inputs, rows, rows[[1, 2]], rows[[1, 2]].to_numpy()):
        assert_allclose(model.predict(source), rows[0], atol=1e-12)


def test_a_first_row_that_may_be_names_or_values_is_asked_about(file):
    path = file(pd.DataFrame(X.reshape(20, 3), columns=[10, 20, 30]))
    with pytest.raises(InputError, match=r"data\.header=true or data\.header=false"):
        read(path, -1)
    assert [len(read(path, -1, header=said).rows) for said in (True, False)] == [20, 21]
    assert len(read(path, 30).rows) == 20
    assert len(read(file(pd.DataFrame(X.reshape(20, 3))), 2).rows) == 20


def test_numbers_serve_as_names_in_a_workbook(file):
    frame = pd.DataFrame({900: X[:30], 902.5: X[30:], "protein": X[:30] + X[30:]})
    model = fitted(file(saved(lambda to: frame.to_excel(to, index=False)), "t.xlsx"), "protein")
    assert [column["name"] for column in model.encoding["columns"]] == ["900", "902.5"]
    assert_allclose(model.predict(frame), frame.protein, atol=1e-12)


def test_a_column_of_lists_is_a_matrix(file):
    frame = pd.DataFrame({"e": list(X.reshape(30, 2)), "y": X[::2] - X[1::2]})
    ragged = frame.assign(tags=[[1] * (row + 1) for row in range(30)])
    model = fitted(path := file(saved(ragged.to_parquet), "t.parquet"), drop="tags")
    assert_allclose([model.predict(path), model.predict(frame)], [frame.y] * 2, atol=1e-12)
    with pytest.raises(InputError, match="'tags'"):
        read(path)


def test_a_model_remembers_its_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name, rows in (("2019", X[:20]), ("2020", X[20:])):
            pd.DataFrame({"x": rows, "y": 2 * rows}).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(InputError, match=r"data\.sheet"):
        read(path)
    assert_allclose(fitted(path, sheet=2020).predict(path), 2 * X[20:], atol=1e-12)


def test_libsvm_has_zeros_where_it_is_silent(file):
    inputs = np.column_stack([X[:30], X[30:].clip(0), X[:30] ** 2])
    labels = np.where(inputs[:, 0] > 0, 1, -1)

    def dump(count):
        return saved(lambda to: dump_svmlight_file(inputs[:, :count], labels, to, zero_based=False))

    model = fitted(file(dump(3), "heart"), None)
    assert model.classes == [-1, 1] and (model.predict(inputs) == labels).mean() > 0.8
    assert_allclose(model.scores(file(dump(2), "short")), model.scores(inputs * [1, 1, 0]))


def test_arff_declares_its_categories_and_gaps(file):
    head = (
        "@relation r\n@attribute grade {1,2,3}\n@attribute x real\n@attribute class {a,b}\n@data\n"
    )
    path = file(head + "1,0.5,a\n3,?,b\n?,1.5,b\n3,2.5,a\n", "t.arff")
    content = read(path, None, missing="fill")
    assert content.inputs == [{"name": "grade", "categories": ["1", "3"]}, {"name": "x"}]
    assert content.encoding["classes"] == ["a", "b"] and np.isnan(content.rows).sum() == 2


@pytest.mark.parametrize(
    ("labels", "codec", "named"),
    [("€ab", "utf-8", None), ("ÅÄÖ", "cp1252", "cp1252"), ("ÅÄÖ", "cp1252", None)]
    + [("ждя", codec, codec) for codec in ("cp1251", "utf-16-le")],
)
def test_utf8_is_utf8_and_a_named_encoding_is_obeyed(file, labels, codec, named):
    frame = pd.DataFrame({"site": list(labels) * 20, "x": X, "y": X + [0, 10, 20] * 20})
    path = file(frame.to_csv(index=False).encode(codec))
    model = fitted(path, encoding=named)
    assert model.encoding["columns"][0]["categories"] == sorted(labels.lower())
    assert_allclose([model.predict(path), model.predict(frame)], [frame.y] * 2, atol=1e-9)


def test_a_wrong_encoding_is_refused(file):
    with pytest.raises(InputError, match="not in utf-8"):
        read(file("x,y\nÅ,1\n".encode("cp1252")), encoding="utf-8")


def test_a_code_keeps_its_meaning_with_or_without_its_zeros(file):
    frame = pd.DataFrame({"zip": ["01234", "02345", "98765"] * 20, "x": X})
    path = file(frame.assign(y=X + [100, 50, 0] * 20))
    model = fitted(path, categories=["zip"])
    for code in ("01234", 1234, 1234.0):
        assert_allclose(model.predict({"zip": code, "x": 0}), 100)
    assert_allclose(model.predict(path), model.predict(pd.read_csv(path)))
    two = read(file(frame.assign(zip=["1.1", "1.10"] * 30, y=X)), categories="zip")
    assert two.inputs[0]["categories"] == ["1.1", "1.10"]


def test_a_category_that_pandas_reads_as_missing_is_not_filled_in_silence(file):
    frame = pd.DataFrame({"region": ["NA", "EU", "AS"] * 20, "x": X, "y": X + [100, 0, 0] * 20})
    model = fitted(path := file(frame), missing="fill")
    for rows in (path, pd.read_csv(path, keep_default_na=False)):
        assert_allclose(model.predict(rows), frame.y, atol=1e-9)
    with pytest.raises(InputError, match=r"'region'.*'NA'.*keep_default_na"):
        model.predict(pd.read_csv(path))


@pytest.mark.parametrize("second", ["ok", '"dry', 'dry"'])
def test_a_stray_quote_is_refused_with_its_line(file, second):
    notes = {11: '"wet', 41: second}
    lines = [f"{x},{2 * x},{notes.get(line, 'ok')}\n" for line, x in enumerate(X, 2)]
    with pytest.raises(InputError, match="line 11 "):
        read(file("x,y,note\n" + "".join(lines)))


def test_quotes_that_are_meant_lose_no_row(file):
    frame = pd.DataFrame({"x": X, "note": ["two\nlines, here", "ok", "five"] * 20, "y": X})
    assert len(read(file(frame.to_csv(index=False).replace("five", '5" nail'))).rows) == 60


def test_rows_dropped_are_counted_before_and_after(file):
    path = file(pd.DataFrame({"x": X, "note": ["checked", None, None, None] * 15, "y": X**2}))
    with pytest.raises(InputError, match=r"drop keeps 15\.\nAdd: data.missing=fill"):
        read(path)
    account = Table(path=path, target="y", missing="drop").account()
    assert "kept 15 of 60 rows; dropped for gaps: 45" in account


def test_na_in_a_target_is_a_gap_unless_declared(file):
    path = file(pd.DataFrame({"x": X, "y": ["NA", "NA", *["yes", "no"] * 29]}))
    with pytest.raises(InputError, match="Row 2 has no value in column 'y'"):
        read(path)
    content = read(path, missing="drop")
    assert content.encoding["classes"] == ["no", "yes"] and len(content.rows) == 58
    assert read(path, categories="y").encoding["classes"] == ["NA", "no", "yes"]


def test_bands_are_labels_and_an_unseen_class_is_named(file):
    frame = pd.DataFrame(
        {
            "age": ["18-25", "26-34", "35+"] * 20,
            "doors": ["2", "3", "4", "5more"] * 15,
            "y": np.where(X > 0, ">50K", "<=50K"),
        }
    )
    content = read(path := file(frame))
    assert [len(column["categories"]) for column in content.inputs] == [3, 4]
    assert content.encoding["classes"] == ["<=50K", ">50K"]
    with pytest.raises(InputError, match=r"test\.csv: Row 2 has the class '>50K\.'"):
        read(path, test_path=file(frame.assign(y=frame.y + "."), "test.csv"))


def test_one_error_asks_everything_and_its_keys_settle_it(file, cli):
    frame = pd.DataFrame(
        {
            "x": ["?", *X[1:]],
            "dose": [*X[:59] ** 2, "unknown"],
            "name, full": [f"car {i}" for i in range(60)],
            "sold": [f"{1 + i % 12}/{1 + i // 12}/2020" for i in range(60)],
            "ticket": [f"A/5 {i}" if i % 4 == 0 else 3100 + 7 * i for i in range(60)],
            "persons": ["2", "4", "more"] * 20,
            "spare": None,
            "junk": 1,
            "y": X,
        }
    )
    line = f"data=table data.path={file(frame)} data.target=y solver=exact"
    message = cli(line, "data.drop=junk", status=2)
    assert all(repr(name) in message for name in frame.columns[:-2])
    keys = shlex.split(message.partition("Add: ")[2])
    assert keys[0] == 'data.drop=["junk","name, full","ticket","spare"]'
    assert {"data.categories=[persons]", "data.dates=month_first"} <= set(keys)
    cli(line, *keys)
    assert np.isfinite(ddtorch.load_model(cli.out).predict(file(frame))).all()


@pytest.mark.parametrize(
    ("word", "times"), [("a", 460_000), ("ab ", 150_000), ("a" * 15_000 + "\n", 30)], ids=range(3)
)
def test_a_file_of_long_words_is_refused_without_a_long_wait(file, word, times):
    started = time.process_time()
    with pytest.raises(InputError):
        read(file(word * times))
    assert time.process_time() - started < 10  # the sniffer alone could take ten minutes


@pytest.mark.parametrize("name", ["t.gz", "t.xz", "t.xls", "t.xlsx", "t.npy", "t.arff", "t.pq"])
def test_a_file_that_is_not_what_it_says_is_refused_in_words(file, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(file(PLANTS, name))


@given(
    st.lists(st.text('ab ,;"é', min_size=1, max_size=5), min_size=8, max_size=8),
    st.sampled_from(",;\t|"),
)
def test_text_that_pandas_writes_is_read_back(tmp_path_factory, words, separator):
    frame = pd.DataFrame({"x": X[:8], "note": [f"w{word}w" for word in words], "y": X[8:16]})
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    frame.to_csv(path, sep=separator, index=False)
    assert read_table(path, Hints(["y"])).frame.to_dict("list") == frame.to_dict("list")


@pytest.mark.parametrize("neighbour", [1 - 1e-16, 0.99999994])
def test_a_column_that_is_constant_up_to_rounding_is_not_blown_up(file, neighbour):
    frame = pd.DataFrame({"dose": X, "share_sum": [neighbour, *[1.0] * 5] * 10})
    model = fitted(file(frame.assign(y=2 * X + RNG.normal(0, 0.1, 60))))
    assert model.predict({"dose": 1, "share_sum": 1.000001})[0] == pytest.approx(2, abs=0.1)


def test_ordinary_columns_are_standardised_as_scikit_learn_does():
    rows = np.column_stack([X, 1.7e9 + np.arange(60), 1e-20 * X, X > 0, np.ones(60)])
    assert_allclose(standardised(rows, scaling(rows)), StandardScaler().fit_transform(rows))
    extreme = X[:, None] * [1e200, 1e-200, 1]
    assert_allclose(standardised(extreme, scaling(extreme)).std(0), 1)
    rows[0, 0] = np.nan
    raw = standardised(rows, scaling(rows, standardise=False))
    assert_array_equal(raw[1:], rows[1:])
    assert_allclose(raw[0, 0], X[1:].mean())


@pytest.mark.parametrize(
    ("columns", "message"), [({"x": 1, "y": X}, "is constant"), ({"x": X, "y": "a"}, "one class")]
)
def test_a_table_with_nothing_to_learn_is_refused(file, columns, message):
    with pytest.raises(InputError, match=message):
        read(file(pd.DataFrame(columns)))


def european(number):
    return f"{number:_.2f}".replace(".", ",").replace("_", ".")


AMOUNTS = {
    "dollars": (lambda v: f"{'-' * (v < 0)}${abs(v):,.2f}", 1),
    "accounts": (lambda v: f"(${-v:,.2f})" if v < 0 else f" $ {v:,.2f} ", 1),
    "brackets": (lambda v: f"({-v:,.2f})" if v < 0 else f"{v:,.2f}", 1),
    "whole pounds": (lambda v: f"£{v:,.0f}", 1),
    "euros": (lambda v: f"{european(v)}\N{NO-BREAK SPACE}€", 1),
    "codes": (lambda v: f"CHF {v:_.2f}".replace("_", "'"), 1),
    "percent": (lambda v: f"{v:.1f}%", 100),
    "spaced percent": (lambda v: f"{european(v)} %", 100),
    "quoted": (lambda v: f"'{v}'", 1),
}


@pytest.mark.parametrize("form", AMOUNTS)
def test_amounts_are_read_alike_in_training_testing_and_predicting(file, form):
    (write, per), values = AMOUNTS[form], (3000 * X).round()
    frame = pd.DataFrame({"x": values, "y": 2 * values}).map(write)
    path, expected = file(frame), np.column_stack([values, 2 * values]) / per
    content = read(path, test_path=file(frame[:9], "test.csv"))
    assert_allclose(np.vstack([content.rows, content.test_rows]), [*expected, *expected[:9]])
    model = fitted(path)
    for rows in (path, frame, expected[:, :1]):
        assert_allclose(model.predict(rows), expected[:, 1], atol=1e-8)


@pytest.mark.parametrize(
    ("form", "odd"), [("${}", "€5"), ("${}", "5%"), ("{}%", "0.5"), ("{}", "5%"), ("${}", "($5")]
)
def test_a_cell_in_another_unit_is_not_taken_for_the_same(file, form, odd):
    with pytest.raises(InputError, match=r"'x' holds .* row 61 has"):
        read(file(pd.DataFrame({"x": [*map(form.format, X[1:]), odd], "y": X})))


def test_amounts_may_have_a_decimal_mark_of_their_own(file):
    frame = pd.DataFrame({"x": X, "y": [f"${1000 + i:,}.50" for i in range(60)]})
    content = read(file(frame.to_csv(index=False, sep=";", decimal=",")))
    assert_allclose(content.rows, np.column_stack([X, 1000.5 + np.arange(60)]))


def test_a_percentage_without_its_sign_is_not_taken_a_hundred_times(file):
    model = fitted(file(pd.DataFrame({"share": [f"{i}%" for i in range(60)], "y": range(60)})))
    assert_allclose([model.predict({"share": share}) for share in ("30%", 0.3)], 30)
    with pytest.raises(InputError, match=r"25% or 0\.25"):
        model.predict({"share": 30})


DATES = [date(1995, 1, 3) + timedelta(days=67 * i) for i in range(60)]
DAYS = np.array([(day - date(1970, 1, 1)).days for day in DATES])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y"),
        *("%Y-%m-%dT02:00:00+02:00", "%m/%d/%Y 12:00 AM", "%a, %d %b %Y"),
    ],
)
def test_dates_are_days(file, form):
    cells = [day.strftime(form) for day in DATES]
    frame = pd.DataFrame({"sold": cells, "y": DAYS})
    content = read(path := file(frame), test_path=file(frame[:1], "test.csv"))
    assert_array_equal([*content.rows[:, 0], *content.test_rows[:, 0]], [*DAYS, DAYS[0]])
    assert_array_equal(read(path, "sold").rows[:, 1], DAYS)
    model = fitted(path)
    for cell in (cells[0], DATES[0], pd.Timestamp(DATES[0]), "1995-01-03"):
        assert_allclose(model.predict({"sold": cell}), DAYS[0])


@pytest.mark.parametrize(("name", "write"), [("t.xlsx", "to_excel"), ("t.pq", "to_parquet")])
def test_stored_dates_are_days(file, name, write):
    frame = pd.DataFrame({"sold": pd.to_datetime([None, *DATES[1:]]), "y": X})
    content = read(file(saved(getattr(frame, write)), name), missing="drop")
    assert_array_equal(content.rows[:, 0], DAYS[1:])


def test_the_order_of_day_and_month_is_never_guessed(file):
    frame = pd.DataFrame({"sold": [f"01/{i:02}/1970" for i in range(1, 13)], "y": X[:12]})
    with pytest.raises(InputError, match=r"'01/01/1970'.*data\.dates=day_first or data\.dates=mo"):
        read(path := file(frame))
    assert read(path, dates="month_first").rows[:3, 0].tolist() == [0, 1, 2]
    assert read(path, dates="day_first").rows[:3, 0].tolist() == [0, 31, 59]
    with pytest.raises(InputError, match="day first, but row 0 has '01/13/1970'"):
        fitted(path, dates="day_first").predict({"sold": "01/13/1970"})
    with pytest.raises(InputError, match="01/02/1970"):
        fitted(file(frame.assign(sold=DATES[:12]))).predict({"sold": "01/02/1970"})


@pytest.mark.parametrize(
    "labels",
    [("1BR", "2BR", "Studio"), ("2WD", "4WD"), ("1 bed", "2 bed", "loft"), ("'-1'", "'1'")],
)
def test_labels_with_digits_are_categories_and_classes(file, labels):
    frame = pd.DataFrame({"kind": np.resize(labels, 60), "y": np.resize(range(len(labels)), 60)})
    path = file(frame.assign(y=10 * frame.y + X / 100))
    assert_allclose(fitted(path).predict(frame), 10 * frame.y, atol=0.02)
    assert read(path, "kind").encoding["classes"] == list(labels)


def test_a_quoted_label_is_the_same_without_its_quotes(file):
    frame = pd.DataFrame({"x": X, "y": np.where(X > 0, 1, -1)})
    content = read(file(frame.assign(y=frame.y.map("'{}'".format))), test_path=file(frame, "b.csv"))
    assert_array_equal(content.test_rows, content.rows)


@pytest.mark.parametrize(
    "columns",
    [
        {"y": [0, 1, 2, None] * 15},
        {"y": [None, *(f"kind {i}" for i in range(59))]},
        {"z": [f"{x} kg" for x in X]},
        {"z": [*(f"{i}" for i in range(59)), "1,5"]},
        {"z": ["soon", *(f"{1 + i % 12}/3/2020" for i in range(59))]},
        {"z": [*map(str, DATES[1:]), "2020-02-30"]},
        {"z": ["call", *(f"${x}" for x in X[1:])]},
    ],
)
def test_the_keys_of_a_question_work_the_first_time(file, cli, columns):
    path = file(pd.DataFrame({"x": X, "y": X**2} | columns))
    line = f"data=table data.path={path} data.target=y solver=exact"
    cli(line, *shlex.split(cli(line, status=2).partition("Add: ")[2]))


def test_a_row_of_units_is_to_be_deleted_and_not_filled(file):
    with pytest.raises(InputError, match=r"Row 2 has no numbers.*Delete it\.$"):
        read(file(PLANTS.to_csv(index=False).replace("\n", "\ncm,kg,-\n", 1)), "weight")
