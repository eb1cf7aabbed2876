"""How CoCoA splits the columns, and how far it damps the updates."""

from collections.abc import Sequence

from ddtorch.errors import InputError


def block_sizes(partitions: int | Sequence[int], params: int) -> tuple[int, ...]:
    """Checked block sizes. Equal blocks give the remainder to the first ones."""
    if isinstance(partitions, int):
        if not 1 <= partitions <= params:
            raise InputError(
                f"partitions={partitions} must be between 1 and the {params} parameters."
            )
        size, spare = divmod(params, partitions)
        return tuple(size + (node < spare) for node in range(partitions))
    sizes = list(partitions)
    if not sizes or min(sizes) < 1:
        raise InputError(f"partitions={sizes} has an empty block: every size must be at least 1.")
    if sum(sizes) != params:
        raise InputError(
            f"partitions={sizes} sums to {sum(sizes)}, but the model has {params} parameters "
            "(width + fake_features)."
        )
    return tuple(sizes)


def checked_damping(
    nodes: int, aggregation: float | None, sigma: float | None
) -> tuple[float, float]:
    """φ and σ′. The defaults, 1/K and φK, average the nodes' updates and never diverge."""
    phi = 1 / nodes if aggregation is None else aggregation
    if not 0 < phi <= 1:
        raise InputError(f"aggregation={aggregation} must lie in (0, 1].")
    if sigma is not None and not 0 < sigma < float("inf"):
        raise InputError(f"sigma={sigma} must be above 0.")
    return phi, phi * nodes if sigma is None else sigma
