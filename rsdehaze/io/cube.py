"""Any supported container as one (..., band, y, x) array with a header, and the way back."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import numpy as np
import xarray as xr

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.geotiff import STALE_TAGS
from rsdehaze.io.labels import (
    BAND_ATTRIBUTES,
    FLAGS_COORDINATE,
    NODATA_ATTRIBUTES,
    TIME_DIMS,
    VALID_COORDINATE,
    band_dim,
    band_headers,
    header_of,
    nodata_of,
    spatial_dims,
)
from rsdehaze.options import ReadOptions, checked
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.scene import Scene
from tiling.grid import Window
from tiling.lazy import Index, Read, direct_reader, sliced

MAX_TRAILING_BANDS = 32
UpdateTags = Callable[[Mapping[Any, Any]], dict[Any, Any]]
"""From an input's attributes to those of its result."""


@dataclass(frozen=True)
class ArraySource:
    """One date of a cube, as a source of pixels."""

    header: Header
    date: Index
    readers: Sequence[Read]
    """For the values, and then for the mask if there is one."""
    fetched: Mapping[Window, Sequence[np.ndarray]] = field(default_factory=dict)
    """Windows that dask has computed already."""

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        outer = next((outer for outer in self.fetched if outer.intersection(window) == window), None)
        planes = [part[:, *window.relative_to(outer).slices] for part in self.fetched[outer]] if outer else []
        values, *mask = planes + [read(self.date, window) for read in self.readers[len(planes) :]]
        return values, mask[0][0] if mask else None

    def close(self) -> None:
        pass


@dataclass(frozen=True)
class Cube:
    """Each index into the leading dimensions of `array` is one scene, called a date here.

    `valid` is a boolean mask over some of its dimensions. `rebuild(result, tags)` gives the caller's container.
    """

    array: xr.DataArray
    header: Header
    rebuild: Callable[[xr.DataArray, UpdateTags], Any]
    valid: xr.DataArray | None = None

    @classmethod
    def of(cls, data: Any, options: ReadOptions) -> Cube:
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
    def dates(self) -> list[Index]:
        return list(np.ndindex(self.array.shape[:-3]))

    @cached_property
    def planes(self) -> list[Any]:
        """The values and, if there is one, the mask: each (*dates, plane, y, x)."""
        return [self.array.data] + ([] if self.valid is None else [self._plane(self.valid)])

    def _plane(self, coordinate: xr.DataArray) -> Any:
        sizes = {**self.array.sizes, self.array.dims[-3]: 1}
        return coordinate.variable.set_dims(sizes).transpose(*sizes).data

    def _plane_reader(self, coordinate: xr.DataArray) -> Read:
        if coordinate.dims == self.array.dims[-2:] and (direct := direct_reader(coordinate.data)):
            return partial(_on_any_date, direct)
        return partial(sliced, self._plane(coordinate))

    @property
    def time_axis(self) -> int | None:
        """Which of the leading dimensions is time, if any is known to be."""
        dims = self.array.dims[:-3]
        dated = [axis for axis, dim in enumerate(dims) if dim in TIME_DIMS or self.array[dim].dtype.kind == "M"]
        return next(iter(dated), None)

    @property
    def chunked_planes(self) -> list[Any]:
        """The `planes` whose windows are best put together from their chunks, as dask computes them."""
        return list(takewhile(lambda plane: direct_reader(plane) is None, self.planes))

    def scenes(self, options: ReadOptions, scale: Any = None, offset: Any = None) -> list[Scene]:
        """Each date as a scene. `scale` and `offset`, in any form that `per_date` takes, stand in for the options'."""
        if not self.dates:
            raise SourceError("the array holds no dates")
        readers = [direct_reader(self.array.data) or partial(sliced, self.array.data)]
        readers += [] if self.valid is None else [self._plane_reader(self.valid)]
        flags = [self._plane_reader(self.array[name]) for name in {FLAGS_COORDINATE} & self.array.coords.keys()]
        given = {name: self.per_date(name, value) for name, value in (("scale", scale), ("offset", offset))}
        scenes = []
        for date, header, time in zip(self.dates, self._headers(), self._times(), strict=True):
            own = {name: checked(name, table[date]) for name, table in given.items() if table is not None}
            scene = Scene.of(ArraySource(header, date, readers), replace(options, **own))
            scenes.append(
                replace(scene, time=time, exclusions=tuple(ArraySource(header, date, [read]) for read in flags))
            )
        return scenes

    def _by_date(self, coordinate: xr.DataArray) -> np.ndarray:
        sizes = dict(list(self.array.sizes.items())[:-3])
        return coordinate.variable.set_dims(sizes).values.ravel()

    def _times(self) -> list[datetime | None]:
        for coordinate in self.array.coords.values():
            if coordinate.dtype.kind == "M" and set(coordinate.dims) <= set(self.array.dims[:-3]):
                return self._by_date(coordinate).astype("datetime64[s]").tolist()
        return [None] * len(self.dates)

    def _headers(self) -> list[Header]:
        """The coordinates that `open_scene` makes win over attributes, of which `concat` keeps only the first."""
        header, coords = replace(self.header, has_mask=self.valid is not None), self.array.coords
        if not {"scale", "offset", "level", "stated"} <= coords.keys():
            return [header] * len(self.dates)
        template = self.array[..., 0, 0].reset_coords(drop=True)
        scales, offsets = (_over(coords[name], template).reshape(len(self.dates), -1) for name in ("scale", "offset"))
        levels, stated = self._by_date(coords["level"]), self._by_date(coords["stated"])
        headers = []
        for own_scales, own_offsets, level, words in zip(scales, offsets, map(str, levels), stated, strict=True):
            terms, given = (
                zip(header.bands, own_scales.tolist(), own_offsets.tolist(), strict=True),
                frozenset(words.split()),
            )
            bands = tuple(replace(band, scale=scale, offset=offset) for band, scale, offset in terms)
            own = replace(header, bands=bands, given=given, level_estimate=level if "estimate" in given else None)
            headers.append(own if "estimate" in given else own.tagged({LEVEL_TAG: level}))
        return headers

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
                spectral = identify_bands(self.header, ReadOptions()).having("spectral")
                if not given.keys() & set(keys):
                    raise ValueError
                if unknown and (missing := [keys[index] for index in spectral if keys[index] not in given]):
                    raise OptionError(f"{name} names {unknown[0]!r}, which is no band, and leaves out {missing[0]!r}")
                terms = (given.get(key, getattr(band, name)) for key, band in zip(keys, self.header.bands, strict=True))
                return np.stack([_over(term, template[..., 0]) for term in terms], -1)
            if isinstance(given, str):
                given = checked(name, given)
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
        except (ValueError, TypeError, KeyError) as error:
            raise OptionError(f"{name} does not fit the bands and dates of the data, {dict(template.sizes)}") from error


