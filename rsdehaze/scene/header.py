"""What a source says about itself, before any pixel is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from rasterio import Affine
from rasterio.crs import CRS

from rsdehaze.errors import SourceError
from tiling.grid import Shape

MAX_BANDS = 2048
MAX_SIDE_PIXELS = 1_000_000
MAX_SAMPLES = 2**40
METRES_PER_DEGREE = 111_320

Tags = Mapping[str, Mapping[str, str]]
"""Metadata items by GDAL domain; the default domain is ""."""


@dataclass(frozen=True)
class BandHeader:
    description: str | None = None
    colour: str = "undefined"
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    tags: Tags = field(default_factory=dict)


@dataclass(frozen=True)
class Header:
    name: str
    shape: Shape
    dtype: np.dtype
    bands: tuple[BandHeader, ...]
    nodata: float | None = None
    has_mask: bool = False
    crs: CRS | None = None
    transform: Affine | None = None
    gcps: tuple[list[Any], CRS | None] | None = None
    tags: Tags = field(default_factory=dict)
    storage: Mapping[str, str] = field(default_factory=dict)
    overviews: tuple[int, ...] = ()
    files: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_size(self.name, self.shape, len(self.bands))
        if self.dtype.kind not in "uif":
            raise SourceError(f"{self.name} holds {self.dtype} values, so it is not an optical image")

    def tagged(self, tags: Mapping[str, str]) -> "Header":
        return replace(self, tags={**self.tags, "": {**self.tags.get("", {}), **tags}})

    @property
    def pixel_size_m(self) -> float | None:
        if not self.crs or self.transform is None:
            return None
        size = math.hypot(self.transform.b, self.transform.e)
        if self.crs.is_geographic:
            return size * METRES_PER_DEGREE
        return size * self.crs.linear_units_factor[1] if self.crs.is_projected else None


def check_size(name: str, shape: Shape, count: int) -> None:
    size = f"{shape[1]} x {shape[0]} pixels in {count} bands"
    if 0 in (*shape, count):
        raise SourceError(f"{name} is empty: {size}")
    if count > MAX_BANDS or max(shape) > MAX_SIDE_PIXELS or math.prod(shape) * count > MAX_SAMPLES:
        raise SourceError(
            f"{name} claims {size}; the limits are {MAX_SIDE_PIXELS:,} pixels a side, "
            f"{MAX_BANDS} bands and 2^40 values in all"
        )
