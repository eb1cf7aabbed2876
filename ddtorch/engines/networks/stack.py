"""The `stack` engine: two-layer nets of every width and trial, trained side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

from ddtorch.data import Problem
from ddtorch.data.batches import Shuffles, minibatch
from ddtorch.engines.base import checked
from ddtorch.engines.graphs import Replayer
from ddtorch.engines.nets import Nets, NetworkEngine, TrainedNets
from ddtorch.engines.training import Optimization, Training
from ddtorch.experiment import Point
from ddtorch.features.two_layer import Frame, Weights, initial_weights
from ddtorch.lazy import torch
from ddtorch.linalg.columns import WORK_LIMIT
from ddtorch.models import MLP
from ddtorch.scores import weights as scored
from ddtorch.scores.losses import LOSSES
from ddtorch.scores.predictions import Scores, errors
from ddtorch.solvers.descent import Descent

_GROUP = 8  # hidden units in one block of the second layer
_LOSSES = ("squared", "cross_entropy")  # which it may take on standardised targets
Layers = Sequence["torch.Tensor"]


def _side_by_side(states: Sequence[Weights]) -> Layers:
    def joined(parts: list[torch.Tensor]) -> torch.Tensor:
        pad = torch.nn.functional.pad
        return torch.cat([pad(part, (0, 0, 0, -part.shape[1] % _GROUP)) for part in parts], 1)

    return (
        joined([state["0.weight"] for state in states]),  # (trials, units, inputs)
        joined([state["0.bias"][..., None] for state in states]),  # (trials, units, 1)
        joined([state["2.weight"].mT for state in states]),  # (trials, units, outputs)
        torch.stack([state["2.bias"] for state in states], 1)[..., None],  # (·, nets, outputs, 1)
    )


class Stack(Training):
    """All the nets' hidden units side by side, so that a step is a few large products.

    Each net is padded to a multiple of eight units with zeros, which get no gradient. The second
    layer works on those groups, and no product mixes two nets, so a NaN stays in its own.
    """

    def __init__(self, nets: Nets) -> None:
        super().__init__(nets.curve())
        work, lead, model = nets.work, nets.work.lead, checked(nets.model, MLP)
        self.problem, self.frame = work.problem(), Frame.of(work.problem(), lead.fake_features)
        self.is_relu, self.output_scale = model.activation == "relu", model.output_scale
        self.loss, self.ridge, self.widths = LOSSES[model.loss], float(lead.ridge), nets.widths
        problem, frame, dtype = self.problem, self.frame, getattr(torch, model.dtype)

        def rows(own: Problem, *, test: bool) -> tuple[torch.Tensor, torch.Tensor]:
            inputs = own.padded_inputs(lead.fake_features, test=test) - frame.centre
            return inputs.to(dtype), own.test[1] if test else own.targets

        self.splits = {"train": rows(problem, test=False), "test": rows(problem, test=True)}
        if problem.data.n_val:
            self.splits["val"] = rows(problem.on_validation_rows(), test=True)
        self.inputs = self.splits["train"][0]
        self.targets = ((problem.targets - frame.shift) / frame.spread).to(dtype)
        inputs, outputs = self.inputs.shape[2], self.targets.shape[2]
        states = [
            initial_weights(work.draws, inputs, w, outputs, nets.smaller) for w in self.widths
        ]
        self.initial = [value.to(dtype).contiguous() for value in _side_by_side(states)]
        self.layers = [value.clone() for value in self.initial]
        self.slopes = [torch.zeros_like(value) for value in self.initial]
        groups = [-(-width // _GROUP) for width in self.widths]
        self.starts = [_GROUP * start for start in accumulate(groups, initial=0)]
        # The net that each group of units belongs to.
        self.owner = torch.repeat_interleave(torch.tensor(groups, device=self.inputs.device))
        if self.output_scale:
            self.baseline = self._raw(self.inputs, self.initial).flatten(2).contiguous()
        self.shuffles = Shuffles(work.draws, self.inputs.shape[1])
        self.plan = nets.plan(self.widths[-1])  # that of the two-layer net is alike at any width
        made = self.plan.make(self.layers, self.output_scale, fused=True)
        self.optimization = Optimization(*made)
        self.replayer = Replayer([self.optimization.optimizer])

    def _pass(self, inputs: torch.Tensor, layers: Layers) -> tuple[torch.Tensor, torch.Tensor]:
        """Hidden units (trials × groups, 8, rows) and outputs (trials, nets, outputs, rows)."""
        first, first_bias, second, second_bias = layers
        trials, rows = len(first), inputs.shape[1]
        hidden = torch.baddbmm(first_bias, first, inputs.mT.expand(trials, -1, -1))
        hidden = (hidden.relu_() if self.is_relu else hidden.tanh_()).view(-1, _GROUP, rows)
        parts = torch.bmm(second.view(len(hidden), _GROUP, -1).mT, hidden)
        parts = parts.view(trials, len(self.owner), -1, rows)
        return hidden, second_bias.repeat(1, 1, 1, rows).index_add_(1, self.owner, parts)

    def _raw(self, inputs: torch.Tensor, layers: Layers) -> torch.Tensor:
        """(trials, rows, nets, outputs), some rows at a time."""
        step = max(1, WORK_LIMIT // 8 // layers[1].numel())
        parts = [self._pass(rows, layers)[1] for rows in inputs.split(step, 1)]
        return torch.cat(parts, 3).permute(0, 3, 1, 2)

    def gradients(self, rows: torch.Tensor | None) -> None:
        """Backpropagation by hand, into tensors that are reused from step to step."""
        inputs, scale = minibatch(self.inputs, rows), self.output_scale
        (trials, count, _), share = inputs.shape, 1 / self.plan.batch
        hidden, outputs = self._pass(inputs, self.layers)
        if scale:
            outputs.sub_(minibatch(self.baseline, rows).mT.reshape_as(outputs)).mul_(scale)
        wanted = minibatch(self.targets, rows).mT[:, None]
        by_output = self.loss.slopes(outputs, wanted, 2).mul_(share * (scale or 1))

        first, first_bias, second, second_bias = self.slopes
        by_group = by_output.index_select(1, self.owner).flatten(0, 1)
        torch.bmm(hidden, by_group.mT, out=second.view(len(hidden), _GROUP, -1))
        back = torch.bmm(self.layers[2].view(len(hidden), _GROUP, -1), by_group)
        back *= hidden.sign_() if self.is_relu else hidden.square_().neg_().add_(1)
        back = back.view(trials, -1, count)
        torch.bmm(back, inputs, out=first)
        torch.sum(back, 2, keepdim=True, out=first_bias)
        torch.sum(by_output, 3, keepdim=True, out=second_bias)
        for parameter, slope in zip(self.layers, self.slopes, strict=True):
            parameter.grad = slope
        if self.ridge:
            pull = 2 * self.ridge * share * count / self.inputs.shape[1]
            torch._foreach_add_(self.slopes, self.layers, alpha=pull)

    def _step(self, rows: torch.Tensor | None = None) -> None:
        self.gradients(rows)
        self.optimization.optimizer.step()

    def advance(self, until: int) -> int:
        for rows in self.shuffles.batches(self.position, self.plan.batch):
            self.replayer.take(self._step, *([] if rows is None else [rows]))
            self.optimization.end_step()
        self.optimization.end_epoch(lambda: torch.nan)  # it takes no plateau schedule
        return self.position + 1

    def _weight_scores(self, place: int) -> Scores:
        now, first = (self.net(layers, place).values() for layers in (self.layers, self.initial))
        return scored.weight_scores(scored.Weights.of_network(now, first))

    def measure(self) -> Scores:
        each = [self._weight_scores(place) for place in range(len(self.widths))]
        scores = {name: torch.cat([own[name] for own in each], 1) for name in each[0]}
        problem, frame = self.problem, self.frame
        for split, (inputs, targets) in self.splits.items():
            outputs = self._raw(inputs, self.layers)
            if self.output_scale:
                outputs = self.output_scale * (outputs - self._raw(inputs, self.initial))
            outputs = outputs.double() * frame.spread[..., None] + frame.shift[:, :, None]
            scores |= errors(split, outputs, targets, problem.data.has_classes, self.loss)
        return scores

    def note(self) -> None:
        self.curve.add(self.position, self.measure())
        self.curve.offer(self.each_net)

    def each_net(self) -> list[Weights]:
        """Views of the present weights."""
        return [self.net(self.layers, place) for place in range(len(self.widths))]

    def finished(self) -> bool:
        sums = [sum(value.flatten(1).sum(1) for value in net.values()) for net in self.each_net()]
        return not torch.stack(sums).isfinite().any()  # type: ignore[arg-type]

    def net(self, layers: Layers, place: int) -> Weights:
        """The state dict of the net at this place among the widths."""
        first, first_bias, second, second_bias = layers
        own = slice(self.starts[place], self.starts[place] + self.widths[place])
        return {
            "0.weight": first[:, own],
            "0.bias": first_bias[:, own, 0],
            "2.weight": second[:, own].mT,
            "2.bias": second_bias[:, place, :, 0],
        }

    def widest(self, layers: Layers) -> Weights:
        last = self.net(layers, len(self.widths) - 1)
        return {name: value.double() for name, value in last.items()}

    def state(self) -> dict[str, Any]:
        return {"weights": self.layers, **self.optimization.state()}

    def restore(self, state: dict[str, Any]) -> None:
        for layer, saved in zip(self.layers, state["weights"], strict=True):
            layer.copy_(saved)
        self.optimization.restore(state)


@dataclass(frozen=True)
class StackEngine(NetworkEngine):
    """Each net follows the trajectory that it would follow alone."""

    name: ClassVar[str] = "stack"
    shares_widths: ClassVar[bool] = True
    batched_entries: ClassVar[int] = 2**27

    def batches_trials(self, point: Point) -> bool:
        return True

    def supports(self, point: Point) -> bool:
        model, solver = point.model, point.solver
        is_built_in = isinstance(model, MLP) and model.is_two_layer and model.loss in _LOSSES
        is_separable = isinstance(solver, Descent) and solver.is_elementwise
        return (
            super().supports(point)
            and is_built_in
            and is_separable
            and not (point.source.augmentation or point.source.is_redrawn)
        )

    def train(self, nets: Nets) -> TrainedNets:
        stack = Stack(nets)
        stack.run(nets.checks, nets.checkpoint())
        scores = stack.curve.at(stack.position)
        if best := stack.curve.best:
            torch._foreach_copy_(
                stack.layers, stack.initial
            )  # a net that diverged spoilt its padding
            for net, weights in zip(stack.each_net(), best.weights, strict=True):
                for name, values in net.items():
                    values.copy_(weights[name])
        if best or not scores:
            scores = stack.measure()
        states = stack.widest(stack.layers), stack.widest(stack.initial)
        return TrainedNets(scores, stack.optimization.first_step, stack.curve, *states)
