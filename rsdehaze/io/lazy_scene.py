"""Files and products as lazy DataArrays."""

import warnings
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from rioxarray.rioxarray import affine_to_coords

from rsdehaze.errors import SourceError, for_caller
from rsdehaze.io.labels import FLAGS_COORDINATE, SCALING_ATTRIBUTES, VALID_COORDINATE
from rsdehaze.io.regrid import scene_on_grid
from rsdehaze.scene.header import Header, default_tile_size
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.sensors import SENSOR_TAG
from rsdehaze.scene.validity import FLAG_EXCLUDED, clipped, without_excluded
from tiling.grid import Window
from tiling.lazy import Index, from_windows

if TYPE_CHECKING:
    from rsdehaze.io.area import Area

SERIES_CHUNK_PX = 1024


def lazy_scene(scene: Scene, area: Area | None, tile_size: int | None, token: str) -> xr.DataArray:
    """The scene's stored values as (band, y, x), cut to `area`. `token` names its dask tasks."""
    header, bands = area.cropped(scene.header) if area else scene.header, scene.bands.bands
    size = (tile_size or default_tile_size(header, coarse=True),) * 2
    names = [band.name for band in bands]
    values = from_windows(
        partial(_values, scene, area), "open_scene", token, (len(bands), *header.shape), size, header.dtype
    )
    coords: dict[str, Any] = {"band": names if len(set(names)) == len(names) else range(1, len(names) + 1)}
    if header.has_mask or scene.exclusions:
        coords[VALID_COORDINATE] = (
            ("y", "x"),
            from_windows(partial(_valid, scene, area), "valid", token, header.shape, size, bool),
        )
    if scene.exclusions:
        coords[FLAGS_COORDINATE] = (
            ("y", "x"),
            from_windows(partial(_flags, scene, area), "flags", token, header.shape, size, "uint8"),
        )
    attributes: dict[str, Any] = {**header.tags.get("", {}), "long_name": tuple(names)}
    if any(band.wavelength_um for band in bands):
        attributes["wavelengths_um"] = tuple(band.wavelength_um or 0.0 for band in bands)
    array = xr.DataArray(values, coords, ("band", "y", "x"), attrs=attributes).rename(None)
    return georeferenced(_with_radiometry(array, scene), header)


def lazy_series(scenes: list[Scene], area: Area | None, tile_size: int | None, token: str) -> xr.DataArray:
    """Surveyed scenes as (time, band, y, x): float32 on the first one's grid, in the bands that they all have."""
    first, radiometry = scenes[0], scenes[0].radiometry
    shared = [first.bands.shared_with(scene.bands, scene.name) for scene in scenes]
    kept = [band for band in shared[0] if all(band in own for own in shared)]
    if not kept:
        raise SourceError("the scenes have no band in common")
    dates = [
        replace(scene_on_grid(scene, first.header), spectral=[own[band] for band in kept])
        for scene, own in zip(scenes, shared, strict=True)
    ]
    header = replace(area.cropped(first.header) if area else first.header, dtype=np.dtype("float32"), nodata=np.nan)
    shape, size = (len(dates), len(kept), *header.shape), (tile_size or SERIES_CHUNK_PX,) * 2
    values = from_windows(partial(_date, dates, area), "open_series", token, shape, size, header.dtype)
    bands = first.bands.subset(kept).bands
    coords = {
        "time": np.array([scene.time for scene in scenes], "datetime64[ns]"),
        "band": [band.name for band in bands],
    }
    attributes: dict[str, Any] = {"long_name": tuple(band.name for band in bands)}
    if all(band.wavelength_um for band in bands):
        attributes["wavelengths_um"] = tuple(band.wavelength_um for band in bands)
    if radiometry.level_certain or not radiometry.is_reflectance:
        attributes[LEVEL_TAG] = radiometry.level
    stated = "scale offset" * radiometry.is_reflectance
    coords |= {"scale": 1.0, "offset": 0.0, "level": attributes.get(LEVEL_TAG, ""), "stated": stated}
    return georeferenced(
        xr.DataArray(values, coords, ("time", "band", "y", "x"), attrs=attributes).rename(None), header
    )


