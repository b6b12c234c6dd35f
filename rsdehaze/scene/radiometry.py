"""The one place that decides a scene's level and, through `scaling`, its scale and offset."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from rsdehaze.errors import RadiometryError, for_caller
from rsdehaze.options import LEVELS, Level, ReadOptions
from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, NIR_UM, RED_UM, BandSet
from rsdehaze.scene.claims import ORDER_ADVICE, in_order_shown
from rsdehaze.scene.header import Header
from rsdehaze.scene.scaling import Tails, is_given, reflectance_scaling, relative_scaling
from rsdehaze.scene.validity import FILL_AT_OR_ABOVE, FILL_AT_OR_BELOW, Block

LEVEL_TAG = "RSDEHAZE_LEVEL"
LEVEL_ADVICE = "The level is an estimate; --level toa or --level sr would give a better result."

# Rayleigh scattering alone gives more blue than this at the top of the atmosphere.
DARKEST_TOA_BLUE = 0.055
CLEAREST_SKY_BLUE = 0.052
# A clear sky's light falls by this power of the wavelength; less than Rayleigh's 4, as no sky is free of aerosol.
RAYLEIGH_EXPONENT = 3.5
# There, dark ground is at least this much brighter in blue than in red. Bare soil need not be, but is brighter.
RAYLEIGH_BLUE_OVER_RED = 0.024
DARKEST_TOA_SOIL_BLUE = 0.085
# Beyond these a value is a fault: in reflectance, and relative to the bright end of a scene without a scale.
POSSIBLE_REFLECTANCE, POSSIBLE_RELATIVE = (-0.25, 4.0), (-50.0, 100.0)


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
    offset_assumed: bool = False
    blank: bool = False
    """The scene has no valid pixel, so its pixels say nothing."""
    empty: tuple[int, ...] = ()
    """The bands that have no valid pixel, while others have."""
    white: float = 1.0
    """The stored value that was found to be 1 in working units, where there is no scale to reflectance."""
    usual: tuple[tuple[float, float], ...] = ()
    """For each band, the stored values between which nearly all of the scene lies; see `outliers`."""

    @property
    def is_reflectance(self) -> bool:
        return self.level in ("toa", "sr")

    @property
    def doubts(self) -> list[str]:
        """The advice that is worth a warning where there is no report. That the level is an estimate is not."""
        return sorted(set(self.advice) - {LEVEL_ADVICE})

    @property
    def certain_level(self) -> Level | None:
        """The level, unless it is an estimate, which an output must not state as a fact."""
        return self.level if self.level_certain else None

    def scaling(self, bands: Sequence[int]) -> np.ndarray:
        """The scales and the offsets of some bands, each float32 (band, 1, 1)."""
        return np.array([self.scales, self.offsets], "float32")[:, list(bands), None, None]

    def in_units_of(self, other: Radiometry) -> float:
        """The factor from these working units to another scene's. Counts are compared as they are stored."""
        return self.white / other.white if other.level == "dn" else 1

    @property
    def limits(self) -> np.ndarray:
        """(band, 2): the stored values between which each band's measurements lie."""
        working = np.array(POSSIBLE_REFLECTANCE if self.is_reflectance else POSSIBLE_RELATIVE)
        with np.errstate(invalid="ignore", divide="ignore"):
            stored = (working - np.array(self.offsets)[:, None]) / np.array(self.scales)[:, None]
        if self.level == "dn" and self.white > 0:  # counts are scored and compared at other scales than their own
            stored[:] = working * self.white
        return stored.clip(FILL_AT_OR_BELOW, FILL_AT_OR_ABOVE)

    def level_mismatch(self, other: Radiometry, name: str) -> str | None:
        """Why the scene `name` is no fair truth for this one, if it is surely at the other level."""
        if {self.level, other.level} == {"toa", "sr"} and self.level_certain and other.level_certain:
            return f"{name} is at level {other.level}, not {self.level}, so clear air counts as error"
        return None

    def refuse_other_level(self, other: Radiometry, name: str) -> None:
        if mismatch := self.level_mismatch(other, name):
            raise RadiometryError(f"{mismatch}; use pairs of one level")

    def of_bands(self, indexes: Sequence[int]) -> Radiometry:
        scales, offsets = (tuple(values[index] for index in indexes) for values in (self.scales, self.offsets))
        empty = tuple(place for place, index in enumerate(indexes) if index in self.empty)
        usual = tuple(self.usual[index] for index in indexes) if self.usual else ()
        return replace(self, bands=self.bands.subset(indexes), scales=scales, offsets=offsets, empty=empty, usual=usual)

    @property
    def black(self) -> list[float]:
        """For each spectral band, the least that any ground can measure: at the top of the atmosphere, the sky."""
        sky = CLEAREST_SKY_BLUE * (self.level == "toa" and self.level_certain)
        wavelengths = (self.bands.bands[index].wavelength_um for index in self.bands.having("spectral"))
        return [sky * (um / BLUE_UM) ** -RAYLEIGH_EXPONENT if um else 0 for um in wavelengths]

    def describe(self) -> dict[str, Any]:
        bands = zip(self.bands.bands, self.scales, self.offsets, strict=True)
        return {
            "sensor": self.bands.sensor,
            "level": self.level,
            "level_certain": self.level_certain,
            "level_from": self.level_from,
            "scaling_from": self.scaling_from,
            "bands": [{**asdict(band), "scale": scale, "offset": offset} for band, scale, offset in bands],
            "advice": [for_caller(line) for line in self.advice],
        }


