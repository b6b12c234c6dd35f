"""What the report needs from each tile, gathered while the tile is at hand.

A `Recorder` runs in the workers and turns each restored tile into a `Record`; a `Tally` adds those up.
"""

import math
import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rsdehaze.evaluation.metrics.spectral import spectral_scores, spectral_sums
from rsdehaze.methods.fitted import Fitted, Restored
from rsdehaze.methods.haze import Haze
from rsdehaze.ops.cells import strips
from rsdehaze.ops.encode import to_device
from rsdehaze.report.findings import FRACTIONS
from rsdehaze.report.preview import Preview
from rsdehaze.report.sketch import Canvas, Lattice, Sketch, Sketcher, Truth, View, both
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import CLOUD
from tiling.grid import Window
from tiling.reduce import Sums

# Change is measured on every pixel of a scene up to this size, and on a lattice of at most as many beyond it.
CHANGE_PIXELS = 2**20
HAZE_FREE_AMOUNT = 0.05


def lattice_step(region: Window, pixels: int) -> int:
    """Odd, so that the lattice meets every position within a cell."""
    return math.ceil(math.sqrt(region.area / pixels)) | 1


@dataclass(frozen=True)
class Record:
    """A tile's share of the report."""

    sums: dict[str, Sums]
    sketch: Sketch | None


