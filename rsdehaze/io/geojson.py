"""GeoJSON as shapely geometries."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.geometry
from rasterio.crs import CRS
from rasterio.env import Env
from rasterio.errors import CRSError

from rsdehaze.errors import SourceError
from rsdehaze.options import PathOrUrl

GeoJson = PathOrUrl | Mapping[str, Any]
# Parsed JSON takes up to ten times its size in memory.
MAX_BYTES = 256 * 2**20
# Beyond any map or image; areas of larger shapes would overflow.
MAX_COORDINATE = 1e15
LONGITUDE_LATITUDE = 4326
# Only a code is taken from the name, because GDAL would open a path or URL given as a CRS.
_CRS_CODE = re.compile(r"\b(EPSG|ESRI)(?:\.xml#|[:/]+(?:[\d.]+[:/]+)?)(\d{1,9})$", re.IGNORECASE)


@dataclass(frozen=True)
class Features:
    geometries: list[shapely.Geometry | None]
    """Two-dimensional and finite, but not always valid. None for a feature without geometry."""
    properties: list[Mapping[str, Any]]
    crs: CRS | None
    """None if the file names none: longitude and latitude by the standard, but often something else."""


def source_name(source: GeoJson) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the GeoJSON"


def read_features(source: GeoJson) -> Features:
    """A FeatureCollection, a Feature or a bare geometry: a file, a mapping, or an object with `__geo_interface__`."""
    name = source_name(source)
    data = _load(Path(source)) if isinstance(source, str | os.PathLike) else source
    data = getattr(data, "__geo_interface__", data)
    if not isinstance(data, Mapping) or not isinstance(data.get("type"), str):
        raise SourceError(f"{name} is not GeoJSON: it must be a FeatureCollection, a Feature or a geometry")
    features = data.get("features") if data["type"] == "FeatureCollection" else [data]
    if not isinstance(features, list | tuple):
        raise SourceError(f"{name} is a FeatureCollection without a list of features")
    parsed = [_feature(feature, f"feature {number} of {name}") for number, feature in enumerate(features, 1)]
    geometries = shapely.force_2d(np.array([geometry for geometry, _ in parsed], object))
    points, owners = shapely.get_coordinates(geometries, return_index=True)
    if (wild := ~(np.abs(points) < MAX_COORDINATE).all(1)).any():
        raise SourceError(f"feature {owners[wild][0] + 1} of {name} has a coordinate that is not a usable number")
    return Features(geometries.tolist(), [properties for _, properties in parsed], _crs(data.get("crs"), name))


def _load(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SourceError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that GeoJSON may take")
        return json.loads(path.read_bytes())  # from bytes, json tells UTF-8 from UTF-16 and skips a BOM
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{path} is not GeoJSON: {error}") from error


def _feature(feature: Any, name: str) -> tuple[shapely.Geometry | None, Mapping[str, Any]]:
    if not isinstance(feature, Mapping):
        raise SourceError(f"{name} is not a GeoJSON object")
    wrapped = "geometry" in feature or feature.get("type") == "Feature"
    geometry, properties = feature.get("geometry") if wrapped else feature, feature.get("properties") or {}
    if not isinstance(properties, Mapping):
        raise SourceError(f"the properties of {name} are not a JSON object")
    try:
        with np.errstate(invalid="ignore"):  # NaN is refused later, for all features at once
            return None if geometry is None else shapely.geometry.shape(geometry), properties
    except Exception as error:  # shapely raises whatever malformed coordinates happen to cause
        raise SourceError(f"{name} has a geometry that cannot be read: {error}") from error


def _crs(member: Any, name: str) -> CRS | None:
    """The `crs` member of 2008's GeoJSON, which GDAL and QGIS still write."""
    if not member:
        return None
    text = member
    if isinstance(member, Mapping) and isinstance(details := member.get("properties"), Mapping):
        text = details.get("name") or f"{member.get('type')}:{details.get('code')}"
    if str(text).upper().endswith(("CRS84", "CRS:84")):
        return CRS.from_epsg(LONGITUDE_LATITUDE)
    if not (code := _CRS_CODE.search(str(text))):
        raise SourceError(f"{name} names its CRS as {str(member)[:80]}; name it by a code, such as EPSG:32633")
    try:
        with Env():
            return CRS.from_authority(code[1].upper(), code[2])
    except CRSError as error:
        raise SourceError(f"{name} names the CRS {code[1]}:{code[2]}, which does not exist") from error
