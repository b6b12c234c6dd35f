"""Histograms and tone curves over 0 to 1.

A value between two levels is shared between them. Wide types so keep their precision, and rounding cannot
throw a pixel into another bin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad

from rsdehaze.ops.cells import quantiles
from tiling.grid import Shape, Window, split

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


LEVELS = 256


@dataclass(frozen=True)
class Regions:
    """Regions of `size` pixels, laid from the scene's origin. All windows are in the scene's coordinates."""

    size: Shape

    @property
    def reach(self) -> int:
        return 3 * (max(self.size) + 1) // 2

    def around(self, window: Window, within: Window) -> Window:
        """The regions whose curves reach `window`."""
        rows, columns = ((side + 1) // 2 for side in self.size)
        grown = Window(window.top - rows, window.left - columns, window.bottom + rows, window.right + columns)
        return grown.snapped(self.size).intersection(within)

    def histograms(self, read: Callable[[Window], tuple[Tensor, Tensor]], area: Window) -> Tensor:
        """(region row, region column, band, level) counts of the values and weights that `read` gives."""
        counts = []
        for region in split(area, self.size):
            image, weight = read(region)
            counts.append(histogram(image.flatten(1), weight.flatten(1), LEVELS))
        return torch.stack(counts).unflatten(0, (-(-area.shape[0] // self.size[0]), -1))

    def blend(self, curves: Tensor, counts: Tensor, area: Window, image: Tensor, window: Window) -> Tensor:
        """`image`, which covers `window`, through the curves of `area`. A region counts as much as it has pixels."""
        margins = (0, 0, 0, 0, 1, 1, 1, 1)
        curves, trust = pad(curves, margins), pad(counts.sum(-1, keepdim=True), margins)
        result = torch.empty_like(image)
        down = _spans(window.top - area.top, window.shape[0], self.size[0], image.device)
        across = _spans(window.left - area.left, window.shape[1], self.size[1], image.device)
        for (row, rows, row_shares), (column, columns, column_shares) in product(down, across):
            corners = slice(row, row + 2), slice(column, column + 2)
            shares = row_shares[:, None, None, :, None] * column_shares[:, None, None] * trust[corners][..., None]
            mapped = look_up(curves[corners], image[:, rows, columns]).mul_(shares)
            result[:, rows, columns] = mapped.sum((0, 1)) / shares.sum((0, 1)).clamp_min(1e-6)
        return result


def _spans(start: int, length: int, size: int, device: torch.device) -> list[tuple[int, slice, Tensor]]:
    """Each run of pixels between two centres: the later region's number, the run, and the two regions' shares."""
    spans = []
    for region in range((start + size // 2) // size, (start + length - 1 + size // 2) // size + 1):
        first = max(start, region * size - size // 2)
        last = min(start + length, (region + 1) * size - size // 2)
        later = torch.arange(first - region * size, last - region * size, device=device) / size + 0.5
        spans.append((region, slice(first - start, last - start), torch.stack([1 - later, later])))
    return spans
