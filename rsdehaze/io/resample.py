"""Grids of one footprint and different pixel sizes. A pixel's value never depends on the window it is read in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from rasterio import Affine

from rsdehaze.errors import OptionError
from rsdehaze.io.regrid import same_grid
from rsdehaze.scene.header import Header
from tiling.grid import Window, split

# Finer pixels are read this many a side at a time, so that memory follows the tile at any --resolution.
PIECE = 1024
MAX_REFINEMENT = 64
SLACK = 1e-6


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
    def between(cls, source: Header, grid: Header) -> "Sampling":
        if same_grid(source, grid):
            return cls(_Axis(0, 1, source.shape[0]), _Axis(0, 1, source.shape[1]))
        (across, _, left), (_, down, top) = _relative(source, grid)
        return cls(_Axis(top, down, source.shape[0]), _Axis(left, across, source.shape[1]))

    @property
    def coarsens(self) -> bool:
        return max(self.rows.step, self.columns.step) > 1 + SLACK

    def pieces(self, window: Window) -> Iterator[Piece]:
        rows, columns = (max(1, int(PIECE / axis.step)) for axis in (self.rows, self.columns))
        for target in split(window, (rows, columns) if self.coarsens else window.shape):
            yield Piece(self.rows, self.columns, target)


def _relative(source: Header, grid: Header) -> np.ndarray:
    """The affine map from the grid's pixels to the source's."""
    assert source.transform is not None and grid.transform is not None
    first, second = (np.reshape([*header[:6], 0, 0, 1], (3, 3)) for header in (source.transform, grid.transform))
    return np.linalg.solve(first, second)[:2].round(9)


def same_footprint(source: Header, grid: Header) -> bool:
    """One grid, or grids of different pixel sizes whose edges are less than one of the larger pixels apart."""
    if same_grid(source, grid):
        return True
    if source.transform is None or grid.transform is None or source.crs != grid.crs:
        return False
    if source.transform.is_degenerate:
        return False
    (across, shear, left), (tilt, down, top) = _relative(source, grid)
    if abs(shear) + abs(tilt) > SLACK or min(across, down) <= 0 or abs(across - 1) + abs(down - 1) < 1e-3:
        return False
    gaps = (left, top, left + across * grid.shape[1] - source.shape[1], top + down * grid.shape[0] - source.shape[0])
    return max(map(abs, gaps)) < max(across, down, 1) - SLACK


def at_resolution(header: Header, metres: float | None) -> Header:
    """The same ground from the same corner, in pixels of another size."""
    if metres is None:
        return header
    if not header.pixel_size_m or header.transform is None:
        raise OptionError(f"--resolution needs a CRS and a transform, which {header.name} lacks")
    factor = metres / header.pixel_size_m
    if abs(factor - 1) < SLACK:
        return header
    if not 1 / MAX_REFINEMENT <= factor <= PIECE:
        raise OptionError(
            f"--resolution is in metres, from 1/{MAX_REFINEMENT} to {PIECE} times the {header.pixel_size_m:g} m "
            f"of {header.name}, not {metres:g}"
        )
    a, b, c, d, e, f = header.transform[:6]
    rows, columns = (math.ceil(side / factor - SLACK) for side in header.shape)
    return replace(
        header,
        shape=(rows, columns),
        transform=Affine(a * factor, b * factor, c, d * factor, e * factor, f),
        # These count the old pixels.
        gcps=None,
        tags={domain: items for domain, items in header.tags.items() if domain != "RPC"},
        overviews=(),
    )
