"""Which product, if any, a SOURCE is."""

import os
from pathlib import Path

from rsdehaze.errors import SourceError
from rsdehaze.options import PathOrUrl
from rsdehaze.scene.products import band_files, landsat, planet, sentinel2
from rsdehaze.scene.products.bundle import Bundle, is_archive
from rsdehaze.scene.products.product import Product

# Unpacking wraps a product in a folder or two of its own name.
MOST_WRAPPERS = 4


def find_product(location: PathOrUrl, selecting: bool = False) -> Product | None:
    """None for whatever GDAL should open by itself."""
    path = Path(location)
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
    for _ in range(MOST_WRAPPERS):
        has_rasters = any(file.lower().endswith(band_files.RASTER_ENDINGS) for file in bundle.files)
        if len(bundle.folders) != 1 or "GRANULE" in bundle.folders or has_rasters or leading_files(bundle):
            break
        bundle = bundle.inside(bundle.folders[0])
    return bundle


def _led_by(bundle: Bundle, file: str) -> Product | None:
    if sentinel2.METADATA.fullmatch(file):
        return sentinel2.read(bundle, file)
    if landsat.METADATA.fullmatch(file):
        return landsat.read(bundle, file)
    return planet.read(bundle, file) if planet.IMAGE.fullmatch(file) else None


def _within(whole: Bundle, selecting: bool) -> Product | None:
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
    found = band_files.sort_files(bundle)
    if found.bands:
        return band_files.read(bundle, found, selecting)
    if whole.members is None and (whole.root.suffix == ".zarr" or "hdr.adf" in whole.files):
        return None  # rasters that GDAL keeps as folders
    example = f", such as {found.others[0][0].location(found.others[0][1])}" if found.others else ""
    raise SourceError(
        f"{whole.shown()} is not a Sentinel-2, Landsat or PlanetScope product and has no one-band files named "
        f"like B04.tif or red.tif; name one scene{example}, or use rsdehaze batch"
    )
