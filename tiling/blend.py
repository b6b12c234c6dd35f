"""Cross-faded overlapping patches, for functions whose reach has no bound."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from tiling.grid import Shape, Window


def faded_patches(core: Window, shape: Shape, size: int, overlap: int) -> Iterator[tuple[Window, np.ndarray]]:
    """The patches that touch `core`, each with weights over its whole window that sum to one across patches.

    Patches sit on a grid anchored to the scene, so the blend does not depend on how the scene is tiled.
    None reaches more than `size` - 1 pixels outside `core`.
    """
    if not 0 <= overlap < size:
        raise ValueError(f"overlap must be at least 0 and under the patch size {size}, not {overlap}")
    rows, columns = (_fades(length, size, overlap, *span) for length, span in zip(shape, core.ranges, strict=True))
    for (top, down), (left, across) in product(rows, columns):
        yield Window(top, left, top + len(down), left + len(across)), np.outer(down, across)


def cross_fade(
    function: Callable[[Window], np.ndarray], core: Window, shape: Shape, size: int, overlap: int
) -> np.ndarray:
    """Blend `function(patch)`, an array (..., rows, columns), over `core`."""
    blended = None
    for patch, weights in faded_patches(core, shape, size, overlap):
        weighted = function(patch) * weights
        if blended is None:
            blended = np.zeros((*weighted.shape[:-2], *core.shape), weighted.dtype)
        common = patch.intersection(core)
        blended[..., *common.relative_to(core).slices] += weighted[..., *common.relative_to(patch).slices]
    assert blended is not None
    return blended


def _fades(length: int, size: int, overlap: int, start: int, stop: int) -> list[tuple[int, np.ndarray]]:
    size = min(size, length)
    # The last patch moves inward, so that a function never sees a sliver.
    origins = [*range(0, length - size, max(1, size - overlap)), length - size]
    ramp = np.minimum(np.arange(1, size + 1), np.arange(size, 0, -1)).clip(max=overlap + 1)
    total = np.zeros(length)
    for origin in origins:
        total[origin : origin + size] += ramp
    return [
        (origin, (ramp / total[origin : origin + size]).astype("float32"))
        for origin in origins
        if origin < stop and origin + size > start
    ]