def decide_radiometry(header: Header, bands: BandSet, sample: list[Block], options: ReadOptions) -> Radiometry:
    """Flags win over metadata, which wins over what the pixels show."""
    empty = tuple(index for index in bands.having("spectral") if sample and _is_empty(index, sample))
    bands = replace(bands, empty=frozenset(empty))
    tails = Tails.of(sample, bands)
    claimed, bands = bands, in_order_shown(bands, tails.median, tails.contrast)
    level, level_from = stated_level(header, bands, options)
    scaling = None if level in ("dn", "display") else reflectance_scaling(header, bands, tails, options, level)
    certain, estimate = level is not None, header.level_estimate
    if scaling is None:
        if level in ("toa", "sr") and is_given("level", header, options):
            raise RadiometryError(f"--level {level} needs reflectance, but {header.name} gives none; pass --scale")
        if level not in ("dn", "display"):
            level, level_from = _uncalibrated_level(header, bands, tails, estimate == "dn")
            certain = False
        scaling = relative_scaling(header, tails, level == "display")
    elif level is None:
        level, level_from, certain = _level_from_pixels(bands, scaling.apply(tails.dark))
        certain = certain and not scaling.offset_assumed
        if not certain and estimate in ("toa", "sr"):
            level, level_from = LEVELS[LEVELS.index(estimate)], "the other bands of its file"
    assert level is not None
    advice = [*scaling.advice, *[ORDER_ADVICE] * (bands is not claimed)]
    if others := [bands.bands[index].name for index in bands.having("other")]:
        advice.append(f"Left as they are, since their meaning is unknown: {', '.join(others)}. --bands can name them.")
    if not bands.wavelengths_known and len(bands.bands) > 1:
        advice.append("The band order is not known; --bands or --sensor would give a better result.")
    if not certain and level == "dn":
        advice.append("Without a scale only uneven haze can be found; --scale and --level would give a better result.")
    elif not certain and level != "display":
        advice.append(LEVEL_ADVICE)
    return Radiometry(
        bands=bands,
        level=level,
        level_certain=certain,
        scales=tuple(scaling.scales.tolist()),
        offsets=tuple(scaling.offsets.tolist()),
        level_from=level_from,
        scaling_from=scaling.found_from,
        advice=tuple(advice),
        offset_assumed=scaling.offset_assumed,
        blank=not sample,
        empty=empty,
        white=1 / float(scaling.scales[bands.having("spectral")[0]]),
    )


def _is_empty(band: int, sample: list[Block]) -> bool:
    return not any(block.valid is None or block.valid[band].any() for block in sample)


def stated_level(header: Header, bands: BandSet, options: ReadOptions) -> tuple[Level | None, str]:
    """The level that an option, a tag or the bands' names state, if any does; and which of them did."""
    if options.level:
        return options.level, "--level"
    if header.tag(LEVEL_TAG) in LEVELS:
        return LEVELS[LEVELS.index(header.tag(LEVEL_TAG))], header.stated_by or f"the {LEVEL_TAG} tag"
    for key in ("PROCESSING_LEVEL", "PRODUCT_TYPE"):
        if match := re.fullmatch(r"(?:LEVEL-|L|S2MSI)(1C|2A|2S[PR])", header.tag(key).upper()):
            return "toa" if match[1] == "1C" else "sr", f"the {key} tag"
    return level_from_names(bands)


def level_from_names(bands: BandSet) -> tuple[Level | None, str]:
    names = [band.name.upper() for band in bands.bands]
    if any(name.startswith(("SR_B", "SUR_REFL_B")) or name == "SCL" for name in names):
        return "sr", "band names that only Level-2 products have"
    if any(name.startswith(("RHOT_", "RHOS_")) for name in names):  # as ACOLITE names them
        return "toa" if names[bands.having("spectral")[0]].startswith("RHOT_") else "sr", "the names of the bands"
    if bands.having("cirrus") and len(names) < 20 and "FMASK" not in names:
        return "toa", "the cirrus band, which Level-2 products drop"
    return None, ""


def _uncalibrated_level(header: Header, bands: BandSet, tails: Tails, linear: bool) -> tuple[Level, str]:
    colours = [bands.bands[index] for index in bands.having("spectral")]
    visible = len(colours) == 3 and all(band.wavelength_um and band.wavelength_um < 0.7 for band in colours)
    # Landsat's 8-bit counts are linear; numbered bands tell them from a picture.
    numbered = any(re.search(r"\d", band.name) for band in colours if band.found_from == "band description")
    # Reading a picture with a mask makes floats of it.
    whole_floats = header.dtype.kind == "f" and tails.fit_8_bits
    if (
        (header.dtype == np.uint8 or whole_floats or header.storage.get("DRIVER") == "PNG")
        and visible
        and not (numbered or linear)
    ):
        return "display", "the red, green and blue of a picture"
    return "dn", "values with no scale to reflectance"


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
