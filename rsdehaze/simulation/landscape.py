"""Generated ground, as surface reflectance: farmland, desert, snow, water and large roofs."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from rsdehaze.ops.filters import box_sum, smoothstep
from rsdehaze.simulation.fields import Fractal, grain, log_uniform
from rsdehaze.simulation.sky import per_band
from tiling.grid import Shape, Window

SPECTRUM_UM = (0.443, 0.49, 0.56, 0.665, 0.705, 0.74, 0.783, 0.84, 1.61, 2.2)
# Typical reflectance in thousandths.
COVERS = {
    "crop": (25, 32, 70, 35, 110, 310, 400, 430, 200, 90),
    "forest": (14, 18, 40, 20, 65, 200, 250, 270, 130, 55),
    "scrub": (30, 40, 62, 62, 105, 195, 230, 250, 215, 125),
    "dry grass": (62, 84, 116, 160, 195, 235, 265, 295, 370, 235),
    "grey soil": (80, 100, 130, 170, 190, 210, 228, 245, 325, 270),
    "soil": (55, 72, 110, 160, 185, 205, 225, 245, 330, 260),
    "stubble": (62, 88, 135, 205, 240, 265, 295, 325, 420, 280),
    "sand": (115, 155, 250, 380, 410, 430, 450, 460, 580, 530),
    "red soil": (35, 50, 100, 200, 230, 250, 260, 260, 360, 300),
    "pale rock": (210, 255, 335, 410, 430, 440, 450, 460, 510, 420),
    "dark rock": (55, 68, 90, 115, 125, 130, 135, 140, 170, 150),
    "concrete": (135, 155, 185, 205, 215, 220, 225, 230, 270, 240),
    "asphalt": (50, 58, 68, 76, 80, 84, 88, 90, 110, 105),
    "white roof": (520, 580, 630, 650, 650, 650, 650, 650, 580, 440),
    "snow": (880, 880, 870, 850, 830, 820, 800, 760, 70, 60),
    "deep water": (40, 40, 28, 13, 10, 8, 8, 6, 3, 2),
    "turbid water": (50, 70, 115, 120, 110, 60, 60, 45, 6, 4),
    "shallow water": (75, 115, 145, 50, 30, 12, 12, 10, 4, 3),
}


class Painter:
    """Draws covers over a window. Each call draws anew from `random`."""

    def __init__(self, random: np.random.Generator, wavelengths_um: np.ndarray, shape: Shape) -> None:
        self._random, self._wavelengths, self._window = random, wavelengths_um, Window.whole(shape)

    def noise(self, largest_px: float, smoothness: float = 1, stretch: float = 1) -> Tensor:
        return Fractal.draw(self._random, largest_px, smoothness, stretch, finest_px=2.5).over(self._window)

    def region(self, largest_px: float, edge: float, softness: float = 0.03) -> Tensor:
        return smoothstep(self.noise(largest_px, self._random.uniform(0.9, 1.4)), edge - softness, edge + softness)

    def spectrum(self, *covers: str) -> Tensor:
        """A random mixture of the covers, with some variation in brightness and colour."""
        shares = self._random.dirichlet([0.4] * len(covers))
        spectrum = np.interp(self._wavelengths, SPECTRUM_UM, shares @ [COVERS[cover] for cover in covers]) / 1000
        tilt = np.minimum(self._wavelengths, 0.9) / 0.6
        return per_band(spectrum * self._random.lognormal(0, 0.15) * tilt ** self._random.normal(0, 0.12))

    def texture(self, amount: float) -> Tensor:
        fine = grain(int(self._random.integers(2**31)), 1, self._window)[0]
        return torch.exp((self.noise(60, self._random.uniform(0.1, 0.7)) + fine * 0.4) * amount)

    def parcels(self, size_px: float, *covers: str, border: str | None = None) -> Tensor:
        """Rectangles in staggered rows, each with a cover of its own."""
        angle, aspect = self._random.uniform(0, math.pi), log_uniform(self._random, 1, 2.5)
        rows, columns = torch.arange(self._window.bottom)[:, None], torch.arange(self._window.right)
        along = (rows * math.cos(angle) + columns * math.sin(angle)) / size_px
        along = along + 0.3 * torch.sin(along * 1.7)
        across = (columns * math.cos(angle) - rows * math.sin(angle)) / (size_px * aspect)
        across = across * (1 + 0.4 * torch.sin(along.floor() * 12.9))
        palette = torch.cat([self.spectrum(*self._random.choice(covers, 2)) for _ in range(23)], 1)[..., 0]
        ground = palette[:, (torch.sin(along.floor() * 127.1 + across.floor() * 311.7) * 4e4).long() % 23]
        if border:
            width = self._random.uniform(0.04, 0.25) if size_px > 40 else 1 / size_px
            ground = torch.where((along % 1 < width) | (across % 1 < width / aspect), self.spectrum(border), ground)
        return ground

    def relief(self, amount: float) -> Tensor:
        height = self.noise(log_uniform(self._random, 30, 300), 1.4, log_uniform(self._random, 1, 3)).abs()
        slope = torch.diff(height, dim=1, append=height[:, -1:])
        return (1 + amount * slope / slope.std().clamp_min(1e-6)).clamp(0.15, 1.5)

    def farmland(self) -> Tensor:
        dry = self._random.random() < 0.5
        covers = ("soil", "stubble", "stubble", "red soil", "crop") if dry else ("crop", "crop", "forest", "soil")
        fields = self.parcels(log_uniform(self._random, 9, 36), *covers, border=str(self._random.choice(covers)))
        woods = self.spectrum("forest") * self.texture(0.2)
        ground = torch.lerp(fields * self.texture(0.07), woods, self.region(300, self._random.uniform(0, 1.5)))
        town = self.parcels(2.5, "concrete", "concrete", "asphalt", "red soil", "forest")
        return torch.lerp(ground, town, self.region(250, self._random.uniform(1.2, 2.2), 0.2))

    def desert(self) -> Tensor:
        covers = ("sand", "sand", "red soil", "pale rock", "dark rock", "stubble")
        first, second = (self.spectrum(*self._random.choice(covers, 2)) for _ in range(2))
        ground = torch.lerp(
            first, second, self.region(300, self._random.uniform(0, 2), log_uniform(self._random, 0.1, 2))
        )
        return (
            ground
            * self.relief(log_uniform(self._random, 0.01, 0.2))
            * self.texture(log_uniform(self._random, 0.008, 0.07))
        )

    def snow(self) -> Tensor:
        snow = self.spectrum("snow").clamp_max(1) * self.texture(log_uniform(self._random, 0.01, 0.06))
        bare = self.spectrum("forest", "dark rock") * self.texture(0.2)
        share = self.region(120, self._random.uniform(-0.3, 1.3), log_uniform(self._random, 0.02, 0.2))
        ground = torch.lerp(snow, bare, share * self.texture(0.4).clamp_max(1))
        # Shade on snow is lit by the blue sky.
        return ground * self.relief(log_uniform(self._random, 0.01, 0.35)) ** per_band(
            np.minimum(self._wavelengths / 0.7, 1)
        )

    def water(self) -> Tensor:
        kinds = ("deep water", "deep water", "turbid water", "shallow water")
        first, second = (
            self.spectrum(str(self._random.choice(kinds))) * self._random.uniform(0.4, 1.6) for _ in range(2)
        )
        glint = log_uniform(self._random, 0.001, 0.02) * self.texture(log_uniform(self._random, 0.02, 0.2))
        return (
            torch.lerp(first, second, self.region(400, self._random.uniform(-1, 2), self._random.uniform(0.2, 2)))
            + glint
        )

    def coast(self) -> Tensor:
        """Pale, smooth beaches and surf, which look much like streaks of cloud."""
        height = self.noise(log_uniform(self._random, 200, 900), 1.5, log_uniform(self._random, 1, 5))
        width = log_uniform(self._random, 0.05, 0.8)
        sand = self.spectrum("pale rock", "sand", "concrete") * self.texture(0.06) * self.relief(0.06)
        land = self.spectrum("forest", "crop") * self.texture(0.2)
        land = torch.lerp(sand, land, smoothstep(height + 0.1 * self.noise(30), width, width * 1.4))
        surf = smoothstep(self.noise(25, 0.5, 4), 0.3, 2) * smoothstep(height, -self._random.uniform(0.05, 0.4), 0)
        sea = torch.lerp(self.water(), self.spectrum("white roof") * 0.5, surf)
        return torch.lerp(sea, land, smoothstep(height, -0.02, log_uniform(self._random, 0.01, 0.2)))

    def roofs(self) -> Tensor:
        covers = ("white roof", "white roof", "concrete", "concrete", "asphalt", "crop", "soil")
        ground = self.parcels(
            log_uniform(self._random, 41, 300), *covers, border=str(self._random.choice(["asphalt", "forest"]))
        )
        return ground * self.texture(log_uniform(self._random, 0.004, 0.05))


def softened(image: Tensor, amount: float) -> Tensor:
    """As through a lens: `amount` of the way to a 3 x 3 mean."""
    return torch.lerp(image, box_sum(pad(image, (1, 1, 1, 1), mode="replicate"), 1)[:, 1:-1, 1:-1] / 9, amount)


def coastal_farmland(seed: int, wavelengths_um: np.ndarray, shape: Shape) -> Tensor:
    """Districts of fields with woods, towns and a coast."""
    painter = Painter(np.random.default_rng(seed), wavelengths_um, shape)
    ground = painter.farmland()
    for edge in (0, 0.4, 0.7):
        ground = torch.lerp(ground, painter.farmland(), painter.region(700, edge, 0.01))
    height = painter.noise(max(shape) * 1.5, 1.2)
    height = height - height.flatten()[::97].quantile(0.15)
    sea = torch.lerp(
        painter.spectrum("deep water"), painter.spectrum("shallow water") * 0.6, smoothstep(height, -0.25, 0)
    )
    ground = torch.lerp(ground, painter.spectrum("sand") * 0.8, 1 - smoothstep(height, 0.01, 0.03))
    return softened(torch.lerp(sea * painter.texture(0.02), ground, smoothstep(height, -0.005, 0.005)), 0.5)
