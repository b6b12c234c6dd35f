"""The two passes over the dates of a cube: at once for NumPy, as a dask graph for lazy arrays."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.graph_manipulation import bind

from rsdehaze.arrays.opening import announce, scene_behind
from rsdehaze.arrays.source import ArraySource, header_with_mask, planes_of
from rsdehaze.io.cube import Cube
from rsdehaze.ops.device import device_queue
from rsdehaze.options import Level, Options
from rsdehaze.pipeline.layers import layer_names, layers
from rsdehaze.pipeline.plan import Choice, Plan
from rsdehaze.pipeline.tile_size import default_tile_size
from rsdehaze.scene.sample import sample_windows
from rsdehaze.scene.scene import Scene
from tiling.grid import Tile, Window, tiles
from tiling.lazy import call, fetch_windows, from_tiles, map_tiles
from tiling.schedule import stream

Verdict = tuple[Level, bool]
"""A level, and whether it is certain."""
# What the pixels of a date can suggest when nothing states the level.
OPEN_VERDICTS: tuple[Verdict, ...] = (("sr", True), ("sr", False), ("toa", False))
# The graph is built before the survey says how far a method reaches. It supplies these halos, and a tile that
# needs more computes its window itself.
COARSE_HALO, FINE_HALO, HALO_ALIGN = 192, 512, 32


@dataclass(frozen=True)
class _Surveyed:
    """A plan for each level that the cube may turn out to have, so that the date's sample need not be kept."""

    vote: Verdict | None
    plans: dict[Verdict, Plan]


def _survey(scene: Scene, choice: Choice, options: Options, alone: bool) -> _Surveyed:
    radiometry, sample = scene.survey(options)
    if sample:
        announce(radiometry)
    own = (radiometry.level, radiometry.level_certain)
    open_to = OPEN_VERDICTS if radiometry.is_reflectance and not own[1] and not alone else (own,)
    plans = {
        (level, certain): Plan.make(
            choice, scene.header, replace(radiometry, level=level, level_certain=certain), sample, options
        )
        for level, certain in open_to
    }
    return _Surveyed(own if sample else None, plans)


def _survey_fetched(
    survey: Callable[[Scene], _Surveyed], windows: list[Window], scene: Scene, fetched: list[np.ndarray]
) -> _Surveyed:
    return survey(_with_fetched(scene, dict(zip(windows, fetched, strict=True))))


def _settle(surveyed: Sequence[_Surveyed]) -> list[Plan]:
    """One level for the cube: haze can make a date look like the top of the atmosphere, but never the reverse."""
    votes = Counter(date.vote for date in surveyed if date.vote)
    verdict = max(votes, key=lambda vote: (vote[1], votes[vote], vote[0]), default=None)
    return [date.plans[verdict] if verdict in date.plans else next(iter(date.plans.values())) for date in surveyed]


def _tile(scene: Scene, core: Window, plan: Plan) -> np.ndarray:
    tile = plan.tile(core)
    pixels = scene.read(tile.padded)

    def work() -> np.ndarray:
        restored = plan.restore(pixels, tile)
        return layers(restored) if plan.options.layers else plan.stored(restored, pixels)

    return device_queue.run(plan.options.device, work)


def _tile_of_chunks(values: np.ndarray, tile: Tile, plan: Plan, scene: Scene) -> np.ndarray:
    return _tile(_with_fetched(scene, {tile.padded: values}), tile.core, plan)


def _over(scene: Scene, planes: Any) -> Scene:
    return replace(scene, source=ArraySource(scene.header, planes))


def _with_fetched(scene: Scene, fetched: dict[Window, np.ndarray]) -> Scene:
    assert isinstance(scene.source, ArraySource)
    return replace(scene, source=replace(scene.source, fetched=fetched))


def run_passes(cube: Cube, dated: Sequence[Options]) -> tuple[Any, Scene, Choice]:
    """(*dates, band or layer, y, x), lazy if the cube is. `dated` holds the options of each date."""
    options, header, planes = dated[0], header_with_mask(cube), planes_of(cube)
    scene = Scene.of(ArraySource(header, None), options)
    choice = Choice.make(scene.header, scene.bands, options)
    size = options.tile_size or default_tile_size(header, choice.method.coarse, options.layers)
    count, dtype = (
        (len(layer_names(scene.bands)), np.dtype("float32")) if options.layers else (len(header.bands), header.dtype)
    )
    dates, grid = list(cube.dates), tiles(header.shape, size)
    survey: Callable[..., Any] = partial(_survey, choice=choice, alone=len(dates) == 1)

    on = partial(_over, scene)

    if not isinstance(planes, da.Array):
        plans = _settle([survey(on(planes[date]), options=own) for date, own in zip(dates, dated, strict=True)])
        result = np.empty((*planes.shape[:-3], count, *header.shape), dtype)
        work = [(date, plan, tile.core) for date, plan in zip(dates, plans, strict=True) for tile in grid]

        def fill(item: tuple[tuple[int, ...], Plan, Window]) -> None:
            date, plan, core = item
            result[date][:, *core.slices] = _tile(on(planes[date]), core, plan)

        stream(fill, work, lambda *_: None, options.workers)
        return result, scene, choice

    opened = scene_behind(cube.array.data)
    if opened and (cube.valid is None or scene_behind(cube.valid.data) is opened):
        direct = replace(
            opened,
            header=replace(
                opened.header,
                nodata=scene.header.nodata,
                bands=header.bands,
                tags=header.tags,
                storage={**opened.header.storage, **header.storage},
            ),
            bands=scene.bands,
            whole=None,  # what the file's other bands showed is in the array's attributes
        )
        plan = call(lambda: _settle([survey(direct, options=options)])[0])
        return from_tiles(partial(_tile, direct), grid, count, dtype, plan), scene, choice

    windows = next(sample_windows(header))
    scenes = [call(partial(on, planes[date])) for date in dates]
    surveyed = [
        call(
            partial(_survey_fetched, partial(survey, options=own), windows),
            lazy,
            fetch_windows(planes[date], windows, sliceable=planes.name.startswith("open_rasterio")),
        )
        for date, own, lazy in zip(dates, dated, scenes, strict=True)
    ]
    settled: Any = call(_settle, surveyed)
    # Bound to the survey, the input is read again afterwards instead of being held in memory meanwhile.
    again = bind(planes, settled)
    padded = tiles(header.shape, size, COARSE_HALO if choice.method.coarse else FINE_HALO, HALO_ALIGN)
    results = [
        map_tiles(_tile_of_chunks, again[date], padded, settled[number], scenes[number], planes=count, dtype=dtype)
        for number, date in enumerate(dates)
    ]
    return da.stack(results).reshape(*planes.shape[:-3], count, *header.shape), scene, choice
