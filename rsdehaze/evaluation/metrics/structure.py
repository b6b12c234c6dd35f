"""SSIM (Wang et al. 2004) and its forerunner UIQI (Wang and Bovik 2002), which has no stabilising constants.

    (2 mean_x mean_y + C1) (2 covariance + C2) / ((mean_x^2 + mean_y^2 + C1) (variance_x + variance_y + C2))

With s = x + y and d = x - y, each factor is (S - D + 2 C) / (S + D + 2 C), for the squared means or the variances
S and D of s and d. That takes four window means in place of five, and is exactly 1 where x = y.
"""

import math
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


def ssim_map(result: Tensor, reference: Tensor, peak: float) -> Tensor:
    squares, variances = _moments(result, reference)
    return _factor(squares, (K1 * peak) ** 2).mul_(_factor(variances, (K2 * peak) ** 2))


def uiqi_map(result: Tensor, reference: Tensor) -> Tensor:
    """A factor that is 0 / 0 counts as 1, as in the authors' code."""
    squares, variances = _moments(precise(result), precise(reference))
    flat = variances.sum(0) <= FLAT * squares.sum(0)
    return _factor(squares, 0).nan_to_num_(1).mul_(_factor(variances, 0).masked_fill_(flat, 1))


def structure_sums(result: Tensor, reference: Tensor, valid: Tensor | None, peak: float, name: str) -> Sums:
    """`name`, which is ssim or uiqi, over the windows that lie wholly on valid pixels of these images."""
    if min(result.shape[1:]) <= 2 * RADIUS:
        return Sums()
    index = ssim_map(result, reference, peak) if name == "ssim" else uiqi_map(result, reference)
    if valid is None:
        return Sums.of(total=total(index).sum(), count=index.numel())
    whole = clear_of_gaps(valid, RADIUS)[RADIUS:-RADIUS, RADIUS:-RADIUS].to(index.device)
    return Sums.of(total=total(torch.where(whole, index, 0)).sum(), count=total(whole) * len(index))
