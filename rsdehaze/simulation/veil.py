"""Haze as pictures show it: I = J t + A (1 - t), in the picture's own values."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rsdehaze.simulation.fields import Fractal, log_uniform
from rsdehaze.simulation.layers import REFERENCE_UM, Pattern
from rsdehaze.simulation.sky import per_band
from tiling.grid import Window


@dataclass(frozen=True)
class Sun:
    """Glare that fades with distance from a point, in rays."""

    row: float
    column: float
    reach_px: float
    rays: tuple[tuple[int, float], ...]

    def over(self, window: Window) -> Tensor:
        down = torch.arange(window.top, window.bottom)[:, None] - self.row
        across = torch.arange(window.left, window.right) - self.column
        angle = torch.atan2(down, across)
        rays = sum(torch.cos(angle * count + phase) for count, phase in self.rays) * 0.1
        return torch.exp(-torch.hypot(down, across) / self.reach_px + rays) * 2


@dataclass(frozen=True)
class Veil:
    pattern: Pattern | Sun
    depth: float
    angstrom: float
    airlight: float
    """As a share of white."""
    warmth: tuple[float, float]
    """The airlight's blue and red, relative to its green."""

    def apply(self, image: Tensor, wavelengths_um: np.ndarray, window: Window, white: float) -> Tensor:
        depth = self.pattern.over(window) * self.depth
        transmission = torch.exp(depth * -per_band((wavelengths_um / REFERENCE_UM) ** -self.angstrom))
        colour = np.interp(wavelengths_um, (0.48, REFERENCE_UM, 0.66), (self.warmth[0], 1, self.warmth[1]))
        return torch.lerp(per_band((self.airlight * colour).clip(max=1) * white), image, transmission)


def fog(random: np.random.Generator, size: float, patchy: bool) -> Veil:
    fractal = Fractal.draw(
        random, size * log_uniform(random, 150, 1200), random.uniform(0.9, 1.7), log_uniform(random, 1, 2)
    )
    if patchy:
        pattern = Pattern(fractal, random.uniform(0.4, 0.8), random.uniform(-1.8, 0.3))
    else:
        pattern = Pattern(fractal, log_uniform(random, 0.03, 0.5))
    airlight = random.uniform(0.8, 1) if random.random() < 0.55 else random.uniform(0.45, 0.8)
    warmth = (random.normal(1, 0.035), random.normal(1, 0.035))
    return Veil(pattern, log_uniform(random, 0.3, 1.5), random.uniform(-0.1, 0.7), airlight, warmth)


def sunlight(random: np.random.Generator, size: float, patchy: bool) -> Veil:
    heading, distance = random.uniform(0, 2 * math.pi), size * random.uniform(100, 400)
    rays = tuple((int(random.integers(5, 40)), random.uniform(0, 2 * math.pi)) for _ in range(4))
    reach_px = size * (random.uniform(120, 250) if patchy else random.uniform(250, 700))
    sun = Sun(size * 64 + distance * math.sin(heading), size * 64 + distance * math.cos(heading), reach_px, rays)
    warmth = random.uniform(0, 1)
    return Veil(sun, log_uniform(random, 0.3, 1), 0, random.uniform(0.7, 0.95), (1 - 0.45 * warmth, 1 + 0.2 * warmth))


VEILS = {"fog": fog, "sunlight": sunlight}
