"""A simulated landscape under simulated haze, dehazed: as one scene, and as a series."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from rasterio.crs import CRS
from rasterio.transform import Affine

from rsdehaze.api import dehaze_file
from rsdehaze.errors import OptionError, TargetError
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.staging import geotiff_path, staged
from rsdehaze.keywords import public
from rsdehaze.ops.device import float32_maths
from rsdehaze.options import PathOrUrl, Progress, checked
from rsdehaze.report.document import Report
from rsdehaze.report.preview import Stretch
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.scaling import REFLECTANCE_SCALE
from rsdehaze.scene.sensors import COMMON_NAMES
from rsdehaze.simulation.landscape import coastal_farmland
from rsdehaze.simulation.simulate import simulate
from tiling.grid import Window

BANDS = ("blue", "green", "red", "nir", "swir16", "swir22")
MAX_SIZE = 4096
CLEAR, HAZY, DEHAZED, PICTURE = "clear.tif", "hazy.tif", "dehazed.tif", "before-after.png"
DATES, SERIES_PICTURE = "dates", "series.png"


@public
def landscape(target: PathOrUrl, size: int = 512, seed: int = 0, overwrite: bool = False) -> None:
    """Write a generated, haze-free scene to try things on: six bands of surface reflectance at 10 m.

    Args:
        target: The GeoTIFF to write.
        size: Its side in pixels.
    """
    seed, overwrite = checked("seed", seed), checked("overwrite", overwrite)
    path = geotiff_path(target)
    if not 1 <= size <= MAX_SIZE:
        raise OptionError(f"a landscape's size must be from 1 to {MAX_SIZE} pixels, not {size}")
    with float32_maths:
        surface = coastal_farmland(seed, np.array([COMMON_NAMES[name] for name in BANDS]), (size, size))
    header = Header(
        path.name,
        Grid((size, size), CRS.from_epsg(32633), Affine(10, 0, 400_000, 0, -10, 4_700_000)),
        np.dtype("uint16"),
        tuple(BandHeader(name, scale=REFLECTANCE_SCALE) for name in BANDS),
        nodata=0,
        tags={"": {LEVEL_TAG: "sr", "TIFFTAG_IMAGEDESCRIPTION": "Simulated by rsdehaze; not a real place"}},
    )
    with (
        staged(path, [], overwrite) as draft,
        geotiff(draft, header, Layout.choose(header, 512, {}, 2)) as write,
    ):
        write(
            Window.whole(header.shape),
            (surface / REFLECTANCE_SCALE).round().clamp(1, 65535).numpy().astype("uint16"),
            None,
        )


def run_demo(folder: Path, size: int, seed: int, overwrite: bool, progress: Progress | None = None) -> Report:
    """Write a hazy scene and a series into `folder`, with a picture of each. Returns the scene's report."""
    from rsdehaze.demo_series import FILES, SIZE, season_figure, write_season

    names = CLEAR, HAZY, DEHAZED, PICTURE, SERIES_PICTURE, *(f"{DATES}/{name}" for name in FILES)
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise TargetError(f"{folder / taken[0]} exists; pass --overwrite to replace it")
    try:
        (folder / DATES).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TargetError(f"cannot make the folder {folder}: {error.strerror}") from error
    landscape(folder / CLEAR, size, seed, overwrite)
    simulate(folder / CLEAR, folder / HAZY, ("aerosol", "cirrus"), seed=seed, overwrite=overwrite)
    report = dehaze_file(
        folder / HAZY, folder / DEHAZED, reference=folder / CLEAR, overwrite=overwrite, progress=progress
    )
    with staged(folder / PICTURE, [], overwrite) as draft:
        _before_and_after(report).save(draft)
    with TemporaryDirectory() as scratch:
        landscape(ground := Path(scratch) / CLEAR, SIZE, seed)
        dates = write_season(ground, folder / DATES, overwrite)
    with staged(folder / SERIES_PICTURE, [], overwrite) as draft:
        season_figure(dates).savefig(draft)
    return report


def _before_and_after(report: Report) -> Image.Image:
    preview = report.preview
    assert preview is not None
    stretch = Stretch.fit(preview, report["scene"])
    before, after = stretch.colours(preview.before), stretch.colours(preview.after)
    picture = Image.fromarray(np.hstack([before, np.full((len(before), 8, 3), 255, "uint8"), after]))
    for left, label in ((10, "Simulated haze"), (before.shape[1] + 18, f"After {report['settings']['method']}")):
        ImageDraw.Draw(picture).text(
            (left, 8), label, "white", ImageFont.load_default(22), stroke_width=2, stroke_fill="black"
        )
    return picture
