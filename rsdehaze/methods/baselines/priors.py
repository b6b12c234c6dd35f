"""Priors made for photographs: the textbook dark channel, colour attenuation and haze-lines."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, colour_bands, parameter
from rsdehaze.methods.enhance.picture import Picture
from rsdehaze.ops import filters
from rsdehaze.ops.gaussian import Gaussian
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import GREEN_UM, BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Window

HAZIEST_SHARE = 0.001


@dataclass(frozen=True)
class HeDarkChannel(Method):
    """The textbook dark channel prior, for RGB pictures and for reproducing papers.

    He, Sun and Tang (2011), refined by their guided filter (2013), with the mean of the bands as the guide:

        t = 1 - omega min_patch min_band (I / A),    J = (I - A) / max(t, t0) + A

    A is the brightest pixel among the 0.1% with the highest dark channel. All spectral bands take part and share
    one transmission. Values are clipped at zero. `refine=gaussian` smooths t as Long et al. (2014) do; `scales`
    averages the dark channels of several windows first, which trades halos at edges against noise.
    """

    patch: int = parameter(15, "side of the dark channel's window, in pixels; made odd", 1, 101)
    omega: float = parameter(0.95, "share of the haze removed", 0, 1)
    radius: int = parameter(60, "radius of the guided filter, in pixels", 0, 200)
    epsilon: float = parameter(1e-3, "regularisation of the guided filter", 1e-6, 1)
    t0: float = parameter(0.1, "least transmission", 0.01, 1)
    refine: str = parameter("guided", "guided, gaussian or none", choices=("guided", "gaussian", "none"))
    sigma: float = parameter(15.0, "standard deviation of the Gaussian refinement, in pixels", 0.5, 100)
    scales: int = parameter(1, "number of windows, each twice as wide, whose dark channels are averaged", 1, 4)

    @property
    def _radii(self) -> list[int]:
        return [(self.patch << scale) // 2 for scale in range(self.scales)]

    def prepare(self, survey: Survey) -> Restorer:
        airlight = brightest_haze(survey, lambda patch: dark_channel(patch.image(), patch.weight(), self.patch // 2))
        blur = Gaussian(self.sigma)
        halo = self._radii[-1] + {"guided": 2 * self.radius, "gaussian": blur.reach, "none": 0}[self.refine]
        align = blur.step if self.refine == "gaussian" else 1
        return Restorer(partial(self._restore, airlight), halo, align, {"airlight": airlight})

    def _restore(self, airlight: list[float], patch: Patch) -> Callable[[Window], Tensor]:
        light = patch.tensor(airlight)

        def planes(part: Patch) -> Tensor:
            image, weight = part.image(), part.weight()
            least = dark_channel(image / light, weight, 0)
            return torch.cat([least, grey(image, weight), weight.amax(0, keepdim=True)])

        least, guide, known = patch.stripwise(planes).split(1)
        transmission = torch.ones_like(least)
        for radius in self._radii:
            transmission.sub_(dark_channel(least, known, radius), alpha=self.omega / self.scales)
        if self.refine == "guided":
            transmission = filters.guided(guide, transmission, known, self.radius, self.epsilon)
        elif self.refine == "gaussian":
            transmission = Gaussian(self.sigma).of(transmission, known)
        transmission.clamp_min_(self.t0)

        def change(strip: Window) -> Tensor:
            image = patch.part(strip).image()
            return recover(image, light, transmission[:, *strip.slices]).sub_(image)

        return change


def grey(image: Tensor, weight: Tensor) -> Tensor:
    """The mean of the valid bands of an image that is 0 where invalid."""
    return image.sum(0, keepdim=True) / weight.expand_as(image).sum(0).clamp_min(1)


def dark_channel(image: Tensor, weight: Tensor, radius: int) -> Tensor:
    """The least valid value over bands and a window; 0 where there is none."""
    return filters.valid_minimum(image, weight, radius, over_bands=True)


def brightest_haze(survey: Survey, haziness: Callable[[Patch], Tensor]) -> list[float]:
    """He's airlight, per band: the brightest of the pixels that rank haziest."""
    rank = survey.gather(lambda patch: haziness(patch).masked_fill(patch.weight().amin(0) == 0, -torch.inf)).flatten()
    least = rank.topk(max(1, int(int(rank.isfinite().sum()) * HAZIEST_SHARE))).values[-1]
    haziest = survey.gather(Patch.image)[:, 0, rank >= least]
    return haziest[:, haziest.sum(0).argmax()].clamp_min(1e-4).tolist()