def _date(dates: list[Scene], area: Area | None, index: Index, window: Window) -> np.ndarray:
    window, inside = _in_scene(area, window)
    with dates[index[0]] as scene:  # closed each time, or a thousand dates would keep a thousand files open
        image = scene.image(window)
    if scene.radiometry.level == "dn":
        image *= scene.radiometry.white
    return image if inside is None else np.where(inside, image, np.float32("nan"))


def georeferenced(array: xr.DataArray, header: Header) -> xr.DataArray:
    """The array with the coordinates, CRS, transform and nodata value of `header`, as rioxarray keeps them."""
    crs, transform = header.grid.crs, header.grid.transform
    if transform is not None and not (transform.b or transform.d):
        array = array.assign_coords(affine_to_coords(transform, header.shape[1], header.shape[0]))
    if header.nodata is not None:
        array.rio.write_nodata(header.nodata, inplace=True)
    if crs:
        array.rio.write_crs(crs, inplace=True)
    if transform is not None:
        array.rio.write_transform(transform, inplace=True)
    elif header.gcps:
        array.rio.write_gcps(*header.gcps, inplace=True)
    return array


def _with_radiometry(array: xr.DataArray, scene: Scene) -> xr.DataArray:
    """With the level and scaling as attributes, for rioxarray, and as coordinates, which survive `concat`."""
    options, sensor, level = scene.options, None, scene.options.level
    given = {"level": options.level, "scale": options.scale, "offset": options.offset, "estimate": None}
    if scene.whole:  # the bands that are left out may be the ones that show these
        found = scene.survey()[0].radiometry
        sensor = scene.header.tag(SENSOR_TAG) or scene.bands.sensor
        given["scale"], given["offset"] = (found.scales, found.offsets) if found.is_reflectance else (None, None)
        given["offset"] = None if found.offset_assumed else given["offset"]
        level, given["estimate"] = (found.level, None) if found.level_certain else (None, found.level)
        for advice in found.doubts:
            warnings.warn(for_caller(advice), stacklevel=2)
    tags = {LEVEL_TAG: level, SENSOR_TAG: options.sensor or sensor}
    array.attrs |= {name: value for name, value in tags.items() if value}
    array.coords["level"] = level or given["estimate"] or scene.header.tag(LEVEL_TAG)
    array.coords["stated"] = " ".join(name for name, value in given.items() if value)
    for name, (single, several) in SCALING_ATTRIBUTES.items():
        terms = tuple(given[name] or (getattr(band, name) for band in scene.header.bands))
        alike = len(set(terms)) == 1
        array.attrs |= {single: terms[0]} if alike else {several: terms}
        array.coords[name] = terms[0] if alike else ("band", list(terms))
    return array


def _in_scene(area: Area | None, window: Window) -> tuple[Window, np.ndarray | None]:
    """A window of the cropped array as one of the scene, and its pixels inside the area."""
    if area is None:
        return window, None
    window = window.moved(area.window.top, area.window.left)
    return window, area.inside(window)


def _values(scene: Scene, area: Area | None, _index: Index, window: Window) -> np.ndarray:
    window, inside = _in_scene(area, window)
    return clipped(scene.source.read(window)[0], None, inside, scene.header)[0]


def _valid(scene: Scene, area: Area | None, _index: Index, window: Window) -> np.ndarray:
    window, inside = _in_scene(area, window)
    own = scene.source.read(window)[1] if scene.header.has_mask else None
    masks = without_excluded(own, scene.outside_flags(window))[0], inside
    return np.logical_and.reduce([np.ones(window.shape, bool), *(mask for mask in masks if mask is not None)])


def _flags(scene: Scene, area: Area | None, _index: Index, window: Window) -> np.ndarray:
    """Less the flag that excludes, which is the coordinate `valid`."""
    return np.bitwise_or.reduce(scene.outside_flags(_in_scene(area, window)[0])) & ~np.uint8(FLAG_EXCLUDED)
