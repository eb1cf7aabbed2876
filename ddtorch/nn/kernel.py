"""The kernel machine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ddtorch.features.kernels import KERNELS, named_kernel
from ddtorch.features.random import BANDWIDTH_ROWS, median_bandwidth
from ddtorch.linalg.kernel_ridge import KernelBasis
from ddtorch.nn.base import Options, training_arguments
from ddtorch.nn.linear import FeatureNet
from ddtorch.nn.losses import LossArgument
from ddtorch.nn.scoring import Metrics
from ddtorch.nn.shapes import flat_rows
from ddtorch.nn.state import keep_arguments
from ddtorch.optim.plan import Interval, Named
from ddtorch.settings import require


class KernelNet(FeatureNet):
    """f(z) = k(z, Z)α, for the training inputs Z. It is a linear model on the features
    k(z, Z) K^(−1/2), where K = k(Z, Z), so the length of `weight` is the kernel's own norm of f.
    Training therefore ends at kernel ridge regression, or at the interpolant of least norm.
    Modes of K that rounding cannot tell from zero are dropped. With an intercept K is centred,
    and α sums to zero.

    Beside the arguments that `FeatureNet` and `Net` explain:

    Args:
        centres: Z, of shape (samples, …). `load_from_checkpoint` passes that shape alone.
        kernel: "gaussian", "laplace", "relu" or "ntk"; see `ddtorch.features.kernels`.
        bandwidth: of the first two. By default, half the median distance between centres.
        bias: of "relu": a constant that is appended to each input.
        origin: the (inputs,) point from which "ntk" measures. By default, the centres' mean.

    >>> net = KernelNet(torch.eye(5), outputs=2, kernel="laplace")
    >>> net(torch.zeros(3, 5)).shape, net.duals.shape
    (torch.Size([3, 2]), torch.Size([5, 2]))
    """

    centres: Tensor
    origin: Tensor
    inverse_root: Tensor
    dropped_modes: Tensor
    kernel_means: Tensor

    def __init__(
        self,
        centres: Tensor | Sequence[int],
        outputs: int = 1,
        kernel: str = "gaussian",
        bandwidth: float | None = None,
        *,
        bias: float = 0.0,
        origin: Tensor | None = None,
        partitions: int | Sequence[int] | None = None,
        intercept: bool = False,
        loss: LossArgument = "squared",
        ridge: float = 0.0,
        optimizer: Named = "SGD",
        lr: float | None = None,
        optimizer_options: Options | None = None,
        schedule: Named | None = None,
        schedule_options: Options | None = None,
        schedule_interval: Interval | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        require(kernel in KERNELS, f"kernel={kernel} must be one of {', '.join(KERNELS)}.")
        require(bandwidth is None or bandwidth > 0, f"bandwidth={bandwidth} must be above 0.")
        has_bandwidth = kernel in ("gaussian", "laplace")
        require(has_bandwidth or not bandwidth, f"kernel={kernel} has no bandwidth.")
        is_shape = isinstance(centres, Sequence) and all(isinstance(n, int) for n in centres)
        rows = torch.zeros(list(centres)) if is_shape else torch.as_tensor(centres).detach()
        require(rows.ndim >= 2, f"centres has shape {tuple(rows.shape)}, not (samples, inputs).")
        require(rows.isfinite().all(), "centres holds a NaN or an infinity.")
        super().__init__(
            len(rows),
            outputs,
            partitions=partitions,
            intercept=intercept,
            **training_arguments(locals()),
        )
        rows = rows.flatten(1).to("cpu", torch.float64, copy=True)
        if has_bandwidth:
            bandwidth = bandwidth or median_bandwidth(rows[:BANDWIDTH_ROWS])
        self.kernel = named_kernel(kernel, rows.shape[1], bandwidth, bias)
        origin = rows.mean(0) * (kernel == "ntk") if origin is None else origin.cpu().clone()
        self.register_buffer("centres", rows)
        self.register_buffer("origin", origin.to(rows))
        if is_shape:  # a checkpoint fills these in
            blank = rows.new_zeros(1, len(rows), len(rows))
            self._take(KernelBasis(blank, blank[..., :0], blank[:, :1]))
        else:
            self._take(KernelBasis.of(self.similarities(rows)[None], intercept))
        keep_arguments(self, centres=rows.shape, kernel=kernel, bandwidth=bandwidth, bias=bias)

    def _take(self, basis: KernelBasis) -> None:
        for name, trials in vars(basis).items():
            self.register_buffer(name, trials[0].clone())

    def _load_from_state_dict(self, saved: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if f"{prefix}inverse_root" in saved:  # then this takes the saved shape
            self.dropped_modes = self.dropped_modes.new_zeros(())
        super()._load_from_state_dict(saved, prefix, *rest)

    def similarities(self, x: Tensor) -> Tensor:
        """k(x, Z): (rows, samples)."""
        rows = flat_rows(x, self.centres.shape[1]).to(self.centres.dtype)
        return self.kernel(rows - self.origin, self.centres - self.origin)

    def features(self, x: Tensor) -> Tensor:
        basis = KernelBasis(self.inverse_root, self.dropped_modes, self.kernel_means)
        return basis.features(self.similarities(x))

    @property
    def duals(self) -> Tensor:
        """α: (samples, outputs)."""
        return self.inverse_root @ self.weight

    def set_duals(self, duals: Tensor) -> None:
        """Become k(z, Z)α + `offset` for this (samples, outputs) α. No mode is dropped then."""
        basis, weights = KernelBasis.holding(self.similarities(self.centres)[None], duals[None])
        self._take(basis)
        self.means.zero_()
        self.set_weight(weights[0])
