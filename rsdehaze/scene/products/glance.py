"""Just enough of a raster's header to tell a scene from a band or a mask."""

from dataclasses import dataclass

import rasterio
from rasterio.enums import ColorInterp

from rsdehaze.scene.gdal import GDAL_ERRORS, environment

# Holds the ending of a side file. A raster that a user derives from it keeps the tag, but seldom the ending.
SIDE_TAG = "RSDEHAZE_SIDE_FILE"


@dataclass(frozen=True)
class Glance:
    names: tuple[str, ...]
    palette: bool
    dehazed: bool
    side_ending: str | None


def glance(location: str) -> Glance | None:
    """None if GDAL cannot open it; whoever needs the file reports why."""
    try:
        with environment(), rasterio.open(location) as dataset:
            names = tuple(name or "" for name in dataset.descriptions)
            palette, tags = ColorInterp.palette in dataset.colorinterp, dataset.tags()
            return Glance(names, palette, "RSDEHAZE_VERSION" in tags, tags.get(SIDE_TAG))
    except GDAL_ERRORS:
        return None
