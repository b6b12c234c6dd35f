"""Random fields that are functions of position, so any window of any scene can be drawn alone."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tiling.grid import Window

WAVES = 96
# Prime, so that the repeat never lines up with cells or tiles.
GRAIN_PERIOD = 509


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


@dataclass(frozen=True)
class Fractal:
    """A sum of plane waves with mean 0 and variance 1, whose amplitude falls as wavelength ** smoothness."""

    down: Tensor
    across: Tensor
    phase: Tensor
    amplitude: Tensor

    @classmethod
    def draw(
        cls, random: np.random.Generator, largest_px: float, smoothness: float, stretch: float = 1, finest_px: float = 5
    ) -> Fractal:
        wavelength = np.exp(random.uniform(math.log(min(finest_px, largest_px)), math.log(largest_px), WAVES))
        heading, phase = random.uniform(0, 2 * math.pi, (2, WAVES))
        wave = (np.cos(heading) / stretch + 1j * np.sin(heading)) * np.exp(1j * random.uniform(0, math.pi))
        wave *= 2 * math.pi / wavelength
        amplitude = wavelength**smoothness
        amplitude *= math.sqrt(2 / (amplitude**2).sum())
        return cls(*torch.from_numpy(np.stack([wave.real, wave.imag, phase, amplitude]).astype("float32")))

    def over(self, window: Window) -> Tensor:
        # cos(a + b) = cos a cos b - sin a sin b turns the sum into one matrix product.
        rows = torch.arange(window.top, window.bottom)[:, None] * self.down + self.phase
        columns = self.across[:, None] * torch.arange(window.left, window.right)
        return torch.addmm((rows.cos() * self.amplitude) @ columns.cos(), rows.sin() * -self.amplitude, columns.sin())


@cache
def _grain() -> Tensor:
    return torch.randn((GRAIN_PERIOD, GRAIN_PERIOD), generator=torch.Generator().manual_seed(0)).repeat(2, 2)


def grain(seed: int, count: int, window: Window) -> Tensor:
    """Unit white noise, (count, row, column)."""
    planes = []
    for down, across in np.random.default_rng(seed).integers(GRAIN_PERIOD, size=(count, 2)).tolist():
        period = _grain()[(window.top + down) % GRAIN_PERIOD :, (window.left + across) % GRAIN_PERIOD :]
        if max(window.shape) > GRAIN_PERIOD:
            period = period[:GRAIN_PERIOD, :GRAIN_PERIOD].repeat(*(side // GRAIN_PERIOD + 1 for side in window.shape))
        planes.append(period[: window.shape[0], : window.shape[1]])
    return torch.stack(planes)
