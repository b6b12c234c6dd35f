"""Window filters, and filling invalid pixels with them. Windows are square, and stop at the image's edge."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import pad

TINY_WEIGHT = 1e-6


def _padded(image: Tensor, dim: int, radius: int, value: float) -> Tensor:
    return pad(image, (radius, radius) if dim == -1 else (0, 0, radius, radius), value=value)


def _extreme(image: Tensor, radius: int, pick: Callable[[Tensor, Tensor], Tensor], neutral: float) -> Tensor:
    # Doubling the covered span takes log2(size) passes; max_pool2d is about 80 times slower on a CPU.
    for dim in (-2, -1):
        image, covered = _padded(image, dim, radius, neutral), 1
        while covered < 2 * radius + 1:
            shift = min(covered, 2 * radius + 1 - covered)
            length = image.shape[dim] - shift
            image = pick(image.narrow(dim, 0, length), image.narrow(dim, shift, length))
            covered += shift
    return image


def minimum(image: Tensor, radius: int) -> Tensor:
    return _extreme(image, radius, torch.minimum, torch.inf)


def maximum(image: Tensor, radius: int) -> Tensor:
    return _extreme(image, radius, torch.maximum, -torch.inf)


def box_sum(image: Tensor, radius: int) -> Tensor:
    """Sums by doubling. Unlike a running sum, each result is the same to the bit wherever the tile begins."""
    for dim in (-2, -1):
        length, size = image.shape[dim], 2 * radius + 1
        spans, start, span = _padded(image, dim, radius, 0), 1, 1
        image = spans.narrow(dim, 0, length)
        while 2 * span <= size:
            kept = spans.shape[dim] - span
            spans = spans.narrow(dim, 0, kept) + spans.narrow(dim, span, kept)
            span *= 2
            if size & span:
                image = image + spans.narrow(dim, start, length)
                start += span
    return image


def box_filter(weight: Tensor, radius: int) -> Callable[[Tensor], Tensor]:
    """A weighted window mean. Images must be finite even where the weight is zero."""
    total = box_sum(weight, radius).clamp_min(TINY_WEIGHT)
    return lambda image: box_sum(image * weight, radius) / total


def smooth(image: Tensor, weight: Tensor, radius: int) -> Tensor:
    """A weighted mean under a tent that reaches 2 * `radius`."""
    total = box_sum(box_sum(weight, radius), radius).clamp_min(TINY_WEIGHT)
    return box_sum(box_sum(image * weight, radius), radius) / total


def tent(image: Tensor, radius: int) -> Tensor:
    """The mean under a tent that reaches 2 * `radius`, with zeros beyond the image's edge."""
    return box_sum(box_sum(image, radius), radius) / (2 * radius + 1) ** 4


def guided(guide: Tensor, image: Tensor, weight: Tensor, radius: int, epsilon: float) -> Tensor:
    """The guided filter (He, Sun and Tang 2013): q = mean(a) guide + mean(b). Reaches 2 * `radius`."""
    mean = box_filter(weight, radius)
    guide_mean, image_mean = mean(guide), mean(image)
    variance = (mean(guide * guide) - guide_mean**2).clamp_min(0)
    slope = (mean(guide * image) - guide_mean * image_mean) / (variance + epsilon)
    return mean(slope) * guide + mean(image_mean - slope * guide_mean)


def smoothstep(value: Tensor, low: float, high: float) -> Tensor:
    """Exactly 0 up to `low` and 1 from `high`, with no kink between."""
    ramp = ((value - low) / (high - low)).clamp(0, 1)
    return ramp * ramp * (3 - 2 * ramp)


def valid_minimum(image: Tensor, weight: Tensor, radius: int, over_bands: bool = False) -> Tensor:
    """The window minimum of the values whose weight is not zero; 0 where there is none."""
    image = torch.where(weight > 0, image, torch.inf)
    return minimum(image.amin(-3, keepdim=True) if over_bands else image, radius).nan_to_num(posinf=0)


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


def mirrored(image: Tensor, sides: Sequence[int]) -> Tensor:
    """Grown to `sides` by mirroring, as often as it takes."""
    for dim, side in zip((-2, -1), sides, strict=True):
        if side > (length := image.shape[dim]):
            order = np.pad(np.arange(length), (0, side - length), "symmetric")
            image = image.index_select(dim, torch.from_numpy(order).to(image.device))
    return image
