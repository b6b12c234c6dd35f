"""A second raster, read lazily on a scene's grid."""

from dataclasses import replace
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds

from rsdehaze.errors import SourceError
from rsdehaze.scene.gdal import reported_as
from rsdehaze.scene.header import Header
from rsdehaze.scene.raster import Raster

SAME_GRID_PIXELS = 0.01


class WarpedRaster(Raster):
    """float32 values on another grid; NaN where the raster is invalid or does not reach."""

    def __init__(self, raster: Raster, grid: Header, resampling: Resampling) -> None:
        self._raster, self._grid, self._resampling = raster, grid, resampling
        super().__init__(raster.location, raster.header.name)
        place = {"shape": grid.shape, "crs": grid.crs, "transform": grid.transform}
        self.header = replace(raster.header, **place, dtype=np.dtype("float32"), nodata=np.nan, has_mask=False)  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._raster, self._grid, self._resampling)

    def _open(self) -> rasterio.DatasetReader:
        source, grid = super()._open(), self._grid
        # Undeclared zero fill would be smeared into the ground beside it.
        smeared = source.nodata is None and self._resampling != Resampling.nearest and source.dtypes[0] != "uint8"
        return WarpedVRT(
            source,
            crs=grid.crs,
            transform=grid.transform,
            height=grid.shape[0],
            width=grid.shape[1],
            resampling=self._resampling,
            tolerance=1e-4,
            dtype="float32",
            src_nodata=0 if smeared else source.nodata,
            nodata=np.nan,
        )


def bounds(header: Header) -> tuple[float, float, float, float]:
    assert header.transform is not None
    a, b, c, d, e, f = header.transform[:6]
    rows, columns = np.array([0, 0, 1, 1]) * header.shape[0], np.array([0, 1, 0, 1]) * header.shape[1]
    x, y = a * columns + b * rows + c, d * columns + e * rows + f
    return x.min(), y.min(), x.max(), y.max()


def same_grid(first: Header, second: Header) -> bool:
    """Rasters of one size count as aligned unless both are georeferenced and say otherwise."""
    if first.shape != second.shape or first.transform is None or second.transform is None:
        return first.shape == second.shape
    pixel = abs(first.transform.determinant) ** 0.5
    drift = np.abs(np.subtract(first.transform[:6], second.transform[:6])) * ([*first.shape[::-1], 1] * 2)
    return (not first.crs or not second.crs or first.crs == second.crs) and drift.max() < SAME_GRID_PIXELS * pixel


def on_grid(raster: Raster, grid: Header, resampling: Resampling = Resampling.bilinear) -> Raster:
    header = raster.header
    if same_grid(header, grid):
        return raster
    if not (header.crs and grid.crs and header.transform and grid.transform):
        raise SourceError(
            f"{header.name} ({header.shape[1]} x {header.shape[0]}) is not on the grid of {grid.name} "
            f"({grid.shape[1]} x {grid.shape[0]}), and cannot be aligned unless both have a CRS and a transform"
        )
    with reported_as(SourceError, f"cannot align {header.name} with {grid.name}"):
        left, bottom, right, top = transform_bounds(header.crs, grid.crs, *bounds(header))
    west, south, east, north = bounds(grid)
    if left >= east or right <= west or bottom >= north or top <= south:
        raise SourceError(f"{header.name} does not overlap {grid.name}")
    return WarpedRaster(raster, grid, resampling)
