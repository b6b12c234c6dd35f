"""`mosaic`: the run that makes one image of many scenes. `composite` shares its steps."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rsdehaze.io.gdal import SIDE_TAG
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.opening import open_file
from rsdehaze.io.products.listing import scenes_among
from rsdehaze.io.regrid import common_grid, overlaps, scene_on_grid
from rsdehaze.io.staging import beside, geotiff_path, staged
from rsdehaze.keywords import public
from rsdehaze.methods.fitted import Fitted, with_provenance
from rsdehaze.methods.registry import choose_method
from rsdehaze.networks.physnet import ALIGN_CELLS
from rsdehaze.ops.cells import CELL
from rsdehaze.ops.device import device_queue, float32_maths
from rsdehaze.ops.encode import rewrite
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
)
from rsdehaze.run import area_of_interest
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import CLASS_MEANINGS, CLOUD, clipped
from rsdehaze.series.dates import at_level, common_level, require_comparable, vote
from rsdehaze.series.mosaic import HALO, Composite
from tiling.grid import Tile, Window, split
from tiling.schedule import default_workers, stream

TILE_PX = 1024
SOURCE_SUFFIX = ".source.tif"
# The network's cells must lie alike in every window.
ALIGN = ALIGN_CELLS * CELL


@public
def mosaic(
    sources: PathOrUrl | Iterable[PathOrUrl],
    target: PathOrUrl,
    *,
    strength: float = 1.0,
    weights: PathOrUrl | None = None,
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
    cog: bool = False,
    co: Settings | None = None,
    overwrite: bool = False,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Make one cloud-free, seamless GeoTIFF from overlapping or adjacent scenes.

    Each pixel comes from the scene that is clearest there, and from the earliest in the list if several are clear.
    The result has the CRS, pixel size, spectral bands and units of the first scene.

    Args:
        sources: Scenes. A folder that is not a product stands for the scenes in it.
        target: The GeoTIFF to write. NAME.source.tif beside it says which scene each pixel came from.

    Returns:
        `sources`, with each scene's `name`, its `share` of the pixels and any `advice` on how it was read; and
        `cloud_fraction`, the share that is cloud or shadow in every scene.
    """
    given = locals()
    read, how = ReadOptions.among(given), MethodOptions.among({**given, "method": "physnet"})
    write, compute = WriteOptions.among(given), ComputeOptions.among(given)
    path = geotiff_path(target)
    threads = compute.workers or default_workers()
    with float32_maths, ExitStack() as stack:
        scenes = [stack.enter_context(open_file(source, read)) for source in scenes_among(sources, without=path)]
        inputs = [file for scene in scenes for file in scene.header.files]
        draft = stack.enter_context(staged(path, [*inputs, *filter(None, [how.weights])], write.overwrite))
        whole = replace(scenes[0].header, grid=common_grid([scene.header for scene in scenes]), gcps=None, tags={})
        area = area_of_interest(aoi, aoi_crs, whole)
        fits = _fit_all(scenes, how, compute.workers)
        header = _header(fits, whole)
        task = partial(_tile, fits, header, compute.device)
        region, header = (area.window, area.cropped(header)) if area else (Window.whole(header.shape), header)
        layout = Layout.choose(header, compute.tile_size or TILE_PX, write.co, threads, write.cog)
        side = _source_header(header, scenes)
        write_image = stack.enter_context(geotiff(draft, header, layout))
        side_layout = Layout.choose(side, layout.tile_size, {}, threads, write.cog)
        write_side = stack.enter_context(geotiff(beside(draft, SOURCE_SUFFIX), side, side_layout, categorical=True))
        pixels, hidden = np.zeros(len(scenes) + 1, int), 0  # by each scene's number; 0 is no scene

        def consume(core: Window, result: tuple[np.ndarray, np.ndarray]) -> None:
            nonlocal pixels, hidden
            image, origin = result
            inside, place = area.inside(core) if area else None, core.relative_to(region)
            write_image(place, *clipped(image, origin[0] > 0, inside, header))
            origin, _ = clipped(origin, None, inside, side)
            write_side(place, origin, None)
            numbers, classes = origin
            pixels += np.bincount(numbers.ravel(), minlength=len(pixels))
            hidden += int((classes >= CLOUD).sum())

        stream(task, list(split(region, (layout.tile_size,) * 2)), consume, threads, progress)
    total = max(1, int(pixels[1:].sum()))
    shares = (pixels[1:] / total).tolist()
    used = [
        {"name": one.scene.name, "share": share, "advice": one.scene.radiometry.doubts}
        for one, share in zip(fits, shares, strict=True)
    ]
    return {"target": str(path), "sources": used, "cloud_fraction": hidden / total}


