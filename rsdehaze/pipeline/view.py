"""Pixels of a restored tile on a lattice that is anchored to the region, and so the same for every tiling."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.ops.cells import CELL, floats
from rsdehaze.pipeline.plan import Restored
from tiling.grid import Shape, Window

Picks = tuple[slice, slice]


@dataclass(frozen=True)
class Lattice:
    """Every `step`-th row and column of `region`."""

    region: Window
    step: int = 1

    @property
    def shape(self) -> Shape:
        rows, columns = self.place(self.region)
        return rows.stop, columns.stop

    def place(self, window: Window) -> Picks:
        """Where the points within `window` lie in an array of the whole lattice."""
        top, left, bottom, right = (-(-edge // self.step) for edge in window.relative_to(self.region))
        return slice(top, bottom), slice(left, right)

    def picks(self, window: Window, outer: Window) -> Picks:
        """Where the points within `window` lie in an array of the pixels of `outer`."""
        top, left, bottom, right = window.relative_to(outer)
        down, across = (self.region.top - window.top) % self.step, (self.region.left - window.left) % self.step
        return slice(min(top + down, bottom), bottom, self.step), slice(min(left + across, right), right, self.step)


@dataclass(frozen=True)
class View:
    """A lattice's points within a window of a tile's core, before and after, in working units."""

    before: Tensor
    after: Tensor
    known: Tensor | None
    """Where each band is valid."""
    picks: Picks
    """Where the pixels lie in the padded window."""

    @classmethod
    def of(cls, restored: Restored, window: Window, lattice: Lattice, bands: Sequence[int] | None = None) -> "View":
        """`bands` count within the spectral bands."""
        patch, tile, spectral = restored.patch, restored.tile, restored.patch.spectral
        chosen = spectral if bands is None else [spectral[band] for band in bands]
        padded, core = (lattice.picks(window, outer) for outer in (tile.padded, tile.core))
        scale, offset = patch.scaling(chosen)
        before, after = (
            floats(values, chosen).mul_(scale).add_(offset)
            for values in (patch.values[:, *padded], restored.values[:, *core])
        )
        return cls(before, after, None if patch.valid is None else patch.valid[:, *padded][chosen], padded)

    @property
    def valid(self) -> Tensor | None:
        """Where all bands are valid."""
        return None if self.known is None else self.known.view(torch.uint8).amin(0).view(torch.bool)

    def nearest(self, cells: Tensor) -> Tensor:
        """A coarse (..., cell row, cell column) field at these pixels."""
        rows, columns = (
            torch.arange(pick.start, pick.stop, pick.step, device=cells.device) // CELL for pick in self.picks
        )
        picked = cells.index_select(-2, rows)
        return picked.gather(-1, columns.expand(*picked.shape[:-1], -1))


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Two validity masks as one. None is all valid."""
    return second if first is None else first if second is None else first & second
