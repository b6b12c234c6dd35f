"""How stored values become working units, from what is given, what is declared and what the pixels show."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from rsdehaze.errors import RadiometryError
from rsdehaze.options import Level, ReadOptions
from rsdehaze.scene.bands import BLUE_UM, NIR_UM, RED_UM, BandSet
from rsdehaze.scene.claims import contrasts, shows_offset
from rsdehaze.scene.header import Header
from rsdehaze.scene.validity import Block
from tiling.grid import thinning_step

MAX_VALUES_PER_BAND = 2**18
REFLECTANCE_SCALE = 1e-4
SENTINEL_2_OFFSET = -0.1
LANDSAT_SR_SCALE, LANDSAT_SR_OFFSET = 2.75e-5, -0.2
# A value this far below zero reflectance does not occur, so a dark tail there rules an offset out.
IMPOSSIBLY_DARK = -0.015
# Land whose dark end lies under this is unusual, though water is not.
NEARLY_BLACK = 0.02
# Landsat's own correction overshoots further, over water and shadow.
IMPOSSIBLY_DARK_LANDSAT = -0.08
# Snow under a low sun passes 1, but the middle of a scene never passes this.
BRIGHTEST_MEDIAN = 1.6
DIMMEST_HIGHLIGHT = 0.004
# With a scale that gives 8-bit values no more range than this, they are a picture made from the scaled ones.
MIN_8_BIT_RANGE = 0.05
# With the offset in, blue is at least this at the top of the atmosphere.
SHIFTED_TOA_BLUE = 0.145
# A scene with nothing darker than this is cloud or snow.
MAX_DOUBTFUL_DARKEST = 0.3
OFFSET_DOUBT = "No band is dark enough to rule out Sentinel-2's +1000 offset"


@dataclass(frozen=True)
class Tails:
    """Percentiles of each band's stored values; NaN for bands that do not measure reflected light."""

    darkest: np.ndarray
    dark: np.ndarray
    low: np.ndarray
    median: np.ndarray
    bright: np.ndarray
    contrast: np.ndarray
    """Not a percentile; see `claims.contrasts`. Only for the visible and near-infrared bands."""

    @classmethod
    def of(cls, sample: list[Block], bands: BandSet) -> Tails:
        table = np.full((5, len(bands.bands)), np.nan)
        optical = bands.having("spectral", "cirrus")
        table[:, optical] = percentiles(sample, optical, [0.1, 1, 10, 50, 99.5])
        contrast = np.full(len(bands.bands), np.nan)
        judged = [index for um in (BLUE_UM, RED_UM, NIR_UM) if (index := bands.nearest(um)) is not None]
        contrast[judged] = contrasts(sample, judged)
        darkest, dark, low, median, bright = table
        return cls(darkest, dark, low, median, bright, contrast)

    @property
    def fit_8_bits(self) -> bool:
        return _nanmax(self.bright) <= 255 and _nanmax(np.ravel(astuple(self)[:5]) % 1) == 0


@dataclass(frozen=True)
class Scaling:
    """Each band's scale and offset to working units, and what they were decided from."""

    scales: np.ndarray
    offsets: np.ndarray
    found_from: str
    advice: tuple[str, ...] = ()
    offset_assumed: bool = False

    def apply(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.scales + self.offsets


def percentiles(sample: list[Block], indexes: list[int], levels: list[float]) -> np.ndarray:
    """(level, band) percentiles of the stored values; NaN for a band with none."""
    step = thinning_step((block.window for block in sample), MAX_VALUES_PER_BAND)
    columns = []
    for index in indexes:
        values = np.sort(np.concatenate([[], *(block.valid_values(index)[::step] for block in sample)]))
        ranks = (np.array(levels) / 100 * (len(values) - 1)).round().astype(int)
        columns.append(values[ranks] if len(values) else np.full(len(levels), np.nan))
    return np.array(columns).T


def is_given(name: str, header: Header, options: ReadOptions) -> bool:
    """Whether the user stated the level, scale or offset: to this call, or to the `open_scene` that made the array."""
    return getattr(options, name) is not None or name in header.given


def _per_band(given: Sequence[float] | None, declared: list[float]) -> np.ndarray:
    return np.broadcast_to(np.array(declared if given is None else given, "float64"), len(declared))


def _nanmax(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values))


def _nanmin(values: np.ndarray) -> float:
    return float(np.fmin.reduce(values))


