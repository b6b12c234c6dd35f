"""The run over the dates of an array: the survey, fit and tile task of files, laid out as a dask graph."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.cube import ArraySource, Cube, UpdateTags
from rsdehaze.io.gdal import environment
from rsdehaze.io.labels import FLAGS_COORDINATE, VALID_COORDINATE
from rsdehaze.io.opening import open_beside
from rsdehaze.io.radar import open_radar
from rsdehaze.methods.base import Method
from rsdehaze.methods.fitted import Fitted, Neighbour, dates_halo, with_provenance
from rsdehaze.methods.registry import choose_method
from rsdehaze.mosaics import TILE_PX, add_scene, stored
from rsdehaze.ops.device import device_queue
from rsdehaze.options import ComputeOptions, MethodOptions, ReadOptions, identity
from rsdehaze.run import run_tile
from rsdehaze.scene.header import default_tile_size
from rsdehaze.scene.radiometry import stated_level
from rsdehaze.scene.scene import Scene, sample_windows
from rsdehaze.scene.validity import CLASS_MEANINGS, CLOUD
from rsdehaze.series.dates import Vote, announce, at_level, common_level, nearest, vote, why_not_comparable
from rsdehaze.series.guides import GuideCache, fit
from rsdehaze.series.mosaic import HALO as MOSAIC_HALO
from rsdehaze.series.mosaic import Composite
from rsdehaze.series.reference import Evidence
from rsdehaze.sinks import layer_names, layers
from tiling.grid import Tile, Window
from tiling.lazy import Graph, Index
from tiling.schedule import default_workers

# The graph supplies windows that begin at multiples of this, which the built-in methods' own alignments divide.
HALO_ALIGN = 32
# Steps along a time dimension that has no dates are taken to be this many days.
USUAL_DAYS = 5
Fetched = dict[Window, list[np.ndarray]]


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
    cube, scenes, how, compute = _understood({**given, "method": "physnet"})
    if cube.array.ndim != 4:
        raise SourceError(
            f"a composite needs one dimension of dates besides bands, rows and columns, not {cube.array.dims}"
        )
    first, method, lazy = scenes[0], choose_method(how, scenes[0]), cube.array.chunks is not None
    planes = _Passes(
        cube, scenes, method, how, compute, _token(cube, scenes, how, compute, "composite") if lazy else ""
    ).composed()
    planes = planes if lazy else computed(planes, compute)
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


def _understood(given: Mapping[str, Any]) -> tuple[Cube, list[Scene], MethodOptions, ComputeOptions]:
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
    cube, scenes, how, compute = _understood(given)
    first, lazy = scenes[0], cube.array.chunks is not None
    token = _token(cube, scenes, how, compute, as_layers) if lazy else ""
    with ExitStack() as opened:
        if how.radar is not None:
            how = replace(how, radar=opened.enter_context(open_radar(how.radar, first.header)))
        method = choose_method(how, first, needs_haze=as_layers)
        guides = [opened.enter_context(open_beside(guide, first)) for guide in how.guide]
        passes = _Passes(cube, scenes, method, how, compute, token)
        result = passes.restored(guides, _neighbours(cube, scenes, method, how, given["data"]), as_layers)
        if lazy:
            opened.pop_all()  # the graph reads the guides later
        else:
            result = computed(result, compute)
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


def computed(values: da.Array, compute: ComputeOptions) -> Any:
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


class _Passes:
    """The passes as a dask graph. Each reads the chunks anew, so that none waits in memory for a survey to end."""

    def __init__(
        self, cube: Cube, scenes: list[Scene], method: Method, how: MethodOptions, compute: ComputeOptions, token: str
    ) -> None:
        self.graph, self._chunked = Graph(token or uuid4().hex), cube.chunked_planes
        self._leading, self._scenes = cube.array.shape[:-3], dict(zip(cube.dates, scenes, strict=True))
        self._header, self._method, self._how, self._compute = scenes[0].header, method, how, compute

    def padded(self, window: Window, halo: int) -> Window:
        return Tile.around(window, self._header.shape, halo, HALO_ALIGN).padded

    def fetched(self, date: Index, windows: Sequence[Window]) -> tuple:
        """An argument that stands for these windows of a date, by window. Arrays that are read directly need none."""
        planes = [
            [self.graph.window(array, date, window) for array in self._chunked] for window in windows if self._chunked
        ]
        return partial(_by_window, windows), planes

    def read_anew(self, after: Hashable) -> None:
        self._chunked = self.graph.after(self._chunked, after)

    def fitted(self, guides: list[Scene]) -> tuple[dict[Index, Hashable], Hashable]:
        """Settle the level, then fit each date once. The keys of each date's fit, and of the end of them all."""
        graph, workers, scenes = self.graph, self._compute.workers, self._scenes
        kept = GuideCache()
        # rioxarray reads a part of a chunk at the cost of that part, so a survey needs none of its chunks.
        sliceable = not self._chunked or self._chunked[0].name.startswith("open_rasterio")
        windows = [] if sliceable else next(sample_windows(self._header))
        surveyed = [graph.add("guide", partial(kept.surveyed, guide, workers)) for guide in guides]
        doubtful = len(scenes) > 1 and not all(
            stated_level(one.header, one.bands, one.options)[0] for one in scenes.values()
        )
        votes = [
            graph.add("vote", partial(_vote, one, workers), self.fetched(date, windows))
            for date, one in scenes.items()
            if doubtful
        ]
        level = graph.add("level", common_level, votes)
        if doubtful and windows:
            self.read_anew(level)
        task = partial(_fit, self._method, self._how, kept, workers)
        fitted = {
            date: graph.add("fit", partial(task, scene), self.fetched(date, windows), level, surveyed)
            for date, scene in scenes.items()
        }
        ready = graph.add("advice", _announce, list(fitted.values()))
        self.read_anew(ready)
        return fitted, ready

    def restored(self, guides: list[Scene], neighbours: dict[Index, list[tuple[Index, float]]], as_layers: bool) -> Any:
        """The values or layers. A tile that needs more than the method's declared halo computes its window itself."""
        graph, header, device, how = self.graph, self._header, self._compute.device, self._how
        fitted, ready = self.fitted(guides)
        with_dates = any(neighbours.values()) or bool(guides and self._method.uses_dates(how))
        halo = self._method.max_halo + dates_halo(how) * with_dates

        @cache
        def evidence(date: Index, window: Window) -> Hashable:
            fetched = self.fetched(date, [self.padded(window, self._method.max_halo)])
            return graph.add("evidence", partial(_evidence, device, window), fitted[date], fetched, ready)

        def task(date: Index, core: Window) -> tuple:
            padded, days = self.padded(core, halo), [days for _, days in neighbours[date]]
            others = [
                [fitted[other], evidence(other, padded), self.fetched(other, [core] * how.fill)]
                for other, _ in neighbours[date]
            ]
            return (
                partial(_tile, as_layers, device, len(date), core, days),
                fitted[date],
                self.fetched(date, [padded]),
                others,
                ready,
            )

        size = self._compute.tile_size or default_tile_size(header, self._method.coarse, as_layers or how.fill)
        count = len(layer_names(next(iter(self._scenes.values())).bands)) if as_layers else len(header.bands)
        shape, dtype = (*self._leading, count, *header.shape), "float32" if as_layers else header.dtype
        return graph.array("dehaze", task, shape, (size, size), dtype)

    def composed(self) -> Any:
        """A composite's spectral bands, then each pixel's date and class. A chain of tasks adds one date at a time."""
        (fitted, ready), count = self.fitted([]), len(next(iter(self._scenes.values())).spectral)
        first = next(iter(fitted.values()))

        def task(_: Index, core: Window) -> tuple:
            window, best = self.padded(core, MOSAIC_HALO), ready
            for number, date in enumerate(fitted, 1):
                step = partial(_add_date, self._compute.device, number, window)
                best = self.graph.add(
                    "add",
                    step,
                    best,
                    first,
                    fitted[date],
                    self.fetched(date, [self.padded(window, self._method.max_halo)]),
                )
            return partial(_composite_tile, core), best, first

        size, dtype = self._compute.tile_size or TILE_PX, np.result_type(self._header.dtype, "float32")
        return self.graph.array("composite", task, (count + 2, *self._header.shape), (size, size), dtype)


