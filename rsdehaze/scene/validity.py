"""Which stored values are measurements: nodata, undeclared fill, and the flags of quality bands."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Window

# What became of a valid pixel.
CLEAR, CORRECTED, CLOUD, SHADOW, FILLED = range(5)
CLASS_MEANINGS = "0 clear, 1 corrected, 2 cloud, 3 shadow, 4 filled"
# What a mask or a product's quality band says of a pixel, as bits. Only the first excludes it: thin cloud is the job.
FLAG_EXCLUDED, FLAG_CLOUD, FLAG_SHADOW, FLAG_SNOW = 1, 2, 4, 8
# By class: no data, saturated, cloud shadow, cloud of high probability, and snow.
SCL_FLAGS = {0: FLAG_EXCLUDED, 1: FLAG_EXCLUDED, 3: FLAG_SHADOW, 9: FLAG_CLOUD, 11: FLAG_SNOW}
# By bit: fill, cloud, cloud shadow and snow.
QA_PIXEL_FLAGS = {0b1: FLAG_EXCLUDED, 0b1000: FLAG_CLOUD, 0b1_0000: FLAG_SHADOW, 0b10_0000: FLAG_SNOW}
# Bands 1 to 7 saturated, dropped pixel, terrain occlusion. Bit 8 is cirrus, or a thermal gain that any desert fills.
QA_RADSAT_FLAGS = {0b1010_0111_1111: FLAG_EXCLUDED}
# Blackfill, and missing or suspect data in any band; and cloud.
UDM_FLAGS = {0b1111_1101: FLAG_EXCLUDED, 0b10: FLAG_CLOUD}

Rule = Callable[[np.ndarray], np.ndarray]
"""From the values of a band to their flags."""


def _look_up(table: np.ndarray, missing: int, values: np.ndarray) -> np.ndarray:
    """In a floating-point cube the band's nodata value, `missing`, has become NaN."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=missing).clip(0, 65535)
    return table.take(values if values.dtype == np.uint8 else values.astype("uint16", copy=False), mode="wrap")


def _bits(flags: dict[int, int], missing: int = 0) -> Rule:
    table = np.bitwise_or.reduce([(np.arange(2**12) & bits != 0) * flag for bits, flag in flags.items()])
    return partial(_look_up, np.tile(table.astype("uint8"), 16), missing)


_RULES: dict[str, Rule] = {
    "scl": partial(_look_up, np.array([SCL_FLAGS.get(value, 0) for value in range(256)], "uint8"), 0),
    "qa.?pixel|pixel.?qa": _bits(QA_PIXEL_FLAGS, missing=1),
    "bqa": _bits({0b1: FLAG_EXCLUDED}, missing=1),
    "qa.?radsat": _bits(QA_RADSAT_FLAGS),
    "udm1?": _bits(UDM_FLAGS),
    "udm2_cloud": _bits({1: FLAG_CLOUD}),
    "udm2_shadow": _bits({1: FLAG_SHADOW}),
    "udm2_snow": _bits({1: FLAG_SNOW}),
}


def flag_rules(names: list[str]) -> dict[int, Rule]:
    """The rule for each band that has one, by its position."""
    return {index: rule for index, name in enumerate(names) if (rule := flag_rule(name))}


def flag_rule(name: str) -> Rule | None:
    """The rule for the band with this name."""
    name = name.lower()
    return next((rule for key, rule in _RULES.items() if re.search(rf"(?<![a-z0-9])(?:{key})(?![a-z0-9])", name)), None)


# No optical product stores real values this low; -9999 and -32768 are common undeclared fills.
FILL_AT_OR_BELOW = -9999
FILL_AT_OR_ABOVE = 1e12
SENTINEL_2_SATURATED = 65535
# What fill of 0 becomes when Sentinel-2 and Landsat are scaled to reflectance by hand.
SCALED_FILLS = (-0.1, -0.2)
WHITES = (1.0, 255, 10000, 32767, 65535)


@dataclass(frozen=True)
class Block:
    """Stored values (band, row, column) of a window.

    `valid` has the same shape, or is None if all are valid. `mask` is the source's own, kept for the output.
    """

    window: Window
    values: np.ndarray
    valid: np.ndarray | None = None
    mask: np.ndarray | None = None
    flags: np.ndarray | None = None
    """(row, column) bits from the scene's masks and quality bands."""
    trusted: np.ndarray | None = None
    """`valid`, less blemishes and the fringe of any fill. Haze is estimated from these, and removed from all valid."""

    @classmethod
    def blank(cls, window: Window, header: Header) -> Block:
        """A window with no valid pixel."""
        shape = (len(header.bands), *window.shape)
        return cls(window, np.zeros(shape, header.dtype), np.zeros(shape, bool))

    def valid_values(self, band: int) -> np.ndarray:
        return self.values[band].ravel() if self.valid is None else self.values[band][self.valid[band]]


