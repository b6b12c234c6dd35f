"""Writing a GeoTIFF tile by tile: how it is stored, and everything its header says."""

import errno
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio import Affine, MemoryFile
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetWriter

from rsdehaze.errors import OptionError, TargetError
from rsdehaze.io.gdal import GDAL_ERRORS, cause, environment
from rsdehaze.io.staging import PICTURE_DRIVERS
from rsdehaze.scene.header import Header, Tags
from tiling.grid import Window, round_up, split

BLOCK = 512
# Tile sizes are rounded up to this, so that the output's blocks need not be tiny.
MIN_BLOCK = 64
LOSSLESS = {"LZW", "DEFLATE", "ZSTD", "LZMA", "PACKBITS"}
# The lowest levels write two to three times faster, and with a predictor are barely larger.
FAST_LEVELS = {"DEFLATE": {"zlevel": 1}, "ZSTD": {"zstd_level": 1}}
CODECS = {*LOSSLESS, "NONE", "JPEG", "WEBP", "JXL", "LERC", "LERC_DEFLATE", "LERC_ZSTD"}
# The types, numbers of bands and longest side that each holds.
PICTURE_LIMITS = {"PNG": (("uint8", "uint16"), (1, 2, 3, 4), 1_000_000), "JPEG": (("uint8",), (1, 3), 65_500)}
# GDAL takes these, but they would move the pixels or drop the georeferencing.
REFUSED_OPTIONS = {"profile", "pixeltype", "copy_src_overviews", "streamable_output", "tiling_scheme", "target_srs"}
REFUSED_OPTIONS |= {"res", "extent", "zoom_level", "add_alpha", "driver", "strict", "src", "dst"}


@dataclass(frozen=True)
class Layout:
    """GDAL creation options, and the tile size that fills whole blocks.

    Strips and COGs cannot be written tile by tile. For them, `options` make a draft that is copied with `final`.
    """

    options: dict[str, Any]
    tile_size: int
    final: dict[str, Any] | None = None

    @classmethod
    def for_path(
        cls, path: Path, header: Header, tile_size: int, co: Mapping[str, Any], threads: int, cog: bool
    ) -> Layout:
        """For a GeoTIFF, or for the PNG or JPEG that the suffix of `path` asks for."""
        driver = PICTURE_DRIVERS.get(path.suffix.lower())
        if driver is None:
            return cls.choose(header, tile_size, co, threads, cog)
        types, counts, longest = PICTURE_LIMITS[driver]
        if header.dtype.name not in types or len(header.bands) not in counts or max(header.shape) > longest:
            raise OptionError(
                f"a {driver} cannot hold {len(header.bands)} bands of {header.dtype} at this size; write a .tif"
            )
        if cog:
            raise OptionError(f"--cog does not apply to a {driver}")
        _check_creation_options(co, driver)
        draft = cls.choose(replace(header, storage={"DRIVER": "GTiff"}), tile_size, {}, threads)
        return replace(
            draft,
            final={
                "driver": driver,
                **({"quality": 95, "write_exif_metadata": False} if driver == "JPEG" else {"zlevel": 3}),
                **co,
            },
        )

    @classmethod
    def choose(cls, header: Header, tile_size: int, co: Mapping[str, Any], threads: int, cog: bool = False) -> Layout:
        kept = _kept_codec(header)
        codec = str(co.get("compress") or ("DEFLATE" if cog and kept in ("NONE", "PACKBITS") else kept)).upper()
        if codec not in CODECS:
            raise OptionError(f"--co COMPRESS must be one of {', '.join(sorted(CODECS))}, not {codec}")
        if codec in ("JPEG", "WEBP") and header.dtype.itemsize > 1 and "nbits" not in co:
            raise OptionError(f"--co COMPRESS={codec} needs 8-bit values, but {header.name} holds {header.dtype}")
        _check_creation_options(co, "COG" if cog else "GTiff")
        tile_size = round_up(tile_size, MIN_BLOCK)
        rows, columns = (min(math.gcd(tile_size, BLOCK), round_up(side, 16)) for side in header.shape)
        colours = [band.colour for band in header.bands]
        plain: dict[str, Any] = {
            "interleave": "band" if header.storage.get("INTERLEAVE") == "BAND" or len(colours) > 16 else "pixel",
            # Unless told, GDAL makes RGB of three 8-bit bands, and alpha of a fourth.
            "photometric": "rgb" if colours[:3] == ["red", "green", "blue"] else "minisblack",
            "bigtiff": "if_safer",
        }
        blocks = {"tiled": True, "blockxsize": columns, "blockysize": rows}
        packing = {} if codec == "NONE" else {"compress": codec, "num_threads": threads, **FAST_LEVELS.get(codec, {})}
        predicted = codec in ("LZW", "DEFLATE", "ZSTD")
        if cog:
            final = {"driver": "COG", "compress": codec, "num_threads": threads, "bigtiff": "if_safer"}
            final |= {"predictor": "yes"} if predicted else {}
            return cls(plain | blocks, tile_size, final | ({"level": 1} if codec in FAST_LEVELS else {}) | dict(co))
        if predicted:
            packing["predictor"] = 3 if header.dtype.kind == "f" else 2
        if str(co.get("tiled")).upper() in ("NO", "FALSE", "OFF", "0"):
            return cls(
                plain | blocks, tile_size, {"driver": "GTiff", "copy_src_overviews": True, **plain, **packing, **co}
            )
        sides = [str(co[name]) for name in ("blockxsize", "blockysize") if name in co]
        if not all(side.isdecimal() and 0 < int(side) <= 4096 and int(side) % 16 == 0 for side in sides):
            raise OptionError("--co BLOCKXSIZE and BLOCKYSIZE must be multiples of 16, up to 4096")
        options = plain | packing | dict(co) | blocks
        if sides:
            options |= {"blockxsize": int(sides[0]), "blockysize": int(sides[-1])}
        return cls(options, round_up(tile_size, math.lcm(*map(int, sides))))


