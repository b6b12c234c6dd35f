"""Which band is which: a role and, where it can be known, a wavelength; and finding bands by name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.options import ReadOptions
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.sensors import COMMON_NAMES, SENSOR_TAG, SENSORS, Sensor, find_sensor, known_sensor, simplified

Role = Literal["spectral", "cirrus", "vapour", "thermal", "alpha", "qa", "sar", "other"]

BLUE_UM, GREEN_UM, RED_UM, NIR_UM = 0.49, 0.56, 0.665, 0.84
# Water vapour absorbs so strongly here that the bands show the air, not the ground.
VAPOUR_UM = (0.925, 0.965)
CIRRUS_UM = (1.35, 1.41)
THERMAL_FROM_UM = 3.0
PLAUSIBLE_UM = (0.3, 15.0)
# Two sensors' bands of one name count as the same band if their centres are this close.
SAME_BAND_WITHIN = 0.04
# Sensors place a band of one common name within this fraction of its usual wavelength.
COMMON_NAME_WITHIN = 0.07
# Catalogues state a numbered band's centre this closely, which still tells Sentinel-2's B08 from its B8A.
NUMBERED_WITHIN = 0.02

_NUMBERED = re.compile(r"(?:^|[^a-z0-9])(?:b|band[ _]?)0?(\d{1,2}a?)(?:$|[^a-z0-9])", re.IGNORECASE)
_WAVELENGTH = re.compile(r"(\d*\.?\d+)\s*(nm|nanomet|um|µm|μm|micro)", re.IGNORECASE)
WAVELENGTH_KEYS = ("wavelength", "central_wavelength_um", "center_wavelength", "central_wavelength", "wave_nm")
# Among common names, as catalogues use them, only Sentinel-2 has these.
SENTINEL_2_NAMES = {"scl", "nir09"}
RADAR_WORDS = {"vv", "vh", "hh", "hv", "sar", "sigma0", "gamma0"}
THERMAL_WORDS = {"thermal", "lwir", "tir", "temperature"}
# The terms of Landsat's surface temperature.
THERMAL_BY_PRODUCTS = {"trad", "urad", "drad", "atran", "emis", "emsd", "cdist"}
# These say what kind of value a band holds, as in SR_blue and Nadir_Reflectance_red.
_FILLERS = re.compile(
    r"(?<![a-z])(?:sr|toa|boa|rho[tsw]?|refl|reflectance|surface|nadir|nbart?|band|channel)(?![a-z])", re.IGNORECASE
)
_NANOMETRES_AFTER = re.compile(r"(?:rho[a-z]*|rrs|rtoa|rhow|refl|reflectance|toa|sr)_(\d{3,4})", re.IGNORECASE)
QUALITY_WORDS = {
    "qa", "qa10", "qa20", "qa60", "bqa", "qc", "quality", "scl", "class", "classes", "classification", "label",
    "mask", "fmask", "msk", "datamask", "udm", "udm1", "udm2", "cloud", "clouds", "cld", "clm", "clp", "snw",
    "snow", "aot", "wvp", "tci", "opacity", "sza", "saa", "vza", "vaa", "zenith", "azimuth", "dem", "elevation",
    "ndvi", "ndwi", "nbr", "evi",
    *THERMAL_BY_PRODUCTS,
}  # fmt: skip


@dataclass(frozen=True)
class Band:
    """What a band is, and what that was found from."""

    name: str
    role: Role = "spectral"
    wavelength_um: float | None = None
    found_from: str = "nothing"

    @property
    def is_presumed(self) -> bool:
        """Whether its meaning follows only from its place in the file, which the pixels may contradict."""
        return self.found_from in ("--sensor", "colour interpretation", "the file's name")


@dataclass(frozen=True)
class BandSet:
    """A scene's bands, and every way to find one. Indexes count all bands; positions count the spectral ones."""

    bands: tuple[Band, ...]
    sensor: str | None = None
    empty: frozenset[int] = field(default=frozenset(), compare=False)
    """The bands that were found to have no valid pixel."""

    def having(self, *roles: Role) -> list[int]:
        """The indexes of the bands with any of these roles."""
        return [index for index, band in enumerate(self.bands) if band.role in roles]

    def subset(self, indexes: Sequence[int]) -> BandSet:
        empty = frozenset(place for place, index in enumerate(indexes) if index in self.empty)
        return replace(self, bands=tuple(self.bands[index] for index in indexes), empty=empty)

    def nearest(self, wavelength_um: float, within: float = COMMON_NAME_WITHIN) -> int | None:
        """The index of the band closest to a wavelength, if one is within that fraction of it. Empty ones come last."""
        centres = ((band.wavelength_um, index) for index, band in enumerate(self.bands))
        distances = [(abs(centre / wavelength_um - 1), index) for centre, index in centres if centre]
        near = [(index in self.empty, distance, index) for distance, index in distances if distance <= within]
        return min(near)[2] if near else None

    def position(self, wavelength_um: float, within: float = COMMON_NAME_WITHIN) -> int | None:
        """Which of the spectral bands lies at a wavelength."""
        return self.subset(self.having("spectral")).nearest(wavelength_um, within)

    def positions(self, *wavelengths_um: float) -> list[int] | None:
        """The `position` of each wavelength, if all have one."""
        found = [position for um in wavelengths_um if (position := self.position(um)) is not None]
        return found if len(found) == len(wavelengths_um) else None

    def find(self, name: str) -> list[int]:
        """The bands that a user may mean by a number from 1, a name (B4 is B04 is SR_B4) or a common name."""
        if name.isdecimal() and len(name) < 6 and 1 <= int(name) <= len(self.bands):
            return [int(name) - 1]
        key = simplified(name)
        if same := [index for index, band in enumerate(self.bands) if key and simplified(band.name) == key]:
            return same
        number, sensor = band_number(name), known_sensor(self.sensor or "")
        if number and (same := [index for index, band in enumerate(self.bands) if band_number(band.name) == number]):
            return same
        if sensor and number in sensor.wavelengths:  # a catalogue calls Sentinel-2's B02 blue
            nearest = self.nearest(sensor.wavelengths[number], NUMBERED_WITHIN)
        else:
            nearest = self.nearest(COMMON_NAMES[key]) if key in COMMON_NAMES else None
        return [] if nearest is None else [nearest]

    def select(self, wanted: Sequence[str | float], scene_name: str) -> list[int]:
        """The indexes that `--select` names, in its order."""
        chosen: list[int] = []
        for name in map(str, wanted):
            found = self.find(name)
            if len(found) != 1:
                problem = "more than one band" if found else "no band"
                known = ", ".join(band.name for band in self.bands)
                raise OptionError(f"--select: {scene_name} has {problem} {name!r}; its bands are {known}")
            if found[0] in chosen:
                raise OptionError(f"--select names the band {self.bands[found[0]].name} twice")
            chosen += found
        return chosen

    def matches_in(self, other: BandSet, other_name: str) -> list[int]:
        """The other scene's band for each of these spectral ones."""
        found = self.shared_with(other, other_name)
        if missing := [self.bands[index].name for index in self.having("spectral") if index not in found]:
            raise SourceError(f"{other_name} has no band to match {', '.join(missing)}")
        return [found[index] for index in self.having("spectral")]

    def shared_with(self, other: BandSet, other_name: str) -> dict[int, int]:
        """The other scene's band for each spectral or cirrus band that has one: by wavelength, name or order."""
        if not (self.wavelengths_known and other.wavelengths_known):
            return dict(zip(self.having("spectral"), self._by_name_or_order(other, other_name), strict=True))
        if self.empty or other.empty:  # an empty band is still itself
            return BandSet(self.bands).shared_with(BandSet(other.bands), other_name)
        centres = {index: self.bands[index].wavelength_um or 0 for index in self.having("spectral", "cirrus")}
        found = {index: other.nearest(centre, SAME_BAND_WITHIN) for index, centre in centres.items()}
        # B08 is close enough to stand in for B8A, but not for both itself and B8A.
        for index, match in found.items():
            if match is not None and centres[index] != other.bands[match].wavelength_um:
                rival = self.nearest(other.bands[match].wavelength_um or 0)
                if rival is not None and rival != index and found.get(rival) == match:
                    found[index] = None
        return {index: match for index, match in found.items() if match is not None}

    def _by_name_or_order(self, other: BandSet, other_name: str) -> list[int]:
        spectral, candidates = self.having("spectral"), other.having("spectral")
        by_name = {other.bands[index].name: index for index in candidates}
        if sorted(by_name) == sorted(self.bands[index].name for index in spectral):
            return [by_name[self.bands[index].name] for index in spectral]
        if len(other.bands) == len(self.bands):
            return spectral
        if len(candidates) != len(spectral):
            raise SourceError(
                f"{other_name} has {len(candidates)} spectral bands, not {len(spectral)}, and no names to match them by"
            )
        return candidates

    @property
    def wavelengths_known(self) -> bool:
        return all(self.bands[index].wavelength_um for index in self.having("spectral"))


