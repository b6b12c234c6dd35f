"""The one place that decides a scene's level, scale and offset."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rsdehaze.errors import OptionError, RadiometryError
from rsdehaze.options import LEVELS, Level, Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.sample import percentiles
from rsdehaze.scene.validity import Pixels

LEVEL_TAG = "RSDEHAZE_LEVEL"
# In a header's `storage`: what a product's level, and its scale and offset, were taken from.
LEVEL_FROM, SCALING_FROM = "LEVEL_FROM", "SCALING_FROM"
BLUE_UM, GREEN_UM, RED_UM, NIR_UM = 0.49, 0.56, 0.665, 0.84

REFLECTANCE_SCALE = 1e-4
SENTINEL_2_OFFSET = -0.1
LANDSAT_SR_SCALE, LANDSAT_SR_OFFSET = 2.75e-5, -0.2
# A value this far below zero reflectance does not occur, so a dark tail there rules an offset out.
IMPOSSIBLY_DARK = -0.015
# Landsat's own correction overshoots further, over water and shadow.
IMPOSSIBLY_DARK_LANDSAT = -0.08
# Snow under a low sun passes 1, but the middle of a scene never passes this.
BRIGHTEST_MEDIAN = 1.6
DIMMEST_HIGHLIGHT = 0.004
# Rayleigh scattering alone gives more blue than this at the top of the atmosphere.
DARKEST_TOA_BLUE = 0.055
CLEAREST_SKY_BLUE = 0.052
# There, dark ground is at least this much brighter in blue than in red. Bare soil need not be, but is brighter.
RAYLEIGH_BLUE_OVER_RED = 0.024
DARKEST_TOA_SOIL_BLUE = 0.085


@dataclass(frozen=True)
class Radiometry:
    """Working units are `stored * scale + offset`: reflectance for toa and sr, else about 0 to 1."""

    bands: BandSet
    level: Level
    level_certain: bool
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    level_from: str
    scaling_from: str
    advice: tuple[str, ...] = ()

    @property
    def is_reflectance(self) -> bool:
        return self.level in ("toa", "sr")

    def of_bands(self, indexes: Sequence[int]) -> "Radiometry":
        bands = replace(self.bands, bands=tuple(self.bands.bands[index] for index in indexes))
        scales, offsets = (tuple(values[index] for index in indexes) for values in (self.scales, self.offsets))
        return replace(self, bands=bands, scales=scales, offsets=offsets)

    @property
    def black(self) -> list[float]:
        """For each spectral band, the least that any ground can measure: at the top of the atmosphere, the sky."""
        sky = CLEAREST_SKY_BLUE * (self.level == "toa" and self.level_certain)
        wavelengths = (self.bands.bands[index].wavelength_um for index in self.bands.having("spectral"))
        return [sky * (um / BLUE_UM) ** -3.5 if um else 0 for um in wavelengths]

    def describe(self) -> dict[str, Any]:
        bands = zip(self.bands.bands, self.scales, self.offsets, strict=True)
        return {
            "sensor": self.bands.sensor,
            "level": self.level,
            "level_certain": self.level_certain,
            "level_from": self.level_from,
            "scaling_from": self.scaling_from,
            "bands": [{**asdict(band), "scale": scale, "offset": offset} for band, scale, offset in bands],
            "advice": list(self.advice),
        }


@dataclass(frozen=True)
class _Tails:
    """Percentiles of each band's stored values; NaN for bands that do not measure reflected light."""

    darkest: np.ndarray
    dark: np.ndarray
    low: np.ndarray
    median: np.ndarray
    bright: np.ndarray

    @classmethod
    def of(cls, sample: list[Pixels], bands: BandSet) -> "_Tails":
        table = np.full((5, len(bands.bands)), np.nan)
        optical = bands.having("spectral", "cirrus")
        table[:, optical] = percentiles(sample, optical, [0.1, 1, 10, 50, 99.5])
        return cls(*table)


@dataclass(frozen=True)
class _Scaling:
    scales: np.ndarray
    offsets: np.ndarray
    found_from: str
    advice: tuple[str, ...] = ()

    def apply(self, stored: np.ndarray) -> np.ndarray:
        return stored * self.scales + self.offsets


def check_options(header: Header, options: Options) -> None:
    """Raise the mistakes that need no pixels."""
    for name, values in (("scale", options.scale), ("offset", options.offset)):
        if values is not None and len(values) not in (1, len(header.bands)):
            raise OptionError(f"--{name} has {len(values)} values but {header.name} has {len(header.bands)} bands")


