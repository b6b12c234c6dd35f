"""Sentinel-2 Level-1C and Level-2A products in the SAFE layout."""

import re
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from rsdehaze.errors import SourceError
from rsdehaze.io.products.band_files import band_in_name, is_resolution_folder
from rsdehaze.io.products.bundle import Bundle
from rsdehaze.io.products.product import (
    FIRST_BASELINE_WITH_OFFSET,
    Entry,
    Product,
    number,
    parse_xml,
    positive,
    sun_tags,
    text_of,
)
from rsdehaze.scene.bands import band_number
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.sensors import SENSOR_TAG, find_sensor

METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml|S2\w_\w{4}_MTD_SAFL(1C|2A)_.*\.xml", re.IGNORECASE)
# In the order of the metadata's band_id. The units of the constellation differ by a few nanometres at most.
_WAVELENGTHS = find_sensor("sentinel-2").wavelengths
_KEPT = ("PRODUCT_URI", "PRODUCT_TYPE", "PROCESSING_LEVEL", "PROCESSING_BASELINE", "PRODUCT_START_TIME")


def read(bundle: Bundle, file: str, only: str | None = None) -> Product:
    """`only` names one of a Level-2A product's folders of images, such as R10m."""
    name = bundle.shown(file)
    root = parse_xml(bundle.metadata(file), name)
    surface = "L2A" in file.upper()
    keys = ("BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE") if surface else ("QUANTIFICATION_VALUE",)
    quantification = positive(text_of(root, *keys), keys[0], name)
    offset_key = "BOA_ADD_OFFSET" if surface else "RADIO_ADD_OFFSET"
    offsets = {element.get("band_id"): element.text for element in root.iter(offset_key)}
    baseline = re.fullmatch(r"\d+\.\d+", text_of(root, "PROCESSING_BASELINE") or "")
    shifted = bool(offsets) or (baseline is not None and float(baseline[0]) >= FIRST_BASELINE_WITH_OFFSET)

    granule, data = _folders(bundle)
    whole = granule is not bundle and not only
    entries = []
    for folder, image in _images(data.inside(only) if only else data, root, whole):
        named = band_in_name(PurePosixPath(image).stem)
        if named is None:
            continue
        band, key = named.band.upper(), band_number(named.band)
        if key in _WAVELENGTHS:
            stated = offsets.get(str(list(_WAVELENGTHS).index(key)))
            offset = number(stated, f"{offset_key} for {band}", name) if shifted else 0
            scaling = (1 / quantification, offset / quantification)
            entries.append(Entry(band, folder, image, 0, _WAVELENGTHS[key], scaling, size_m=named.size_m))
        elif band == "SCL":
            entries.append(Entry(band, folder, image, size_m=named.size_m))
        elif band in ("AOT", "WVP"):
            stated = text_of(root, f"{band}_QUANTIFICATION_VALUE", f"L2A_{band}_QUANTIFICATION_VALUE")
            own = (1 / positive(stated, f"{band}_QUANTIFICATION_VALUE", name), 0.0) if stated else None
            entries.append(Entry(band, folder, image, scaling=own, size_m=named.size_m, optional=True))
    if not any(entry.wavelength_um for entry in entries):
        raise SourceError(f"{data.shown()} holds none of the band files that {file} lists")
    entries.sort(key=lambda entry: (entry.optional, entry.wavelength_um or 99, entry.name))

    tags = {key: value for key in (*_KEPT, "SPACECRAFT_NAME") if (value := text_of(root, key))}
    tags |= {SENSOR_TAG: "sentinel-2", LEVEL_TAG: "sr" if surface else "toa"}
    tile_files = [item for item in granule.files if re.search(r"MTD_(L\w\w_)?TL.*\.xml$", item)][:1]
    for tile_file in tile_files:
        tags |= _sun(parse_xml(granule.metadata(tile_file), granule.shown(tile_file)), granule.shown(tile_file))
    return Product(entries, tags, [bundle.on_disk(file), *map(granule.on_disk, tile_files)], file, nodata=0)


def _folders(bundle: Bundle) -> tuple[Bundle, Bundle]:
    """Those of the tile's metadata and of its images. A partial download may have everything in one."""
    if "GRANULE" not in bundle.folders:
        return bundle, bundle
    granules = bundle.inside("GRANULE").folders
    if len(granules) != 1:
        raise SourceError(f"{bundle.shown('GRANULE')} must hold one tile, not {len(granules)}")
    granule = bundle.inside("GRANULE").inside(granules[0])
    if "IMG_DATA" not in granule.folders:
        raise SourceError(f"{granule.shown('IMG_DATA')} is missing")
    return granule, granule.inside("IMG_DATA")


def _images(data: Bundle, root: Element, whole: bool) -> list[tuple[Bundle, str]]:
    """Those that the metadata lists: in a `whole` product, present or not. Only their names are taken, never paths."""
    found = {
        PurePosixPath(file).stem: (folder, file)
        for folder in (data, *map(data.inside, filter(is_resolution_folder, data.folders)))
        for file in folder.files
        if file.lower().endswith((".jp2", ".tif", ".tiff"))
    }
    listed = [
        re.split(r"[/\\]", (element.text or "").strip())[-1].removesuffix(".jp2")
        for element in root.iter()
        if element.tag.startswith(("IMAGE_FILE", "IMAGE_ID"))
    ]
    return [found.get(stem, (data, f"{stem}.jp2")) for stem in listed or found if whole or stem in found]


def _sun(tile: Element, name: str) -> dict[str, str]:
    for mean in tile.iter("Mean_Sun_Angle"):
        if "nan" in "".join(mean.itertext()).lower():  # as in tiles at the antimeridian
            continue
        zenith, azimuth = (number(text_of(mean, key), key, name, 0, 360) for key in ("ZENITH_ANGLE", "AZIMUTH_ANGLE"))
        return sun_tags(90 - zenith, azimuth)
    return {}
