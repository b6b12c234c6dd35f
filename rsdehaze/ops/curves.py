"""Histograms and tone curves over 0 to 1.

A value between two levels is shared between them. Wide types so keep their precision, and rounding cannot
throw a pixel into another bin.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from rsdehaze.ops.cells import CELL, quantiles
from tiling.grid import Shape, Window, split

# Positions are rounded to this share of a level, so that 8-bit values land on theirs exactly.
SUBLEVELS = 1024


def _between_levels(values: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """The level at or below each value, and the share of the way to the next, which is 0 at the last level."""
    position = values.clamp(0, 1).mul_((levels - 1) * SUBLEVELS).round_().mul_(1 / SUBLEVELS)
    return position.long(), position.frac_()


def _interpolated(tables: Tensor, lower: Tensor, share: Tensor) -> Tensor:
    """Along the last axis of `tables`, the values `share` of the way from the entries `lower` to the next ones."""
    return tables.gather(-1, lower).lerp_(tables[..., 1:].gather(-1, lower), share)


def histogram(values: Tensor, weight: Tensor, levels: int) -> Tensor:
    """(band, level) counts of finite (band, pixel) values."""
    lower, share = _between_levels(values, levels)
    counts, passed_up = values.new_zeros((2, len(values), levels))
    counts.scatter_add_(1, lower, weight.to(share.dtype).expand_as(share))
    passed_up.scatter_add_(1, lower, share.mul_(weight))
    return counts - passed_up + passed_up.roll(1, 1)


def look_up(curves: Tensor, values: Tensor) -> Tensor:
    """(band, level) curves at (band or 1, row, column) values; beyond 0 and 1 they are flat."""
    lower, share = _between_levels(values.flatten(1), curves.shape[-1])
    return _interpolated(pad(curves, (0, 1)), lower.expand(len(curves), -1), share).unflatten(1, values.shape[1:])


def band_quantiles(values: Tensor, *levels: float) -> Tensor:
    """(level, band) quantiles of (band, pixel) values that are NaN where unknown."""
    return torch.stack([quantiles(band, ~band.isnan(), levels) for band in values], 1)


# The levels of a region's histogram.
LEVELS = 256


@dataclass(frozen=True)
class Regions:
    """Regions of `size` pixels, laid from the scene's origin."""

    size: Shape

    @property
    def align(self) -> int:
        """Patches hold whole regions if that adds little to them."""
        rows, columns = self.size
        return rows if rows == columns and rows % CELL == 0 else 1

    @property
    def halo(self) -> int:
        """Half a region, out to the centres whose curves are blended, and the rest of those regions."""
        side = max(self.size)
        return side // 2 if self.align > 1 else 3 * (side + 1) // 2

    def around(self, window: Window, within: Window) -> Window:
        """The regions whose curves reach `window`, in the scene's coordinates."""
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

    def blended(self, curves: Tensor, counts: Tensor, area: Window) -> Callable[[Tensor, Window], Tensor]:
        """A function that takes an image, and the window that it covers, through the curves of `area`.

        Between the centres of regions their curves are blended. A region counts as much as it has pixels.
        """
        pixels = counts.sum(-1, keepdim=True)
        # Empty regions all around give every pixel four of them, and one more level gives the last a next one.
        around = (0, 0, 1, 1, 1, 1)
        curves, pixels = pad(curves * pixels, (0, 1, *around)), pad(pixels[..., 0], around)
        curves, pixels = curves.movedim(2, 0).contiguous(), pixels.movedim(2, 0)

        def blend(image: Tensor, window: Window) -> Tensor:
            top, left, bottom, right = window.relative_to(area)
            down = _Axis.of(top, bottom, self.size[0], image.device)
            across = _Axis.of(left, right, self.size[1], image.device)
            # Each row of pixels gets curves of its own, which leaves two to look up for a pixel in place of four.
            tables = down.shares @ curves[:, down.regions, across.regions].flatten(2)
            lower, share = _between_levels(image, LEVELS)
            lower += across.earlier * (LEVELS + 1)
            earlier, later = (_interpolated(part, lower, share) for part in (tables, tables[..., LEVELS + 1 :]))
            total = down.shares @ pixels[:, down.regions, across.regions] @ across.shares.T
            return earlier.lerp_(later, across.later_share).div_(total.clamp_min_(1e-6))

        return blend


@dataclass(frozen=True)
class _Axis:
    """A run of rows or columns, each of which lies between the centres of an earlier and a later region."""

    regions: slice
    """All of those regions, counted from the empty one before the first."""
    earlier: Tensor
    """Counted within `regions`."""
    later_share: Tensor
    shares: Tensor
    """(row or column, region)."""

    @classmethod
    def of(cls, start: int, stop: int, size: int, device: torch.device) -> _Axis:
        first, last = (start + size // 2) // size, (stop - 1 + size // 2) // size + 1
        places = torch.arange(start, stop, device=device) - first * size
        earlier = (places + size // 2) // size
        later_share = (places - earlier * size) / size + 0.5
        steps = torch.arange(last + 1 - first, device=device) - earlier[:, None]
        shares = torch.lerp((steps == 0).float(), (steps == 1).float(), later_share[:, None])
        return cls(slice(first, last + 1), earlier, later_share, shares)
