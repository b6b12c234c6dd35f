"""Bands of any number of sources, read lazily as one source on one grid."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rsdehaze.io.regrid import same_grid
from rsdehaze.io.resample import Piece, Sampling
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.validity import find_valid
from tiling.grid import Window

if TYPE_CHECKING:
    from rsdehaze.scene.scene import Source


@dataclass(frozen=True)
class Part:
    """Bands `indexes` of a source become bands `places` of the stack. `bands` describes all of the source's."""

    source: "Source"
    bands: BandSet
    indexes: list[int]
    places: list[int]


@dataclass(frozen=True)
class Stack:
    """Coarser pixels are repeated. Finer ones are averaged if they measure light; otherwise the nearest is taken."""

    header: Header
    parts: tuple[Part, ...]

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        values = np.empty((len(self.header.bands), *window.shape), self.header.dtype)
        mask = np.ones(window.shape, bool) if self.header.has_mask else None
        for part in self.parts:
            if same_grid(part.source.header, self.header):
                own, own_mask = part.source.read(window)
                for index, place in zip(part.indexes, part.places, strict=True):
                    values[place] = own[index]
                if mask is not None and own_mask is not None:
                    mask &= own_mask
                continue
            sampling = Sampling.between(part.source.header, self.header)
            for piece in sampling.pieces(window):
                own, own_mask = part.source.read(piece.source)
                inside = piece.target.relative_to(window).slices
                bands = piece.nearest(own[part.indexes])
                if sampling.coarsens:
                    self._average(part, piece, own, own_mask, bands)
                values[part.places, *inside] = bands
                if mask is not None and own_mask is not None:
                    mask[inside] &= piece.nearest(own_mask)
        return values, mask

    def close(self) -> None:
        for part in self.parts:
            part.source.close()

    def _average(self, part: Part, piece: Piece, own: np.ndarray, mask: np.ndarray | None, nearest: np.ndarray) -> None:
        """Replace `nearest` by the mean of the valid pixels, where there are any."""
        light = tuple(replace(band, role="spectral") if band.role == "vapour" else band for band in part.bands.bands)
        bands, nodata = replace(part.bands, bands=light), self.header.nodata
        if not bands.having("spectral", "cirrus"):
            return
        valid = find_valid(own, mask, nodata, bands)
        for result, index in zip(nearest, part.indexes, strict=True):
            if index in bands.having("spectral", "cirrus"):
                weights = np.ones(own.shape[1:], bool) if valid is None else valid[index]
                counts = piece.total(weights)
                mean = piece.total(np.where(weights, own[index], 0)) / counts.clip(1)
                mean = mean if own.dtype.kind == "f" else mean.round()
                np.copyto(result, mean, "unsafe", (counts > 0) & (mean != nodata))