def reflectance_scaling(
    header: Header, bands: BandSet, tails: Tails, options: ReadOptions, level: Level | None
) -> Scaling | None:
    """How stored values become reflectance, or None if nothing says that they can."""
    spectral = bands.having("spectral")
    scales = _per_band(options.scale, [band.scale for band in header.bands])
    offsets = _per_band(options.offset, [band.offset for band in header.bands])
    if not (np.isfinite(scales + offsets) & (scales > 0))[spectral].all():
        raise RadiometryError(
            f"{header.name} declares a scale or offset that cannot be used; pass --scale and --offset"
        )
    has_scale = options.scale is not None or bool((scales[spectral] != 1).any())
    scale_given, offset_given, level_given = (is_given(name, header, options) for name in ("scale", "offset", "level"))
    has_offset = offset_given or bool(offsets[spectral].any())
    is_sentinel_2 = bands.sensor == "sentinel-2"
    count, stated_by = len(scales), header.stated_by
    in_range = header.dtype.kind == "f" and not _nanmax(tails.median) > BRIGHTEST_MEDIAN
    stale = in_range and has_scale and options.scale is None and _nanmax(tails.bright * scales) < DIMMEST_HIGHLIGHT

    if header.dtype.itemsize == 1 and options.scale is None and 255 * _nanmax(scales[spectral]) < MIN_8_BIT_RANGE:
        return None
    if stale:  # as after `array * 0.0001`, which keeps the attributes
        scaling = _scaled_already(offsets, spectral, tails, options)
    elif has_scale:
        scaling = Scaling(scales, offsets, "--scale" if options.scale else stated_by or "the file's scale and offset")
    elif in_range:
        scaling = Scaling(scales, offsets, "floating-point values in the range of reflectance")
    elif header.dtype.itemsize == 1:
        return None
    elif level == "sr" and _is_landsat(bands) and not has_offset and _fits_landsat_scaling(tails):
        scaling = Scaling(
            np.full(count, LANDSAT_SR_SCALE), np.full(count, LANDSAT_SR_OFFSET), "Landsat Collection 2 band names"
        )
    elif is_sentinel_2 or level == "sr" or level_given:
        # Sentinel-2's own metadata gives the offset in stored values: -1000.
        offsets = np.where(np.abs(offsets) > 1, offsets * REFLECTANCE_SCALE, offsets)
        why = "Sentinel-2 band names" if is_sentinel_2 else "the usual reflectance x 10000"
        scaling = Scaling(np.full(count, REFLECTANCE_SCALE), offsets, why)
    else:
        return None

    darkest = scaling.apply(tails.darkest)
    if not (has_offset or stated_by) and _nanmin(darkest) + SENTINEL_2_OFFSET > IMPOSSIBLY_DARK:
        counts = np.allclose((scales if stale else scaling.scales)[spectral], REFLECTANCE_SCALE)
        blue = bands.nearest(BLUE_UM)
        # Even a clear sky is brighter than that at the top of the atmosphere.
        too_dark = level == "toa" and blue is not None and darkest[blue] < SHIFTED_TOA_BLUE
        if (counts or in_range) and (bands.having("cirrus") or not too_dark):
            scaling = _with_offset_in_doubt(scaling, bands, tails, undeclared=counts and (scale_given or not has_scale))
    if not _is_plausible(header, bands, tails, options, scaling):
        return None
    return scaling if offset_given or not has_offset else _with_declared_offset(header, bands, scaling, tails)


def _with_offset_in_doubt(scaling: Scaling, bands: BandSet, tails: Tails, undeclared: bool) -> Scaling:
    """No band rules out Sentinel-2's offset. `undeclared` values are reflectance x 10000 without saying so."""
    shifted = replace(scaling, offsets=np.full(len(scaling.scales), SENTINEL_2_OFFSET))
    is_sentinel_2 = bands.sensor == "sentinel-2"
    if bands.sensor and not is_sentinel_2:  # other sensors never had it
        return scaling
    if is_sentinel_2 and bands.having("cirrus"):  # no haze lifts the cirrus band so
        return replace(shifted, found_from=f"{scaling.found_from}, with the +1000 offset that the cirrus band shows")
    terms = scaling.apply(tails.darkest), scaling.apply(tails.median), tails.contrast * scaling.scales
    if (is_sentinel_2 and undeclared) or shows_offset(bands, *terms):
        found_from = f"{scaling.found_from}, with the +1000 offset assumed"
        return Scaling(
            shifted.scales, shifted.offsets, found_from, (f"{OFFSET_DOUBT}; if it has none, pass --offset 0.",), True
        )
    if _nanmin(terms[0]) > MAX_DOUBTFUL_DARKEST:
        return scaling
    return replace(scaling, advice=(f"{OFFSET_DOUBT}; if the values hold it, pass --offset -0.1.",))


