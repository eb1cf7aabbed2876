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


def fit_all(system: System, widths: Sequence[int], ridges: torch.Tensor) -> Iterator[Fits]:
    """Fit `A[:, :widths[j]]` at the penalties `ridges[:, j]`, for every j, in any order."""
    shared: dict[float | None, list[int]] = defaultdict(list)
    same_in_all_trials = (ridges == ridges[:1]).all(0).tolist()
    for j, ridge in enumerate(ridges[0].tolist()):
        shared[ridge if same_in_all_trials[j] else None].append(j)
    cost_each = min(1.0, EIGH_COST / len(shared))
    by_width: dict[int, list[int]] = defaultdict(list)
    for ridge, positions in shared.items():
        if ridge == 0 or (ridge and len(positions) * cost_each > _NESTED_COST):
            positions.sort(key=widths.__getitem__)
            for fits in width_path(system, [widths[j] for j in positions], ridge):
                yield fits.at(positions)
        else:
            for j in positions:
                by_width[widths[j]].append(j)
    if by_width:
        yield from penalty_path(system, by_width, ridges)


def fit_one(system: System, ridge: torch.Tensor) -> tuple[torch.Tensor, Fits]:
    """The (T, p, k) weights on all the columns at the (T,) penalties, and their fit."""
    plain = System(system.columns, system.y, system.loo, system.centred)
    (fits,) = fit_all(plain, [system.columns.count], ridge[:, None])
    assert fits.weights is not None
    return fits.weights[:, :, 0], fits
