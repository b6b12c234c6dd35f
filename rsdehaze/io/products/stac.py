"""A STAC item: its assets as bands, with their scale, offset, wavelengths and date."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from rsdehaze.errors import SourceError, one_line
from rsdehaze.io.gdal import without_secrets
from rsdehaze.io.products.bundle import Bundle
from rsdehaze.io.products.product import Entry, Product, sentinel_2_scaling, sun_tags
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.sensors import COMMON_NAMES, SENSOR_TAG, known_sensor, simplified
from rsdehaze.scene.validity import flag_rule

_RASTER = re.compile(r"\.(tiff?|jp2)$", re.IGNORECASE)
_PICTURES = {"visual", "overview", "thumbnail"}
_LEVELS = {"sr": r"(?:msi|l)2a|l2s[pr]|c2-l2|\bhls", "toa": r"(?:msi|l)1c"}


def is_item(location: str) -> bool:
    """By its name alone: a JSON file, or an item of a STAC API."""
    path = urlsplit(location).path if "://" in location else location
    in_api = "://" in location and re.search(r"/items/[^/]+$", path) and not _RASTER.search(path)
    return bool(in_api or re.search(r"(?<!zarr)\.(geo)?json$", path))


def read(location: str) -> Product:
    """An item by path or URL. If some of its bands lie beside it, only those are read."""
    import pystac

    name, folder = without_secrets(location), None if "://" in location else Bundle(Path(location).parent)
    try:
        item = pystac.Item.from_file(location)
        product = (folder and _product(item, name, folder)) or _product(item, name, None)
    except Exception as error:  # pystac raises whatever the transport or the JSON happens to cause
        raise SourceError(f"cannot read {name} as a STAC item: {without_secrets(one_line(error))}") from error
    if product is None:
        raise SourceError(f"the STAC item {name} has no GeoTIFF or JPEG 2000 asset that names its bands")
    return replace(product, metadata=[location] * bool(folder))


def beside_bands(folder: Bundle) -> Product | None:
    """The product, if one of a folder's JSON files is an item that describes its rasters. Nothing is fetched."""
    for file in (file for file in folder.files if is_item(file)):
        with suppress(SourceError, ValueError, KeyError, TypeError, AttributeError):
            content = json.loads(folder.metadata(file))
            if content["type"] == "Feature" and "stac_version" in content:
                import pystac

                if product := _product(pystac.Item.from_dict(content), file, folder):
                    return replace(product, metadata=[folder.on_disk(file)])
    return None


def applied(item: Product, files: Product) -> Product:
    """A folder's band files under their own names, with what the item beside them says of each."""
    stated, entries = {entry.file: entry for entry in item.entries}, []
    for entry in files.entries:
        own = stated.get(entry.file, entry)
        entries.append(replace(entry, wavelength_um=own.wavelength_um, scaling=own.scaling or entry.scaling))
    nodata = files.nodata if item.nodata is None else item.nodata
    stated_by = item.stated_by or files.stated_by
    return Product(entries, files.tags | item.tags, files.metadata + item.metadata, stated_by, nodata, files.notes)


def _product(item: Any, name: str, folder: Bundle | None) -> Product | None:
    facts = item.properties
    sensor = known_sensor(str(facts.get("platform"))) or known_sensor(str(facts.get("constellation")))
    keys = ("s2:product_type", "landsat:correction", "processing:level")
    words = " ".join(map(str, [item.id, item.collection_id, *map(facts.get, keys)])).lower()
    tags = {SENSOR_TAG: sensor.name} if sensor else {}
    for level, pattern in _LEVELS.items():
        if re.search(pattern, words):
            tags[LEVEL_TAG] = level
    if when := item.datetime or item.common_metadata.start_datetime:
        tags["ACQUISITION_DATE"] = when.isoformat()
    if "view:sun_elevation" in facts and "view:sun_azimuth" in facts:
        tags |= sun_tags(facts["view:sun_elevation"], facts["view:sun_azimuth"])
    entries: dict[str, Entry] = {}
    nodata = None
    for key, asset in item.assets.items():
        file = PurePosixPath(urlsplit(asset.href).path).name
        if not _RASTER.search(file) or _PICTURES & {key, *(asset.roles or ())} or (folder and file not in folder.files):
            continue
        place = file if folder else asset.get_absolute_href() or asset.href
        for index, band, stated in _bands(key, asset.extra_fields):
            centre = stated.get("center_wavelength")
            scaling = _scaling(stated, facts) if centre or simplified(band) in COMMON_NAMES else None
            nodata = stated.get("nodata") if nodata is None and scaling else nodata
            entries.setdefault(band, Entry(band, folder, place, index, centre, scaling, optional=band.lower() == "pan"))
    if not any(flag_rule(band) is None for band in entries):
        return None
    ordered = sorted(
        entries.values(), key=lambda entry: entry.wavelength_um or COMMON_NAMES.get(simplified(entry.name), 99)
    )
    # An item that gives no scale leaves the offset open as well.
    stated_by = name if any(entry.scaling for entry in ordered) else None
    return Product(ordered, tags, stated_by=stated_by, nodata=None if nodata is None else float(nodata))


def _bands(key: str, asset: dict[str, Any]) -> Iterator[tuple[int, str, dict[str, Any]]]:
    """The position, name and fields of each band, from `eo:bands` and `raster:bands` or from STAC 1.1's `bands`."""
    optical, raster = asset.get("eo:bands") or asset.get("bands") or [{}], asset.get("raster:bands") or []
    for index, band in enumerate(optical):
        fields = {**asset, **(raster[index] if index < len(raster) else {}), **band}
        fields = {name.removeprefix("eo:").removeprefix("raster:"): value for name, value in fields.items()}
        if "center_wavelength" in fields or "common_name" in fields:
            name = band.get("name") or (key if len(optical) == 1 else fields.get("common_name")) or f"{key} {index + 1}"
            known = simplified(name) in COMMON_NAMES or "center_wavelength" in fields
            yield index, name if known else fields["common_name"], fields
        elif flag_rule(key) and not key.endswith("-jp2"):
            yield index, key, {}


def _scaling(band: dict[str, Any], facts: dict[str, Any]) -> tuple[float, float] | None:
    if "watt" in str(band.get("unit")).lower():  # radiance
        return None
    if "scale" in band:
        # Earth Search's sentinel-2-l2a has taken the offset out of the values, and may state it all the same.
        applied = facts.get("earthsearch:boa_offset_applied")
        return float(band["scale"]), 0.0 if applied else float(band.get("offset", 0))
    return sentinel_2_scaling(facts["s2:processing_baseline"]) if "s2:processing_baseline" in facts else None