def clipped(
    values: np.ndarray, mask: np.ndarray | None, inside: np.ndarray | None, header: Header
) -> tuple[np.ndarray, np.ndarray | None]:
    """Values with nodata outside an area, and their mask if the raster that `header` describes has one."""
    if inside is not None:
        values = np.where(inside, values, np.array(header.nodata or 0).astype(values.dtype))
    if not header.has_mask:
        return values, None
    mask = np.ones(values.shape[1:], bool) if mask is None else mask
    return values, mask if inside is None else mask & inside


def own_flags(values: np.ndarray, bands: BandSet) -> list[np.ndarray]:
    """The flags of each quality band among the values."""
    return [rule(values[index]) for index in bands.having("qa") if (rule := flag_rule(bands.bands[index].name))]


def without_excluded(mask: np.ndarray | None, flags: list[np.ndarray]) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A mask less the pixels that any of the flags exclude, and the flags as one."""
    if not flags:
        return mask, None
    joined = reduce(np.bitwise_or, flags)
    kept = joined & FLAG_EXCLUDED == 0
    return kept if mask is None else mask & kept, joined


def find_valid(
    values: np.ndarray, mask: np.ndarray | None, nodata: float | None, bands: BandSet, limits: np.ndarray | None = None
) -> np.ndarray | None:
    """Invalid are: masked, transparent and flagged pixels, nodata, non-finite values and undeclared fill.

    `limits` are the least and greatest stored value that each band can have, once its scale is known.

    Pure black and pure white say nothing about haze even where they are real, so they always count as fill
    and pass through. That needs no search for a collar, and so cannot depend on the tile.
    """
    spectral = bands.having("spectral")
    excluded = _masked_out(values, mask, bands)
    eight_bit = values.dtype.itemsize == 1
    fills = {fill for fill in (nodata, None if eight_bit else 0) if fill is not None}
    if bands.sensor == "sentinel-2":
        fills.add(SENTINEL_2_SATURATED)
    faults: dict[int, np.ndarray] = {}
    ranges = {}
    for index in bands.having("spectral", "cirrus"):
        band = values[index]
        low, high = ranges[index] = float(band.min()), float(band.max())
        tests = [band == fill for fill in fills if not (fill < low or fill > high)]
        least, greatest = (FILL_AT_OR_BELOW, FILL_AT_OR_ABOVE) if limits is None else limits[index].tolist()
        if not (low > least and high < greatest):
            tests.append(~((band > least) & (band < greatest)))
        if bands.bands[index].role == "cirrus" and nodata != 0:
            tests = [test & (band != 0) for test in tests]  # a clear sky really is black there
        for test in tests:
            faults[index] = faults[index] | test if index in faults else test

    for fill in _uniform_fills(values.dtype, len(spectral)):
        if not any(fill < ranges[index][0] or fill > ranges[index][1] for index in spectral):
            same = values[spectral[0]] == fill
            for index in spectral[1:]:
                if not same.any():
                    break
                same &= values[index] == fill
            excluded.append(same)

    if len(spectral) >= 3 and all(ranges[index][0] < 0 for index in spectral):  # one negative value in every band
        first = values[spectral[0]]
        excluded.append(np.logical_and.reduce([first < 0, *(values[index] == first for index in spectral[1:])]))
    excluded = [where for where in excluded if where.any()]
    faults = {index: where for index, where in faults.items() if where.any()}
    if not excluded and not faults:
        return None
    valid = np.ones(values.shape, bool)
    if excluded:
        valid[:] = ~np.logical_or.reduce(excluded)
    for index, where in faults.items():
        valid[index] &= ~where
    return valid


def find_saturated(block: Block, white: np.ndarray, nodata: float | None, bands: BandSet) -> np.ndarray:
    """Those of the `white` pixels that the file does not declare empty: no measurements, but part of a picture."""
    empty = [(block.values[bands.having("spectral")] == nodata).all(0)]
    return white & ~np.logical_or.reduce([*empty, *_masked_out(block.values, block.mask, bands)])


def _masked_out(values: np.ndarray, mask: np.ndarray | None, bands: BandSet) -> list[np.ndarray]:
    return [*([] if mask is None else [~mask]), *(values[index] == 0 for index in bands.having("alpha"))]


def _uniform_fills(dtype: np.dtype, count: int) -> list[float]:
    """Values that are fill when every band has them."""
    if not count:
        return []
    if dtype.itemsize == 1:
        return [0, np.iinfo(dtype).max]
    # In a band or two, 255 or 10000 is an ordinary measurement.
    whites = WHITES if count >= 3 else (65535,) if dtype.kind == "u" else (32767,)
    if dtype.kind == "f":
        return [*whites, *(float(dtype.type(fill)) for fill in SCALED_FILLS)]
    return [white for white in whites if 255 < white <= np.iinfo(dtype).max]
