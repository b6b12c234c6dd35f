"""Anything GDAL opens, read lazily from any number of threads."""

import html
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import MaskFlags

from rsdehaze.errors import SourceError
from rsdehaze.io.chunks import ChunkCache, spill
from rsdehaze.io.gdal import GDAL_ERRORS, environment, reported_as, without_secrets
from rsdehaze.options import PathOrUrl
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import BandHeader, Header, Tags, check_size
from tiling.grid import Shape, Window, lattices, round_up

# These describe how the input was stored, not the scene.
STORAGE_DOMAINS = {"IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "JPEG2000", "xml:VRT", "vrt_sources"}
# A stalled server ends in an error, not a hang. The user's own settings win.
_REMOTE = {
    name: os.environ.get(name, default)
    for name, default in {
        "GDAL_HTTP_CONNECTTIMEOUT": "30",
        "GDAL_HTTP_LOW_SPEED_TIME": "60",
        "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
        "GDAL_HTTP_MAX_RETRY": "2",
        "GDAL_HTTP_RETRY_DELAY": "1",
    }.items()
}
MIN_CHUNK_PX = 256
STRIP_CHUNK_ROWS = 64


class Raster:
    """A dataset's header and windows. Safe to share between threads and to pickle."""

    def __init__(self, location: PathOrUrl, name: str | None = None) -> None:
        self._name = name or without_secrets(os.fspath(location))
        # Absolute, because cluster workers and lazy arrays read later and from other folders.
        self.location = os.path.abspath(location) if os.path.exists(location) else os.fspath(location)  # noqa: PTH100, PTH110
        self._idle: list[rasterio.DatasetReader] = []
        self._lock = threading.Lock()
        self.header, chunk, self._mixed_types = self._with_retries(
            lambda dataset: (_header(dataset, self._name), _chunk_shape(dataset), len(set(dataset.dtypes)) > 1)
        )
        stored = self.header.storage
        plain = stored["DRIVER"] == "GTiff" and "COMPRESSION" not in stored and os.path.isfile(self.location)  # noqa: PTH113
        # Uncompressed tiles cost less to read again than to keep.
        cached = not plain or chunk[1] >= self.header.shape[1]
        # JPEG 2000 costs far more to decode than to dehaze, and the survey and the halos read most blocks twice.
        load = spill.keeping(self._read_values) if stored["DRIVER"].startswith("JP2") else self._read_values
        self._values = ChunkCache(load, self.header.shape, chunk) if cached else None
        self._mask = ChunkCache(self._read_mask, self.header.shape, chunk)

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        """Stored values (band, row, column), and where the dataset's own mask says they are valid."""
        values = self._values.read(window) if self._values else self._read_values(window)
        return values, self._mask.read(window)[0] > 0 if self.header.has_mask else None

    def close(self) -> None:
        """Let go of the file and its decoded blocks. Reading opens it again."""
        for cache in filter(None, (self._values, self._mask)):
            cache.clear()
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location, self._name)

    def _read_values(self, window: Window) -> np.ndarray:
        def values(dataset: rasterio.DatasetReader) -> np.ndarray:
            if not self._mixed_types:
                return dataset.read(window=window.ranges)
            return np.stack(
                [dataset.read(index, window=window.ranges) for index in dataset.indexes], dtype=self.header.dtype
            )

        return self._with_retries(values)

    def _read_mask(self, window: Window) -> np.ndarray:
        return self._with_retries(lambda dataset: dataset.read_masks([1], window=window.ranges))

    def _with_retries[Result](self, read: Callable[[rasterio.DatasetReader], Result]) -> Result:
        """GDAL tries again after an HTTP error, but not after a response that was cut short, which it even keeps."""
        try:
            with self._dataset() as dataset:
                return read(dataset)
        except SourceError:
            if "://" not in self.location:
                raise
        # With this setting, closing a handle forgets what was fetched of its file.
        forgetful = rasterio.Env(CPL_VSIL_CURL_NON_CACHED="/vsi")
        with self._settings(), reported_as(SourceError, f"cannot read {self._name}"), forgetful:
            with suppress(*GDAL_ERRORS):
                rasterio.open(self.location).close()
            with _open(self.location) as dataset:
                return read(dataset)

    @staticmethod
    def _settings() -> AbstractContextManager[None]:
        # libjpeg only warns of a truncated file, and paints the rest grey.
        return environment(GDAL_ERROR_ON_LIBJPEG_WARNING=True, GDAL_PNG_WHOLE_IMAGE_OPTIM=False, **_REMOTE)

    @contextmanager
    def _dataset(self) -> Iterator[rasterio.DatasetReader]:
        """A handle no other thread is using."""
        with self._lock:
            dataset = self._idle.pop() if self._idle else None
        with self._settings(), reported_as(SourceError, f"cannot read {self._name}"):
            dataset = dataset or _open(self.location)
            try:
                yield dataset
            except BaseException:
                dataset.close()
                raise
            with self._lock:
                self._idle.append(dataset)


def read_header(location: PathOrUrl) -> Header:
    """A raster's header, leaving no file open."""
    with closing(Raster(location)) as raster:
        return raster.header


