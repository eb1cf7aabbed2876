"""Everything that a sweep leaves in `out` beside its parts, and what it says at the end."""

from __future__ import annotations

import platform
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from ddtorch import __version__
from ddtorch.experiment import Point
from ddtorch.files import FORMAT_VERSION, atomic
from ddtorch.lazy import pd
from ddtorch.results.saved_model import make_current, on_cpu
from ddtorch.results.store import Store, write_csv
from ddtorch.results.summary import Curves, summarise
from ddtorch.settings import require
from ddtorch.sweeps.plan import Unit
from ddtorch.sweeps.work import Worker

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ddtorch.results.events import LiveCurves


def check_folder(out: Path) -> None:
    """Refuse a folder in which a sweep would overwrite files that no sweep wrote."""
    require(not out.is_file(), f"out={out} is a file. Name a folder.")
    for name in (
        "results.csv",
        "summary.csv",
        "history.csv",
        "tasks.csv",
        "config.yaml",
        "model.pt",
        "curve.png",
    ):
        require(
            not (out / name).exists() or (out / "parts").is_dir(),
            f"out={out} already holds a {name} that would be overwritten. Choose another folder.",
        )


class Publisher:
    """The files describe every row in `out`; the return value and the report, this sweep's."""

    def __init__(
        self, points: Sequence[Point], swept: Sequence[str], store: Store, out: Path | None
    ) -> None:
        self.points, self.swept, self.store, self.out = points, swept, store, out
        self.live: LiveCurves | None = None

    def write_config(self) -> None:
        if self.out is None:
            return
        import yaml

        (self.out / "parts").mkdir(parents=True, exist_ok=True)
        values: dict[str, dict[str, Any]] = {}
        for point in self.points:
            for key, value in point.identity.items():
                values.setdefault(key, {})[str(value)] = value
        fixed = {key: next(iter(seen.values())) for key, seen in values.items() if len(seen) == 1}
        lead = self.points[0]
        paths = {
            f"data.{key}": value
            for key in ("path", "test_path")
            if (value := getattr(lead.data, key, None))
        }
        libraries = {
            name: version(name) for name in ("torch", "lightning", "numpy", "scikit-learn")
        }
        content = {
            "format_version": FORMAT_VERSION,
            "versions": {"ddtorch": __version__, "python": platform.python_version(), **libraries},
            "settings": {**fixed, **paths, "trials": lead.trials, "device": lead.device},
            "swept": {key: list(seen.values()) for key, seen in values.items() if len(seen) > 1},
        }
        with atomic(self.out / "config.yaml") as scratch:
            text = yaml.safe_dump(
                content, sort_keys=False, default_flow_style=False, allow_unicode=True
            )
            scratch.write_text(text, encoding="utf-8")

    def live_curve(self, point: Point, step: int, values: dict[str, float]) -> None:
        from ddtorch.results.events import LiveCurves

        assert self.out
        self.live = self.live or LiveCurves(self.out / "tensorboard")
        keys = [key for key in self.swept if key in point.identity] or ["width"]
        self.live.add(",".join(f"{key}={point.identity[key]}" for key in keys), step, values)

    def close(self) -> None:
        if self.live:
            self.live.close()

    def write_table(self) -> pd.DataFrame | None:
        if self.out is None:
            return None
        with FileLock(self.out / ".lock"):
            return self._write_table(self.out)

    def _write_table(self, out: Path) -> pd.DataFrame | None:
        self.store.refresh()
        if not self.store.parts:
            return None
        results = self.store.results(self.swept)
        write_csv(results, out / "results.csv")
        return results

    def _own_rows(self) -> pd.DataFrame:
        return self.store.results(self.swept, {point.id: point.trials for point in self.points})

    def finish(self, say: Callable[[str], None] | None) -> pd.DataFrame:
        if self.out is None:
            return self._own_rows()
        from ddtorch.results import report

        plot = self.points[0].plot
        with FileLock(self.out / ".lock"):
            results = self._write_table(self.out)
            assert results is not None
            summary = summarise(results)
            write_csv(summary, self.out / "summary.csv")
            self._write_views(self.out, Curves.of(summary, plot.x))
        own = self._own_rows()
        summary = summary if len(own) == len(results) else summarise(own)
        lines = [report.table(Curves.of(summary, plot.x)), *report.troubles(own)]
        chosen = self.points[0].id if len(self.points) == 1 else None
        same_data = len({(point.data, point.seed) for point in self.points}) == 1
        compared = any(p.loo for p in self.points) or all(p.ridge == "loo" for p in self.points)
        if same_data and compared and np.isfinite(summary.get("loo_mse_mean", np.nan)).any():
            best = summary.loc[summary["loo_mse_mean"].idxmin()]
            chosen = best["point"]
            lines.append(report.choice(best, summary))
            if not (self.out / "models" / f"{chosen}.pt").exists():
                point = next(point for point in self.points if point.id == chosen)
                Worker(self.out, keeps_model=True).fit(Unit((point,), (0,)))
        if plot.claim:
            lines.append(f"Claim: {plot.claim}")
        folder = Path(self.points[0].out or "").expanduser()
        saved = ", model.pt" if chosen and make_current(self.out, chosen) else ""
        lines.append(f"Wrote results.csv, summary.csv, curve.png{saved} in {folder}")
        lines.append(f"tensorboard --logdir {shlex.quote(str(folder / 'tensorboard'))}")
        if say:
            say("\n".join(lines))
        return own

    def _write_views(self, out: Path, curves: Curves) -> None:
        from ddtorch.results import events, figures, maps, style

        plot, history, tasks = self.points[0].plot, self.store.history(), self.store.tasks()
        for name, table in (("history", history), ("tasks", tasks)):
            if not table.empty:
                write_csv(
                    pd.DataFrame(self.store.points(self.swept)).merge(table, on="point"),
                    out / f"{name}.csv",
                )
        events.write_all(out / "tensorboard", curves, history)
        alone = len(curves.summary) == 1 and not history.empty
        drawn = {
            "curve": maps.training_figure(history)
            if alone
            else figures.curve_figure(curves, plot.y, plot.title),
            "heatmap": maps.two_key_map(curves),
            "epochs": maps.epoch_map(curves, history),
            "tasks": maps.task_map(curves, tasks),
            "fits": self._fits_figure(),
        }
        for name, figure in drawn.items():
            if figure is not None:
                style.save(figure, out / f"{name}.png", pdf=plot.pdf)

    def _fits_figure(self) -> Figure | None:
        from ddtorch.results.maps import fits_figure

        lead, fitted = self.points[0], {}
        for width in lead.plot.fits:
            job = Worker(None, keeps_model=True).fit(Unit((replace(lead, width=width),), (0,)))
            problem = job.problem()
            if job.model:
                fitted[width] = lead.model.predict(on_cpu(job.model), problem.test[0][0].cpu())[
                    :, 0
                ].numpy()
        if not fitted:
            return None
        splits = (problem.inputs.whole(), problem.targets), problem.test
        train, test = (np.hstack([x[0].cpu(), y[0, :, :1].cpu()]) for x, y in splits)
        return fits_figure(train, test, fitted)