def identify_bands(header: Header, options: ReadOptions) -> BandSet:
    """Flags win over wavelength metadata, which wins over band names, which win over colour interpretation."""
    count = len(header.bands)
    sensor = find_sensor(options.sensor) if options.sensor else None
    if options.bands is not None:
        if len(options.bands) != count:
            raise OptionError(f"--bands lists {len(options.bands)} bands but {header.name} has {count}")
        names = [str(name) for name in options.bands]
        sensors = [sensor] if sensor else _possible_sensors(names, header.dtype.itemsize == 1)
        bands = [_from_name(name, sensors, "--bands", bare_numbers=True) for name in names]
        if None in bands:
            raise OptionError(
                f"--bands: {names[bands.index(None)]!r} is unknown or differs between sensors; "
                "add --sensor, or give a common name (blue, nir, swir16, qa) or a wavelength"
            )
        return BandSet(tuple(band for band in bands if band), _sensor_name(sensors, names))

    names = [band.description or "" for band in header.bands]
    stated = sensor or known_sensor(header.tag(SENSOR_TAG))
    sensors = [stated] if stated else _possible_sensors(names, header.dtype.itemsize == 1)
    bands = [
        _from_tags(band, name) or _from_name(name, sensors, "band description")
        for band, name in zip(header.bands, names, strict=True)
    ]
    unnamed = [index for index, band in enumerate(bands) if band is None]
    if sensor and unnamed and all(band is None or band.role == "qa" for band in bands):
        # GDAL calls the fourth band of any 8-bit file alpha, so only bands beyond four are taken at their word.
        if len(unnamed) > 4 and header.bands[unnamed[-1]].colour == "alpha":
            unnamed.pop()
        for index, name in zip(unnamed, _preset_order(sensor, header, unnamed), strict=True):
            bands[index] = _from_name(name, sensors, "--sensor")
    elif header.presumed_order:
        bands = [_from_name(name, sensors, "the file's name") for name in header.presumed_order]
    # GDAL also calls the first three red, green and blue, so colours count only where no name says otherwise.
    named = any(band and band.wavelength_um for band in bands)
    found = [
        band or _from_colour(source, names[index] or f"band {index + 1}", named)
        for index, (band, source) in enumerate(zip(bands, header.bands, strict=True))
    ]
    if any(band.wavelength_um and band.role == "spectral" for band in found):
        found = [replace(band, role="other") if band.found_from == "nothing" else band for band in found]
    return BandSet(tuple(found), _sensor_name(sensors, names))


