"""The textbook dark channel prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.ops import filters
from rsdehaze.ops.gaussian import Gaussian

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

    def _restore(self, airlight: list[float], patch: Patch) -> Tensor:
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
        image = patch.image()
        for band, own in zip(image, light, strict=True):
            band.copy_(recover(band, own, transmission[0]))
        return image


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
