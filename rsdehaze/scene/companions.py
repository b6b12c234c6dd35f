"""The files that describe a GeoTIFF output, and would mislead if they outlived it."""

from collections.abc import Collection
from pathlib import Path

from rsdehaze.errors import TargetError
from rsdehaze.scene.products.glance import glance

GEOTIFF_SUFFIXES = (".tif", ".tiff")
# GDAL reads these as part of the raster: out.tif.ovr and so on.
GDAL_SIDECARS = (".ovr", ".ovr.aux.xml", ".aux.xml", ".msk", ".msk.ovr")
# These take the place of the suffix: out.report.json and so on.
SIDE_FILES = (".report.json", ".report.html", ".haze.geojson", ".layers.tif", ".qa.tif", ".thermal.tif")
# The side files that are text name the program within this many bytes.
SIGNED_WITHIN = 1024


def beside(target: Path, ending: str) -> Path:
    return target.with_name(target.stem + ending)


def companions(target: Path) -> list[Path]:
    """Every name that an output may take up besides its own."""
    return _with_sidecars(target, _side_files(target))


def outdated(target: Path, coming: Collection[str]) -> list[Path]:
    """What gives way to a new output whose files are named `coming`. Someone else's file stays unless replaced."""
    return _with_sidecars(target, [path for path in _side_files(target) if path.name in coming or _is_ours(path)])


def refuse_others_files(target: Path) -> None:
    """For a target that does not exist. Side files left over from a deleted output may go, but no others."""
    namesakes = filter(Path.exists, map(target.with_suffix, GEOTIFF_SUFFIXES))
    twins = [path for path in namesakes if (seen := glance(str(path))) and seen.dehazed]
    for path in filter(Path.exists, _side_files(target)):
        if twins or not _is_ours(path):
            whose = f"belongs to {twins[0]}" if twins else "was not written by rsdehaze"
            raise TargetError(f"{path} {whose}, and {target} needs that name; choose another, or pass --overwrite")


def _side_files(target: Path) -> list[Path]:
    return [beside(target, ending) for ending in SIDE_FILES] if target.suffix.lower() in GEOTIFF_SUFFIXES else []


def _with_sidecars(target: Path, sides: list[Path]) -> list[Path]:
    rasters = [path for path in (target, *sides) if path.suffix.lower() in GEOTIFF_SUFFIXES]
    return [*sides, *(path.with_name(path.name + ending) for path in rasters for ending in GDAL_SIDECARS)]


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix in GEOTIFF_SUFFIXES:
        seen = glance(str(path))
        return bool(seen and seen.side_ending and path.name.endswith(seen.side_ending))
    with path.open("rb") as file:
        return b"rsdehaze" in file.read(SIGNED_WITHIN)
