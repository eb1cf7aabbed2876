"""Choose the cheapest accurate route to a set of (width, penalty) fits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ddtorch.lazy import torch
from ddtorch.linalg.dual import dual_path
from ddtorch.linalg.penalties import EIGH_COST, penalty_path
from ddtorch.linalg.primal import primal_path
from ddtorch.linalg.system import Fits, System

_NESTED_COST = 12  # one path over all widths, in Cholesky factorisations


def width_path(system: System, widths: Sequence[int], ridge: float) -> Iterator[Fits]:
    """Fit the ascending `widths` at one penalty."""
    done = 0
    for fits in primal_path(system, widths, ridge):
        done += len(fits.index)
        yield fits
    if done < len(widths):
        for fits in dual_path(system, widths[done:], ridge):
            yield fits.at(range(done, len(widths)))


def routes(
    widths: Sequence[int], ridges: Sequence[float | None]
) -> tuple[dict[float, list[int]], dict[int, list[int]]]:
    """Share out the fits, given each one's width and its penalty (None if the trials' differ).

    Returns the positions of those that follow a path along the widths, by penalty and in
    ascending width; and the positions of those that are fitted a width at a time, by width.
    """
    shared: dict[float | None, list[int]] = defaultdict(list)
    for position, ridge in enumerate(ridges):
        shared[ridge].append(position)
    cost_each = min(1.0, EIGH_COST / len(shared))
    by_penalty: dict[float, list[int]] = {}
    by_width: dict[int, list[int]] = defaultdict(list)
    for ridge, positions in shared.items():
        if ridge is not None and (not ridge or len(positions) * cost_each > _NESTED_COST):
            by_penalty[ridge] = sorted(positions, key=widths.__getitem__)
        else:
            for position in positions:
                by_width[widths[position]].append(position)
    return by_penalty, by_width


def fit_all(system: System, widths: Sequence[int], ridges: torch.Tensor) -> Iterator[Fits]:
    """Fit `A[:, :widths[j]]` at the penalties `ridges[:, j]`, for every j.

    `ridges` is (trials, fits). The fits come in batches and in any order, and each batch's
    `index` says which j it holds.

    >>> from ddtorch.linalg.columns import Columns
    >>> A = torch.tensor([[[1.0, 1.0], [0.0, 1.0]]], dtype=torch.float64)
    >>> system = System(Columns.of(A), y=A.new_ones(1, 2, 1))
    >>> (fits,) = fit_all(system, [1, 2], A.new_zeros(1, 2))
    >>> fits.train_sse.tolist(), fits.rank.tolist()
    ([[1.0, 0.0]], [[1.0, 2.0]])
    """
    pairs = zip(ridges[0].tolist(), (ridges == ridges[:1]).all(0).tolist(), strict=True)
    by_penalty, by_width = routes(widths, [ridge if same else None for ridge, same in pairs])
    for ridge, positions in by_penalty.items():
        for fits in width_path(system, [widths[j] for j in positions], ridge):
            yield fits.at(positions)
    if by_width:
        yield from penalty_path(system, by_width, ridges)


def fit_one(system: System, ridge: torch.Tensor) -> tuple[torch.Tensor, Fits]:
    """The (trials, columns, outputs) weights at the (trials,) penalties, and their fit."""
    plain = System(system.columns, system.y, system.loo, system.centred, counts=system.counts)
    (fits,) = fit_all(plain, [system.columns.count], ridge[:, None])
    assert fits.weights is not None
    return fits.weights[:, :, 0], fits
