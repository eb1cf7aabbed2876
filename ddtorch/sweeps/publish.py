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

from ddtorch import migrations
from ddtorch.experiment import Point
from ddtorch.files import FORMAT_VERSION
from ddtorch.job import Job
from ddtorch.lazy import pd
from ddtorch.store.folder import locked, own_file, tidy
from ddtorch.store.results import Store, write_csv
from ddtorch.store.saved_model import has_model, make_current
from ddtorch.sweeps import limits
from ddtorch.sweeps.work import Worker
from ddtorch.version import __version__
from ddtorch.views.curves import Curves
from ddtorch.views.recommendation import Recommendation, sweep_choice
from ddtorch.views.summary import summarise

if TYPE_CHECKING:
    from ddtorch.views.events import LiveCurves


def done_rows(store: Store, points: Sequence[Point], out: Path | None) -> dict[str, set[int]]:
    """The trials of each point that need no fit.

    A single run leaves its first trial's model. If that row came from a sweep, which kept no
    model, or the model's file is lost, the trial is fitted again.
    """
    finished, point = dict(store.finished()), points[0]
    is_repeated = len(points) == 1 and point.key in finished
    if out and is_repeated and not has_model(out, point.id, store.revision(point.id)):
        finished[point.key] -= {0}
    return finished


class Publisher:
    """Writes a sweep's tables, figures and chosen model, and makes its closing report.

    A folder can hold the rows of many commands. The files describe all of them, while the report
    and the table that `finish` returns describe only this sweep's `points`.
    """

    def __init__(
        self, points: Sequence[Point], swept: Sequence[str], store: Store, out: Path | None
    ) -> None:
        self.points, self.swept, self.store, self.out = points, swept, store, out
        self.live: LiveCurves | None = None

    def write_config(self) -> None:
        """Before any work: tidy the folder, and record this command's settings in config.yaml."""
        if self.out is None:
            return
        import yaml

        tidy(self.out)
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
        settings = {**fixed, **paths, "trials": lead.trials, "device": lead.device}
        if misread := migrations.misread_content(self.out / "config.yaml", settings):
            self.store.note_misreading(misread, settings["data.content"])
        content = {
            "format_version": FORMAT_VERSION,
            "versions": {"ddtorch": __version__, "python": platform.python_version(), **libraries},
            "settings": settings,
            "swept": {key: list(seen.values()) for key, seen in values.items() if len(seen) > 1},
        }
        with own_file(self.out / "config.yaml") as scratch:
            text = yaml.safe_dump(
                content, sort_keys=False, default_flow_style=False, allow_unicode=True
            )
            scratch.write_text(text, encoding="utf-8")

    def live_curve(self, point: Point, step: int, values: dict[str, float]) -> None:
        """Show one step of a point's training curve in TensorBoard while it trains."""
        from ddtorch.views.events import LiveCurves

        assert self.out
        self.live = self.live or LiveCurves(self.out / "tensorboard")
        keys = [key for key in self.swept if key in point.identity] or ["width"]
        self.live.add(",".join(f"{key}={point.identity[key]}" for key in keys), step, values)

    def close(self) -> None:
        if self.live:
            self.live.close()

    def write_table(self) -> pd.DataFrame | None:
        """Bring results.csv up to date with the parts, other processes' included."""
        if self.out is None:
            return None
        with locked(self.out):
            return self._write_table(self.out)

    def _write_table(self, out: Path) -> pd.DataFrame | None:
        self.store.refresh()
        if not self.store.parts:
            return None
        results = self.store.results()
        write_csv(results, out / "results.csv")
        return results

    def _own_rows(self) -> pd.DataFrame:
        return self.store.results({point.id: point.trials for point in self.points})

    def finish(
        self, say: Callable[[str], None] | None, recommendations: Sequence[Recommendation] = ()
    ) -> pd.DataFrame:
        """Write the summary, the views and the chosen model, and return this sweep's rows."""
        if self.out is None:
            return self._own_rows()
        from ddtorch.sweeps.views import write_views
        from ddtorch.views import report

        lead = self.points[0]
        with locked(self.out):
            everything = self._write_table(self.out)
            assert everything is not None
            whole_summary = summarise(everything)
            write_csv(whole_summary, self.out / "summary.csv")
            results, summary = everything, whole_summary
            if len(everything) > sum(point.trials for point in self.points):
                results = self._own_rows()
                summary = summarise(results)
            preferred, verdicts = self._preferred(results, summary, recommendations)
            marked = preferred[0] if len(preferred) == 1 < len(self.points) else None
            write_views(self.out, self.points, everything, whole_summary, self.store, marked)
        if recommendations and verdicts:
            lines = report.troubles(results[results["status"] != "ok"])
        else:
            curves = Curves.of(summary, lead.plot.x)
            lines = [report.table(curves, lead.plot.scores), *report.troubles(results)]
        if outdated := len(self.store.outdated()):
            lines.append(
                f"{outdated} other points in this folder have numbers that a later release has "
                "corrected. Run their command again to replace them."
            )
        for point in self.points:
            if point.id in preferred and not has_model(
                self.out, point.id, self.store.revision(point.id)
            ):
                (job,) = limits.placed([replace(Job.alone(point), saves_model=True)])
                Worker(self.out, keeps_model=True).fit(job)
        lines += verdicts
        if lead.plot.claim:
            lines.append(report.expected(lead.plot.claim))
        folder = Path(lead.out or "").expanduser()
        chosen = lead.id if len(self.points) == 1 else marked
        saved = ", model.pt" if chosen and make_current(self.out, chosen) else ""
        lines.append(f"Wrote results.csv, summary.csv, curve.png{saved} in {folder}")
        lines.append(f"tensorboard --logdir {shlex.quote(str(folder / 'tensorboard'))}")
        if say:
            say("\n".join(lines))
        return results

    def _preferred(
        self,
        results: pd.DataFrame,
        summary: pd.DataFrame,
        recommendations: Sequence[Recommendation],
    ) -> tuple[list[str], list[str]]:
        """The ids of the points that leave-one-out prefers, if it can tell, and a text on each."""
        if recommendations:
            fitted = set(results.loc[results["status"] == "ok", "point"])
            sound = [each for each in recommendations if each.chosen in fitted]
            return [each.chosen for each in sound], [each.text(results) for each in sound]
        lead = self.points[0]
        same_data = all(
            point.seed == lead.seed and point.data.identity == lead.data.identity
            for point in self.points
        )
        compared = any(p.loo for p in self.points) or all(p.ridge == "loo" for p in self.points)
        if not (same_data and compared and np.isfinite(summary.get("loo_mse_mean", np.nan)).any()):
            return [], []
        best = summary.loc[summary["loo_mse_mean"].idxmin()]
        return [best["point"]], [sweep_choice(best, summary)]
