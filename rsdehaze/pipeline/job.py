"""The work on one tile of a scene on disk: read, restore, and gather what the outputs and the report need."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rsdehaze.ops.device import tile_settings
from rsdehaze.ops.encode import to_device
from rsdehaze.options import Options
from rsdehaze.pipeline import tally
from rsdehaze.pipeline.layers import layers
from rsdehaze.pipeline.plan import Choice, Plan, Restored
from rsdehaze.report.preview import Preview, preview_step
from rsdehaze.scene.counterpart import Counterpart
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.source import Scene
from rsdehaze.scene.validity import Pixels
from tiling.grid import Window

if TYPE_CHECKING:
    from rsdehaze.scene.area import Area

Block = tuple[np.ndarray, np.ndarray | None]
"""Values, and the mask if their file has one."""


@dataclass(frozen=True)
class TileOutput:
    rasters: dict[str, Block]
    """By file ending; the main output's is empty."""
    outlines: list[Any] = field(default_factory=list)
    tally: "tally.Tally | None" = None
    preview: Preview | None = None


@dataclass(frozen=True)
class Job:
    """Pickles, so that it can run on a cluster."""

    scene: Scene
    plan: Plan
    area: "Area | None"
    reference: Counterpart | None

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
        return cls(scene, Plan.make(choice, scene.header, radiometry, sample, options), area, reference)

    @property
    def region(self) -> Window:
        return self.area.window if self.area else Window.whole(self.scene.header.shape)

    @property
    def preview_step(self) -> int:
        return preview_step(self.region.shape, len(self.scene.bands.having("spectral")))

    def cropped(self, header: Header) -> Header:
        return self.area.cropped(header) if self.area else header

    def __call__(self, core: Window) -> TileOutput:
        options, tile, header = self.plan.options, self.plan.tile(core), self.scene.header
        inside = self.area.inside(core) if self.area else None
        if self.area and not self.area.touches(core):
            return self._outside(core)
        pixels = self.scene.read(tile.padded)
        rasters = {
            ending: self._clipped(source.read(core), inside, source.header)
            for ending, source in self.scene.extras.items()
        }
        with tile_settings, torch.inference_mode():
            restored = self.plan.restore(pixels, tile)
            mask = None if pixels.mask is None else pixels.mask[tile.inner.slices]
            rasters[""] = self._clipped((self.plan.stored(restored, pixels), mask), inside, header)
            restored = restored if inside is None else _only(restored, inside)
            if options.layers:
                rasters[".layers.tif"] = layers(restored), None
            outlines = []
            if options.polygons:
                from rsdehaze.pipeline import polygons

                outlines = polygons.outlines(restored)
            measured = options.report or self.reference is not None
            return TileOutput(
                rasters,
                outlines,
                tally.tally(restored, self.region, self.reference) if measured else None,
                tally.preview(restored, core, self.region, self.preview_step) if options.report else None,
            )

    def _outside(self, core: Window) -> TileOutput:
        """Blocks that are never written are filled by GDAL; a mask has to be written to exist."""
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
