"""From a table's files and the user's keys to rows of numbers, and an account of what was read."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.data.tables import columns as kinds
from ddtorch.data.tables.cells import GAP_MARKS, as_numbers, as_text, folded
from ddtorch.data.tables.columns import Column, Questions, find_columns
from ddtorch.data.tables.copies import originals, unlikely_repeats
from ddtorch.data.tables.dates import possible_orders
from ddtorch.data.tables.encoding import UNSEEN, aligned, typed
from ddtorch.data.tables.files import read_table
from ddtorch.data.tables.layout import Hints, Sheet
from ddtorch.lazy import pd
from ddtorch.settings import require

_MOST_NOTES = 3  # rows of text among the numbers; more are taken for data
_MOST_NAMES = 12  # of one kind, in the account


@dataclass(frozen=True)
class Request:
    """The keys of `Table` that decide what its files mean. Names are as the user gave them."""

    target: tuple[str, ...]
    drop: tuple[str, ...]
    categories: tuple[str, ...]
    numbers: tuple[str, ...]
    gap_marks: tuple[str, ...]
    task: str
    missing: str
    repeats: str
    header: bool | None
    decimal: str | None
    dates: str | None
    sheet: str | None
    encoding: str | None


@dataclass(frozen=True)
class Content:
    """Rows of floats: the input columns, then the target columns, with categories as codes."""

    rows: np.ndarray
    test_rows: np.ndarray | None
    inputs: list[Column]
    targets: list[Column]
    encoding: dict[str, Any]  # what `encode_rows` needs, apart from the scaling
    fingerprint: str
    account: list[str]  # what was read, in lines for the user
    rows_left_out: int
    originals: np.ndarray  # for each row, the first of its true copies
    in_test_file: np.ndarray  # whether each row has a true copy there
    has_unlikely_repeats: bool  # earlier releases dropped those under `repeats=once`


def _describe(
    sheet: Sheet, request: Request, marks: Sequence[str], questions: Questions
) -> tuple[list[Column], list[Column], list[str]]:
    """The input columns, the target columns, and the names of those that number the rows.

    A column that raises a question is left out.
    """
    frame, names = sheet.frame, list(sheet.frame.columns)
    wanted = request.target or tuple(filter(None, [sheet.usual_target]))
    require(wanted, f"Set data.target=COLUMN, or -1 for the last. {kinds.listing(names)}")
    targets, dropped, declared, kept = (
        find_columns(names, given, f"data.{key}", by_position=True)
        for key, given in (
            ("target", wanted),
            ("drop", request.drop),
            ("categories", request.categories),
            ("numbers", request.numbers),
        )
    )
    require(
        len(targets) == 1 or request.task != "classification",
        "data.task=classification takes one target.",
    )
    skipped, inputs = {*targets, *dropped}, []
    require(len(skipped) < len(names), "The table has no column left to predict from.")

    def quantity(name: str) -> Column | None:
        return kinds.as_quantity(frame[name], sheet.decimal, marks, request.dates)

    others = [name for name in names if name not in skipped]
    counters = [n for n in others if n not in (*declared, *kept) and kinds.numbers_rows(frame, n)]
    if counters == others:  # then it is a series, such as y against t
        counters = []
    for name in (name for name in others if name not in counters):
        if name not in declared and (column := quantity(name)):
            inputs.append(column)
            continue
        asks = None if name in declared else questions
        if found := kinds.categories_of(as_text(frame[name], marks), asks, is_target=False):
            inputs.append({"name": name, "categories": found})

    name, cells = targets[0], frame[targets[0]]
    forced = name in declared or request.task == "classification"
    if len(targets) > 1 or (request.task == "regression" and not forced):
        return inputs, [quantity(name) or {"name": name} for name in targets], counters
    column = None if forced else quantity(name)
    if column and (
        len(column) > 1  # amounts and dates are no classes
        or not kinds.is_classification(as_numbers(cells, sheet.decimal, marks)[0], questions)
    ):
        return inputs, [column], counters
    # Naming the target among the categories keeps a class that is called NA.
    usual = () if name in declared else GAP_MARKS
    text = as_text(cells, (*marks, *usual))
    found = kinds.categories_of(text, None if forced else questions, is_target=True)
    if column and len(found) > 2:
        return inputs, [column], counters  # two numbers and a word, which is asked about later
    classes = [{"name": name, "categories": found, "gap_marks": usual}] if found else []
    if not found and not forced:  # its gaps belong in the same message
        classes = [{"name": name, "categories": sorted(text.dropna().unique()), "gap_marks": usual}]
    return inputs, classes, counters


def _values(
    frame: pd.DataFrame,
    decimal: str,
    inputs: list[Column],
    targets: list[Column],
    request: Request,
    questions: Questions,
) -> pd.DataFrame:
    """One file's `typed` values. Whatever stands in their way is added to `questions`."""
    values, wrong = typed(frame, inputs + targets, decimal, [*map(folded, request.gap_marks)])
    names = [column["name"] for column in targets]
    numbers = [column["name"] for column in inputs + targets if "categories" not in column]
    if wrong and len(numbers) > 1:
        notes = values[numbers].isna().all(axis=1) & pd.DataFrame(wrong).any(axis=1)
        if 0 < notes.sum() <= _MOST_NOTES:
            rows = ", ".join(map(str, values.index[notes]))
            questions.ask(f"Row {rows} has no numbers, like a row of units or a note. Delete it.")
            return _values(frame[~notes], decimal, inputs, targets, request, questions)
    for column in inputs + targets:
        if (name := column["name"]) in wrong:
            kinds.ask_about_words(
                frame, column, wrong[name], decimal, questions, is_target=name in names
            )
    for name in (column["name"] for column in targets if "categories" in column):
        if len(unseen := frame[name][values[name] == UNSEEN]):
            questions.ask(
                f"Row {unseen.index[0]} has the class {str(unseen.iloc[0])!r:.40}, which the "
                f"training file lacks: it has {str(targets[0]['categories'])[1:-1]:.200}. "
                "Spell the classes alike in both files."
            )
    gaps = values.isna()
    for name, cells in wrong.items():
        gaps[name] &= ~cells
    gaps = gaps.drop(columns=questions.keys.get("drop", []), errors="ignore")
    if request.missing != "fill":
        for name in gaps.columns[gaps.all()].difference(names):
            questions.ask(f"Column {name!r} is empty. Leave it out with data.drop.", drop=[name])
            gaps = gaps.drop(columns=name)
    if request.missing == "refuse":
        kinds.ask_about_gaps(gaps, names, questions)
    return values


