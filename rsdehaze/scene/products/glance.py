"""Just enough of a raster's header to tell a scene from a band or a mask."""

from dataclasses import dataclass

import rasterio
from rasterio.enums import ColorInterp

from rsdehaze.scene.gdal import GDAL_ERRORS, environment


@dataclass(frozen=True)
class Glance:
    names: tuple[str, ...]
    palette: bool
    dehazed: bool


def glance(location: str) -> Glance | None:
    """None if GDAL cannot open it; whoever needs the file reports why."""
    try:
        with environment(), rasterio.open(location) as dataset:
            names = tuple(name or "" for name in dataset.descriptions)
            return Glance(names, ColorInterp.palette in dataset.colorinterp, "RSDEHAZE_VERSION" in dataset.tags())
    except GDAL_ERRORS:
        return None
