"""The rows of one `out` folder. `parts/` is the record; the CSV files are made from it."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.experiment import is_setting
from ddtorch.files import atomic
from ddtorch.lazy import pd
from ddtorch.scores.columns import ALWAYS, REQUIRED, SCORES, SIZES, TEXT
from ddtorch.scores.rows import Table
from ddtorch.store.folder import own_file
from ddtorch.store.part import Part, concatenated


def _cell(value: Any) -> Any:
    compound = isinstance(value, list | dict)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False) if compound else value


def _column(values: list[Any]) -> np.ndarray:
    """Numbers if all of them are, with NaN for null; else the cells as they are."""
    kinds = set(map(type, values))
    if kinds <= {int, float, type(None)} or kinds == {bool}:
        return np.array(values, dtype=float if type(None) in kinds else None)
    return np.array([_cell(value) for value in values], dtype=object)


def _order(value: Any) -> tuple[int, Any]:
    if isinstance(value, int | float):
        return 1, value
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return 2, value
    return (0, 0) if value is None else (3, str(value))


def _varies(key: str, points: list[dict[str, Any]]) -> bool:
    """Whether a key has more than one value among the points of one model, data set or solver."""
    group, first = key.partition(".")[0] if "." in key else "", dict[Any, Any]()
    return any(
        first.setdefault(point.get(group), point[key]) != point[key]
        for point in points
        if key in point
    )


def _trials(part: Part) -> Iterator[tuple[str, int]]:
    """The point and trial of each row that did not fail."""
    rows = part.tables["rows"]
    good = rows["status"] != "failed"
    return zip(rows["point"][good].tolist(), rows["trial"][good].tolist(), strict=True)


def _stacked(parts: Iterable[Part], name: str) -> Table:
    return concatenated([part.tables[name] for part in parts if name in part.tables])


def _each_trial_once(parts: list[Part]) -> Iterator[Part]:
    """A part's means over trials cannot be split, so of parts that overlap, the larger counts."""
    counted: set[tuple[str, int]] = set()
    for part in sorted(parts, key=lambda part: -len(set(part.tables["rows"]["trial"].tolist()))):
        once = part.without({point for point, _ in counted.intersection(_trials(part))})
        counted.update(_trials(once))
        yield once


def _points(parts: Iterable[Part]) -> tuple[Table, list[str]]:
    """A row for each point, and the settings that lead a table: `ALWAYS`, and those that vary."""
    by_id = {point: own for part in parts for point, own in part.points.items()}
    ids, points = list(by_id), list(by_id.values())
    columns, varying, mixed = {}, [], {}
    for key in sorted(set().union(*points)):
        values = [own.get(key) for own in points]
        if values.count(values[0]) < len(values):
            columns[key], mixed[key] = _column(values), values
            varying += [key] * (key not in (*ALWAYS, *SIZES) and _varies(key, points))
        elif values[0] is not None or key in (*ALWAYS, *SIZES):  # a kernel has no width
            columns[key] = _column(values[:1]).repeat(len(values))
    leading = [*ALWAYS[:3], *varying, *ALWAYS[3:]]
    ranks = [list(map(_order, mixed[key])) for key in leading if key in mixed]
    order = np.array([row[-1] for row in sorted(zip(*ranks, ids, range(len(ids)), strict=True))])
    columns["point"] = np.array(ids)
    return {name: columns[name][order] for name in (*leading, *SIZES, *columns)}, leading


