"""The rows of one `out` folder. `parts/` is the record; the CSV files are made from it."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.files import atomic
from ddtorch.job import Table
from ddtorch.lazy import pd
from ddtorch.results.columns import ALWAYS, REQUIRED, SCORES, SIZES, TEXT
from ddtorch.results.part import Part, concatenated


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


def _varying(points: list[dict[str, Any]]) -> list[str]:
    """The keys with more than one value among the points of one model, data set or solver."""
    first: dict[tuple[str, Any], Any] = {}
    varying: dict[str, None] = {}
    for point in points:
        for key, value in point.items():
            owner = point.get(key.partition(".")[0]) if "." in key else None
            if first.setdefault((key, owner), value) != value:
                varying[key] = None
    return [key for key in varying if key not in SIZES]


class Store:
    """Without a folder, it holds the rows in memory only."""

    def __init__(self, out: Path | None) -> None:
        self.folder = out / "parts" if out else None
        self.parts: dict[str, Part] = {}
        self.refresh()

    def refresh(self) -> list[Part]:
        """Take in, and return, what other processes have written since the last call."""
        paths = sorted(self.folder.glob("*.npz")) if self.folder else []
        fresh = [Part.load(path) for path in paths if path.stem not in self.parts]
        self.parts |= {part.name: part for part in fresh}
        return fresh

    def add(self, part: Part) -> None:
        """A worker that shares this disk has saved the part already."""
        if self.folder and not (self.folder / f"{part.name}.npz").exists():
            part.save(self.folder)
        self.parts[part.name] = part

    def finished(self) -> dict[str, set[int]]:
        """The trials that each point has. A failed row does not count."""
        trials = defaultdict(set)
        for part in self.parts.values():
            rows = part.tables["rows"]
            good = rows["status"] != "failed"
            for point, trial in zip(
                rows["point"][good].tolist(), rows["trial"][good].tolist(), strict=True
            ):
                trials[point].add(trial)
        return trials

    def _stacked(self, name: str) -> Table:
        parts = (part for _, part in sorted(self.parts.items()))
        return concatenated([part.tables[name] for part in parts if name in part.tables])

    def points(self, swept: Iterable[str] = ()) -> Table:
        """Each point's id, its sizes, and the settings that are swept or tell points apart."""
        settings = {
            point: own for part in self.parts.values() for point, own in part.points.items()
        }
        present = {key for own in settings.values() for key in own}
        extra = {*_varying(list(settings.values())), *present.intersection(swept)} - set(ALWAYS)
        keys = [*ALWAYS[:3], *sorted(extra), *ALWAYS[3:]]
        ids = sorted(settings, key=lambda point: [_order(settings[point].get(key)) for key in keys])
        columns = {
            key: _column([settings[point].get(key) for point in ids]) for key in (*keys, *SIZES)
        }
        return {**columns, "point": np.array(ids)}

    def results(
        self, swept: Iterable[str] = (), wanted: Mapping[str, int] | None = None
    ) -> pd.DataFrame:
        """One row for each point and trial, in an order that depends only on their settings.

        `wanted` restricts it to some points, each with its number of trials.
        """
        rows, points = self._stacked("rows"), self.points(swept)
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
        settings = [name for name in points if name not in (*SIZES, "point")]
        first, last = [*settings, "trial", *SIZES, *SCORES], [*TEXT, "point"]
        names = [*first, *sorted(table.keys() - {*first, *last}), *last]
        return pd.DataFrame({name: table[name] for name in names if name in table}, copy=False)

    def history(self) -> pd.DataFrame:
        """Training curves, by point, trial, visit and step."""
        rows, keys = pd.DataFrame(self._stacked("history")), ["point", "trial", "visit", "step"]
        if rows.empty:
            return rows
        rows = rows.drop_duplicates(keys).sort_values(keys, ignore_index=True)
        return rows[[*keys, "time", *sorted(set(rows) - {*keys, "time"})]]

    def tasks(self) -> pd.DataFrame:
        """The mean error on each task after each visit, over all trials."""
        rows, keys = pd.DataFrame(self._stacked("tasks")), ["point", "visit", "task"]
        if rows.empty:
            return rows
        values, groups = rows.drop(columns=[*keys, "trials"]), [rows[key] for key in keys]
        totals = values.mul(rows["trials"], axis=0).groupby(groups).sum(min_count=1)
        return (
            totals / values.notna().mul(rows["trials"], axis=0).groupby(groups).sum()
        ).reset_index()


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Floats keep every digit. Text that a spreadsheet would run as a formula gets a quote."""
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.csv

    columns = {}
    for name, values in table.items():
        if values.dtype.kind in "iufb":
            columns[name] = pa.array(values.to_numpy(), from_pandas=True)
            continue
        text = pa.array(values.astype("str"), pa.large_string(), from_pandas=True)
        text = pyarrow.compute.replace_substring_regex(text, r"^[=+\-@\t\r]", r"'\0")
        columns[name] = pyarrow.compute.if_else(pyarrow.compute.equal(text, ""), None, text)
    with atomic(path) as scratch, scratch.open("wb") as file:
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
    return pd.read_csv(file)
