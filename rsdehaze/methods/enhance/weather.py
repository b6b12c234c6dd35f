"""Grey-world white balance, and a recipe for each kind of bad weather."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, colour_bands, parameter
from rsdehaze.methods.baselines.priors import HeDarkChannel
from rsdehaze.methods.enhance.histogram import Clahe, Equalizer
from rsdehaze.methods.enhance.picture import Enhance, Picture
from rsdehaze.ops import filters
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Window


@dataclass(frozen=True)
class WhiteBalance(Method):
    """Grey-world white balance of red, green and blue; other bands are left alone.

    Buchsbaum (1980): the mean of a scene is taken to be grey.

        J_b = I_b (1 + amount (mean(I) / mean(I_b) - 1))
    """

    radiometric: ClassVar[bool] = False

    amount: float = parameter(1.0, "share of the colour cast removed", 0, 1)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        colour_bands("white-balance", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        picture = Picture.of(survey, colour_bands("white-balance", survey.header, survey.radiometry.bands))
        gains = self.gains(picture.sample(survey))
        return picture.restorer(partial(_balance, gains), gains=gains)

    def gains(self, sample: Tensor) -> list[float]:
        means = sample.nanmean(1).nan_to_num(1).clamp_min(1e-3)
        return (1 + self.amount * (means.mean() / means - 1)).tolist()


def _balance(gains: list[float], patch: Patch, _window: Window) -> Enhance:
    factors = patch.tensor(gains)
    return lambda image, _weight, _strip: image * factors


CLIP_LIMITS = {"rain": 3.0, "sand": 4.0, "snow": 2.5}
RAIN_GAIN, RAIN_BIAS = 1.1, 5 / 255
SAND_HUES_DEGREES, SAND_DESATURATION = (15, 45), 0.3
SNOW_BALANCE = 0.2
# The paper takes the weather from a label. These limits, in shares of white, are rules of thumb.
SAND_CAST = 0.25
SNOW_WHITE, SNOW_SHARE = 0.7, 0.3
VEILED_SHADOWS = 0.25


@dataclass(frozen=True)
class Weather(Method):
    """Weather-adaptive recipes for RGB: fog, rain, sand or snow.

    Section 4 of "Investigating Weather-Adaptive Dehazing Effects on YOLOv9 Object Detection in Adverse Weather":

        fog     dcp-he
        rain    CLAHE of lightness, clip 3; then 1.1 I + 5 / 255
        sand    CLAHE of lightness, clip 4; then 30% less saturation at hues of 15 to 45 degrees
        snow    20% of the grey-world balance; then CLAHE of lightness, clip 2.5

    Fog corrects all spectral bands; the others leave all but red, green and blue alone.
    """

    radiometric: ClassVar[bool] = False

    kind: str = parameter("auto", "auto, fog, rain, sand or snow", choices=("auto", "fog", *CLIP_LIMITS))

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        colour_bands("weather", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        picture = Picture.of(survey, colour_bands("weather", survey.header, survey.radiometry.bands))
        sample = picture.sample(survey)
        kind = _recognised(sample) if self.kind == "auto" else self.kind
        if kind == "fog":
            restorer = HeDarkChannel().prepare(survey)
            return replace(restorer, facts={"weather": kind, **restorer.facts})
        gains = WhiteBalance(SNOW_BALANCE if kind == "snow" else 0).gains(sample)
        regions = Clahe().regions(survey.header)
        equalizer = Equalizer(picture, regions, on_lightness=True, clip=CLIP_LIMITS[kind], gains=gains)
        return picture.restorer(partial(_recipe, kind, equalizer), regions.halo, regions.align, weather=kind)


def _recognised(sample: Tensor) -> str:
    red, green, blue = sample.nanmean(1).tolist()
    least = sample.amin(0, keepdim=True)
    shadows = band_quantiles(sample, 0.02)[0]
    if red > green > blue and red - blue > SAND_CAST * red and shadows[0] > VEILED_SHADOWS:
        return "sand"
    if shadows.min() > VEILED_SHADOWS:
        return "fog"
    return "snow" if float(band_quantiles(least, 1 - SNOW_SHARE)) > SNOW_WHITE else "rain"


def _recipe(kind: str, equalizer: Equalizer, patch: Patch, window: Window) -> Enhance:
    equalize = equalizer(patch, window)
    return lambda image, weight, strip: _retouched(kind, equalize(image, weight, strip))


def _retouched(kind: str, image: Tensor) -> Tensor:
    """The step of a recipe that follows CLAHE."""
    if kind == "rain":
        return image.mul_(RAIN_GAIN).add_(RAIN_BIAS)
    if kind == "sand":
        red, green, blue = image
        # HSV's hue between red and yellow. The range's ends are a degree wide, so that rounding decides nothing.
        hue, (first, last) = 60 * (green - blue) / (red - blue).clamp_min(1e-6), SAND_HUES_DEGREES
        sandy = filters.smoothstep(hue, first - 0.5, first + 0.5) - filters.smoothstep(hue, last - 0.5, last + 0.5)
        return torch.lerp(image, red, SAND_DESATURATION * sandy)
    return image
