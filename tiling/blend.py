"""Cross-faded overlapping patches, for functions whose reach has no bound."""

import mmap
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import product
from typing import Any

import numpy as np

from tiling.grid import Shape, Window


def faded_patches(core: Window, shape: Shape, size: int | Shape, overlap: int) -> Iterator[tuple[Window, np.ndarray]]:
    """The patches that touch `core`, each with weights over its whole window that sum to one across patches.

    Patches sit on a grid anchored to the scene, so the blend does not depend on how the scene is tiled.
    None reaches more than `size` - 1 pixels outside `core`.
    """
    sides = (size, size) if isinstance(size, int) else size
    if not 0 <= overlap < min(sides):
        raise ValueError(f"overlap must be at least 0 and under the patch size {size}, not {overlap}")
    rows, columns = (
        _fades(length, side, overlap, *span) for length, side, span in zip(shape, sides, core.ranges, strict=True)
    )
    for (top, down), (left, across) in product(rows, columns):
        yield Window(top, left, top + len(down), left + len(across)), np.outer(down, across)


def cross_fade(
    function: Callable[[Window], Any],
    core: Window,
    shape: Shape,
    size: int | Shape,
    overlap: int,
    convert: Callable[[np.ndarray], Any] = np.asarray,
) -> Any:
    """Blend `function(patch)`, an array (..., rows, columns), over `core`.

    If those arrays are not NumPy's, `convert` makes one of their kind from one that is.
    """
    blended = None
    for patch, weights in faded_patches(core, shape, size, overlap):
        weighted = function(patch) * convert(weights)
        if blended is None:
            dtype = weighted.dtype if isinstance(weighted, np.ndarray) else weights.dtype
            blended = convert(np.zeros((*weighted.shape[:-2], *core.shape), dtype))
        common = patch.intersection(core)
        blended[..., *common.relative_to(core).slices] += weighted[..., *common.relative_to(patch).slices]
    assert blended is not None
    return blended


def covered(padded: Window, shape: Shape, halo: int) -> Window:
    """The part of `padded` that lies `halo` from each of its edges but the scene's own."""
    inner = padded.grown(-halo)
    return Window(
        *(edge if edge == end else kept for edge, end, kept in zip(padded, (0, 0, *shape), inner, strict=True))
    )


class SharedPatches:
    """At most `capacity` results, shared between threads, so that a patch that straddles tiles is computed once.

    Tiles come row by row. A patch that reaches below its tile waits for the next row, so those are dropped last;
    they may take only three quarters of the room, or a wide scene would leave none for the tile next door.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._recent: dict[Window, Future[np.ndarray]] = {}
        self._waiting: dict[Window, Future[np.ndarray]] = {}

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return SharedPatches, (self._capacity,)

    def get(self, function: Callable[[Window], np.ndarray], core: Window, patch: Window) -> np.ndarray:
        """`function(patch)`, for the tile `core`."""
        with self._lock:
            known = self._recent.pop(patch, None) or self._waiting.pop(patch, None)
            result = known or Future()
            waits = patch.bottom > core.bottom and len(self._waiting) < self._capacity * 3 // 4
            (self._waiting if waits else self._recent)[patch] = result
            if len(self._recent) + len(self._waiting) > self._capacity:
                del self._recent[next(iter(self._recent))]
        if known is None:
            try:
                result.set_result(_off_heap(function(patch)))
            except BaseException as error:  # other threads may be waiting for this patch
                result.set_exception(error)
                with self._lock:
                    self._recent.pop(patch, None)
                    self._waiting.pop(patch, None)
        return result.result()


def _off_heap(array: np.ndarray) -> np.ndarray:
    """A copy in pages of its own. Left among a tile's temporaries, kept arrays pin twice their size of freed heap."""
    kept: np.ndarray = np.ndarray(array.shape, array.dtype, mmap.mmap(-1, array.nbytes))
    kept[...] = array
    return kept


def _fades(length: int, size: int, overlap: int, start: int, stop: int) -> list[tuple[int, np.ndarray]]:
    size = min(size, length)
    # The last patch moves inward, so that a function never sees a sliver.
    origins = [*range(0, length - size, max(1, size - overlap)), length - size]
    ramp = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)).clip(max=overlap + 1)
    # No patch fades at the scene's own edge, where it would give way at once to one that begins just inside.
    ramps = {origin: ramp.copy() for origin in origins}
    ramps[0][: size // 2] = ramps[length - size][size // 2 :] = ramp.max()
    total = np.zeros(length)
    for origin, own in ramps.items():
        total[origin : origin + size] += own
    return [
        (origin, (own / total[origin : origin + size]).astype("float32"))
        for origin, own in ramps.items()
        if origin < stop and origin + size > start
    ]
