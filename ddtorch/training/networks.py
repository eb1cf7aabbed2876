"""Networks as Lightning modules: a stack of two-layer nets, or any one `nn.Module`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from ddtorch.linalg.columns import WORK_LIMIT
from ddtorch.linalg.system import squared_lengths
from ddtorch.training.drivers import minibatch
from ddtorch.training.loop import Driver, Metrics, Schedule, Training

State = dict[str, Tensor]
_GROUP = 8  # hidden units in one block of the second layer


@dataclass(frozen=True)
class Objective:
    """The loss of α(f − f₀), or of f where there is no α, plus ridge · ‖θ‖²/n."""

    inputs: Tensor  # (T, n, d), in the precision of training
    targets: Tensor
    cross_entropy: bool
    output_scale: float | None
    ridge: float


class Networks(Training):
    """W nets in each of T trials."""

    def __init__(
        self,
        objective: Objective,
        measure: Callable[[Any], Metrics],
        driver: Driver,
        schedule: Schedule,
    ) -> None:
        super().__init__(driver, schedule)
        self.objective, self.measure = objective, measure

    def raw(self, inputs: Tensor, *, initial: bool) -> Tensor:
        """(T, rows, W, k) outputs at the current or the initial weights."""
        raise NotImplementedError

    def states(self, *, initial: bool = False) -> list[State]:
        """Each net's state dict, with the trials on a leading axis."""
        raise NotImplementedError

    def norms(self) -> tuple[Tensor, Tensor]:
        """(T, W): ‖θ‖ and ‖θ − θ₀‖."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, scale = inputs.to(self.objective.inputs.dtype), self.objective.output_scale
        raw = self.raw(inputs, initial=False)
        return scale * (raw - self.raw(inputs, initial=True)) if scale else raw

    def metrics(self) -> Metrics:
        return self.measure(self)

    def note(self) -> None:
        self.add_entry(self.position, self.metrics())

    def finished(self) -> bool:
        return not self.norms()[0].isfinite().any()


class Stack(Networks):
    """All the nets' hidden units side by side, so that a step is a few large products.

    Each net is padded to a multiple of eight units with zeros, which get no gradient. The second
    layer works on those groups, and no product mixes two nets, so a NaN stays in its own.
    """

    owner: Tensor

    def __init__(self, states: Sequence[State], activation: str, *rest: Any) -> None:
        super().__init__(*rest)
        self.is_relu = activation == "relu"
        self.widths = [state["0.bias"].shape[1] for state in states]
        groups = [-(-width // _GROUP) for width in self.widths]
        self.starts = [_GROUP * start for start in accumulate(groups, initial=0)]
        inputs = self.objective.inputs

        def joined(parts: list[Tensor]) -> Tensor:
            padded = [nn.functional.pad(part, (0, 0, 0, -part.shape[1] % _GROUP)) for part in parts]
            return torch.cat(padded, 1)

        values = (
            joined([state["0.weight"] for state in states]),  # (T, H, d)
            joined([state["0.bias"][..., None] for state in states]),  # (T, H, 1)
            joined([state["2.weight"].mT for state in states]),  # (T, H, k)
            torch.stack([state["2.bias"] for state in states], 1)[..., None],  # (T, W, k, 1)
        )
        self.initial = [value.to(inputs).contiguous() for value in values]
        self.layers = nn.ParameterList(value.clone() for value in self.initial)
        self.live = list(self.layers)
        self.register_buffer(
            "owner", torch.repeat_interleave(torch.tensor(groups, device=inputs.device))
        )
        self.slopes = [torch.zeros_like(value) for value in self.initial]
        if self.objective.output_scale:
            with torch.no_grad():
                self.baseline = self.raw(inputs, initial=True).flatten(2).contiguous()

    def _pass(self, inputs: Tensor, layers: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Hidden units (T · groups, 8, b) and outputs (T, W, k, b)."""
        first, first_bias, second, second_bias = layers
        trials, rows = len(first), inputs.shape[1]
        hidden = torch.baddbmm(first_bias, first, inputs.mT.expand(trials, -1, -1))
        hidden = (hidden.relu_() if self.is_relu else hidden.tanh_()).view(-1, _GROUP, rows)
        parts = torch.bmm(second.view(len(hidden), _GROUP, -1).mT, hidden)
        outputs = second_bias.repeat(1, 1, 1, rows)
        return hidden, outputs.index_add_(
            1, self.owner, parts.view(trials, len(self.owner), -1, rows)
        )

    def raw(self, inputs: Tensor, *, initial: bool) -> Tensor:
        layers = self.initial if initial else self.live
        step = max(1, WORK_LIMIT // 8 // layers[1].numel())
        parts = [self._pass(rows, layers)[1] for rows in inputs.split(step, 1)]
        return torch.cat(parts, 3).permute(0, 3, 1, 2)

    @torch.no_grad()
    def gradients(self, rows: Tensor | None, share: float) -> None:
        objective, scale = self.objective, self.objective.output_scale
        inputs = minibatch(objective.inputs, rows)
        trials, count, _ = inputs.shape
        hidden, errors = self._pass(inputs, self.live)
        if scale:
            errors.sub_(minibatch(self.baseline, rows).mT.reshape_as(errors)).mul_(scale)
        if objective.cross_entropy:
            errors = errors.softmax(2)
        errors -= minibatch(objective.targets, rows).mT[:, None]
        errors *= share * (1 if objective.cross_entropy else 2) * (scale or 1)

        first, first_bias, second, second_bias = self.slopes
        by_group = errors.index_select(1, self.owner).flatten(0, 1)
        torch.bmm(hidden, by_group.mT, out=second.view(len(hidden), _GROUP, -1))
        back = torch.bmm(self.live[2].view(len(hidden), _GROUP, -1), by_group)
        back *= hidden.sign_() if self.is_relu else hidden.square_().neg_().add_(1)
        back = back.view(trials, -1, count)
        torch.bmm(back, inputs, out=first)
        torch.sum(back, 2, keepdim=True, out=first_bias)
        torch.sum(errors, 3, keepdim=True, out=second_bias)
        for parameter, slope in zip(self.live, self.slopes, strict=True):
            parameter.grad = slope
        if objective.ridge:
            pull = 2 * objective.ridge * share * count / objective.inputs.shape[1]
            torch._foreach_add_(self.slopes, self.live, alpha=pull)

    def states(self, *, initial: bool = False) -> list[State]:
        first, first_bias, second, second_bias = (
            value.detach().double() for value in (self.initial if initial else self.live)
        )
        units = [
            slice(low, low + width) for low, width in zip(self.starts, self.widths, strict=False)
        ]
        return [
            {
                "0.weight": first[:, own],
                "0.bias": first_bias[:, own, 0],
                "2.weight": second[:, own].mT,
                "2.bias": second_bias[:, net, :, 0],
            }
            for net, own in enumerate(units)
        ]

    def norms(self) -> tuple[Tensor, Tensor]:
        def by_net(layers: Sequence[Tensor]) -> Tensor:
            by_unit = torch.stack([squared_lengths(value) for value in layers[:3]]).sum(0)
            by_group = by_unit.unflatten(1, (-1, _GROUP)).sum(2)
            total = layers[3].square().sum((2, 3)).index_add_(1, self.owner, by_group)
            return total.sqrt().double()

        moved = [now - then for now, then in zip(self.live, self.initial, strict=True)]
        return by_net(self.live), by_net(moved)


class Single(Networks):
    """One `nn.Module` under autograd: the user's own, or one whose optimiser mixes parameters."""

    def __init__(self, network: nn.Module, seed: int, *rest: Any) -> None:
        super().__init__(*rest)
        self.network, self.seed = network.to(self.objective.inputs.dtype), seed
        self.start = [copy.deepcopy(self.network).requires_grad_(False).eval()]  # not a submodule
        self._epoch = -1

    def raw(self, inputs: Tensor, *, initial: bool) -> Tensor:
        network = self.start[0] if initial else self.network
        outputs: Tensor = network(inputs[0])[None, :, None]
        return outputs

    def metrics(self) -> Metrics:
        self.network.eval()
        try:
            return super().metrics()
        finally:
            self.network.train()

    @torch.enable_grad()
    def gradients(self, rows: Tensor | None, share: float) -> Tensor:
        if self._epoch != self.position:  # dropout repeats itself in a resumed run
            self._epoch = self.position
            torch.manual_seed(self.seed + self.position)
        objective = self.objective
        outputs = self(minibatch(objective.inputs, rows))[0, :, 0]
        targets = minibatch(objective.targets, rows)[0]
        measure = nn.functional.cross_entropy if objective.cross_entropy else nn.functional.mse_loss
        loss = measure(outputs, targets, reduction="sum")
        if objective.ridge:
            size = sum(value.square().sum() for value in self.network.parameters())
            loss = loss + objective.ridge * len(targets) / objective.inputs.shape[1] * size
        self.network.zero_grad()
        (share * loss).backward()
        return share * loss.detach()

    def states(self, *, initial: bool = False) -> list[State]:
        values = (self.start[0] if initial else self.network).state_dict()
        return [
            {name: (v.double() if v.is_floating_point() else v)[None] for name, v in values.items()}
        ]

    def norms(self) -> tuple[Tensor, Tensor]:
        now, then = (
            nn.utils.parameters_to_vector(network.parameters()).detach().double()
            for network in (self.network, self.start[0])
        )
        return now.norm().view(1, 1), (now - then).norm().view(1, 1)
