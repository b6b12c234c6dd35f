"""Histogram equalization."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey
from rsdehaze.methods.picture import Picture
from rsdehaze.ops.curves import histogram, look_up
from tiling.grid import Window

# Every 8-bit value falls on one of these.
LEVELS = 255 * 8 + 1


@dataclass(frozen=True)
class Equalize(Method):
    """Histogram equalization of each band over the whole scene.

    As in Gonzalez and Woods' Digital Image Processing, with the darkest level brought to black:

        J = (CDF(I) - CDF(darkest)) / (1 - CDF(darkest))
    """

    radiometric: ClassVar[bool] = False

    def prepare(self, survey: Survey) -> Restorer:
        picture = Picture.of(survey)
        curves = torch.stack([_curve(band[~band.isnan()]) for band in picture.sample(survey)])
        return picture.restorer(partial(_enhance, picture, curves))


def _curve(values: Tensor) -> Tensor:
    if not len(values) or values.min() == values.max():
        return torch.linspace(0, 1, LEVELS)
    total = histogram(values[None].double(), torch.ones(1), LEVELS)[0].cumsum(0)
    darkest = (values == values.min()).sum()
    return ((total - darkest) / (len(values) - darkest)).clamp_min(0).float()


def _enhance(picture: Picture, curves: Tensor, patch: Patch, window: Window) -> Tensor:
    image = picture.read(patch, window)[0]
    for band, curve in zip(image.split(1), curves.to(image.device).split(1), strict=True):
        band.copy_(look_up(curve, band))
    return image
