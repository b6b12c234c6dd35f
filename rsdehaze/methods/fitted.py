"""A method fitted to a scene, and the tile function that every interface runs."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import SourceError
from rsdehaze.methods.base import Method, Patch, Restorer, Result, Survey
from rsdehaze.methods.fine_pixels import smooth_by_metres
from rsdehaze.methods.haze import Haze
from rsdehaze.methods.radar import coverage_advice
from rsdehaze.networks.physnet import GUIDED_REACH_CELLS, REACH_CELLS
from rsdehaze.ops.cells import CELL
from rsdehaze.ops.device import tile_settings
from rsdehaze.ops.encode import Correction, fields_to, rewrite, to_device, to_stored, towards, unchanged
from rsdehaze.options import MethodOptions
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Block
from rsdehaze.series.fill import REACH_CELLS as FILL_REACH_CELLS
from rsdehaze.series.fill import Fill, FillSource, find_fill
from rsdehaze.series.reference import Evidence
from rsdehaze.version import __version__
from tiling.grid import Tile, Window

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading:
    """A tile's padded window as it was read."""

    tile: Tile
    block: Block
    patch: Patch


@dataclass(frozen=True)
class Restored:
    """A tile's result. `block`, `patch` and `haze` cover the padded window; `values` and `inside` the core."""

    tile: Tile
    block: Block
    patch: Patch
    values: Tensor
    haze: Haze | None
    inside: np.ndarray | None = None
    """The pixels within the area of interest, unless all are."""

    def only(self, inside: np.ndarray | None) -> Restored:
        """With the pixels outside an area marked invalid, so that layers and the report leave them out."""
        if inside is None:
            return self
        patch = self.patch
        valid = torch.ones_like(patch.values, dtype=torch.bool) if patch.valid is None else patch.valid.clone()
        valid[:, *self.tile.inner.slices] &= to_device(inside, valid.device)
        return replace(self, patch=replace(patch, valid=valid), inside=inside)


@dataclass(frozen=True)
class Fitted:
    """Everything that is decided once for a scene. It pickles, so that tiles can run on a cluster."""

    scene: Scene
    method: Method
    options: MethodOptions
    restorer: Restorer
    guides: Sequence[Scene] = ()
    haze_estimator: Restorer | None = None
    """Maps the haze for the report, when the method itself does not."""
    neighbours: Sequence[Neighbour] = ()

    @classmethod
    def of(
        cls,
        scene: Scene,
        sample: list[Block],
        method: Method,
        options: MethodOptions,
        guides: Sequence[Scene] = (),
        with_haze: bool = False,
    ) -> Fitted:
        """Fit `method` to a surveyed scene. `guides` are on its grid, and `with_haze` asks for a map of the haze."""
        if not sample:
            return cls(scene, method, options, Restorer(Patch.image))
        log.info("%s: fitting %s to %d windows", scene.name, method.name, len(sample))
        with tile_settings():
            patches = [Patch.of(block, scene.radiometry, guides=guides, radar=options.radar) for block in sample]
            survey, estimator = Survey(scene.header, scene.radiometry, patches, options), None
            restorer = method.prepare(survey)
            if method.coarse:
                restorer = smooth_by_metres(restorer, survey)
            elif with_haze:
                from rsdehaze.methods.dcp import BandwiseDarkChannel

                estimator = BandwiseDarkChannel().prepare(survey)
        scene = scene.with_advice(*restorer.advice, *coverage_advice(survey))
        return cls(scene, method, options, restorer, guides, estimator)

    def tile(self, core: Window) -> Tile:
        """A core with the halo that restoring it needs."""
        halo = max(self.restorer.halo, self.haze_estimator.halo if self.haze_estimator else 0)
        halo += dates_halo(self.options) if self.neighbours else 0
        return Tile.around(core, self.scene.grid.shape, halo, int(np.lcm(self.restorer.align, CELL)))

    def evidence(self, window: Window, device: torch.device, with_texture: bool = True) -> Evidence | None:
        """What this date says on its own about a window of whole cells; None if it has no valid pixel there."""
        block = self.scene.read(replace(self, neighbours=()).tile(window).padded)
        if block.valid is not None and not block.valid[self.scene.spectral].any():
            return None
        patch = fields_to(Patch.of(block, self.scene.radiometry), device)
        haze = _estimate(self.restorer, patch)
        return Evidence.of(patch, haze, window, with_texture).to("cpu") if isinstance(haze, Haze) else None

    def read(self, core: Window, blank: bool = False) -> Reading:
        """Read a core with its halo, on the host. A `blank` one is taken to have no valid pixel."""
        tile = Tile(core, core) if blank else self.tile(core)
        block = Block.blank(core, self.scene.header) if blank else self.scene.read(tile.padded)
        return Reading(tile, block, Patch.of(block, self.scene.radiometry, self.guides, self.options.radar))

    def restore(self, reading: Reading, device: torch.device) -> Restored:
        """Restore the core of a tile on a device. Call through `device_queue`."""
        header, tile, block = self.scene.header, reading.tile, reading.block
        patch = fields_to(reading.patch, device)
        is_blank = block.valid is not None and not block.valid.any()
        correct, haze = (unchanged, None) if is_blank else self._correction(patch, tile, device)
        values = rewrite(patch.values, patch.valid, tile.inner, patch.spectral, correct, header.dtype, header.nodata)
        return Restored(tile, block, patch, values, haze)

    def _correction(self, patch: Patch, tile: Tile, device: torch.device) -> tuple[Correction, Haze | None]:
        """What to do to the stored values, and the haze for the layers and the report."""
        strength = self.options.strength
        others = [(other, found) for other in self.neighbours if (found := other.evidence(tile.padded, device))]
        result = _estimate(self.restorer, replace(patch, others=[found for _, found in others]))
        if not isinstance(result, Haze):
            haze = _estimate(self.haze_estimator, patch) if self.haze_estimator else None
            assert haze is None or isinstance(haze, Haze)
            return towards(result, strength, *patch.scaling()), haze
        scaled = result if strength == 1 else result.scaled(strength)
        correct = scaled.inversion(*patch.scaling(), patch.tensor(self.scene.radiometry.black))
        if self.options.fill and (fill := self._fill(result, others, tile, device)):
            return fill.after(correct, *patch.scaling()), replace(result, filled=fill.cell_share)
        return correct, result

    def _fill(
        self, haze: Haze, others: list[tuple[Neighbour, Evidence]], tile: Tile, device: torch.device
    ) -> Fill | None:
        sources = []
        for other, evidence in others:
            scene = other.fitted.scene
            with suppress(SourceError):  # a date that lacks one of the bands cannot fill
                bands = self.scene.bands.matches_in(scene.bands, scene.name)
                read = partial(_pixels, replace(scene, spectral=bands), tile.core, device)
                sources.append(FillSource(evidence, [scene.spectral.index(band) for band in bands], read))
        return find_fill(haze, self.scene.radiometry, sources, tile.inner) if sources else None

    def stored(self, restored: Restored) -> np.ndarray:
        """The core's values in the scene's own type."""
        original = restored.block.values[:, *restored.tile.inner.slices]
        return to_stored(restored.values, original, self.scene.header.nodata)

    def describe(self) -> dict[str, Any]:
        """The method's part of the report's settings."""
        return {
            "method": self.method.name,
            "requested_method": self.options.method,
            "radiometric": self.method.radiometric,
            "parameters": asdict(self.method),
            "strength": self.options.strength,
            "weights": self.restorer.facts.get("weights"),
            "fill": self.options.fill,
            "other_dates": [other.describe() for other in self.neighbours],
            "radar": self.options.radar and self.options.radar.describe(),
        }

    def tags(self) -> dict[str, str]:
        """The tags of an output, which takes on the level of the guide that it was matched to."""
        taken = self.scene.radiometry
        if self.guides and self.guides[0].radiometry.level != taken.level:
            taken = self.guides[0].radiometry
        inherited, weights = self.scene.header.tags.get("", {}), self.restorer.facts.get("weights")
        return with_provenance(inherited, self.method, self.options, weights, taken.certain_level)


