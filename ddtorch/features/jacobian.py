"""A network's Jacobian as a feature matrix that is never held whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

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

    def _pulled_back(self, duals: Tensor) -> Iterator[Sequence[Tensor]]:
        """Jᵀα for each row α of `duals`, as a tensor for each parameter."""
        pull_back = func.vjp(self._forward, self.start)[1]
        return (list(pull_back(vector)[0].values()) for vector in duals)

    def transposed_times(self, duals: Tensor, widths: Sequence[int]) -> Tensor:
        slopes = self._pulled_back(duals[0, :, :, 0].T.contiguous())
        stacked = torch.stack([torch.cat([s.flatten() for s in each]) for each in slopes], 1)
        return stacked[None, ..., None] * prefixes(self.count, widths, duals)


class TwoLayerJacobian(Jacobian):
    """In closed form for v φ(W z + b) + c, whose parameters are W, b, v and c in that order.

    Its Gram matrix factorises, at a cost that does not grow with the input dimension:
    Θ[(i, a), (j, b)] = (z_iᵀz_j + 1) Σ_h v_ah v_bh φ′_ih φ′_jh + δ_ab (φ_iᵀφ_j + 1).
    """

    def __init__(self, network: nn.Module, inputs: Tensor, outputs: int, gain: float) -> None:
        super().__init__(network, inputs, outputs, gain)
        assert isinstance(network, nn.Sequential)
        with torch.no_grad():
            self.hidden = network[1](network[0](inputs))  # φ: (n, H)
        is_relu = isinstance(network[1], nn.ReLU)
        self.slopes = self.hidden.sign() if is_relu else 1 - self.hidden.square()
        self.second = self.start["2.weight"]  # v: (k, H)

    def _paths(self, units: slice = slice(None)) -> Tensor:
        """(n, k, units): gain · v_ah φ′_ih."""
        return self.slopes[:, None, units] * (self.gain * self.second[:, units])

    def _block(self, start: int, stop: int) -> Tensor:
        (rows, dim), width = self.inputs.shape, self.hidden.shape[1]
        first, bias, second, _ = accumulate(self.sizes)
        block = self.inputs.new_empty(rows, self.outputs, stop - start)
        for unit in range(start // dim, -(-min(stop, first) // dim)):
            low, high = max(start, unit * dim), min(stop, (unit + 1) * dim)
            inputs = self.inputs[:, None, low - unit * dim : high - unit * dim]
            paths = self._paths(slice(unit, unit + 1))
            torch.mul(paths, inputs, out=block[..., low - start : high - start])
        if (low := max(start, first)) < (high := min(stop, bias)):
            block[..., low - start : high - start] = self._paths(slice(low - first, high - first))
        if (low := max(start, bias)) < stop:
            # Each of the output layer's parameters moves one output, by its unit's value or by 1.
            index = torch.arange(low, stop, device=block.device)
            output = torch.where(index < second, (index - bias) // width, index - second)
            values = torch.where(index < second, self.hidden[:, (index - bias) % width], 1)
            block[..., low - start :] = 0
            block[:, output, index - start] = self.gain * values
        return block.flatten(0, 1)[None]

    def times(self, weights: Tensor, widths: Sequence[int] | None = None) -> Tensor:
        products = []
        for vector in weights[0, :, :, 0].T.contiguous():
            first, bias, second, offset = vector.split(self.sizes)
            moved = torch.addmm(bias, self.inputs, first.view(len(bias), -1).T).mul_(self.slopes)
            direct = torch.addmm(offset, self.hidden, second.view(self.outputs, -1).T)
            products.append(direct.addmm_(moved, self.second.T).flatten())
        return self.gain * torch.stack(products, 1)[None, ..., None]

    def _pulled_back(self, duals: Tensor) -> Iterator[Sequence[Tensor]]:
        for vector in duals:
            errors = self.gain * vector.view(-1, self.outputs)
            back = (errors @ self.second).mul_(self.slopes)
            yield back.T @ self.inputs, back.sum(0), errors.T @ self.hidden, errors.sum(0)

    def add_gram(self, gram: Tensor, start: int, stop: int) -> None:
        if (start, stop) != (0, self.count):
            super().add_gram(gram, start, stop)
            return
        paths, hidden = self._paths().flatten(0, 1), self.hidden
        shape = (len(self.inputs), self.outputs) * 2
        blocks = gram[0].view(shape)
        blocks.addcmul_(
            (paths @ paths.T).view(shape), (self.inputs @ self.inputs.T + 1)[:, None, :, None]
        )
        blocks.diagonal(dim1=1, dim2=3).add_(self.gain**2 * (hidden @ hidden.T + 1)[..., None])
