"""A second raster, read lazily on a scene's grid."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from rasterio import Affine, MemoryFile
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform, transform_bounds

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import environment, reported_as
from rsdehaze.scene.header import Header
from tiling.grid import Window, split

if TYPE_CHECKING:
    from rsdehaze.scene.scene import Source

SAME_GRID_PIXELS = 0.01
# A finer source is warped in pieces of about this many of its own values, so memory follows the window.
PIECE_VALUES = 2**22
# Lanczos, the widest kernel, reaches this many pixels of the coarser grid.
KERNEL_RADIUS = 3


class Warped:
    """Any source's values as float32 on another grid; NaN where it is invalid or does not reach."""

    def __init__(self, source: "Source", grid: Header, resampling: Resampling) -> None:
        self._source, self._resampling = source, resampling
        place = {"shape": grid.shape, "crs": grid.crs, "transform": grid.transform}
        self.header = replace(source.header, **place, dtype=np.dtype("float32"), nodata=np.nan, has_mask=False)  # type: ignore[arg-type]
        # GDAL would size its kernel anew for each window, and tiles would show.
        row, column = np.array(grid.shape) / 2
        rows, columns = self._in_source(row + np.array([0, 1, 0]), column + np.array([0, 0, 1]))
        self._steps = [max(1.0, math.hypot(*(axis[1:] - axis[0]))) for axis in (rows, columns)]

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        count = len(self.header.bands)
        values = np.full((count, *window.shape), np.nan, "float32")
        side = max(1, int(math.sqrt(PIECE_VALUES / count) / max(self._steps)))
        for piece in split(window, (side, side)):
            if (needed := self._footprint(piece)).area:
                values[:, *piece.relative_to(window).slices] = self._warp(needed, piece)
        return values, None

    def close(self) -> None:
        self._source.close()

    def _in_source(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grid, own = self.header, self._source.header
        assert grid.transform is not None and own.transform is not None
        with reported_as(SourceError, f"cannot align {own.name}"):
            x, y = np.array(transform(grid.crs, own.crs, *_apply(grid.transform, columns, rows)))
        columns, rows = _apply(~own.transform, x, y)
        return rows, columns

    def _footprint(self, piece: Window) -> Window:
        lattice = np.meshgrid(np.linspace(piece.top, piece.bottom, 9), np.linspace(piece.left, piece.right, 9))
        places = np.array(self._in_source(lattice[0].ravel(), lattice[1].ravel()))
        places = places[:, np.isfinite(places).all(0)]
        if not places.size:
            return Window(0, 0, 0, 0)
        reached = Window(*map(math.floor, places.min(1)), *map(math.ceil, places.max(1)))
        margin = math.ceil(KERNEL_RADIUS * max(self._steps)) + 1
        return reached.grown(margin).intersection(Window.whole(self._source.header.shape))

    def _with_gaps(self, window: Window) -> np.ndarray:
        own = self._source.header
        stored, mask = self._source.read(window)
        with np.errstate(over="ignore"):
            values = stored.astype("float32")
        # Undeclared zero fill would be smeared into the ground beside it.
        smeared = own.nodata is None and self._resampling != Resampling.nearest and own.dtype != np.uint8
        values[(stored == (0 if smeared else own.nodata)) | np.isinf(values)] = np.nan
        if mask is not None:
            values[:, ~mask] = np.nan
        return values

    def _warp(self, needed: Window, piece: Window) -> np.ndarray:
        own, values = self._source.header, self._with_gaps(needed)
        profile = {"driver": "GTiff", "interleave": "band", "count": len(values), "dtype": "float32", "nodata": np.nan}
        # `reproject` takes arrays, but places pixels only to an eighth of their size, differently in each window.
        with environment(), reported_as(SourceError, f"cannot align {own.name}"), MemoryFile() as file:
            with file.open(**profile, **_placed(own, needed)) as dataset:
                dataset.write(values)
            with (
                file.open() as dataset,
                WarpedVRT(
                    dataset,
                    **_placed(self.header, piece),
                    resampling=self._resampling,
                    tolerance=1e-4,
                    YSCALE=1 / self._steps[0],
                    XSCALE=1 / self._steps[1],
                ) as warped,
            ):
                return warped.read()


def _apply(affine: Affine, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d, e, f = affine[:6]
    return a * x + b * y + c, d * x + e * y + f


def _placed(header: Header, window: Window) -> dict:
    assert header.transform is not None
    a, b, _, d, e, _ = header.transform[:6]
    x, y = _apply(header.transform, np.array(window.left), np.array(window.top))
    moved = Affine(a, b, float(x), d, e, float(y))
    return {"crs": header.crs, "transform": moved, "height": window.shape[0], "width": window.shape[1]}


def bounds(header: Header) -> tuple[float, float, float, float]:
    assert header.transform is not None
    rows, columns = np.array([0, 0, 1, 1]) * header.shape[0], np.array([0, 1, 0, 1]) * header.shape[1]
    x, y = _apply(header.transform, columns, rows)
    return x.min(), y.min(), x.max(), y.max()


def same_grid(first: Header, second: Header) -> bool:
    """Rasters of one size count as aligned unless both are georeferenced and say otherwise."""
    if first.shape != second.shape or first.transform is None or second.transform is None:
        return first.shape == second.shape
    pixel = abs(first.transform.determinant) ** 0.5
    drift = np.abs(np.subtract(first.transform[:6], second.transform[:6])) * ([*first.shape[::-1], 1] * 2)
    return (not first.crs or not second.crs or first.crs == second.crs) and drift.max() < SAME_GRID_PIXELS * pixel


def on_grid(source: "Source", grid: Header, resampling: Resampling = Resampling.bilinear) -> "Source":
    header = source.header
    if same_grid(header, grid):
        return source
    if not (header.crs and grid.crs and header.transform and grid.transform):
        raise SourceError(
            f"{header.name} ({header.shape[1]} x {header.shape[0]}) is not on the grid of {grid.name} "
            f"({grid.shape[1]} x {grid.shape[0]}), and cannot be aligned unless both have a CRS and a transform"
        )
    with reported_as(SourceError, f"cannot align {header.name} with {grid.name}"):
        left, bottom, right, top = transform_bounds(header.crs, grid.crs, *bounds(header))
    west, south, east, north = bounds(grid)
    # Bounds that cross the antimeridian come with left beyond right.
    if (left <= right and (left >= east or right <= west)) or bottom >= north or top <= south:
        raise SourceError(f"{header.name} does not overlap {grid.name}")
    return Warped(source, grid, resampling)
