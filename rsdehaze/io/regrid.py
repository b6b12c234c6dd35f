"""A second raster, read lazily on a scene's grid."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from rasterio import MemoryFile
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform, transform_bounds

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import environment, reported_as
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import Header
from rsdehaze.scene.scene import Scene, Source
from tiling.grid import Shape, Window, split

# A finer source is warped in pieces of about this many of its own values, so memory follows the window.
PIECE_VALUES = 2**22
# Lanczos, the widest kernel, reaches this many pixels of the coarser grid.
KERNEL_RADIUS = 3


class Warped:
    """Any source's values as float32 on another grid; NaN where it is invalid or does not reach.

    The `categorical` bands hold classes or flags, so they always take the nearest value.
    """

    def __init__(self, source: Source, grid: Grid, resampling: Resampling, categorical: Sequence[int] = ()) -> None:
        self._source, self._resampling, self._categorical = source, resampling, list(categorical)
        self.header = replace(source.header, grid=grid, dtype=np.dtype("float32"), nodata=np.nan, has_mask=False)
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
                own, part = self._with_gaps(needed), values[:, *piece.relative_to(window).slices]
                part[:] = self._warp(own, needed, piece, self._resampling)
                if self._categorical:
                    part[self._categorical] = self._warp(own[self._categorical], needed, piece, Resampling.nearest)
        return values, None

    def close(self) -> None:
        self._source.close()

    def _in_source(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grid, own = self.header.grid, self._source.header.grid
        with reported_as(SourceError, f"cannot align {self.header.name}"):
            points = np.column_stack(transform(grid.crs, own.crs, *grid.to_map(np.column_stack([columns, rows])).T))
        columns, rows = own.to_pixels(points).T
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

    def _warp(self, values: np.ndarray, needed: Window, piece: Window, resampling: Resampling) -> np.ndarray:
        """From the source's window `needed` to a `piece` of the grid."""
        own = self._source.header
        profile = {"driver": "GTiff", "interleave": "band", "count": len(values), "dtype": "float32", "nodata": np.nan}
        # `reproject` takes arrays, but places pixels only to an eighth of their size, differently in each window.
        with environment(), reported_as(SourceError, f"cannot align {own.name}"), MemoryFile() as file:
            with file.open(**profile, **own.grid.crop(needed).profile) as dataset:
                dataset.write(values)
            with (
                file.open() as dataset,
                WarpedVRT(
                    dataset,
                    **self.header.grid.crop(piece).profile,
                    resampling=resampling,
                    tolerance=1e-4,
                    YSCALE=1 / self._steps[0],
                    XSCALE=1 / self._steps[1],
                ) as warped,
            ):
                return warped.read()


class _Measurements:
    """A scene as a source that is NaN wherever it is invalid, so that resampling mixes no fill into the ground."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.close = scene, scene.close
        self.header = replace(scene.header, dtype=np.dtype("float32"), nodata=np.nan, has_mask=False)

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        block = self._scene.read(window)
        return block.values if block.valid is None else np.where(block.valid, block.values, np.float32("nan")), None


class _OutsideFlags:
    """The flags of all of a scene's exclusions, as one band."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self.close = scene, scene.close
        self.header = replace(scene.header, bands=scene.header.bands[:1], nodata=None, has_mask=False)

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        return np.bitwise_or.reduce(self._scene.outside_flags(window))[None], None


class _Shifted:
    """A float source on a grid that differs from its own by whole pixels, which needs no resampling."""

    def __init__(self, source: Source, grid: Grid, corner: Shape) -> None:
        self._source, self._corner, self.close = source, corner, source.close
        self.header = replace(source.header, grid=grid)

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        values = np.full((len(self.header.bands), *window.shape), np.nan, "float32")
        wanted = window.moved(*self._corner)
        if (common := wanted.intersection(Window.whole(self._source.header.shape))).area:
            values[:, *common.relative_to(wanted).slices] = self._source.read(common)[0]
        return values, None


def common_grid(headers: Sequence[Header]) -> Grid:
    """The first raster's grid, grown by whole pixels until it covers them all."""
    first, corners = headers[0].grid, []
    for header in headers:
        overlaps(header, headers[0])  # raises if it cannot be placed
        if header.grid.matches(first):
            corners += [(0, 0), first.shape[::-1]]
            continue
        rows, columns = (np.linspace(0, side, 17) for side in header.shape)
        points = header.grid.to_map(np.array(list(product(columns, rows))))
        with reported_as(SourceError, f"cannot align {header.name} with {headers[0].name}"):
            corners += first.to_pixels(np.column_stack(transform(header.grid.crs, first.crs, *points.T))).tolist()
    (left, top), (right, bottom) = np.floor(np.min(corners, 0) + 0.01), np.ceil(np.max(corners, 0) - 0.01)
    if not np.isfinite([left, top, right, bottom]).all():
        raise SourceError(f"some scenes lie too far from {headers[0].name} for its CRS")
    window = Window(int(top), int(left), int(bottom), int(right))
    return first if window == Window.whole(first.shape) else first.crop(window)


def overlaps(own: Header, wanted: Header) -> bool:
    """Whether two rasters share ground. Raises if they are on different grids and either is not georeferenced."""
    if own.grid.matches(wanted.grid):
        return True
    if not (own.grid.is_placed and wanted.grid.is_placed):
        raise SourceError(
            f"{own.name} ({own.shape[1]} x {own.shape[0]}) is not on the grid of {wanted.name} "
            f"({wanted.shape[1]} x {wanted.shape[0]}), and cannot be aligned unless both have a CRS and a transform"
        )
    with reported_as(SourceError, f"cannot align {own.name} with {wanted.name}"):
        left, bottom, right, top = transform_bounds(own.grid.crs, wanted.grid.crs, *own.grid.bounds)
    west, south, east, north = wanted.grid.bounds
    # Bounds that cross the antimeridian come with left beyond right.
    return not ((left <= right and (left >= east or right <= west)) or bottom >= north or top <= south)


def on_grid(source: Source, wanted: Header, resampling: Resampling = Resampling.bilinear) -> Source:
    """The source on the grid of `wanted`."""
    if not overlaps(source.header, wanted):
        raise SourceError(f"{source.header.name} does not overlap {wanted.name}")
    return source if source.header.grid.matches(wanted.grid) else Warped(source, wanted.grid, resampling)


def scene_on_grid(scene: Scene, wanted: Header) -> Scene:
    """The scene on the grid of `wanted`, with the radiometry that it has."""
    if scene.grid.matches(wanted.grid):
        return scene
    if not overlaps(scene.header, wanted):
        raise SourceError(f"{scene.name} does not overlap {wanted.name}")
    corner = scene.grid.corner_of(wanted.grid)

    def placed(source: Source, resampling: Resampling, categorical: Sequence[int] = ()) -> Source:
        if corner is None:
            return Warped(source, wanted.grid, resampling, categorical)
        return _Shifted(source, wanted.grid, corner)

    source = placed(_Measurements(scene), Resampling.bilinear, scene.bands.having("qa"))
    flags = (placed(_OutsideFlags(scene), Resampling.nearest),) if scene.exclusions else ()
    return replace(scene, source=source, header=source.header, sidecars={}, exclusions=flags, whole=None)
