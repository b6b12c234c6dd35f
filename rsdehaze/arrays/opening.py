"""Files and products as lazy DataArrays."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr
from rioxarray.rioxarray import affine_to_coords

from rsdehaze.errors import OptionError
from rsdehaze.io.cube import VALID_COORDINATE, Cube
from rsdehaze.io.labels import SCALING_ATTRIBUTES
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.pipeline.tile_size import default_tile_size
from rsdehaze.scene.radiometry import ESTIMATE_TAG, LEVEL_ADVICE, LEVEL_TAG, Radiometry
from rsdehaze.scene.scaling import GIVEN_TAG
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.sensors import SENSOR_TAG
from tiling.grid import Window, tiles
from tiling.lazy import from_tiles


@dataclass(frozen=True)
class _Opened:
    scene: Scene
    radiometry: dict[str, Any]
    """The attributes that say how its values are scaled."""

    def scaling(self, name: str) -> tuple[Any, ...]:
        return tuple(self.radiometry.get(key) for key in SCALING_ATTRIBUTES[name])


# By the name of a dask array, for as long as its tasks exist.
_opened: WeakValueDictionary[str, _Opened] = WeakValueDictionary()


def scene_behind(array: Any) -> Scene | None:
    """The scene of an array that is still as `open_scene` made it. Reading that directly spares dask the halos."""
    opened = _opened.get(getattr(array, "name", ""))
    return opened.scene if opened else None


def refuse_mixed_scaling(cube: Cube, scale: Any, offset: Any) -> None:
    """`xr.concat` keeps only the first scene's attributes, but the graph of a lazy array names every scene."""
    declared = any((band.scale, band.offset) != (1, 0) for band in cube.header.bands)
    if not cube.array.chunks or not (declared or GIVEN_TAG in cube.header.storage):
        return
    names = {band.description for band in cube.header.bands}
    sources = [opened for layer in cube.array.data.dask.layers if (opened := _opened.get(layer))]
    sources = [one for one in sources if names & {band.name for band in one.scene.bands.bands}]
    scales = {one.scaling("scale") for one in sources}
    offsets = {(one.scaling("offset"), "offset" in one.radiometry.get(GIVEN_TAG, "")) for one in sources}
    if missing := [
        f"{name}="
        for name, given, found in (("scale", scale, scales), ("offset", offset, offsets))
        if given is None and len(found) > 1
    ]:
        raise OptionError(
            "the array joins scenes that are scaled differently, and keeps only the first one's attributes; "
            f"pass {' and '.join(missing)} for each date, or work on each scene before joining them"
        )


def announce(radiometry: Radiometry) -> None:
    """An array has no report to carry the advice."""
    for advice in radiometry.advice:
        if advice != LEVEL_ADVICE:
            warnings.warn(advice, stacklevel=2)


def open_scene(source: PathOrUrl, **options: Any) -> xr.DataArray:
    """Anything that `rsdehaze run` reads, as a lazy (band, y, x) array of stored values.

    Attributes follow rioxarray: `scale_factor` and `add_offset` (or `scales` and `offsets`), `_FillValue` and
    `long_name`. A mask, if there is one, is the boolean coordinate `valid`.
    """
    parsed = Options.parse(**options)
    scene = Scene.open(source, parsed)
    header, bands = scene.header, scene.bands.bands
    grid = tiles(header.shape, parsed.tile_size or default_tile_size(header, coarse=True, layers=False))
    opened = _Opened(scene, _radiometry_attributes(scene, parsed))
    values = from_tiles(partial(_values, opened), grid, len(bands), header.dtype)
    _opened[values.name] = opened

    names = [band.name for band in bands]
    coords: dict[str, Any] = {"band": names if len(set(names)) == len(names) else range(1, len(names) + 1)}
    if header.transform is not None and not (header.transform.b or header.transform.d):
        coords |= affine_to_coords(header.transform, header.shape[1], header.shape[0])
    if header.has_mask or scene.exclusions:
        valid = from_tiles(partial(_valid, opened), grid, 1, np.dtype(bool))[0]
        coords[VALID_COORDINATE], _opened[valid.name] = (("y", "x"), valid), opened

    attributes: dict[str, Any] = {**header.tags.get("", {}), "long_name": tuple(names)}
    if any(band.wavelength_um for band in bands):
        attributes["wavelengths_um"] = tuple(band.wavelength_um or 0.0 for band in bands)
    attributes |= opened.radiometry
    array = xr.DataArray(values, coords, ("band", "y", "x"), attrs=attributes).rename(None)
    if header.nodata is not None:
        array.rio.write_nodata(header.nodata, inplace=True)
    if header.crs:
        array.rio.write_crs(header.crs, inplace=True)
    if header.transform is not None:
        array.rio.write_transform(header.transform, inplace=True)
    elif header.gcps:
        array.rio.write_gcps(*header.gcps, inplace=True)
    return array


def _radiometry_attributes(scene: Scene, options: Options) -> dict[str, Any]:
    """What the file route would know of level and scaling, in a form that survives any change to the array."""
    given = {name: getattr(options, name) for name in ("level", "scale", "offset")}
    level, estimate, sensor = options.level, None, None
    if scene.whole:  # the bands that are left out may be the ones that show these
        found = scene.survey(options)[0]
        estimate = None if found.level_certain else found.level
        sensor = scene.header.tags.get("", {}).get(SENSOR_TAG, scene.bands.sensor)
        scaling = (found.scales, found.offsets) if found.is_reflectance else (None, None)
        given["scale"], given["offset"] = scaling
        level = None if estimate else found.level
        announce(found)
    tags = {
        LEVEL_TAG: level,
        ESTIMATE_TAG: estimate,
        SENSOR_TAG: options.sensor or sensor,
        GIVEN_TAG: " ".join(name for name, value in given.items() if value),
    }
    attributes: dict[str, Any] = {name: value for name, value in tags.items() if value}
    for name, (single, several) in SCALING_ATTRIBUTES.items():
        terms = tuple(given[name] or (getattr(band, name) for band in scene.header.bands))
        attributes |= {single: terms[0]} if len(set(terms)) == 1 else {several: terms}
    return attributes


def _values(opened: _Opened, window: Window) -> np.ndarray:
    return opened.scene.source.read(window)[0]


def _valid(opened: _Opened, window: Window) -> np.ndarray:
    scene = opened.scene
    mask = scene.usable(window, scene.source.read(window)[1] if scene.header.has_mask else None)
    assert mask is not None
    return mask[None]
