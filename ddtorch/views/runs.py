"""Finished runs as figures read them: from folders, CSV files or tables, alone or together."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from ddtorch.errors import InputError
from ddtorch.experiment import is_setting
from ddtorch.plot_settings import Plot
from ddtorch.scores.columns import SCORES, SIZES, TEXT
from ddtorch.settings import require
from ddtorch.store.results import Store, load_results
from ddtorch.views.curves import NAME, RUN, Curves
from ddtorch.views.panels import CLOCKS, check_plot, is_drawn, panel_for
from ddtorch.views.summary import across_visits, summarise

Source: TypeAlias = pd.DataFrame | str | os.PathLike[str]
THEORY_FILE = "theory.csv"
_BOOKKEEPING = ("point", "trial", "visit", "step", *TEXT, *SIZES)


def read_theory(out: Path) -> pd.DataFrame:
    """The predictions between a folder's measured points; empty if it has none."""
    path, ids = out / THEORY_FILE, {"after": str, "before": str}
    if not path.is_file():
        return pd.DataFrame()
    try:
        table = pd.read_csv(path, dtype=ids)
    except ValueError as error:
        raise InputError(f"{path} is damaged. Delete it, and run the sweep again.") from error
    return table if {*ids, "along", "value"} <= set(table) else pd.DataFrame()


def _with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    """A table from `groupby` holds its keys in the index."""
    named = any(table.index.names) and not set(table.index.names) & set(table)
    return table.reset_index(drop=not named)


def _own_keys(table: pd.DataFrame, known: list[str], x: str | None) -> list[str]:
    """The user's columns that tell apart rows which the `known` columns do not."""
    keys: list[str] = []

    def distinct(*more: str) -> int:
        columns = [*known, *keys, *more]
        return len(table[columns].drop_duplicates()) if columns else 1

    own = [c for c in table if not (is_setting(c) or c in SCORES or c in (*_BOOKKEEPING, *known))]
    for column in sorted(own, key=lambda column: column != x):
        # A number that is different in nearly every row is a measurement, and names nothing.
        is_score = table[column].dtype.kind == "f" and 2 * table[column].nunique() > len(table)
        if (column == x or not is_score) and distinct(column) > distinct():
            keys.append(column)
    return keys


@dataclass(frozen=True)
class Run:
    """The tables of one finished run, or of several joined. All but `results` may be empty.

    >>> table = pd.DataFrame({"width": [10, 20], "test_mse": [0.5, 0.3]})
    >>> [str(label) for label, _ in Run.joined({"old": table, "new": table}).curves(Plot())]
    ['old', 'new']
    """

    results: pd.DataFrame
    history: pd.DataFrame = field(default_factory=pd.DataFrame)
    tasks: pd.DataFrame = field(default_factory=pd.DataFrame)
    theory: pd.DataFrame = field(default_factory=pd.DataFrame)

    @staticmethod
    def of(source: Source) -> Run:
        """Read an `out` folder, a CSV file, or a table of results or of training curves."""
        if not isinstance(source, pd.DataFrame):
            require(
                isinstance(source, str | os.PathLike),
                f"A run to plot must be a folder, a CSV file or a table, not {source!r:.60}.",
            )
            path = Path(source).expanduser()
            if path.is_dir() and (store := Store(path)).parts:
                return Run(store.results(), store.history(), store.tasks(), read_theory(path))
            source = load_results(path)
        table = _with_named_index(source).rename(columns=str)
        require(len(table), "There are no results to plot.")
        if not {"point", "trial", "visit", *CLOCKS} <= set(table):
            return Run(table)
        ends = table.sort_values(["visit", "time"]).drop_duplicates(["point", "trial"], keep="last")
        return Run(ends.sort_index().drop(columns=["visit", *CLOCKS]), table)

    @staticmethod
    def joined(sources: Source | Sequence[Source] | Mapping[str, Source]) -> Run:
        """One run, a list of them, or a mapping from each one's label."""
        if isinstance(sources, Mapping):
            column, names, sources = NAME, [*map(str, sources)], [*sources.values()]
        elif isinstance(sources, list | tuple):
            column, names = RUN, _names(sources)
        else:
            return Run.of(sources)
        require(len(sources), "There are no results to plot.")
        runs = [Run.of(source) for source in sources]

        def together(name: str) -> pd.DataFrame:
            tables = [getattr(run, name) for run in runs]
            named = [t.assign(**{column: n}) for t, n in zip(tables, names, strict=True) if len(t)]
            return pd.concat(named, ignore_index=True) if named else pd.DataFrame()

        return Run(*(together(each.name) for each in fields(Run)))

    @property
    def is_history(self) -> bool:
        """Whether the run was given as its training curves, as in `history.csv`."""
        return "width" in self.history

    def _training_table(self) -> pd.DataFrame:
        """The training curves with each point's settings, and one clock through all its tasks."""
        require(
            len(self.history), "There are no training curves here. Use solver=gd, sgd or cocoa."
        )
        history = self.history.assign(**{key: across_visits(self.history, key) for key in CLOCKS})
        keys = [key for key in ("point", NAME, RUN) if key in history]
        settings = [c for c in self.results if (is_setting(c) or c in SIZES) and c not in history]
        return history.merge(self.results[[*keys, *settings]].drop_duplicates(keys), on=keys)

    def curves(self, plot: Plot) -> Curves:
        """The curves against `plot.x`. That may be any column: a setting, a size, a score, one
        that the user added, or the `time` of the training curves."""
        x = plot.x
        is_training = x in CLOCKS and x not in self.results
        table = self._training_table() if is_training else self.results
        check_plot(plot, set(table))
        require(
            x is None or x in table or x == "solver.first_block",
            f"These results have no column {x} for plot.x.",
        )
        if "point" in table and table["point"].isna().any():
            table = table.drop(columns="point")  # a table from `risk_curve` has no ids
        by = [key for key in (NAME, RUN) if key in table] + [str(x)] * is_training
        ids = ["point"] if "point" in table else [c for c in table if is_setting(c)]
        by += _own_keys(table, [*ids, *by, *["trial"] * ("trial" in table)], x)
        measured = [name for name in plot.scores if name in table]
        for name in measured:
            require(table[name].dtype.kind in "iuf", f"plot.y={name} must hold numbers.")
        if x in table and not (is_setting(str(x)) or x in (*SIZES, *by)):
            is_number = table[x].dtype.kind in "iuf" and x != "trial"
            (measured if is_number else by).append(str(x))
        curves = Curves.of(summarise(table, by, measured), x, by)
        require(curves.x in curves.summary, "Name the column for the horizontal axis with plot.x.")
        return curves


def check_scores(curves: Curves, plot: Plot) -> None:
    """Refuse to draw an empty panel."""
    for name in plot.scores:
        require(
            any(is_drawn(curves.summary, column) for column in panel_for(name).columns),
            f"These results have no values of {name} for plot.y.",
        )


def _names(sources: Sequence[Source]) -> list[str]:
    """A folder goes by its name, and a table by its place in the list."""
    names = [
        Path(source).absolute().name if isinstance(source, str | os.PathLike) else "run"
        for source in sources
    ]
    counts = Counter(names)
    return [f"{name} {at}" if counts[name] > 1 else name for at, name in enumerate(names, 1)]
