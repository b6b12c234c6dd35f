"""Files and products as lazy DataArrays."""

import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from rioxarray.rioxarray import affine_to_coords

from rsdehaze.errors import for_caller
from rsdehaze.io.labels import SCALING_ATTRIBUTES, VALID_COORDINATE
from rsdehaze.scene.header import Header, default_tile_size
from rsdehaze.scene.radiometry import LEVEL_ADVICE, LEVEL_TAG
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.sensors import SENSOR_TAG
from rsdehaze.scene.validity import clipped
from tiling.grid import Window
from tiling.lazy import Index, from_windows

if TYPE_CHECKING:
    from rsdehaze.io.area import Area


def lazy_scene(scene: Scene, area: "Area | None", tile_size: int | None, token: str) -> xr.DataArray:
    """The scene's stored values as (band, y, x), cut to `area`. `token` names its dask tasks."""
    header, bands = area.cropped(scene.header) if area else scene.header, scene.bands.bands
    size = (tile_size or default_tile_size(header, coarse=True),) * 2
    names = [band.name for band in bands]
    values = from_windows(
        partial(_values, scene, area), "open_scene", token, (len(bands), *header.shape), size, header.dtype
    )
    coords: dict[str, Any] = {"band": names if len(set(names)) == len(names) else range(1, len(names) + 1)}
    if header.has_mask or scene.exclusions:
        valid = from_windows(partial(_valid, scene, area), "valid", token, (1, *header.shape), size, bool)
        coords[VALID_COORDINATE] = ("y", "x"), valid[0]
    attributes: dict[str, Any] = {**header.tags.get("", {}), "long_name": tuple(names)}
    if any(band.wavelength_um for band in bands):
        attributes["wavelengths_um"] = tuple(band.wavelength_um or 0.0 for band in bands)
    array = xr.DataArray(values, coords, ("band", "y", "x"), attrs=attributes).rename(None)
    return georeferenced(_with_radiometry(array, scene), header)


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
        level, given["estimate"] = (found.level, None) if found.level_certain else (None, found.level)
        for advice in set(found.advice) - {LEVEL_ADVICE}:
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


def _in_scene(area: "Area | None", window: Window) -> tuple[Window, np.ndarray | None]:
    """A window of the cropped array as one of the scene, and its pixels inside the area."""
    if area is None:
        return window, None
    window = window.moved(area.window.top, area.window.left)
    return window, area.inside(window)


def _values(scene: Scene, area: "Area | None", _index: Index, window: Window) -> np.ndarray:
    window, inside = _in_scene(area, window)
    return clipped(scene.source.read(window)[0], None, inside, scene.header)[0]


def _valid(scene: Scene, area: "Area | None", _index: Index, window: Window) -> np.ndarray:
    window, inside = _in_scene(area, window)
    masks = scene.allowed(window, scene.source.read(window)[1] if scene.header.has_mask else None), inside
    return np.logical_and.reduce([np.ones(window.shape, bool), *(mask for mask in masks if mask is not None)])[None]
