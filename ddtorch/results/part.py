"""One finished job's rows, as one file that is written atomically and never changed."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ddtorch.errors import InputError
from ddtorch.files import FORMAT_VERSION, atomic, check_version
from ddtorch.job import Job, Table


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


@dataclass(frozen=True)
class Part:
    """`points` maps each point's id to its settings and sizes. In every table, `point` is an id."""

    name: str
    points: dict[str, dict[str, Any]]
    tables: dict[str, Table]  # "rows", and perhaps "history" and "tasks"

    @staticmethod
    def of(job: Job) -> Part:
        ids = np.array([point.id for point in job.points])
        rows = {"point": ids.repeat(len(job.trials)), "trial": np.tile(job.trials, len(ids))}
        for name, values in job.scores.items():
            rows[name] = (values.astype(str) if values.dtype == object else values).ravel()
        tables = {name: concatenated(pieces) for name, pieces in job.tables.items()}
        for table in tables.values():
            table["point"] = ids[table["point"]]
        points = {
            p.id: p.identity | {"n": p.n, "params": p.params, "threshold": p.model.threshold(p)}
            for p in job.points
        }
        name = f"{job.id}-failed" if "reason" in rows else job.id
        return Part(name, points, {"rows": rows, **tables})

    def save(self, folder: Path) -> None:
        first = next(iter(self.points.values()))
        arrays: dict[str, Any] = {}
        numeric = {}
        for name, table in self.tables.items():
            numeric[name] = [column for column, values in table.items() if values.dtype.kind == "f"]
            arrays[name] = np.array([table[column] for column in numeric[name]])
            for column in table.keys() - numeric[name]:
                arrays[f"{name}.{column}"] = table[column]
        header = {
            "format_version": FORMAT_VERSION,
            "settings": first,
            "points": {
                point: {key: value for key, value in own.items() if first[key] != value}
                for point, own in self.points.items()
            },
            "numeric": numeric,
        }
        with atomic(folder / f"{self.name}.npz") as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(header).encode(), **arrays)

    @staticmethod
    def load(path: Path) -> Part:
        try:
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = json.loads(arrays.pop("header").item())
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged. Delete it to compute its rows again.") from error
        check_version(header, path)
        tables = {
            name: dict(zip(columns, arrays.pop(name), strict=True))
            for name, columns in header["numeric"].items()
        }
        for key, values in arrays.items():
            name, column = key.split(".")
            tables[name][column] = values
        points = {point: header["settings"] | own for point, own in header["points"].items()}
        return Part(path.stem, points, tables)
