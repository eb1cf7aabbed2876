"""Random crops and flips of training images, made on the device a batch at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ddtorch.draws import Draws
from ddtorch.lazy import torch


@dataclass(frozen=True)
class Augmentation:
    """Shifts and mirrors images of `shape`: (channels, height, width), or (channels, length).

    A crop pads each side with zeros by an eighth of its length, four pixels on CIFAR-10, and cuts
    out a window of the first size. A flip mirrors half of the images from left to right.
    """

    shape: tuple[int, ...]
    crop: bool = True
    flip: bool = True

    @property
    def _sides(self) -> tuple[int, ...]:
        return (1, *self.shape[1:])[-2:]

    def moves(self, draws: Draws, rows: int, epoch: int) -> torch.Tensor:
        """Each training row's shift down, shift right and flip: (trials, rows, 3) integers.

        They depend on the seed, the trial and the epoch alone, so a resumed run repeats them.
        """
        reach = np.array([side // 8 * self.crop for side in self._sides])
        lowest, counts = np.append(-reach, 0), np.append(2 * reach + 1, 1 + self.flip)
        return draws.each(
            "augment", lambda rng: lowest + (rng.random((rows, 3)) * counts).astype(np.int64), epoch
        )

    def apply(self, images: torch.Tensor, moves: torch.Tensor) -> torch.Tensor:
        """Move a batch of images, flat or shaped, by its (rows, 3) `moves`."""
        height, width = self._sides
        down, right, flipped = moves.split(1, 1)
        lines = torch.arange(height, device=images.device) - down
        columns = torch.arange(width, device=images.device)
        columns = torch.where(flipped > 0, width - 1 - columns, columns) - right
        lines, columns = lines[:, None, :, None], columns[:, None, None, :]
        inside = (lines >= 0) & (lines < height) & (columns >= 0) & (columns < width)
        sources = ((lines * width + columns) * inside).flatten(2)
        planes = images.reshape(len(images), self.shape[0], height * width)
        moved = planes.gather(2, sources.expand_as(planes)) * inside.flatten(2)
        return moved.reshape(images.shape)
