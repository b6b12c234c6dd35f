"""Homomorphic filtering."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.picture import PEDESTAL, Picture, logarithm
from rsdehaze.methods.retinex import MOST_SIGMA
from rsdehaze.ops.gaussian import Gaussian
from tiling.grid import Window


@dataclass(frozen=True)
class Homomorphic(Method):
    """Homomorphic filter: damps slow changes of each band's logarithm, such as haze, and lifts its detail.

    Oppenheim, Schafer and Stockham (1968), with the Gaussian high-emphasis filter:

        log J = H log I,    H(f) = high - (high - low) exp(-2 pi^2 sigma^2 f^2)

    H is applied as a convolution, which needs no transform of the whole scene. Each band keeps its mean logarithm.
    """

    radiometric: ClassVar[bool] = False

    sigma: float = parameter(40.0, "scale that parts haze from detail, in pixels", 1, MOST_SIGMA)
    low: float = parameter(0.5, "gain of low frequencies", 0, 2)
    high: float = parameter(1.5, "gain of high frequencies", 0, 5)

    def prepare(self, survey: Survey) -> Restorer:
        picture, blur = Picture.of(survey), Gaussian(self.sigma)
        means = logarithm(picture.sample(survey)).nanmean(1).nan_to_num(0).tolist()
        return picture.restorer(partial(self._enhance, picture, means), blur.reach, blur.step)

    def _enhance(self, picture: Picture, means: list[float], patch: Patch, window: Window) -> Tensor:
        filtered = logarithm(picture.read(patch, window)[0]).mul_(self.high)
        filtered.sub_(picture.surround(patch, window, self.sigma, logarithmic=True)(window), alpha=self.high - self.low)
        return filtered.add_(patch.tensor(means) * (1 - self.low)).exp_().sub_(PEDESTAL)
