"""CoCoA's local update, for the blocks of columns that one process owns.

Block k minimises σ′‖A_k Δ‖²/2 − rᵀA_k Δ + λ‖x_k + Δ‖²/2 and moves by φΔ.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, product
from ddtorch.linalg.projection import Projection
from ddtorch.linalg.rounds import Repetition
from ddtorch.linalg.spectrum import Spectrum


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
        self.ridge, self.aggregation = ridge[:, None, None], aggregation
        self.penalised = bool(ridge.any())
        self.spectra = [
            (not self.penalised and Projection.of(block)) or Spectrum.of(Columns.of(block), block)
            for block in blocks
        ]
        self.ranks = [spectrum.values.shape[1] for spectrum in self.spectra]
        values = torch.cat([spectrum.values for spectrum in self.spectra], 1)[..., None]
        # The rows are (U S)ᵀ.
        self.images = torch.cat([s.left.mT for s in self.spectra], 1).mul_(values)
        self.gain = torch.where(values > 0, aggregation / (sigma * values**2 + self.ridge), 0)
        self.load(start)
        # A round is a gradient step preconditioned by the gains. At λ = 0 the residual alone
        # carries the state, and is the smaller one if there are more coordinates than rows.
        trials, rank, rows = self.images.shape
        self.by_residual = not self.penalised and rows < rank
        images, root = self.images, self.gain.sqrt()
        self.rounds = (
            Repetition(lambda: (images * root).mT, 0.0, (trials, rows, rank))
            if self.by_residual
            else Repetition(
                lambda: images * root, (self.ridge * self.gain)[..., 0], (trials, rank, rows)
            )
        )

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
            root = self.gain.sqrt()
            step = root * self.rounds.summed(root * step, rounds)
        if active is not None:
            ranks = torch.tensor(self.ranks, device=active.device)
            step *= active.repeat_interleave(ranks, 1)[..., None]
        self.coordinates += step
        return product(self.images.mT, step)

    def run(self, residual: torch.Tensor, rounds: int) -> torch.Tensor:
        """The summed messages of `rounds` rounds, when every block is here and always active."""
        if self.rounds.pays(rounds, residual.shape[2]) and rounds > 1:
            if self.by_residual:
                return self.update(self.rounds.summed(residual, rounds))
            return self.update(residual, rounds=rounds)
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
