"""The work on one tile of a scene on disk: read, restore, and gather what the outputs and the report need."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rsdehaze.io.counterpart import Counterpart
from rsdehaze.ops.device import device_queue
from rsdehaze.ops.encode import to_device
from rsdehaze.options import Options
from rsdehaze.pipeline.layers import layers
from rsdehaze.pipeline.plan import Choice, Plan, Restored
from rsdehaze.report.gather import Record, Recorder
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Pixels
from tiling.grid import Tile, Window

if TYPE_CHECKING:
    from rsdehaze.io.area import Area

Block = tuple[np.ndarray, np.ndarray | None]
"""Values, and the mask if their file has one."""


@dataclass(frozen=True)
class TileOutput:
    rasters: dict[str, Block]
    """By file suffix; the main output's is empty."""
    outlines: list[Any] = field(default_factory=list)
    record: Record | None = None


@dataclass(frozen=True)
class Job:
    """Pickles, so that it can run on a cluster."""

    scene: Scene
    plan: Plan
    area: "Area | None"
    region: Window
    recorder: Recorder

    @classmethod
    def prepare(
        cls,
        scene: Scene,
        survey: Callable[[], tuple[Radiometry, list[Pixels]]],
        options: Options,
        area: "Area | None" = None,
    ) -> "Job":
        choice = Choice.make(scene.header, scene.bands, options)
        radiometry, sample = survey()
        reference = None
        if options.reference is not None:
            reference = Counterpart.open(options.reference, scene.header, radiometry, options)
            if mismatch := radiometry.level_mismatch(reference.radiometry, reference.scene.header.name):
                radiometry = replace(radiometry, advice=(*radiometry.advice, f"{mismatch}."))
        plan = Plan.make(choice, scene.header, radiometry, sample, options)
        region = area.window if area else Window.whole(scene.header.shape)
        return cls(scene, plan, area, region, Recorder.of(plan, region, reference))

    def cropped(self, header: Header) -> Header:
        return self.area.cropped(header) if self.area else header

    def __call__(self, core: Window) -> TileOutput:
        if self.area and not self.area.touches(core):
            return self._outside(core)
        tile, inside = self.plan.tile(core), self.area.inside(core) if self.area else None
        output = device_queue.run(
            self.plan.options.device, partial(self._restore, self.scene.read(tile.padded), tile, inside)
        )
        for suffix, source in self.scene.sidecars.items():
            output.rasters[suffix] = self._clipped(source.read(core), inside, source.header)
        return output

    def _restore(self, pixels: Pixels, tile: Tile, inside: np.ndarray | None) -> TileOutput:
        restored = self.plan.restore(pixels, tile)
        mask = None if pixels.mask is None else pixels.mask[tile.inner.slices]
        rasters = {"": self._clipped((self.plan.stored(restored, pixels), mask), inside, self.scene.header)}
        restored = restored if inside is None else _only(restored, inside)
        if self.plan.options.layers:
            rasters[".layers.tif"] = layers(restored), None
        outlines = []
        if self.plan.options.polygons:
            from rsdehaze.pipeline import polygons

            outlines = polygons.outlines(restored)
        return TileOutput(rasters, outlines, self.recorder(restored))

    def _outside(self, core: Window) -> TileOutput:
        """GDAL fills the side files' unwritten blocks with nodata."""
        nowhere = np.zeros(core.shape, bool)
        header = self.scene.header
        blank = np.zeros((len(header.bands), *core.shape), header.dtype)
        return TileOutput({"": self._clipped((blank, None), nowhere, header)})

    def _clipped(self, block: Block, inside: np.ndarray | None, header: Header) -> Block:
        values, mask = block
        if inside is not None:
            values = np.where(inside, values, np.array(header.nodata or 0).astype(values.dtype))
        if not self.cropped(header).has_mask:
            return values, None
        mask = np.ones(values.shape[1:], bool) if mask is None else mask
        return values, mask if inside is None else mask & inside


def _only(restored: Restored, inside: np.ndarray) -> Restored:
    """With the core's pixels outside the area marked invalid, so that layers and the report leave them out."""
    patch = restored.patch
    valid = torch.ones_like(patch.values, dtype=torch.bool) if patch.valid is None else patch.valid.clone()
    valid[:, *restored.tile.inner.slices] &= to_device(inside, valid.device)
    return replace(restored, patch=replace(patch, valid=valid))
