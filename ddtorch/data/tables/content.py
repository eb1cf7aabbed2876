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
from ddtorch.data.tables.encoding import UNSEEN, aligned, typed
from ddtorch.data.tables.files import read_table
from ddtorch.data.tables.layout import Hints, Sheet
from ddtorch.data.tables.scaling import is_copy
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
    gap_marks: tuple[str, ...]
    task: str
    missing: str
    repeats: str
    header: bool | None
    decimal: str | None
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
    copies_left_out: int


def _describe(
    sheet: Sheet, request: Request, marks: Sequence[str], questions: Questions
) -> tuple[list[Column], list[Column]]:
    """The input columns and the target columns. One that raises a question is left out."""
    frame, names = sheet.frame, list(sheet.frame.columns)
    wanted = request.target or tuple(filter(None, [sheet.usual_target]))
    require(wanted, f"Set data.target=COLUMN, or -1 for the last. {kinds.listing(names)}")
    targets, dropped, declared = (
        find_columns(names, given, f"data.{key}", by_position=True)
        for key, given in (
            ("target", wanted),
            ("drop", request.drop),
            ("categories", request.categories),
        )
    )
    require(
        len(targets) == 1 or request.task != "classification",
        "data.task=classification takes one target.",
    )
    skipped, inputs = {*targets, *dropped}, []
    require(len(skipped) < len(names), "The table has no column left to predict from.")
    for name, dtype in zip(names, frame.dtypes, strict=True):
        if name in skipped:
            continue
        if name not in declared and (
            dtype.kind in "iuf" or kinds.holds_numbers(frame[name], marks)
        ):
            inputs.append({"name": name})
            continue
        asks = None if name in declared else questions
        if found := kinds.categories_of(as_text(frame[name], marks), asks, is_target=False):
            inputs.append({"name": name, "categories": found})

    name, cells = targets[0], frame[targets[0]]
    forced = name in declared or request.task == "classification"
    if len(targets) > 1 or (request.task == "regression" and not forced):
        return inputs, [{"name": name} for name in targets]
    if not forced and kinds.holds_numbers(cells, marks):
        values, _ = as_numbers(cells, sheet.decimal, marks)
        if not kinds.is_classification(values, questions):
            return inputs, [{"name": name}]
    # Naming the target among the categories keeps a class that is called NA.
    usual = () if name in declared else GAP_MARKS
    text = as_text(cells, (*marks, *usual))
    found = kinds.categories_of(text, None if forced else questions, is_target=True)
    if not forced and kinds.holds_numbers(cells, marks) and len(found) > 2:
        return inputs, [{"name": name}]  # two numbers and a word, which is asked about later
    return inputs, [{"name": name, "categories": found, "gap_marks": usual}] if found else []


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
    for name, cells in wrong.items():
        kinds.ask_about_words(frame[name], cells, decimal, questions, is_target=name in names)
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


def _columns_account(sheet: Sheet, inputs: list[Column], targets: list[Column]) -> list[str]:
    def short(name: str) -> str:
        return name if len(name) <= 30 else f"{name:.29}…"

    def listed(names: Sequence[str]) -> str:
        more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
        return ", ".join(names[:_MOST_NAMES]) + more

    used = {column["name"] for column in inputs + targets}
    classes = targets[0].get("categories")
    groups = {
        "target": [
            f"{short(column['name'])} ({f'{len(classes)} classes' if classes else 'numbers'})"
            for column in targets
        ],
        "numbers": [short(c["name"]) for c in inputs if "categories" not in c],
        "categories": [
            f"{short(c['name'])} ({len(c['categories'])})" for c in inputs if "categories" in c
        ],
        "left out": ["the row names"] * sheet.skipped_row_names
        + [short(name) for name in sheet.frame.columns if name not in used],
    }
    return [f"  {kind}: {listed(names)}" for kind, names in groups.items() if names]


def _kept(
    values: pd.DataFrame, targets: list[Column], request: Request, file: str, *, is_test: bool
) -> tuple[np.ndarray, np.ndarray, str]:
    """The rows without those that gaps rule out, which of them are copies, and a line on both."""
    names = [column["name"] for column in targets]
    rows = values.dropna(subset=names if request.missing == "fill" else None).to_numpy()
    require(len(rows), f"Every row of {file} has a missing value.")
    counts_once = request.repeats == "once" and not is_test
    copies = is_copy(rows) if counts_once else np.zeros(len(rows), bool)
    events = {
        "dropped for gaps": len(values) - len(rows),
        "copies of another row, which count once": copies.sum(),
        "kept with gaps filled": np.isnan(rows[~copies]).any(1).sum(),
    }
    notes = "".join(f"; {event}: {count:,}" for event, count in events.items() if count)
    return rows, copies, f"Read {file}: kept {(~copies).sum():,} of {len(values):,} rows{notes}"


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
    inputs, targets = _describe(sheet, request, marks, questions)
    columns, names = inputs + targets, list(sheet.frame.columns)
    values = _values(sheet.frame, sheet.decimal, inputs, targets, request, questions)
    test_values = None
    if test_path and columns:
        hints = replace(
            hints,
            names=[column["name"] for column in targets],
            categories=[column["name"] for column in columns if "categories" in column],
            usual_header=sheet.has_header,
        )
        test, asked = read_table(test_path, hints), len(questions.lines)
        frame = aligned(test, [column["name"] for column in columns], names)
        test_values = _values(frame, test.decimal, inputs, targets, request, questions)
        questions.lines[asked:] = [f"In {test_path.name}: {x}" for x in questions.lines[asked:]]
    questions.raise_any(path.name)
    require(inputs, f"{path.name} has no column left to predict from.")

    rows, copies, line = _kept(values, targets, request, path.name, is_test=False)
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
    targets = [{key: c[key] for key in ("name", "categories") if key in c} for c in targets]
    fingerprint = hashlib.sha256(repr([inputs, targets]).encode())
    fingerprint.update(np.ascontiguousarray(rows).data)
    test_rows, left_out = None, len(values) - int((~copies).sum())
    if test_path and test_values is not None:
        test_rows, _, line = _kept(test_values, targets, request, test_path.name, is_test=True)
        fingerprint.update(np.ascontiguousarray(test_rows).data)
        seen = is_copy(np.vstack([rows, test_rows]))[len(rows) :] & ~is_copy(test_rows)
        account.append(
            line + f"; also in the training file: {seen.sum():,}" * bool(seen.any()) + "."
        )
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
    account += _columns_account(sheet, inputs, targets)
    return Content(
        rows[~copies] if copies.any() else rows,
        test_rows,
        inputs,
        targets,
        encoding,
        fingerprint.hexdigest()[:12],
        account,
        left_out,
        int(copies.sum()),
    )