def _check_creation_options(co: Mapping[str, Any], driver: str) -> None:
    """GDAL only logs an option that it does not know, so a tiny file is made with each and the log is watched."""
    logger, complaints = logging.getLogger("rasterio._env"), BufferingHandler(100)
    complaints.setLevel(logging.WARNING)
    logger.addHandler(complaints)
    try:
        for name, value in co.items():
            with environment(), MemoryFile() as tiny, MemoryFile() as copy, suppress(*GDAL_ERRORS):
                with tiny.open(driver="GTiff", width=1, height=1, count=1, dtype="uint8", transform=Affine.scale(2)):
                    pass
                rasterio.shutil.copy(tiny.name, copy.name, driver=driver, **{name: value})
            if name in REFUSED_OPTIONS or any("creation option" in one.getMessage() for one in complaints.buffer):
                raise OptionError(
                    f"--co {name.upper()}={value} is not a {driver} creation option that can be used here"
                )
    finally:
        logger.removeHandler(complaints)


def _kept_codec(header: Header) -> str:
    codec = header.storage.get("COMPRESSION", "").upper()
    if codec in LOSSLESS:
        return codec
    return "NONE" if not codec and header.storage.get("DRIVER") in ("GTiff", "ENVI", "HFA", "EHdr") else "DEFLATE"


# These describe the old pixels.
STALE_TAGS = ("STATISTICS_", "TIFFTAG_MINSAMPLEVALUE", "TIFFTAG_MAXSAMPLEVALUE")

Write = Callable[[Window, np.ndarray, np.ndarray | None], None]


