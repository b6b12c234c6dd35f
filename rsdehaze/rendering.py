"""`render`: a scene as an 8-bit true-colour picture."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from rsdehaze.errors import MethodError
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.opening import open_beside, open_file
from rsdehaze.io.staging import PICTURE_DRIVERS, output_path, staged
from rsdehaze.keywords import public
from rsdehaze.options import Bands, Level, Numbers, PathOrUrl, Progress, ReadOptions, checked
from rsdehaze.run import area_of_interest
from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, RED_UM
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.radiometry import CLEAREST_SKY_BLUE, RAYLEIGH_EXPONENT
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import find_saturated
from tiling.grid import Window, split
from tiling.schedule import default_workers, stream

RGB_UM = (RED_UM, GREEN_UM, BLUE_UM)
# No clear sky adds more than this to the blue at the top of the atmosphere.
MAX_SKY_BLUE = 0.11
# Ground is seldom brighter than this in its dimmest colour. Cloud and snow are, and must not set the stretch.
MAX_GROUND = 0.3
# Keeps a scene of only forest or water from being stretched into noise.
MIN_WHITE = 0.14
# The curve is straight up to this share of white, and then bends, so that cloud and roofs keep some detail.
SHOULDER, GAMMA = 0.65, 1.7
# The curve is tabulated up to this many times white.
CURVE_SPAN, CURVE_STEPS = 4, 2**14
SAMPLE_PIXELS = 2**16


@public
def render(
    source: PathOrUrl,
    target: PathOrUrl,
    *,
    stretch_from: PathOrUrl | Iterable[PathOrUrl] = (),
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
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write a scene as an 8-bit true-colour picture to hand to someone. It is not dehazed on the way.

    Args:
        source: Anything that `dehaze_file` reads, with a red, a green and a blue band.
        target: A .tif (a Cloud Optimized GeoTIFF), .png or .jpg. Nodata is transparent, or white in a JPEG.
        stretch_from: Take the stretch from these scenes, so that all dates of a series can share one.

    Returns:
        `black` and `white`: the stretch of red, green and blue, in reflectance where the scale is known.
    """
    read, path = ReadOptions.among(locals()), output_path(target)
    threads, driver = checked("workers", workers) or default_workers(), PICTURE_DRIVERS.get(path.suffix.lower())
    with open_file(source, read) as scene, ExitStack() as stack:
        others = []
        for other in [stretch_from] if isinstance(stretch_from, str | PathLike) else stretch_from:
            with open_beside(other, scene) as opened:  # closed until it is read, so that few files are open
                others.append(opened)
        inputs = [file for one in (scene, *others) for file in one.header.files]
        draft = stack.enter_context(staged(path, inputs, checked("overwrite", overwrite)))
        area = area_of_interest(aoi, aoi_crs, scene.header)
        scene, samples = _in_colour(scene, threads)
        samples = [] if others else samples
        for opened in others:
            with opened:
                surveyed, own = _in_colour(opened, threads)
                samples += [values * surveyed.radiometry.in_units_of(scene.radiometry) for values in own]
        black, white = _stretch(np.hstack([np.empty((3, 0)), *samples]), scene.radiometry.level)
        header = _header(area.cropped(scene.header) if area else scene.header, transparent=driver != "JPEG")
        layout = Layout.for_path(path, header, 1024, {}, threads, cog=driver is None)
        region = area.window if area else Window.whole(scene.grid.shape)
        curve = _curve(is_picture=scene.radiometry.level == "display")
        task = partial(_colours, scene, area, black, white, curve, len(header.bands))
        with geotiff(draft, header, layout) as write:
            cores = list(split(region, (layout.tile_size,) * 2))
            stream(task, cores, lambda core, values: write(core.relative_to(region), values, None), threads, progress)
    return {"black": black.tolist(), "white": white.tolist()}


