"""The clear sky: what separates surface reflectance from the top of the atmosphere."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rsdehaze.scene.bands import BLUE_UM

# Two-way gas transmission by wavelength: ozone in the green, water vapour beyond the red.
GAS_UM = (0.443, 0.49, 0.56, 0.665, 0.84, 1.61, 2.2)
GAS_TRANSMISSION = (1.0, 0.985, 0.935, 0.955, 0.93, 0.96, 0.92)
# Ozone's part of that, as an optical depth.
OZONE_DEPTH = (0.002, 0.015, 0.065, 0.032, 0, 0, 0)
# Light lost on the way down and up, per unit of path reflectance.
LOSS_PER_PATH = 2.4


def per_band(values: np.typing.ArrayLike) -> Tensor:
    return torch.from_numpy(np.asarray(values, "float32"))[:, None, None]


def ozone_tint(extra: float, wavelengths_um: np.ndarray) -> Tensor:
    """What a low sun's longer path through the ozone leaves, which turns snow and cloud alike mauve."""
    return per_band(np.exp(-extra * np.interp(wavelengths_um, GAS_UM, OZONE_DEPTH)))


@dataclass(frozen=True)
class ClearSky:
    """toa = path + transmission * sr. The exponent is below Rayleigh's 4 because no sky is free of aerosol."""

    blue_path: float
    exponent: float = 3.4

    @classmethod
    def draw(cls, random: np.random.Generator) -> ClearSky:
        if random.random() < 0.35:  # a low sun's long path scatters light many times, which whitens it
            return cls(random.uniform(0.08, 0.125), random.uniform(2.7, 3.6))
        return cls(random.uniform(0.056, 0.082), random.uniform(3.1, 3.7))

    def terms(self, wavelengths_um: np.ndarray) -> tuple[Tensor, Tensor]:
        path = self.blue_path * (wavelengths_um / BLUE_UM) ** -self.exponent
        return per_band(path), per_band(
            np.interp(wavelengths_um, GAS_UM, GAS_TRANSMISSION) * np.exp(-LOSS_PER_PATH * path)
        )

    def add(self, surface: Tensor, wavelengths_um: np.ndarray) -> Tensor:
        path, transmission = self.terms(wavelengths_um)
        return torch.addcmul(path, surface, transmission)

    def remove(self, top: Tensor, wavelengths_um: np.ndarray) -> Tensor:
        path, transmission = self.terms(wavelengths_um)
        return (top - path) / transmission
