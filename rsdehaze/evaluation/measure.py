"""Streaming scenes through the metrics, tile by tile, in common units and over the pixels that count."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import SourceError
from rsdehaze.evaluation.metrics import niqe
from rsdehaze.evaluation.metrics.colour import Picture
from rsdehaze.evaluation.metrics.suite import Suite
from rsdehaze.io.counterpart import Counterpart, Opener
from rsdehaze.ops.cells import floats
from rsdehaze.ops.device import choose_device, tile_settings
from rsdehaze.ops.encode import to_device
from rsdehaze.options import Options
from rsdehaze.pipeline.files import Progress
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Pixels
from tiling.grid import Tile, Window, round_up, split
from tiling.reduce import Sums
from tiling.schedule import stream


class Reading(NamedTuple):
    """Stored values (band, row, column), and two masks (row, column) that are None where they would be empty."""

    values: np.ndarray
    missing: np.ndarray | None
    blank: np.ndarray | None
    """Pure black or white in 8 bits: a collar if the other scene has it too, and otherwise clipping."""


@dataclass(frozen=True)
class Scored:
    """`stored * scales + offsets` is reflectance, 0 to 1 for a picture, or the stored value itself at level dn."""

    scene: Scene
    radiometry: Radiometry
    bands: list[int]
    meaning: BandSet
    """The bands of the first scene, for whose spectral ones `bands` stand."""
    white: float
    """The peak that this scene sets as a reference, in these units."""
    stored_alike: bool = True
    """Whether what the user said of the first scene holds for this one."""

    @classmethod
    def of(cls, scene: Scene, options: Options) -> "Scored":
        found = radiometry = scene.survey(options)[0]
        if found.level == "dn":
            radiometry = replace(found, scales=(1.0,) * len(found.scales), offsets=(0.0,) * len(found.scales))
        return cls(scene, radiometry, scene.bands.having("spectral"), scene.bands, _white(found, radiometry, scene))

    def counterpart(self, location: object, options: Options, opener: Opener | None = None) -> "Scored":
        """Another scene in this one's grid, bands and units. The caller closes it."""
        other = Counterpart.open(location, self.scene.header, self.radiometry, options, opener)
        white = _white(other.as_found, self.radiometry, self.scene)
        return Scored(other.scene, other.radiometry, other.bands, self.meaning, white, other.stored_alike)

    @property
    def encoded(self) -> bool:
        """Whether values are taken as gamma-encoded."""
        return self.radiometry.level == "display" or (
            self.radiometry.level == "dn" and self.scene.header.dtype.itemsize == 1
        )

    def scaling(self) -> np.ndarray:
        """The scales and the offsets, each (band, 1, 1)."""
        return np.array([self.radiometry.scales, self.radiometry.offsets], "float32")[:, self.bands, None, None]

    def read(self, window: Window) -> Reading:
        """A run passes doubtful values through. Here that would hide a method's clipping, so more of them count."""
        pixels = self.scene.read(window)
        values = pixels.values if self.bands == list(range(len(pixels.values))) else pixels.values[self.bands]
        if pixels.valid is None:
            return Reading(values, None, None)
        invalid, nodata = ~pixels.valid[self.bands], self.scene.header.nodata
        blank = np.logical_and.reduce(invalid)
        if values.dtype.itemsize == 1:
            return Reading(values, self._declared(pixels, values), blank)
        # An undeclared zero in only some of the bands is clipping.
        return Reading(values, blank | (invalid if nodata == 0 else invalid & (values != 0)).any(0), None)

    def _declared(self, pixels: Pixels, values: np.ndarray) -> np.ndarray:
        missing = (values == self.scene.header.nodata).any(0)
        missing |= (pixels.values[self.scene.bands.having("alpha")] == 0).any(0)
        return missing if pixels.mask is None else missing | ~pixels.mask


def _white(found: Radiometry, units: Radiometry, first: Scene) -> float:
    if units.level != "dn":
        return 1.0
    if first.header.dtype.itemsize == 1:
        return float(np.iinfo(first.header.dtype).max)
    return 1 / found.scales[found.bands.having("spectral")[0]]


def counted(*readings: Reading) -> np.ndarray | None:
    """The pixels that count in all of the readings, or None if every one does."""
    left_out = [reading.missing for reading in readings if reading.missing is not None]
    blanks = [reading.blank for reading in readings if reading.blank is not None]
    if len(blanks) == len(readings):
        left_out.append(np.logical_and.reduce(blanks))
    left_out = [where for where in left_out if where.any()]
    return ~np.logical_or.reduce(left_out) if left_out else None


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