def _columns_account(
    sheet: Sheet, inputs: list[Column], targets: list[Column], counters: list[str]
) -> list[str]:
    def short(name: str) -> str:
        return name if len(name) <= 30 else f"{name:.29}…"

    def listed(names: Sequence[str]) -> str:
        more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
        return ", ".join(names[:_MOST_NAMES]) + more

    def form(column: Column) -> str:
        if "dates" in column:
            return f"days from 1970, {column['dates'] or ''}".strip(", ").replace("_", " ")
        return "100% is 1" if column.get("unit") == "%" else column.get("unit", "").upper()

    used = {*counters, *(column["name"] for column in inputs + targets)}
    classes = targets[0].get("categories")
    kind = f"{len(classes)} classes" if classes else ""
    groups = {
        "target": [
            f"{short(column['name'])} ({kind or form(column) or 'numbers'})" for column in targets
        ],
        "numbers": [
            short(c["name"]) + f" ({form(c)})" * bool(form(c))
            for c in inputs
            if "categories" not in c
        ],
        "categories": [
            f"{short(c['name'])} ({len(c['categories'])})" for c in inputs if "categories" in c
        ],
        "left out": ["the row names"] * sheet.skipped_row_names
        + [short(name) for name in sheet.frame.columns if name not in used],
        "set aside as row numbers, unless named in data.numbers": list(map(short, counters)),
    }
    return [f"  {kind}: {listed(names)}" for kind, names in groups.items() if names]


def _kept(
    values: pd.DataFrame, targets: list[Column], request: Request, file: str
) -> tuple[np.ndarray, str]:
    """The rows without those that gaps rule out, and a line that says so."""
    names = [column["name"] for column in targets]
    rows = values.dropna(subset=names if request.missing == "fill" else None).to_numpy()
    require(len(rows), f"Every row of {file} has a missing value.")
    events = {
        "dropped for gaps": len(values) - len(rows),
        "kept with gaps filled": np.isnan(rows).any(1).sum(),
    }
    notes = "".join(f"; {event}: {count:,}" for event, count in events.items() if count)
    return rows, f"Read {file}: kept {len(rows):,} of {len(values):,} rows{notes}"


