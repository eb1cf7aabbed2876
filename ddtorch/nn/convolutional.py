"""The two families of Nakkiran et al., "Deep Double Descent" (2019), as plain torch modules.

Both take images of `input_shape`, which is (channels, height, width), or (channels, length) for
signals. A batch may be shaped so or flat. Convolutions have no bias, which batch normalisation
would cancel.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class _ImageNet(nn.Module):
    """What the families share: a signal is an image of one line, with kernels of one line."""

    def __init__(self, input_shape: Sequence[int]) -> None:
        super().__init__()
        if len(input_shape) not in (2, 3):
            raise ValueError(
                "input_shape must be (channels, height, width) or (channels, length), "
                f"not {tuple(input_shape)}."
            )
        self.channels = input_shape[0]
        self.sides = (1, *input_shape[1:])[-2:]
        self.kernel = (3 if self.sides[0] > 1 else 1, 3)

    def images(self, inputs: Tensor) -> Tensor:
        """The batch as (rows, channels, height, width), with a pixel's channels side by side in
        memory, which is the layout that convolutions are fastest in."""
        shaped = inputs.reshape(len(inputs), self.channels, *self.sides)
        return shaped.to(memory_format=torch.channels_last)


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

    def __init__(self, input_shape: Sequence[int], outputs: int, width: int) -> None:
        super().__init__(input_shape)
        self.body = nn.Sequential()
        channels, (height, length) = self.channels, self.sides
        for depth in range(4):
            self.body.append(_convolution(channels, width << depth, self.kernel))
            channels = width << depth
            self.body.append(nn.BatchNorm2d(channels))
            if depth:
                # ReLU and a maximum commute, and pooling first leaves a quarter of the work.
                self.body.append(nn.MaxPool2d((min(2, height), min(2, length))))
                height, length = max(1, height // 2), max(1, length // 2)
            self.body.append(nn.ReLU(inplace=True))
        self.body.append(nn.MaxPool2d((height, length)))
        self.head = nn.Linear(channels, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(self.images(inputs)).flatten(1))
        return logits


class _PreActivationBlock(nn.Module):
    """Normalisation, ReLU and convolution, twice, added to the block's input (He et al., 2016)."""

    def __init__(self, inputs: int, outputs: int, kernel: tuple[int, int], stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, kernel, stride),
            nn.BatchNorm2d(outputs),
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

    def __init__(self, input_shape: Sequence[int], outputs: int, width: int) -> None:
        super().__init__(input_shape)
        self.body = nn.Sequential(_convolution(self.channels, width, self.kernel))
        channels = width
        for depth in range(4):
            for stride in (2 if depth else 1, 1):
                self.body.append(_PreActivationBlock(channels, width << depth, self.kernel, stride))
                channels = width << depth
        self.head = nn.Linear(channels, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(self.images(inputs)).mean((2, 3)))
        return logits
