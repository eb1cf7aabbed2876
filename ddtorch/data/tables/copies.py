"""Rows that are copies of one another: finding them, and keeping them on one side of a split.

A copy on the other side of a split, or left in while its twin is left out, rewards a model for
memorising. But a table of a few patterns repeats itself, and fresh data would too. Only the
repeats that chance does not explain are *true copies*.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from ddtorch.data.base import Problem
from ddtorch.lazy import pd, torch

_ROWS_PER_PATTERN = 5  # from which a table of discrete inputs has few patterns
_DISPUTED = 0.1  # inputs recur by themselves if this share of those that recur has several targets


def _first_equal(rows: np.ndarray) -> np.ndarray:
    """For each row, the position of the first that equals it."""
    frame = pd.DataFrame(rows, copy=False) + 0.0  # adding 0 turns −0 into 0
    hashes = pd.util.hash_pandas_object(frame, index=False)
    _, first, which = np.unique(hashes, return_index=True, return_inverse=True)
    return np.asarray(first[which])


def _frequency(values: np.ndarray) -> np.ndarray:
    """How often each of the values occurs."""
    codes, _ = pd.factorize(values, use_na_sentinel=False)
    return np.asarray(np.bincount(codes)[codes])


def unlikely_repeats(rows: np.ndarray) -> np.ndarray:
    """Which rows repeat an earlier one that independent columns would give under half a time."""
    first = _first_equal(rows)
    repeats = first != np.arange(len(rows))
    if not repeats.any():
        return np.asarray(repeats)
    expected = np.full(len(rows), float(len(rows)))
    for column in rows.T:
        expected *= _frequency(column) / len(rows)
    is_common = _frequency(first) > max(len(rows) / 10, 10)
    return np.asarray(repeats & (expected < 0.5) & ~is_common)


def _has_few_patterns(inputs: np.ndarray, patterns: np.ndarray) -> bool:
    """Whether discrete inputs recur often, and unevenly, as draws from a short list do."""
    firsts, counts = np.unique(patterns, return_counts=True)
    return bool(
        counts.mean() >= _ROWS_PER_PATTERN
        and counts.var() > counts.mean() / 4  # chance makes the two about equal
        and 2 * pd.DataFrame(inputs[firsts]).nunique().max() <= len(firsts)
    )


def originals(rows: np.ndarray, inputs: int) -> np.ndarray:
    """For each row, the position of the first of its true copies, or else its own.

    The first `inputs` columns are the inputs, and the others the targets. Where the same inputs
    come with different targets, they recur by themselves, and only the targets can betray a copy.

    >>> rows = np.array([[0.3, 7], [0.1, 2], [0.3, 7], *np.arange(20).reshape(10, 2) + 10])
    >>> originals(rows, inputs=1)[:4]
    array([0, 1, 0, 3])
    """
    own, is_copy = np.arange(len(rows)), unlikely_repeats(rows)
    if not is_copy.any():
        return own
    first, patterns = _first_equal(rows), _first_equal(rows[:, :inputs])
    if _has_few_patterns(rows[:, :inputs], patterns):
        return own
    recurrences = _frequency(patterns)
    is_disputed = _frequency(first) < recurrences
    if is_disputed[(patterns == own) & (recurrences > 1)].mean() >= _DISPUTED:
        is_copy &= recurrences * _frequency(_first_equal(rows[:, inputs:])) / len(rows) < 0.5
    return np.where(is_copy, first, own)


def held_out(originals: np.ndarray, share: float) -> dict[int, int]:
    """For each size of a group of copies, how many such groups make up `share` of the rows.

    Every split takes these numbers, and so has as many test rows. A lone row is a group of one.
    """
    sizes, groups = np.unique(np.unique(originals, return_counts=True)[1], return_counts=True)
    taken, seen, held = {}, 0, 0
    for size, count in zip(sizes[::-1].tolist(), groups[::-1].tolist(), strict=True):
        seen += size * count
        least = int(size == sizes[0] and not held)
        taken[size] = min(max(round((share * seen - held) / size), least), count)
        held += size * taken[size]
    return taken


def shuffled(originals: np.ndarray, held: dict[int, int], rng: np.random.Generator) -> np.ndarray:
    """The rows' positions in a random order, with copies side by side and `held_out` ones last."""
    firsts, group, sizes = np.unique(originals, return_inverse=True, return_counts=True)
    order = rng.permutation(len(firsts))
    place = np.argsort(order)
    for size, count in held.items():
        place[order[sizes[order] == size][::-1][:count]] += len(firsts)
    return np.argsort(place[group], kind="stable")


@dataclass
class ProblemWithCopies(Problem):
    """One trial in which some training rows are true copies, to be left out together."""

    originals: np.ndarray = field(kw_only=True)  # for each row, the first of its copies

    def distinct(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The positions of the distinct training rows, and how often each occurs, as floats."""
        firsts, counts = np.unique(self.originals, return_counts=True)
        return self.draws.tensor(firsts), self.draws.tensor(counts.astype(float))

    def fakes(self, start: int, stop: int, *, test: bool = False) -> torch.Tensor:
        """Copies share their fake columns too, and so remain copies."""
        columns = super().fakes(start, stop, test=test)
        return columns if test else columns[:, self.originals]


def with_copies(problem: Problem, groups: np.ndarray) -> Problem:
    """`problem`, knowing that its training rows with equal `groups` are true copies, if any are.

    They all take the first one's target, which label noise may have changed.
    """
    first = _first_equal(groups[:, None])
    if (first == np.arange(len(first))).all():
        return problem
    relabelled = replace(problem, targets=problem.targets[:, first])
    return ProblemWithCopies(**vars(relabelled), originals=first)