@dataclass(frozen=True)
class Recorder:
    """The part of the report's sink that runs on a worker, for tiles whose cores lie within the region."""

    names: list[str]
    lattice: Lattice
    reference: Scene | None
    sketcher: Sketcher | None
    circular: bool
    """The reference is the method's own guide."""
    estimator: str
    """The method whose estimate of the haze is reported."""

    @classmethod
    def of(cls, fitted: Fitted, region: Window, reference: Scene | None, pictures: bool) -> Recorder:
        bands = fitted.scene.bands
        guides = [*fitted.guides, *(neighbour.fitted.scene for neighbour in fitted.neighbours)]
        return cls(
            [bands.bands[index].name for index in bands.having("spectral")],
            Lattice(region, lattice_step(region, CHANGE_PIXELS)),
            reference,
            Sketcher.of(fitted.scene.radiometry, region) if pictures else None,
            circular=any(_files(guide) & _files(reference) for guide in guides if reference),
            estimator="dcp" if fitted.haze_estimator else fitted.method.name,
        )

    @property
    def active(self) -> bool:
        """Without a report or a reference, nothing is measured."""
        return bool(self.sketcher or self.reference)

    def __call__(self, restored: Restored) -> Record:
        sums: dict[str, Sums] = defaultdict(Sums)
        if not self.active:
            return Record({}, None)
        core, device, planes = restored.tile.core, restored.values.device, 2 * len(self.names)
        maps, truth = _maps(restored.haze) if restored.haze else None, self._truth(core, device)
        for strip in strips(max(1, planes // self.lattice.step**2), core, device):
            for name, part in _change_sums(View.of(restored, strip, self.lattice), maps).items():
                sums[name] += part
        if truth:
            image, known = truth
            for strip in strips(planes, core, device):
                view, inside = View.of(restored, strip, Lattice(core)), strip.relative_to(core).slices
                shared = both(view.valid, None if known is None else known[inside])
                sums["before"] += spectral_sums(view.before, image[:, *inside], shared)
                sums["after"] += spectral_sums(view.after, image[:, *inside], shared)
        return Record(
            dict(sums), self.sketcher(restored, None if maps is None else maps[:3], truth) if self.sketcher else None
        )

    def _truth(self, core: Window, device: torch.device) -> Truth | None:
        if self.reference is None:
            return None
        image = to_device(self.reference.image(core), device)
        known = ~image[0].isnan()
        return image, None if known.all() else known


def _files(other: Scene) -> set[str]:
    """Shared by a product whether its folder or its metadata was named."""
    header = other.header
    return {os.path.realpath(file) for file in header.files or [header.name]}


def _maps(haze: Haze) -> Tensor:
    amount = haze.amount
    uncertainty = torch.full_like(amount, torch.nan) if haze.uncertainty is None else haze.uncertainty
    return torch.cat(
        [amount, uncertainty, haze.classes.float(), torch.zeros_like(amount) if haze.veil is None else haze.veil]
    )


def _change_sums(view: View, maps: Tensor | None) -> dict[str, Sums]:
    valid = view.valid
    scene = spectral_sums(view.after, view.before, valid)
    moved = (view.after - view.before).abs_().amax(0) > 0
    sums = {"scene": scene, "changed": Sums.of(pixels=_count(moved, valid))}
    if maps is None:
        return sums
    amount, classes, veil = view.nearest(maps[[0, 2, 3]])
    counts = {name: _count(classes == kind, valid) for kind, name in enumerate(FRACTIONS)}
    means = {"mean_amount": amount, "likely_veil": veil}
    totals = {
        name: float((plane if valid is None else torch.where(valid, plane, 0)).sum()) for name, plane in means.items()
    }
    sums["haze"] = Sums.of(valid=sum(counts.values()), **counts, **totals)
    free = (amount < HAZE_FREE_AMOUNT) & (classes < CLOUD)
    count = _count(free, valid)
    if count:  # most strips are wholly hazy or wholly clear, and need no second look
        whole = count == scene["pixels"]
        sums["haze_free"] = scene if whole else spectral_sums(view.after, view.before, both(free, valid))
    return sums


def _count(marked: Tensor, valid: Tensor | None) -> int:
    return int((marked if valid is None else marked & valid).count_nonzero())


class Tally:
    """The records of a region's tiles, added in any order, as the parts of a report."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sums: dict[str, Sums] = defaultdict(Sums)
        self._canvas = Canvas(recorder.sketcher) if recorder.sketcher else None

    def add(self, _window: Window, record: Record) -> None:
        for name, sums in record.sums.items():
            self._sums[name] += sums
        if self._canvas and record.sketch:
            self._canvas.add(record.sketch)

    def preview(self) -> Preview | None:
        return self._canvas.preview() if self._canvas else None

    def haze(self) -> dict[str, Any]:
        sums = self._sums["haze"]
        valid = float(sums["valid"])
        names = ("mean_amount", *FRACTIONS, "likely_veil")
        shares = {name: float(sums[name]) / valid if valid else None for name in names}
        return {**shares, "estimated_by": self._recorder.estimator if valid else None}

    def metrics(self) -> dict[str, Any] | None:
        recorder = self._recorder
        if not recorder.active:
            return None
        pixels = float(self._sums["scene"]["pixels"])
        change = self._scores("scene", "haze_free") | {
            "changed_fraction": float(self._sums["changed"]["pixels"]) / pixels if pixels else None,
            "pixel_step": recorder.lattice.step,
        }
        metrics = {"kind": "change", "change": change, "mean_spectra": self._mean_spectra()}
        if recorder.reference:
            kind, key = ("circular", "agreement") if recorder.circular else ("quality", "quality")
            metrics |= {"kind": kind, key: self._scores("before", "after")}
        return metrics

    def _scores(self, *parts: str) -> dict[str, Any]:
        return {part: spectral_scores(self._sums[part], self._recorder.names) for part in parts}

    def _mean_spectra(self) -> dict[str, list[float]]:
        """All over the same pixels: those shared with the reference, if there are any."""
        before, after, scene = (self._sums[part] for part in ("before", "after", "scene"))
        if pixels := before["pixels"]:
            base = before["reference"]
            totals = {"before": base + before["error"], "after": base + after["error"], "reference": base}
        elif pixels := scene["pixels"]:
            totals = {"before": scene["reference"], "after": scene["reference"] + scene["error"]}
        else:
            return {}
        return {name: (total / pixels).tolist() for name, total in totals.items()}
