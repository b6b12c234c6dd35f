"""`fill=True` against linear interpolation in time, with real cloud laid over clear dates.

    python benchmarks/fill.py FOLDER

FOLDER holds SITE/DATE.tif as reflectance x 10000, sites.csv with the columns site and level, and dates.csv with site,
date and sky. Each date whose sky is `clear`, and which has such a date on both sides, gets the cloud and shadow of one
of its site's `broken` dates. Both are scored where that cloud lies and rsdehaze's mask finds it. Interpolation is told
which dates are clear. rsdehaze is not, and its neighbours keep their own haze and cloud. It prints a Markdown table.
"""

import argparse
import csv
import warnings
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import rsdehaze

# Against the nearest clear date, cloud adds this much blue, and shadow takes this share of the near infrared.
CLOUD_BLUE, SHADOW_NIR = (0.04, 0.12), (0.3, 0.5)
MIN_COVER = 0.05
# The default. Leaving out the dates that would not be used saves fitting them.
NEIGHBOURS = 8


def rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def band(scene: xr.DataArray, *names: str) -> np.ndarray:
    return gaussian_filter(np.nan_to_num(scene.sel(band=next(name for name in names if name in scene.band))), 1)


def cloud_cover(cloudy: xr.DataArray, clear: xr.DataArray) -> np.ndarray:
    """From 0 where a date looks like a clear one, to 1 in its cloud and shadow."""
    added = band(cloudy, "B02", "blue") - band(clear, "B02", "blue")
    ours, theirs = (band(scene, "B08", "B8A", "nir") for scene in (cloudy, clear))
    taken = (1 - ours / theirs.clip(0.15)) * (theirs > 0.15)
    return np.maximum(np.interp(added, CLOUD_BLUE, (0, 1)), np.interp(taken, SHADOW_NIR, (0, 1)))


def trials(
    cube: xr.DataArray, level: str, skies: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, float]]:
    """For each date: the truth, interpolation and the fill as (band, pixel), and the share of its cloud found."""
    clear = cube[skies == "clear"]
    clouds = [(one, cloud_cover(one, clear.sel(time=one.time, method="nearest"))) for one in cube[skies == "broken"]]
    clouds = [(one, cover) for one, cover in clouds if (cover == 1).mean() >= MIN_COVER]
    for number, (cloudy, cover) in zip(range(1, len(clear) - 1), cycle(clouds)):
        before, truth, after = clear[number - 1 : number + 2]
        along = float((truth.time - before.time) / (after.time - before.time))
        between = before.values + along * (after.values - before.values)
        covered = cube.drop_sel(time=cloudy.time.values)
        covered.loc[truth.time] = truth.values + cover * (cloudy.values - truth.values)
        nearest = np.abs(covered.time.values - truth.time.values).argsort(stable=True)[: NEIGHBOURS + 1]
        covered = covered[np.sort(nearest)].chunk(time=1)
        result = rsdehaze.dehaze(covered, level=level, fill=True).sel(time=truth.time).values
        usable = rsdehaze.estimate_haze(covered, level=level).usable.sel(time=truth.time).values
        hidden = (cover == 1) & np.isfinite(between + truth.values + result).all(0)
        scored = hidden & ~usable
        yield truth.values[:, scored], between[:, scored], result[:, scored], scored.sum() / hidden.sum()


def scores(truth: np.ndarray, guess: np.ndarray) -> tuple[float, float]:
    """PSNR with a peak of 1, and SAM in degrees."""
    cosine = (truth * guess).sum(0) / np.linalg.norm(truth, axis=0) / np.linalg.norm(guess, axis=0)
    return -10 * np.log10(np.mean((truth - guess) ** 2)), np.degrees(np.arccos(cosine.clip(-1, 1))).mean()


def show(name: str, results: list[tuple[float, ...]]) -> None:
    """Means over the dates."""
    found, psnr, sam, our_psnr, our_sam = np.array(results).T
    figures = [np.nanmean(column) for column in (psnr, our_psnr, sam, our_sam)]
    cells = [name, len(results), f"{found.mean():.0%}", *(f"{x:.2f}" for x in figures), (our_psnr > psnr).sum()]
    print(f"| {' | '.join(map(str, cells))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, everything = parser.parse_args().folder, []
    warnings.simplefilter("ignore")
    print("| Site | Dates | Cloud found | PSNR: interpolation | fill | SAM: interpolation | fill | Fill is nearer |")
    print("|---" * 8 + "|")
    for site in rows(folder / "sites.csv"):
        skies = {row["date"]: row["sky"] for row in rows(folder / "dates.csv") if row["site"] == site["site"]}
        files = [folder / site["site"] / f"{date}.tif" for date in skies]
        cube = rsdehaze.open_series(files, level=site["level"], scale=1e-4, offset=0)
        cube = cube.drop_sel(band=["B09", "B10"], errors="ignore").load()
        found = trials(cube, site["level"], np.array([skies[date] for date in sorted(skies)]))
        if results := [(share, *scores(truth, between), *scores(truth, ours)) for truth, between, ours, share in found]:
            show(site["site"], results)
            everything += results
    show("All", everything)