def _in_colour(scene: Scene, workers: int) -> tuple[Scene, list[np.ndarray]]:
    """The surveyed scene's red, green and blue, and a sample of their valid values."""
    positions = scene.bands.positions(*RGB_UM)
    if positions is None:
        raise MethodError(f"{scene.name} is not known to have red, green and blue; name them with --bands or --sensor")
    scene, sample = scene.survey(workers)
    bands = [scene.spectral[position] for position in positions]
    step = 1 + sum(block.window.area for block in sample) // SAMPLE_PIXELS
    values = []
    for block in sample:
        image = scene.in_working_units(block, bands).reshape(3, -1)
        values.append((image if block.valid is None else image[:, block.valid[bands].all(0).ravel()])[:, ::step])
    return replace(scene, spectral=bands), values


def _stretch(values: np.ndarray, level: str) -> tuple[np.ndarray, np.ndarray]:
    """Black and white for each colour. In reflectance one gain serves all three, which keeps the colours true."""
    if level == "display" or not values.size:
        return np.zeros(3), np.ones(3)
    darkest = np.percentile(values, 0.2, axis=1)
    if level == "dn":
        return darkest, np.maximum(np.percentile(values, 99, axis=1), darkest + 1e-3)
    black = np.zeros(3)
    if level == "toa":
        sky = (np.array(RGB_UM) / BLUE_UM) ** -RAYLEIGH_EXPONENT
        max_blue = (0.9 * darkest / sky).min()
        black = sky * np.clip(max_blue, CLEAREST_SKY_BLUE, MAX_SKY_BLUE)
    values = values - black[:, None]
    ground = values[:, values.min(0) < MAX_GROUND]
    ground = ground if ground.shape[1] > values.shape[1] / 10 else values
    return black, black + max(MIN_WHITE, 1.15 * np.percentile(ground.max(0), 98))


def _curve(is_picture: bool) -> np.ndarray:
    """The 8-bit value for each step of brightness, from black up to `CURVE_SPAN` times white."""
    light = np.linspace(0, CURVE_SPAN, CURVE_STEPS)
    if not is_picture:
        bent = SHOULDER + (1 - SHOULDER) * (light - SHOULDER) / (np.abs(light - SHOULDER) + 1 - SHOULDER) * 1.1
        light = np.where(light < SHOULDER, light, bent) ** (1 / GAMMA)
    return (light.clip(0, 1) * 255).round().astype("uint8")


def _header(scene: Header, transparent: bool) -> Header:
    bands = tuple(BandHeader(colour, colour) for colour in ("red", "green", "blue", "alpha")[: 3 + transparent])
    tags = {domain: items for domain, items in scene.tags.items() if domain == "RPC"}
    tags[""] = {name: value for name, value in scene.tags.get("", {}).items() if name == "AREA_OR_POINT"}
    return Header(scene.name, scene.grid, np.dtype("uint8"), bands, gcps=scene.gcps, tags=tags)


def _colours(
    scene: Scene, area: Any, black: np.ndarray, white: np.ndarray, curve: np.ndarray, planes: int, window: Window
) -> np.ndarray:
    """A window of the picture. Saturated pixels are invalid as measurements, but are shown."""
    block = scene.read(window)
    image, shown = scene.in_working_units(block, scene.spectral), np.ones(window.shape, bool)
    if block.valid is not None:
        is_white = ((image > white[:, None, None] * 0.99) & np.isfinite(image)).all(0)
        shown = block.valid[scene.spectral].any(0) | find_saturated(block, is_white, scene.header.nodata, scene.bands)
    if area and (inside := area.inside(window)) is not None:
        shown &= inside
    with np.errstate(over="ignore", invalid="ignore"):  # nodata may be huge, or NaN
        image -= black.astype("float32")[:, None, None]
        image *= ((CURVE_STEPS - 1) / CURVE_SPAN / (white - black)).astype("float32")[:, None, None]
        steps = (image.clip(0, CURVE_STEPS, out=image) + 0.5).astype("int32")
    result = np.full((planes, *window.shape), 255, "uint8")
    np.copyto(result[:3], curve.take(steps, mode="clip"), where=shown)
    result[3:, ~shown] = 0
    return result
