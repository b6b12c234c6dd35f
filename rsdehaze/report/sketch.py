"""The pictures of a run, drawn tile by tile from a lattice of pixels that is the same for every tiling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rsdehaze.evaluation.metrics.spectral import spectral_angle
from rsdehaze.methods.fitted import Restored
from rsdehaze.ops.cells import CELL, floats
from rsdehaze.report.preview import Detail, Preview, preview_step, shown_bands
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.validity import CLOUD
from tiling.grid import Shape, Window

Picks = tuple[slice, slice]


@dataclass(frozen=True)
class Lattice:
    """Every `step`-th row and column of `region`."""

    region: Window
    step: int = 1

    @property
    def shape(self) -> Shape:
        rows, columns = self.place(self.region)
        return rows.stop, columns.stop

    def place(self, window: Window) -> Picks:
        """Where the points within `window` lie in an array of the whole lattice."""
        top, left, bottom, right = (-(-edge // self.step) for edge in window.relative_to(self.region))
        return slice(top, bottom), slice(left, right)

    def picks(self, window: Window, outer: Window) -> Picks:
        """Where the points within `window` lie in an array of the pixels of `outer`."""
        top, left, bottom, right = window.relative_to(outer)
        down, across = (self.region.top - window.top) % self.step, (self.region.left - window.left) % self.step
        return slice(min(top + down, bottom), bottom, self.step), slice(min(left + across, right), right, self.step)


@dataclass(frozen=True)
class View:
    """A lattice's points within a window of a tile's core, before and after, in working units."""

    before: Tensor
    after: Tensor
    known: Tensor | None
    """Where each band is valid."""
    picks: Picks
    """Where the pixels lie in the padded window."""

    @classmethod
    def of(cls, restored: Restored, window: Window, lattice: Lattice, bands: Sequence[int] | None = None) -> View:
        """`bands` count within the spectral bands."""
        patch, tile, spectral = restored.patch, restored.tile, restored.patch.spectral
        chosen = spectral if bands is None else [spectral[band] for band in bands]
        padded, core = (lattice.picks(window, outer) for outer in (tile.padded, tile.core))
        scale, offset = patch.scaling(chosen)
        before, after = (
            floats(values, chosen).mul_(scale).add_(offset)
            for values in (patch.values[:, *padded], restored.values[:, *core])
        )
        known = None if patch.valid is None else patch.valid[:, *padded][chosen]
        # A band with no valid pixel is measured as black, which leaves it out of every score but takes no pixel out.
        if known is not None and (
            empty := [place for place, band in enumerate(chosen) if band in patch.radiometry.empty]
        ):
            before[empty], after[empty], known[empty] = 0, 0, True
        return cls(before, after, known, padded)

    @property
    def valid(self) -> Tensor | None:
        """Where all bands are valid."""
        return None if self.known is None else self.known.view(torch.uint8).amin(0).view(torch.bool)

    def nearest(self, cells: Tensor) -> Tensor:
        """A coarse (..., cell row, cell column) field at these pixels."""
        rows, columns = (
            torch.arange(pick.start, pick.stop, pick.step, device=cells.device) // CELL for pick in self.picks
        )
        picked = cells.index_select(-2, rows)
        return picked.gather(-1, columns.expand(*picked.shape[:-1], -1))


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Two validity masks as one. None is all valid."""
    return second if first is None else first if second is None else first & second


# Angles need every band, so their map is smaller than the preview.
ANGLE_SIDE, ANGLE_VALUES = 320, 2**21
MIN_DETAIL, MAX_DETAIL = 96, 320
# A candidate for the detail is judged from about this many points a side.
DETAIL_POINTS = 12
Truth = tuple[Tensor, Tensor | None]
"""A reference over a tile's core, and where it is valid."""


@dataclass(frozen=True)
class Sketch:
    """A tile's share of the pictures."""

    core: Window
    planes: dict[str, np.ndarray]
    """By the names of `Preview`'s fields."""
    detail: Detail | None
    interest: float


