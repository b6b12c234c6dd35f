"""What the pixels say of a claim: that a scene has no offset, or that its bands come in a certain order."""

from dataclasses import replace

import numpy as np

from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, NIR_UM, RED_UM, BandSet
from rsdehaze.scene.validity import Block

CONTRAST_ROWS = 512
# Over land, blue has at most about as much fine contrast as red, and mostly two thirds of it.
SWAPPED_CONTRAST = 1.15
# Under a clear sky blue keeps at least this share of red's contrast, and of its own brightness.
MIN_BLUE_OF_RED, MIN_BLUE_CONTRAST = 0.4, 0.04
# Clear land has at least this much contrast in the near infrared. Cloud as bright as an offset leaves less.
MIN_NIR_CONTRAST = 0.006
# With 0.1 added, clear ground is under the first in some band, and surface blue is under the second.
MAX_SHIFTED_DARKEST, MAX_SHIFTED_SURFACE_BLUE = 0.175, 0.155
ORDER_ADVICE = (
    "The pixels show that red and blue are stored the other way round, so that order is used; --bands settles it."
)


def contrasts(sample: list[Block], bands: list[int]) -> np.ndarray:
    """Each band's mean second difference along rows, in stored values: the fine texture that haze dims."""
    step = 1 + sum(block.window.shape[0] for block in sample) // CONTRAST_ROWS
    totals, count = np.zeros(len(bands)), 0
    for block in sample:
        valid = np.ones((1, *block.window.shape), bool) if block.valid is None else block.valid[bands]
        whole = np.logical_and.reduce(valid[:, ::step])
        bends = np.abs(np.diff(np.where(whole, block.values[bands, ::step], 0).astype(float), 2))
        whole = whole[:, 2:] & whole[:, 1:-1] & whole[:, :-2]
        totals, count = totals + bends[:, whole].sum(1), count + int(whole.sum())
    return totals / max(count, 1)


def shows_offset(bands: BandSet, darkest: np.ndarray, median: np.ndarray, contrast: np.ndarray) -> bool:
    """Whether a scene with nothing dark in it is clear ground plus 0.1. The terms are reflectance, for each band.

    Haze lowers contrast, and most in the blue. An offset is the same in every band and leaves contrast alone.
    """
    blue, red, nir = (bands.nearest(um) for um in (BLUE_UM, RED_UM, NIR_UM))
    if blue is None or red is None or np.nanmin(darkest) > MAX_SHIFTED_DARKEST:
        return False
    if contrast[blue] < MIN_BLUE_OF_RED * contrast[red]:
        return False
    if darkest[blue] < MAX_SHIFTED_SURFACE_BLUE or nir is None:
        return bool(contrast[blue] > MIN_BLUE_CONTRAST * (median[blue] - 0.1))
    return bool(contrast[nir] > max(MIN_NIR_CONTRAST, 1.3 * contrast[blue]))


def in_order_shown(bands: BandSet, median: np.ndarray, contrast: np.ndarray) -> BandSet:
    """With red and blue swapped, if a preset or colour tags gave their order and the land contradicts it."""
    blue, green, red, nir = (bands.nearest(um) for um in (BLUE_UM, GREEN_UM, RED_UM, NIR_UM))
    if blue is None or green is None or red is None or nir is None or abs(blue - red) != 2:
        return bands
    if not bands.bands[blue].is_presumed or not contrast[blue] > SWAPPED_CONTRAST * contrast[red]:
        return bands
    # Water and snow have more contrast in the blue too, but neither is brightest in the near infrared.
    plants = median[nir] > 1.4 * median[[blue, green, red]].max()
    soil = median[nir] > median[blue] > 1.08 * median[green] > 1.08**2 * median[red]
    if not (plants or soil):
        return bands
    swapped = list(bands.bands)
    swapped[blue], swapped[red] = (replace(swapped[index], found_from="the pixels") for index in (red, blue))
    return replace(bands, bands=tuple(swapped))