def _settle_dates(columns: list[Column], frames: list[pd.DataFrame], marks: Sequence[str]) -> None:
    """Dates whose order is open take the one that the other columns or the test file prove."""
    dated = [column for column in columns if "dates" in column]
    orders = (possible_orders(frame[each["name"]], marks) for each in dated for frame in frames)
    if len(proved := {own[0] for own in orders if len(own) == 1}) == 1:
        for column in dated:
            if proved <= set(possible_orders(frames[0][column["name"]], marks)):
                column["dates"] = column["dates"] or min(proved)


def load(request: Request, path: Path, test_path: Path | None) -> Content:
    """Read and type the files, or raise one error with everything that needs a decision."""
    marks = [folded(mark) for mark in request.gap_marks]
    hints = Hints(
        request.target, request.categories, request.header, request.decimal, request.sheet
    )
    if request.encoding:
        hints = replace(hints, encodings=(request.encoding,))
    sheet = read_table(path, hints)
    given = {key: getattr(request, key) for key in ("drop", "categories", "gap_marks")}
    questions = Questions(given)
    inputs, targets, counters = _describe(sheet, request, marks, questions)
    columns, names = inputs + targets, list(sheet.frame.columns)
    test_values, frames = None, [sheet.frame]
    if test_path and columns:
        hints = replace(
            hints,
            names=[column["name"] for column in targets],
            categories=[column["name"] for column in columns if "categories" in column],
            usual_header=sheet.has_header,
        )
        test = read_table(test_path, hints)
        frames.append(aligned(test, [column["name"] for column in columns], names))
    _settle_dates(columns, frames, marks)
    values = _values(sheet.frame, sheet.decimal, inputs, targets, request, questions)
    if test_path and columns:
        asked = len(questions.lines)
        test_values = _values(frames[1], test.decimal, inputs, targets, request, questions)
        questions.lines[asked:] = [f"In {test_path.name}: {x}" for x in questions.lines[asked:]]
    questions.raise_any(path.name)
    require(inputs, f"{path.name} has no column left to predict from.")

    rows, line = _kept(values, targets, request, path.name)
    own, joins_copies = np.arange(len(rows)), request.repeats == "once"
    firsts = originals(rows, len(inputs)) if joins_copies else own
    if copies := (firsts != own).sum():
        line += f"; copies of another row, which stay on its side of each split: {copies:,}"
    account = [line + "; no header, so columns count from 0" * (not sheet.has_header) + "."]
    classes = targets[0].get("categories")
    require(
        not classes or len(classes) > 1,
        f"The target {targets[0]['name']!r} has only one class, so there is nothing to predict.",
    )
    values_of = rows[:, : len(inputs)]
    require(
        (np.fmax.reduce(values_of) > np.fmin.reduce(values_of)).any(),
        f"Every input of {path.name} is constant, so there is nothing to predict from.",
    )
    columns_account = _columns_account(sheet, inputs, targets, counters)
    targets = [{key: c[key] for key in ("name", "categories") if key in c} for c in targets]
    fingerprint = hashlib.sha256(repr([inputs, targets]).encode())
    fingerprint.update(np.ascontiguousarray(rows).data)
    test_rows, left_out, in_test_file = None, len(values) - len(rows), np.zeros(len(rows), bool)
    if test_path and test_values is not None:
        test_rows, line = _kept(test_values, targets, request, test_path.name)
        fingerprint.update(np.ascontiguousarray(test_rows).data)
        both = originals(np.vstack([rows, test_rows]), len(inputs))
        in_test_file = np.isin(both[: len(rows)], both[len(rows) :]) & joins_copies
        seen = (both[len(rows) :] < len(rows)).sum()
        account.append(line + f"; also in the training file: {seen:,}" * bool(seen) + ".")
        left_out += len(test_values) - len(test_rows)
    encoding = {
        "columns": inputs,
        "classes": classes and kinds.class_names(sheet.frame[targets[0]["name"]], classes),
        "decimal": sheet.decimal,
        "fill": request.missing == "fill",
        "gap_marks": marks,
        "header": sheet.has_header,
        "file_columns": names,
        "sheet": request.sheet,
        "text_encoding": request.encoding,
    }
    account += columns_account
    return Content(
        rows,
        test_rows,
        inputs,
        targets,
        encoding,
        fingerprint.hexdigest()[:12],
        account,
        left_out,
        firsts,
        in_test_file,
        joins_copies and bool(unlikely_repeats(rows).any()),
    )