def _add_date(
    device: str, number: int, window: Window, best: Composite | None, first: Fitted, fitted: Fitted, fetched: Fetched
) -> Composite:
    return add_scene(
        device, number, best or Composite.empty(window, len(first.scene.spectral)), first, with_fetched(fitted, fetched)
    )


def _composite_tile(core: Window, best: Composite, first: Fitted) -> np.ndarray:
    (image, origin), header = best.finished(core), first.scene.header
    nodata = np.nan if header.nodata is None and header.dtype.kind == "f" else header.nodata
    return np.concatenate([stored(image, first.scene, nodata), origin], dtype=np.result_type(header.dtype, "float32"))


def _by_window(windows: Sequence[Window], planes: list[list[np.ndarray]]) -> Fetched:
    return dict(zip(windows, planes, strict=False))


def _with_fetched(scene: Scene, fetched: Fetched) -> Scene:
    assert isinstance(scene.source, ArraySource)
    return replace(scene, source=replace(scene.source, fetched=fetched))


def with_fetched(fitted: Fitted, fetched: Fetched) -> Fitted:
    """A fitted date that reads from the windows that dask has computed for this task."""
    return replace(fitted, scene=_with_fetched(fitted.scene, fetched))


def _vote(scene: Scene, workers: int | None, fetched: Fetched) -> Vote | None:
    return vote(_with_fetched(scene, fetched).survey(workers)[0])


def _fit(
    method: Method,
    how: MethodOptions,
    kept: GuideCache,
    workers: int | None,
    scene: Scene,
    fetched: Fetched,
    level: Vote | None,
    guides: list[Scene],
) -> Fitted:
    surveyed, sample = _with_fetched(scene, fetched).survey(workers)
    return fit(at_level(replace(scene, settled=surveyed.radiometry), level), sample, guides, method, how, kept, workers)


def _evidence(device: str, window: Window, fitted: Fitted, fetched: Fetched, _ready: None) -> Evidence | None:
    return device_queue.run(device, partial(with_fetched(fitted, fetched).evidence, window))


def _announce(dates: list[Fitted]) -> None:
    announce([fitted.scene for fitted in dates])


def _tile(
    as_layers: bool,
    device: str,
    leading: int,
    core: Window,
    days: list[float],
    fitted: Fitted,
    fetched: Fetched,
    others: list[list],
    _ready: None,
) -> np.ndarray:
    neighbours = [
        Neighbour(with_fetched(other, pixels), distance, partial(_known, evidence))
        for distance, (other, evidence, pixels) in zip(days, others, strict=True)
        if not why_not_comparable(fitted.scene, other.scene)
    ]
    fitted = replace(with_fetched(fitted, fetched), neighbours=[*fitted.neighbours, *neighbours])
    with environment():  # or the chunks that rioxarray reads would fill GDAL's cache, a twentieth of all memory
        (values,) = run_tile(fitted, [layers if as_layers else fitted.stored], device, core)
    return values[(None,) * leading]


def _known(evidence: Evidence | None, *_: object) -> Evidence | None:
    return evidence