def recover(image: Tensor, airlight: Tensor, transmission: Tensor) -> Tensor:
    """J = (I - A) / t + A, no lower than zero unless the input was."""
    return torch.maximum((image - airlight).div_(transmission).add_(airlight), image.clamp_max(0))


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
    def of(cls, survey: Survey, picture: Picture, airlight: list[float]) -> ColourInversion:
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

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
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


# 33 x 33 directions are about the paper's 1000.
SIDE = 33
AIRLIGHT_RADIUS = 7
# A line of fewer pixels may well hold no haze-free one.
ENOUGH_PIXELS = 50
MIN_TRUST = 0.01


@dataclass(frozen=True)
class HazeLines(Method):
    """Haze-lines, for RGB: pixels of one colour lie on a line to the airlight, and its far end is haze-free.

    Berman, Treibitz and Avidan (2016). Pixels are grouped by the direction of I - A, and r = |I - A|:

        t = max(r / max_line(r), 1 - min_band(I / A))

    The paper regularises t by least squares over the whole picture. Here a guided filter does, weighted by how
    full each line is, so that a tile needs only its halo. A is He's. Other bands get t ^ (0.56 / wavelength).
    """

    radius: int = parameter(30, "radius of the guided filter, in pixels", 0, 200)
    t0: float = parameter(0.1, "least transmission", 0.01, 1)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        colour_bands("haze-lines", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        rgb = colour_bands("haze-lines", survey.header, survey.radiometry.bands)
        airlight = brightest_haze(
            survey, lambda patch: dark_channel(patch.image(rgb), patch.weight(rgb), AIRLIGHT_RADIUS)
        )
        light = [airlight[survey.patches[0].spectral.index(band)] for band in rgb]
        colours = survey.values(rgb)
        line, distance = _polar(colours[:, ~colours.isnan().any(0)] - torch.tensor(light)[:, None])
        ends = torch.zeros(SIDE**2).scatter_reduce_(0, line, distance, "amax")
        trust = (line.bincount(minlength=SIDE**2) / ENOUGH_PIXELS).clamp(MIN_TRUST, 1)
        inversion = ColourInversion.of(survey, Picture.of(survey, rgb), airlight)
        facts = {"airlight": airlight, "lines": int((ends > 0).sum())}
        return Restorer(partial(self._restore, inversion, light, ends, trust), 2 * self.radius, facts=facts)

    def _restore(
        self, inversion: ColourInversion, light: list[float], ends: Tensor, trust: Tensor, patch: Patch
    ) -> Tensor:
        rgb, airlight = inversion.picture.bands, patch.tensor(light)
        ends, trust = ends.to(airlight.device), trust.to(airlight.device)

        def planes(part: Patch) -> Tensor:
            image = part.image(rgb)
            line, distance = _polar(image - airlight)
            rough = torch.maximum(distance / ends[line].clamp_min(1e-6), 1 - (image / airlight).amin(0))
            return torch.stack([rough.clamp_(self.t0, 1), part.weight(rgb).amin(0) * trust[line]])

        rough, weight = patch.stripwise(planes).split(1)
        transmission = inversion.refined(patch, rough, weight, self.radius)
        # With no whole colour in reach there is no estimate.
        transmission.masked_fill_(filters.maximum(weight, self.radius) == 0, 1)
        return inversion.restore(patch, transmission.clamp_(self.t0, 1))


def _polar(offset: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each (3, ...) vector's direction, and its length.

    Directions are cells of an octahedron unfolded into a square, which needs no search for the nearest.
    """
    red, green, blue = offset / offset.abs().sum(0).clamp_min(1e-9)
    across, down = (
        torch.where(blue > 0, (1 - other.abs()).copysign(own), own) for own, other in ((red, green), (green, red))
    )
    # The odd factor keeps the simple ratios of whole numbers off the cells' edges, where rounding would decide.
    column, row = ((axis * 0.499871 + 0.5).mul_(SIDE).long() for axis in (across, down))
    return row * SIDE + column, offset.square().sum(0).sqrt_()
