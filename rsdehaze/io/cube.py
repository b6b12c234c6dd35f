"""Any supported container as one (..., band, y, x) array with a header, and the way back."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.geotiff import STALE_TAGS
from rsdehaze.io.labels import (
    BAND_ATTRIBUTES,
    NODATA_ATTRIBUTES,
    band_dim,
    band_headers,
    header_of,
    nodata_of,
    spatial_dims,
)
from rsdehaze.options import Options
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import Header

VALID_COORDINATE = "valid"
MAX_TRAILING_BANDS = 32
Rebuild = Callable[[xr.DataArray, Mapping[str, str]], Any]


@dataclass(frozen=True)
class Cube:
    """Each index into the leading dimensions of `array` is one scene, called a date here.

    `valid` is a boolean mask over some of its dimensions. `rebuild(result, tags)` gives the caller's container.
    """

    array: xr.DataArray
    header: Header
    rebuild: Rebuild
    valid: xr.DataArray | None = None

    @classmethod
    def of(cls, data: Any, options: Options) -> "Cube":
        if isinstance(data, xr.Dataset):
            return _of_dataset(data, options)
        if isinstance(data, xr.DataArray):
            return _of_data_array(data)
        if hasattr(data, "ndim") and hasattr(data, "dtype") and isinstance(data.dtype, np.dtype):
            return _of_plain(data, options)
        raise SourceError(
            f"expected an xarray or NumPy array, not {type(data).__name__}; for files use dehaze_file or open_scene"
        )

    @property
    def dates(self) -> Iterator[tuple[int, ...]]:
        return np.ndindex(self.array.shape[:-3])

    def per_date(self, name: str, given: Any) -> np.ndarray | None:
        """A scale or offset as (*dates, band). It may vary by date, by band, by both or by neither."""
        if given is None:
            return None
        template = self.array[..., 0, 0].reset_coords(drop=True)
        names = [band.description for band in self.header.bands]
        try:
            if isinstance(given, xr.Dataset | Mapping):
                labels = template[template.dims[-1]].values.tolist()
                keys = [label if label in given else band for label, band in zip(labels, names, strict=True)]
                unknown = [key for key in given if key not in keys]
                spectral = identify_bands(self.header, Options()).having("spectral")
                if not given.keys() & set(keys):
                    raise ValueError
                if unknown and (missing := [keys[index] for index in spectral if keys[index] not in given]):
                    raise OptionError(f"{name} names {unknown[0]!r}, which is no band, and leaves out {missing[0]!r}")
                terms = (given.get(key, getattr(band, name)) for key, band in zip(keys, self.header.bands, strict=True))
                return np.stack([_over(term, template[..., 0]) for term in terms], -1)
            if isinstance(given, str):
                given = getattr(Options.parse(**{name: given}), name)
            if (
                not isinstance(given, xr.DataArray)
                and np.ndim(given) == 1
                and template.ndim == 2
                and len(given) == len(template) > 1
            ):
                if len(given) == len(names):
                    raise OptionError(
                        f"{name} could be per date or per band; give it as a DataArray with that dimension"
                    )
                given = np.asarray(given)[:, None]
            return _over(given, template)
        except OptionError:
            raise
        except (ValueError, TypeError, KeyError):
            raise OptionError(f"{name} does not fit the bands and dates of the data, {dict(template.sizes)}") from None


def _over(values: Any, template: xr.DataArray) -> np.ndarray:
    if isinstance(values, xr.DataArray):
        labelled = [dim for dim in values.dims if dim in values.indexes and dim in template.indexes]
        values = values.sel(
            {dim: template[dim] for dim in labelled if not values.indexes[dim].equals(template.indexes[dim])}
        )
        values = values.variable.set_dims(dict(template.sizes)).values
    return np.broadcast_to(np.asarray(values, "float64"), template.shape)


def _tagged(attributes: Mapping[Hashable, Any], tags: Mapping[str, str]) -> dict[Hashable, Any]:
    return {key: value for key, value in (*attributes.items(), *tags.items()) if not str(key).startswith(STALE_TAGS)}


def _like(original: xr.DataArray, result: xr.DataArray, tags: Mapping[str, str]) -> xr.DataArray:
    """`original` with new values, in its dimension order and chunks."""
    values = result.transpose(*original.dims).data
    rebuilt = original.copy(deep=False, data=values.rechunk(original.chunks) if original.chunks else values)
    rebuilt.attrs = _tagged(original.attrs, tags)
    return rebuilt


def _of_data_array(data: xr.DataArray) -> Cube:
    spatial = spatial_dims(data)
    dim = band_dim(data, spatial)
    header = header_of(data, band_headers(data, dim), data.attrs, "the array")
    array = data if dim else data.drop_vars("band", errors="ignore").expand_dims("band")

    def rebuild(result: xr.DataArray, tags: Mapping[str, str]) -> xr.DataArray:
        return _like(data, result if dim else result.squeeze("band", drop=True), tags)

    return Cube(array.transpose(..., dim or "band", *spatial), header, rebuild, _valid(data))


def _valid(data: xr.DataArray | xr.Dataset) -> xr.DataArray | None:
    mask = data.coords.get(VALID_COORDINATE)
    return mask if mask is not None and mask.dtype == bool else None


def _of_dataset(data: xr.Dataset, options: Options) -> Cube:
    spatial = spatial_dims(data)
    # `to_dataset("band")` leaves what was said of the bands on the Dataset.
    shared = {key: value for key, value in data.attrs.items() if key in (*BAND_ATTRIBUTES, *NODATA_ATTRIBUTES)}
    rasters = {
        name: value.assign_attrs(shared | value.attrs)
        for name, value in data.data_vars.items()
        if set(spatial) <= set(value.dims) and value.dtype.kind in "uif"
    }
    stacks = [name for name, value in rasters.items() if band_dim(value, spatial)]
    if len(stacks) == 1:
        cube = _of_data_array(data[stacks[0]])
        return replace(cube, rebuild=lambda result, tags: data.assign({stacks[0]: cube.rebuild(result, tags)}))
    if stacks or not rasters:
        raise SourceError("a Dataset needs one variable per band, or a single variable with a band dimension")

    headers = {name: band_headers(value.drop_vars("band", errors="ignore"), None)[0] for name, value in rasters.items()}
    found = identify_bands(
        header_of(next(iter(rasters.values())), list(headers.values()), {}, "the Dataset"), options
    ).bands
    # Beside named bands, a variable of unknown meaning is something else, and is left as it is.
    strict = options.bands is None and any(band.wavelength_um for band in found)
    bands = {
        name: band for name, band in zip(rasters, found, strict=True) if not strict or band.found_from != "nothing"
    }
    spectral = [name for name, band in bands.items() if band.role == "spectral"]
    if not spectral:
        raise SourceError("the Dataset has no band to dehaze; if that is wrong, pass bands=")
    first = rasters[spectral[0]]
    for name in spectral:
        if (set(rasters[name].dims), rasters[name].dtype, repr(nodata_of(rasters[name]))) != (
            set(first.dims),
            first.dtype,
            repr(nodata_of(first)),
        ):
            raise SourceError(f"the bands {spectral[0]} and {name} differ in dimensions, type or nodata")
    names = [name for name in bands if options.bands is not None or set(rasters[name].dims) == set(first.dims)]
    dims = (*(dim for dim in first.dims if dim not in spatial), "band", *spatial)
    layers = [_as_type(rasters[name].variable, first.dtype).set_dims(dict(first.sizes)) for name in names]
    array = xr.DataArray(xr.Variable.concat(layers, "band").transpose(*dims))
    array = array.assign_coords(
        {**first.drop_vars("band", errors="ignore").coords, "band": [str(name) for name in names]}
    )
    header = header_of(first, [headers[name] for name in names], {**first.attrs, **data.attrs}, "the Dataset")

    def rebuild(result: xr.DataArray, tags: Mapping[str, str]) -> xr.Dataset:
        changed = {name: _like(data[name], result.isel(band=names.index(name)), {}).variable for name in spectral}
        rebuilt = data.assign(changed)
        rebuilt.attrs = _tagged(data.attrs, tags)
        return rebuilt

    return Cube(array, header, rebuild, _valid(data))


def _as_type(variable: xr.Variable, dtype: np.dtype) -> xr.Variable:
    return (variable.fillna(0) if variable.dtype.kind == "f" and dtype.kind != "f" else variable).astype(
        dtype, copy=False
    )


def _of_plain(data: Any, options: Options) -> Cube:
    """(y, x), (band, y, x) or (time, band, y, x); or with the bands last, as pictures have them."""
    if not 2 <= data.ndim <= 4:
        raise SourceError(f"an array needs 2 to 4 dimensions, as in (time, band, y, x), not the shape {data.shape}")
    dims = ["time", "band", "y", "x"][-data.ndim :]
    if data.ndim > 2 and data.shape[-1] < data.shape[-3]:
        count = len(options.bands) if options.bands else None
        if data.shape[-1] == count or (data.shape[-3] != count and data.shape[-1] <= MAX_TRAILING_BANDS):
            dims = ["time", "y", "x", "band"][-data.ndim :]
    masked = isinstance(data, np.ma.MaskedArray)
    cube = _of_data_array(xr.DataArray(data.data if masked else data, dims=dims).rename(None))

    def rebuild(result: xr.DataArray, tags: Mapping[str, str]) -> Any:
        values = cube.rebuild(result, tags).data
        return np.ma.MaskedArray(values, data.mask.copy(), fill_value=data.fill_value) if masked else values

    valid = xr.DataArray(~np.ma.getmaskarray(data), dims=dims) if masked else None
    if valid is not None and "band" in dims:
        valid = valid.all("band")
    return replace(cube, rebuild=rebuild, valid=valid)
