"""Gaussian windows and totals, as the metrics share them."""

import math
from functools import cache

import numpy as np
from torch import Tensor

from rsdehaze.ops.filters import maximum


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


def total(image: Tensor) -> np.ndarray:
    """The float64 sum over the last two dimensions."""
    return image.sum(-1).cpu().numpy().sum(-1, dtype="float64")
