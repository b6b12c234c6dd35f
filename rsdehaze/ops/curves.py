"""Histograms and tone curves over 0 to 1.

A value between two levels is shared between them. Wide types so keep their precision, and rounding cannot
throw a pixel into another bin.
"""

import torch
from torch import Tensor

from rsdehaze.ops.summary import quantiles

# Positions are rounded to this share of a level, so that 8-bit values land on theirs exactly.
SUBLEVELS = 1024


def _between_levels(values: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    position = values.clamp(0, 1).mul_((levels - 1) * SUBLEVELS).round_().div_(SUBLEVELS)
    lower = position.floor().clamp_max_(levels - 2)
    return lower.long(), position.sub_(lower)


def histogram(values: Tensor, weight: Tensor, levels: int) -> Tensor:
    """(band, level) counts of finite (band, pixel) values."""
    lower, share = _between_levels(values, levels)
    counts = values.new_zeros((len(values), levels))
    share.mul_(weight)
    counts.scatter_add_(1, lower, weight - share)
    return counts.scatter_add_(1, lower.add_(1), share)


def look_up(curves: Tensor, values: Tensor) -> Tensor:
    """(..., band, level) curves at (band, row, column) values; beyond 0 and 1 they are flat."""
    lower, share = _between_levels(values.flatten(1), curves.shape[-1])
    lower = lower.expand(*curves.shape[:-1], -1)
    return torch.addcmul(curves.gather(-1, lower), curves.diff().gather(-1, lower), share).unflatten(
        -1, values.shape[1:]
    )


def band_quantiles(values: Tensor, *levels: float) -> Tensor:
    """(level, band) quantiles of (band, pixel) values that are NaN where unknown."""
    return torch.stack([quantiles(band, ~band.isnan(), levels) for band in values], 1)
