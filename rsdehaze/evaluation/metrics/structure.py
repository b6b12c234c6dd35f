"""SSIM (Wang et al. 2004) and its forerunner UIQI (Wang and Bovik 2002), which has no stabilising constants.

    (2 mean_x mean_y + C1) (2 covariance + C2) / ((mean_x^2 + mean_y^2 + C1) (variance_x + variance_y + C2))

With s = x + y and d = x - y, each factor is (S - D + 2 C) / (S + D + 2 C), for the squared means or the variances
S and D of s and d. That takes four window means in place of five, and is exactly 1 where x = y.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from rsdehaze.evaluation.metrics.spectral import total
from rsdehaze.ops.filters import maximum
from tiling.reduce import Sums


@cache
def gaussian(radius: int, sigma: float) -> tuple[float, ...]:
    taps = [math.exp(-((offset / sigma) ** 2) / 2) for offset in range(-radius, radius + 1)]
    return tuple(tap / sum(taps) for tap in taps)


def window_means(image: Tensor, taps: tuple[float, ...]) -> Tensor:
    """Weighted means of the windows that lie wholly inside the image, which shrinks by the radius on each side."""
    # On a CPU, shifted sums are as quick as a convolution in float32, and quicker in float64.
    for dim in (-2, -1):
        length = image.shape[dim] - len(taps) + 1
        means = image.narrow(dim, 0, length) * taps[0]
        for shift in range(1, len(taps)):
            means.add_(image.narrow(dim, shift, length), alpha=taps[shift])
        image = means
    return image


def clear_of_gaps(valid: Tensor, radius: int) -> Tensor:
    """Where no invalid pixel lies within `radius`."""
    return maximum((~valid).float(), radius) == 0


def precise(image: Tensor) -> Tensor:
    """In float64, which Apple's GPUs lack."""
    return (image.cpu() if image.is_mps else image).double()


RADIUS, SIGMA = 5, 1.5
K1, K2 = 0.01, 0.03
# A variance this small beside the squared mean is float64's rounding: the window is flat.
FLAT = 1e-13


def _moments(result: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The squared means and the variances, each of (s, d)."""
    planes = result.new_empty((4, *result.shape))
    torch.add(result, reference, out=planes[0])
    torch.sub(result, reference, out=planes[1])
    torch.mul(planes[:2], planes[:2], out=planes[2:])
    means = window_means(planes, gaussian(RADIUS, SIGMA))
    squares = means[:2].square_()
    return squares, means[2:].sub_(squares)


def _factor(moment: Tensor, constant: float) -> Tensor:
    both = moment[0] + 2 * constant
    return (both - moment[1]).div_(both.add_(moment[1]))


def _uiqi(squares: Tensor, variances: Tensor) -> Tensor:
    """A factor that is 0 / 0 counts as 1, as in the authors' code."""
    flat = variances[0] + variances[1] <= FLAT * (squares[0] + squares[1])
    return _factor(squares, 0).nan_to_num_(1).mul_(_factor(variances, 0).masked_fill_(flat, 1))


def _ssim(squares: Tensor, variances: Tensor, peak: float) -> Tensor:
    return _factor(squares, (K1 * peak) ** 2).mul_(_factor(variances, (K2 * peak) ** 2))


def structure_sums(
    result: Tensor, reference: Tensor, valid: Tensor | None, peak: float, metrics: Sequence[str]
) -> dict[str, Sums]:
    """Those of ssim and uiqi that are among `metrics`, over the windows that lie wholly on valid pixels."""
    names = [name for name in ("ssim", "uiqi") if name in metrics]
    if not names or min(result.shape[1:]) <= 2 * RADIUS:
        return {}
    if "uiqi" in names:  # with no constants to drown their rounding, its variances must be found in float64
        result, reference = precise(result), precise(reference)
    squares, variances = (moment.float() for moment in _moments(result, reference))
    whole = None if valid is None else clear_of_gaps(valid, RADIUS)[RADIUS:-RADIUS, RADIUS:-RADIUS]
    sums = {}
    for name in names:
        index = _ssim(squares, variances, peak) if name == "ssim" else _uiqi(squares, variances)
        if whole is None:
            sums[name] = Sums.of(total=total(index).sum(), count=index.numel())
        else:
            index = torch.where(whole.to(index.device), index, 0)
            sums[name] = Sums.of(total=total(index).sum(), count=total(whole) * len(index))
    return sums