def _on_any_date(read: Read, _date: Index, window: Window) -> np.ndarray:
    return read((), window)[None]


def _over(values: Any, template: xr.DataArray) -> np.ndarray:
    if isinstance(values, xr.DataArray):
        labelled = [dim for dim in values.dims if dim in values.indexes and dim in template.indexes]
        values = values.sel(
            {dim: template[dim] for dim in labelled if not values.indexes[dim].equals(template.indexes[dim])}
        )
        values = values.variable.set_dims(dict(template.sizes)).values
    return np.broadcast_to(np.asarray(values, "float64"), template.shape)


def _tagged(attributes: Mapping[Hashable, Any], tags: UpdateTags) -> dict[Hashable, Any]:
    return {key: value for key, value in tags(attributes).items() if not str(key).startswith(STALE_TAGS)}


def _like(original: xr.DataArray, result: xr.DataArray, tags: UpdateTags) -> xr.DataArray:
    """`original` with new values, in its dimension order and chunks."""
    values = result.transpose(*original.dims).data
    rebuilt = original.copy(deep=False, data=values.rechunk(original.chunks) if original.chunks else values)
    rebuilt.attrs = _tagged(original.attrs, tags)
    if (
        {"stated", "level"} <= rebuilt.coords.keys()
        and LEVEL_TAG in original.attrs.keys() - rebuilt.attrs.keys()
        and not rebuilt["level"].dims
    ):
        rebuilt.coords["level"] = ""  # enhancement, or matching to a guide, has made it unknown
    return rebuilt


def _of_data_array(data: xr.DataArray) -> Cube:
    spatial = spatial_dims(data)
    dim = band_dim(data, spatial)
    header = header_of(data, band_headers(data, dim), data.attrs, "the array")
    array = data if dim else data.drop_vars("band", errors="ignore").expand_dims("band")

    def rebuild(result: xr.DataArray, tags: UpdateTags) -> xr.DataArray:
        return _like(data, result if dim else result.squeeze("band", drop=True), tags)

    return Cube(array.transpose(..., dim or "band", *spatial), header, rebuild, _valid(data))


def _valid(data: xr.DataArray | xr.Dataset) -> xr.DataArray | None:
    mask = data.coords.get(VALID_COORDINATE)
    return mask if mask is not None and mask.dtype == bool else None


def _of_dataset(data: xr.Dataset, options: ReadOptions) -> Cube:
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
    bands = {name: band for name, band in zip(rasters, found, strict=True) if band.role != "other"}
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

    def rebuild(result: xr.DataArray, tags: UpdateTags) -> xr.Dataset:
        changed = {name: _like(data[name], result.isel(band=names.index(name)), dict).variable for name in spectral}
        rebuilt = data.assign(changed)
        rebuilt.attrs = _tagged(data.attrs, tags)
        return rebuilt

    return Cube(array, header, rebuild, _valid(data))


def _as_type(variable: xr.Variable, dtype: np.dtype) -> xr.Variable:
    return (variable.fillna(0) if variable.dtype.kind == "f" and dtype.kind != "f" else variable).astype(
        dtype, copy=False
    )


def _of_plain(data: Any, options: ReadOptions) -> Cube:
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

    def rebuild(result: xr.DataArray, tags: UpdateTags) -> Any:
        values = cube.rebuild(result, tags).data
        return np.ma.MaskedArray(values, data.mask.copy(), fill_value=data.fill_value) if masked else values

    valid = xr.DataArray(~np.ma.getmaskarray(data), dims=dims) if masked else None
    if valid is not None and "band" in dims:
        valid = valid.all("band")
    return replace(cube, rebuild=rebuild, valid=valid)
