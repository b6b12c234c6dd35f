"""The functions that dehaze files and arrays. Each imports what it needs when it is called."""

# So that `inspect.signature` works without importing xarray.
from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rsdehaze.io.opening import open_file
from rsdehaze.io.products.listing import scenes_among
from rsdehaze.io.staging import output_path
from rsdehaze.keywords import public
from rsdehaze.options import (
    Bands,
    ComputeOptions,
    Level,
    MethodOptions,
    Numbers,
    PathOrUrl,
    Progress,
    ReadOptions,
    Settings,
    WriteOptions,
    checked,
    identity,
)
from rsdehaze.report.document import Report
from rsdehaze.run import area_of_interest, run_file
from rsdehaze.series.dates import at_level, common_level, dated, require_comparable, vote, warn_of_advice

if TYPE_CHECKING:
    import xarray as xr


@public
def dehaze_file(
    source: PathOrUrl,
    target: PathOrUrl,
    method: str = "auto",
    *,
    param: Settings | None = None,
    strength: float = 1.0,
    weights: PathOrUrl | None = None,
    guide: Any = None,
    model: Any = None,
    radar: Any = None,
    neighbours: int | None = None,
    fill: bool = False,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
    reference: PathOrUrl | None = None,
    aoi: Any = None,
    aoi_crs: Any = None,
    layers: bool = False,
    polygons: bool = False,
    cog: bool = False,
    co: Settings | None = None,
    overwrite: bool = False,
    report: bool = True,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Dehaze a file or a product into a GeoTIFF, with its report beside it.

    Args:
        source: A raster that GDAL reads, by path or URL, or a satellite product as it was downloaded.
        target: The GeoTIFF to write; or a .jpg or .png, which keeps the EXIF of a picture.

    Returns:
        The report.

    Raises:
        RsdehazeError: The job cannot be done. Any earlier output is as it was.
    """
    given = locals()
    options = ReadOptions.among(given), MethodOptions.among(given), WriteOptions.among(given)
    return run_file(source, output_path(target), *options, ComputeOptions.among(given), progress)


@public
def info(
    source: PathOrUrl,
    *,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
) -> dict[str, Any]:
    """Find the bands, level and scaling that a run would use, and what each was decided from.

    Args:
        source: Anything that `dehaze_file` reads.

    Returns:
        What `rsdehaze info --json` prints.
    """
    with open_file(source, ReadOptions.among(locals())) as scene:
        side = {suffix: [band.description for band in one.header.bands] for suffix, one in scene.sidecars.items()}
        return {**scene.survey()[0].describe(), "side_files": side}


@public
def open_scene(
    source: PathOrUrl,
    *,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
    aoi: Any = None,
    aoi_crs: Any = None,
    tile_size: int | None = None,
) -> xr.DataArray:
    """Open a file or a product as a lazy array of its stored values.

    Args:
        source: Anything that `dehaze_file` reads.
        tile_size: The side of a chunk in pixels.

    Returns:
        A (band, y, x) array. Its coordinates `scale`, `offset` and `level` say what the values mean, and so do
        rioxarray's attributes. A mask, if there is one, is the boolean coordinate `valid`.
    """
    options = ReadOptions.among(locals())
    from dask.base import tokenize

    from rsdehaze.io.lazy_scene import lazy_scene

    scene = open_file(source, options)
    area = area_of_interest(aoi, aoi_crs, scene.header)
    token = tokenize(list(map(identity, (source, *scene.header.files))), asdict(options), area, tile_size)
    return lazy_scene(scene, area, checked("tile_size", tile_size), token)


@public
def open_series(
    sources: PathOrUrl | Iterable[PathOrUrl],
    *,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
    aoi: Any = None,
    aoi_crs: Any = None,
    tile_size: int | None = None,
) -> xr.DataArray:
    """Open the dates of a place as one lazy cube. Only a sample of each is read, to settle its scaling.

    Args:
        sources: Files or products, or folders of them. Dates come from their metadata, tags or names.
        tile_size: The side of a chunk in pixels.

    Returns:
        A (time, band, y, x) array of float32 on the grid of the earliest scene, in the bands that all dates have.
        It holds reflectance, or counts if the scale is unknown, and NaN where a pixel is invalid.
    """
    options, scenes = ReadOptions.among(locals()), []
    from dask.base import tokenize

    from rsdehaze.io.lazy_scene import lazy_series

    for source in scenes_among(sources):
        with open_file(source, options) as scene:
            dated(scene)
            scenes.append(scene.survey()[0])
    common = common_level([vote(scene) for scene in scenes])
    scenes = sorted((at_level(scene, common) for scene in scenes), key=dated)
    for scene in scenes:
        require_comparable(scenes[0], scene)
    warn_of_advice(scenes)
    area = area_of_interest(aoi, aoi_crs, scenes[0].header)
    token = tokenize(
        [identity((scene.name, *scene.header.files)) for scene in scenes], asdict(options), area, tile_size
    )
    return lazy_series(scenes, area, checked("tile_size", tile_size), token)


@public
def dehaze[Data](
    data: Data,
    method: str = "auto",
    *,
    param: Settings | None = None,
    strength: float = 1.0,
    weights: PathOrUrl | None = None,
    guide: Any = None,
    model: Any = None,
    radar: Any = None,
    neighbours: int | None = None,
    fill: bool = False,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Any = None,
    offset: Any = None,
    nodata: float | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> Data:
    """Dehaze an array. Dask-backed data stays lazy. The dates of a cube help to measure each other's haze.

    Args:
        data: A DataArray, a Dataset with a variable for each band, or a NumPy or dask array.
        scale: Reflectance is value x scale + offset. It may vary by band, by date or by both.
        offset: In reflectance. It may vary as `scale` may.

    Returns:
        The same kind of array, with the same type, coordinates and chunks.
    """
    given = dict(locals())
    from rsdehaze.arrays import dehazed

    return dehazed(given)


@public
def estimate_haze(
    data: Any,
    method: str = "auto",
    *,
    param: Settings | None = None,
    strength: float = 1.0,
    weights: PathOrUrl | None = None,
    guide: Any = None,
    model: Any = None,
    radar: Any = None,
    neighbours: int | None = None,
    fill: bool = False,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Any = None,
    offset: Any = None,
    nodata: float | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> xr.Dataset:
    """Map the haze that `dehaze` would remove.

    Args:
        data: As for `dehaze`.
        scale: As for `dehaze`.
        offset: As for `dehaze`.

    Returns:
        `haze_amount`, `uncertainty`, `class` and `transmission`; and `usable`, which is true where a pixel is valid
        and the ground shows: clear or corrected, not cloud, shadow or filled.
    """
    given = dict(locals())
    from rsdehaze.arrays import haze_layers

    return haze_layers(given)


@public
def composite[Data](
    data: Data,
    *,
    strength: float = 1.0,
    weights: PathOrUrl | None = None,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Any = None,
    offset: Any = None,
    nodata: float | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
) -> Data:
    """Make one cloud-free image from the dates of a cube, as `mosaic` does from files. Dask-backed data stays lazy.

    Args:
        data: A cube with a time dimension, in any form that `dehaze` takes. If several dates are clear, the first wins.
        scale: As for `dehaze`.
        offset: As for `dehaze`.

    Returns:
        The first date's array with the composite in its spectral bands, and without its time. In xarray, the
        coordinate `source` is the position of each pixel's date (-1 for none), and `source_class` its class there.
    """
    given = dict(locals())
    from rsdehaze.arrays import composed

    return composed(given)
