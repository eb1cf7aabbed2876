"""A network's Jacobian as a feature matrix that is never held whole."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, func, nn

from ddtorch.linalg.columns import HOLD_LIMIT, WORK_LIMIT, Columns, prefixes


class Jacobian(Columns):
    """Row (i, a) and column j hold gain · ∂f_a(z_i)/∂θ_j, for one trial."""

    def __init__(self, network: nn.Module, inputs: Tensor, outputs: int, gain: float) -> None:
        self.network, self.inputs, self.outputs, self.gain = network, inputs, outputs, gain
        self.start = {n: p.detach() for n, p in network.named_parameters() if p.requires_grad}
        self.sizes = [value.numel() for value in self.start.values()]
        super().__init__(self._block, (1, len(inputs) * outputs, sum(self.sizes)))

    def _forward(self, parameters: dict[str, Tensor], inputs: Tensor | None = None) -> Tensor:
        rows = self.inputs if inputs is None else inputs
        result: Tensor = func.functional_call(self.network, {**self.start, **parameters}, (rows,))
        return self.gain * result.flatten()

    def _block(self, start: int, stop: int) -> Tensor:
        block = self.inputs.new_empty(len(self.inputs), self.outputs, stop - start)
        one_row = func.jacrev(lambda parameters, row: self._forward(parameters, row[None]))
        high = 0
        for name, value in self.start.items():
            low, high = high, high + value.numel()
            first, last = max(low, start), min(high, stop)
            step = max(1, WORK_LIMIT // (value.numel() * self.outputs))
            for row in range(0, len(self.inputs) if first < last else 0, step):
                rows = slice(row, row + step)
                slopes = func.vmap(one_row, (None, 0))({name: value}, self.inputs[rows])[name]
                flat = slopes.reshape(len(slopes), self.outputs, -1)
                block[rows, :, first - start : last - start] = flat[..., first - low : last - low]
        return block.flatten(0, 1)[None]

    def hold(self, limit: int = HOLD_LIMIT) -> Columns:
        return self

    def times(self, weights: Tensor, widths: Sequence[int] | None = None) -> Tensor:
        products = []
        for vector in weights[0, :, :, 0].T:
            parts = zip(self.start.items(), vector.contiguous().split(self.sizes), strict=True)
            tangent = {name: part.view_as(value) for (name, value), part in parts}
            products.append(func.jvp(self._forward, (self.start,), (tangent,))[1])
        return torch.stack(products, 1)[None, ..., None]

    def transposed_times(self, duals: Tensor, widths: Sequence[int]) -> Tensor:
        pull_back = func.vjp(self._forward, self.start)[1]
        slopes = [pull_back(vector)[0].values() for vector in duals[0, :, :, 0].T]
        stacked = torch.stack([torch.cat([s.flatten() for s in each]) for each in slopes], 1)
        return stacked[None, ..., None] * prefixes(self.count, widths, duals)


class TwoLayerJacobian(Jacobian):
    """Its Gram matrix factorises, at a cost that does not grow with the input dimension:
    Θ[(i, a), (j, b)] = (z_iᵀz_j + 1) Σ_h v_ah v_bh φ′_ih φ′_jh + δ_ab (φ_iᵀφ_j + 1)."""

    network: nn.Sequential

    def add_gram(self, gram: Tensor, start: int, stop: int) -> None:
        if (start, stop) != (0, self.count):
            super().add_gram(gram, start, stop)
            return
        first, activation, _ = self.network
        with torch.no_grad():
            before = first(self.inputs)
        hidden, slopes = func.jvp(activation, (before,), (torch.ones_like(before),))[:2]
        paths = (self.gain * slopes[:, None] * self.start["2.weight"]).flatten(0, 1)
        shape = (len(self.inputs), self.outputs) * 2
        blocks = gram[0].view(shape)
        blocks.addcmul_(
            (paths @ paths.T).view(shape), (self.inputs @ self.inputs.T + 1)[:, None, :, None]
        )
        blocks.diagonal(dim1=1, dim2=3).add_(self.gain**2 * (hidden @ hidden.T + 1)[..., None])
