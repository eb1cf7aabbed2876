"""Grouping points into units of work that fit in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import psutil

from ddtorch.experiment import Point
from ddtorch.job import HISTORY_TRIALS
from ddtorch.models import MLP
from ddtorch.settings import require

_MOST_TRIALS = 1000


@dataclass(frozen=True)
class Unit:
    """What one job computes. Its rows reach the disk together."""

    points: tuple[Point, ...]
    trials: tuple[int, ...]

    @property
    def rows(self) -> int:
        return len(self.points) * len(self.trials)

    def missing(self, finished: Mapping[str, set[int]]) -> list[Unit]:
        by_trials = defaultdict(list)
        for point in self.points:
            have = finished.get(point.id)
            by_trials[
                tuple(t for t in self.trials if t not in have) if have else self.trials
            ].append(point)
        return [Unit(tuple(points), trials) for trials, points in by_trials.items() if trials]


def _groups(points: Sequence[Point]) -> Iterator[list[Point]]:
    """Of the ways in which a solver can share work, take the one that leaves fewest groups."""
    by_options = defaultdict(list)
    for point in points:
        by_options[type(point.solver), point.solver.sharing(point)].append(point)
    for (_, options), alike in by_options.items():
        best: dict[str, list[Point]] = {}
        for keys in options:
            groups = defaultdict(list)
            for point in alike:
                groups[point.without(*keys)].append(point)
            best = groups if not best or len(groups) < len(best) else best
            if len(best) == 1:
                break
        for group in best.values():
            group.sort(key=lambda point: (point.params, point.width, point.n))
            size = group[-1].solver.points_per_job(group[-1]) or len(group)
            yield from (group[low : low + size] for low in range(0, len(group), size))


def _check_memory(group: list[Point]) -> None:
    lead = group[-1]
    needed, available = lead.memory() // lead.solver.ranks, psutil.virtual_memory().total
    if isinstance(lead.model, MLP):
        needed += 8 * sum(lead.solver.memory(point) for point in group[:-1])
    sizes = {
        "width": lead.width,
        "fake_features": lead.fake_features,
        "data.n": lead.n,
        "pool": lead.pool or 0,
    }
    if lead.data.has_truth:
        sizes["data.dim"] = lead.source.inputs
    key = max(sizes, key=sizes.__getitem__)
    require(
        needed <= available,
        f"This needs about {needed / 2**30:,.0f} GB, "
        f"and the machine has {available / 2**30:.0f} GB. "
        f"Lower {key}, now {sizes[key]:,}.",
    )


def plan(points: Sequence[Point]) -> list[Unit]:
    """The same points always give the same units, so a resumed sweep repeats its arithmetic."""
    units = []
    for group in _groups(points):
        _check_memory(group)
        lead = group[-1]
        size = min(lead.solver.trials_per_job(group), _MOST_TRIALS)
        if lead.data.fitted_to_sample or lead.shuffle_tasks or not lead.model.batches_trials:
            size = 1
        # Only the first few trials log training curves; they get a job of their own.
        logged = min(HISTORY_TRIALS, lead.trials) if lead.solver.keeps_history else 0
        for start, stop in ((0, logged), (logged, lead.trials)):
            for low in range(start, stop, size):
                units.append(Unit(tuple(group), tuple(range(low, min(low + size, stop)))))
    return units
