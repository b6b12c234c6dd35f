"""Gaussian means of any width, for about the cost of one pass over the pixels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from rsdehaze.ops.filters import TINY_WEIGHT
from tiling.grid import Window, split

REACH_IN_SIGMAS = 3
# With this many blocks to a standard deviation, a reduced grid is as good as the full one.
BLOCKS_PER_SIGMA = 3
# Pixels read at a time; a multiple of any step.
PIECE = (64, 1024)


@dataclass(frozen=True)
class Gaussian:
    """A weighted mean, worked out on blocks of `step` pixels. Images must begin at a multiple of `step`."""

    sigma: float

    @property
    def step(self) -> int:
        return min(*PIECE, 2 ** int(math.log2(max(1, self.sigma / BLOCKS_PER_SIGMA))))

    @property
    def _radius(self) -> int:
        return math.ceil(REACH_IN_SIGMAS * self.sigma / self.step)

    @property
    def reach(self) -> int:
        """In pixels, before rounding out to whole blocks."""
        return (self._radius + 1) * self.step

    def of(self, image: Tensor, weight: Tensor) -> Tensor:
        whole = Window.whole((image.shape[1], image.shape[2]))
        return self.over(lambda strip: (image[:, *strip.slices], weight[:, *strip.slices]), whole, whole)(whole)

    def over(
        self, read: Callable[[Window], tuple[Tensor, Tensor]], whole: Window, window: Window
    ) -> Callable[[Window], Tensor]:
        """The means at any part of `window`, of an image whose finite values and weights come from `read`."""
        step = self.step
        region = window.grown(self.reach).snapped((step, step)).intersection(whole)
        pieces = []
        for piece in split(region, PIECE):
            image, weight = read(piece)
            pieces.append(_block_sums(torch.cat([image * weight, weight.expand_as(image)]), step))
        across = -(-region.shape[1] // PIECE[1])
        blocks = torch.cat([torch.cat(pieces[first : first + across], 2) for first in range(0, len(pieces), across)], 1)
        total, weight = self._convolved(blocks).chunk(2)
        return partial(self._spread, total / weight.clamp_min(TINY_WEIGHT), region)

    def _spread(self, means: Tensor, region: Window, window: Window) -> Tensor:
        step = self.step
        near = window.grown(step).intersection(region).relative_to(region).snapped((step, step))
        blocks = means[:, *Window(*(edge // step for edge in near)).slices]
        spread = interpolate(blocks[None], scale_factor=step, mode="bilinear")[0]
        return spread[:, *window.relative_to(region).relative_to(near).slices]

    def _convolved(self, blocks: Tensor) -> Tensor:
        # Pooling and interpolation have already blurred by this much.
        variance = (self.sigma**2 - (self.step**2 - 1) / 4) / self.step**2
        for dim, margins in ((-1, (self._radius,) * 2), (-2, (0, 0, self._radius, self._radius))):
            padded, blocks = pad(blocks, margins), torch.zeros_like(blocks)
            for tap in range(2 * self._radius + 1):
                height = math.exp(-((tap - self._radius) ** 2) / (2 * variance))
                blocks.add_(padded.narrow(dim, tap, blocks.shape[dim]), alpha=height)
        return blocks


def _block_sums(image: Tensor, step: int) -> Tensor:
    return avg_pool2d(image, step, ceil_mode=True, divisor_override=1)
