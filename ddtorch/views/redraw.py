"""All the figures of a folder: when its sweep ends, and again for `ddtorch plot`."""

from __future__ import annotations

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import yaml
from matplotlib.figure import Figure

from ddtorch.errors import InputError
from ddtorch.plot_settings import Plot
from ddtorch.settings import plain, require, schema
from ddtorch.store import folder
from ddtorch.views import epochs, figures, maps, style
from ddtorch.views.curves import Curves
from ddtorch.views.panels import CLOCKS
from ddtorch.views.plotting import is_figure_name
from ddtorch.views.runs import Run, check_scores

SETTINGS_FILE = "plot.yaml"


def main_figure(run: Run, curves: Curves, plot: Plot) -> Figure:
    """The scores against the swept key; for one trained model, against its training time."""
    logged = tuple(name for name in plot.scores if name in run.history)
    is_alone = len(curves.summary) == 1 and (logged or not plot.scores)
    if len(run.history) and (is_alone or plot.x in CLOCKS):
        plot = replace(
            plot, x=plot.x if plot.x in CLOCKS else "time", y=logged or None, chosen=None
        )
        curves = run.curves(plot)
    return figures.curve_figure(curves, run.theory, plot)


def all_figures(run: Run, curves: Curves, plot: Plot) -> dict[str, Figure | None]:
    """Each figure by its file's name, or None where these results have nothing for it.
    Call it, and save them, within `style.styled`."""
    found = epochs.surfaces(curves, run.history, plot)
    return {
        "curve": main_figure(run, curves, plot),
        "heatmap": maps.two_key_map(curves, plot),
        "epochs": epochs.epoch_figure(found, curves.summary, plot),
        "tasks": maps.task_map(curves, run.tasks, plot),
        "effective": figures.effective_figure(curves, plot),
    }


def save_all(drawn: Mapping[str, Figure | None], out: Path, *, pdf: bool) -> list[Path]:
    """Write figures into a folder, and remove those of ours that no longer apply. A PDF that we
    wrote earlier is drawn again, so that it always matches its PNG."""
    written = []
    for name, figure in drawn.items():
        png, twin = out / f"{name}.png", out / f"{name}.pdf"
        for path in (png, twin) if pdf or folder.is_ours(twin) else (png,):
            if figure is not None:
                style.save(figure, path, folder.own_file)
                figure.set_layout_engine("none")  # it is laid out now, which is half the work
                written.append(path)
            else:
                folder.remove_own(path)
    return written


def write_settings(plot: Plot, out: Path) -> None:
    """Keep the `plot.*` keys, so that `redraw` starts from them."""
    given = {f.name: getattr(plot, f.name) for f in fields(plot)}
    given = {name: plain(value) for name, value in given.items() if value != getattr(Plot, name)}
    if not given:
        folder.remove_own(out / SETTINGS_FILE)
        return
    with folder.own_file(out / SETTINGS_FILE) as scratch:
        scratch.write_text(yaml.safe_dump(given, allow_unicode=True), encoding="utf-8")


def _stored_settings(out: Path) -> dict[str, Any]:
    path = out / SETTINGS_FILE
    if not path.is_file():
        return {}
    try:
        stored = dict(yaml.safe_load(path.read_bytes()) or {})
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged. Mend it or delete it.") from error
    return {key: value for key, value in stored.items() if key in schema(Plot)}


def _settings(paths: Sequence[Path], changes: Mapping[str, Any]) -> Plot:
    for key in changes.keys() - schema(Plot).keys():
        near = difflib.get_close_matches(key, schema(Plot), 1)
        hint = f"Did you mean plot.{near[0]}?" if near else "See --help."
        raise InputError(f"There is no key plot.{key}. {hint}")
    require(not changes.get("fits"), "plot.fits has to fit models. Give it to the sweep itself.")
    stored = _stored_settings(paths[0]) if len(paths) == 1 else {}
    # A stored label or range belongs to the column that it was written for.
    outdated = {axis + key for axis in "xy" for key in ("label", "lim") if axis in changes}
    plot = Plot(**{key: stored[key] for key in stored.keys() - outdated} | dict(changes))
    require(
        not plot.labels or len(set(plot.labels)) == len(plot.labels) == len(paths),
        f"plot.labels must give each of the {len(paths)} runs a name of its own.",
    )
    return plot


def redraw(
    sources: Sequence[str | os.PathLike[str]],
    changes: Mapping[str, Any],
    to: str | os.PathLike[str] | None = None,
) -> list[Path]:
    """Draw finished runs again without fitting anything, and return the files written.

    `changes` are fields of `Plot`. One run starts from the settings that it was drawn with, and
    gets all its figures; several share `comparison.png`. They go into the folder `to`, by default
    the first run's. If `to` names a figure file, the main figure alone is written there.
    """
    require(len(sources), "Name at least one folder of results to plot.")
    paths = [Path(source).expanduser() for source in sources]
    plot = _settings(paths, changes)
    several = dict(zip(plot.labels, paths, strict=True)) if plot.labels else paths
    run = Run.joined(several if plot.labels or len(paths) > 1 else paths[0])
    if plot.x is None and run.is_history:
        plot = replace(plot, x="time")
    over_time = plot.x in CLOCKS
    curves = run.curves(replace(plot, x=None) if over_time else plot)
    if over_time or "y" in changes:
        check_scores(run.curves(plot) if over_time else curves, plot)
    home = paths[0] if paths[0].is_dir() else paths[0].parent
    target = home if to is None else Path(to).expanduser()
    with style.styled(plot):
        if is_figure_name(target) and not target.is_dir():
            style.save(main_figure(run, curves, plot), target)
            return [target]
        require(not target.is_file(), f"out={target} must be a folder, or a figure such as a.pdf.")
        if len(paths) == 1 and paths[0].is_dir():
            drawn = all_figures(run, curves, plot)
        else:
            drawn = {"comparison": main_figure(run, curves, plot)}
        target.mkdir(parents=True, exist_ok=True)
        with folder.locked(target):
            return save_all(drawn, target, pdf=plot.pdf)