@contextmanager
def geotiff(path: Path, header: Header, layout: Layout, categorical: bool = False) -> Iterator[Write]:
    """Yield `write(window, values, mask)`. Overviews of `categorical` rasters are not averaged."""
    size = math.prod(header.shape) * len(header.bands) * header.dtype.itemsize
    if "compress" not in layout.options and size > shutil.disk_usage(path.parent).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    final, resampling = layout.final, Resampling.nearest if categorical else Resampling.average
    draft = path.with_name(f"tiled-{path.stem}.tif") if final else path
    cog = final is not None and final["driver"] == "COG"
    try:
        with environment():
            with _create(draft, header, layout.options) as dataset:
                yield lambda window, values, mask: _write(dataset, window, values, mask)
                if header.overviews and not cog:
                    dataset.build_overviews(header.overviews, resampling)
            _verify(draft, sparse="sparse_ok" in layout.options)
            if final:
                extra: dict[str, Any] = {"resampling": resampling.name} if cog else {}
                extra |= {} if final["driver"] in PICTURE_LIMITS else {"copy_src_mdd": True}
                rasterio.shutil.copy(draft, path, **(extra | final))
                rasterio.shutil.delete(draft)
                if final["driver"] in PICTURE_LIMITS:
                    _raise_system_error(path)
                else:
                    _verify(path, sparse="sparse_ok" in final)
    except GDAL_ERRORS as error:
        _raise_system_error(path, draft)
        raise TargetError(f"cannot write {path.name}: {cause(error)}") from error


def _create(path: Path, header: Header, options: dict) -> DatasetWriter:
    place: dict = {"crs": header.grid.crs, "transform": header.grid.transform}
    if header.gcps and header.grid.transform is None:
        place = {"gcps": header.gcps[0], "crs": header.gcps[1] or CRS()}
    height, width = header.shape
    dataset = rasterio.open(
        path,
        "w",
        "GTiff",
        width,
        height,
        len(header.bands),
        dtype=header.dtype,
        nodata=header.nodata,
        **place,
        **options,
    )
    dataset.colorinterp = [
        ColorInterp["undefined" if band.varies else band.colour.replace("palette", "gray")] for band in header.bands
    ]
    dataset.scales = [band.scale for band in header.bands]
    dataset.offsets = [band.offset for band in header.bands]
    _tag(dataset, 0, header.tags)
    for index, band in enumerate(header.bands, 1):
        dataset.set_band_description(index, band.description or "")
        dataset.set_band_unit(index, band.unit or "")
        _tag(dataset, index, band.tags)
    return dataset


def _tag(dataset: DatasetWriter, band: int, tags: Tags) -> None:
    for domain, items in tags.items():
        if domain.startswith("xml:"):
            # rasterio writes only NAME=VALUE, so a document goes in cut at its first equals sign.
            items = dict(text.split("=", 1) for text in items.values() if "=" in text and domain == "xml:XMP")
        # GDAL ignores the case of names, and these two are update_tags' own arguments.
        kept = {k.upper() if k in ("ns", "bidx") else k: v for k, v in items.items() if not k.startswith(STALE_TAGS)}
        if kept:
            dataset.update_tags(band, ns=domain or None, **kept)


def _write(dataset: DatasetWriter, window: Window, values: np.ndarray, mask: np.ndarray | None) -> None:
    # Block by block, all bands of one are together in GDAL's small cache, and it is encoded only once.
    for block in split(window, dataset.block_shapes[0]):
        dataset.write(values[:, *block.relative_to(window).slices], window=block.ranges)
    if mask is not None:
        dataset.write_mask(mask, window=rasterio.windows.Window.from_slices(*window.slices))


def _verify(path: Path, sparse: bool) -> None:
    """rasterio does not report what fails while a file is closed, so see that every block reached the disk."""
    length = path.stat().st_size
    with rasterio.open(path) as dataset:
        bands = dataset.indexes if dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "BAND" else [1]
        for (row, column), _ in dataset.block_windows(1):
            for band in bands:
                start, size = (
                    int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", band) or 0)
                    for item in ("OFFSET", "SIZE")
                )
                if start + size > length or not (size or sparse):
                    raise rasterio.errors.RasterioIOError("part of the file did not reach the disk")
    # Overviews and masks come last, and if they filled the disk it is full still.
    _raise_system_error(path)


def _raise_system_error(*paths: Path) -> None:
    """Try to lengthen the files, since GDAL does not pass on why a write failed."""
    for path in filter(Path.exists, paths):
        length = path.stat().st_size
        with path.open("ab") as file:
            file.write(bytes(8192))
        os.truncate(path, length)
