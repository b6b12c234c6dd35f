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
from torch.nn.functional import conv2d

from rsdehaze.evaluation.metrics.spectral import total
from rsdehaze.ops.filters import maximum
from tiling.reduce import Sums

# A convolution works on a pixel's bands side by side. With fewer, or in float64, shifted sums are quicker.
MIN_CONVOLVED_BANDS = 4


@cache
def gaussian(radius: int, sigma: float) -> tuple[float, ...]:
    taps = [math.exp(-((offset / sigma) ** 2) / 2) for offset in range(-radius, radius + 1)]
    return tuple(tap / sum(taps) for tap in taps)


def window_means(image: Tensor, taps: tuple[float, ...]) -> Tensor:
    """Weighted means of the windows that lie wholly inside the image, which shrinks by the radius on each side."""
    bands = image.shape[-3]
    if image.dtype == torch.float32 and bands >= MIN_CONVOLVED_BANDS:
        across = image.new_tensor(taps).repeat(bands, 1, 1, 1)
        return conv2d(conv2d(image, across.mT, groups=bands), across, groups=bands)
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
# In float64, a CPU takes as many bands at a time as hold this many values, so that their moments stay in cache.
CACHED_VALUES = 2**17


def _moments(result: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """S - D and S + D, each of the squared means and of the variances."""
    planes = result.new_empty((4, *result.shape[1:], len(result))).movedim(-1, 1)
    planes[2], planes[3] = result, reference
    torch.add(planes[2], planes[3], out=planes[0])
    torch.sub(planes[2], planes[3], out=planes[1])
    torch.mul(planes[:2], planes[:2], out=planes[2:])
    means = window_means(planes, gaussian(RADIUS, SIGMA)).unflatten(0, (2, 2))
    means[1].sub_(means[0].square_())
    of_sum, of_difference = means.float().unbind(1)
    return of_sum - of_difference, of_sum + of_difference


def _uiqi(above: Tensor, below: Tensor) -> Tensor:
    """A factor that is 0 / 0 counts as 1, as in the authors' code."""
    of_means, of_variances = (above / below).nan_to_num_(1, 1, 1)
    # 1 where the window is flat, else 0. Signs stand in for comparisons, which are slow on a CPU.
    flat = (FLAT * below[0]).sub_(below[1]).sign_().clamp_min_(0)
    return of_means.mul_(of_variances.lerp_(flat, flat))


def _ssim(above: Tensor, below: Tensor, peak: float) -> Tensor:
    constants = above.new_tensor([2 * (K1 * peak) ** 2, 2 * (K2 * peak) ** 2])[:, None, None, None]
    of_means, of_variances = (above + constants).div_(below + constants)
    return of_means.mul_(of_variances)


def structure_sums(
    result: Tensor, reference: Tensor, valid: Tensor | None, peak: float, metrics: Sequence[str]
) -> dict[str, Sums]:
    """Those of ssim and uiqi that are among `metrics`, over the windows that lie wholly on valid pixels."""
    names = [name for name in ("ssim", "uiqi") if name in metrics]
    if not names or min(result.shape[1:]) <= 2 * RADIUS:
        return {}
    if "uiqi" in names:  # with no constants to drown their rounding, its variances must be found in float64
        result, reference = precise(result), precise(reference)
    whole = None if valid is None else clear_of_gaps(valid, RADIUS)[RADIUS:-RADIUS, RADIUS:-RADIUS].to(result.device)
    group = max(1, CACHED_VALUES // result[0].numel()) if result.is_cpu and "uiqi" in names else len(result)
    sums = dict.fromkeys(names, Sums())
    for ours, theirs in zip(result.split(group), reference.split(group), strict=True):
        moments = _moments(ours, theirs)
        for name in names:
            index = _ssim(*moments, peak) if name == "ssim" else _uiqi(*moments)
            count = index.numel() if whole is None else total(whole) * len(index)
            index = index if whole is None else torch.where(whole, index, 0)
            sums[name] += Sums.of(total=total(index.movedim(0, -1).flatten(1)), count=count)
    return sums
