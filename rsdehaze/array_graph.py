"""The survey, the fit and the tiles of an array's dates, laid out as a dask graph."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any
from uuid import uuid4

import numpy as np

from rsdehaze.io.cube import ArraySource, Cube
from rsdehaze.io.gdal import environment
from rsdehaze.methods.base import Method
from rsdehaze.methods.fitted import Fitted, Neighbour, dates_halo
from rsdehaze.mosaics import TILE_PX, add_scene, stored
from rsdehaze.ops.device import device_queue
from rsdehaze.options import ComputeOptions, MethodOptions
from rsdehaze.run import run_tile
from rsdehaze.scene.header import default_tile_size
from rsdehaze.scene.radiometry import stated_level
from rsdehaze.scene.scene import Scene, sample_windows
from rsdehaze.series.dates import Vote, at_level, common_level, vote, warn_of_advice, why_not_comparable
from rsdehaze.series.guides import GuideCache, fit
from rsdehaze.series.mosaic import HALO as MOSAIC_HALO
from rsdehaze.series.mosaic import Composite
from rsdehaze.series.reference import Evidence
from rsdehaze.sinks import layer_names, layers
from tiling.grid import Tile, Window
from tiling.lazy import Graph, Index

# The graph supplies windows that begin at multiples of this, which the built-in methods' own alignments divide.
HALO_ALIGN = 32
Fetched = dict[Window, list[np.ndarray]]
"""Windows of a date that dask has computed for a task: the values, and any planes of validity and flags."""


class ArrayGraph:
    """Builds the graph of one call. Each pass reads the chunks anew, so that none waits in memory for a survey."""

    def __init__(
        self, cube: Cube, scenes: list[Scene], method: Method, how: MethodOptions, compute: ComputeOptions, token: str
    ) -> None:
        self._graph, self._chunked = Graph(token or uuid4().hex), cube.chunked_planes
        self._leading, self._scenes = cube.array.shape[:-3], dict(zip(cube.dates, scenes, strict=True))
        self._header, self._method, self._how, self._compute = scenes[0].header, method, how, compute

    def _padded(self, window: Window, halo: int) -> Window:
        return Tile.around(window, self._header.shape, halo, HALO_ALIGN).padded

    def _fetched(self, date: Index, windows: Sequence[Window]) -> tuple:
        """An argument that stands for these windows of a date, by window. Arrays that are read directly need none."""
        planes = [
            [self._graph.window(array, date, window) for array in self._chunked] for window in windows if self._chunked
        ]
        return partial(_by_window, windows), planes

    def _read_anew(self, after: Hashable) -> None:
        self._chunked = self._graph.after(self._chunked, after)

    def _fitted(self, guides: list[Scene]) -> tuple[dict[Index, Hashable], Hashable]:
        """Settle the level, then fit each date once. The keys of each date's fit, and of the end of them all."""
        graph, workers, scenes = self._graph, self._compute.workers, self._scenes
        guide_cache = GuideCache()
        # rioxarray reads a part of a chunk at the cost of that part, so a survey needs none of its chunks.
        sliceable = not self._chunked or self._chunked[0].name.startswith("open_rasterio")
        windows = [] if sliceable else next(sample_windows(self._header))
        surveyed = [graph.add("guide", partial(guide_cache.surveyed, guide, workers)) for guide in guides]
        level_unknown = len(scenes) > 1 and not all(
            stated_level(one.header, one.bands, one.options)[0] for one in scenes.values()
        )
        votes = [
            graph.add("vote", partial(_vote, one, workers), self._fetched(date, windows))
            for date, one in scenes.items()
            if level_unknown
        ]
        level = graph.add("level", common_level, votes)
        if level_unknown and windows:
            self._read_anew(level)
        task = partial(_fit, self._method, self._how, guide_cache, workers)
        fitted = {
            date: graph.add("fit", partial(task, scene), self._fetched(date, windows), level, surveyed)
            for date, scene in scenes.items()
        }
        ready = graph.add("advice", _warn_of_advice, list(fitted.values()))
        self._read_anew(ready)
        return fitted, ready

    def restored(self, guides: list[Scene], neighbours: dict[Index, list[tuple[Index, float]]], as_layers: bool) -> Any:
        """The values or layers. A tile that needs more than the method's declared halo computes its window itself."""
        graph, header, device, how = self._graph, self._header, self._compute.device, self._how
        fitted, ready = self._fitted(guides)
        with_dates = any(neighbours.values()) or bool(guides and self._method.uses_dates(how))
        halo = self._method.max_halo + dates_halo(how) * with_dates

        @cache
        def evidence(date: Index, window: Window) -> Hashable:
            fetched = self._fetched(date, [self._padded(window, self._method.max_halo)])
            return graph.add("evidence", partial(_evidence, device, window), fitted[date], fetched, ready)

        def task(date: Index, core: Window) -> tuple:
            padded, days = self._padded(core, halo), [days for _, days in neighbours[date]]
            others = [
                [fitted[other], evidence(other, padded), self._fetched(other, [core] * how.fill)]
                for other, _ in neighbours[date]
            ]
            return (
                partial(_tile, as_layers, device, len(date), core, days),
                fitted[date],
                self._fetched(date, [padded]),
                others,
                ready,
            )

        size = self._compute.tile_size or default_tile_size(header, self._method.coarse, as_layers or how.fill)
        count = len(layer_names(next(iter(self._scenes.values())).bands)) if as_layers else len(header.bands)
        shape, dtype = (*self._leading, count, *header.shape), "float32" if as_layers else header.dtype
        return graph.array("dehaze", task, shape, (size, size), dtype)

    def composed(self) -> Any:
        """A composite's spectral bands, then each pixel's date and class. A chain of tasks adds one date at a time."""
        (fitted, ready), count = self._fitted([]), len(next(iter(self._scenes.values())).spectral)
        first = next(iter(fitted.values()))

        def task(_: Index, core: Window) -> tuple:
            window, best = self._padded(core, MOSAIC_HALO), ready
            for number, date in enumerate(fitted, 1):
                step = partial(_add_date, self._compute.device, number, window)
                fetched = self._fetched(date, [self._padded(window, self._method.max_halo)])
                best = self._graph.add("add", step, best, first, fitted[date], fetched)
            return partial(_composite_tile, core), best, first

        size, dtype = self._compute.tile_size or TILE_PX, np.result_type(self._header.dtype, "float32")
        return self._graph.array("composite", task, (count + 2, *self._header.shape), (size, size), dtype)


