"""Keeping decoded blocks for the next tile: in memory, and those that are slow to decode also on disk."""

import atexit
import math
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from typing import IO

import numpy as np

from tiling.grid import Shape, Window, split

# Holds all bands of a Sentinel-2 product.
SPILL_BYTES = 2**31


class ChunkCache:
    """Serves any window of a (plane, row, column) raster from the most recently used chunks."""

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

    def clear(self) -> None:
        with self._lock:
            self._chunks.clear()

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


class Spill:
    """A nameless temporary file of bounded size, in which new chunks overwrite the oldest."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._written, self._lock = capacity, 0, threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        atexit.register(file.close)
        return file

    def keeping(self, load: Callable[[Window], np.ndarray]) -> Callable[[Window], np.ndarray]:
        """`load`, called only for the windows that are not in the file."""
        kept: dict[Window, tuple[int, tuple[int, ...], np.dtype]] = {}

        def load_once(window: Window) -> np.ndarray:
            if window in kept and (values := self._read(*kept[window])) is not None:
                return values
            values = load(window)
            with suppress(OSError):  # without room on the disk, it is decoded again
                kept[window] = self._write(values), values.shape, values.dtype
            return values

        return load_once

    def _write(self, values: np.ndarray) -> int:
        """Where it starts, counted over all turns through the file."""
        with self._lock:
            if self._written % self._capacity + values.nbytes > self._capacity:
                self._written += -self._written % self._capacity
            start, self._written = self._written, self._written + values.nbytes
            self._file.seek(start % self._capacity)
            values.tofile(self._file)
            return start

    def _read(self, start: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
        with self._lock:
            if self._written - start > self._capacity:
                return None
            self._file.seek(start % self._capacity)
            return np.fromfile(self._file, dtype, math.prod(shape)).reshape(shape)


spill = Spill(SPILL_BYTES)