def _preset_order(sensor: Sensor, header: Header, unnamed: list[int]) -> list[str]:
    """The preset's names, red first if the colour tags say so. Planet's do, wrongly, as do GDAL's for 8 bits."""
    order, colours = sensor.stack(len(unnamed)), [header.bands[index].colour for index in unnamed[:3]]
    is_blue_first = abs(sensor.wavelengths[order[0]] / BLUE_UM - 1) < 0.05 and len(order) in (3, 4)
    if (
        colours == ["red", "green", "blue"]
        and is_blue_first
        and header.dtype.itemsize > 1
        and "planet" not in sensor.name
    ):
        return [*order[2::-1], *order[3:]]
    return order


def with_wavelength(header: BandHeader, band: Band) -> BandHeader:
    """The header, saying the band's wavelength in GDAL's standard way and in no other."""
    if band.wavelength_um is None:
        return header
    stale = (*WAVELENGTH_KEYS, "wavelength_units")
    tags = {domain: {k: v for k, v in items.items() if k.lower() not in stale} for domain, items in header.tags.items()}
    tags.setdefault("IMAGERY", {})["CENTRAL_WAVELENGTH_UM"] = f"{band.wavelength_um:.10g}"
    return replace(header, tags=tags)


def _sensor_name(sensors: Sequence[Sensor], names: Sequence[str]) -> str | None:
    """The sensor, if only one is possible."""
    if not sensors and SENTINEL_2_NAMES.intersection(map(simplified, names)):
        return "sentinel-2"
    return sensors[0].name if len(sensors) == 1 else None


def band_number(name: str) -> str | None:
    """B2, from any of B02, SR_B2 and band 2."""
    match = _NUMBERED.search(name)
    return f"B{match[1].upper()}" if match else None


