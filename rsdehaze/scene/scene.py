"""A scene: a source of pixels, with its grid, bands, radiometry and time."""

import logging
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Protocol

import numpy as np

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.options import ReadOptions
from rsdehaze.scene.bands import BandSet, identify_bands, with_wavelength
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import Header
from rsdehaze.scene.outliers import cleaned, usual_ranges, without_blemishes, without_fringe
from rsdehaze.scene.radiometry import Radiometry, decide_radiometry
from rsdehaze.scene.time import acquired
from rsdehaze.scene.validity import Block, find_valid, own_flags, without_excluded
from tiling.grid import Window, lattices
from tiling.schedule import default_workers

log = logging.getLogger(__name__)

WINDOWS_A_SIDE = 6
# Fewer valid pixels than this, and the lattice has missed the ground in a scene that is mostly nodata.
ENOUGH_PIXELS = 2**15


class Source(Protocol):
    """Anything that has pixels: a file, a stack of files, an array."""

    @property
    def header(self) -> Header: ...

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Stored values (band, row, column), and where the source's own mask says they are valid."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Scene:
    """A source whose bands have been identified. `survey` settles its radiometry, which needs pixels."""

    source: Source
    header: Header
    bands: BandSet
    options: ReadOptions = field(default_factory=ReadOptions)
    spectral: list[int] = field(default_factory=list)
    """The bands that are worked on. In a scene that stands beside another, its band for each of the other's."""
    time: datetime | None = None
    settled: Radiometry | None = None
    """The radiometry, once `survey` has found it."""
    sidecars: Mapping[str, Source] = field(default_factory=dict)
    """Bands on the same grid that one GeoTIFF cannot hold with the rest, by the suffix of their file."""
    exclusions: tuple[Source, ...] = ()
    """One-band sources on the same grid, such as `--mask` and a product's quality bands, that hold flags."""
    notes: tuple[str, ...] = ()
    """What opening it found worth a warning. The survey adds these to the advice."""
    assembled: bool = False
    """Whether the scene was put together from a product's files or a file's bands, and so has a header of ours."""
    whole: tuple[Scene, list[int]] | None = None
    """The file that `--select` took these bands from. Its other bands may show the level and offset."""

    def __post_init__(self) -> None:
        if self.settled:  # the pixels may have put the bands in another order
            object.__setattr__(self, "bands", self.settled.bands)
        if not self.spectral:
            object.__setattr__(self, "spectral", self.bands.having("spectral"))
        if not self.spectral:
            found = ", ".join(f"{band.name} is {band.role}" for band in self.bands.bands)
            raise SourceError(f"{self.name} has no band to dehaze ({found}); if that is wrong, pass --bands")

    @classmethod
    def of(cls, source: Source, options: ReadOptions) -> Scene:
        """All of a source's bands on its own grid. Raises the mistakes that need no pixels."""
        header = source.header
        if options.nodata is not None:
            if not _holds(header.dtype, options.nodata):
                raise OptionError(f"--nodata {options.nodata:g} does not fit the {header.dtype} of {header.name}")
            header = replace(header, nodata=options.nodata)
        for name, values in (("scale", options.scale), ("offset", options.offset)):
            if values is not None and len(values) not in (1, len(header.bands)):
                raise OptionError(f"--{name} has {len(values)} values but {header.name} has {len(header.bands)} bands")
        scene = cls(source, header, identify_bands(header, options), options, time=acquired(header))
        if any(header.bands[index].colour == "palette" for index in scene.spectral):
            raise SourceError(
                f"{header.name} holds palette indexes, not brightness; expand it with gdal_translate -expand rgb"
            )
        return scene

    @property
    def name(self) -> str:
        return self.header.name

    @property
    def grid(self) -> Grid:
        return self.header.grid

    @property
    def radiometry(self) -> Radiometry:
        assert self.settled, "the scene has not been surveyed"
        return self.settled

    def read(self, window: Window) -> Block:
        """A window's stored values, and which of them are valid and can be trusted."""
        values, mask = self.source.read(window)
        allowed, flags = without_excluded(mask, self.outside_flags(window) + own_flags(values, self.bands))
        valid = find_valid(
            values, allowed, self.header.nodata, self.bands, self.settled.limits if self.settled else None
        )
        trusted = without_fringe(values, valid, self.spectral)
        if self.settled:
            trusted = without_blemishes(values, trusted, self.settled.usual)
        return Block(window, values, valid, mask, flags, trusted)

    def outside_flags(self, window: Window) -> list[np.ndarray]:
        """The flags of each of the `exclusions`. One that was moved to this grid is NaN beyond its own."""
        planes = (exclusion.read(window)[0][0] for exclusion in self.exclusions)
        return [np.nan_to_num(plane, copy=False).astype("uint8", copy=False) for plane in planes]

    def image(self, window: Window) -> np.ndarray:
        """The `spectral` bands in working units; NaN in all of them where any is invalid."""
        block = self.read(window)
        image = self.in_working_units(block, self.spectral)
        if block.valid is not None:
            image[:, ~block.valid[self.spectral].all(0)] = np.nan
        return image

    def in_working_units(self, block: Block, bands: list[int]) -> np.ndarray:
        """Some bands of a block as float32, valid or not."""
        scales, offsets = self.radiometry.scaling(bands)
        with np.errstate(over="ignore", invalid="ignore"):
            image = block.values[bands].astype("float32", copy=False)
            image *= scales
            image += offsets
        return image

    def sample(self, workers: int | None = None) -> list[Block]:
        """A bounded set of windows that hold valid pixels. It depends on neither tile size nor area of interest."""
        sample, found = [], 0
        with ThreadPoolExecutor(workers or default_workers()) as pool:
            for windows in sample_windows(self.header):
                for block in pool.map(self.read, windows):
                    if valid := block.window.area if block.valid is None else block.valid[self.spectral].any(0).sum():
                        sample.append(block)
                        found += int(valid)
                if found >= ENOUGH_PIXELS:
                    break
        return cleaned(sample, self.spectral)

    def survey(self, workers: int | None = None) -> tuple[Scene, list[Block]]:
        """The scene with its radiometry settled, and the sample from which everything scene-wide is decided."""
        sample = self.sample(workers)
        if self.settled:
            return self, sample
        if self.whole is None:
            radiometry = decide_radiometry(self.header, self.bands, sample, self.options)
            usual = usual_ranges(sample, radiometry)
            if (unblemished := _unblemished(sample, usual)) is not sample:
                sample, radiometry = unblemished, decide_radiometry(self.header, self.bands, unblemished, self.options)
            radiometry = replace(radiometry, usual=usual)
        else:
            whole, chosen = self.whole
            radiometry = replace(whole, exclusions=self.exclusions).survey(workers)[0].radiometry.of_bands(chosen)
            sample = _unblemished(sample, radiometry.usual)
        notes = self.notes
        if self.exclusions and not sample:
            notes += ("Every pixel is excluded, so nothing changes. In a --mask, 0 means leave alone.",)
        log.info("%s: level %s, scaling from %s", self.name, radiometry.level, radiometry.scaling_from)
        return replace(self, settled=radiometry).with_advice(*notes), sample

    def with_advice(self, *advice: str) -> Scene:
        """The surveyed scene with more warnings for its report."""
        return replace(self, settled=replace(self.radiometry, advice=(*self.radiometry.advice, *advice)))

    def output_header(self) -> Header:
        """A plain file keeps its own header. An assembled scene's says all that was found, to read back the same."""
        if not self.assembled:
            return self.header
        bands, radiometry = [], self.radiometry
        for index, (own, band) in enumerate(zip(self.header.bands, self.bands.bands, strict=True)):
            if radiometry.is_reflectance and band.role in ("spectral", "cirrus", "vapour"):
                # A guess is not stored as a fact. The offset is decided again when the output is read.
                own = replace(own, scale=radiometry.scales[index], offset=radiometry.offsets[index])
                own = self.header.bands[index] if radiometry.offset_assumed else own
            bands.append(with_wavelength(own, band))
        return replace(self.header, bands=tuple(bands))

    def describe(self) -> dict[str, Any]:
        """What was found, as `info` prints it and the report records it."""
        return self.header.describe() | {"time": self.time and self.time.isoformat()} | self.radiometry.describe()

    def close(self) -> None:
        for source in (self.source, *self.sidecars.values(), *self.exclusions):
            source.close()

    def __enter__(self) -> Scene:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def sample_windows(header: Header) -> Iterator[list[Window]]:
    """Batches of windows: the lattice that is always read, then the ones tried if it finds too little."""
    count = len(header.bands)
    size = 256 if count <= 16 else 128 if count <= 64 else 64
    batch = WINDOWS_A_SIDE**2
    for lattice in lattices(header.shape, size, WINDOWS_A_SIDE):
        for start in range(0, len(lattice), batch):
            yield lattice[start : start + batch]


def _unblemished(sample: list[Block], usual: tuple[tuple[float, float], ...]) -> list[Block]:
    """The same list if it has no blemish."""
    kept = [without_blemishes(block.values, block.valid, usual) for block in sample]
    if all(valid is block.valid for block, valid in zip(sample, kept, strict=True)):
        return sample
    return [replace(block, valid=valid, trusted=valid) for block, valid in zip(sample, kept, strict=True)]


def _holds(dtype: np.dtype, value: float) -> bool:
    return dtype.kind == "f" or (float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