def _open(location: str) -> rasterio.DatasetReader:
    """GDAL ignores NetCDF coordinates that lack CF attributes, and without coordinates turns the rows over."""
    dataset = rasterio.open(location)
    if dataset.driver != "netCDF" or not dataset.transform.is_identity or "NC_GLOBAL#GDAL" in dataset.tags():
        return dataset
    dataset.close()
    dataset = rasterio.open(location, IGNORE_XY_AXIS_NAME_CHECKS="YES")
    if not dataset.transform.is_identity:
        return dataset
    dataset.close()
    with rasterio.Env(GDAL_NETCDF_BOTTOMUP="NO"):
        return rasterio.open(location)


def _chunk_shape(dataset: rasterio.DatasetReader) -> Shape:
    rows, columns = dataset.block_shapes[0]
    if columns >= dataset.width:
        return round_up(STRIP_CHUNK_ROWS, rows), dataset.width
    return round_up(MIN_CHUNK_PX, rows), round_up(MIN_CHUNK_PX, columns)


def _tags(dataset: rasterio.DatasetReader, band: int) -> Tags:
    domains = {"", *dataset.tag_namespaces(band)} - STORAGE_DOMAINS
    return {domain: dataset.tags(band, ns=domain or None) for domain in sorted(domains)}


def _refuse_short_file(dataset: rasterio.DatasetReader, name: str) -> None:
    """GDAL reads zeros beyond the end of a raw file."""
    if dataset.driver in ("ENVI", "EHdr") and dataset.files and (path := Path(dataset.files[0])).is_file():
        stated = dataset.tags(ns="ENVI")
        needed = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        packed = stated.get("file_compression") == "1" or "NBITS" in dataset.tags(1, ns="IMAGE_STRUCTURE")
        if not packed and (size := path.stat().st_size - int(stated.get("header_offset") or 0)) < needed:
            raise SourceError(f"{name} is cut short: it holds {size:,} of the {needed:,} bytes that its header states")


def _varies(dataset: rasterio.DatasetReader, index: int) -> bool:
    """Whether the fourth band of a GeoTIFF is an image, though flagged as alpha. Real alpha is mostly 0 or opaque."""
    if dataset.driver != "GTiff" or (index, dataset.count) != (4, 4) or dataset.colorinterp[3].name != "alpha":
        return False
    values = np.concatenate(
        [dataset.read(4, window=window.ranges).ravel() for window in next(lattices(dataset.shape, 64, 3))]
    )
    shown = values[values != 0]
    return len(np.unique(shown)) > 8 and bool((shown < shown.max()).mean() > 0.6)


def _vrt_sources(dataset: rasterio.DatasetReader) -> tuple[tuple[str, int], ...]:
    if dataset.driver != "VRT":
        return ()
    sources = []
    for index in dataset.indexes:
        text = next(iter(dataset.tags(index, ns="vrt_sources").values()), "")
        name, band = re.search(r">([^<]+)</SourceFilename>", text), re.search(r"<SourceBand>(\d+)<", text)
        file = name and next(
            (file for file in dataset.files[1:] if file.endswith(html.unescape(name[1]).lstrip("./"))), None
        )
        if not (file and band):
            return ()
        sources.append((file, int(band[1]) - 1))
    return tuple(sources)


def _header(dataset: rasterio.DatasetReader, name: str) -> Header:
    if not dataset.count and dataset.subdatasets:
        example = without_secrets(dataset.subdatasets[0])
        raise SourceError(f"{name} is a container of {len(dataset.subdatasets)} rasters; name one, such as {example}")
    check_size(name, dataset.shape, dataset.count)
    if len({repr(value) for value in dataset.nodatavals}) > 1:
        raise SourceError(f"{name} has a different nodata value in each band, which a GeoTIFF cannot keep")
    _refuse_short_file(dataset, name)
    flags = set(dataset.mask_flag_enums[0])
    bands = zip(dataset.descriptions, dataset.colorinterp, dataset.scales, dataset.offsets, dataset.units, strict=True)
    return Header(
        name=name,
        grid=Grid(dataset.shape, dataset.crs, None if dataset.transform.is_identity else dataset.transform),
        dtype=np.result_type(*(kind.replace("complex_int16", "complex64") for kind in set(dataset.dtypes))),
        bands=tuple(
            BandHeader(description, colour.name, scale, offset, unit, _tags(dataset, index), _varies(dataset, index))
            for index, (description, colour, scale, offset, unit) in enumerate(bands, 1)
        ),
        nodata=dataset.nodata,
        has_mask=MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags,
        gcps=dataset.gcps if dataset.gcps[0] else None,
        tags=_tags(dataset, 0),
        storage={
            "DRIVER": dataset.driver,
            **({"STRIPS": "YES"} if dataset.block_shapes[0][1] >= dataset.width else {}),
            **dataset.tags(ns="IMAGE_STRUCTURE"),
        },
        overviews=tuple(dataset.overviews(1)),
        files=tuple(dataset.files),
        sources=_vrt_sources(dataset),
    )
