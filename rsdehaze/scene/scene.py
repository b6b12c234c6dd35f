"""A scene: a source of pixels whose bands have been identified."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Protocol

import numpy as np

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.exclusion import Exclusion, flag_rules, open_mask
from rsdehaze.io.products.assemble import assemble
from rsdehaze.io.products.find import find_product
from rsdehaze.io.raster import Raster
from rsdehaze.io.resample import at_resolution
from rsdehaze.io.stack import Part, Stack
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.scene.bands import BandSet, identify_bands, select_bands, with_wavelength
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry, decide_radiometry
from rsdehaze.scene.sample import take_sample
from rsdehaze.scene.scaling import check_options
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
    sidecars: Mapping[str, Source] = field(default_factory=dict)
    """Bands on the same grid that one GeoTIFF cannot hold with the rest, by the suffix of their side file."""
    exclusions: tuple[Exclusion, ...] = ()
    notes: tuple[str, ...] = ()
    assembled: bool = False
    """Whether the scene was put together from a product's files or a file's bands, and so has a header of ours."""
    whole: "tuple[Scene, list[int]] | None" = None
    """The file that `--select` took these bands from. Its other bands may show the level and offset."""

    @classmethod
    def open(cls, location: PathOrUrl, options: Options) -> "Scene":
        """A raster or a product, as `--select`, `--resolution` and `--mask` would have it."""
        if not isinstance(location, str | os.PathLike):
            raise SourceError(f"expected a path or URL, not {type(location).__name__}; for arrays use dehaze")
        product = find_product(location, selecting=options.select is not None)
        with ExitStack() as opened:
            if product is None:
                raster = Raster(location)
                opened.callback(raster.close)
                scene = cls.of(raster, options).narrowed(options)
            else:
                made = assemble(product, os.fspath(location), options)
                for source in (made.source, *made.sidecars.values()):
                    opened.callback(source.close)
                scene = cls.of(made.source, made.options)
                scene = replace(
                    scene, sidecars=made.sidecars, exclusions=made.exclusions, notes=made.notes, assembled=True
                )
            scene = scene.masked(options.mask)
            opened.pop_all()
        return scene

    @classmethod
    def of(cls, source: Source, options: Options) -> "Scene":
        """All of a source's bands on its own grid; see `narrowed` and `masked`."""
        header = source.header
        if options.nodata is not None:
            if not holds(header.dtype, options.nodata):
                raise OptionError(
                    f"--nodata {options.nodata:g} does not fit the {header.dtype} values of {header.name}"
                )
            header = replace(header, nodata=options.nodata)
        check_options(header, options)
        bands = _checked(identify_bands(header, options), header.name)
        if any(header.bands[index].colour == "palette" for index in bands.having("spectral")):
            raise SourceError(
                f"{header.name} holds palette indexes, not brightness; expand it with gdal_translate -expand rgb"
            )
        return cls(source, header, bands)

    def narrowed(self, options: Options) -> "Scene":
        """With `--select` and `--resolution` applied."""
        header, bands = at_resolution(self.header, options.resolution), self.bands.bands
        everything = list(range(len(bands)))
        chosen = everything if options.select is None else select_bands(bands, options.select, header.name)
        chosen = chosen + [index for index in self.bands.having("alpha") if index not in chosen]
        if header is self.header and chosen == everything:
            return self
        header = replace(header, bands=tuple(header.bands[index] for index in chosen))
        stack = Stack(header, (Part(self.source, self.bands, chosen, list(range(len(chosen)))),))
        if chosen == everything:
            return replace(self, source=stack, header=header)
        kept = _checked(replace(self.bands, bands=tuple(bands[index] for index in chosen)), header.name)
        rules = flag_rules([b.name if b.role == "qa" and i not in chosen else "" for i, b in enumerate(bands)])
        exclusions = (Exclusion(self.source, rules),) if rules else ()
        return Scene(stack, header, kept, {}, self.exclusions + exclusions, self.notes, True, (self, chosen))

    def masked(self, mask: PathOrUrl | None) -> "Scene":
        if mask is None:
            return self
        exclusion = open_mask(mask, self.header)
        header = replace(self.header, files=self.header.files + exclusion.source.header.files)
        return replace(self, header=header, exclusions=(*self.exclusions, exclusion))

    def read(self, window: Window) -> Pixels:
        values, mask = self.source.read(window)
        return Pixels(
            window, values, find_valid(values, self.usable(window, mask), self.header.nodata, self.bands), mask
        )

    def usable(self, window: Window, mask: np.ndarray | None) -> np.ndarray | None:
        """The source's own `mask`, less what `--mask` and the product's flags exclude."""
        for exclusion in self.exclusions:
            kept = ~exclusion.excluded(window, self.header)
            mask = kept if mask is None else mask & kept
        return mask

    def survey(self, options: Options) -> tuple[Radiometry, list[Pixels]]:
        sample = take_sample(self.read, self.header, self.bands)
        if self.whole is None:
            radiometry = decide_radiometry(self.header, self.bands, sample, options)
        else:
            whole, chosen = self.whole
            header = replace(self.header, bands=whole.header.bands)
            everything = list(range(len(header.bands)))
            stack = Stack(header, (Part(whole.source, whole.bands, everything, everything),))
            radiometry = Scene(stack, header, whole.bands, {}, self.exclusions).survey(options)[0].of_bands(chosen)
        notes = self.notes
        if self.exclusions and not sample:
            notes += ("Every pixel is excluded, so nothing changes. In a --mask, 0 means leave alone.",)
        return replace(radiometry, advice=radiometry.advice + notes), sample

    def output_header(self, radiometry: Radiometry) -> Header:
        """A plain file keeps its own header. An assembled scene's says all that was found, to read back the same."""
        if not self.assembled:
            return self.header
        bands = []
        for index, (own, band) in enumerate(zip(self.header.bands, self.bands.bands, strict=True)):
            if radiometry.is_reflectance and band.role in ("spectral", "cirrus", "vapour"):
                own = replace(own, scale=radiometry.scales[index], offset=radiometry.offsets[index])
            bands.append(with_wavelength(own, band))
        return replace(self.header, bands=tuple(bands))

    def close(self) -> None:
        for source in (self.source, *self.sidecars.values(), *(one.source for one in self.exclusions)):
            source.close()

    def __enter__(self) -> "Scene":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()


def _checked(bands: BandSet, name: str) -> BandSet:
    if not bands.having("spectral"):
        found = ", ".join(f"{band.name} is {band.role}" for band in bands.bands)
        raise SourceError(f"{name} has no band to dehaze ({found}); if that is wrong, pass --bands")
    return bands


def holds(dtype: np.dtype, value: float) -> bool:
    return dtype.kind == "f" or (float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
