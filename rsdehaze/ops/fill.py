"""Plausible values for invalid pixels, so that a network meets no edge where the ground has none."""

import torch
from torch import Tensor
from torch.nn import functional

from rsdehaze.ops.filters import TINY_WEIGHT, box_sum


def fill_nearby(image: Tensor, weight: Tensor, radius: int, fallback: Tensor) -> Tensor:
    """The mean of the valid pixels within `radius`, or `fallback` where there is none."""
    total = box_sum(weight, radius)
    mean = (box_sum(image * weight, radius) + fallback * TINY_WEIGHT) / (total + TINY_WEIGHT)
    return torch.where(weight > 0, image, mean)


def fill_all(image: Tensor, weight: Tensor, fallback: Tensor) -> Tensor:
    """Fill from ever coarser means of the (band, row, column) image, however far the nearest valid pixel is."""
    if image.shape[-2:] == (1, 1):
        return torch.where(weight > 0, image, fallback)
    total, share = (functional.avg_pool2d(part, 2, ceil_mode=True) for part in (image * weight, weight))
    coarser = fill_all(total / share.clamp_min(TINY_WEIGHT), (share > 0).float(), fallback)
    return torch.where(weight > 0, image, functional.interpolate(coarser[None], image.shape[-2:], mode="bilinear")[0])
