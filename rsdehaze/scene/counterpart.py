"""Another scene of the same ground, such as a clear reference, in the first scene's grid, bands and units."""

from dataclasses import dataclass, replace

import numpy as np

from rsdehaze.errors import SourceError
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.scene.aligned import on_grid
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.raster import Raster
from rsdehaze.scene.source import Scene
from tiling.grid import Window

SAME_BAND_WITHIN = 0.04


@dataclass(frozen=True)
class Counterpart:
    scene: Scene
    radiometry: Radiometry
    bands: list[int]
    """Its band for each spectral band of the first scene."""

    @classmethod
    def open(cls, location: PathOrUrl, header: Header, radiometry: Radiometry, options: Options) -> "Counterpart":
        raster = Raster(location)
        # What the user said of the first scene also holds for a file that is stored the same way.
        alike = _storage(raster.header) == _storage(header)
        options = options if alike else Options()
        scene = Scene.of(raster, options)
        own = scene.survey(options)[0]
        aligned = on_grid(raster, header)
        if aligned is not raster:
            scene = replace(scene, source=aligned, header=aligned.header)
        return cls.matched(scene, own, header, radiometry)

    @classmethod
    def matched(cls, scene: Scene, own: Radiometry, header: Header, radiometry: Radiometry) -> "Counterpart":
        """For a scene that is already on the grid of `header`."""
        bands = _matching_bands(radiometry.bands, scene.bands, scene.header.name)
        if not (own.is_reflectance and radiometry.is_reflectance):
            if own.is_reflectance != radiometry.is_reflectance and _storage(scene.header)[1:] != _storage(header)[1:]:
                raise SourceError(
                    f"{scene.header.name} is at level {own.level} and {header.name} at level {radiometry.level}, "
                    "so their values cannot be compared; give both the same scale"
                )
            first, count = radiometry.bands.having("spectral")[0], len(own.scales)
            own = replace(own, scales=(radiometry.scales[first],) * count, offsets=(radiometry.offsets[first],) * count)
        return cls(scene, own, bands)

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


def _storage(header: Header) -> tuple:
    return [band.description for band in header.bands], header.dtype, {(b.scale, b.offset) for b in header.bands}


def _matching_bands(wanted: BandSet, offered: BandSet, name: str) -> list[int]:
    spectral, candidates = wanted.having("spectral"), offered.having("spectral")
    if wanted.wavelengths_known and offered.wavelengths_known:
        found = {index: offered.nearest(wanted.bands[index].wavelength_um or 0, SAME_BAND_WITHIN) for index in spectral}
        if missing := [wanted.bands[index].name for index, match in found.items() if match is None]:
            raise SourceError(f"{name} has no band to match {', '.join(missing)}")
        return [match for match in found.values() if match is not None]
    if len(offered.bands) == len(wanted.bands):
        return spectral
    if len(candidates) != len(spectral):
        raise SourceError(
            f"{name} has {len(candidates)} spectral bands, not {len(spectral)}, and no names to match them by"
        )
    return candidates
