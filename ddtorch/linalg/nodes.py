"""CoCoA's local update, for the blocks of columns that one process owns.

Block k minimises σ′‖A_k Δ‖²/2 − rᵀA_k Δ + λ‖x_k + Δ‖²/2 and moves by φΔ.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

from ddtorch.errors import InputError
from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, outer, product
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
        self.penalised, self.asked = bool(ridge.any()), 0
        values = torch.cat([spectrum.values for spectrum in self.spectra], 1)[..., None]
        # The rows are (U S)ᵀ.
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

    def update(
        self, residual: torch.Tensor, active: torch.Tensor | None = None, rounds: int = 1
    ) -> torch.Tensor:
        step = product(self.images, residual)
        if self.penalised:
            step.addcmul_(self.ridge, self.coordinates, value=-1)
            self.updates += rounds if active is None else active
        if rounds == 1:
            step *= self.gain
        else:
            rates, vectors = self._round_in_coordinates
            step = vectors @ (repeated_steps(rates, rounds) * (vectors.mT @ step))
        if active is not None:
            ranks = torch.tensor(self.ranks, device=active.device)
            step *= active.repeat_interleave(ranks, 1)[..., None]
        self.coordinates += step
        return product(self.images.mT, step)

    @cached_property
    def _round_in_coordinates(self) -> tuple[torch.Tensor, torch.Tensor]:
        """A round is a gradient step preconditioned by the gains; these are its eigenpairs."""
        root = self.gain.sqrt()
        hessian = outer(self.images * root)
        hessian.diagonal(dim1=1, dim2=2).add_((self.ridge * self.gain)[..., 0])
        rates, vectors = torch.linalg.eigh(hessian)
        return rates[..., None], vectors * root

    @cached_property
    def _round_in_residuals(self) -> tuple[torch.Tensor, torch.Tensor]:
        rates, vectors = torch.linalg.eigh(outer((self.images * self.gain.sqrt()).mT))
        return rates[..., None], vectors

    def run(self, residual: torch.Tensor, rounds: int) -> torch.Tensor:
        """The summed messages of `rounds` rounds, when every block is here and always active.

        Rounds are linear, so many of them have a closed form in the eigenvectors of one. It is
        used once the rounds asked for have cost as much as finding those would. At λ = 0 the
        residual alone carries the state, which is smaller if there are more columns than rows.
        """
        rank, rows = self.images.shape[1:]
        by_residual = not self.penalised and rows < rank
        self.asked += rounds
        if rounds > 2 and self.asked * rank * rows > (rows if by_residual else rank) ** 3 // 4:
            if not by_residual:
                return self.update(residual, rounds=rounds)
            rates, vectors = self._round_in_residuals
            return self.update(vectors @ (repeated_steps(rates, rounds) * (vectors.mT @ residual)))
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
