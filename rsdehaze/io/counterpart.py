"""Another scene of the same ground, such as a clear reference, in the first scene's grid, bands and units."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rsdehaze.errors import RadiometryError, SourceError
from rsdehaze.io.regrid import on_grid, same_grid
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from tiling.grid import Window

SAME_BAND_WITHIN = 0.04

Opener = Callable[[Any, Options], Scene]


@dataclass(frozen=True)
class Counterpart:
    scene: Scene
    radiometry: Radiometry
    bands: list[int]
    """Its band for each spectral band of the first scene."""
    as_found: Radiometry
    """Its radiometry on its own, before it was brought to the first scene's units."""
    stored_alike: bool = True
    """What the user said of the first scene also holds for a file that is stored the same way."""

    @classmethod
    def open(
        cls, location: Any, header: Header, radiometry: Radiometry, options: Options, opener: Opener | None = None
    ) -> "Counterpart":
        """`opener` makes a scene of `location`; the default is `Scene.open`."""
        opener = opener or Scene.open
        with opener(location, Options()) as plain:
            alike = _storage(plain.header) == _storage(header)
        options = options if alike else Options()
        with ExitStack() as on_failure:
            scene = on_failure.enter_context(opener(location, options))
            counterpart = cls.matched(scene, scene.survey(options)[0], header, radiometry)
            _refuse_one_sided_offset((header.name, radiometry), (scene.header.name, counterpart.as_found))
            counterpart = replace(counterpart, scene=aligned_scene(scene, header), stored_alike=alike)
            on_failure.pop_all()
        return counterpart

    @classmethod
    def matched(cls, scene: Scene, own: Radiometry, header: Header, radiometry: Radiometry) -> "Counterpart":
        """For a scene that is already on the grid of `header`."""
        bands = _matching_bands(radiometry.bands, scene.bands, scene.header.name)
        if (own.is_reflectance and radiometry.is_reflectance) or own.level == radiometry.level == "display":
            return cls(scene, own, bands, own)
        # Without a known scale, stored values can only be compared as they are.
        ours, theirs = _storage(header)[1:], _storage(scene.header)[1:]
        counts = not (own.is_reflectance or radiometry.is_reflectance)
        if ours != theirs and not (counts and ours[1] == theirs[1] and not _different_depths(ours[0], theirs[0])):
            raise SourceError(
                f"{scene.header.name} holds {theirs[0]} at level {own.level} and {header.name} {ours[0]} at level "
                f"{radiometry.level}, so their values cannot be compared; give both the same scale"
            )
        first, count = radiometry.bands.having("spectral")[0], len(own.scales)
        shared = replace(own, scales=(radiometry.scales[first],) * count, offsets=(radiometry.offsets[first],) * count)
        return cls(scene, shared, bands, own)

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """float32 working units (band, row, column), and where all of the bands are valid."""
        pixels = self.scene.read(window)
        scales, offsets = np.array([self.radiometry.scales, self.radiometry.offsets], "float32")[
            :, self.bands, None, None
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            image = pixels.values[self.bands].astype("float32", copy=False)
            image *= scales
            image += offsets
        return image, None if pixels.valid is None else np.logical_and.reduce(pixels.valid[self.bands])


class _Measurements:
    """A scene as a source that is NaN wherever it is invalid, so that resampling mixes no fill into the ground."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.header = replace(scene.header, dtype=np.dtype("float32"), nodata=np.nan, has_mask=False)

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        pixels = self._scene.read(window)
        return pixels.values if pixels.valid is None else np.where(pixels.valid, pixels.values, np.float32("nan")), None

    def close(self) -> None:
        self._scene.close()


def aligned_scene(scene: Scene, grid: Header) -> Scene:
    if same_grid(scene.header, grid):
        return scene
    aligned = on_grid(_Measurements(scene), grid)
    return Scene(aligned, aligned.header, scene.bands)


def _refuse_one_sided_offset(*sides: tuple[str, Radiometry]) -> None:
    for (doubted, one), (plain, another) in (sides, sides[::-1]):
        # Haze alone can make this difference, unless a cirrus band shows the offset.
        differ = one.offset_assumed and one.scaling_from.startswith(f"{another.scaling_from},")
        if differ and not one.bands.having("cirrus"):
            raise RadiometryError(
                f"{doubted} may have Sentinel-2's +1000 offset and {plain} has not; "
                "pass --offset 0 if neither has, or declare the scale and offset in each file"
            )


def _different_depths(first: np.dtype, second: np.dtype) -> bool:
    return "f" not in (first.kind, second.kind) and (first.itemsize == 1) != (second.itemsize == 1)


def _storage(header: Header) -> tuple:
    return [band.description for band in header.bands], header.dtype, {(b.scale, b.offset) for b in header.bands}


def _matching_bands(wanted: BandSet, offered: BandSet, name: str) -> list[int]:
    spectral, candidates = wanted.having("spectral"), offered.having("spectral")
    if wanted.wavelengths_known and offered.wavelengths_known:
        centres = {index: wanted.bands[index].wavelength_um or 0 for index in spectral}
        found = {index: offered.nearest(centre, SAME_BAND_WITHIN) for index, centre in centres.items()}
        # B08 is close enough to stand in for B8A, but not for both itself and B8A.
        for index, match in found.items():
            if match is not None and wanted.bands[index].wavelength_um != offered.bands[match].wavelength_um:
                rival = wanted.nearest(offered.bands[match].wavelength_um or 0)
                if rival is not None and rival != index and found.get(rival) == match:
                    found[index] = None
        if missing := [wanted.bands[index].name for index, match in found.items() if match is None]:
            raise SourceError(f"{name} has no band to match {', '.join(missing)}")
        return [match for match in found.values() if match is not None]
    by_name = {offered.bands[index].name: index for index in candidates}
    if sorted(by_name) == sorted(wanted.bands[index].name for index in spectral):
        return [by_name[wanted.bands[index].name] for index in spectral]
    if len(offered.bands) == len(wanted.bands):
        return spectral
    if len(candidates) != len(spectral):
        raise SourceError(
            f"{name} has {len(candidates)} spectral bands, not {len(spectral)}, and no names to match them by"
        )
    return candidates