def _possible_sensors(names: Sequence[str], eight_bit: bool) -> list[Sensor]:
    """The sensors that have all of these numbered bands, spelled this way."""
    numbers = {number for name in names if (number := band_number(name))}
    spelled = " ".join(names).upper()
    if "SUR_REFL_B" in spelled:
        return [find_sensor("modis")]
    possible = {s.name: s for s in SENSORS if s.numbered and numbers and numbers <= set(s.wavelengths)}
    if re.search(r"\bS[RT]_B", spelled):
        possible.pop("sentinel-2", None)
        if "SR_B6" in spelled:
            possible.pop("landsat-7", None)
        elif "ST_B6" in spelled or {"B1", "B5", "B7"} <= numbers:
            possible.pop("landsat-8", None)
    elif numbers == {f"B{number}" for number in range(1, 8)} and re.search(r"B0\d", spelled):
        possible["modis"] = find_sensor("modis")  # so none of these is known without another clue
    elif re.search(r"B0\d", spelled):
        possible.pop("landsat-7", None)
        # Harmonized Landsat pads its numbers too; it has a B05 and never a B08.
        if "B8" in numbers or "B5" not in numbers:
            possible.pop("landsat-8", None)
    elif "B8" in numbers and not {"B5", "B6", "B7"} <= numbers:
        possible.pop("landsat-8", None)  # its B8 is panchromatic, and only ever comes in the full stack
    elif numbers == {"B2", "B3", "B4"} and not eight_bit:
        possible.pop("landsat-7", None)  # true colour, as Earth Engine exports it; the older scanners' counts are 8-bit
    elif numbers == {"B1", "B2", "B3", "B4", "B5", "B7"}:
        return [possible["landsat-7"]]
    if re.search(r"(?<!S[RT]_)BAND[ _]?\d", spelled):
        return []  # "Band 1" to "Band 12" count layers; they are no sensor's names
    return list(possible.values())


def _from_name(name: str, sensors: Sequence[Sensor], found_from: str, bare_numbers: bool = False) -> Band | None:
    words = re.findall(r"[a-z0-9]+", name.lower())
    if words == ["alpha"]:
        return Band(name, "alpha", None, found_from)
    if THERMAL_BY_PRODUCTS.intersection(words):
        return Band(name, "thermal", None, found_from)
    if QUALITY_WORDS.intersection(words):
        return Band(name, "qa", None, found_from)
    if RADAR_WORDS.intersection(words):
        return Band(name, "sar", None, found_from)
    if match := _WAVELENGTH.search(name) or _NANOMETRES_AFTER.fullmatch(name):
        return _at(name, match[1], found_from)
    if bare_numbers and re.fullmatch(r"\d*\.?\d+", name):
        return _at(name, name, found_from)
    key = band_number(name) or name.lower()
    centres = [sensor.wavelengths[key] for sensor in sensors if key in sensor.wavelengths]
    if centres and max(centres) / min(centres) <= 1 + SAME_BAND_WITHIN:
        return _at(name, centres[0], found_from)
    plain = simplified(_FILLERS.sub(" ", _NUMBERED.sub(" ", name))).removeprefix("band").removesuffix("band")
    if plain in COMMON_NAMES:
        return _at(name, COMMON_NAMES[plain], found_from)
    return Band(name, "thermal", None, found_from) if words[:1] == ["st"] or THERMAL_WORDS.intersection(words) else None


def _from_tags(band: BandHeader, name: str) -> Band | None:
    tags = {key.lower(): value for domain in ("", "IMAGERY") for key, value in band.tags.get(domain, {}).items()}
    for key in WAVELENGTH_KEYS:
        if (match := re.match(r"\s*(\d*\.?\d+)", tags.get(key, ""))) and (
            found := _at(name or match[1], match[1], "wavelength metadata")
        ):
            return found
    return None


def _from_colour(band: BandHeader, name: str, others_named: bool) -> Band:
    if band.colour == "alpha" and band.varies:  # GDAL calls the fourth band of any 8-bit file alpha
        return Band(name, "spectral", None if others_named else NIR_UM, "nothing" if others_named else "the pixels")
    if band.colour == "alpha":
        return Band(name, "alpha", None, "colour interpretation")
    if band.colour in COMMON_NAMES and not others_named:
        return Band(band.description or band.colour, "spectral", COMMON_NAMES[band.colour], "colour interpretation")
    return Band(name)


def _at(name: str, wavelength: str | float, found_from: str) -> Band | None:
    """Optical wavelengths in nanometres and in micrometres do not overlap, so the unit follows from the number."""
    um = float(wavelength) / (1000 if float(wavelength) > 100 else 1)
    if not PLAUSIBLE_UM[0] <= um <= PLAUSIBLE_UM[1]:
        return None
    role: Role = "spectral"
    if um >= THERMAL_FROM_UM:
        role = "thermal"
    elif CIRRUS_UM[0] <= um <= CIRRUS_UM[1]:
        role = "cirrus"
    elif VAPOUR_UM[0] <= um <= VAPOUR_UM[1]:
        role = "vapour"
    return Band(name, role, um, found_from)
