"""Radar backscatter on a scene's grid, in decibels."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from rsdehaze.errors import SourceError
from rsdehaze.io.raster import Raster
from rsdehaze.io.regrid import on_grid
from rsdehaze.options import ReadOptions
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import Header
from rsdehaze.scene.scene import ENOUGH_PIXELS, Source, sample_windows
from rsdehaze.scene.validity import FILL_AT_OR_BELOW
from tiling.grid import Window

# One band for each pair of polarisations.
MAX_BANDS = 4
CROSS_POLARISED = ("vh", "hv")
# The median of any land or sea lies in this range.
USUAL_DB = (-45.0, 3.0)


@dataclass(frozen=True)
class Radar:
    """Some `bands` of a source that lies on the scene's grid. It pickles, so that tiles can run on a cluster."""

    source: Source
    bands: list[int]
    names: list[str]
    is_power: bool = False
    """Whether its values are linear power. If not, they are decibels."""

    def read(self, window: Window) -> np.ndarray:
        """Decibels as (band, row, column); NaN where there is no measurement."""
        values = self._scaled(window)
        if not self.is_power:
            return values
        return 10 * np.log10(values, out=np.full_like(values, np.nan), where=values > 0)

    def _scaled(self, window: Window) -> np.ndarray:
        header, (stored, mask) = self.source.header, self.source.read(window)
        stored = stored[self.bands]
        missing = (stored == header.nodata) | (stored <= FILL_AT_OR_BELOW) | np.isinf(stored)
        # Zero in every band is the undeclared fill around a swath.
        missing |= (stored == 0).all(0) if mask is None else (stored == 0).all(0) | ~mask
        scales, offsets = np.array([(header.bands[band].scale, header.bands[band].offset) for band in self.bands]).T
        values = np.where(missing, np.nan, stored) * scales[:, None, None] + offsets[:, None, None]
        return values.astype("float32")

    def describe(self) -> dict[str, Any]:
        """What the report says of it."""
        return {"source": self.source.header.name, "bands": self.names, "unit": "power" if self.is_power else "dB"}

    def __enter__(self) -> Radar:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()


def open_radar(data: Any, scene: Header) -> Radar:
    """A file, or an array of one date, aligned to a scene. A sample tells its unit. The caller closes it."""
    with ExitStack() as on_failure:
        source = _source(data)
        on_failure.callback(source.close)
        bands, names = _radar_bands(source.header)
        radar = Radar(on_grid(source, scene), bands, names)
        radar = replace(radar, is_power=_is_power(radar, scene))
        on_failure.pop_all()
    return radar


def _source(data: Any) -> Source:
    if isinstance(data, str | os.PathLike):
        return Raster(data)
    from rsdehaze.io.cube import ArraySource, Cube
    from tiling.lazy import sliced

    cube = Cube.of(data, ReadOptions())
    if len(cube.dates) != 1:
        raise SourceError(f"--radar takes one date, but the array holds {len(cube.dates)}")
    return ArraySource(cube.header, cube.dates[0], [partial(sliced, plane) for plane in cube.planes])


def _radar_bands(header: Header) -> tuple[list[int], list[str]]:
    """Those that are named as radar, with the cross-polarised ones last; or all, if none has a known meaning."""
    found = identify_bands(header, ReadOptions())
    bands = found.having("sar")
    if not bands and all(band.found_from == "nothing" for band in found.bands):
        bands = list(range(len(found.bands)))
    if not 0 < len(bands) <= MAX_BANDS:
        names = ", ".join(band.name for band in found.bands)
        raise SourceError(f"--radar needs 1 to {MAX_BANDS} bands such as VV and VH, but {header.name} has {names}")
    bands.sort(key=lambda band: any(word in found.bands[band].name.lower() for word in CROSS_POLARISED))
    return bands, [found.bands[band].name for band in bands]


def _is_power(radar: Radar, scene: Header) -> bool:
    """Nearly all backscatter is below 0 dB, and power is never negative."""
    sample, name = np.zeros(0, "float32"), radar.source.header.name
    for windows in sample_windows(scene):
        parts = (radar.read(window)[0] for window in windows)
        sample = np.concatenate([sample, *(part[~np.isnan(part)] for part in parts)])
        if len(sample) >= ENOUGH_PIXELS:
            break
    if not len(sample):
        raise SourceError(f"{name} has no valid pixel over {scene.name}")
    median = float(np.median(sample))
    if not USUAL_DB[0] <= (10 * np.log10(median) if median > 0 else median) <= USUAL_DB[1]:
        raise SourceError(
            f"{name} holds values around {median:.4g}, which are neither decibels nor power; "
            "--radar needs calibrated backscatter, with any scale and offset declared in the file"
        )
    return median > 0
