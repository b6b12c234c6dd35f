"""The textbook dark channel prior."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.ops import filters

HAZIEST_SHARE = 0.001


@dataclass(frozen=True)
class HeDarkChannel(Method):
    """The textbook dark channel prior, for RGB pictures and for reproducing papers.

    He, Sun and Tang (2011), refined by their guided filter (2013), with the mean of the bands as the guide:

        t = 1 - omega min_patch min_band (I / A),    J = (I - A) / max(t, t0) + A

    A is the brightest pixel among the 0.1% with the highest dark channel. All spectral bands take part and share
    one transmission. Values are clipped at zero.
    """

    patch: int = parameter(15, "side of the dark channel's window, in pixels; made odd", 1, 101)
    omega: float = parameter(0.95, "share of the haze removed", 0, 1)
    radius: int = parameter(60, "radius of the guided filter, in pixels", 0, 200)
    epsilon: float = parameter(1e-3, "regularisation of the guided filter", 1e-6, 1)
    t0: float = parameter(0.1, "least transmission", 0.01, 1)

    def prepare(self, survey: Survey) -> Restorer:
        airlight = brightest_haze(survey, self.patch // 2)
        halo = self.patch // 2 + 2 * self.radius
        return Restorer(partial(self._restore, airlight), halo, facts={"airlight": airlight})

    def _restore(self, airlight: list[float], patch: Patch) -> Tensor:
        image, weight, light = patch.image(), patch.weight(), patch.tensor(airlight)
        rough = 1 - self.omega * dark_channel(image / light, weight, self.patch // 2)
        guide = (image.sum(0, keepdim=True) if len(weight) > 1 else image.mean(0, keepdim=True)) / weight.sum(
            0
        ).clamp_min(1)
        transmission = filters.guided(guide, rough, weight.amax(0, keepdim=True), self.radius, self.epsilon)
        return recover(image, light, transmission.clamp_min_(self.t0))


def dark_channel(image: Tensor, weight: Tensor, radius: int) -> Tensor:
    """The least valid value over bands and a window; 0 where there is none."""
    return filters.valid_minimum(image, weight, radius, over_bands=True)


def brightest_haze(survey: Survey, radius: int) -> list[float]:
    """He's airlight, per band."""
    dark = survey.gather(
        lambda patch: dark_channel(patch.image(), patch.weight(), radius) * patch.weight().amin(0)
    ).flatten()
    least = dark.topk(max(1, int(len(dark) * HAZIEST_SHARE))).values[-1]
    haziest = survey.gather(Patch.image)[:, 0, dark >= least]
    return haziest[:, haziest.sum(0).argmax()].clamp_min(1e-4).tolist()


def recover(image: Tensor, airlight: Tensor, transmission: Tensor) -> Tensor:
    """J = (I - A) / t + A, no lower than zero unless the input was."""
    return torch.maximum((image - airlight).div_(transmission).add_(airlight), image.clamp_max(0))
