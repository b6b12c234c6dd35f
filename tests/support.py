"""Small scenes for tests, and ways to run and read them."""

import sys
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from click.testing import CliRunner
from rasterio.transform import Affine
from scipy.ndimage import gaussian_filter

import rsdehaze
from rsdehaze.cli import cli
from rsdehaze.io.opening import like, open_beside, open_file
from rsdehaze.methods.fitted import Fitted
from rsdehaze.methods.registry import choose_method
from rsdehaze.options import MethodOptions, ReadOptions
from rsdehaze.simulation.landscape import coastal_farmland
from tiling.grid import Tile, Window, split

NAMES = ("B02", "B03", "B04", "B08")
WAVELENGTHS = (0.492, 0.56, 0.665, 0.833)
TRANSFORM = Affine(10, 0, 500_000, 0, -10, 5_000_000)
COMMAND = [sys.executable, "-m", "rsdehaze"]
SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="needs the reference data in ../shared")
_numbers = count()


@cache
def _ground(shape, seed, wavelengths):
    surface = coastal_farmland(seed, np.array(wavelengths), tuple(max(side, 64) for side in shape)).numpy()
    return surface[:, : shape[0], : shape[1]].clip(0.002, 1)


def clear(shape=(200, 264), seed=1, wavelengths=WAVELENGTHS):
    """Surface reflectance x 10000."""
    return (_ground(shape, seed, wavelengths) * 1e4).round().astype("uint16")


def veiled(ground, depth, wavelengths=WAVELENGTHS, airlight=2400):
    """Textbook haze, independent of the product's simulator."""
    transmission = np.exp(-depth * (np.array(wavelengths)[:, None, None] / 0.49) ** -1)
    return (ground * transmission + airlight * (1 - transmission)).round().astype(ground.dtype)


def hazy(shape=(200, 264), seed=1, wavelengths=WAVELENGTHS):
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    return veiled(clear(shape, seed, wavelengths), 0.35 + 0.15 * np.sin(columns / 70) * np.cos(rows / 50), wavelengths)


def moved(rows, columns):
    """The transform of a window that begins at this pixel."""
    return Affine(10, 0, TRANSFORM.c + 10 * columns, 0, -10, TRANSFORM.f - 10 * rows)


def picture(values):
    """8-bit RGB from blue, green and red reflectance x 10000."""
    return ((values[[2, 1, 0]] / 3500).clip(0, 1) ** 0.7 * 253 + 1).round().astype("uint8")


def write(path, values, names=NAMES, scale=1e-4, offset=0, tags=None, mask=None, colours=None, **profile):
    """`names=None` and `scale=None` leave those out."""
    bands, height, width = values.shape
    profile = {"driver": "GTiff", "crs": "EPSG:32633", "transform": TRANSFORM, **profile}
    with rasterio.open(path, "w", count=bands, height=height, width=width, dtype=values.dtype, **profile) as dataset:
        if colours:
            dataset.colorinterp = [rasterio.enums.ColorInterp[colour] for colour in colours]
        dataset.write(values)
        if names:
            dataset.descriptions = names
        if scale:
            dataset.scales, dataset.offsets = [scale] * bands, [offset] * bands
        if mask is not None:
            dataset.write_mask(mask)
        dataset.update_tags(**(tags or {}))
    return path


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def run(source, method="dcp", **options):
    """The pixels of a run."""
    target = Path(source).with_name(f"out{next(_numbers)}.tif")
    rsdehaze.dehaze_file(source, target, method, **options)
    return read(target)


def dehazed(folder, values, method="dcp", options=None, **stored):
    """The pixels of a run on `values`, saved as `write` would."""
    return run(write(folder / f"in{next(_numbers)}.tif", values, **stored), method, **(options or {}))


def invoke(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def difference(first, second):
    return np.abs(first.astype("float64") - second).max(initial=0)


def psnr(first, second, peak=1e4):
    return -10 * np.log10(max(np.mean(((first.astype("float64") - second) / peak) ** 2), 1e-10))


def fitted(source, **options):
    """A method fitted to a file, as a run would have it."""
    how = MethodOptions(**options)
    scene, sample = open_file(source, ReadOptions()).survey()
    guides = [like(open_beside(guide, scene).survey()[0], scene) for guide in how.guide]
    return Fitted.of(scene, sample, choose_method(how, scene), how, guides)


def tiles(shape, size, halo=0, align=1):
    return [Tile.around(core, shape, halo, align) for core in split(Window.whole(shape), (size, size))]


def clouded(ground, radius=45):
    """Under one round cumulus, with its shadow beside it; and the pixels that are surely hidden or shaded."""
    rows, columns = np.indices(ground.shape[1:])
    cloud, shadow = (((radius - np.hypot(rows - 128, columns - x)) / 14).clip(0, 1) for x in (100, 205))
    shaded = ground * (1 - shadow * np.array([0.55, 0.62, 0.68, 0.75])[:, None, None])
    lumps = gaussian_filter(np.random.default_rng(0).normal(0, 1, ground.shape[1:]), 4)
    top = 6500 * (1 + 0.08 * lumps / lumps.std())
    return (shaded * (1 - cloud) + top * cloud).clip(1).astype("uint16"), (cloud == 1) | (
        (shadow == 1) & (ground[3] > 1500)
    )


def cube(*dates, names=NAMES):
    times = np.datetime64("2024-05-01", "ns") + np.arange(len(dates)) * np.timedelta64(5, "D")
    return xr.DataArray(np.stack(dates), {"time": times, "band": list(names)}, ("time", "band", "y", "x"))
