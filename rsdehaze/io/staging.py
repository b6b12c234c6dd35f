"""Outputs appear whole or not at all: they are made in a hidden folder, then moved into place with their sidecars."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rsdehaze.errors import TargetError
from rsdehaze.io.gdal import peek_header
from rsdehaze.options import PathOrUrl
from rsdehaze.stopping import cleaned_up, unbroken

GEOTIFF_SUFFIXES = (".tif", ".tiff")
PICTURE_DRIVERS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
# GDAL reads these as part of the raster: out.tif.ovr and so on.
GDAL_SIDECARS = (".ovr", ".ovr.aux.xml", ".aux.xml", ".msk", ".msk.ovr")
# These take the place of the suffix: out.report.json and so on.
SIDECAR_SUFFIXES = (
    ".report.json",
    ".report.html",
    ".haze.geojson",
    ".layers.tif",
    ".qa.tif",
    ".thermal.tif",
    ".source.tif",
)
# The side files that are text name the program within this many bytes.
SIGNED_WITHIN = 1024


def beside(target: Path, suffix: str) -> Path:
    """A picture keeps its own suffix in the name, since it often lies beside a GeoTIFF of the same stem."""
    return target.with_name((target.name if target.suffix.lower() in PICTURE_DRIVERS else target.stem) + suffix)


def sidecars(target: Path) -> list[Path]:
    """Every name that an output may take up besides its own."""
    return _with_sidecars(target, _side_files(target))


def outdated(target: Path, coming: Collection[str]) -> list[Path]:
    """What gives way to a new output whose files are named `coming`. Someone else's file stays unless replaced."""
    return _with_sidecars(target, [path for path in _side_files(target) if path.name in coming or _is_ours(path)])


def refuse_others_files(target: Path) -> None:
    """For a target that does not exist. Side files left over from a deleted output may go, but no others."""
    namesakes = filter(
        Path.exists, map(target.with_suffix, GEOTIFF_SUFFIXES if target.suffix.lower() in GEOTIFF_SUFFIXES else ())
    )
    twins = [path for path in namesakes if (seen := peek_header(str(path))) and seen.dehazed]
    for path in filter(Path.exists, _side_files(target)):
        if twins or not _is_ours(path):
            whose = f"belongs to {twins[0]}" if twins else "was not written by rsdehaze"
            raise TargetError(f"{path} {whose}, and {target} needs that name; choose another, or pass --overwrite")


def _side_files(target: Path) -> list[Path]:
    return (
        [beside(target, suffix) for suffix in SIDECAR_SUFFIXES]
        if target.suffix.lower() in (*GEOTIFF_SUFFIXES, *PICTURE_DRIVERS)
        else []
    )


def _with_sidecars(target: Path, sides: list[Path]) -> list[Path]:
    rasters = [path for path in (target, *sides) if path.suffix.lower() in (*GEOTIFF_SUFFIXES, *PICTURE_DRIVERS)]
    return [*sides, *(path.with_name(path.name + suffix) for path in rasters for suffix in GDAL_SIDECARS)]


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix in GEOTIFF_SUFFIXES:
        seen = peek_header(str(path))
        return bool(seen and seen.sidecar_suffix and path.name.endswith(seen.sidecar_suffix))
    with path.open("rb") as file:
        return b"rsdehaze" in file.read(SIGNED_WITHIN)


def output_path(target: PathOrUrl, pictures: bool = True) -> Path:
    """The path of a GeoTIFF or, if `pictures` are allowed, of a PNG or JPEG."""
    if "://" in str(target) or str(target).startswith("/vsi"):
        raise TargetError("the output must be a local file; upload it afterwards")
    if Path(target).suffix.lower() not in (*GEOTIFF_SUFFIXES, *(PICTURE_DRIVERS if pictures else ())):
        raise TargetError(f"{target} must end in .tif or .tiff" + ", or in .png or .jpg for a picture" * pictures)
    return Path(target)


def geotiff_path(target: PathOrUrl) -> Path:
    return output_path(target, pictures=False)


@contextmanager
def staged(target: Path, inputs: Iterable[PathOrUrl], overwrite: bool) -> Iterator[Path]:
    """Yield a draft path with the target's name. On success, all files in the draft's folder move beside `target`.

    A GeoTIFF's old sidecars are removed as it is replaced. Neither they nor the target may be one of `inputs`.
    """
    inputs = [Path(path) for path in inputs if os.path.exists(path)]  # noqa: PTH110
    # The folder's name is fixed, so a second job finds the lock, and the next run clears what a killed one left.
    folder = target.with_name(f".{target.name}.part")
    try:
        _check(target, inputs, overwrite)
        with ExitStack() as stack:
            with unbroken():
                folder.mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, folder)  # Windows cannot delete the lock until it is released
                stack.enter_context(FileLock(folder / "lock", timeout=0))
                stack.enter_context(cleaned_up(lambda: shutil.rmtree(folder, ignore_errors=True)))
            _check(target, inputs, overwrite)
            for leftover in folder.glob("draft*"):
                shutil.rmtree(leftover)
            draft = Path(tempfile.mkdtemp(prefix="draft", dir=folder)) / target.name
            yield draft
            _publish(draft, target, inputs)
    except Timeout as error:
        raise TargetError(f"another job is writing {target}") from error
    except OSError as error:
        raise TargetError(f"cannot write {target}: {error.strerror or error}") from error


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_input(path: Path, inputs: list[Path]) -> bool:
    return path.exists() and any(path.samefile(source) for source in inputs)


def _check(target: Path, inputs: list[Path], overwrite: bool) -> None:
    if not target.parent.is_dir():
        raise TargetError(f"the folder {target.parent} does not exist")
    if target.is_dir():
        raise TargetError(f"{target} is a folder; name a file")
    for path in (target, *sidecars(target)):
        if _is_input(path, inputs):
            raise TargetError(f"{path} is an input, and writing {target} would replace it; choose another name")
    if target.exists() and not overwrite:
        raise TargetError(f"{target} exists; pass --overwrite to replace it")
    if not overwrite:
        refuse_others_files(target)


def _publish(draft: Path, target: Path, inputs: list[Path]) -> None:
    if target.exists():  # an old output gives way only to one that a power cut cannot take
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
    # In this order, a report or overview is never beside pixels that it does not describe.
    with unbroken():
        for path in outdated(target, [path.name for path in draft.parent.iterdir()]):
            path.unlink(missing_ok=True)
        draft.replace(target)
        for path in sorted(draft.parent.iterdir(), key=lambda path: path.name.endswith(".json")):
            if not _is_input(target.with_name(path.name), inputs):  # a.ntf and a.tif would share a.IMD
                path.replace(target.with_name(path.name))
