"""CoCoA's local update, for the blocks of columns that one process owns.

Block k minimises σ′‖A_k Δ‖²/2 − rᵀA_k Δ + λ‖x_k + Δ‖²/2 and moves by φΔ. A block of columns is
(trials, rows, features), its weights are (trials, features, outputs), and the residual r and
every message are (trials, rows, outputs).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ddtorch.lazy import torch
from ddtorch.linalg.columns import Columns, outer, product
from ddtorch.linalg.grams import mirrored
from ddtorch.linalg.projection import Projection
from ddtorch.linalg.rounds import Factored, Repetition
from ddtorch.linalg.snapshots import Snapshots
from ddtorch.linalg.spectrum import Spectrum
from ddtorch.linalg.system import apply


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


def _round(
    images: torch.Tensor,
    gain: torch.Tensor,
    ridge: torch.Tensor,
    damping: Damping,
    by_residual: bool,
) -> Factored:
    """The H of a round's step, v ← v − H v, on the residual or else on coordinates over √gain."""
    (trials, rank, rows), root = images.shape, gain.sqrt()
    # Each block adds a matrix whose eigenvalues are at most φ/σ′, and its penalty at most φ.
    shares = (damping.aggregation / damping.sigma).sum(1)
    top = float(shares.max() + (damping.aggregation * (damping.ridge > 0)).max())
    if by_residual:
        return Factored(
            lambda v: product(images.mT, gain * product(images, v)),
            lambda: mirrored(outer((images * root).mT)),
            (trials, rows, rank),
            top,
        )

    def times(v: torch.Tensor) -> torch.Tensor:
        return root * product(images, product(images.mT, root * v)) + ridge * gain * v

    def form() -> torch.Tensor:
        matrix = mirrored(outer(images * root))
        matrix.diagonal(dim1=1, dim2=2).add_((ridge * gain)[..., 0])
        return matrix

    return Factored(times, form, (trials, rank, rows), top)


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
        _, rank, rows = self.images.shape
        self.by_residual = not self.penalised and rows < rank
        self.rounds = Repetition(
            _round(self.images, self.gain, self.ridge, damping, self.by_residual)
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
    ) -> torch.Tensor:
        step = self._slope(residual).mul_(self.gain)
        if active is None:
            return self._move(step, 1)
        return self._move(step.mul_(self._by_coordinate(active)), active)

    def _slope(self, residual: torch.Tensor) -> torch.Tensor:
        slope = product(self.images, residual)
        return slope.addcmul_(self.ridge, self.coordinates, value=-1) if self.penalised else slope

    def _move(self, step: torch.Tensor, updates: torch.Tensor | float) -> torch.Tensor:
        self.coordinates += step
        if self.penalised:
            self.updates += updates
        return product(self.images.mT, step)

    def _steps(self, residual: torch.Tensor, counts: Sequence[int]) -> Snapshots:
        """How far the coordinates move in each of these numbers of rounds."""
        gain = self.gain[..., None]
        if self.by_residual:
            sums = Snapshots.of(self.rounds.summed(residual, counts))
            return sums.mapped(lambda values: gain * apply(self.images, values))
        sums = Snapshots.of(self.rounds.summed(self.gain.sqrt() * self._slope(residual), counts))
        return sums.mapped(lambda values: gain.sqrt() * values)

    def run(self, residual: torch.Tensor, rounds: int) -> torch.Tensor:
        """The summed messages of many rounds, when every block is here and always active."""
        return self._move(self._steps(residual, [rounds]).basis[:, :, 0], float(rounds))

    def run_through(
        self, residual: torch.Tensor, counts: Sequence[int]
    ) -> tuple[torch.Tensor, Snapshots]:
        """`run` up to the last of the ascending `counts`, with the weights after each of them."""
        steps, rounds = self._steps(residual, counts), residual.new_tensor([*map(float, counts)])
        weights = steps.mapped(lambda values: torch.cat(self._to_weights(values), 1))
        weights = weights.plus(
            torch.cat(self.weights(), 1), torch.ones_like(rounds).expand(len(residual), -1)
        )
        # Blocks that shrink at the same pace share one direction.
        shrinking, now = self._shrinking(), self._unseen_now()
        for pace in shrinking.unique(dim=1).T if self.penalised else ():
            alike = (shrinking == pace[:, None]).all(0).tolist()
            unseen = torch.cat([x * same for x, same in zip(now, alike, strict=True)], 1)
            weights = weights.plus(unseen, pace[:, None] ** rounds - 1)
        return self._move(steps.at([-1])[:, :, 0], float(counts[-1])), weights

    def _shrinking(self) -> torch.Tensor:
        """(trials, blocks): a penalty shrinks what a block's rows cannot see by 1 − φ a round."""
        return torch.where(self.damping.ridge > 0, 1 - self.damping.aggregation, 1)

    def _unseen_now(self) -> list[torch.Tensor]:
        kept = self._shrinking() ** self.updates
        return [share[:, None, None] * x for share, x in zip(kept.T, self.unseen, strict=True)]

    def _to_weights(self, coordinates: torch.Tensor) -> list[torch.Tensor]:
        parts = zip(self.spectra, coordinates.split(self.ranks, 1), strict=True)
        return [spectrum.to_weights(z) for spectrum, z in parts]

    def weights(self) -> list[torch.Tensor]:
        seen = self._to_weights(self.coordinates[:, :, None])
        return [x[:, :, 0] + unseen for x, unseen in zip(seen, self._unseen_now(), strict=True)]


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
