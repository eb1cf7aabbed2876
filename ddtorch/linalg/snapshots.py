"""The states along a smooth trajectory, kept as combinations of a few."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ddtorch.lazy import torch
from ddtorch.linalg.system import EPS

_FEW = 24  # a trajectory has about this many independent directions


@dataclass(frozen=True)
class Snapshots:
    """Values of shape (trials, rows, snapshots, outputs), stored as `basis` times `mix`.

    The iterates of a linear method are sums of decaying exponentials, so hundreds of them span
    only about twenty directions above rounding. A linear map, such as predicting on the test set,
    then needs only those twenty.

    >>> times = torch.arange(100.0).double()
    >>> line = torch.stack([times, 2 * times + 1, 5 - times])[None, :, :, None]
    >>> snapshots = Snapshots.of(line)
    >>> snapshots.basis.shape[2], snapshots.at([7]).flatten().round().tolist()
    (2, [7.0, 15.0, -2.0])
    """

    basis: torch.Tensor  # (trials, rows, directions, outputs)
    mix: torch.Tensor | None = None  # (trials, directions, snapshots); None is the identity

    @staticmethod
    def of(values: torch.Tensor) -> Snapshots:
        """Each snapshot is kept to the rounding of its own length."""
        _, rows, count, outputs = values.shape
        if count <= _FEW:
            return Snapshots(values)
        flat = values.transpose(2, 3).flatten(1, 2)
        lengths = flat.square().sum(1, keepdim=True).sqrt()
        if not lengths.isfinite().all():
            return Snapshots(values)
        flat = flat / lengths.clamp(min=1e-300)
        triangle = torch.linalg.qr(flat, mode="r").R
        _, strengths, directions = torch.linalg.svd(triangle, full_matrices=False)
        rank = max(1, int((strengths > 4 * EPS * strengths[:, :1]).sum(1).max()))
        directions = directions[:, :rank]
        basis = (flat @ directions.mT).unflatten(1, (rows, outputs)).transpose(2, 3)
        return Snapshots(basis.contiguous(), directions * lengths)

    def mapped(self, linear: Callable[[torch.Tensor], torch.Tensor]) -> Snapshots:
        """After a linear map of the rows, which takes any number of snapshots at once."""
        return Snapshots(linear(self.basis), self.mix)

    def plus(self, values: torch.Tensor, factors: torch.Tensor) -> Snapshots:
        """With (trials, rows, outputs) values added, times the (trials, snapshots) factors."""
        if self.mix is None:
            return Snapshots(self.basis + values[:, :, None] * factors[:, None, :, None])
        basis = torch.cat([self.basis, values[:, :, None]], 2)
        return Snapshots(basis, torch.cat([self.mix, factors[:, None]], 1))

    @cached_property
    def _flat(self) -> torch.Tensor:
        return self.basis.transpose(2, 3).flatten(1, 2)

    def at(self, index: Sequence[int]) -> torch.Tensor:
        """The snapshots at these positions: (trials, rows, positions, outputs)."""
        if self.mix is None:
            return self.basis[:, :, list(index)]
        _, rows, _, outputs = self.basis.shape
        mixed = self.mix[..., list(index)].mT @ self._flat.mT
        return mixed.unflatten(2, (rows, outputs)).transpose(1, 2)
