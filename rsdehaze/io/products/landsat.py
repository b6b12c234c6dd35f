"""Landsat products: Collection 2 at Level 1 and 2, and Level 1 of Collection 1 and before."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from rsdehaze.errors import SourceError
from rsdehaze.io.products.band_files import band_in_name
from rsdehaze.io.products.bundle import Bundle
from rsdehaze.io.products.product import Entry, Product, number, parse_mtl, parse_xml, per_radiance, positive, sun_tags
from rsdehaze.scene.bands import THERMAL_FROM_UM, band_number
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.sensors import SENSOR_TAG, Sensor, find_sensor
from rsdehaze.scene.time import acquired

METADATA = re.compile(r"(.*[_.])?MTL\.(txt|xml)", re.IGNORECASE)
PANCHROMATIC = "B8"
ETM_PANCHROMATIC_UM = 0.71
_KEPT = ("LANDSAT_PRODUCT_ID", "PROCESSING_LEVEL", "SPACECRAFT_ID", "SENSOR_ID", "DATE_ACQUIRED", "SCENE_CENTER_TIME")
# The by-products of Level 2 have fixed scales, which the MTL does not repeat.
_FIXED_SCALES = {
    "ST_QA": 0.01, "ST_CDIST": 0.01, "ST_TRAD": 0.001, "ST_URAD": 0.001, "ST_DRAD": 0.001,
    "ST_ATRAN": 1e-4, "ST_EMIS": 1e-4, "ST_EMSD": 1e-4, "SR_ATMOS_OPACITY": 0.001,
    "SAA": 0.01, "SZA": 0.01, "VAA": 0.01, "VZA": 0.01,
}  # fmt: skip

# The sun's irradiance in bands 1 to 5 and 7, in W / (m2 um) (Chander, Markham and Helder 2009).
_IRRADIANCE = {
    "LANDSAT_4 TM": (1983, 1795, 1539, 1028, 219.8, 83.49),
    "LANDSAT_5 TM": (1983, 1796, 1536, 1031, 220.0, 83.44),
    "LANDSAT_7 ETM": (1997, 1812, 1533, 1039, 230.8, 84.90),
}
Groups = dict[str, dict[str, str]]


def read(bundle: Bundle, file: str) -> Product:
    name = bundle.shown(file)
    groups = _groups(bundle.metadata(file), name)
    if "PRODUCT_CONTENTS" not in groups:
        groups = _as_collection_2(groups, name)
    # The product's own level and files; LEVEL1_PROCESSING_RECORD repeats the keys for the product it was made from.
    facts = groups.get("IMAGE_ATTRIBUTES", {}) | groups["PRODUCT_CONTENTS"]
    level = facts.get("PROCESSING_LEVEL", "")
    if not level.startswith(("L1", "L2")):
        raise SourceError(f"{name} is not valid metadata: PROCESSING_LEVEL cannot be {level!r}")
    surface, sensor = level.startswith("L2"), _sensor(facts, name)
    elevation = number(facts.get("SUN_ELEVATION"), "SUN_ELEVATION", name, -90, 90)
    if elevation <= 0 and not surface:
        raise SourceError(f"{name} is a night scene (SUN_ELEVATION {elevation:g}), which has no reflectance")

    def scaling(group: str, quantity: str, band: str) -> tuple[float, float]:
        gain, offset = (f"{quantity}_{term}_BAND_{band}" for term in ("MULT", "ADD"))
        values = groups.get(group, {})
        return positive(values.get(gain), gain, name), number(values.get(offset), offset, name)

    on_disk = {item.lower(): item for item in bundle.files}
    entries = []
    for key, image in groups["PRODUCT_CONTENTS"].items():
        named = band_in_name(PurePosixPath(image).stem)
        if facts.get(key.replace("FILE_NAME_", "PRESENT_")) in ("M", "N"):
            continue  # a band that the scanner lost
        if key.startswith("FILE_NAME_") and image.lower().endswith((".tif", ".tiff")) and named:
            entry = Entry(named.band.upper(), bundle, on_disk.get(image.lower(), image))
            if key.startswith("FILE_NAME_BAND_"):
                entry = _band(entry, key.removeprefix("FILE_NAME_BAND_"), sensor, surface, elevation, scaling, groups)
            elif entry.name in _FIXED_SCALES:
                entry = replace(entry, scaling=(_FIXED_SCALES[entry.name], 0), optional=True)
            entries.append(entry)
    if not any(entry.wavelength_um for entry in entries):
        raise SourceError(f"{name} is not valid metadata: it names no band files")
    entries.sort(key=lambda entry: (entry.optional, entry.wavelength_um is None))

    tags = {key: facts[key] for key in _KEPT if key in facts}
    tags |= {SENSOR_TAG: sensor.name, LEVEL_TAG: "sr" if surface else "toa", "SUN_ELEVATION": f"{elevation:.8g}"}
    if "SUN_AZIMUTH" in facts:
        tags |= sun_tags(elevation, number(facts["SUN_AZIMUTH"], "SUN_AZIMUTH", name) % 360)
    return Product(entries, tags, [bundle.on_disk(file)], file, nodata=0)


def _band(
    entry: Entry,
    key: str,
    sensor: Sensor,
    surface: bool,
    sun_elevation_deg: float,
    scaling: Callable[[str, str, str], tuple[float, float]],
    groups: Groups,
) -> Entry:
    numbered = band_number(entry.name) or ""
    wavelength = sensor.wavelengths.get(numbered, ETM_PANCHROMATIC_UM if numbered == PANCHROMATIC else None)
    if wavelength is None:
        raise SourceError(f"{entry.shown} is named as a band that {sensor.name} does not have")
    entry = replace(entry, wavelength_um=wavelength, optional=numbered == PANCHROMATIC)
    if wavelength >= THERMAL_FROM_UM and surface:
        return replace(entry, scaling=scaling("LEVEL2_SURFACE_TEMPERATURE_PARAMETERS", "TEMPERATURE", key), unit="K")
    if wavelength >= THERMAL_FROM_UM:
        constants = {k[:2]: v for k, v in groups.get("LEVEL1_THERMAL_CONSTANTS", {}).items() if k.endswith(f"D_{key}")}
        radiance = scaling("LEVEL1_RADIOMETRIC_RESCALING", "RADIANCE", key)
        return replace(entry, scaling=radiance, unit="W/(m2 sr um)", tags=constants)
    if surface:
        return replace(entry, scaling=scaling("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS", "REFLECTANCE", key))
    gain, offset = scaling("LEVEL1_RADIOMETRIC_RESCALING", "REFLECTANCE", key)
    sine = math.sin(math.radians(sun_elevation_deg))
    return replace(entry, scaling=(gain / sine, offset / sine))


def _groups(content: bytes, name: str) -> Groups:
    if not name.lower().endswith(".xml"):
        return parse_mtl(content, name)
    return {group.tag: {item.tag: (item.text or "").strip() for item in group} for group in parse_xml(content, name)}


def _as_collection_2(groups: Groups, name: str) -> Groups:
    """Earlier metadata under today's names, with reflectance worked out from radiance where it is not given."""
    facts = groups.get("METADATA_FILE_INFO", {}) | groups.get("PRODUCT_METADATA", {})
    if "DATA_TYPE" not in facts or "RADIOMETRIC_RESCALING" not in groups:
        raise SourceError(
            f"{name} has no PRODUCT_CONTENTS or RADIOMETRIC_RESCALING, so it is not Landsat metadata since 2012"
        )
    rescaling = dict(groups["RADIOMETRIC_RESCALING"])
    time = acquired(Header.of_bands(name, [BandHeader()]).tagged(facts))
    for band, irradiance in zip(
        "123457", _IRRADIANCE.get(f"{facts.get('SPACECRAFT_ID')} {facts.get('SENSOR_ID')}", ()), strict=False
    ):
        for term in ("MULT", "ADD"):
            key = f"RADIANCE_{term}_BAND_{band}"
            overhead = number(rescaling.get(key), key, name) * per_radiance(irradiance, 90, time, name)
            rescaling.setdefault(f"REFLECTANCE_{term}_BAND_{band}", str(overhead))
    contents = {key.replace("BAND_QUALITY", "QUALITY"): value for key, value in facts.items()}
    return groups | {
        "PRODUCT_CONTENTS": contents | {"PROCESSING_LEVEL": facts["DATA_TYPE"]},
        "LEVEL1_RADIOMETRIC_RESCALING": rescaling,
        "LEVEL1_THERMAL_CONSTANTS": groups.get("THERMAL_CONSTANTS", {}) | groups.get("TIRS_THERMAL_CONSTANTS", {}),
    }


def _sensor(facts: dict[str, str], name: str) -> Sensor:
    match = re.fullmatch(r"LANDSAT_([1-57-9])", facts.get("SPACECRAFT_ID", ""))
    if not match:
        raise SourceError(f"{name} is not valid metadata: SPACECRAFT_ID cannot be {facts.get('SPACECRAFT_ID')!r}")
    scanner = facts.get("SENSOR_ID") == "MSS" and match[1] in "45"
    return find_sensor("landsat-5-mss" if scanner else f"landsat-{match[1]}")
