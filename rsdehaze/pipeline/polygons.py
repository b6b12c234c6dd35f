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
from rsdehaze.io.area import polygons_in, to_map
from rsdehaze.io.gdal import environment
from rsdehaze.io.geojson import LONGITUDE_LATITUDE
from rsdehaze.methods.haze import CLEAR, CORRECTED, TOO_THICK
from rsdehaze.ops.cells import CELL
from rsdehaze.pipeline.plan import Restored
from rsdehaze.scene.header import Header

CLASS_NAMES = {CORRECTED: "hazy", TOO_THICK: "unrecoverable"}
# Long straight edges get a vertex this often, so that they follow the grid after reprojection.
SEGMENT_PX = 256

Outlines = list[tuple[int, shapely.Geometry]]


def outlines(restored: Restored) -> Outlines:
    """The classes within a tile's core, in the scene's pixels."""
    if restored.haze is None:
        return []
    core, cells = restored.tile.core, restored.tile.inner.snapped((CELL, CELL))
    rows, columns = (slice(span.start // CELL, span.stop // CELL) for span in cells.slices)
    classes = (restored.haze.classes * (restored.haze.weight > 0))[0, rows, columns].cpu().numpy().astype("uint8")
    grid = Affine(CELL, 0, core.left // CELL * CELL, 0, CELL, core.top // CELL * CELL)
    box = shapely.box(core.left, core.top, core.right, core.bottom)
    found = shapes(classes, classes != CLEAR, transform=grid)
    return [
        (int(kind), shapely.make_valid(shapely.geometry.shape(polygon)).intersection(box)) for polygon, kind in found
    ]


class Polygons:
    """Joins the tiles' outlines."""

    def __init__(self, header: Header, within: shapely.Geometry | None) -> None:
        if not header.crs or header.transform is None:
            raise OptionError(f"--polygons needs a CRS and a geotransform, and {header.name} lacks one")
        if not (header.crs.is_geographic or header.crs.is_projected):
            raise OptionError(f"--polygons needs longitude and latitude, which the local CRS of {header.name} lacks")
        self._header, self._within = header, within
        self._parts: dict[int, list[shapely.Geometry]] = defaultdict(list)

    def add(self, found: Outlines) -> None:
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
        affine = self._header.transform
        on_map = shapely.transform(polygon.segmentize(SEGMENT_PX), lambda points: to_map(affine, np.asarray(points)))
        with environment():
            degrees = transform_geom(self._header.crs, CRS.from_epsg(LONGITUDE_LATITUDE), on_map, precision=8)
        shape = shapely.geometry.shape(degrees)
        if shape.bounds[0] >= 180:  # a grid that counts from 0 to 360
            shape = shapely.transform(shape, lambda points: points - (360, 0))
        geometry = shapely.orient_polygons(shape).__geo_interface__
        return {"type": "Feature", "properties": {"class": name, "pixels": round(polygon.area)}, "geometry": geometry}
