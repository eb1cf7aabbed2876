"""One finished job's rows, as one file that is written atomically and never changed."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch import migrations
from ddtorch.experiment import Point, trainer_identity
from ddtorch.files import FORMAT_VERSION, atomic, check_version, checked_archive
from ddtorch.ids import corrections
from ddtorch.ids.points import earlier_ids, point_id
from ddtorch.job import Job
from ddtorch.scores.rows import Rows, Table


def concatenated(tables: Sequence[Table]) -> Table:
    """Rows of several tables; a column that one lacks is blank there."""
    examples = {name: values for table in tables for name, values in table.items()}
    lengths = [len(next(iter(table.values()))) for table in tables]
    return {
        name: np.concatenate(
            [
                table[name]
                if name in table
                else np.full(length, "" if example.dtype.kind == "U" else np.nan)
                for table, length in zip(tables, lengths, strict=True)
            ]
        )
        for name, example in examples.items()
    }


def _selected(table: Table, rows: np.ndarray) -> Table:
    return {name: values[rows] for name, values in table.items()}


def replaced_by(points: Iterable[Point]) -> frozenset[str]:
    """The ids that these points had before a correction, for `Part.replaces`."""
    ids: list[str] = []
    for point in points:
        earlier: list[Mapping[str, Any]] = [point.identity]
        if point.trainer and (then := migrations.format_2_trainer(point.trainer)):
            earlier.append(point.identity | trainer_identity(then))
        if (mark := corrections.COPIES_STAY) in point.identity:
            earlier.append({key: value for key, value in point.identity.items() if key != mark})
        if (first := migrations.format_1_settings(point.identity)) is not point.identity:
            earlier.append(first)
        if len(earlier) == 1 and not corrections.changed_fits(point.identity):
            continue
        owners = point, point.model, point.data, point.solver
        firsts = {key: value for each in owners for key, value in each.first_defaults().items()}
        for keys in earlier:
            ids += {*earlier_ids(keys, firsts), point_id(keys, firsts)} - {point.id}
    return frozenset(ids)


@dataclass(frozen=True)
class Part:
    """The results of one job.

    `points` maps each point's id to its settings and sizes. `tables` has "rows", with a row for
    each point and trial, and perhaps "history" and "tasks". In each, the column `point` is an id.
    """

    name: str
    points: dict[str, dict[str, Any]]
    tables: dict[str, Table]
    replaces: frozenset[str] = frozenset()  # ids whose rows these have made obsolete
    revision: int = corrections.REVISION
    watched: str = ""  # what follows the id in each point's `key`

    @staticmethod
    def of(job: Job, fitted: Rows) -> Part:
        ids = np.array([point.id for point in job.points])
        rows = {"point": ids.repeat(len(job.trials)), "trial": np.tile(job.trials, len(ids))}
        for name, values in fitted.columns.items():
            rows[name] = (values.astype(str) if values.dtype == object else values).ravel()
        tables = {name: concatenated(pieces) for name, pieces in fitted.tables.items()}
        for table in tables.values():
            table["point"] = ids[table["point"]]
        points = {
            p.id: p.identity
            | p.sizes
            | dict.fromkeys(() if p.model.has_width else ("width", "params"))
            for p in job.points
        }
        name = f"{job.id}-failed" if "reason" in rows else job.id
        watched = job.lead.key.removeprefix(job.lead.id)
        return Part(
            name, points, {"rows": rows, **tables}, replaced_by(job.points), watched=watched
        )

    @property
    def file_name(self) -> str:
        """A job that is repeated after a correction must not overwrite its earlier rows."""
        return f"{self.name}.{self.revision}.npz" if self.revision else f"{self.name}.npz"

    @cached_property
    def outdated(self) -> frozenset[str]:
        """The points whose rows here a later correction has found wrong."""
        if self.revision >= corrections.REVISION:
            return frozenset()
        rows = self.tables["rows"]
        order = rows["point"].argsort(kind="stable")
        ids = rows["point"][order]

        def rows_of(point: str) -> Table:
            own = slice(ids.searchsorted(point), ids.searchsorted(point, "right"))
            return _selected(rows, order[own])

        return frozenset(
            point
            for point, keys in self.points.items()
            if corrections.is_outdated(self.revision, keys, partial(rows_of, point))
        )

    def without(self, points: Collection[str]) -> Part:
        """The same part, less these points and their rows."""
        if not points:
            return self
        return replace(
            self,
            points={point: keys for point, keys in self.points.items() if point not in points},
            tables={
                name: _selected(table, ~np.isin(table["point"], list(points)))
                for name, table in self.tables.items()
            },
        )

    def save(self, folder: Path) -> None:
        """Write an .npz file: a JSON header, each table's numbers as one matrix, and its text."""
        everyone = list(self.points.values())
        common = set(everyone[0]).intersection(*everyone)
        shared = {key: value for key, value in everyone[0].items() if key in common}
        arrays: dict[str, Any] = {}
        numeric = {}
        for name, table in self.tables.items():
            numeric[name] = [column for column, values in table.items() if values.dtype.kind == "f"]
            arrays[name] = np.array([table[column] for column in numeric[name]])
            for column in table.keys() - numeric[name]:
                arrays[f"{name}.{column}"] = table[column]
        header = {
            "format_version": FORMAT_VERSION,
            "revision": self.revision,
            "replaces": sorted(self.replaces),
            "watched": self.watched,
            "settings": shared,
            "points": {
                point: {k: v for k, v in keys.items() if k not in common or shared[k] != v}
                for point, keys in self.points.items()
            },
            "numeric": numeric,
        }
        with atomic(folder / self.file_name) as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(header).encode(), **arrays)

    @staticmethod
    def load(path: Path) -> Part | None:
        """The part in a file, or None for a sound .npz file that is somebody else's."""
        with checked_archive(path, "Move or delete it: a rerun computes what is missing.") as file:
            with np.load(file, allow_pickle=False) as archive:
                if "header" not in archive or "rows" not in archive:
                    return None
                arrays = dict(archive)
            header = json.loads(arrays.pop("header").item())
            check_version(header, path)
            header = migrations.part(header)
            tables = {
                name: dict(zip(columns, arrays.pop(name), strict=True))
                for name, columns in header["numeric"].items()
            }
            for key, values in arrays.items():
                name, column = key.split(".", 1)
                tables[name][column] = values
            points = {point: header["settings"] | own for point, own in header["points"].items()}
            rows = tables["rows"]
            if not len(rows["point"]) == len(rows["trial"]) == len(rows["status"]) >= len(points):
                raise ValueError("rows are missing")
            name = path.name.partition(".")[0]
            replaces = frozenset(header["replaces"])
            return Part(name, points, tables, replaces, header["revision"], header["watched"])
