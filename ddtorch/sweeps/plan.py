"""Choosing each point's engine, and grouping the points into jobs that share work."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ddtorch.engines.base import Engine
from ddtorch.engines.choice import engine_for
from ddtorch.engines.workspace import HISTORY_TRIALS
from ddtorch.experiment import Point
from ddtorch.job import Job
from ddtorch.sweeps.limits import on_its_device

_MOST_TRIALS = 1000
_BATCH_BYTES = 2**31  # trials are not batched past this


def _groups(points: Sequence[Point]) -> Iterator[tuple[Engine, list[Point]]]:
    """Of the ways in which an engine can share work, take the one that leaves fewest groups."""
    by_options = defaultdict(list)
    for point in points:
        engine = engine_for(point)
        by_options[engine, engine.sharing(point)].append(point)
    for (engine, options), alike in by_options.items():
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
            size = engine.points_per_job(group[-1]) or len(group)
            yield from ((engine, group[low : low + size]) for low in range(0, len(group), size))


def _trials_per_job(engine: Engine, group: Sequence[Point]) -> int:
    lead = group[-1]
    can_batch = lead.model.batches_trials and engine.batches_trials(lead)
    if lead.trials == 1 or lead.data.fitted_to_sample or lead.shuffle_tasks or not can_batch:
        return 1
    each = lead.source.memory() + engine.memory(group, 1)
    size = max(1, min(engine.batched_entries // each, _MOST_TRIALS, lead.trials))
    while size > 1 and Job(engine, tuple(group), tuple(range(size))).memory() > _BATCH_BYTES:
        size //= 2
    return size


def plan(points: Sequence[Point]) -> list[Job]:
    """The same points always give the same jobs, so a resumed sweep repeats its arithmetic."""
    jobs, saves_model = [], len(points) == 1 and bool(points[0].out)
    for engine, group in _groups(points):
        lead = group[-1]
        engine.check(on_its_device(lead))
        size = _trials_per_job(engine, group)
        # Only the first few trials log training curves; they get a job of their own.
        logged = min(HISTORY_TRIALS, lead.trials) if engine.keeps_history else 0
        for start, stop in ((0, logged), (logged, lead.trials)):
            for low in range(start, stop, size):
                trials = tuple(range(low, min(low + size, stop)))
                jobs.append(Job(engine, tuple(group), trials, saves_model))
    return jobs
