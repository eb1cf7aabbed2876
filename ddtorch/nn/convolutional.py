"""The two families of Nakkiran et al., "Deep Double Descent" (2019), as plain torch modules.

Both take images of `input_shape`, which is (channels, height, width), or (channels, length) for
signals. A batch may be shaped so or flat. Convolutions have no bias, which batch normalisation
would cancel. With `bfloat16`, the arithmetic is in mixed precision and the weights stay float32.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn


class _ImageNet(nn.Module):
    """What the families share: a signal is an image of one line, with kernels of one line."""

    body: nn.Sequential  # from (rows, channels, height, width) to (rows, features, 1, 1)
    head: nn.Linear

    def __init__(self, input_shape: Sequence[int], bfloat16: bool) -> None:
        super().__init__()
        if len(input_shape) not in (2, 3):
            raise ValueError(
                "input_shape must be (channels, height, width) or (channels, length), "
                f"not {tuple(input_shape)}."
            )
        self.channels, self.is_mixed = input_shape[0], bfloat16
        self.sides = (1, *input_shape[1:])[-2:]
        self.kernel = (3 if self.sides[0] > 1 else 1, 3)

    def forward(self, inputs: Tensor) -> Tensor:
        images = inputs.reshape(len(inputs), self.channels, *self.sides)
        if self.is_mixed or not images.is_cuda:  # there, convolutions are faster in this layout
            images = images.to(memory_format=torch.channels_last)
        # A CUDA graph cannot hold autocast's cache. Without `bfloat16`, a Trainer's autocast holds.
        mixed = (
            torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False)
            if self.is_mixed
            else nullcontext()
        )
        with mixed:
            logits: Tensor = self.head(self.body(images).flatten(1))
        return logits.to(self.head.weight.dtype)


class _BatchNorm(nn.BatchNorm2d):
    """With fewer channels than fill a CPU's vector, it is faster to take them one by one."""

    def forward(self, inputs: Tensor) -> Tensor:
        if self.num_features >= 8 or not inputs.is_cpu or inputs.is_contiguous():
            return super().forward(inputs)
        outputs = super().forward(inputs.contiguous())
        if outputs.requires_grad:
            outputs.register_hook(Tensor.contiguous)  # the gradient too
        return outputs.contiguous(memory_format=torch.channels_last)


def _convolution(inputs: int, outputs: int, kernel: tuple[int, int], stride: int = 1) -> nn.Conv2d:
    padding = (kernel[0] // 2, kernel[1] // 2)
    return nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)


class FiveLayerCNN(_ImageNet):
    """Four 3 × 3 convolutions of k, 2k, 4k and 8k channels, and a linear head, for k = `width`.

    Each convolution is followed by batch normalisation and ReLU, and each but the first by 2 × 2
    max-pooling. The head sees the largest value of each channel.

    >>> net = FiveLayerCNN(input_shape=(3, 32, 32), outputs=10, width=4)
    >>> net(torch.rand(5, 3, 32, 32)).shape
    torch.Size([5, 10])
    """

    def __init__(
        self, input_shape: Sequence[int], outputs: int, width: int, *, bfloat16: bool = False
    ) -> None:
        super().__init__(input_shape, bfloat16)
        self.body = nn.Sequential()
        channels, (height, length) = self.channels, self.sides
        for depth in range(4):
            self.body.append(_convolution(channels, width << depth, self.kernel))
            channels = width << depth
            self.body.append(_BatchNorm(channels))
            if depth:
                # ReLU and a maximum commute, and pooling first leaves a quarter of the work.
                self.body.append(nn.MaxPool2d((min(2, height), min(2, length))))
                height, length = max(1, height // 2), max(1, length // 2)
            self.body.append(nn.ReLU(inplace=True))
        self.body.append(nn.MaxPool2d((height, length)))
        self.head = nn.Linear(channels, outputs)


class _PreActivationBlock(nn.Module):
    """Normalisation, ReLU and convolution, twice, added to the block's input (He et al., 2016)."""

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(_BatchNorm(inputs), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, kernel, stride),
            _BatchNorm(outputs),
            nn.ReLU(inplace=True),
            _convolution(outputs, outputs, kernel),
        )
        self.projection = _convolution(inputs, outputs, (1, 1), stride) if stride > 1 else None

    def forward(self, inputs: Tensor) -> Tensor:
        activated = self.activate(inputs)
        shortcut = inputs if self.projection is None else self.projection(activated)
        outputs: Tensor = self.residual(activated) + shortcut
        return outputs


class ResNet18(_ImageNet):
    """A pre-activation ResNet18 whose stages have k, 2k, 4k and 8k channels, for k = `width`.

    A stage is two blocks, and each stage but the first halves the image. The linear head sees the
    mean of each channel. `width=64` is the standard net.

    >>> net = ResNet18(input_shape=(3, 32, 32), outputs=10, width=64)
    >>> sum(weights.numel() for weights in net.parameters())
    11171146
    """

    def __init__(
        self, input_shape: Sequence[int], outputs: int, width: int, *, bfloat16: bool = False
    ) -> None:
        super().__init__(input_shape, bfloat16)
        self.body = nn.Sequential(_convolution(self.channels, width, self.kernel))
        channels = width
        for depth in range(4):
            for stride in (2 if depth else 1, 1):
                self.body.append(_PreActivationBlock(channels, width << depth, self.kernel, stride))
                channels = width << depth
        self.body.append(nn.AdaptiveAvgPool2d(1))
        self.head = nn.Linear(channels, outputs)
