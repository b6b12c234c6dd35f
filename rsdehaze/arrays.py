"""The run over the dates of an array: the survey, fit and tile task of files, laid out as a dask graph."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from rsdehaze.errors import for_caller
from rsdehaze.io.cube import ArraySource, Cube, UpdateTags
from rsdehaze.io.opening import like, open_beside
from rsdehaze.methods.base import Method
from rsdehaze.methods.fitted import Fitted, with_provenance
from rsdehaze.methods.registry import choose_method
from rsdehaze.options import ComputeOptions, Level, MethodOptions, ReadOptions, identity
from rsdehaze.run import run_tile
from rsdehaze.scene.header import default_tile_size
from rsdehaze.scene.radiometry import LEVEL_ADVICE, stated_level
from rsdehaze.scene.scene import Scene, sample_windows
from rsdehaze.scene.validity import TOO_THICK
from rsdehaze.sinks import CLASS_MEANINGS, layer_names, layers
from tiling.grid import Tile, Window
from tiling.lazy import Graph, Index
from tiling.schedule import default_workers

Vote = tuple[Level, bool]
"""A level, and whether it is certain."""
# The graph supplies windows that begin at multiples of this, which the built-in methods' own alignments divide.
HALO_ALIGN = 32
MAX_NAMED_DATES = 6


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
        "usable": classes < TOO_THICK,
    }
    result = xr.Dataset(variables, array.isel({band: scene.spectral}).coords, update_tags({}))
    return result.rio.set_spatial_dims(flat[-1], flat[-2]).rio.write_crs(scene.grid.crs) if scene.grid.crs else result


def _run(given: Mapping[str, Any], as_layers: bool) -> tuple[Cube, Scene, Any, UpdateTags]:
    """The cube, its first date, the values or layers as (*dates, plane, y, x), and what happens to attributes."""
    read = ReadOptions.among({**given, "scale": None, "offset": None})
    how, compute, cube = MethodOptions.among(given), ComputeOptions.among(given), Cube.of(given["data"], read)
    scenes = cube.scenes(read, given["scale"], given["offset"])
    first, lazy = scenes[0], cube.array.chunks is not None
    method = choose_method(how, first, needs_haze=as_layers)
    with ExitStack() as opened:
        guides = [opened.enter_context(open_beside(guide, first)) for guide in how.guide]
        token = _token(cube, scenes, how, compute, as_layers) if lazy else uuid4().hex
        result: Any = _lay_out(Graph(token), cube, scenes, guides, method, how, compute, as_layers)
        if lazy:
            opened.pop_all()  # the graph reads the guides later
        else:
            values, result = result, np.empty(result.shape, result.dtype)
            values.store(result, lock=False, scheduler="threads", num_workers=compute.workers or default_workers())
    levels = {stated_level(scene.header, scene.bands, scene.options)[0] for scene in scenes}
    level = levels.pop() if len(levels) == 1 and not guides else None
    weights = method.weights_identity(first.bands, how)
    return cube, first, result, partial(with_provenance, method=method, options=how, weights=weights, level=level)


def _token(cube: Cube, scenes: list[Scene], how: MethodOptions, compute: ComputeOptions, as_layers: bool) -> str:
    """The same for the same call, so that dask can share and cache its tasks."""
    described = repr([(scene.header, scene.options, scene.time) for scene in scenes])
    inputs = identity((how.weights, how.model, *how.guide))
    return tokenize(cube.planes, described, how.method, dict(how.param), how.strength, inputs, repr(compute), as_layers)


def _lay_out(
    graph: Graph,
    cube: Cube,
    scenes: list[Scene],
    guides: list[Scene],
    method: Method,
    how: MethodOptions,
    compute: ComputeOptions,
    as_layers: bool,
) -> da.Array:
    """Each stage reads the chunks anew, so that they never wait in memory for a survey to end."""
    first, dates, chunked = scenes[0], cube.dates, cube.chunked_planes
    header, shape = first.header, first.grid.shape
    # rioxarray reads a part of a chunk at the cost of that part, so a survey needs none of its chunks.
    windows = [] if not chunked or chunked[0].name.startswith("open_rasterio") else next(sample_windows(header))

    def fetched(date: Index, wanted: Sequence[Window]) -> list[list[tuple]]:
        return [[graph.window(array, date, window) for array in chunked] for window in wanted if chunked]

    def surveys(label: str, task: Callable[..., Any], *shared: Any) -> list[Any]:
        return [
            graph.add(label, partial(task, scene, windows, compute.workers), fetched(date, windows), *shared)
            for date, scene in zip(dates, scenes, strict=True)
        ]

    # Settle the level, then fit each date once.
    doubtful = len(scenes) > 1 and not all(stated_level(one.header, one.bands, one.options)[0] for one in scenes)
    level = graph.add("level", _winner, surveys("vote", _vote) if doubtful else [])
    chunked = graph.after(chunked, level) if doubtful and windows else chunked
    surveyed_guides = [graph.add("guide", partial(_surveyed, guide, compute.workers)) for guide in guides]
    fitted = dict(zip(dates, surveys("fit", partial(_fit, method, how), level, surveyed_guides), strict=True))
    ready = graph.add("advice", _announce, list(fitted.values()))
    chunked = graph.after(chunked, ready)

    # Restore. A tile that needs more than the method's declared halo computes its window itself.
    def tile_task(date: Index, core: Window) -> tuple:
        padded = Tile.around(core, shape, method.max_halo, HALO_ALIGN).padded
        return (
            partial(_tile, as_layers, compute.device, len(date), core, padded),
            fitted[date],
            fetched(date, [padded]),
            ready,
        )

    size = compute.tile_size or default_tile_size(header, method.coarse, as_layers)
    planes, dtype = (len(layer_names(first.bands)), "float32") if as_layers else (len(header.bands), header.dtype)
    return graph.array("dehaze", tile_task, (*cube.array.shape[:-3], planes, *shape), (size, size), dtype)


def _with_fetched(scene: Scene, windows: Sequence[Window], fetched: list[list[np.ndarray]]) -> Scene:
    assert isinstance(scene.source, ArraySource)
    return replace(scene, source=replace(scene.source, fetched=dict(zip(windows, fetched, strict=False))))


def _surveyed(scene: Scene, workers: int | None) -> Scene:
    return scene.survey(workers)[0]


def _vote(scene: Scene, windows: list[Window], workers: int | None, fetched: list[list[np.ndarray]]) -> Vote | None:
    scene, sample = _with_fetched(scene, windows, fetched).survey(workers)
    return (scene.radiometry.level, scene.radiometry.level_certain) if sample else None


def _winner(votes: list[Vote | None]) -> Vote | None:
    """One level for the cube: haze can make a date look like the top of the atmosphere, but never the reverse."""
    counts = Counter(vote for vote in votes if vote and vote[0] in ("toa", "sr"))
    return max(counts, key=lambda vote: (vote[1], counts[vote], vote[0]), default=None)


def _fit(
    method: Method,
    how: MethodOptions,
    scene: Scene,
    windows: list[Window],
    workers: int | None,
    fetched: list[list[np.ndarray]],
    level: Vote | None,
    guides: list[Scene],
) -> Fitted:
    surveyed, sample = _with_fetched(scene, windows, fetched).survey(workers)
    radiometry = surveyed.radiometry
    if level and radiometry.is_reflectance and not radiometry.level_certain:
        radiometry = replace(radiometry, level=level[0], level_certain=level[1])
    scene = replace(scene, settled=radiometry if sample else replace(radiometry, advice=()))
    return Fitted.of(scene, sample, method, how, [like(guide, scene) for guide in guides if sample])


def _announce(dates: list[Fitted]) -> None:
    """An array has no report to carry the advice. Advice for only some of the dates names them."""
    concerned = defaultdict(list)
    for number, fitted in enumerate(dates):
        for advice in set(fitted.scene.radiometry.advice) - {LEVEL_ADVICE}:
            concerned[advice].append(f"{fitted.scene.time:%Y-%m-%d}" if fitted.scene.time else f"date {number}")
    for advice, names in concerned.items():
        more = f" and {len(names) - MAX_NAMED_DATES} more" * (len(names) > MAX_NAMED_DATES)
        which = f"{', '.join(names[:MAX_NAMED_DATES])}{more}: " * (len(names) < len(dates))
        warnings.warn(which + for_caller(advice), stacklevel=2)


def _tile(
    as_layers: bool,
    device: str,
    leading: int,
    core: Window,
    padded: Window,
    fitted: Fitted,
    fetched: list[list[np.ndarray]],
    _ready: None,
) -> np.ndarray:
    fitted = replace(fitted, scene=_with_fetched(fitted.scene, [padded], fetched))
    (values,) = run_tile(fitted, [layers if as_layers else fitted.stored], device, core)
    return values[(None,) * leading]
