"""Writing a GeoTIFF tile by tile, with everything its header says."""

import errno
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetWriter

from rsdehaze.errors import TargetError
from rsdehaze.scene.gdal import GDAL_ERRORS, cause, environment
from rsdehaze.scene.header import Header, Tags
from rsdehaze.scene.layout import Layout
from tiling.grid import Window, split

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
    draft = path.with_name(f"tiled-{path.name}") if final else path
    cog = final is not None and final["driver"] == "COG"
    try:
        with environment():
            with _create(draft, header, layout.options) as dataset:
                yield lambda window, values, mask: _write(dataset, window, values, mask)
                if header.overviews and not cog:
                    dataset.build_overviews(header.overviews, resampling)
            _verify(draft, sparse="sparse_ok" in layout.options)
            if final:
                extra = {"resampling": resampling.name} if cog else {}
                rasterio.shutil.copy(draft, path, copy_src_mdd=True, **(extra | final))
                rasterio.shutil.delete(draft)
                _verify(path, sparse="sparse_ok" in final)
    except GDAL_ERRORS as error:
        _raise_system_error(path, draft)
        raise TargetError(f"cannot write {path.name}: {cause(error)}") from None


def _create(path: Path, header: Header, options: dict) -> DatasetWriter:
    place: dict = {"crs": header.crs, "transform": header.transform}
    if header.gcps and header.transform is None:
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
    dataset.colorinterp = [ColorInterp[band.colour.replace("palette", "gray")] for band in header.bands]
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
