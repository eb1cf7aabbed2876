"""CoCoA on isotropic Gaussian features, at λ = 0 and σ′ = φK.

The results are exact after one round per task, or after any number if every block has more
than n + 1 columns. One block is the centralised solution. Missing features count as noise.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ddtorch.settings import require
from ddtorch.theory.numbers import nonnegative, ratio


def _round(
    errors: np.ndarray, sizes: np.ndarray, n: ArrayLike, noise_var: np.ndarray
) -> np.ndarray:
    """e_k ← e_k(1 − (2K − 1)ρ_k/K²) + g_k(σ² + Σ_{j≠k} e_j)/K², blocks on the last axis."""
    nodes = sizes.shape[-1]
    rank = np.minimum(sizes, n)
    others = np.where(np.eye(nodes, dtype=bool), 0, errors[..., None, :]).sum(-1)
    amplified = ratio(rank * (noise_var[..., None] + others), np.abs(sizes - n) - 1)
    kept = 1 - (2 * nodes - 1) * rank / sizes / nodes**2
    return np.asarray(np.where(kept > 0, errors, 0) * kept + amplified / nodes**2)


def cocoa_risk(
    n: ArrayLike, sizes: ArrayLike, powers: ArrayLike, noise_var: ArrayLike
) -> np.ndarray:
    """Exact risk on one task. `sizes` and `powers` (‖x_k‖²) have the blocks on their last axis.

    With ρ_k = min(p_k, n)/p_k and g_k = min(p_k, n)/(|p_k − n| − 1), it is
    σ² + Σ_k ‖x_k‖²(1 − (2K − 1)ρ_k/K²) + g_k(σ² + Σ_{j≠k} ‖x_j‖²)/K².
    """
    n, sizes, powers, noise = nonnegative(n=n, sizes=sizes, powers=powers, noise_var=noise_var)
    return np.asarray(_round(powers, sizes, n[..., None], noise).sum(-1) + noise)


def continual_risk(
    n: ArrayLike, sizes: Sequence[int], coefficients: ArrayLike, noise_var: ArrayLike
) -> np.ndarray:
    """Exact: entry [..., t, s] is the risk on task s after learning tasks 0…t in turn.

    `coefficients` is (..., tasks, p); `n` is one count or one per task, and `noise_var`
    broadcasts against (..., tasks). Every task must bring fresh samples.
    """
    truths = np.asarray(coefficients, dtype=np.float64)
    require(truths.shape[-1] == sum(sizes), "The block sizes must sum to the coefficients' length.")
    tasks, blocks = truths.shape[-2], np.asarray(sizes)
    counts, noise = nonnegative(n=n, noise_var=noise_var)
    counts, noise = np.broadcast_to(counts, tasks), np.broadcast_to(noise, truths.shape[:-1])

    def by_block(values: np.ndarray) -> np.ndarray:
        return np.asarray(np.add.reduceat(values**2, np.cumsum(blocks) - blocks, axis=-1))

    mean = np.zeros_like(truths[..., 0, :])
    scatter = by_block(mean)  # E‖x̂_k − E x̂_k‖²
    risks = []
    for task in range(tasks):
        truth = truths[..., task, :]
        errors = _round(scatter + by_block(mean - truth), blocks, counts[task], noise[..., task])
        seen = np.repeat(np.minimum(blocks, counts[task]) / blocks, blocks)
        mean = mean + seen * (truth - mean) / len(blocks)
        scatter = np.maximum(errors - by_block(mean - truth), 0)
        offsets = ((mean[..., None, :] - truths) ** 2).sum(-1)
        risks.append(scatter.sum(-1)[..., None] + offsets + noise)
    return np.stack(risks, axis=-2)


def best_partition(
    n: int,
    p: int,
    nodes: int,
    max_block: int | None = None,
    signal: float = 1.0,
    noise_var: float = 0.1,
) -> tuple[int, ...]:
    """The block sizes of least `cocoa_risk` for an evenly spread signal, largest first.

    `max_block` defaults to twice the even share. The risk is a sum over blocks, so dynamic
    programming finds the optimum; past 4,000 parameters it works in steps of p/4,000.
    """
    largest = min(p - nodes + 1, -(-2 * p // nodes) if max_block is None else max_block)
    require(
        1 <= nodes <= p <= nodes * largest,
        f"{p} parameters do not split over {nodes} nodes with blocks of 1 to {largest}.",
    )
    unit = max(1, min(-(-p // 4000), (largest - -(-p // nodes)) // 2))
    smallest = max(1, p - (nodes - 1) * largest)
    base = smallest + (p // nodes - smallest) % unit  # keeps the even split on the grid
    units, spare = divmod(p - base * nodes, unit)
    options = np.arange((largest - base - (unit > 1) * unit) // unit + 1)
    sizes = base + options * unit
    power, rank = signal * sizes / p, np.minimum(sizes, n)
    amplified = ratio(rank * (noise_var + signal - power), np.abs(sizes - n) - 1)
    cost = np.minimum(amplified - power * (2 * nodes - 1) * rank / sizes, 1e200)

    best = np.full(units + 1, np.inf)
    best[0] = 0
    choices = np.zeros((nodes, units + 1), dtype=int)
    for node in range(nodes):
        previous, best = best, np.full(units + 1, np.inf)
        for option, price in zip(options.tolist(), cost, strict=True):
            total = previous[: max(units + 1 - option, 0)] + price
            better = total < best[option:]
            best[option:][better], choices[node, option:][better] = total[better], option
    chosen = []
    for node in reversed(range(nodes)):
        option = int(choices[node, units])
        chosen.append(base + option * unit)
        units -= option
    chosen[int(np.argmax(np.abs(np.array(chosen) - n)))] += spare
    return tuple(sorted(chosen, reverse=True))
