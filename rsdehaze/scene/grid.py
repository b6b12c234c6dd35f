"""Where a raster's pixels lie on the ground."""

import math
from dataclasses import dataclass, replace

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.transform import array_bounds

from tiling.grid import Shape, Window

METRES_PER_DEGREE = 111_320
# Grids whose corners lie within this share of a pixel are the same.
SAME_GRID_PIXELS = 0.01
SLACK = 1e-6


@dataclass(frozen=True)
class Grid:
    """Rows and columns, with a CRS and a transform if the raster has them."""

    shape: Shape
    crs: CRS | None = None
    transform: Affine | None = None

    def __str__(self) -> str:
        size = f"{self.shape[1]} x {self.shape[0]} pixels"
        if self.transform is None:
            return f"{size} with no transform"
        step, _, x, _, _, y = self.transform[:6]
        return f"{size} of {step:g} from ({x:.10g}, {y:.10g}) in {self.crs.to_string() if self.crs else 'no CRS'}"

    @property
    def is_placed(self) -> bool:
        return bool(self.crs) and self.transform is not None

    @property
    def affine(self) -> Affine:
        """The transform of a grid that is known to have one."""
        assert self.transform is not None
        return self.transform

    @property
    def pixel_size_m(self) -> float | None:
        if not self.crs or self.transform is None:
            return None
        size = math.hypot(self.transform.b, self.transform.e)
        if self.crs.is_geographic:
            return size * METRES_PER_DEGREE
        return size * self.crs.linear_units_factor[1] if self.crs.is_projected else None

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, bottom, right and top, whichever way the rows run."""
        west, south, east, north = array_bounds(*self.shape, self.affine)
        return min(west, east), min(south, north), max(west, east), max(south, north)

    @property
    def profile(self) -> dict:
        """The grid as keywords of rasterio."""
        return {"crs": self.crs, "transform": self.transform, "height": self.shape[0], "width": self.shape[1]}

    def to_map(self, points: np.ndarray) -> np.ndarray:
        """(n, 2) columns and rows as x and y."""
        return np.column_stack(self.affine @ (points[:, 0], points[:, 1]))

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """(n, 2) x and y as columns and rows."""
        return np.column_stack(~self.affine @ (points[:, 0], points[:, 1]))

    def crop(self, window: Window) -> Grid:
        moved = None if self.transform is None else self.transform @ Affine.translation(window.left, window.top)
        return Grid(window.shape, self.crs, moved)

    def zoom(self, factor: float) -> Grid:
        """The same ground from the same corner, in pixels `factor` times as large."""
        rows, columns = (math.ceil(side / factor - SLACK) for side in self.shape)
        return replace(self, shape=(rows, columns), transform=self.affine @ Affine.scale(factor))

    def within(self, other: Grid) -> Affine:
        """The map from this grid's pixels to those of another in the same CRS."""
        return Affine(*np.round((~other.affine @ self.affine)[:6], 9))

    def corner_of(self, other: Grid) -> Shape | None:
        """The row and column at which another grid begins, if it has this one's very pixels."""
        if not (self.is_placed and other.is_placed and self.crs == other.crs):
            return None
        within = other.within(self)
        corner = round(within.f), round(within.c)
        return corner if self.crop(Window.whole(other.shape).moved(*corner)).matches(other) else None

    def matches(self, other: Grid) -> bool:
        """Grids of one size count as the same unless both are georeferenced and say otherwise."""
        if self.shape != other.shape or self.transform is None or other.transform is None:
            return self.shape == other.shape
        pixel = abs(self.transform.determinant) ** 0.5
        drift = np.abs(np.subtract(self.transform[:6], other.transform[:6])) * ([*self.shape[::-1], 1] * 2)
        return (not self.crs or not other.crs or self.crs == other.crs) and drift.max() < SAME_GRID_PIXELS * pixel

    def same_footprint(self, other: Grid) -> bool:
        """One grid, or grids of different pixel sizes whose edges are less than one of the larger pixels apart."""
        if self.matches(other):
            return True
        if self.transform is None or other.transform is None or self.crs != other.crs or self.transform.is_degenerate:
            return False
        across, shear, left, tilt, down, top = other.within(self)[:6]
        if abs(shear) + abs(tilt) > SLACK or min(across, down) <= 0 or abs(across - 1) + abs(down - 1) < 1e-3:
            return False
        gaps = (left, top, left + across * other.shape[1] - self.shape[1], top + down * other.shape[0] - self.shape[0])
        return max(map(abs, gaps)) < max(across, down, 1) - SLACK
