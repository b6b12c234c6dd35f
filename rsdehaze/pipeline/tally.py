"""What the report needs from each tile, gathered while the tile is at hand."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.methods.haze import CLEAR, CORRECTED, TOO_THICK
from rsdehaze.metrics.spectral import spectral_scores, spectral_sums
from rsdehaze.ops.cells import CELL, floats, strips
from rsdehaze.ops.encode import to_device
from rsdehaze.pipeline.plan import Restored
from rsdehaze.report.preview import Preview
from rsdehaze.scene.counterpart import Counterpart
from rsdehaze.scene.radiometry import Radiometry
from tiling.grid import Window
from tiling.reduce import Sums

# Change is measured on every pixel of a scene up to this size, and on a lattice of about as many beyond it.
CHANGE_PIXELS = 2**21
HAZE_FREE_AMOUNT = 0.05


def lattice_step(region: Window, pixels: int) -> int:
    """Odd, so that the lattice meets every position within a cell."""
    return math.ceil(math.sqrt(region.area / pixels)) | 1


@dataclass
class Tally:
    sums: dict[str, Sums] = field(default_factory=dict)

    def add(self, name: str, sums: Sums) -> None:
        self.sums[name] = self[name] + sums

    def merge(self, other: "Tally") -> None:
        for name, sums in other.sums.items():
            self.add(name, sums)

    def __getitem__(self, name: str) -> Sums:
        return self.sums.get(name, Sums())

    def haze(self) -> dict[str, float | None]:
        sums = self["haze"]
        valid = float(sums["valid"])
        names = ("mean_amount", "clear_fraction", "corrected_fraction", "opaque_cloud_fraction")
        return {name: float(sums[name]) / valid if valid else None for name in names}

    def metrics(self, radiometry: Radiometry, region: Window, with_reference: bool) -> dict[str, Any]:
        names = [radiometry.bands.bands[index].name for index in radiometry.bands.having("spectral")]
        change = {part: spectral_scores(self[part], names) for part in ("scene", "haze_free")}
        metrics = {"kind": "change", "change": {**change, "pixel_step": lattice_step(region, CHANGE_PIXELS)}}
        if with_reference:
            metrics |= {
                "kind": "quality",
                "quality": {part: spectral_scores(self[part], names) for part in ("before", "after")},
            }
        return metrics


@dataclass(frozen=True)
class _View:
    """Every `step`-th pixel of a window of a tile's core, before and after, in working units."""

    before: Tensor
    after: Tensor
    valid: Tensor | None
    picks: tuple[slice, slice]
    """Where the pixels lie in the padded window."""

    @classmethod
    def of(cls, restored: Restored, window: Window, region: Window, step: int = 1) -> "_View":
        patch, tile = restored.patch, restored.tile
        first = window._replace(
            top=window.top + (region.top - window.top) % step, left=window.left + (region.left - window.left) % step
        )
        padded, core = (_strided(first.relative_to(outer), step) for outer in (tile.padded, tile.core))
        scale, offset = patch.scaling()
        before, after = (
            floats(values, patch.spectral).mul_(scale).add_(offset)
            for values in (patch.values[:, *padded], restored.values[:, *core])
        )
        return cls(
            before, after, None if patch.valid is None else patch.valid[:, *padded][patch.spectral].all(0), padded
        )

    def nearest(self, cells: Tensor) -> Tensor:
        """A coarse (cell row, cell column) field at these pixels."""
        rows, columns = (
            torch.arange(pick.start, max(pick.start, pick.stop), pick.step, device=cells.device) // CELL
            for pick in self.picks
        )
        return cells[rows][:, columns]


def _strided(window: Window, step: int) -> tuple[slice, slice]:
    return slice(window.top, window.bottom, step), slice(window.left, window.right, step)


def _both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first & second


def tally(restored: Restored, region: Window, reference: Counterpart | None) -> Tally:
    result, haze, core = Tally(), restored.haze, restored.tile.core
    bands, device = len(restored.patch.spectral), restored.values.device
    step = lattice_step(region, CHANGE_PIXELS)
    amount, classes = (haze.amount[0], haze.classes[0]) if haze else (None, None)
    for strip in strips(max(1, 2 * bands // step**2), core, device):
        view = _View.of(restored, strip, region, step)
        result.add("scene", spectral_sums(view.after, view.before, view.valid))
        if amount is not None and classes is not None:
            local, kind = view.nearest(amount), view.nearest(classes)
            valid = torch.ones_like(kind, dtype=torch.bool) if view.valid is None else view.valid
            result.add(
                "haze_free",
                spectral_sums(view.after, view.before, valid & (local < HAZE_FREE_AMOUNT) & (kind != TOO_THICK)),
            )
            result.add("haze", _haze_sums(local, kind, valid))
    if reference:
        truth, known = (None if part is None else to_device(part, device) for part in reference.read(core))
        assert truth is not None
        for strip in strips(2 * bands, core, device):
            view, inside = _View.of(restored, strip, region), strip.relative_to(core).slices
            shared = _both(view.valid, None if known is None else known[inside])
            result.add("before", spectral_sums(view.before, truth[:, *inside], shared))
            result.add("after", spectral_sums(view.after, truth[:, *inside], shared))
    return result


def _haze_sums(amount: Tensor, classes: Tensor, valid: Tensor) -> Sums:
    clear, corrected, opaque = (int(((classes == kind) & valid).sum()) for kind in (CLEAR, CORRECTED, TOO_THICK))
    return Sums.of(
        valid=clear + corrected + opaque,
        mean_amount=float((amount * valid).sum()),
        clear_fraction=clear,
        corrected_fraction=corrected,
        opaque_cloud_fraction=opaque,
    )


def preview(restored: Restored, window: Window, region: Window, step: int) -> Preview:
    """Every `step`-th pixel of `window`, which lies within the tile's core."""
    view, haze = _View.of(restored, window, region, step), restored.haze
    blank = torch.full_like(view.before[0], torch.nan)
    fields = (None, None, None) if haze is None else (haze.amount, haze.uncertainty, haze.classes)
    maps = torch.stack([blank if cells is None else view.nearest(cells[0]).float() for cells in fields])
    planes = (view.before, view.after, maps)
    before, after, (amount, uncertainty, classes) = (
        (part if view.valid is None else part.masked_fill(~view.valid, torch.nan)).cpu().numpy() for part in planes
    )
    return Preview(before, after, amount, uncertainty, classes)


def preview_place(window: Window, region: Window, step: int) -> tuple[slice, slice]:
    """Where `preview`'s pixels lie in the preview of the whole region."""
    top, left, bottom, right = (int(np.ceil(edge / step)) for edge in window.relative_to(region))
    return slice(top, bottom), slice(left, right)
