"""Scenes as the metrics read them: in common units, with the pixels that count."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.counterpart import Counterpart, Opener
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.source import Scene
from rsdehaze.scene.validity import Pixels
from tiling.grid import Window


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
