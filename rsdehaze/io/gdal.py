"""The settings under which GDAL runs here, its errors as ours, and a quick look at a file's header."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError

from tiling.schedule import SharedContext

GDAL_ERRORS = (RasterioError, CPLE_BaseError, UnicodeEncodeError)

# Decoded chunks are kept by ChunkCache. GDAL's own cache (5% of RAM by default) would only repeat them.
BLOCK_CACHE_BYTES = 32 * 2**20

# Plain pictures are ordinary input, and both nodata and alpha are honoured. Filters are not thread-safe to
# swap, so these are set once, for calls made from this package.
for _category in (NotGeoreferencedWarning, NodataShadowWarning):
    warnings.filterwarnings("ignore", category=_category, module=r"rsdehaze\.|rasterio$")


@contextmanager
def _small_cache() -> Iterator[None]:
    """GDAL's cache belongs to the process, and rasterio.Env does not put it back. The user's own setting wins."""
    before = get_gdal_config("GDAL_CACHEMAX")
    set_gdal_config("GDAL_CACHEMAX", before if "GDAL_CACHEMAX" in os.environ else BLOCK_CACHE_BYTES)
    yield
    set_gdal_config("GDAL_CACHEMAX", before)


_shared_cache = SharedContext(_small_cache)


@contextmanager
def environment(**settings: Any) -> Iterator[None]:
    with _shared_cache, rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, CPL_VSIL_GZIP_WRITE_PROPERTIES=False, **settings):
        yield


def without_secrets(text: str) -> str:
    """Drop the password and the query, where signatures live, from every URL in `text`."""
    text = re.sub(r"(?<=://)[^/\s@]*@", "", text)
    return re.sub(r"((?:://|/vsi)[^\s?]*)\?[^\s'\"]*", r"\1", text)


def cause(error: BaseException) -> str:
    """GDAL's first complaint, on one line; rasterio's own message only points to it."""
    if isinstance(error, UnicodeEncodeError):
        return "GDAL needs a path in UTF-8; rename the file or its folder"
    while error.__cause__ is not None:
        error = error.__cause__
    # libtiff quotes only the last part of a URL, with its query.
    return re.sub(r"\?[^\s'\"=]+=[^\s'\"]*", "", without_secrets(" ".join(str(error).split())))


@contextmanager
def reported_as(kind: type[Exception], context: str) -> Iterator[None]:
    try:
        yield
    except GDAL_ERRORS as error:
        raise kind(f"{context}: {cause(error)}") from error


# Holds the suffix of a side file. A raster that a user derives from it keeps the tag, but seldom the suffix.
SIDE_TAG = "RSDEHAZE_SIDE_FILE"


@dataclass(frozen=True)
class HeaderPeek:
    names: tuple[str, ...]
    palette: bool
    dehazed: bool
    sidecar_suffix: str | None


def peek_header(location: str) -> HeaderPeek | None:
    """None if GDAL cannot open it; whoever needs the file reports why."""
    try:
        with environment(), rasterio.open(location) as dataset:
            names = tuple(name or "" for name in dataset.descriptions)
            palette, tags = ColorInterp.palette in dataset.colorinterp, dataset.tags()
            return HeaderPeek(names, palette, "RSDEHAZE_VERSION" in tags, tags.get(SIDE_TAG))
    except GDAL_ERRORS:
        return None
