"""The demo's time series: one field through a season of haze, cloud and shadow, up to its harvest."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import rasterio
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from rsdehaze.api import dehaze, estimate_haze, open_series
from rsdehaze.scene.scaling import REFLECTANCE_SCALE
from rsdehaze.simulation.simulate import simulate
from tiling.grid import Window

SIZE = 256
FIELD = Window(104, 96, 152, 160)
# Reflectance in the demo's six bands.
CROP, STUBBLE = (0.032, 0.07, 0.035, 0.43, 0.2, 0.09), (0.085, 0.13, 0.195, 0.29, 0.36, 0.27)
# For each date: how far the crop covers the soil, the sky, and the seed that puts that sky over the field.
SEASON = (
    (0.6, None, 0),
    (0.7, "smoke", 1),
    (0.8, None, 0),
    (0.88, "opaque-cloud", 36),
    (0.94, None, 0),
    (0.98, "aerosol", 5),
    (1.0, "opaque-cloud", 18),
    (1.0, None, 0),
    (0.0, None, 0),
    (0.0, "opaque-cloud", 30),
    (0.0, None, 0),
)
FILES = [f"{date(2024, 6, 1) + timedelta(5 * step)}.tif" for step in range(len(SEASON))]


def write_season(ground: Path, folder: Path, overwrite: bool) -> list[Path]:
    """Write each date into `folder`. `ground` is a scratch landscape of `SIZE` pixels a side, to draw the field on."""
    texture = np.random.default_rng(0).normal(1, 0.04, FIELD.shape)
    for name, (cover, sky, seed) in zip(FILES, SEASON, strict=True):
        spectrum = _spectrum(cover) / REFLECTANCE_SCALE
        with rasterio.open(ground, "r+") as scene:
            scene.write(np.multiply.outer(spectrum, texture).astype("uint16"), window=FIELD.ranges)
        simulate(ground, folder / name, sky or "aerosol", amount=1 if sky else 0, seed=seed, overwrite=overwrite)
    return [folder / name for name in FILES]


def _spectrum(cover: float) -> np.ndarray:
    return cover * np.array(CROP) + (1 - cover) * np.array(STUBBLE)


def season_figure(files: list[Path]) -> Figure:
    """Each date before and after, above the field's NDVI."""
    raw = open_series(files, select="red,green,blue,nir,swir16,swir22").load()
    usable, filled = estimate_haze(raw).usable, dehaze(raw, fill=True)
    figure = Figure((13, 6), layout="constrained")
    rows = figure.add_gridspec(2, height_ratios=(2, 3))
    pictures, chart = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    for row, cube, label in zip(pictures.subplots(2, len(files)), (raw, filled), ("raw", "filled"), strict=True):
        for panel, scene in zip(row, cube.values, strict=True):
            colours = np.moveaxis(scene[:3], 0, -1) / 0.35
            panel.imshow(colours.clip(0, 1) ** 0.7)
            panel.add_patch(Rectangle((FIELD.left, FIELD.top), *FIELD.shape[::-1], fill=False, edgecolor="yellow"))
            panel.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)
    axes = chart.subplots()
    curves = {"raw": (raw, "x:"), "masked": (raw.where(usable), "s--"), "dehazed and filled": (filled, "o-")}
    for label, (cube, style) in curves.items():
        red, nir = (cube.sel(band=name)[:, *FIELD.slices] for name in ("red", "nir"))
        axes.plot(cube.time, ((nir - red) / (nir + red)).mean(["y", "x"]), style, label=label)
    red, nir = np.transpose([_spectrum(cover)[2:4] for cover, _, _ in SEASON])
    axes.plot(raw.time, (nir - red) / (nir + red), color="0.85", linewidth=7, zorder=0, label="the ground")
    axes.set(ylabel="NDVI of the field", title="A simulated season: haze, cloud and shadow, and a real harvest")
    axes.xaxis.set_major_formatter(DateFormatter("%d %b"))
    axes.set_xticks(raw.time.values)
    axes.legend(loc="upper right")
    return figure
