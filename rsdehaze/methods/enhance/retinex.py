"""Filters on the logarithm of a picture: centre/surround retinex and the homomorphic filter."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.baselines.priors import grey
from rsdehaze.methods.enhance.picture import PEDESTAL, Enhance, Picture, logarithm
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.ops.gaussian import Gaussian
from tiling.grid import Window

# The halo is three of these, and memory grows with its square.
MAX_SIGMA = 300
# A band with less contrast than this, in natural logarithms, is flat; stretching it further would show only rounding.
MIN_SPAN = 0.02


@dataclass(frozen=True)
class _Retinex(Method):
    radiometric: ClassVar[bool] = False

    tail: float = parameter(1.0, "percent of each band that the final stretch clips at each end", 0, 20)

    @property
    def sigmas(self) -> tuple[float, ...]:
        raise NotImplementedError

    def prepare(self, survey: Survey) -> Restorer:
        picture = Picture.of(survey)
        sample = picture.sample(survey, partial(self._response, picture))
        low, high = band_quantiles(sample, self.tail / 100, 1 - self.tail / 100)
        span = (high - low).clamp_min(MIN_SPAN)
        enhancer = partial(self._stretched, picture, ((low + high - span) / 2).tolist(), span.tolist())
        widest = Gaussian(max(self.sigmas))
        return picture.restorer(enhancer, widest.reach, widest.step)

    def _response(self, picture: Picture, patch: Patch, window: Window) -> Enhance:
        surrounds = [picture.surround(patch, window, sigma) for sigma in self.sigmas]

        def enhance(image: Tensor, weight: Tensor, strip: Window) -> Tensor:
            ratio = logarithm(image) - sum(logarithm(surround(strip)) for surround in surrounds) / len(surrounds)
            return ratio.mul_(self._restoration(image, weight))

        return enhance

    def _restoration(self, image: Tensor, weight: Tensor) -> Tensor | float:
        return 1

    def _stretched(
        self, picture: Picture, low: list[float], span: list[float], patch: Patch, window: Window
    ) -> Enhance:
        response = self._response(picture, patch, window)
        return lambda image, weight, strip: (
            response(image, weight, strip).sub_(patch.tensor(low)).div_(patch.tensor(span))
        )


@dataclass(frozen=True)
class SingleScaleRetinex(_Retinex):
    """Single-scale retinex: each band against its Gaussian surround.

    Jobson, Rahman and Woodell (1997), stretched from black to white:

        R = log I - log(G_sigma * I)
    """

    sigma: float = parameter(80.0, "standard deviation of the surround, in pixels", 1, MAX_SIGMA)

    @property
    def sigmas(self) -> tuple[float, ...]:
        return (self.sigma,)


@dataclass(frozen=True)
class MultiScaleRetinex(_Retinex):
    """Multi-scale retinex: the mean of three single-scale ones.

    Jobson, Rahman and Woodell (1997), stretched from black to white:

        R = mean_i(log I - log(G_sigma_i * I))
    """

    fine: float = parameter(15.0, "standard deviation of the first surround, in pixels", 1, MAX_SIGMA)
    medium: float = parameter(80.0, "of the second", 1, MAX_SIGMA)
    wide: float = parameter(250.0, "of the third", 1, MAX_SIGMA)

    @property
    def sigmas(self) -> tuple[float, ...]:
        return self.fine, self.medium, self.wide


@dataclass(frozen=True)
class ColourRestoringRetinex(MultiScaleRetinex):
    """Multi-scale retinex with colour restoration.

    Jobson, Rahman and Woodell (1997), stretched from black to white, which absorbs their other constants:

        R_b = MSR_b log(alpha I_b / sum(I))

    All spectral bands take part, and the sum is three times their mean, so that alpha suits any number of them.
    """

    alpha: float = parameter(125.0, "the smaller, the stronger the restoration", 4, 1000)

    def _restoration(self, image: Tensor, weight: Tensor) -> Tensor:
        image = image + PEDESTAL
        total = 3 * grey(image * weight, weight).clamp_min(PEDESTAL)
        # A factor below zero would turn a very dark band into its negative.
        return image.mul_(self.alpha / total).log_().clamp_min_(0)


@dataclass(frozen=True)
class Homomorphic(Method):
    """Homomorphic filter: damps slow changes of each band's logarithm, such as haze, and lifts its detail.

    Oppenheim, Schafer and Stockham (1968), with the Gaussian high-emphasis filter:

        log J = H log I,    H(f) = high - (high - low) exp(-2 pi^2 sigma^2 f^2)

    H is applied as a convolution, which needs no transform of the whole scene. Each band keeps its mean logarithm.
    """

    radiometric: ClassVar[bool] = False

    sigma: float = parameter(40.0, "scale that parts haze from detail, in pixels", 1, MAX_SIGMA)
    low: float = parameter(0.5, "gain of low frequencies", 0, 2)
    high: float = parameter(1.5, "gain of high frequencies", 0, 5)

    def prepare(self, survey: Survey) -> Restorer:
        picture, blur = Picture.of(survey), Gaussian(self.sigma)
        means = logarithm(picture.sample(survey)).nanmean(1).nan_to_num(0).tolist()
        return picture.restorer(partial(self._filter, picture, means), blur.reach, blur.step)

    def _filter(self, picture: Picture, means: list[float], patch: Patch, window: Window) -> Enhance:
        surround = picture.surround(patch, window, self.sigma, logarithmic=True)

        def enhance(image: Tensor, _weight: Tensor, strip: Window) -> Tensor:
            filtered = logarithm(image).mul_(self.high).sub_(surround(strip), alpha=self.high - self.low)
            return filtered.add_(patch.tensor(means) * (1 - self.low)).exp_().sub_(PEDESTAL)

        return enhance
