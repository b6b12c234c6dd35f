"""`dehaze`, `estimate_haze` and `composite`: from their arguments to a graph, and from its result to an array."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from rsdehaze.array_graph import ArrayGraph
from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.cube import Cube, UpdateTags
from rsdehaze.io.labels import FLAGS_COORDINATE, VALID_COORDINATE
from rsdehaze.io.opening import open_beside
from rsdehaze.io.radar import open_radar
from rsdehaze.methods.base import Method
from rsdehaze.methods.fitted import with_provenance
from rsdehaze.methods.registry import choose_method
from rsdehaze.options import ComputeOptions, MethodOptions, ReadOptions, identity
from rsdehaze.scene.radiometry import stated_level
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import CLASS_MEANINGS, CLOUD
from rsdehaze.series.dates import nearest
from tiling.lazy import Index
from tiling.schedule import default_workers

# Steps along a time dimension that has no dates are taken to be this many days.
USUAL_DAYS = 5


def dehazed(given: Mapping[str, Any]) -> Any:
    """`rsdehaze.dehaze`, from its arguments."""
    cube, _, values, update_tags = _run(given, as_layers=False)
    return cube.rebuild(xr.DataArray(values, dims=cube.array.dims), update_tags)


def haze_layers(given: Mapping[str, Any]) -> xr.Dataset:
    """`rsdehaze.estimate_haze`, from its arguments."""
    cube, scene, values, update_tags = _run(given, as_layers=True)
    array, band = cube.array, cube.array.dims[-3]
    flat = [dim for dim in array.dims if dim != band]
    haze, uncertainty, classes = (xr.Variable(flat, values[..., index, :, :]) for index in range(3))
    variables = {
        "haze_amount": haze,
        "uncertainty": uncertainty,
        "class": xr.Variable(flat, classes.data, {"classes": CLASS_MEANINGS}),
        "transmission": (array.dims, values[..., 3:, :, :]),
        "usable": xr.Variable(flat, (classes < CLOUD).data, encoding={"dtype": "uint8"}),
    }
    result = xr.Dataset(variables, array.isel({band: scene.spectral}).coords, update_tags({}))
    return result.rio.set_spatial_dims(flat[-1], flat[-2]).rio.write_crs(scene.grid.crs) if scene.grid.crs else result


def composed(given: Mapping[str, Any]) -> Any:
    """`rsdehaze.composite`, from its arguments."""
    cube, scenes, how, compute = _read_arguments({**given, "method": "physnet"})
    if cube.array.ndim != 4:
        raise SourceError(
            f"a composite needs one dimension of dates besides bands, rows and columns, not {cube.array.dims}"
        )
    first, method, lazy = scenes[0], choose_method(how, scenes[0]), cube.array.chunks is not None
    token = _token(cube, scenes, how, compute, "composite") if lazy else ""
    planes = ArrayGraph(cube, scenes, method, how, compute, token).composed()
    planes = planes if lazy else _computed(planes, compute)
    # The first date lends its container, and its bands that are not dehazed.
    data, dim = given["data"], cube.array.dims[0]
    single = Cube.of(data.isel({dim: 0}) if hasattr(data, "isel") else data[0], first.options)
    kept = single.array.data
    bands = [
        planes[first.spectral.index(band)].astype(kept.dtype) if band in first.spectral else kept[band]
        for band in range(len(kept))
    ]
    result = single.rebuild(xr.DataArray(np.stack(bands), dims=single.array.dims), _tag_updater(scenes, method, how))
    if not hasattr(result, "isel"):
        return result
    spatial, dated = single.array.dims[-2:], [name for name, value in data.coords.items() if dim in value.dims]
    origin = {
        "source": (spatial, planes[-2].astype("int32") - 1),
        "source_class": (spatial, planes[-1].astype("uint8")),
    }
    stale = [
        name
        for name in (*dated, VALID_COORDINATE, FLAGS_COORDINATE)
        if name not in ("scale", "offset", "level", "stated")
    ]
    return result.drop_vars(stale, errors="ignore").assign_coords(origin)


def _read_arguments(given: Mapping[str, Any]) -> tuple[Cube, list[Scene], MethodOptions, ComputeOptions]:
    read = ReadOptions.among({**given, "scale": None, "offset": None})
    how, compute, cube = MethodOptions.among(given), ComputeOptions.among(given), Cube.of(given["data"], read)
    return cube, cube.scenes(read, given["scale"], given["offset"]), how, compute


def _tag_updater(scenes: list[Scene], method: Method, how: MethodOptions) -> UpdateTags:
    """The level is recorded if it was stated, unless the result takes on that of a guide."""
    levels = {stated_level(scene.header, scene.bands, scene.options)[0] for scene in scenes}
    level = levels.pop() if len(levels) == 1 and not (how.guide and not method.uses_dates(how)) else None
    weights = method.weights_identity(scenes[0].bands, how)
    return partial(with_provenance, method=method, options=how, weights=weights, level=level)


def _run(given: Mapping[str, Any], as_layers: bool) -> tuple[Cube, Scene, Any, UpdateTags]:
    """The cube, its first date, the values or layers as (*dates, plane, y, x), and what happens to attributes."""
    cube, scenes, how, compute = _read_arguments(given)
    first, lazy = scenes[0], cube.array.chunks is not None
    token = _token(cube, scenes, how, compute, as_layers) if lazy else ""
    with ExitStack() as opened:
        if how.radar is not None:
            how = replace(how, radar=opened.enter_context(open_radar(how.radar, first.header)))
        method = choose_method(how, first, needs_haze=as_layers)
        guides = [opened.enter_context(open_beside(guide, first)) for guide in how.guide]
        graph = ArrayGraph(cube, scenes, method, how, compute, token)
        result = graph.restored(guides, _neighbours(cube, scenes, method, how, given["data"]), as_layers)
        if lazy:
            opened.pop_all()  # the graph reads the guides later
        else:
            result = _computed(result, compute)
    return cube, first, result, _tag_updater(scenes, method, how)


def _token(cube: Cube, scenes: list[Scene], how: MethodOptions, compute: ComputeOptions, kind: object) -> str:
    """The same for the same call, so that dask can share and cache its tasks."""
    described = repr([(scene.header, scene.options, scene.time) for scene in scenes])
    inputs = identity((how.weights, how.model, how.radar, *how.guide))
    return tokenize(
        cube.planes,
        described,
        how.method,
        dict(how.param),
        how.strength,
        how.neighbours,
        how.fill,
        inputs,
        repr(compute),
        kind,
    )


def _computed(values: da.Array, compute: ComputeOptions) -> Any:
    """On threads here, straight into one array."""
    result = np.empty(values.shape, values.dtype)
    values.store(result, lock=False, scheduler="threads", num_workers=compute.workers or default_workers())
    return result


def _neighbours(
    cube: Cube, scenes: list[Scene], method: Method, how: MethodOptions, data: Any
) -> dict[Index, list[tuple[Index, float]]]:
    """For each date, the nearest others along the time axis and their distance in days."""
    axis, by_date = cube.time_axis, dict(zip(cube.dates, scenes, strict=True))
    # The first axis of a plain array may as well count unrelated chips.
    labelled = isinstance(data, xr.DataArray | xr.Dataset) or how.neighbours or how.fill
    if axis is None or not labelled or not method.uses_dates(how) or how.neighbours == 0:
        if how.fill and not (how.guide and how.neighbours != 0):
            raise OptionError("--fill needs other dates: a time dimension, or --guide")
        return {date: [] for date in by_date}
    found, length = {}, cube.array.shape[axis]
    for start in (date for date in by_date if date[axis] == 0):
        line = [(*start[:axis], step, *start[axis + 1 :]) for step in range(length)]
        times = np.array([by_date[date].time for date in line], "datetime64[s]")
        stamps = np.arange(length) * USUAL_DAYS if np.isnat(times).any() else times.astype(float) / 86400
        for step, date in enumerate(line):
            others = np.delete(np.arange(length), step)
            days = stamps[others] - stamps[step]
            found[date] = [(line[others[near]], float(days[near])) for near in nearest(days, how.neighbours)]
    return found
