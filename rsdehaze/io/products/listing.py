"""Which scenes a list of sources stands for, and their names."""

import os
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path, PurePosixPath

import numpy as np

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import peek_header, without_secrets
from rsdehaze.io.products import band_files, landsat, planet, sentinel2
from rsdehaze.io.products.band_files import band_in_name
from rsdehaze.io.products.bundle import Bundle, is_archive
from rsdehaze.io.products.find import leading_files, unwrapped
from rsdehaze.io.products.vendors import DIMAP
from rsdehaze.io.raster import Raster
from rsdehaze.options import PathOrUrl, ReadOptions
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import MAX_BANDS, BandHeader, Header
from rsdehaze.scene.scene import sample_windows

_SUFFIXES = re.compile(r"((\.SAFE)?(\.zip|\.tar|\.tar\.gz|\.tgz)?|\.[a-z][a-z0-9]{1,3})$", re.IGNORECASE)
_PREVIEW = re.compile(r"(?<![a-z0-9])(tci|pvi|visual|preview|browse|quicklook|thumb(nail)?)(?![a-z0-9])", re.IGNORECASE)
_SIDE_RASTER = re.compile(r"\.(layers|qa|thermal|source)\.tif$")


def list_scenes(sources: PathOrUrl | Iterable[PathOrUrl], out_dir: Path | None = None) -> list[str]:
    """Each source once. A folder that is not a product stands for the scenes in it."""
    sources = [sources] if isinstance(sources, str | os.PathLike) else sources
    scenes: dict[tuple[str, str], str] = {}
    for source in (os.fspath(source) for source in sources):
        inside = _scenes_in(Path(source), out_dir) if os.path.isdir(source) else []  # noqa: PTH112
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


def _scenes_in(folder: Path, skip: Path | None) -> list[str]:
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
    with closing(Raster(source)) as raster:
        values = [np.unique(raster.read(window)[0]) for window in next(sample_windows(raster.header))]
    found = set(np.concatenate(values).tolist())
    return found <= {0, 1, 255} and found != {0}
