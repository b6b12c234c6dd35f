"""Tiles over dask arrays whose last two axes are rows and columns."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed, delayed
from dask.highlevelgraph import HighLevelGraph

from tiling.grid import Tile, Window
from tiling.reduce import Sums


def map_windows(
    function: Callable[..., Any], array: da.Array, windows: Sequence[Window], *shared: Delayed
) -> list[Delayed]:
    """`function(values, window, *shared)` for each window, depending only on the chunks that it touches."""
    name = f"window-{uuid4().hex}"
    layer = {(name, index): _task(function, array, window, shared) for index, window in enumerate(windows)}
    graph = _graph(name, layer, array, *shared)
    return [Delayed(key, graph, layer=name) for key in layer]


def fetch_windows(array: da.Array, windows: Sequence[Window], sliceable: bool) -> list[Delayed]:
    """The values of each window. A `sliceable` array comes straight from a store that reads part of a chunk cheaply."""
    if not sliceable:
        return map_windows(_values, array, windows)
    # Optimised alone, a slice is fused with the read.
    parts = (dask.optimize(array[:, *window.slices])[0] for window in windows)
    return [map_windows(_values, part, [Window.whole(part.shape[-2:])])[0] for part in parts]


def _values(values: np.ndarray, _window: Window) -> np.ndarray:
    return values


def map_tiles(
    function: Callable[..., np.ndarray],
    array: da.Array,
    grid: Sequence[Tile],
    *shared: Delayed,
    planes: int | None = None,
    dtype: np.typing.DTypeLike | None = None,
) -> da.Array:
    """A lazy (plane, row, column) array with one chunk per tile of `grid`.

    `function(values, tile, *shared)` gets the padded window and returns the core.
    """
    tasks = [_task(partial(_on_tile, function, tile), array, tile.padded, shared) for tile in grid]
    return _tiled(tasks, grid, planes or array.shape[0], dtype or array.dtype, array, *shared)


def from_tiles(
    function: Callable[..., np.ndarray], grid: Sequence[Tile], planes: int, dtype: np.typing.DTypeLike, *shared: Delayed
) -> da.Array:
    """As `map_tiles`, for a `function(core, *shared)` that finds its own input."""
    tasks = [(partial(function, tile.core), *(item.key for item in shared)) for tile in grid]
    return _tiled(tasks, grid, planes, dtype, *shared)


def call(function: Callable[..., Any], *arguments: Any) -> Delayed:
    """`function(*arguments)`, lazily. Whatever `function` holds is hidden from dask, other dask arrays too."""
    return delayed(function, name=f"call-{uuid4().hex}", traverse=False)(*arguments)


def _tiled(tasks: list[tuple], grid: Sequence[Tile], planes: int, dtype: np.typing.DTypeLike, *needs: Any) -> da.Array:
    name = f"tile-{uuid4().hex}"
    rows, columns = (sorted({tile.core.ranges[axis] for tile in grid}) for axis in (0, 1))
    layer = {(name, 0, *divmod(index, len(columns))): task for index, task in enumerate(tasks)}
    chunks = ((planes,), *(tuple(stop - start for start, stop in axis) for axis in (rows, columns)))
    return da.Array(_graph(name, layer, *needs), name, chunks, meta=np.empty((0, 0, 0), dtype))


def reduce_tiles(function: Callable[[np.ndarray, Tile], Sums], array: da.Array, grid: Sequence[Tile]) -> Delayed:
    """The lazy total of `function(values, tile)` over `grid`."""
    name = f"sums-{uuid4().hex}"
    layer: dict[Any, Any] = {
        (name, index): _task(partial(_on_tile, function, tile), array, tile.padded, ())
        for index, tile in enumerate(grid)
    }
    layer[name] = (partial(sum, start=Sums()), list(layer))
    return Delayed(name, _graph(name, layer, array))


def _graph(name: str, layer: dict[Any, Any], *dependencies: Any) -> HighLevelGraph:
    return HighLevelGraph.from_collections(name, layer, dependencies)


def _on_tile(function: Callable[..., Any], tile: Tile, values: np.ndarray, _window: Window, *shared: Any) -> Any:
    return function(values, tile, *shared)


def _task(function: Callable[..., Any], array: da.Array, window: Window, shared: Sequence[Delayed]) -> tuple:
    spans = [(0, array.shape[0]), *window.ranges]
    touched = [
        [
            (index, begin, end)
            for index, (begin, end) in enumerate(pairwise(np.cumsum((0, *sizes)).tolist()))
            if begin < stop and end > start
        ]
        for sizes, (start, stop) in zip(array.chunks, spans, strict=True)
    ]
    pieces = [(plane, row, column) for plane in touched[0] for row in touched[1] for column in touched[2]]
    keys = [(array.name, plane[0], row[0], column[0]) for plane, row, column in pieces]
    places = [(slice(*plane[1:]), Window(row[1], column[1], row[2], column[2])) for plane, row, column in pieces]
    return (partial(_assemble, function, window, places), keys, *(item.key for item in shared))


def _assemble(
    function: Callable[..., Any],
    window: Window,
    places: list[tuple[slice, Window]],
    chunks: list[np.ndarray],
    *shared: Any,
) -> Any:
    values = np.empty((places[-1][0].stop, *window.shape), chunks[0].dtype)
    for (planes, place), chunk in zip(places, chunks, strict=True):
        common = place.intersection(window)
        values[planes, *common.relative_to(window).slices] = chunk[:, *common.relative_to(place).slices]
    return function(values, window, *shared)
