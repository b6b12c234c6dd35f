"""Any scene as the picture, from black at 0 to white at 1, that methods made for photographs expect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.methods.base import Patch, Restorer, Survey
from rsdehaze.ops.cells import strips
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.ops.gaussian import Gaussian
from tiling.grid import Shape, Window

# Glints and saturated pixels must not set the range.
TAIL = 0.001
# One 8-bit level, added before a logarithm.
PEDESTAL = 1 / 255

Enhance = Callable[[Patch, Window], Tensor]
"""The enhanced picture at a window of a patch."""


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

    def _unclipped(self, patch: Patch) -> Tensor:
        black = patch.tensor(self.black)
        return patch.image(self.bands).sub_(black).div_(patch.tensor(self.white) - black)

    def read(self, patch: Patch, window: Window) -> tuple[Tensor, Tensor]:
        """Values from 0 to 1, and their weights."""
        part = patch.part(window)
        return self._unclipped(part).clamp_(0, 1), self._weight(part)

    def _weight(self, patch: Patch) -> Tensor:
        weight = patch.weight(self.bands)
        return weight.amin(0, keepdim=True) if self.colour else weight

    def sample(self, survey: Survey, enhance: Enhance | None = None) -> Tensor:
        """(band, pixel) values of the picture, or of an enhancement of it; NaN where invalid."""

        def measured(patch: Patch, window: Window) -> Tensor:
            image, weight = self.read(patch, window)
            return (enhance(patch, window) if enhance else image).masked_fill(weight == 0, torch.nan)

        return survey.pixels(measured)

    def surround(
        self, patch: Patch, window: Window, sigma: float, logarithmic: bool = False
    ) -> Callable[[Window], Tensor]:
        """The Gaussian mean of the picture, or of its logarithm, at any part of `window`."""

        def read(strip: Window) -> tuple[Tensor, Tensor]:
            image, weight = self.read(patch, strip)
            return logarithm(image) if logarithmic else image, weight

        return Gaussian(sigma).over(read, patch.whole, window)

    def restorer(self, enhance: Enhance, halo: int = 0, align: int = 1, **facts: Any) -> Restorer:
        """Bands outside the picture stay as they are, and so does what a pixel has beyond black or white."""
        facts = {"black": self.black, "white": self.white, **facts}
        return Restorer(partial(self._restore, enhance, halo), halo, align, facts)

    def _restore(self, enhance: Enhance, halo: int, patch: Patch) -> Tensor:
        # A halo can be several times the tile's area. It is only read, and its results are never looked at.
        top, left, bottom, right = patch.window
        rows, columns = patch.window.shape
        window = Window(
            halo * (top > 0),
            halo * (left > 0),
            rows - halo * (bottom < self.shape[0]),
            columns - halo * (right < self.shape[1]),
        )
        enhanced, span = enhance(patch, window), patch.tensor(self.white) - patch.tensor(self.black)
        result = enhanced.new_empty((len(patch.spectral), rows, columns))
        for strip in strips(len(result), window, result.device):
            image, weight = self.read(patch, strip)
            change = enhanced[:, *strip.relative_to(window).slices].clamp(0, 1).sub_(image).mul_(weight).mul_(span)
            result[:, *strip.slices] = patch.part(strip).image()
            for band, plane, black in zip(self.bands, change, self.black, strict=True):
                own = result[patch.spectral.index(band), *strip.slices]
                own += torch.maximum(plane, (black - own).clamp_max_(0))  # not even rounding takes it below black
        return result


def logarithm(image: Tensor) -> Tensor:
    return (image + PEDESTAL).log_()
