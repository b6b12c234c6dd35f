"""Filling cloud and shadow from the corrected pixels of other dates."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rsdehaze.methods.haze import Haze
from rsdehaze.ops.cells import Spread
from rsdehaze.ops.filters import box_filter, box_sum, maximum, smoothstep
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.series.reference import Evidence, weights
from tiling.grid import Window

# The fringe of a cloud is filled too, and fades out over this many cells.
FRINGE_CELLS = 2
# The other dates are matched to the clear ground under tents of these radii. The nearest that finds enough wins.
MATCH_RADII = (9, 3, 1)
REACH_CELLS = 2 * max(MATCH_RADII) + FRINGE_CELLS + 4
# A date that gives less than this share of a cell is left out, so that few dates need to be read.
MIN_SHARE = (0.03, 0.1)

Source = tuple[Evidence, list[int], Callable[[], Tensor]]
"""A date's evidence, its position for each spectral band of the scene, and a way to read its pixels in the core."""


def filled(
    haze: Haze, radiometry: Radiometry, sources: Sequence[Source], inner: Window
) -> tuple[Tensor, Tensor, Tensor] | None:
    """The ground under cloud and shadow, or None if nothing can be filled.

    `haze` and the evidence cover a tile's padded window, and `inner` is its core. The result is the image in working
    units over the core, its share of each pixel there, and its share of each cell of the window.
    """
    shares, clearness = weights([evidence for evidence, _, _ in sources], radiometry)
    shares = shares * smoothstep(shares, *MIN_SHARE)
    hidden = smoothstep(haze.hidden, 0.4, 0.5) * (haze.weight > 0)
    wanted = box_filter(haze.weight, 1)(maximum(hidden, FRINGE_CELLS))
    cover = wanted * smoothstep((shares * clearness).sum(0), 0.005, 0.02)
    alpha = Spread(cover).over(inner)
    if not alpha.any():
        return None
    own, ground = haze.ground(), (1 - wanted) * haze.weight
    total, weight = torch.zeros((len(own), *inner.shape), device=own.device), torch.zeros_like(alpha)
    for (evidence, bands, read), share, clear in zip(sources, shares, clearness, strict=True):
        part = Spread(share).over(inner) * (alpha > 0)
        if part.any():
            unit, other = evidence.radiometry.in_units_of(radiometry), evidence.haze
            offset = _matched(own - other.ground()[bands] * unit, ground * clear)
            gain = unit / other.transmission[bands]
            gain, offset = Spread(torch.cat([gain, offset - other.path_radiance[bands] * gain])).over(inner).chunk(2)
            image = torch.addcmul(offset, gain, read())
            part = part * image[:1].isfinite()
            total.addcmul_(image.nan_to_num_(), part)
            weight += part
    return total / weight.clamp_min(1e-9), alpha * smoothstep(weight, 0, 1e-3), cover


def _matched(difference: Tensor, weight: Tensor) -> Tensor:
    """The difference between two dates where both show the ground, carried into the gaps. Far from any, it is 0."""
    weight = weight * difference.isfinite()
    trusted, result = torch.stack([difference.nan_to_num() * weight, weight]), torch.zeros_like(difference)
    for radius in MATCH_RADII:
        total, count = box_sum(box_sum(trusted, radius), radius) / (2 * radius + 1) ** 4
        prior = 0.004 if radius == max(MATCH_RADII) else 0.15
        result = (total + prior * result) / (count + prior)
    return result
