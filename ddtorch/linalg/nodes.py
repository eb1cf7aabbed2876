"""CoCoA's local update, for the blocks of columns that one process owns.

Block k minimises σ′‖A_k Δ‖²/2 − rᵀA_k Δ + λ‖x_k + Δ‖²/2 and moves by φΔ.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, outer
from ddtorch.linalg.spectrum import Spectrum, repeated_steps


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


class Nodes(Protocol):
    def load(self, weights: Sequence[torch.Tensor]) -> None:
        """Start from these weights."""

    def update(self, residual: torch.Tensor, active: torch.Tensor | None = None) -> torch.Tensor:
        """Move each active block; return the message Σ_k A_k (φΔ_k), shaped (T, n, k)."""

    def weights(self) -> list[torch.Tensor]:
        """Each block's (T, p_k, k) weights."""


class ExactNodes:
    """Δ_k = (σ′A_kᵀA_k + λI)⁺(A_kᵀr − λx_k), in each block's singular coordinates.

    The blocks' factors stand side by side, so a round is two matrix products.
    """

    def __init__(
        self,
        blocks: Sequence[torch.Tensor],
        start: Sequence[torch.Tensor],
        ridge: torch.Tensor,
        aggregation: float,
        sigma: float,
    ) -> None:
        self.spectra = [Spectrum.of(Columns.of(block), block) for block in blocks]
        self.ranks = [spectrum.values.shape[1] for spectrum in self.spectra]
        self.ridge, self.aggregation = ridge[:, None, None], aggregation
        self.penalised = bool(ridge.any())
        values = torch.cat([spectrum.values for spectrum in self.spectra], 1)[..., None]
        # Rows are (U S)ᵀ: contiguous rows suit both products of a round.
        self.images = torch.cat([s.left.mT for s in self.spectra], 1).mul_(values)
        self.gain = torch.where(values > 0, aggregation / (sigma * values**2 + self.ridge), 0)
        self.load(start)

    def load(self, weights: Sequence[torch.Tensor]) -> None:
        pairs = list(zip(self.spectra, weights, strict=True))
        inside = [spectrum.to_coordinates(x[:, :, None]) for spectrum, x in pairs]
        self.unseen = [
            x - spectrum.to_weights(z)[:, :, 0]
            for (spectrum, x), z in zip(pairs, inside, strict=True)
        ]
        self.coordinates = torch.cat(inside, 1)[:, :, 0]
        self.updates = self.coordinates.new_zeros(len(self.coordinates), len(pairs))

    def update(self, residual: torch.Tensor, active: torch.Tensor | None = None) -> torch.Tensor:
        step = (residual.mT @ self.images.mT).mT
        if self.penalised:
            step.addcmul_(self.ridge, self.coordinates, value=-1)
            self.updates += 1 if active is None else active
        step *= self.gain
        if active is not None:
            step *= active.repeat_interleave(active.new_tensor(self.ranks, dtype=torch.long), 1)[
                ..., None
            ]
        self.coordinates += step
        return (step.mT @ self.images).mT

    @cached_property
    def _round_spectrum(self) -> tuple[torch.Tensor, torch.Tensor]:
        rates, vectors = torch.linalg.eigh(outer((self.images * self.gain.sqrt()).mT))
        return rates[..., None], vectors

    def run(self, residual: torch.Tensor, rounds: int) -> torch.Tensor:
        """The summed messages of `rounds` rounds, when every block is here and always active.

        At λ = 0 the update is linear in r, so a long run is one update on r_0 + … + r_{rounds−1},
        which has a closed form in the eigenvectors of one round.
        """
        rank, rows = self.images.shape[1:]
        if not self.penalised and (rounds - 2) * rank > rows * rows // 16:
            rates, vectors = self._round_spectrum
            summed = vectors @ (repeated_steps(rates, rounds) * (vectors.mT @ residual))
            return self.update(summed)
        current = residual.clone()
        for _ in range(rounds):
            current -= self.update(current)
        return residual - current

    def weights(self) -> list[torch.Tensor]:
        # The penalty shrinks what a block's rows cannot see by 1 − φ at each update.
        kept = torch.where(self.ridge[..., 0] > 0, (1 - self.aggregation) ** self.updates, 1)
        parts = self.coordinates[:, :, None].split(self.ranks, 1)
        return [
            spectrum.to_weights(z)[:, :, 0] + share[:, None, None] * unseen
            for spectrum, z, unseen, share in zip(
                self.spectra, parts, self.unseen, kept.T, strict=True
            )
        ]


class InexactNodes:
    """A few random steps on the local problem. Set `picks` before each update: uniform numbers
    of shape (T, blocks, steps, batch) that choose the coordinates or the rows."""

    picks: torch.Tensor

    def __init__(
        self,
        blocks: Sequence[torch.Tensor],
        start: Sequence[torch.Tensor],
        ridge: torch.Tensor,
        aggregation: float,
        sigma: float,
        by_coordinate: bool,
    ) -> None:
        self.blocks, self.ridge = blocks, ridge[:, None, None]
        self.aggregation, self.sigma = aggregation, sigma
        self.solve = self._coordinate_steps if by_coordinate else self._sgd_steps
        self.trial = torch.arange(len(ridge), device=ridge.device)
        self.load(start)

    def load(self, weights: Sequence[torch.Tensor]) -> None:
        self.current = [x.clone() for x in weights]

    def _coordinate_steps(self, node: int, residual: torch.Tensor) -> torch.Tensor:
        block, x, ridge = self.blocks[node], self.current[node], self.ridge[:, 0]
        change, residual = torch.zeros_like(x), residual.clone()
        for chosen in (self.picks[:, node, :, 0] * block.shape[2]).long().T:
            column = block[self.trial, :, chosen][..., None]
            slope = (column * residual).sum(1) - ridge * (x + change)[self.trial, chosen]
            curvature = self.sigma * column.square().sum(1) + ridge
            step = torch.where(curvature > 0, slope / curvature, 0)
            change[self.trial, chosen] += step
            residual -= self.sigma * column * step[:, None]
        return change

    def _sgd_steps(self, node: int, residual: torch.Tensor) -> torch.Tensor:
        block, x = self.blocks[node], self.current[node]
        change, weight = torch.zeros_like(x), block.shape[1] / self.picks.shape[3]
        for rows in (self.picks[:, node] * block.shape[1]).long().unbind(1):
            batch = block[self.trial[:, None], rows]
            error = residual[self.trial[:, None], rows] - self.sigma * batch @ change
            # The Frobenius norm bounds the minibatch's curvature, so the step is stable.
            curvature = self.sigma * weight * batch.square().sum((1, 2), keepdim=True) + self.ridge
            slope = weight * batch.mT @ error - self.ridge * (x + change)
            change += torch.where(curvature > 0, slope / curvature, 0)
        return change

    def update(self, residual: torch.Tensor, active: torch.Tensor | None = None) -> torch.Tensor:
        message = torch.zeros_like(residual)
        for node, block in enumerate(self.blocks):
            change = self.aggregation * self.solve(node, residual)
            if active is not None:
                change *= active[:, node, None, None]
            self.current[node] += change
            message += block @ change
        return message

    def weights(self) -> list[torch.Tensor]:
        return self.current
