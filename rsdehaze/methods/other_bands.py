"""Carrying a transmission found in red, green and blue over to a scene's other bands."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.methods.base import Patch, Survey
from rsdehaze.methods.dcp_he import grey, recover
from rsdehaze.methods.picture import Picture
from rsdehaze.ops import filters
from rsdehaze.scene.radiometry import GREEN_UM

GUIDED_EPSILON = 1e-3


@dataclass(frozen=True)
class ColourInversion:
    """J = (I - A) / t_b + A, with t_b = t in red, green and blue, and t ^ (0.56 / wavelength) in other bands.

    That is ordinary aerosol, of Angstrom exponent 1. A band of unknown wavelength is left alone.
    """

    picture: Picture
    airlight: list[float]
    exponents: list[float]

    @classmethod
    def of(cls, survey: Survey, picture: Picture, airlight: list[float]) -> "ColourInversion":
        bands = survey.radiometry.bands
        exponents = [
            1 if index in picture.bands else GREEN_UM / (bands.bands[index].wavelength_um or torch.inf)
            for index in bands.having("spectral")
        ]
        return cls(picture, airlight, exponents)

    def refined(self, patch: Patch, rough: Tensor, trust: Tensor, radius: int) -> Tensor:
        """A map fitted to the picture's edges."""
        return filters.guided(patch.stripwise(self._grey), rough, trust, radius, GUIDED_EPSILON)

    def _grey(self, patch: Patch) -> Tensor:
        weight = patch.weight(self.picture.bands)
        return grey(self.picture.read(patch, patch.whole)[0] * weight, weight)

    def restore(self, patch: Patch, transmission: Tensor) -> Tensor:
        image = patch.image()
        for band, airlight, exponent in zip(image, patch.tensor(self.airlight), self.exponents, strict=True):
            if exponent:
                band.copy_(recover(band, airlight, transmission[0] ** exponent))
        return image
