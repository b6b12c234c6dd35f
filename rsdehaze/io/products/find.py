"""Which product a source is, and which scenes a folder holds."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import numpy as np

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import peek_header, without_secrets
from rsdehaze.io.products import band_files, landsat, planet, sentinel2, stac, variables
from rsdehaze.io.products.band_files import band_in_name
from rsdehaze.io.products.bundle import Bundle, is_archive
from rsdehaze.io.products.product import Product
from rsdehaze.io.products.vendors import DIMAP
from rsdehaze.io.raster import Raster
from rsdehaze.options import PathOrUrl, ReadOptions
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import MAX_BANDS, BandHeader, Header
from rsdehaze.scene.scene import sample_windows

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


_SUFFIXES = re.compile(r"((\.SAFE)?(\.zip|\.tar|\.tar\.gz|\.tgz)?|\.[a-z][a-z0-9]{1,3})$", re.IGNORECASE)
_PREVIEW = re.compile(r"(?<![a-z0-9])(tci|pvi|visual|preview|browse|quicklook|thumb(nail)?)(?![a-z0-9])", re.IGNORECASE)
_SIDE_RASTER = re.compile(r"\.(layers|qa|thermal|source)\.tif$")


def list_scenes(sources: PathOrUrl | Iterable[PathOrUrl], out_dir: Path | None = None) -> list[str]:
    """Each source once. A folder that is not a product stands for the scenes in it."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    scenes: dict[tuple[str, str], str] = {}
    for source in (os.fspath(source) for source in sources):
        inside = scenes_in(Path(source), out_dir) if os.path.isdir(source) else []  # noqa: PTH112
        for scene in inside or [source]:  # a folder with none fails in its turn
            scenes.setdefault((os.path.realpath(scene), scene_name(scene)), scene)
    if not scenes:
        raise SourceError("at least one source is needed")
    return list(scenes.values())


def scenes_among(sources: PathOrUrl | Iterable[PathOrUrl], without: Path | None = None) -> list[str]:
    """As `list_scenes`, less masks, and less the output `without` if a folder holds it."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    named = {os.fspath(source) for source in sources}
    scenes = [
        scene
        for scene in list_scenes(sources)
        if scene in named or not (without and os.path.realpath(scene) == os.path.realpath(without))
    ]
    if not (scenes := [scene for scene in scenes if not is_mask_only(scene)]):
        raise SourceError("the sources hold only masks")
    return scenes


def scenes_in(folder: Path, skip: Path | None) -> list[str]:
    """The folder itself if it is a product. Otherwise its rasters, archives and the products directly in it."""
    bundle = Bundle(folder)
    if _is_safe(bundle) or folder.suffix in (".zarr", ".data") or any(map(DIMAP.fullmatch, bundle.files)):
        return [str(folder)]
    leaders = leading_files(bundle)
    owned = tuple(prefix for file in leaders if (prefix := _prefix(file)))
    scenes = [bundle.shown(file) for file in leaders]
    found = band_files.sort_files(bundle)
    loose = [entry for _, entry in found.bands if not entry.file.startswith(owned)]
    others = [file for inner, file in found.others if inner is bundle]
    if len(loose) > 1 or (loose and (leaders or loose[0].bundle is not bundle)):
        # Bands, whether of one scene or of several, must never be dehazed one by one.
        if not any(landsat.METADATA.fullmatch(file) and not _prefix(file) for file in leaders):
            scenes.append(str(folder))
        others = [file for file in others if file.lower().endswith(band_files.RASTER_SUFFIXES)]
        others = [file for file in others if not _PREVIEW.search(file) and _is_untouched_stack(bundle.location(file))]
    else:
        others += [entry.file for entry in (*loose, *(entry for _, entry in found.quality)) if entry.bundle is bundle]
    others += filter(is_archive, bundle.files)
    scenes += [bundle.shown(file) for file in others if not file.startswith(owned) and file not in leaders]
    for inner in map(bundle.inside, bundle.folders):
        path = Path(inner.shown())
        if not band_files.is_resolution_folder(path.name) and not (skip and path.resolve() == skip.resolve()):
            scenes += _products_in(path)
    return sorted(scenes)


def _products_in(folder: Path) -> list[str]:
    try:
        bundle = unwrapped(Bundle(folder))
        if leading_files(bundle) and not _is_safe(bundle):
            return [bundle.shown(file) for file in leading_files(bundle)]
        if _is_safe(bundle) or len(band_files.sort_files(bundle).bands) > 1:
            return [str(folder)]
    except SourceError:
        return [str(folder)]  # it fails in its turn, and the others go on
    return []


def _is_safe(bundle: Bundle) -> bool:
    named = Path(bundle.shown()).suffix.upper() == ".SAFE"
    return named or "GRANULE" in bundle.folders or any(map(sentinel2.METADATA.fullmatch, bundle.files))


def _prefix(leader: str) -> str:
    """How the names of a product's other files begin."""
    if match := planet.IMAGE.fullmatch(leader):
        return match["item"].removesuffix("_BGRN") + "_"
    return leader[: -len("MTL.txt")]


def _is_untouched_stack(location: str) -> bool:
    seen = peek_header(location)
    return seen is None or (len(seen.names) > 1 and not seen.dehazed)


def scene_name(source: str) -> str:
    """The name of a source without its suffixes; for a metadata file, the name of its product."""
    if not os.path.exists(source):  # noqa: PTH110  (unlike Path, never raises)
        return _SUFFIXES.sub("", PurePosixPath(without_secrets(source)).name, count=1) or "scene"
    path = Path(os.path.abspath(source))  # noqa: PTH100  (a link keeps its own name)
    if landsat.METADATA.fullmatch(path.name) and _prefix(path.name):
        return _prefix(path.name)[:-1]
    if any(kind.METADATA.fullmatch(path.name) for kind in (landsat, sentinel2)) or path.name == "manifest.safe":
        path = path.parent
    if path.is_dir():
        return re.sub(r"\.(SAFE|zarr)$", "", path.name, flags=re.IGNORECASE)
    return _SUFFIXES.sub("", path.name, count=1)


def is_mask_only(source: str) -> bool:
    """Whether a file holds classes, flags or other by-products, and nothing to dehaze."""
    suffixes = band_files.RASTER_SUFFIXES + band_files.PICTURE_SUFFIXES
    seen = peek_header(source) if source.lower().endswith(suffixes) else None
    if seen is None or not 0 < len(seen.names) <= MAX_BANDS:
        return False
    header = Header.of_bands(source, map(BandHeader, seen.names))
    bands = identify_bands(header, ReadOptions())
    if seen.palette or not bands.having("spectral") or _SIDE_RASTER.search(source):
        return True
    named = band_in_name(Path(source).stem)
    if named and named.band.lower() == "udm2":
        return True
    if len(seen.names) > 1 or bands.wavelengths_known:
        return False
    return named.quality if named else _is_binary(source)


def _is_binary(source: str) -> bool:
    raster = Raster(source)
    try:
        values = [np.unique(raster.read(window)[0]) for window in next(sample_windows(raster.header))]
    finally:
        raster.close()
    found = set(np.concatenate(values).tolist())
    return found <= {0, 1, 255} and found != {0}
