"""Streaming scenes through the metrics, tile by tile, in common units and over the pixels that count."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import SourceError
from rsdehaze.evaluation.metrics import niqe
from rsdehaze.evaluation.metrics.colour import Picture
from rsdehaze.evaluation.metrics.suite import Suite
from rsdehaze.ops.cells import floats
from rsdehaze.ops.device import choose_device, device_queue
from rsdehaze.ops.encode import to_device
from rsdehaze.options import ComputeOptions, Progress
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Block
from tiling.grid import Tile, Window, round_up, split
from tiling.reduce import Sums
from tiling.schedule import stream

TILE_VALUES = 2**22
# On a CPU a tile is worked in blocks of this many values, which keeps every temporary in cache.
BLOCK_VALUES, BLOCK_WIDTH = 2**18, 512
NIQE_BLOCK = 4 * niqe.PATCH

Selection = Callable[[Tile, Block, Block], np.ndarray | None]
"""Which pixels of a padded tile to score, given the result's and the reference's blocks; None for all."""


def surveyed(scene: Scene, workers: int | None) -> Scene:
    """The scene with its radiometry settled. Odd pixels count in a score, so tiles need no search for them."""
    scene = scene if scene.settled else scene.survey(workers)[0]
    return replace(scene, settled=replace(scene.radiometry, usual=()))


def in_score_units(scene: Scene, workers: int | None) -> Scene:
    """The surveyed scene in reflectance, from 0 to 1 for a picture, or in its stored values at level dn."""
    scene = surveyed(scene, workers)
    found, count = scene.radiometry, len(scene.bands.bands)
    return (
        replace(scene, settled=replace(found, scales=(1.0,) * count, offsets=(0.0,) * count))
        if found.level == "dn"
        else scene
    )


def peak_of(reference: Scene, first: Scene) -> float:
    """The peak that a reference sets, in the score units of the `first` scene."""
    if first.radiometry.level != "dn":
        return 1.0
    return float(np.iinfo(first.header.dtype).max) if first.header.dtype.itemsize == 1 else reference.radiometry.white


def counted(scenes: Sequence[Scene], blocks: Sequence[Block], with_blanks: bool = False) -> np.ndarray | None:
    """The pixels that count in all of the scenes, or None if every one does.

    A run passes doubtful values through. Here that would hide a method's clipping, so more of them count. Pure black
    or white in 8 bits is a collar only if every scene has it, and not even then `with_blanks`.
    """
    left_out, blanks = [], []
    for scene, block in zip(scenes, blocks, strict=True):
        if block.valid is None:
            continue
        values, invalid, nodata = block.values[scene.spectral], ~block.valid[scene.spectral], scene.header.nodata
        if values.dtype.itemsize == 1:
            blanks.append(invalid.all(0))
            left_out += [(values == nodata).any(0), (block.values[scene.bands.having("alpha")] == 0).any(0)]
            left_out += [] if block.mask is None else [~block.mask]
        else:  # an undeclared zero in only some of the bands is clipping
            left_out += [invalid.all(0), (invalid if nodata == 0 else invalid & (values != 0)).any(0)]
    if len(blanks) == len(blocks) and not with_blanks:
        left_out.append(np.logical_and.reduce(blanks))
    left_out = [where for where in left_out if where.any()]
    return ~np.logical_or.reduce(left_out) if left_out else None


def picture_of(scene: Scene, white: float) -> Picture:
    level = scene.radiometry.level
    encoded = level == "display" or (level == "dn" and scene.header.dtype.itemsize == 1)
    return Picture.of(scene.bands.subset(scene.spectral), white, encoded)


def images_of(scene: Scene, block: Block, device: torch.device) -> Callable[[Window], Tensor]:
    """Any part of a block in score units, whatever it holds. It crosses to the device once, in its stored type."""
    values, (scale, offset) = (
        to_device(block.values, device),
        to_device(scene.radiometry.scaling(scene.spectral), device),
    )
    return lambda part: (
        floats(values[:, *part.relative_to(block.window).slices], scene.spectral).mul_(scale).add_(offset)
    )


def valid_part(valid: np.ndarray | None, window: Window, device: torch.device) -> Tensor | None:
    part = None if valid is None else valid[window.slices]
    return None if part is None or part.all() else to_device(part, device)


def _tile_size(scene: Scene, options: ComputeOptions, step: int) -> int:
    fitting = 2 ** int(math.log2(TILE_VALUES / max(4, len(scene.header.bands))) / 2)
    return round_up(options.tile_size or fitting, step)


def _merge(totals: dict[str, Sums], parts: dict[str, Sums]) -> None:
    for name, sums in parts.items():
        totals[name] = totals.get(name, Sums()) + sums


def against_reference(
    result: Scene,
    reference: Scene,
    metrics: tuple[str, ...],
    peak: float,
    options: ComputeOptions,
    progress: Progress | None = None,
    selection: Selection | None = None,
) -> dict[str, Any]:
    """The scores over the pixels that count in both scenes, or over `selection` whatever the result holds there."""
    shape, on_cpu = result.header.shape, choose_device(options.device).type == "cpu"
    suite = Suite(metrics, result.bands.subset(result.spectral), picture_of(result, peak))
    size = _tile_size(result, options, 64)
    rows = max(32, BLOCK_VALUES // BLOCK_WIDTH // max(4, len(result.spectral)))
    block_shape = (rows, BLOCK_WIDTH) if on_cpu else (size, size)

    def tile_sums(core: Window) -> dict[str, Sums]:
        tile = Tile.around(core, shape, suite.halo)
        padded = tile.padded
        blocks = result.read(padded), reference.read(padded)
        valid = selection(tile, *blocks) if selection else counted((result, reference), blocks)

        def work(device: torch.device) -> dict[str, Sums]:
            sums: dict[str, Sums] = {}
            ours, theirs = images_of(result, blocks[0], device), images_of(reference, blocks[1], device)
            for part in (Tile.around(part, shape, suite.halo) for part in split(core, block_shape)):
                counts = valid_part(valid, part.padded.relative_to(padded), device)
                _merge(sums, suite.sums(ours(part.padded), theirs(part.padded), counts, part.inner))
            return sums

        return device_queue.run(options.device, work)

    totals: dict[str, Sums] = {}
    cores = list(split(Window.whole(shape), (size, size)))
    stream(tile_sums, cores, lambda _, sums: _merge(totals, sums), options.workers, progress)
    names = f"{result.header.name} and {reference.header.name}"
    if not totals:
        cloud = ", or lies under opaque cloud (see --keep-cloud)" if selection else ""
        raise SourceError(f"{names} share no valid pixel: each is nodata, masked or fill in one of them{cloud}")
    if not all(np.isfinite(total).all() for sums in totals.values() for total in sums.totals.values()):
        raise SourceError(f"{names} hold values too large to score; if those are fill, pass --nodata")
    return suite.scores(totals)


def niqe_patches(
    scene: Scene,
    options: ComputeOptions,
    consume: Callable[[np.ndarray, np.ndarray], None],
    progress: Progress | None = None,
) -> None:
    """Call `consume(features, sharpness)` for the patches of each block. A partial patch at the edge is left out."""
    height, width = (side // niqe.PATCH * niqe.PATCH for side in scene.header.shape)
    shape, picture = (height, width), picture_of(scene, peak_of(scene, scene))
    size = _tile_size(scene, options, niqe.PATCH)

    def tile_patches(core: Window) -> list[np.ndarray]:
        padded = Tile.around(core, shape, niqe.HALO).padded
        block = scene.read(padded)
        # Saturated specks are part of a picture. A collar is flat, and gives no features.
        valid = counted([scene], [block], with_blanks=True)

        def work(device: torch.device) -> list[np.ndarray]:
            image, found = images_of(scene, block, device), []
            for part in (Tile.around(part, shape, niqe.HALO) for part in split(core, (NIQE_BLOCK, NIQE_BLOCK))):
                counts = valid_part(valid, part.padded.relative_to(padded), device)
                found.append(niqe.patch_features(picture.grey(image(part.padded)), counts, part.inner))
            return [np.concatenate(parts) for parts in zip(*found, strict=True)]

        return device_queue.run(options.device, work)

    cores = list(split(Window.whole(shape), (size, size)))
    stream(tile_patches, cores, lambda _, patches: consume(*patches), options.workers, progress)


def naturalness(scene: Scene, options: ComputeOptions, progress: Progress | None = None) -> float | None:
    """NIQE."""
    totals = {"niqe": Sums()}
    niqe_patches(scene, options, lambda features, _: _merge(totals, {"niqe": niqe.feature_sums(features)}), progress)
    return niqe.niqe_score(totals["niqe"])