class Store:
    """All the parts of one `out` folder, and the tables that they add up to.

    Without a folder, it holds the rows in memory only.
    """

    def __init__(self, out: Path | None) -> None:
        self.folder = out / "parts" if out else None
        self.parts: dict[str, Part] = {}  # by the names of their files
        self.refresh()

    def refresh(self) -> list[Part]:
        """Take in, and return, what other processes have written since the last call."""
        # A name that starts with a dot is another program's, as macOS's "._" files are.
        paths = sorted(self.folder.glob("[!.]*.npz")) if self.folder else []
        loaded = {path.name: Part.load(path) for path in paths if path.name not in self.parts}
        fresh = {name: part for name, part in loaded.items() if part is not None}
        self.parts |= fresh
        return list(fresh.values())

    def add(self, part: Part) -> None:
        """Take in a part, and save it unless a worker that shares this disk has done so."""
        if self.folder and not (self.folder / part.file_name).exists():
            part.save(self.folder)
        self.parts[part.file_name] = part

    def note_misreading(self, wrong: str, right: str) -> None:
        """Have the rows of one `data.content` replace those of another from the same file."""
        assert self.folder
        with atomic(self.folder / f"{wrong}-{right}.misread") as scratch:
            scratch.touch()

    def _misread(self) -> set[str]:
        """The points on a misread table that has since been read rightly."""
        notes = self.folder.glob("*-*.misread") if self.folder else ()
        if not (pairs := [path.stem.split("-") for path in notes]):
            return set()
        points = (item for part in self.parts.values() for item in part.points.items())
        contents = {point: keys.get("data.content") for point, keys in points}
        wrong = {pair[0] for pair in pairs if pair[1] in contents.values()}
        return {point for point, content in contents.items() if content in wrong}

    def finished(self) -> dict[str, set[int]]:
        """The trials that each point has, by its id and by its key.

        A failed or outdated row does not count.
        """
        trials = defaultdict(set)
        for part in self.parts.values():
            for point, trial in _trials(part.without(part.outdated)):
                trials[point].add(trial)
                trials[point + part.watched].add(trial)
        return trials

    def revision(self, point: str) -> int:
        """How many corrections the row of a point's first trial was computed after."""
        parts = (part for part in self.parts.values() if point in part.points)
        return max((part.revision for part in parts if (point, 0) in _trials(part)), default=0)

    def _shown(self) -> list[Part]:
        """The parts, less the points that were computed again after a correction."""
        # A row that was fitted again only to be logged stays as it first was.
        parts = [self.parts[name] for name in sorted(self.parts)]
        parts.sort(key=lambda part: bool(part.watched))
        replaced = {point for part in parts for point in part.replaces} | self._misread()
        if not replaced and not any(part.outdated for part in parts):
            return parts
        by_age = sorted(parts, key=lambda part: part.revision)
        newest = {point: part.revision for part in by_age for point in part.points}
        return [
            part.without(
                replaced.intersection(part.points)
                | {point for point in part.outdated if newest[point] > part.revision}
            )
            for part in parts
        ]

    def outdated(self) -> set[str]:
        """The points whose rows a correction has found wrong, and that nothing replaces yet."""
        return {point for part in self._shown() for point in part.outdated}

    def points(self) -> Table:
        """Each point's id, its sizes and its settings. A key that is always null is left out."""
        return _points(self._shown())[0]

    def results(self, wanted: Mapping[str, int] | None = None) -> pd.DataFrame:
        """One row for each point and trial, in an order that depends only on their settings.

        The settings that tell points apart come first, and the others last, after the scores.
        `wanted` restricts it to some points, each with its number of trials.
        """
        parts = self._shown()
        rows, (points, leading) = _stacked(parts, "rows"), _points(parts)
        by_id = points["point"].argsort()
        place, trial = by_id[points["point"][by_id].searchsorted(rows["point"])], rows["trial"]
        # A row may be stored twice, or as a failure and a success; the first good one counts.
        order = np.lexsort((rows["status"] == "failed", trial, place))
        order = order[np.r_[True, (np.diff(place[order]) != 0) | (np.diff(trial[order]) != 0)]]
        if wanted is not None:
            trials = np.array([wanted.get(point, 0) for point in points["point"].tolist()])
            order = order[trial[order] < trials[place[order]]]
        table = {name: np.full(len(order), np.nan) for name in REQUIRED}
        for name, values in rows.items():
            if (
                values[order] != "" if values.dtype.kind == "U" else ~np.isnan(values[order])
            ).any():
                table[name] = values[order]
        table |= {name: values[place[order]] for name, values in points.items()}
        first = [*leading, "trial", *SIZES, *SCORES]
        last = [*TEXT, "point", *(name for name in points if name not in (*first, "point"))]
        names = [*first, *sorted(table.keys() - {*first, *last}), *last]
        return pd.DataFrame({name: table[name] for name in names if name in table}, copy=False)

    def history(self) -> pd.DataFrame:
        """Training curves, by point, trial, visit and step."""
        rows = pd.DataFrame(_stacked(self._shown(), "history"))
        keys = ["point", "trial", "visit", "step"]
        if rows.empty:
            return rows
        rows = rows.drop_duplicates(keys).sort_values(keys, ignore_index=True)
        return rows[[*keys, "time", *sorted(set(rows) - {*keys, "time"})]]

    def tasks(self) -> pd.DataFrame:
        """The mean error on each task after each visit, over all trials."""
        parts = _each_trial_once([part for part in self._shown() if "tasks" in part.tables])
        rows, keys = pd.DataFrame(_stacked(parts, "tasks")), ["point", "visit", "task"]
        if rows.empty:
            return rows
        values, groups = rows.drop(columns=[*keys, "trials"]), [rows[key] for key in keys]
        totals = values.mul(rows["trials"], axis=0).groupby(groups).sum(min_count=1)
        return (
            totals / values.notna().mul(rows["trials"], axis=0).groupby(groups).sum()
        ).reset_index()


def _constants_last(table: pd.DataFrame) -> list[str]:
    """The columns in the order for reading: settings that all the rows share go to the end."""
    settings = [name for name in table if is_setting(name) and name not in ALWAYS]
    constant = [name for name in settings if (table[name] == table[name].iloc[0]).all()]
    return [*(name for name in table if name not in constant), *sorted(constant)]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write one of the tables of an `out` folder.

    Floats keep every digit. Text that a spreadsheet would run as a formula gets a quote.
    """
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.csv

    columns = {}
    for name in _constants_last(table):
        values = table[name]
        if values.dtype.kind in "iufb":
            columns[name] = pa.array(values.to_numpy(), from_pandas=True)
            continue
        text = pa.array(values.astype("str"), pa.large_string(), from_pandas=True)
        text = pyarrow.compute.replace_substring_regex(text, r"^[=+\-@\t\r]", r"'\0")
        columns[name] = pyarrow.compute.if_else(pyarrow.compute.equal(text, ""), None, text)
    with own_file(path) as scratch, scratch.open("wb") as file:
        file.write((",".join(columns) + "\n").encode())
        pyarrow.csv.write_csv(
            pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=False)
        )


def load_results(out: str | os.PathLike[str]) -> pd.DataFrame:
    """Every finished row in an `out` folder, even of an interrupted run; or a results CSV."""
    path = Path(out).expanduser()
    store = Store(path)
    if store.parts:
        return store.results()
    file = path / "results.csv" if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{path} holds no results.")
    table = pd.read_csv(file, dtype={"point": str})
    floats = list(table.select_dtypes(float))
    if floats:  # before pandas 3.1, its own parser loses the last digits
        table[floats] = pd.read_csv(file, usecols=floats, engine="pyarrow")[floats].astype(float)
    return table
