"""The colour attenuation prior."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.dcp_he import brightest_haze
from rsdehaze.methods.needs import colour_bands
from rsdehaze.methods.other_bands import ColourInversion
from rsdehaze.methods.picture import Picture
from rsdehaze.ops import filters
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header

# The paper's linear model, learned from photographs under synthetic haze.
THETA = (0.121779, 0.959710, -0.780245)
TRANSMISSION_RANGE = (0.1, 0.9)


@dataclass(frozen=True)
class ColourAttenuation(Method):
    """Colour attenuation prior, for RGB: haze is where brightness is high and saturation low.

    Zhu, Mai and Shao (2015), with HSV's value v and saturation s:

        d = guided(min_patch(0.121779 + 0.959710 v - 0.780245 s)),    t = clip(exp(-beta d), 0.1, 0.9)

    A is the brightest pixel among the 0.1% deepest. Other bands get t ^ (0.56 / wavelength).
    """

    beta: float = parameter(1.0, "scattering coefficient", 0, 5)
    patch: int = parameter(15, "side of the minimum's window, in pixels; made odd", 1, 101)
    radius: int = parameter(60, "radius of the guided filter, in pixels", 0, 200)

    def check(self, header: Header, bands: BandSet, options: Options) -> None:
        colour_bands("cap", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        picture = Picture.of(survey, colour_bands("cap", survey.header, survey.radiometry.bands))
        airlight = brightest_haze(survey, lambda patch: self._depth(picture, patch)[0])
        restore = partial(self._restore, ColourInversion.of(survey, picture, airlight))
        return Restorer(restore, self.patch // 2 + 2 * self.radius, facts={"airlight": airlight})

    def _depth(self, picture: Picture, patch: Patch) -> tuple[Tensor, Tensor]:
        def planes(part: Patch) -> Tensor:
            image, weight = picture.read(part, part.whole)
            value = image.amax(0, keepdim=True)
            saturation = (value - image.amin(0)) / value.clamp_min(1e-6)
            return torch.cat([THETA[0] + THETA[1] * value + THETA[2] * saturation, weight])

        depth, weight = patch.stripwise(planes).split(1)
        return filters.valid_minimum(depth, weight, self.patch // 2), weight

    def _restore(self, inversion: ColourInversion, patch: Patch) -> Tensor:
        depth = inversion.refined(patch, *self._depth(inversion.picture, patch), self.radius)
        return inversion.restore(patch, torch.exp(-self.beta * depth).clamp_(*TRANSMISSION_RANGE))
