"""The hazy and the unrecoverable areas, as GeoJSON."""

from collections import defaultdict
from typing import Any

import numpy as np
import shapely
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.features import shapes
from rasterio.warp import transform_geom

from rsdehaze.errors import OptionError
from rsdehaze.io.area import polygons_in
from rsdehaze.io.gdal import environment
from rsdehaze.io.geojson import LONGITUDE_LATITUDE
from rsdehaze.scene.header import Header
from rsdehaze.scene.validity import CLEAR, CLOUD, CORRECTED, FILLED, SHADOW
from tiling.grid import Window

CLASS_NAMES = {CORRECTED: "hazy", CLOUD: "unrecoverable", SHADOW: "shadow", FILLED: "filled"}
# Long straight edges get a vertex this often, so that they follow the grid after reprojection.
SEGMENT_PX = 256

Outlines = list[tuple[int, shapely.Geometry]]


def outlines(classes: np.ndarray, cell: int, core: Window) -> Outlines:
    """The outlines, in the scene's pixels, of the classes of the cells that cover a tile's core."""
    grid = Affine(cell, 0, core.left // cell * cell, 0, cell, core.top // cell * cell)
    box = shapely.box(core.left, core.top, core.right, core.bottom)
    found = shapes(classes, classes != CLEAR, transform=grid)
    return [
        (int(kind), shapely.make_valid(shapely.geometry.shape(polygon)).intersection(box)) for polygon, kind in found
    ]


class Polygons:
    """Joins the tiles' outlines."""

    def __init__(self, header: Header, within: shapely.Geometry | None) -> None:
        if not header.grid.crs or header.grid.transform is None:
            raise OptionError(f"--polygons needs a CRS and a geotransform, and {header.name} lacks one")
        if not (header.grid.crs.is_geographic or header.grid.crs.is_projected):
            raise OptionError(f"--polygons needs longitude and latitude, which the local CRS of {header.name} lacks")
        self._header, self._within = header, within
        self._parts: dict[int, list[shapely.Geometry]] = defaultdict(list)

    def add(self, _window: Window, found: Outlines) -> None:
        for kind, polygon in found:
            self._parts[kind].append(polygon)

    def geojson(self) -> dict[str, Any]:
        features = []
        for kind, name in CLASS_NAMES.items():
            joined = shapely.union_all(self._parts[kind])
            joined = joined if self._within is None else joined.intersection(self._within)
            polygons = polygons_in(joined.simplify(0).normalize())
            features += [self._feature(name, polygon) for polygon in polygons]
        return {"type": "FeatureCollection", "generator": "rsdehaze", "features": features}

    def _feature(self, name: str, polygon: shapely.Geometry) -> dict[str, Any]:
        on_map = shapely.transform(polygon.segmentize(SEGMENT_PX), self._header.grid.to_map)
        with environment():
            degrees = transform_geom(self._header.grid.crs, CRS.from_epsg(LONGITUDE_LATITUDE), on_map, precision=8)
        shape = shapely.geometry.shape(degrees)
        if shape.bounds[0] >= 180:  # a grid that counts from 0 to 360
            shape = shapely.transform(shape, lambda points: points - (360, 0))
        geometry = shapely.orient_polygons(shape).__geo_interface__
        return {"type": "Feature", "properties": {"class": name, "pixels": round(polygon.area)}, "geometry": geometry}
