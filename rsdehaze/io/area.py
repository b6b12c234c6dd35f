"""An area of interest, in a scene's pixels."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.affinity
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.features import geometry_mask
from rasterio.warp import transform

from rsdehaze.errors import OptionError
from rsdehaze.io.gdal import GDAL_ERRORS, environment, without_secrets
from rsdehaze.io.geojson import LONGITUDE_LATITUDE, MAX_BYTES, MAX_COORDINATE, read_features
from rsdehaze.scene.header import Header
from tiling.grid import Window

# Straight edges bend under reprojection, so each is first cut into pieces of this share of the outline.
SEGMENT_SHARE = 1 / 200
# An edge this near a pixel boundary, in pixels, is on it.
ROUNDING = 1e-3
FORMS = "GeoJSON, WKT, or the bounds LEFT,BOTTOM,RIGHT,TOP"
# An area taller than this that reaches nearly round the Earth is meant to.
MAX_REGION_DEGREES = 30


@dataclass(frozen=True)
class Area:
    """`window` holds the area. `outline` is in pixels (x is the column), and None where it is the whole window."""

    window: Window
    outline: shapely.Geometry | None = None

    def touches(self, window: Window) -> bool:
        return self.outline is None or self.outline.intersects(_box(window))

    def inside(self, window: Window) -> np.ndarray | None:
        """The pixels of `window` that the area touches; None if that is all."""
        if self.outline is None or self.outline.covers(_box(window)):
            return None
        corner = Affine.translation(window.left, window.top)
        return geometry_mask([self.outline], window.shape, corner, all_touched=True, invert=True)

    def cropped(self, header: Header) -> Header:
        """The header of the output. Pixels outside the outline need a mask, unless there is a nodata value."""
        tags = dict(header.tags)
        if "RPC" in tags:
            shifts = {"LINE_OFF": self.window.top, "SAMP_OFF": self.window.left}
            tags["RPC"] = {
                **tags["RPC"],
                **{key: str(float(tags["RPC"][key].split()[0]) - by) for key, by in shifts.items()},
            }
        return replace(
            header,
            grid=header.grid.crop(self.window),
            tags=tags,
            has_mask=header.has_mask or (self.outline is not None and header.nodata is None),
            overviews=tuple(factor for factor in header.overviews if factor < max(self.window.shape)),
        )


def polygons_in(geometry: Any) -> list[shapely.Geometry]:
    """Its parts, less points and lines."""
    return [part for part in shapely.get_parts(geometry) if part.area > 0]


def reprojected(geometry: Any, source: CRS, target: CRS) -> Any:
    if source == target:
        return geometry
    return shapely.transform(geometry, lambda points: np.column_stack(transform(source, target, *points.T)))


def find_area(aoi: Any, aoi_crs: Any, header: Header) -> Area:
    """Without a stated CRS, GeoJSON is tried as longitude and latitude first, other forms as the scene's CRS first."""
    if header.grid.transform is None:
        raise OptionError(f"--aoi needs a geotransform, and {header.name} has none")
    geometry, crs, is_geojson = _parse(aoi)
    with environment():
        try:
            crs = crs if aoi_crs is None else CRS.from_user_input(aoi_crs)
        except ValueError as error:  # CRSError is one, and a code that is no number raises a plain one
            raise OptionError(f"--aoi-crs {aoi_crs!r} is not a CRS; give one such as EPSG:4326") from error
        if crs and not header.grid.crs:
            raise OptionError(f"the area of interest has a CRS, but {header.name} has none to bring it to")
        candidates = [crs or header.grid.crs]
        west, south, east, north = geometry.bounds
        if not crs and header.grid.crs and max(-west, east) <= 360 and max(-south, north) <= 90:
            candidates.insert(0 if is_geojson else 1, CRS.from_epsg(LONGITUDE_LATITUDE))
        for candidate in candidates:
            outline = _in_pixels(geometry, candidate, header)
            if outline.area > 0:
                break
        else:
            raise OptionError(
                f"the area of interest lies outside {header.name}; check it, or state its CRS with --aoi-crs"
            )
    left, top, right, bottom = outline.bounds
    top, left = math.floor(top + ROUNDING), math.floor(left + ROUNDING)
    window = Window(top, left, max(top + 1, math.ceil(bottom - ROUNDING)), max(left + 1, math.ceil(right - ROUNDING)))
    # Bounds ask for a rectangle, even where reprojection has tilted them.
    return Area(window, None if geometry.equals(geometry.envelope) else outline)


def _box(window: Window) -> shapely.Geometry:
    return shapely.box(window.left, window.top, window.right, window.bottom)