def decide_radiometry(header: Header, bands: BandSet, sample: list[Pixels], options: Options) -> Radiometry:
    """Flags win over metadata, which wins over what the pixels show."""
    tails = _Tails.of(sample, bands)
    level, level_from = _stated_level(header, bands, options)
    scaling = None if level in ("dn", "display") else _reflectance_scaling(header, bands, tails, options, level)
    certain = level is not None
    if scaling is None:
        if level in ("toa", "sr") and options.level:
            raise RadiometryError(f"--level {level} needs reflectance, but {header.name} gives none; pass --scale")
        if level not in ("dn", "display"):
            level, level_from = _uncalibrated_level(header, bands)
            certain = False
        scaling = _relative_scaling(header, tails, level == "display")
    elif level is None:
        level, level_from, certain = _level_from_pixels(bands, scaling.apply(tails.dark))
    assert level is not None
    advice = list(scaling.advice)
    if not bands.wavelengths_known and len(bands.bands) > 1:
        advice.append("The band order is not known; --bands or --sensor would give a better result.")
    if not certain and level == "dn":
        advice.append("Without a scale only uneven haze can be found; --scale and --level would give a better result.")
    elif not certain and level != "display":
        advice.append("The level is an estimate; --level toa or --level sr would give a better result.")
    scales, offsets = (tuple(values.tolist()) for values in (scaling.scales, scaling.offsets))
    return Radiometry(bands, level, certain, scales, offsets, level_from, scaling.found_from, tuple(advice))


def _stated_level(header: Header, bands: BandSet, options: Options) -> tuple[Level | None, str]:
    if options.level:
        return options.level, "--level"
    tags = {key.upper(): value for key, value in header.tags.get("", {}).items()}
    if tags.get(LEVEL_TAG) in LEVELS:
        return LEVELS[LEVELS.index(tags[LEVEL_TAG])], header.storage.get(LEVEL_FROM, f"the {LEVEL_TAG} tag")
    for key in ("PROCESSING_LEVEL", "PRODUCT_TYPE"):
        if match := re.fullmatch(r"(?:LEVEL-|L|S2MSI)(1C|2A|2S[PR])", tags.get(key, "").upper()):
            return "toa" if match[1] == "1C" else "sr", f"the {key} tag"
    return level_from_names(bands)


def level_from_names(bands: BandSet) -> tuple[Level | None, str]:
    names = [band.name.upper() for band in bands.bands]
    if any(name.startswith("SR_B") or name == "SCL" for name in names):
        return "sr", "band names that only Level-2 products have"
    if bands.having("cirrus") and len(names) < 20 and "FMASK" not in names:
        return "toa", "the cirrus band, which Level-2 products drop"
    return None, ""


def _per_band(given: Sequence[float] | None, declared: list[float]) -> np.ndarray:
    return np.broadcast_to(np.array(declared if given is None else given, "float64"), len(declared))


def _most(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values))


def _least(values: np.ndarray) -> float:
    return float(np.fmin.reduce(values))


def _reflectance_scaling(
    header: Header, bands: BandSet, tails: _Tails, options: Options, level: Level | None
) -> _Scaling | None:
    """How stored values become reflectance, or None if nothing says that they can."""
    spectral = bands.having("spectral")
    scales = _per_band(options.scale, [band.scale for band in header.bands])
    offsets = _per_band(options.offset, [band.offset for band in header.bands])
    if not (np.isfinite(scales + offsets) & (scales > 0))[spectral].all():
        raise RadiometryError(
            f"{header.name} declares a scale or offset that cannot be used; pass --scale and --offset"
        )
    has_scale = options.scale is not None or bool((scales[spectral] != 1).any())
    has_offset = options.offset is not None or bool(offsets[spectral].any())
    is_sentinel_2 = bands.sensor == "sentinel-2"
    count, stated_by = len(scales), header.storage.get(SCALING_FROM)

    if has_scale:
        scaling = _Scaling(scales, offsets, "--scale" if options.scale else stated_by or "the file's scale and offset")
    elif header.dtype.kind == "f" and not _most(tails.median) > BRIGHTEST_MEDIAN:
        scaling = _Scaling(scales, offsets, "floating-point values in the range of reflectance")
    elif header.dtype.itemsize == 1:
        return None
    elif level == "sr" and _is_landsat(bands) and not has_offset and _fits_landsat_scaling(tails):
        scaling = _Scaling(
            np.full(count, LANDSAT_SR_SCALE), np.full(count, LANDSAT_SR_OFFSET), "Landsat Collection 2 band names"
        )
    elif is_sentinel_2 or level == "sr" or options.level:
        # Sentinel-2's own metadata gives the offset in stored values: -1000.
        offsets = np.where(np.abs(offsets) > 1, offsets * REFLECTANCE_SCALE, offsets)
        why = "Sentinel-2 band names" if is_sentinel_2 else "the usual reflectance x 10000"
        scaling = _Scaling(np.full(count, REFLECTANCE_SCALE), offsets, why)
    else:
        return None

    if is_sentinel_2 and not has_offset and np.allclose(scaling.scales[spectral], REFLECTANCE_SCALE):
        # A file that declares its scale is believed about its offset, unless the cirrus band shows otherwise.
        believed = has_scale and options.scale is None and (stated_by or not bands.having("cirrus"))
        if not believed and _least(scaling.apply(tails.darkest)) + SENTINEL_2_OFFSET > IMPOSSIBLY_DARK:
            advice = "No band is dark enough to rule out Sentinel-2's +1000 offset; if it has none, pass --offset 0."
            found_from = f"{scaling.found_from}, with the +1000 offset assumed"
            scaling = _Scaling(scaling.scales, np.full(count, SENTINEL_2_OFFSET), found_from, (advice,))

    medians = scaling.apply(tails.median)[spectral]
    implausible = _most(medians) > BRIGHTEST_MEDIAN or _most(scaling.apply(tails.bright)) < DIMMEST_HIGHLIGHT
    if options.offset is not None and _most(medians) < -BRIGHTEST_MEDIAN:
        raise RadiometryError("--offset is in reflectance, so Sentinel-2's -1000 is --offset -0.1")
    if implausible and not (has_offset and _least(medians) < 0):
        if options.scale:
            raise RadiometryError(
                f"with this --scale the middle of {header.name} is {_most(medians):.3g}, which is not "
                "reflectance; correct it, or pass --level dn"
            )
        return None
    if has_offset and options.offset is None:
        _refuse_double_offset(header, bands, scaling, tails)
    return scaling