def add_scene(device: str, number: int, composite: Composite, first: Fitted, fitted: Fitted) -> Composite:
    """One step of a mosaic, or of a composite: a window's best pixels so far, with those of one more scene."""
    require_comparable(first.scene, fitted.scene)
    bands = first.scene.bands.matches_in(fitted.scene.bands, fitted.scene.name)
    unit = fitted.scene.radiometry.in_units_of(first.scene.radiometry)
    return device_queue.run(device, partial(composite.added, number, fitted, bands, unit))


def stored(image: np.ndarray, scene: Scene, nodata: float | None) -> np.ndarray:
    """Working units as a scene stores its spectral bands. NaN becomes `nodata`, which no other value does."""
    scales, offsets = scene.radiometry.scaling(scene.spectral)
    values, dtype = (image - offsets) / scales, scene.header.dtype
    missing, whole = ~np.isfinite(values), Window.whole(image.shape[1:])
    values[missing] = 0
    rounded = rewrite(torch.from_numpy(values), None, whole, range(len(values)), lambda part, _: part, dtype, nodata)
    result = rounded.numpy().astype(dtype)
    result[missing] = nodata or 0  # only now, since float32 cannot hold every nodata value
    return result


def _fit_all(scenes: list[Scene], how: MethodOptions, workers: int | None) -> list[Fitted]:
    """Fit each scene. No sample is kept, so a scene whose level the others change is surveyed again."""

    def fit(scene: Scene) -> Fitted:
        with scene:
            return Fitted.of(*scene.survey(workers), choose_method(how, scene), how)

    fits = [fit(scene) for scene in scenes]
    level = common_level([vote(one.scene) for one in fits])
    return [one if (scene := at_level(one.scene, level)) is one.scene else fit(scene) for one in fits]


def _header(fits: list[Fitted], whole: Header) -> Header:
    """The mosaic's header: the first scene's spectral bands, on the grid of `whole`."""
    first, method, how = fits[0].scene, fits[0].method, fits[0].options
    own = replace(first, assembled=True).output_header()
    bands = tuple(own.bands[index] for index in first.spectral)
    tags = with_provenance({}, method, how, method.weights_identity(first.bands, how), first.radiometry.certain_level)
    nodata = own.nodata
    if nodata is None and own.dtype.itemsize > 1:  # 8 bits have no value to spare, and get a mask
        nodata = np.nan if own.dtype.kind == "f" else 0
    return replace(whole, bands=bands, nodata=nodata, has_mask=nodata is None, tags={"": tags}, overviews=())


def _source_header(header: Header, scenes: list[Scene]) -> Header:
    names = {f"SCENE_{number}": scene.name for number, scene in enumerate(scenes, 1)}
    bands = BandHeader("scene", tags={"": names}), BandHeader("class", tags={"": {"CLASSES": CLASS_MEANINGS}})
    return Header(
        header.name,
        header.grid,
        np.dtype("uint16"),
        bands,
        tags={"": {SIDE_TAG: SOURCE_SUFFIX}},
        storage={"COMPRESSION": "DEFLATE"},
    )


def _tile(fits: list[Fitted], header: Header, device: str, core: Window) -> tuple[np.ndarray, np.ndarray]:
    """A tile's stored values, and each pixel's scene and class."""
    window = Tile.around(core, header.shape, HALO, ALIGN).padded
    composite, here = Composite.empty(window, len(header.bands)), replace(header, grid=header.grid.crop(window))
    for number, fitted in enumerate(fits, 1):
        if len(fits) == 1 or header.grid.matches(fitted.scene.grid) or overlaps(fitted.scene.header, here):
            with fitted.scene:  # so that a mosaic of many scenes keeps few files open
                placed = replace(fitted, scene=scene_on_grid(fitted.scene, header))
                composite = add_scene(device, number, composite, fits[0], placed)
    image, origin = composite.finished(core)
    return stored(image, fits[0].scene, header.nodata), origin.astype("uint16")
