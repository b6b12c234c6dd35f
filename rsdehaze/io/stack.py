"""Bands of one footprint and any pixel sizes, read lazily as one source on one grid.

A pixel's value never depends on the window that it is read in.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rsdehaze.errors import OptionError
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.grid import SLACK, Grid
from rsdehaze.scene.header import Header
from rsdehaze.scene.scene import Source
from rsdehaze.scene.validity import FLAG_EXCLUDED, Rule, find_valid, own_flags, without_excluded
from tiling.grid import Window, split

# Finer pixels are read this many a side at a time, so that memory follows the tile at any --resolution.
PIECE = 1024
MAX_REFINEMENT = 64


@dataclass(frozen=True)
class _Axis:
    """Pixel k of the grid begins at `origin + k * step`, in the source's pixels."""

    origin: float
    step: float
    length: int

    def centres(self, start: int, stop: int) -> np.ndarray:
        return self._inside(np.floor(self.origin + (np.arange(start, stop) + 0.5) * self.step + SLACK))

    def spans(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The first and last source pixel whose centres lie in each grid pixel; the nearest always counts."""
        edges = np.ceil(self.origin + np.arange(start, stop + 1) * self.step - 0.5 - SLACK)
        centres = self.centres(start, stop)
        return np.minimum(self._inside(edges[:-1]), centres), np.maximum(self._inside(edges[1:] - 1), centres)

    def _inside(self, indexes: np.ndarray) -> np.ndarray:
        return indexes.astype(int).clip(0, self.length - 1)


@dataclass(frozen=True)
class Piece:
    """Takes arrays (..., row, column) that hold the window `source` to the window `target` of the grid."""

    rows: _Axis
    columns: _Axis
    target: Window

    @property
    def source(self) -> Window:
        (top, bottom), (left, right) = self._spans()
        return Window(int(top[0]), int(left[0]), int(bottom[-1]) + 1, int(right[-1]) + 1)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        rows, columns = self.target.ranges
        top, left = self.source[:2]
        return values.take(self.columns.centres(*columns) - left, -1).take(self.rows.centres(*rows) - top, -2)

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over each grid pixel, as float64."""
        for axis, (first, last) in zip((-2, -1), self._spans(), strict=True):
            first, last = first - first[0], last - first[0]
            total = values.take(first, axis).astype("float64")
            for step in range(1, int((last - first).max()) + 1):
                within = (first + step <= last).reshape((-1, 1) if axis == -2 else -1)
                np.add(total, values.take(np.minimum(first + step, last), axis), total, where=within)
            values = total
        return values

    def _spans(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [axis.spans(*part) for axis, part in zip((self.rows, self.columns), self.target.ranges, strict=True)]


@dataclass(frozen=True)
class Sampling:
    """How a grid lies on a source that has the same CRS and orientation."""

    rows: _Axis
    columns: _Axis

    @classmethod
    def between(cls, source: Grid, grid: Grid) -> Sampling:
        across, _, left, _, down, top = grid.within(source)[:6]
        return cls(_Axis(top, down, source.shape[0]), _Axis(left, across, source.shape[1]))

    @property
    def coarsens(self) -> bool:
        return max(self.rows.step, self.columns.step) > 1 + SLACK

    def pieces(self, window: Window) -> Iterator[Piece]:
        rows, columns = (max(1, int(PIECE / axis.step)) for axis in (self.rows, self.columns))
        for target in split(window, (rows, columns) if self.coarsens else window.shape):
            yield Piece(self.rows, self.columns, target)


def at_resolution(header: Header, metres: float | None) -> Header:
    """The same ground from the same corner, in pixels of another size."""
    if metres is None:
        return header
    if not (size := header.grid.pixel_size_m):
        raise OptionError(f"--resolution needs a CRS and a transform, which {header.name} lacks")
    factor = metres / size
    if abs(factor - 1) < SLACK:
        return header
    if not 1 / MAX_REFINEMENT <= factor <= PIECE:
        raise OptionError(
            f"--resolution is in metres, from 1/{MAX_REFINEMENT} to {PIECE} times the {size:g} m "
            f"of {header.name}, not {metres:g}"
        )
    return replace(
        header,
        grid=header.grid.zoom(factor),
        # These count the old pixels.
        gcps=None,
        tags={domain: items for domain, items in header.tags.items() if domain != "RPC"},
        overviews=(),
    )


@dataclass(frozen=True)
class Part:
    """Bands `indexes` of a source become bands `places` of the stack. `bands` describes all of the source's."""

    source: Source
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
            if part.source.header.grid.matches(self.header.grid):
                own, own_mask = part.source.read(window)
                for index, place in zip(part.indexes, part.places, strict=True):
                    values[place] = own[index]
                if mask is not None and own_mask is not None:
                    mask &= own_mask
                continue
            sampling = Sampling.between(part.source.header.grid, self.header.grid)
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
        valid = find_valid(own, without_excluded(mask, own_flags(own, bands))[0], nodata, bands)
        for result, index in zip(nearest, part.indexes, strict=True):
            if index in bands.having("spectral", "cirrus"):
                weights = np.ones(own.shape[1:], bool) if valid is None else valid[index]
                counts = piece.total(weights)
                mean = piece.total(np.where(weights, own[index], 0)) / counts.clip(1)
                mean = mean if own.dtype.kind == "f" else mean.round()
                np.copyto(result, mean, "unsafe", (counts > 0) & (mean != nodata))


@dataclass(frozen=True)
class Exclusion:
    """A mask or quality bands as one band of flags on the grid of `header`. A pixel is excluded if any part is."""

    source: Source
    header: Header
    rules: dict[int, Rule]
    """By band of the source."""
    own_mask: bool = False
    """Whether pixels that the source itself masks are excluded too."""

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        if self.source.header.grid.matches(self.header.grid):
            return self._flags(window)[None], None
        sampling, flags = Sampling.between(self.source.header.grid, self.header.grid), np.empty(window.shape, "uint8")
        for piece in sampling.pieces(window):
            own = self._flags(piece.source)
            inside = piece.target.relative_to(window).slices
            flags[inside] = piece.nearest(own)
            if sampling.coarsens:
                flags[inside] |= piece.total(own & FLAG_EXCLUDED) > 0
        return flags[None], None

    def close(self) -> None:
        self.source.close()

    def _flags(self, window: Window) -> np.ndarray:
        values, mask = self.source.read(window)
        flags = np.bitwise_or.reduce([rule(values[index]) for index, rule in self.rules.items()])
        return flags | ~mask if self.own_mask and mask is not None else flags
