"""Decoded chunks shared between threads, so that halos and strips are not decoded again and again."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from tiling.grid import Shape, Window, split


class ChunkCache:
    """Serves any window of a (plane, row, column) raster from the `capacity` most recently used chunks."""

    def __init__(self, load: Callable[[Window], np.ndarray], shape: Shape, chunk: Shape) -> None:
        self._load, self._whole, self._chunk = load, Window.whole(shape), chunk
        self._chunks: OrderedDict[Window, Future[np.ndarray]] = OrderedDict()
        self._lock = threading.Lock()
        self._capacity = 1

    def read(self, window: Window) -> np.ndarray:
        places = list(split(window.snapped(self._chunk).intersection(self._whole), self._chunk))
        with self._lock:
            # One window's worth keeps what the next tile shares with this one; for strips, that is the tile row.
            self._capacity = max(self._capacity, len(places) + len(places) // 4 + 1)
            for place in places:
                if place in self._chunks:
                    self._chunks.move_to_end(place)
        values = None
        for place, chunk in self._fetch(places):
            if values is None:
                values = np.empty((len(chunk), *window.shape), chunk.dtype)
            common = place.intersection(window)
            values[:, *common.relative_to(window).slices] = chunk[:, *common.relative_to(place).slices]
        assert values is not None
        return values

    def _fetch(self, places: list[Window]) -> list[tuple[Window, np.ndarray]]:
        """Decode what no other thread has begun, and only then wait for the rest."""
        futures = []
        for place in places:
            with self._lock:
                mine = place not in self._chunks
                future = self._chunks.setdefault(place, Future())
                while len(self._chunks) > self._capacity:
                    self._chunks.popitem(last=False)
            futures.append(future)
            if mine:
                try:
                    future.set_result(self._load(place))
                except BaseException as error:
                    future.set_exception(error)
                    raise
        return [(place, future.result()) for place, future in zip(places, futures, strict=True)]
