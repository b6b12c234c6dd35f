"""A method fitted to a scene, and the tile function that every interface runs."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError
from rsdehaze.io.counterpart import Counterpart
from rsdehaze.methods.base import Method, Patch, Restorer, Survey
from rsdehaze.methods.dcp import BandwiseDarkChannel
from rsdehaze.methods.fine_pixels import smooth_by_metres
from rsdehaze.methods.haze import Haze
from rsdehaze.methods.registry import choose_method
from rsdehaze.ops.cells import CELL
from rsdehaze.ops.device import choose_device, tile_settings
from rsdehaze.ops.encode import rewrite, to_stored, towards
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import LEVEL_TAG, Radiometry
from rsdehaze.scene.validity import Pixels
from rsdehaze.version import __version__
from tiling.grid import Tile, Window


@dataclass(frozen=True)
class Restored:
    """A tile's result. `patch` and `haze` cover the padded window; `values` the core."""

    tile: Tile
    patch: Patch
    values: Tensor
    haze: Haze | None


@dataclass(frozen=True)
class Choice:
    """The method for a scene, checked against everything that needs no pixels."""

    name: str
    method: Method

    @classmethod
    def make(cls, header: Header, bands: BandSet, options: Options) -> "Choice":
        name, method = choose_method(options, bands)
        with tile_settings:
            method.check(header, bands, options)
        if (options.layers or options.polygons) and not method.coarse:
            raise MethodError(f"{name} estimates no haze layers or polygons; use physnet or dcp")
        return cls(name, method)

    def provenance(self, options: Options, weights: str | None = None, level: str | None = None) -> dict[str, str]:
        tags = {
            "RSDEHAZE_VERSION": __version__,
            "RSDEHAZE_METHOD": self.name,
            "RSDEHAZE_PARAMETERS": json.dumps({**asdict(self.method), "strength": options.strength}),
            "RSDEHAZE_WEIGHTS": weights,
            LEVEL_TAG: level,
        }
        return {name: value for name, value in tags.items() if value}


@dataclass(frozen=True)
class Plan:
    """Everything scene-wide. `judge` maps the haze for the report when the method itself does not."""

    choice: Choice
    header: Header
    radiometry: Radiometry
    options: Options
    restorer: Restorer
    judge: Restorer | None = None
    guide: Counterpart | None = None

    @classmethod
    def make(
        cls, choice: Choice, header: Header, radiometry: Radiometry, sample: list[Pixels], options: Options
    ) -> "Plan":
        if not sample:
            return cls(choice, header, radiometry, options, Restorer(Patch.image))
        guide = None if options.guide is None else Counterpart.open(options.guide, header, radiometry, options)
        with tile_settings, torch.inference_mode():
            survey = Survey(
                header, radiometry, [Patch.of(pixels, radiometry, guide=guide) for pixels in sample], options
            )
            restorer = choice.method.prepare(survey)
            if choice.method.coarse:
                return cls(choice, header, radiometry, options, smooth_by_metres(restorer, survey), None, guide)
            return cls(choice, header, radiometry, options, restorer, BandwiseDarkChannel().prepare(survey), guide)

    def tile(self, core: Window) -> Tile:
        halo = max(self.restorer.halo, self.judge.halo if self.judge else 0)
        return Tile.around(core, self.header.shape, halo, int(np.lcm(self.restorer.align, CELL)))

    def describe(self) -> dict[str, Any]:
        return {
            "method": self.choice.name,
            "requested_method": self.options.method,
            "radiometric": self.choice.method.radiometric,
            "parameters": asdict(self.choice.method),
            "strength": self.options.strength,
            "weights": self.restorer.facts.get("weights"),
        }

    def provenance(self) -> dict[str, str]:
        """The tags of an output, which takes on the level of its guide."""
        taken = (
            self.guide.as_found
            if self.guide and self.guide.as_found.level != self.radiometry.level
            else self.radiometry
        )
        level = taken.level if taken.level_certain and self.choice.method.radiometric else None
        return self.choice.provenance(self.options, self.restorer.facts.get("weights"), level)

    def restore(self, pixels: Pixels, tile: Tile) -> Restored:
        """Call through `device_queue`."""
        patch = Patch.of(pixels, self.radiometry, choose_device(self.options.device), self.guide)
        strength, haze = self.options.strength, None
        correct: Callable[[Tensor, Window], Tensor] = _unchanged
        if pixels.valid is None or pixels.valid.any():
            result = self.restorer.function(patch)
            if isinstance(result, Haze):
                haze = result
                correct = (haze if strength == 1 else haze.scaled(strength)).inversion(
                    *patch.scaling(), patch.tensor(self.radiometry.black)
                )
            else:
                correct = towards(result, strength, *patch.scaling())
                judged = self.judge.function(patch) if self.judge and self.options.report else None
                haze = judged if isinstance(judged, Haze) else None
        header = self.header
        values = rewrite(patch.values, patch.valid, tile.inner, patch.spectral, correct, header.dtype, header.nodata)
        return Restored(tile, patch, values, haze)

    def stored(self, restored: Restored, pixels: Pixels) -> np.ndarray:
        return to_stored(restored.values, pixels.values[:, *restored.tile.inner.slices], self.header.nodata)


def _unchanged(stored: Tensor, _strip: Window) -> Tensor:
    return stored
