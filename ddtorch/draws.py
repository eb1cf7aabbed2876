"""Random numbers that are nested: a smaller draw is a corner of every larger one."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ddtorch.lazy import torch

# Each law has zero mean and unit variance.
LAWS: dict[str, Callable[[np.random.Generator, tuple[int, int]], np.ndarray]] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.uniform(-math.sqrt(3), math.sqrt(3), shape),
    "rademacher": lambda rng, shape: np.where(rng.random(shape) < 0.5, -1.0, 1.0),
}
_FIRST_TILE, _WIDEST_TILE = 16, 256


def seed_device(device: torch.device, seed: int) -> None:
    """Seed torch's own generator, which dropout uses, on this device and on no other."""
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else None
    (generator or torch.default_generator).manual_seed(seed)


def _tiles(start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The fixed column ranges that cover [start, stop). Each has a stream of its own."""
    low = start - start % _WIDEST_TILE
    while low < stop:
        high = low + min(max(low, _FIRST_TILE), _WIDEST_TILE)
        if high > start:
            yield low, high
        low = high


@dataclass(frozen=True)
class Draws:
    """The named random streams of a batch of trials, derived from (seed, trial, task)."""

    seed: int
    trials: tuple[int, ...]
    device: str = "cpu"
    task: int = 0
    tasks: int = 1
    member: int = 0  # of an ensemble

    @property
    def across_tasks(self) -> Draws:
        """The streams of what all tasks share, such as the features."""
        return replace(self, task=0)

    def generators(self, name: str, part: int = 0) -> list[np.random.Generator]:
        stream = zlib.crc32(name.encode())
        rest = [stream, self.task, part, *[self.member] * bool(self.member)]
        return [
            np.random.default_rng(np.array([self.seed, trial, *rest], np.uint32))
            for trial in self.trials
        ]

    def each(
        self, name: str, draw: Callable[[np.random.Generator], Any], part: int = 0
    ) -> torch.Tensor:
        """One draw per trial, stacked on the first axis."""
        return self.tensor(np.stack([draw(rng) for rng in self.generators(name, part)]))

    def matrix(
        self, name: str, rows: int, start: int, stop: int, law: str = "normal"
    ) -> torch.Tensor:
        """Columns [start, stop) of an endless i.i.d. matrix: (trials, rows, stop - start)."""
        out = np.empty((len(self.trials), rows, stop - start))
        for low, high in _tiles(start, stop):
            first, last = max(low, start), min(high, stop)
            for matrix, rng in zip(out, self.generators(name, low), strict=True):
                tile = LAWS[law](rng, (rows, high - low))
                matrix[:, first - start : last - start] = tile[:, first - low : last - low]
        return self.tensor(out)

    def rows(self, name: str, count: int, size: int, law: str = "normal") -> torch.Tensor:
        """(trials, count, size), nested in `count` alone."""
        return self.each(name, lambda rng: LAWS[law](rng, (count, size)))

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)
