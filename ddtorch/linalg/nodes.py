"""CoCoA's local update, for the blocks of columns that one process owns.

Block k minimises σ′‖A_k Δ‖²/2 − rᵀA_k Δ + λ‖x_k + Δ‖²/2 and moves by φΔ. A block of columns is
(trials, rows, features), its weights are (trials, features, outputs), and the residual r and
every message are (trials, rows, outputs).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, product
from ddtorch.linalg.projection import Projection
from ddtorch.linalg.rounds import Repetition
from ddtorch.linalg.spectrum import Spectrum


class Damping(NamedTuple):
    """φ, σ′ and λ, each (trials, blocks)."""

    aggregation: torch.Tensor
    sigma: torch.Tensor
    ridge: torch.Tensor


class Nodes:
    """One node for each block."""

    picks_per_step = 0  # random numbers that one local step needs

    def __init__(
        self, blocks: Sequence[torch.Tensor], start: Sequence[torch.Tensor], damping: Damping
    ) -> None:
        self.blocks, self.damping = blocks, damping
        self.load(start)

    def load(self, weights: Sequence[torch.Tensor]) -> None:
        """Start from these weights."""
        raise NotImplementedError

    def weights(self) -> list[torch.Tensor]:
        raise NotImplementedError

    def update(
        self,
        residual: torch.Tensor,
        active: torch.Tensor | None = None,
        picks: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Move each block, and return the message Σ_k A_k (φΔ_k).

        `active` is (trials, blocks), and zero for a node that misses the round. `picks` is
        (trials, blocks, steps, picks_per_step) uniform numbers, which choose an inexact node's
        coordinates or rows.
        """
        raise NotImplementedError

    def run(self, residual: torch.Tensor, rounds: int) -> torch.Tensor:
        """The summed messages of many rounds, when every block is here and always active."""
        current = residual.clone()
        for _ in range(rounds):
            current -= self.update(current)
        return residual - current


class ExactNodes(Nodes):
    """Δ_k = (σ′A_kᵀA_k + λI)⁺(A_kᵀr − λx_k), in each block's singular coordinates.

    The blocks' factors stand side by side, so a round is two matrix products.
    """

    def __init__(
        self, blocks: Sequence[torch.Tensor], start: Sequence[torch.Tensor], damping: Damping
    ) -> None:
        self.penalised = bool(damping.ridge.any())
        self.spectra = [
            (not self.penalised and Projection.of(block)) or Spectrum.of(Columns.of(block), block)
            for block in blocks
        ]
        self.ranks = [spectrum.values.shape[1] for spectrum in self.spectra]
        values = torch.cat([spectrum.values for spectrum in self.spectra], 1)[..., None]
        # The rows are (U S)ᵀ.
        self.images = torch.cat([s.left.mT for s in self.spectra], 1).mul_(values)
        aggregation, sigma, self.ridge = map(self._by_coordinate, damping)
        self.gain = torch.where(values > 0, aggregation / (sigma * values**2 + self.ridge), 0)
        super().__init__(blocks, start, damping)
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

    def _by_coordinate(self, by_block: torch.Tensor) -> torch.Tensor:
        ranks = torch.tensor(self.ranks, device=by_block.device)
        return by_block.repeat_interleave(ranks, 1)[..., None]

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
        self,
        residual: torch.Tensor,
        active: torch.Tensor | None = None,
        picks: torch.Tensor | None = None,
        rounds: int = 1,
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
            step *= self._by_coordinate(active)
        self.coordinates += step
        return product(self.images.mT, step)

    def run(self, residual: torch.Tensor, rounds: int) -> torch.Tensor:
        if not (self.rounds.pays(rounds, residual.shape[2]) and rounds > 1):
            return super().run(residual, rounds)
        if self.by_residual:
            return self.update(self.rounds.summed(residual, rounds))
        return self.update(residual, rounds=rounds)

    def weights(self) -> list[torch.Tensor]:
        # The penalty shrinks what a block's rows cannot see by 1 − φ at each update.
        aggregation, _, ridge = self.damping
        kept = torch.where(ridge > 0, (1 - aggregation) ** self.updates, 1)
        parts = self.coordinates[:, :, None].split(self.ranks, 1)
        return [
            spectrum.to_weights(z)[:, :, 0] + share[:, None, None] * unseen
            for spectrum, z, unseen, share in zip(
                self.spectra, parts, self.unseen, kept.T, strict=True
            )
        ]


class InexactNodes(Nodes):
    """Nodes that take a few random steps on their local problem."""

    def load(self, weights: Sequence[torch.Tensor]) -> None:
        self.current = [x.clone() for x in weights]
        self.trial = torch.arange(len(weights[0]), device=weights[0].device)

    def weights(self) -> list[torch.Tensor]:
        return self.current

    def solve(self, node: int, residual: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
        """An approximation of this node's Δ."""
        raise NotImplementedError

    def update(
        self,
        residual: torch.Tensor,
        active: torch.Tensor | None = None,
        picks: torch.Tensor | None = None,
    ) -> torch.Tensor:
        assert picks is not None and active is not None
        message, shares = torch.zeros_like(residual), self.damping.aggregation * active
        for node, block in enumerate(self.blocks):
            change = shares[:, node, None, None] * self.solve(node, residual, picks[:, node])
            self.current[node] += change
            message += block @ change
        return message


class CoordinateNodes(InexactNodes):
    """Each step minimises the local problem along one random coordinate."""

    picks_per_step = 1

    def solve(self, node: int, residual: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
        block, x = self.blocks[node], self.current[node]
        _, sigma, ridge = (values[:, node, None] for values in self.damping)
        change, residual = torch.zeros_like(x), residual.clone()
        for chosen in (picks[..., 0] * block.shape[2]).long().T:
            column = block[self.trial, :, chosen][..., None]
            slope = (column * residual).sum(1) - ridge * (x + change)[self.trial, chosen]
            curvature = sigma * column.square().sum(1) + ridge
            step = torch.where(curvature > 0, slope / curvature, 0)
            change[self.trial, chosen] += step
            residual -= column * (sigma * step)[:, None]
        return change


class SGDNodes(InexactNodes):
    """Each step follows the local problem's gradient on 16 random rows."""

    picks_per_step = 16

    def solve(self, node: int, residual: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
        block, x = self.blocks[node], self.current[node]
        _, sigma, ridge = (values[:, node, None, None] for values in self.damping)
        change, weight = torch.zeros_like(x), block.shape[1] / self.picks_per_step
        for rows in (picks * block.shape[1]).long().unbind(1):
            batch = block[self.trial[:, None], rows]
            error = residual[self.trial[:, None], rows] - sigma * batch @ change
            # The Frobenius norm bounds the minibatch's curvature, so the step is stable.
            curvature = sigma * weight * batch.square().sum((1, 2), keepdim=True) + ridge
            slope = weight * batch.mT @ error - ridge * (x + change)
            change += torch.where(curvature > 0, slope / curvature, 0)
        return change