@dataclass(frozen=True)
class Neighbour:
    """Another date of a scene, fitted on its own and put on the scene's grid."""

    fitted: Fitted
    days: float
    find: Callable[[Fitted, Window, torch.device], Evidence | None] = Fitted.evidence
    """Works its evidence out, or looks it up where it was kept."""

    def evidence(self, window: Window, device: torch.device) -> Evidence | None:
        found = self.find(self.fitted, window, device)
        return found and replace(found.to(device), days=self.days)

    def describe(self) -> dict[str, Any]:
        scene = self.fitted.scene
        return {"source": scene.name, "time": scene.time and scene.time.isoformat()}


def dates_halo(options: MethodOptions) -> int:
    """How much further a tile must reach when it has other dates."""
    return CELL * (GUIDED_REACH_CELLS - REACH_CELLS + FILL_REACH_CELLS * options.fill)


def with_provenance(
    inherited: Mapping[Any, Any], method: Method, options: MethodOptions, weights: str | None, level: str | None
) -> dict[Any, Any]:
    """An input's tags or attributes, with those of this run in place of any earlier run's."""
    ours = {
        "RSDEHAZE_VERSION": __version__,
        "RSDEHAZE_METHOD": method.name,
        "RSDEHAZE_PARAMETERS": json.dumps({**asdict(method), "strength": options.strength}),
        "RSDEHAZE_WEIGHTS": weights,
        "RSDEHAZE_FILLED": options.fill and "cloud and shadow were filled from other dates",
        LEVEL_TAG: method.radiometric and level,
    }
    kept = {name: value for name, value in inherited.items() if not str(name).startswith("RSDEHAZE_")}
    return kept | {name: value for name, value in ours.items() if value}


def _estimate(restorer: Restorer, patch: Patch) -> Result:
    """The method's result. Saturated cloud is kept from methods as a blemish, so it is marked here."""
    result = restorer.function(patch)
    if isinstance(result, Haze) and (saturated := patch.saturated()) is not None:
        return result.clouded(saturated)
    return result


def _pixels(scene: Scene, window: Window, device: torch.device) -> Tensor:
    return to_device(scene.image(window), device)
