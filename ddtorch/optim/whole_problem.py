"""The base of the optimisers that are given a linear model's data, and not its gradient."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ddtorch.settings import require


def same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(
        a is b or (a.device == b.device and torch.equal(a, b))
        for a, b in zip(first, second, strict=True)
    )


class QuickOptimizer(torch.optim.Optimizer):
    """An optimiser whose construction does not import torch's compiler, which takes a second."""

    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)


class WholeProblemOptimizer(QuickOptimizer):
    """Fits the weights x of the predictions Ax to the targets y, with the penalty λ‖x‖².

    Each parameter group holds one block of x. It works from A and y, and ignores `.grad`: a
    gradient has passed through AᵀA, which loses twice as many digits near the interpolation
    threshold.
    """

    blocks: Sequence[Tensor] = ()  # of A, each (trials, rows, its features)
    targets: Tensor  # (trials, rows, outputs)
    is_finished = False  # whether more steps would change nothing

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a block of weights. Call `set_problem` again, with that block's columns too."""
        for key in ("lr", "ridge"):
            value = param_group.get(key, self.defaults.get(key))
            is_valid = value is None or not (torch.as_tensor(value, device="cpu") < 0).any()
            require(is_valid, f"{key}={value} must be at least 0.")
        if param_group.get("lr", self.defaults.get("lr")) is None:
            param_group["lr"] = math.nan  # Lightning's callbacks expect a number in every group
        super().add_param_group(param_group)
        self.blocks = ()

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps the settings and the problem, and finds their factorisations again."""
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        public.pop("step", None)  # a scheduler's wrapper of the method
        return public

    def set_problem(
        self, features: Tensor | Sequence[Tensor], targets: Tensor, *, copy: bool = True
    ) -> None:
        """Give A and y. Giving the same values again keeps their factorisation.

        `features` is (rows, features), or a list with each block's columns. `targets` is (rows,)
        or (rows, outputs), and each block of x is (features,) or (features, outputs). Independent
        problems can share a leading axis of trials on all three. `copy=False` saves memory, if
        you will not change the tensors.
        """
        given = [features] if isinstance(features, Tensor) else list(features)
        stacked = given[0].ndim == 3
        sizes = [parameter.shape[stacked] for parameter in self.parameters]
        columns = [part.shape[-1] for part in given]
        require(
            columns in (sizes, [sum(sizes)]),
            f"The features have {columns} columns, but the blocks have {sizes} rows.",
        )
        shape = given[0].shape[:-1]
        outputs = self.parameters[0].numel() // (sizes[0] * shape[:-1].numel())
        require(
            targets.shape[: len(shape)] == shape and targets.numel() == shape.numel() * outputs,
            f"The targets have shape {tuple(targets.shape)}, but must be {(*shape, outputs)}.",
        )
        parts = given if columns == sizes else given[0].split(sizes, -1)
        blocks = [(part if stacked else part[None]).detach().double() for part in parts]
        targets = targets.detach().reshape(*blocks[0].shape[:2], outputs).double()
        if not self.blocks or not same([*blocks, targets], [*self.blocks, self.targets]):
            *self.blocks, self.targets = (a.clone() if copy else a for a in (*blocks, targets))
            self._forget_problem()

    @property
    def parameters(self) -> list[Tensor]:
        for group in self.param_groups:
            require(len(group["params"]) == 1, "Each parameter group must hold one tensor.")
        return [group["params"][0] for group in self.param_groups]

    def _weights(self) -> list[Tensor]:
        """Copies of the parameters as float64 (trials, features, outputs)."""
        trials, _, outputs = self.targets.shape
        return [
            parameter.detach().reshape(trials, -1, outputs).to(self.targets, copy=True)
            for parameter in self.parameters
        ]

    def _write(self, weights: Sequence[Tensor]) -> None:
        for parameter, values in zip(self.parameters, weights, strict=True):
            parameter.copy_(values.reshape(parameter.shape))

    def _group_values(self, key: str) -> Tensor:
        """(trials, blocks): each group's value, which is a number or has one for each trial."""
        like = self.targets
        values = (
            torch.as_tensor(group[key], dtype=like.dtype, device=like.device)
            for group in self.param_groups
        )
        return torch.stack([value.expand(len(like)) for value in values], 1)

    def _forget_problem(self) -> None:
        raise NotImplementedError

    def _advance(self, count: int | None) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None, count: int | None = None) -> Any:
        """Take `count` iterations in one call, from the parameters as they are now."""
        with torch.enable_grad():
            loss = closure() if closure else None
        require(len(self.blocks), "Call set_problem(features, targets) before step().")
        with torch.no_grad():
            self._advance(count)
        return loss