@dataclass(frozen=True)
class Sketcher:
    """Makes each tile's `Sketch`, on its worker."""

    bands: list[int]
    lattice: Lattice
    angle_lattice: Lattice

    @classmethod
    def of(cls, radiometry: Radiometry, region: Window) -> Sketcher:
        bands, spectral = shown_bands(radiometry.describe()), radiometry.bands.having("spectral")
        angle_step = preview_step(region.shape, len(spectral), ANGLE_SIDE, ANGLE_VALUES)
        return cls(bands, Lattice(region, preview_step(region.shape, len(bands))), Lattice(region, angle_step))

    def __call__(self, restored: Restored, maps: Tensor | None, truth: Truth | None) -> Sketch:
        """`maps` are the amount, uncertainty and class of the tile's cells."""
        core = restored.tile.core
        view = View.of(restored, core, self.lattice, self.bands)
        fields = view.before.new_full((3, *view.before.shape[1:]), torch.nan) if maps is None else view.nearest(maps)
        amount, uncertainty, classes = _shown(fields, view.valid)
        before, after = _shown(view.before, view.known), _shown(view.after, view.known)
        planes = {"before": before, "after": after, "amount": amount, "uncertainty": uncertainty, "classes": classes}
        planes["angles"] = self._angles(restored, truth)
        if truth:
            image, known = _picked(truth, self.lattice.picks(core, core))
            planes["reference"] = _shown(image[self.bands], known)
        if not before.size:
            return Sketch(core, planes, None, 0)
        window, interest = self._most_telling(core, before[0], after[0], amount, classes)
        crop = View.of(restored, window, Lattice(window), self.bands)
        return Sketch(
            core, planes, Detail(window, _shown(crop.before, crop.known), _shown(crop.after, crop.known)), interest
        )

    def _angles(self, restored: Restored, truth: Truth | None) -> np.ndarray:
        core = restored.tile.core
        view = View.of(restored, core, self.angle_lattice)
        target, known = _picked(truth, self.angle_lattice.picks(core, core)) if truth else (view.before, None)
        measured = [spectral_angle(image, target) for image in ((view.before, view.after) if truth else (view.after,))]
        angles, defined = (torch.stack(parts) for parts in zip(*measured, strict=True))
        return _shown(angles, both(defined, both(view.valid, known)))

    def _most_telling(
        self, core: Window, before: np.ndarray, after: np.ndarray, amount: np.ndarray, classes: np.ndarray
    ) -> tuple[Window, float]:
        """The window where most changed on ground that shows through the haze and has texture, unlike open water."""
        side = min(max(MIN_DETAIL, max(self.lattice.region.shape) // 3), MAX_DETAIL)
        skip = max(1, side // (self.lattice.step * DETAIL_POINTS))
        step = skip * self.lattice.step
        before, after, amount, classes = (
            plane[::skip, ::skip].astype(float) for plane in (before, after, amount, classes)
        )
        with np.errstate(invalid="ignore"):
            change, texture = np.abs(after - before), np.abs(after - np.roll(after, 1, 1))
            # The small terms decide where nothing changed, and where the ground is flat.
            worth = np.sqrt(change * texture) * (1 - np.nan_to_num(amount)) ** 2 + 1e-3 * change + 1e-4 * texture + 1e-9
        worth = np.where(np.isfinite(worth), np.where(classes >= CLOUD, 1e-12, worth), 0)
        rows, columns = (min(length, max(1, side // step)) for length in worth.shape)
        table = np.zeros((worth.shape[0] + 1, worth.shape[1] + 1))
        table[1:, 1:] = worth.cumsum(0).cumsum(1)
        sums = table[rows:, columns:] - table[:-rows, columns:] - table[rows:, :-columns] + table[:-rows, :-columns]
        row, column = divmod(int(sums.argmax()), sums.shape[1])
        top = max(core.top, min(core.top + row * step, core.bottom - side))
        left = max(core.left, min(core.left + column * step, core.right - side))
        return Window(top, left, top + side, left + side).intersection(core), float(sums.max())


def _picked(truth: Truth, picks: Picks) -> Truth:
    image, known = truth
    return image[:, *picks].contiguous(), None if known is None else known[picks]


def _shown(image: Tensor, valid: Tensor | None) -> np.ndarray:
    return (image if valid is None else torch.where(valid, image, torch.nan)).cpu().numpy()


class Canvas:
    """Joins the sketches of a region's tiles, in any order."""

    def __init__(self, sketcher: Sketcher) -> None:
        self._sketcher = sketcher
        self._planes: dict[str, np.ndarray] = {}
        self._detail: Detail | None = None
        self._rank: tuple[float, Window] | None = None

    def add(self, sketch: Sketch) -> None:
        for name, part in sketch.planes.items():
            lattice = self._sketcher.angle_lattice if name == "angles" else self._sketcher.lattice
            if name not in self._planes:
                self._planes[name] = np.full((*part.shape[:-2], *lattice.shape), np.nan, "float32")
            self._planes[name][..., *lattice.place(sketch.core)] = part
        rank = (sketch.interest, sketch.core)  # the place breaks ties, so that the order of arrival does not
        if sketch.interest > 0 and (self._rank is None or rank > self._rank):
            self._detail, self._rank = sketch.detail, rank

    def preview(self) -> Preview | None:
        if not self._planes:
            return None
        sketcher = self._sketcher
        return Preview(**self._planes, bands=sketcher.bands, detail=self._detail, region=sketcher.lattice.region)