def _add_date(
    device: str, number: int, window: Window, best: Composite | None, first: Fitted, fitted: Fitted, fetched: Fetched
) -> Composite:
    best = best or Composite.empty(window, len(first.scene.spectral))
    return add_scene(device, number, best, first, _fitted_with(fitted, fetched))


def _composite_tile(core: Window, best: Composite, first: Fitted) -> np.ndarray:
    (image, origin), header = best.finished(core), first.scene.header
    nodata = np.nan if header.nodata is None and header.dtype.kind == "f" else header.nodata
    return np.concatenate([stored(image, first.scene, nodata), origin], dtype=np.result_type(header.dtype, "float32"))


def _by_window(windows: Sequence[Window], planes: list[list[np.ndarray]]) -> Fetched:
    return dict(zip(windows, planes, strict=False))


def _scene_with(scene: Scene, fetched: Fetched) -> Scene:
    assert isinstance(scene.source, ArraySource)
    return replace(scene, source=replace(scene.source, fetched=fetched))


def _fitted_with(fitted: Fitted, fetched: Fetched) -> Fitted:
    """A fitted date that reads from the windows that dask has computed for this task."""
    return replace(fitted, scene=_scene_with(fitted.scene, fetched))


def _vote(scene: Scene, workers: int | None, fetched: Fetched) -> Vote | None:
    return vote(_scene_with(scene, fetched).survey(workers)[0])


def _fit(
    method: Method,
    how: MethodOptions,
    guide_cache: GuideCache,
    workers: int | None,
    scene: Scene,
    fetched: Fetched,
    level: Vote | None,
    guides: list[Scene],
) -> Fitted:
    surveyed, sample = _scene_with(scene, fetched).survey(workers)
    return fit(
        at_level(replace(scene, settled=surveyed.radiometry), level), sample, guides, method, how, guide_cache, workers
    )


def _evidence(device: str, window: Window, fitted: Fitted, fetched: Fetched, _ready: None) -> Evidence | None:
    return device_queue.run(device, partial(_fitted_with(fitted, fetched).evidence, window))


def _warn_of_advice(dates: list[Fitted]) -> None:
    warn_of_advice([fitted.scene for fitted in dates])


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
        Neighbour(_fitted_with(other, pixels), distance, partial(_known, evidence))
        for distance, (other, evidence, pixels) in zip(days, others, strict=True)
        if not why_not_comparable(fitted.scene, other.scene)
    ]
    fitted = replace(_fitted_with(fitted, fetched), neighbours=[*fitted.neighbours, *neighbours])
    with environment():  # or the chunks that rioxarray reads would fill GDAL's cache, a twentieth of all memory
        (values,) = run_tile(fitted, [layers if as_layers else fitted.stored], device, core)
    return values[(None,) * leading]


def _known(evidence: Evidence | None, *_: object) -> Evidence | None:
    return evidence
