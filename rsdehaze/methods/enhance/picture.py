"""Any scene as the picture, from black at 0 to white at 1, that methods made for photographs expect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.methods.base import Patch, Restorer, Survey
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.ops.gaussian import Gaussian
from tiling.grid import Shape, Window

# Glints and saturated pixels must not set the range.
TAIL = 0.001
# One 8-bit level, added before a logarithm.
PEDESTAL = 1 / 255

# A change is made smaller by this factor, so that not even rounding takes a pixel below black.
ROUNDING_MARGIN = 1 - 2**-21

Enhance = Callable[[Tensor, Tensor, Window], Tensor]
"""From the picture's values and weights in a strip, which it must leave as they are, to the enhanced values."""
Enhancer = Callable[[Patch, Window], Enhance]
"""Looks at what surrounds a window of a patch, and returns the function that enhances the window's strips."""


@dataclass(frozen=True)
class Picture:
    """Some bands of a scene, and their black and white in working units."""

    bands: list[int]
    black: list[float]
    white: list[float]
    colour: bool
    """The bands are red, green and blue: they share one range, and a pixel counts only if all are valid."""
    shape: Shape

    @classmethod
    def of(cls, survey: Survey, rgb: Sequence[int] | None = None) -> Picture:
        """8-bit scenes and pictures keep their full range; others run from zero to their bright tail."""
        radiometry = survey.radiometry
        bands = list(rgb or radiometry.bands.having("spectral"))
        if survey.header.dtype == np.uint8:
            scale, offset = (terms.flatten() for terms in survey.patches[0].scaling(bands))
            black, white = offset, offset + 255 * scale
        elif radiometry.level == "display":
            black, white = torch.zeros(len(bands)), torch.ones(len(bands))
        else:
            dark, bright = band_quantiles(survey.values(bands), TAIL, 1 - TAIL)
            black = dark.clamp_max(0)
            white = torch.maximum(bright, black + 1e-4)
        if rgb:
            black, white = black.min().expand(3), white.max().expand(3)
        return cls(bands, black.tolist(), white.tolist(), bool(rgb), survey.header.shape)

    def read(self, patch: Patch, window: Window) -> tuple[Tensor, Tensor]:
        """Values from 0 to 1, and their weights."""
        part, black = patch.part(window), patch.tensor(self.black)
        image = part.image(self.bands).sub_(black).div_(patch.tensor(self.white) - black).clamp_(0, 1)
        weight = part.weight(self.bands)
        return image, weight.amin(0, keepdim=True) if self.colour and len(weight) > 1 else weight

    def sample(self, survey: Survey, enhancer: Enhancer | None = None) -> Tensor:
        """(band, pixel) values of the picture, or of an enhancement of it; NaN where invalid."""

        def measured(patch: Patch, window: Window) -> Tensor:
            image, weight = self.read(patch, window)
            if enhancer:
                image = enhancer(patch, window)(image, weight, window)
            return image.masked_fill(weight == 0, torch.nan)

        return survey.pixels(measured)

    def surround(
        self, patch: Patch, window: Window, sigma: float, logarithmic: bool = False
    ) -> Callable[[Window], Tensor]:
        """The Gaussian mean of the picture, or of its logarithm, at any part of `window`."""

        def read(strip: Window) -> tuple[Tensor, Tensor]:
            image, weight = self.read(patch, strip)
            return logarithm(image) if logarithmic else image, weight

        return Gaussian(sigma).over(read, patch.whole, window)

    def restorer(self, enhancer: Enhancer, halo: int = 0, align: int = 1, **facts: Any) -> Restorer:
        """Bands outside the picture stay as they are, and so does what a pixel has beyond black or white."""
        facts = {"black": self.black, "white": self.white, **facts}
        return Restorer(partial(self._changes, enhancer, halo), halo, align, facts)

    def _changes(self, enhancer: Enhancer, halo: int, patch: Patch) -> Callable[[Window], Tensor]:
        # A halo can be several times the tile's area, and is only looked at.
        top, left, bottom, right = patch.window
        rows, columns = patch.window.shape
        window = Window(
            halo * (top > 0),
            halo * (left > 0),
            rows - halo * (bottom < self.shape[0]),
            columns - halo * (right < self.shape[1]),
        )
        enhance = enhancer(patch, window)
        spans = (patch.tensor(self.white) - patch.tensor(self.black)) * ROUNDING_MARGIN
        places = [patch.spectral.index(band) for band in self.bands]

        def change(strip: Window) -> Tensor:
            image, weight = self.read(patch, strip)
            moved = enhance(image, weight, strip).clamp(0, 1).sub_(image).mul_(weight)
            result = moved.new_zeros((len(patch.spectral), *strip.shape))
            for place, plane, span in zip(places, moved, spans, strict=True):
                torch.mul(plane, span, out=result[place])
            return result

        return change


def logarithm(image: Tensor) -> Tensor:
    return (image + PEDESTAL).log_()
