"""A small conditional diffusion model (Ho, Jain and Abbeel 2020), sampled by DDIM (Song, Meng and Ermon 2021)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.picture import PictureNet, Residual, State, conv, edged, perceptron
from rsdehaze.ops.filters import mirrored
from tiling.grid import Window, round_up, split

TRAINING_STEPS, SAMPLING_STEPS = 1000, 3
SIGNAL = np.cumprod(1 - np.linspace(1e-4, 0.02, TRAINING_STEPS))
"""The share of a noisy picture's variance that is the clear picture's, at each step."""
FREQUENCIES = 8
MULTIPLE = 8
NOISE_BLOCK_PX = 64


def noise_at(window: Window, seed: int) -> Tensor:
    """Three planes of normal noise. A pixel's values depend only on the seed and on its place in the scene."""
    size = NOISE_BLOCK_PX, NOISE_BLOCK_PX
    around = window.snapped(size)
    noise = np.empty((3, *around.shape), "float32")
    for block in split(around, size):
        random = np.random.default_rng([seed, block.top, block.left])
        noise[:, *block.relative_to(around).slices] = random.standard_normal((3, *size), "float32")
    return torch.from_numpy(noise[:, *window.relative_to(around).slices])


class Diffusion(PictureNet):
    """A U-Net that predicts the clear picture, not the noise, so that a few steps are enough."""

    SIZES: ClassVar = {"small": {"width": 16}, "full": {"width": 64}}

    def __init__(self, width: int) -> None:
        super().__init__()
        self.widths = [width, 2 * width, 4 * width, 2 * width, width]
        self.timing = nn.Sequential(*perceptron(2 * FREQUENCIES, 2 * width, sum(self.widths)))
        self.entry = conv(6, width, 2, stride=2, padding=0)
        self.blocks = nn.ModuleList(map(Residual, self.widths))
        self.down = nn.ModuleList(conv(a, b, 2, stride=2, padding=0) for a, b in pairwise(self.widths[:3]))
        self.up = nn.ModuleList(conv(a, b, gain=0.3) for a, b in pairwise(self.widths[2:]))
        self.head = edged(width, 6 * 4, gain=0.03)

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        return {"width": len(state["entry.weight"])}

    def denoised(self, noisy: Tensor, hazy: Tensor, steps: Tensor) -> Tensor:
        """The clear pictures behind the `noisy` ones at `steps`. All are from -1 to 1, in whole MULTIPLEs."""
        angles = steps[:, None, None, None] / TRAINING_STEPS * torch.arange(1, FREQUENCIES + 1).to(hazy)[:, None, None]
        biases = self.timing(torch.cat([angles.sin(), angles.cos()], 1)).split(self.widths, 1)
        x = self.entry(torch.cat([noisy / 4, hazy * 2], 1).contiguous(memory_format=torch.channels_last))
        skipped = []
        for level, down in enumerate(self.down):
            skipped.append(self.blocks[level](x, biases[level]))
            x = down(skipped[-1])
        x = self.blocks[2](x, biases[2])
        for level, up in enumerate(self.up, 3):
            x = functional.interpolate(up(x), scale_factor=2, mode="bilinear") + skipped.pop()
            x = self.blocks[level](x, biases[level])
        gain, offset = functional.pixel_shuffle(self.head(x) / 4, 2).chunk(2, 1)
        return hazy * (1 + gain) + offset

    def forward(
        self, rgb: Tensor, windows: Sequence[Window] = (), seed: int = 0, steps: int = SAMPLING_STEPS
    ) -> Tensor:
        """Sample in `steps` from the noise of each picture's window in its scene."""
        rows, columns = rgb.shape[2:]
        noise = torch.stack([noise_at(at, seed) for at in windows or [Window(0, 0, rows, columns)] * len(rgb)])
        sides = round_up(rows, MULTIPLE), round_up(columns, MULTIPLE)
        hazy, noisy = mirrored(rgb * 2 - 1, sides), mirrored(noise.to(rgb.device), sides)
        times = np.linspace(TRAINING_STEPS - 1, 0, steps + 1).round().astype(int).tolist()
        for now, then in pairwise(times):
            clear = self.denoised(noisy, hazy, hazy.new_full((len(hazy),), now)).clamp(-1, 1)
            signal, later = float(SIGNAL[now]), float(SIGNAL[then])
            noisy = later**0.5 * clear + ((1 - later) / (1 - signal)) ** 0.5 * (noisy - signal**0.5 * clear)
        return (clear[..., :rows, :columns] + 1) / 2
