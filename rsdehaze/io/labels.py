"""Reading a DataArray's dimensions, coordinates and attributes as a scene's header."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rioxarray
import xarray as xr

from rsdehaze.errors import SourceError
from rsdehaze.io.raster import read_header
from rsdehaze.scene.bands import WAVELENGTH_KEYS
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import BandHeader, Header, check_size

VALID_COORDINATE, FLAGS_COORDINATE = "valid", "quality_flags"
SPATIAL_DIMS = (("y", "x"), ("lat", "lon"), ("latitude", "longitude"), ("row", "col"), ("row", "column"), ("Y", "X"))
BAND_DIMS = ("band", "bands", "variable", "wavelength", "channel", "rgb")
TIME_DIMS = ("time", "t", "date")
NODATA_ATTRIBUTES = ("_FillValue", "nodata", "missing_value", "fill_value")
# For all bands, and for each.
SCALING_ATTRIBUTES = {"scale": ("scale_factor", "scales"), "offset": ("add_offset", "offsets")}
BAND_ATTRIBUTES = ("long_name", "wavelengths_um", *SCALING_ATTRIBUTES["scale"], *SCALING_ATTRIBUTES["offset"])


def spatial_dims(data: xr.DataArray | xr.Dataset) -> tuple[Hashable, Hashable]:
    for pair in SPATIAL_DIMS:
        if set(pair) <= set(data.dims):
            return pair
    with suppress(rioxarray.exceptions.MissingSpatialDimensionError):
        return data.rio.y_dim, data.rio.x_dim
    raise SourceError(f"cannot tell which of the dimensions {tuple(data.dims)} are rows and columns; name them y and x")


def band_dim(data: xr.DataArray, spatial: Sequence[Hashable]) -> Hashable | None:
    others = [dim for dim in data.dims if dim not in spatial and dim not in TIME_DIMS and data[dim].dtype.kind != "M"]
    named = [dim for dim in others if dim in BAND_DIMS]
    if not named and len(others) > 1:
        raise SourceError(f"cannot tell which of the dimensions {tuple(others)} holds the bands; name it band")
    return next(iter(named or others), None)


def nodata_of(data: xr.DataArray) -> float | None:
    value = next((data.attrs[name] for name in NODATA_ATTRIBUTES if data.attrs.get(name) is not None), None)
    return None if value is None else float(value)


def band_headers(data: xr.DataArray, dim: Hashable | None) -> list[BandHeader]:
    """rioxarray keeps per-band facts in attributes that selection leaves stale, so they are looked up by label."""
    labels: list[Any] = (
        data[dim].values.tolist() if dim else [data["band"].item() if "band" in data.coords else data.name]
    )
    if not dim and (variable := re.fullmatch(r"band_(\d+)", str(labels[0]))):
        labels = [int(variable[1])]  # as rioxarray's band_as_variable names them
    long_names = np.atleast_1d(data.attrs.get("long_name", [])).tolist()
    if len(long_names) == 1 and len(labels) > 1:
        long_names = []  # it names the whole array
    numbered = all(isinstance(label, int) and 0 < label < 300 for label in labels)
    on_disk = _bands_on_disk(data) if numbered else ()

    headers = []
    for position, label in enumerate(labels):
        index = label - 1 if numbered else long_names.index(label) if label in long_names else position

        def listed(values: Any, default: Any, index: int = index) -> Any:
            values = np.atleast_1d(values).tolist() if not isinstance(values, tuple) else values
            return values[index] if index < len(values) else values[0] if len(values) == len(labels) == 1 else default

        def coordinate(*names: Hashable, position: int = position) -> Any:
            found = [data[name] for name in names if name in data.coords and set(data[name].dims) <= {dim}]
            return (
                np.broadcast_to(found[0].compute(scheduler="synchronous").values, len(labels))[position]
                if found
                else None
            )

        # A renamed band may be any of those listed. Its new name tells its wavelength, but nothing tells its scale.
        renamed = isinstance(label, str) and len(long_names) > 1 and label not in long_names
        scale, offset = (
            np.nan
            if renamed and several in data.attrs
            else listed(data.attrs.get(several, ()), data.attrs.get(single, neutral))
            for (single, several), neutral in zip(SCALING_ATTRIBUTES.values(), (1, 0), strict=True)
        )
        wavelengths = () if renamed else data.attrs.get("wavelengths_um", ())
        wavelength = coordinate("center_wavelength", "wavelength") or listed(wavelengths, 0) or None
        if not dim:  # a variable of a Dataset
            wavelength = wavelength or next((data.attrs[key] for key in WAVELENGTH_KEYS if key in data.attrs), None)
        if wavelength is None and isinstance(label, int | float) and not numbered and label > 0 and dim in data.coords:
            wavelength = label if isinstance(label, float) or label >= 300 else None
        stored = listed(on_disk, BandHeader())
        name = label if isinstance(label, str) else listed(long_names, None) or stored.description
        headers.append(
            replace(
                stored,
                description=name if isinstance(name, str) else None,
                scale=float(scale),
                offset=float(offset),
                tags=stored.tags if wavelength is None else {"": {"wavelength": str(wavelength)}},
            )
        )
    return headers


def _bands_on_disk(data: xr.DataArray) -> tuple[BandHeader, ...]:
    """rioxarray drops colour interpretation and wavelengths, but says which file it read."""
    source = data.encoding.get("source")
    if not isinstance(source, str) or not Path(source).is_file():
        return ()
    try:
        return read_header(source).bands
    except SourceError:
        return ()


def header_of(data: xr.DataArray, bands: Sequence[BandHeader], attributes: dict[Any, Any], name: str) -> Header:
    """`data` is any variable on the scene's grid."""
    rows, columns = spatial_dims(data)
    shape = data.sizes[rows], data.sizes[columns]
    check_size(name, shape, len(bands))
    located = data.copy(deep=False).rio.set_spatial_dims(columns, rows)
    crs = located.rio.crs
    grid = Grid(shape, crs, located.rio.transform(recalc=min(shape) > 1) if crs else None)
    tags = {str(key): value for key, value in attributes.items() if isinstance(value, str)}
    return Header(name, grid, data.dtype, tuple(bands), nodata_of(data), tags={"": tags})
