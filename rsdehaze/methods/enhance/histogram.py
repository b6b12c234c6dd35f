"""Histogram equalization, over the whole scene or by regions (CLAHE)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from rsdehaze.methods.base import COLOURS_UM, Method, Patch, Restorer, Survey, colour_bands, parameter
from rsdehaze.methods.enhance.picture import Enhance, Picture
from rsdehaze.ops.colour import lightness, with_lightness
from rsdehaze.ops.curves import LEVELS, Regions, histogram, look_up
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Window

# Every 8-bit value falls on one of these.
SCENE_LEVELS = 255 * 8 + 1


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
        return picture.restorer(partial(_through, curves))


def _curve(values: Tensor) -> Tensor:
    if not len(values) or values.min() == values.max():
        return torch.linspace(0, 1, SCENE_LEVELS)
    total = histogram(values[None].double(), torch.ones(1), SCENE_LEVELS)[0].cumsum(0)
    darkest = (values == values.min()).sum()
    return ((total - darkest) / (len(values) - darkest)).clamp_min(0).float()


def _through(curves: Tensor, patch: Patch, _window: Window) -> Enhance:
    curves = curves.to(patch.values.device)
    return lambda image, _weight, _strip: look_up(curves, image)


# A smaller region has too few pixels for a histogram.
MIN_REGION = 8


@dataclass(frozen=True)
class Equalizer:
    """CLAHE fitted to a scene, as an `Enhancer`."""

    picture: Picture
    regions: Regions
    on_lightness: bool
    clip: float
    gains: list[float] | None = None
    """Per band, a white balance that comes first."""
    boost: Tensor | None = None
    """Per channel, the share by which the clip limit rises for each unit of a region's standard deviation."""
    max_boost: float = 0
    gamma: float = 1

    def _balanced(self, image: Tensor, patch: Patch) -> Tensor:
        return image if self.gains is None else (image * patch.tensor(self.gains)).clamp_max_(1)

    def histograms(self, patch: Patch, area: Window) -> Tensor:
        def channels(region: Window) -> tuple[Tensor, Tensor]:
            image, weight = self.picture.read(patch, region.relative_to(patch.window))
            image = self._balanced(image, patch)
            return lightness(image) if self.on_lightness else image, weight

        return self.regions.histograms(channels, area)

    def __call__(self, patch: Patch, window: Window) -> Enhance:
        area = self.regions.around(patch.part(window).window, patch.window)
        counts = self.histograms(patch, area)
        blend = self.regions.blended(self._curves(counts), counts, area.relative_to(patch.window))

        def enhance(image: Tensor, _weight: Tensor, strip: Window) -> Tensor:
            image = self._balanced(image, patch)
            if self.on_lightness:
                return with_lightness(image, blend(lightness(image), strip)).pow_(self.gamma)
            return blend(image, strip).pow_(self.gamma)

        return enhance

    def _curves(self, counts: Tensor) -> Tensor:
        shares = _shares(counts)
        limit = torch.full_like(shares[..., :1], self.clip / LEVELS)
        if self.boost is not None:
            limit *= 1 + (self.boost.to(limit.device) * _deviation(shares)).clamp_max(self.max_boost)
        kept = torch.minimum(shares, limit)
        return (kept + (1 - kept.sum(-1, keepdim=True)) / LEVELS).cumsum(-1)


@dataclass(frozen=True)
class Clahe(Method):
    """Contrast-limited adaptive histogram equalization (CLAHE).

    Zuiderveld (1994). Each region's histogram h of 256 levels is clipped at `clip` times its mean, what was cut
    off is spread over all levels, and the regions' curves are blended between their centres:

        J = bilinear(CDF_region(I))

    RGB pictures are equalized in CIE lightness, other scenes band by band. Lightness leaves other bands alone.
    """

    radiometric: ClassVar[bool] = False

    clip: float = parameter(2.0, "clip limit, in multiples of a flat histogram", 0.1, LEVELS)
    grid: int = parameter(8, "regions along each side of the scene, unless that makes them too large", 1, 64)
    region: int = parameter(256, "largest side of a region, in pixels", 32, 512)
    channel: str = parameter("auto", "auto, bands or lightness", choices=("auto", "bands", "lightness"))

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        if self.channel == "lightness":
            colour_bands("channel=lightness", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        equalizer = self._fit(survey)
        regions = equalizer.regions
        return equalizer.picture.restorer(equalizer, regions.halo, regions.align, region=regions.size)

    def regions(self, header: Header) -> Regions:
        rows, columns = (min(max(-(-side // self.grid), MIN_REGION), self.region) for side in header.shape)
        return Regions((rows, columns))

    def _fit(self, survey: Survey) -> Equalizer:
        bands = survey.radiometry.bands
        is_rgb = survey.radiometry.level == "display" and None not in map(bands.nearest, COLOURS_UM.values())
        on_lightness = self.channel == "lightness" or (self.channel == "auto" and is_rgb)
        picture = Picture.of(survey, colour_bands("clahe", survey.header, bands) if on_lightness else None)
        return Equalizer(picture, self.regions(survey.header), on_lightness, self.clip)


@dataclass(frozen=True)
class AdaptiveClahe(Clahe):
    """Aggressive CLAHE: each region has its own clip limit, and a gamma lifts the shadows.

    Equations 9 to 12 of "Investigating Weather-Adaptive Dehazing Effects on YOLOv9 Object Detection in Adverse
    Weather", with s_k the standard deviation of region k:

        clip_k = clip (1 + beta s_k / max(s)),    J = CLAHE(I) ^ gamma
    """

    clip: float = parameter(4.0, "least clip limit, in multiples of a flat histogram", 0.1, LEVELS)
    beta: float = parameter(0.5, "how much the limit rises in the region of most contrast", 0, 10)
    gamma: float = parameter(0.8, "exponent applied last", 0.1, 3)

    def _fit(self, survey: Survey) -> Equalizer:
        equalizer = super()._fit(survey)
        counts = torch.cat([equalizer.histograms(patch, patch.window).flatten(0, 1) for patch in survey.patches])
        widest = _deviation(_shares(counts)).amax(0).clamp_min(1 / LEVELS)
        return replace(equalizer, boost=self.beta / widest, max_boost=self.beta, gamma=self.gamma)


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(-1, keepdim=True).clamp_min(1)


def _deviation(shares: Tensor) -> Tensor:
    levels = torch.linspace(0, 1, LEVELS, device=shares.device)
    return (shares * (levels - (shares * levels).sum(-1, keepdim=True)) ** 2).sum(-1, keepdim=True).sqrt()
