"""Which product a source is."""

import os
import re
from pathlib import Path

from rsdehaze.errors import SourceError
from rsdehaze.io.products import band_files, landsat, planet, sentinel2, stac, variables
from rsdehaze.io.products.bundle import Bundle, is_archive
from rsdehaze.io.products.product import Product
from rsdehaze.io.products.vendors import DIMAP
from rsdehaze.options import PathOrUrl

# Unpacking wraps a product in a folder or two of its own name.
MAX_WRAPPERS = 4


def find_product(location: PathOrUrl, selecting: bool = False) -> Product | str | None:
    """A product; or the name of the one raster in it that GDAL should open; or None if that is `location` itself."""
    path = Path(location)
    if stac.is_item(os.fspath(location)):
        return stac.read(os.fspath(location))
    if path.suffix.lower() in variables.SUFFIXES and os.path.exists(location):  # noqa: PTH110
        return variables.read(os.fspath(location))
    if path.suffix.lower() in (".dim", ".data") and os.path.isdir(path.with_suffix(".data")):  # noqa: PTH112
        return _within(Bundle(path.with_suffix(".data")), selecting=True)  # SNAP's, with many masks beside the bands
    if os.path.isdir(location):  # noqa: PTH112  (unlike Path, never raises)
        only = path.name if band_files.is_resolution_folder(path.name) else None
        for granules in (folder for folder in path.absolute().parents[:3] if folder.name == "GRANULE"):
            for metadata in granules.parent.glob("MTD_MSIL*.xml"):  # only that knows the offset
                return sentinel2.read(Bundle(metadata.parent), metadata.name, only)
        return _within(Bundle(path), selecting)
    if not os.path.isfile(location):  # noqa: PTH113
        return None
    if is_archive(path.name):
        return _within(Bundle.archive(path), selecting)
    if path.name.lower() == "manifest.safe":
        return _within(Bundle(path.parent), selecting)
    return _led_by(Bundle(path.parent), path.name)


def leading_files(bundle: Bundle) -> list[str]:
    """One file for each product with metadata that lies directly in the folder."""
    leaders: dict[str, str] = {}
    for file in bundle.files:
        if any(pattern.fullmatch(file) for pattern in (sentinel2.METADATA, landsat.METADATA, planet.IMAGE)):
            leaders.setdefault(Path(file).stem, file)  # MTL.txt and MTL.xml say the same
    return list(leaders.values())


def unwrapped(bundle: Bundle) -> Bundle:
    """The folder that holds the product itself."""
    for _ in range(MAX_WRAPPERS):
        has_rasters = any(file.lower().endswith(band_files.RASTER_SUFFIXES) for file in bundle.files)
        # A download may have a second folder beside the product, such as its checksums.
        folders = [name for name in bundle.folders if name.upper().endswith(".SAFE")] or bundle.folders
        if len(folders) != 1 or "GRANULE" in folders or has_rasters or leading_files(bundle):
            break
        bundle = bundle.inside(folders[0])
    return bundle


def _led_by(bundle: Bundle, file: str) -> Product | None:
    if sentinel2.METADATA.fullmatch(file):
        return sentinel2.read(bundle, file)
    if landsat.METADATA.fullmatch(file):
        return landsat.read(bundle, file)
    return planet.read(bundle, file) if planet.IMAGE.fullmatch(file) else None


def _within(whole: Bundle, selecting: bool) -> Product | str | None:
    bundle = unwrapped(whole)
    leaders = leading_files(bundle)
    if len(leaders) > 1:
        raise SourceError(
            f"{bundle.shown()} holds more than one scene ({leaders[0]} and {leaders[1]}); "
            "name one of those files, or use rsdehaze batch on the unpacked folder"
        )
    if leaders and (product := _led_by(bundle, leaders[0])):
        return product
    if "GRANULE" in bundle.folders:
        raise SourceError(f"{bundle.shown()} lacks its metadata, MTD_MSIL1C.xml or MTD_MSIL2A.xml")
    found, item = band_files.sort_files(bundle), stac.beside_bands(bundle)
    if item:
        named = {entry.file for _, entry in found.bands + found.quality}
        if found.bands and all(entry.file in named for entry in item.entries):
            return stac.applied(item, band_files.read(bundle, found, selecting=True))
        return item
    # Airbus delivers the multispectral and the panchromatic image in a folder each.
    folders = [bundle, *(bundle.inside(name) for name in bundle.folders if re.match("IMG_|PROD_|VOL_", name))]
    dimaps = [
        one.location(file)
        for one in map(unwrapped, folders)
        for file in one.files
        if DIMAP.fullmatch(file) and "_P_" not in file
    ]
    if len(dimaps) == 1:
        return dimaps[0]
    if found.bands:
        return band_files.read(bundle, found, selecting)
    if whole.members is None and "hdr.adf" in whole.files:
        return None  # rasters that GDAL keeps as folders
    example = f", such as {found.others[0][0].location(found.others[0][1])}" if found.others else ""
    raise SourceError(
        f"{whole.shown()} is not a Sentinel-2, Landsat or PlanetScope product and has no one-band files named "
        f"like B04.tif or red.tif; name one scene{example}, or use rsdehaze batch"
    )
