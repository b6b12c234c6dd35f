"""Tiles over dask arrays whose last two axes are rows and columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.graph_manipulation import bind
from dask.highlevelgraph import HighLevelGraph

from tiling.grid import Shape, Window, split

Index = tuple[int, ...]
"""A position along the first axes of an array."""
Read = Callable[[Index, Window], np.ndarray]


@dataclass(frozen=True)
class _Reader:
    read: Read

    def __call__(self, index: Index, window: Window) -> np.ndarray:
        return self.read(index, window)


# By the name of a dask array, for as long as its tasks exist.
_readers: WeakValueDictionary[str, _Reader] = WeakValueDictionary()


class Graph:
    """Builds a dask graph task by task. The same `token` gives the same names."""

    def __init__(self, token: str) -> None:
        self._token, self._count = token, 0
        self._tasks: dict[Any, Any] = {}
        self._needs: dict[Hashable, Any] = {}

    def add(self, label: str, function: Callable[..., Any], *arguments: Any) -> Hashable:
        """The key of `function(*arguments)`. Arguments are keys, results of `window`, or lists of those.

        Whatever `function` holds is hidden from dask, other dask arrays too.
        """
        self._count += 1
        self._tasks[key := (f"{label}-{self._token}", self._count)] = (function, *arguments)
        return key

    def window(self, array: da.Array, index: Index, window: Window) -> tuple:
        """An argument that stands for `array[*index, ..., window]`, and depends only on the chunks that it touches."""
        self._needs[array.name] = array
        whole = [(0, length) for length in array.shape[len(index) : -2]]
        spans = [*((place, place + 1) for place in index), *whole, *window.ranges]
        keys, places = [], []
        for pieces in product(*map(_touched, array.chunks, spans, strict=True)):
            keys.append((array.name, *(number for number, _, _ in pieces)))
            places.append(tuple(zip(*(slices for _, *slices in pieces), strict=True)))
        shape = [stop - start for start, stop in spans]
        return partial(_joined, shape, places, len(index)), keys

    def after(self, arrays: Sequence[da.Array], key: Hashable) -> list[da.Array]:
        """The arrays, computed anew once `key` is done, so that their chunks need not stay in memory meanwhile."""
        name = f"stage-{self._count}-{self._token}"
        self._needs[name] = done = Delayed(key, self._layer(name), layer=name)
        return [bind(array, done, seed=name) for array in arrays]

    def array(
        self, label: str, task: Callable[[Index, Window], tuple], shape: Sequence[int], size: Shape, dtype: Any
    ) -> da.Array:
        """A lazy (..., plane, row, column) array, whose chunk for each index and tile is `task(index, core)`."""
        name, leading, planes = f"{label}-{self._token}", shape[:-3], shape[-3:-2]
        cores = list(split(Window.whole((shape[-2], shape[-1])), size))
        for index, core in product(np.ndindex(*leading), cores):
            self._tasks[name, *index, *[0] * len(planes), core.top // size[0], core.left // size[1]] = task(index, core)
        chunks = da.core.normalize_chunks((*[1] * len(leading), *planes, *size), tuple(shape))
        return da.Array(self._layer(name), name, chunks, meta=np.empty((0,) * len(shape), dtype))

    def _layer(self, name: str) -> HighLevelGraph:
        tasks, self._tasks = self._tasks, {}
        return HighLevelGraph.from_collections(name, tasks, list(self._needs.values()))


def from_windows(read: Read, label: str, token: str, shape: Sequence[int], size: Shape, dtype: Any) -> da.Array:
    """A lazy (..., plane, row, column) array of `read(index, window)`, which `direct_reader` gives back."""
    reader = _Reader(read)
    array = Graph(token).array(label, lambda *place: (partial(_chunk, reader, *place),), shape, size, dtype)
    _readers[array.name] = reader
    return array


def direct_reader(array: Any) -> Read | None:
    """A way to read any window of the array at the cost of that window alone, if there is one."""
    return _readers.get(array.name) if isinstance(array, da.Array) else partial(sliced, array)


def sliced(array: Any, index: Index, window: Window) -> np.ndarray:
    """`array[*index, ..., window]`, computed on this thread if it is lazy."""
    part = array[*index, ..., *window.slices]
    return part.compute(scheduler="synchronous") if isinstance(part, da.Array) else part


def _chunk(reader: _Reader, index: Index, window: Window) -> np.ndarray:
    return reader(index, window)[(None,) * len(index)]


def _touched(sizes: Sequence[int], span: Shape) -> list[tuple[int, slice, slice]]:
    """Each chunk that meets the span: its number, and their common part within the chunk and within the span."""
    start, stop = span
    return [
        (number, slice(max(start, begin) - begin, stop - begin), slice(max(start, begin) - start, end - start))
        for number, (begin, end) in enumerate(pairwise(np.cumsum((0, *sizes)).tolist()))
        if begin < stop and end > start
    ]


def _joined(shape: list[int], places: list[tuple], dropped: int, chunks: list[np.ndarray]) -> np.ndarray:
    values = np.empty(shape, chunks[0].dtype)
    for (source, target), chunk in zip(places, chunks, strict=True):
        values[target] = chunk[source]
    return values[(0,) * dropped]
