"""PlanetScope analytic scenes: one stacked file, with its XML and usable-data mask beside it."""

import re
from pathlib import PurePath

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import peek_header
from rsdehaze.io.products.band_files import UDM2_BANDS
from rsdehaze.io.products.bundle import Bundle
from rsdehaze.io.products.product import Entry, Product, number, parse_xml, positive, sun_tags, text_of
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.scaling import REFLECTANCE_SCALE
from rsdehaze.scene.sensors import SENSOR_TAG, find_sensor

_STEPS = "SR|8b|DN|toar|harmonized|clip|reproject|file_format"
IMAGE = re.compile(rf"(?P<item>.+_(?:[13][AB]|BGRN))_Analytic(?:MS)?(?P<steps>(?:_(?:{_STEPS}))*)\.tiff?", re.I)
_SENSOR = find_sensor("planetscope")


def read(bundle: Bundle, file: str) -> Product | None:
    """None if the file only has the name of such a scene: another sensor's, or one that was dehazed."""
    match, seen = IMAGE.fullmatch(file), peek_header(bundle.location(file))
    if match is None or seen is None or seen.dehazed or len(seen.names) not in (4, 8):
        return None
    steps, names = set(match["steps"].lower().split("_")), _SENSOR.stack(len(seen.names))
    xml = _beside(bundle, match["item"], steps, r"Analytic.*_metadata.*\.xml")
    notes, sensor = [], _SENSOR
    tags: dict[str, str] = {}
    scales: list[float] | None = None
    if steps & {"sr", "toar"}:
        scales = [REFLECTANCE_SCALE] * len(names)
    if xml:
        name = bundle.shown(xml)
        root = parse_xml(bundle.metadata(xml), name)
        if len(names) == 4 and any(element.text == "PS2" for element in root.iter("shortName")):
            sensor = find_sensor("dove-classic")
        angles = {key: text_of(root, key) for key in ("illuminationElevationAngle", "illuminationAzimuthAngle")}
        if all(angles.values()):
            tags |= sun_tags(*(number(text, key, name, -360, 360) for key, text in angles.items()))
        if scales is None and "dn" not in steps:
            key = "reflectanceCoefficient"
            stated = {text_of(band, "bandNumber"): text_of(band, key) for band in root.iter("bandSpecificMetadata")}
            if len(stated) != len(names):
                raise SourceError(f"{name} describes {len(stated)} bands, but {file} has {len(names)}")
            scales = [positive(stated.get(str(n)), f"{key} for band {n}", name) for n in range(1, len(names) + 1)]
    tags[SENSOR_TAG] = sensor.name
    if scales:
        tags[LEVEL_TAG] = "sr" if "sr" in steps else "toa"
    elif "dn" not in steps:
        notes.append(f"The metadata XML of {file}, which turns its radiance into reflectance, is not beside it.")

    entries = [
        Entry(band, bundle, file, index, sensor.wavelengths[band], (scales[index], 0) if scales else None)
        for index, band in enumerate(names)
    ]
    if udm2 := _beside(bundle, match["item"].removesuffix("_BGRN"), steps, r"udm2.*\.tiff?"):
        entries += [Entry(band, bundle, udm2, index) for index, band in enumerate(UDM2_BANDS)]
    stated_by = None if not scales else "the file's name" if steps & {"sr", "toar"} else xml
    return Product(entries, tags, [bundle.on_disk(xml)] if xml else [], stated_by, 0, tuple(notes))


def _beside(bundle: Bundle, item: str, steps: set[str], pattern: str) -> str | None:
    """The item's file that went through the same steps. An order may hold four and eight bands, whole and clipped."""
    needed = steps & ({"clip", "reproject"} if pattern.startswith("udm2") else set())
    candidates = {
        file: set(PurePath(file).stem.lower().split("_")) & set(_STEPS.lower().split("|"))
        for file in bundle.files
        if re.fullmatch(f"{re.escape(item)}_{pattern}", file, re.IGNORECASE)
    }
    fitting = [file for file, own in candidates.items() if needed <= own]
    return min(fitting, key=lambda file: len(candidates[file] ^ steps), default=None)