def _scaled_already(offsets: np.ndarray, spectral: list[int], tails: Tails, options: ReadOptions) -> Scaling:
    """The declared offset may have been added too. If it has not, dark ground lies near or above its size."""
    ones, why = np.ones(len(offsets)), "floating-point values that are scaled already"
    if options.offset is not None or not offsets[spectral].any():
        return Scaling(ones, offsets, why)
    if _nanmin((tails.dark + 0.8 * offsets)[spectral]) < 0:
        return Scaling(ones, 0 * offsets, why)
    advice = "The values are scaled already, and seem to lack the declared offset; if they have it, pass --offset 0."
    return Scaling(ones, offsets, why, (advice,))


def _is_plausible(header: Header, bands: BandSet, tails: Tails, options: ReadOptions, scaling: Scaling) -> bool:
    """Whether the scaling gives reflectance. Raises if what was given or declared is surely wrong."""
    spectral, offset_given = bands.having("spectral"), is_given("offset", header, options)
    medians = scaling.apply(tails.median)[spectral]
    implausible = _nanmax(medians) > BRIGHTEST_MEDIAN or _nanmax(scaling.apply(tails.bright)) < DIMMEST_HIGHLIGHT
    too_high = max(options.offset or [0]) > BRIGHTEST_MEDIAN
    if offset_given and (too_high or _nanmax(medians) < -BRIGHTEST_MEDIAN):
        raise RadiometryError("--offset is in reflectance, so Sentinel-2's -1000 is --offset -0.1")
    if implausible and not (scaling.offsets[spectral].any() and _nanmin(medians) < 0):
        if is_given("scale", header, options):
            raise RadiometryError(
                f"with this --scale the middle of {header.name} is {_nanmax(medians):.3g}, which is not "
                "reflectance; correct it, or pass --level dn"
            )
        return False
    return True


def _is_landsat(bands: BandSet) -> bool:
    return (bands.sensor or "").startswith("landsat") or any(b.name.upper().startswith("SR_B") for b in bands.bands)


def _fits_landsat_scaling(tails: Tails) -> bool:
    return not _nanmin(tails.dark) * LANDSAT_SR_SCALE + LANDSAT_SR_OFFSET < IMPOSSIBLY_DARK_LANDSAT


def _with_declared_offset(header: Header, bands: BandSet, scaling: Scaling, tails: Tails) -> Scaling:
    """A declared offset is a claim too: the values may have been shifted by it already."""
    spectral = bands.having("spectral")
    offset = _nanmin(scaling.offsets[spectral])
    median, low, dark = (_nanmin(scaling.apply(tail)[spectral]) for tail in (tails.median, tails.low, tails.dark))
    if offset < 0 and (median < 0.2 * offset or low < 0.45 * offset):
        raise RadiometryError(
            f"{header.name} declares offset {offset:g}, which makes much of the scene negative: the values "
            "seem to be shifted already; pass --offset 0"
        )
    if header.stated_by or not np.isclose(offset, SENTINEL_2_OFFSET):
        return scaling
    # Haze can lift values that were shifted already until few are negative. It also leaves them little contrast.
    plain = tails.darkest * scaling.scales, tails.median * scaling.scales, tails.contrast * scaling.scales
    nir = bands.nearest(NIR_UM)
    is_land = nir is not None and scaling.apply(tails.dark)[nir] > 2 * NEARLY_BLACK
    if dark < IMPOSSIBLY_DARK or (dark < NEARLY_BLACK and is_land and not shows_offset(bands, *plain)):
        advice = (
            "The declared offset leaves the ground very dark, and may be in the values already; if so, pass --offset 0."
        )
        return replace(scaling, advice=(*scaling.advice, advice))
    return scaling


def relative_scaling(header: Header, tails: Tails, display: bool) -> Scaling:
    """For values that are not reflectance: a picture's white, or else the scene's bright tail, becomes 1."""
    bright = _nanmax(np.abs(tails.bright))
    if display:
        white: float = (
            255 if header.dtype == np.uint8 else next((w for w in (1, 255, 4095) if not bright > w * 1.01), 65535)
        )
        why = f"white at {white}"
    else:
        white, why = bright if bright > 0 else 1, "the scene's bright tail"
    return Scaling(np.full(len(header.bands), 1 / white), np.zeros(len(header.bands)), why)