def _in_pixels(geometry: shapely.Geometry, crs: CRS | None, header: Header) -> shapely.Geometry:
    scene = _box(Window.whole(header.shape))
    try:
        around = shapely.transform(
            scene.buffer(max(header.shape) / 10).segmentize(max(header.shape) / 20), header.grid.to_map
        )
        around = reprojected(around, header.grid.crs, crs)
        if crs and crs.is_geographic:
            geometry, around = _on_one_turn(geometry, around)
        if crs != header.grid.crs:
            # Far from the scene its projection may fold over, so the area is first cut to the surroundings.
            near = geometry.intersection(around.envelope)
            geometry = (
                near
                if near.is_empty
                else reprojected(near.segmentize(near.length * SEGMENT_SHARE), crs, header.grid.crs)
            )
        inside = shapely.make_valid(shapely.transform(geometry, header.grid.to_pixels)) & scene
        return shapely.union_all(polygons_in(inside))
    except (*GDAL_ERRORS, shapely.errors.GEOSException) as error:
        raise OptionError(f"cannot bring the area of interest to the CRS of {header.name}: {error}") from error


def _on_one_turn(area: shapely.Geometry, around: shapely.Geometry) -> tuple[shapely.Geometry, shapely.Geometry]:
    """Longitudes repeat every 360 degrees. The scene's surroundings run on past 180, and the area is repeated there."""
    ring = shapely.get_coordinates(around)
    ring[:, 0] = np.unwrap(ring[:, 0], period=360)
    (west, south), (east, north) = ring.min(0), ring.max(0)
    if abs(ring[-1, 0] - ring[0, 0]) > 180:  # the surroundings go round a pole
        around = shapely.box(west, *((south, east, 90) if north + south > 0 else (-90, east, north)))
    else:
        around = shapely.box(west, south, east, north)
    if west >= -180 and east <= 180:
        return area, around
    steps = [
        np.abs(np.diff(shapely.get_coordinates(part)[:, 0])) for part in shapely.get_rings(shapely.get_parts(area))
    ]
    regional = east - west < 180 and area.bounds[3] - area.bounds[1] < MAX_REGION_DEGREES
    if regional and any(((step > 350) & (step < 360)).any() for step in steps):
        raise OptionError("the area of interest jumps across the antimeridian; split it there, or count on past 180")
    turns = [shapely.affinity.translate(area, degrees) for degrees in (-360, 0, 360)]
    return shapely.union_all(turns), around


def _parse(aoi: Any) -> tuple[shapely.Geometry, CRS | None, bool]:
    """One valid geometry, its CRS if it states one, and whether it came as GeoJSON."""
    is_file = isinstance(aoi, str | os.PathLike) and os.path.isfile(aoi)  # noqa: PTH113  (unlike Path, never raises)
    crs, is_geojson = getattr(aoi, "crs", None), False
    try:
        if is_file and Path(aoi).suffix.lower() in (".wkt", ".txt") and Path(aoi).stat().st_size <= MAX_BYTES:
            aoi, is_file = Path(aoi).read_text("utf-8-sig"), False
        if isinstance(aoi, str) and aoi.lstrip().startswith("{"):
            aoi = json.loads(aoi)
        if isinstance(aoi, shapely.Geometry):
            parts: list[Any] = [aoi]
        elif is_file or isinstance(aoi, Mapping | os.PathLike) or hasattr(aoi, "__geo_interface__"):
            features = read_features(aoi)
            parts, crs, is_geojson = features.geometries, features.crs or crs, True
        elif isinstance(aoi, str) and (
            text := re.match(r"\s*(?:SRID=(\d+);)?\s*([a-z]+[a-z\s]*\(.*)", aoi, re.I | re.S)
        ):
            parts, crs = [shapely.from_wkt(text[2])], text[1] and f"EPSG:{text[1]}"
        else:
            left, bottom, right, top = map(
                float, re.split(r"[,\s]+", aoi.strip("[]() ")) if isinstance(aoi, str) else aoi
            )
            if not (left < right and bottom < top):
                raise OptionError("--aoi bounds are LEFT,BOTTOM,RIGHT,TOP, with left below right and bottom below top")
            parts = [shapely.box(left, bottom, right, top)]
        if not (np.abs(shapely.get_coordinates(parts)) < MAX_COORDINATE).all():
            raise ValueError
        polygons = polygons_in(shapely.make_valid(parts))
        geometry = shapely.union_all(polygons)
        with environment():
            crs = CRS.from_user_input(crs) if crs else None
    except OptionError:
        raise
    except (ValueError, TypeError, OSError, RecursionError, NotImplementedError, shapely.errors.ShapelyError) as error:
        shown = without_secrets(str(aoi))[:80]
        raise OptionError(f"--aoi must be {FORMS}, as text or in a file that exists; got {shown!r}") from error
    if not polygons:
        raise OptionError("the area of interest holds no polygon; buffer points and lines first")
    return geometry, crs, is_geojson
