"""A scene: a source of pixels whose bands have been identified."""

from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Protocol

import numpy as np

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.scene.bands import BandSet, identify_bands
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry, check_options, decide_radiometry
from rsdehaze.scene.raster import Raster
from rsdehaze.scene.sample import take_sample
from rsdehaze.scene.validity import Pixels, find_valid
from tiling.grid import Window


class Source(Protocol):
    @property
    def header(self) -> Header: ...

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Scene:
    source: Source
    header: Header
    bands: BandSet
    extras: dict[str, Source] = field(default_factory=dict)

    @classmethod
    def open(cls, location: PathOrUrl, options: Options) -> "Scene":
        return cls.of(Raster(location), options)

    @classmethod
    def of(cls, source: Source, options: Options) -> "Scene":
        header = source.header
        if options.nodata is not None:
            if not holds(header.dtype, options.nodata):
                raise OptionError(
                    f"--nodata {options.nodata:g} does not fit the {header.dtype} values of {header.name}"
                )
            header = replace(header, nodata=options.nodata)
        check_options(header, options)
        bands = identify_bands(header, options)
        if not bands.having("spectral"):
            found = ", ".join(f"{band.name} is {band.role}" for band in bands.bands)
            raise SourceError(f"{header.name} has no band to dehaze ({found}); if that is wrong, pass --bands")
        return cls(source, header, bands)

    def read(self, window: Window) -> Pixels:
        values, mask = self.source.read(window)
        return Pixels(window, values, find_valid(values, mask, self.header.nodata, self.bands), mask)

    def survey(self, options: Options) -> tuple[Radiometry, list[Pixels]]:
        sample = take_sample(self.read, self.header, self.bands)
        return decide_radiometry(self.header, self.bands, sample, options), sample

    def __enter__(self) -> "Scene":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.source.close()


def holds(dtype: np.dtype, value: float) -> bool:
    return dtype.kind == "f" or (float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
