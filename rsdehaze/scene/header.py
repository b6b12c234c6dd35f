"""What a source says about itself, before any pixel is read."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from rasterio.crs import CRS

from rsdehaze.errors import SourceError
from rsdehaze.scene.grid import Grid
from tiling.grid import Shape

MAX_BANDS = 2048
MAX_SIDE_PIXELS = 1_000_000
MAX_SAMPLES = 2**40
TILE_SIZES = (1792, 1536, 1024, 512, 256, 128)
TILE_BYTES = 40 * 2**20
# A method that works at full resolution holds about this much per value of a tile.
FINE_BYTES_PER_VALUE = 9

Tags = Mapping[str, Mapping[str, str]]
"""Metadata items by GDAL domain; the default domain is ""."""


@dataclass(frozen=True)
class BandHeader:
    """What a source says about one band."""

    description: str | None = None
    colour: str = "undefined"
    scale: float = 1.0
    offset: float = 0.0
    unit: str | None = None
    tags: Tags = field(default_factory=dict)
    varies: bool = False
    """Of a band that is flagged as alpha: its values vary as an image's do."""


@dataclass(frozen=True)
class Header:
    """A raster's grid, type, bands and metadata."""

    name: str
    grid: Grid
    dtype: np.dtype
    bands: tuple[BandHeader, ...]
    nodata: float | None = None
    has_mask: bool = False
    gcps: tuple[list[Any], CRS | None] | None = None
    tags: Tags = field(default_factory=dict)
    storage: Mapping[str, str] = field(default_factory=dict)
    """GDAL's account of the file: DRIVER, COMPRESSION, INTERLEAVE and STRIPS."""
    overviews: tuple[int, ...] = ()
    files: tuple[str, ...] = ()
    stated_by: str | None = None
    """The metadata file of a product that gives the level and scaling."""
    presumed_order: tuple[str, ...] = ()
    """The names that its bands have in files of this name."""
    sources: tuple[tuple[str, int], ...] = ()
    """Of a VRT: the file and the band in it that each band begins with."""
    given: frozenset[str] = frozenset()
    """Of an array: which of level, scale and offset `open_scene` settled, so that they count as options."""
    level_estimate: str | None = None
    """Of an array: the level estimated from the file that it holds some bands of."""

    def __post_init__(self) -> None:
        check_size(self.name, self.shape, len(self.bands))
        if self.dtype.kind not in "uif":
            raise SourceError(f"{self.name} holds {self.dtype} values, so it is not an optical image")

    @classmethod
    def of_bands(cls, name: str, bands: Iterable[BandHeader]) -> Header:
        """A header of one pixel, for identifying bands before any file is opened."""
        return cls(name, Grid((1, 1)), np.dtype("uint16"), tuple(bands))

    def tagged(self, tags: Mapping[str, str]) -> Header:
        return replace(self, tags={**self.tags, "": {**self.tags.get("", {}), **tags}})

    @property
    def shape(self) -> Shape:
        return self.grid.shape

    def tag(self, name: str) -> str:
        """An item of the default domain, whatever its case; empty if there is none."""
        return next((value for key, value in self.tags.get("", {}).items() if key.upper() == name), "")

    def describe(self) -> dict[str, Any]:
        """The part of `info` that needs no pixels."""
        angles = {
            name: re.fullmatch(r"-?\d{1,3}(\.\d+)?", self.tag(name.upper()))
            for name in ("sun_elevation", "sun_azimuth")
        }
        return {
            "width": self.shape[1],
            "height": self.shape[0],
            "dtype": self.dtype.name,
            "crs": self.grid.crs.to_string() if self.grid.crs else None,
            "pixel_size_m": self.grid.pixel_size_m,
            "nodata": self.nodata if self.nodata is None or math.isfinite(self.nodata) else str(self.nodata),
            **{f"{name}_deg": match and float(match[0]) for name, match in angles.items()},
        }


def check_size(name: str, shape: Shape, count: int) -> None:
    size = f"{shape[1]} x {shape[0]} pixels in {count} bands"
    if 0 in (*shape, count):
        raise SourceError(f"{name} is empty: {size}")
    if count > MAX_BANDS or max(shape) > MAX_SIDE_PIXELS or math.prod(shape) * count > MAX_SAMPLES:
        raise SourceError(
            f"{name} claims {size}; the limits are {MAX_SIDE_PIXELS:,} pixels a side, "
            f"{MAX_BANDS} bands and 2^40 values in all"
        )


def default_tile_size(header: Header, coarse: bool, layers: bool = False, reference: bool = False) -> int:
    """As large as memory allows, since halos are wasted work. `coarse` methods need little memory for a pixel."""
    per_value = (header.dtype.itemsize if coarse else FINE_BYTES_PER_VALUE) + 8 * layers
    # Wide types are copied to float32, and even one band has a validity mask and fields of its own.
    per_pixel = max(len(header.bands), 4) * max(per_value, 2)
    # Decoded blocks and strips are kept for the next tile, and a reference is a second scene.
    stored = header.storage
    crowded = reference or "COMPRESSION" in stored or "STRIPS" in stored or stored.get("DRIVER", "GTiff") != "GTiff"
    return next((size for size in TILE_SIZES[crowded:] if size * size * per_pixel <= TILE_BYTES), TILE_SIZES[-1])