def _is_landsat(bands: BandSet) -> bool:
    return (bands.sensor or "").startswith("landsat") or any(b.name.upper().startswith("SR_B") for b in bands.bands)


def _fits_landsat_scaling(tails: _Tails) -> bool:
    return not _least(tails.dark) * LANDSAT_SR_SCALE + LANDSAT_SR_OFFSET < IMPOSSIBLY_DARK_LANDSAT


def _refuse_double_offset(header: Header, bands: BandSet, scaling: _Scaling, tails: _Tails) -> None:
    spectral = bands.having("spectral")
    offset = _least(scaling.offsets[spectral])
    median, low = (_least(scaling.apply(tail)[spectral]) for tail in (tails.median, tails.low))
    if offset < 0 and (median < 0.2 * offset or low < 0.45 * offset):
        raise RadiometryError(
            f"{header.name} declares offset {offset:g}, which makes much of the scene negative: the values "
            "seem to be shifted already; pass --offset 0"
        )


def _uncalibrated_level(header: Header, bands: BandSet) -> tuple[Level, str]:
    colours = [bands.bands[index] for index in bands.having("spectral")]
    visible = len(colours) == 3 and all(band.wavelength_um and band.wavelength_um < 0.7 for band in colours)
    # Landsat's 8-bit counts are linear; numbered bands tell them from a picture.
    numbered = any(re.search(r"\d", band.name) for band in colours if band.found_from == "band description")
    if header.dtype == np.uint8 and visible and not numbered:
        return "display", "three 8-bit bands of red, green and blue"
    return "dn", "values with no scale to reflectance"


def _relative_scaling(header: Header, tails: _Tails, display: bool) -> _Scaling:
    bright = _most(np.abs(tails.bright))
    if display:
        white: float = (
            255 if header.dtype == np.uint8 else next((w for w in (1, 255, 4095) if not bright > w * 1.01), 65535)
        )
        why = f"white at {white}"
    else:
        white, why = bright if bright > 0 else 1, "the scene's bright tail"
    return _Scaling(np.full(len(header.bands), 1 / white), np.zeros(len(header.bands)), why)


def _level_from_pixels(bands: BandSet, dark: np.ndarray) -> tuple[Level, str, bool]:
    blue, green, red, nir = (bands.nearest(wavelength) for wavelength in (BLUE_UM, GREEN_UM, RED_UM, NIR_UM))
    if blue is None:
        return "toa", "nothing; top of atmosphere removes less", False
    if dark[blue] < DARKEST_TOA_BLUE:
        return "sr", "blue darker than a clear sky allows at the top of the atmosphere", True
    # Under Rayleigh light the darkest ground is bluer than it is green, unless it is soil (redder) or water.
    greener = None not in (green, red, nir) and max(dark[blue], dark[red]) < dark[green] < dark[nir]
    if greener or (red is not None and dark[blue] < min(dark[red] + RAYLEIGH_BLUE_OVER_RED, DARKEST_TOA_SOIL_BLUE)):
        return "sr", "dark ground without the blue cast of Rayleigh light", False
    return "toa", "no blue dark enough to rule it out", False
