"""The rows of one `out` folder. `parts/` is the record; the CSV files are made from it."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.files import atomic
from ddtorch.lazy import pd
from ddtorch.results.columns import ALWAYS, REQUIRED, SCORES, SIZES, TEXT
from ddtorch.results.part import Part, concatenated


def _cell(value: Any) -> Any:
    compound = isinstance(value, list | dict)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False) if compound else value


def _order(value: Any) -> tuple[int, Any]:
    if isinstance(value, int | float):
        return 1, value
    if isinstance(value, list) and all(isinstance(item, int | float) for item in value):
        return 2, value
    return (0, 0) if value is None else (3, str(value))


def _varying(points: list[dict[str, Any]]) -> list[str]:
    """The keys with more than one value among the points of one model, data set or solver."""
    first: dict[tuple[str, Any], Any] = {}
    varying = {}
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

    def _stacked(self, name: str) -> pd.DataFrame:
        tables = [
            part.tables[name] for _, part in sorted(self.parts.items()) if name in part.tables
        ]
        return pd.DataFrame(concatenated(tables))

    def points(self, swept: Iterable[str] = ()) -> pd.DataFrame:
        """Each point's id, its sizes, and the settings that are swept or tell points apart."""
        settings = {
            point: own for part in self.parts.values() for point, own in part.points.items()
        }
        present = {key for own in settings.values() for key in own}
        extra = sorted(
            {*_varying(list(settings.values())), *present.intersection(swept)} - set(ALWAYS)
        )
        keys = [*ALWAYS[:3], *extra, *ALWAYS[3:]]
        ids = sorted(settings, key=lambda point: [_order(settings[point].get(key)) for key in keys])
        columns = {
            key: [_cell(settings[point].get(key)) for point in ids] for key in (*keys, *SIZES)
        }
        return pd.DataFrame({**columns, "point": ids})

    def results(self, swept: Iterable[str] = ()) -> pd.DataFrame:
        """One row for each point and trial, in an order that depends only on their settings."""
        rows = self._stacked("rows")
        failed = (rows["status"] == "failed").to_numpy()
        rows = rows.iloc[np.lexsort((failed, rows["trial"]))].drop_duplicates(["point", "trial"])
        points = self.points(swept)
        table = points.merge(rows, on="point")
        scores = [c for c in SCORES if c in REQUIRED or (c in rows and rows[c].notna().any())]
        text = [c for c in TEXT if c in rows and (rows[c] != "").any()]
        own = sorted(set(rows) - {*SCORES, *TEXT, "point", "trial"})
        settings = [column for column in points if column not in (*SIZES, "point")]
        return table.reindex(columns=[*settings, "trial", *SIZES, *scores, *own, *text, "point"])

    def history(self) -> pd.DataFrame:
        """Training curves, by point, trial, visit and step."""
        rows, keys = self._stacked("history"), ["point", "trial", "visit", "step"]
        if rows.empty:
            return rows
        rows = rows.drop_duplicates(keys).sort_values(keys, ignore_index=True)
        return rows[[*keys, "time", *sorted(set(rows) - {*keys, "time"})]]

    def tasks(self) -> pd.DataFrame:
        """The mean error on each task after each visit, over all trials."""
        rows, keys = self._stacked("tasks"), ["point", "visit", "task"]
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
    import pyarrow.csv

    columns = {}
    for name, values in table.items():
        if values.dtype.kind not in "iufb":
            text = values.astype("str")
            values = text.mask(text.str.match(r"[=+\-@\t\r]"), "'" + text).mask(text == "")
        columns[name] = pa.array(values, from_pandas=True)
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
