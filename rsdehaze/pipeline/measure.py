"""Streaming scenes through the metrics, tile by tile."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import SourceError
from rsdehaze.metrics import niqe
from rsdehaze.metrics.picture import Picture
from rsdehaze.metrics.suite import Suite
from rsdehaze.ops.cells import floats
from rsdehaze.ops.device import choose_device, tile_settings
from rsdehaze.ops.encode import to_device
from rsdehaze.options import Options
from rsdehaze.pipeline.files import Progress
from rsdehaze.scene.scored import Reading, Scored, counted
from tiling.grid import Tile, Window, round_up, split
from tiling.reduce import Sums
from tiling.schedule import stream

TILE_VALUES = 2**22
# On a CPU a tile is worked in blocks of this many values, which keeps every temporary in cache.
BLOCK_VALUES, BLOCK_WIDTH = 2**17, 256
NIQE_BLOCK = 4 * niqe.PATCH

Selection = Callable[[Window], np.ndarray | None]
"""Which pixels of a window to score; None for all."""


@dataclass(frozen=True)
class _Loaded:
    """A tile on the device, still in its stored type."""

    window: Window
    values: Tensor
    scaling: Tensor

    @classmethod
    def of(cls, scene: Scored, reading: Reading, window: Window, device: torch.device) -> "_Loaded":
        return cls(window, to_device(reading.values, device), to_device(scene.scaling(), device))

    def image(self, block: Window) -> Tensor:
        stored = self.values[:, *block.relative_to(self.window).slices]
        return floats(stored).mul_(self.scaling[0]).add_(self.scaling[1])

    def part(self, valid: np.ndarray | None, block: Window) -> Tensor | None:
        part = None if valid is None else valid[block.relative_to(self.window).slices]
        return None if part is None or part.all() else to_device(part, self.values.device)


def _tile_size(scene: Scored, options: Options, step: int) -> int:
    fitting = 2 ** int(math.log2(TILE_VALUES / max(4, len(scene.scene.header.bands))) / 2)
    return round_up(options.tile_size or fitting, step)


def _merge(totals: dict[str, Sums], parts: dict[str, Sums]) -> None:
    for name, sums in parts.items():
        totals[name] = totals.get(name, Sums()) + sums


def against_reference(
    result: Scored,
    reference: Scored,
    metrics: tuple[str, ...],
    peak: float,
    options: Options,
    progress: Progress | None = None,
    selection: Selection | None = None,
) -> dict[str, Any]:
    """The scores over the pixels that count in both scenes, or over `selection` whatever the result holds there."""
    shape, device = result.scene.header.shape, choose_device(options.device)
    suite = Suite(metrics, result.meaning, Picture.of(result.meaning, peak, result.encoded))
    size = _tile_size(result, options, 64)
    rows = max(32, BLOCK_VALUES // BLOCK_WIDTH // max(4, len(result.bands)))
    block_shape = (rows, BLOCK_WIDTH) if device.type == "cpu" else (size, size)

    def tile_sums(core: Window) -> dict[str, Sums]:
        padded = Tile.around(core, shape, suite.halo).padded
        readings = result.read(padded), reference.read(padded)
        valid = selection(padded) if selection else counted(*readings)
        sums: dict[str, Sums] = {}
        with tile_settings, torch.inference_mode():
            ours, theirs = (
                _Loaded.of(*side, padded, device) for side in zip((result, reference), readings, strict=True)
            )
            for block in (Tile.around(part, shape, suite.halo) for part in split(core, block_shape)):
                images = ours.image(block.padded), theirs.image(block.padded)
                _merge(sums, suite.sums(*images, ours.part(valid, block.padded), block.inner))
        return sums

    totals: dict[str, Sums] = {}
    cores = list(split(Window.whole(shape), (size, size)))
    stream(tile_sums, cores, lambda _, sums: _merge(totals, sums), options.workers, progress)
    names = f"{result.scene.header.name} and {reference.scene.header.name}"
    if not totals:
        raise SourceError(f"{names} share no valid pixel: each is nodata, masked or fill in one of them")
    if not all(np.isfinite(total).all() for sums in totals.values() for total in sums.totals.values()):
        raise SourceError(f"{names} hold values too large to score; if those are fill, pass --nodata")
    return suite.scores(totals)


def niqe_patches(
    scene: Scored, options: Options, consume: Callable[[np.ndarray, np.ndarray], None], progress: Progress | None = None
) -> None:
    """Call `consume(features, sharpness)` for the patches of each block. A partial patch at the edge is left out."""
    height, width = (side // niqe.PATCH * niqe.PATCH for side in scene.scene.header.shape)
    picture, device = Picture.of(scene.meaning, scene.white, scene.encoded), choose_device(options.device)
    size = _tile_size(scene, options, niqe.PATCH)

    def blocks(core: Window) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        padded = Tile.around(core, (height, width), niqe.HALO).padded
        reading = scene.read(padded)
        # Saturated specks are part of a picture. A collar is flat, and gives no features.
        valid, loaded = counted(reading._replace(blank=None)), _Loaded.of(scene, reading, padded, device)
        for part in split(core, (NIQE_BLOCK, NIQE_BLOCK)):
            block = Tile.around(part, (height, width), niqe.HALO)
            grey = picture.grey(loaded.image(block.padded))
            yield niqe.patch_features(grey, loaded.part(valid, block.padded), block.inner)

    def tile_patches(core: Window) -> list[np.ndarray]:
        with tile_settings, torch.inference_mode():
            return [np.concatenate(part) for part in zip(*blocks(core), strict=True)]

    cores = list(split(Window.whole((height, width)), (size, size)))
    stream(tile_patches, cores, lambda _, patches: consume(*patches), options.workers, progress)


def naturalness(scene: Scored, options: Options, progress: Progress | None = None) -> float | None:
    """NIQE."""
    totals = {"niqe": Sums()}
    niqe_patches(scene, options, lambda features, _: _merge(totals, {"niqe": niqe.feature_sums(features)}), progress)
    return niqe.niqe_score(totals["niqe"])
