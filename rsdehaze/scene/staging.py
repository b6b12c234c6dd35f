"""Outputs appear whole or not at all: they are made in a hidden folder beside the target, then moved."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rsdehaze.errors import TargetError
from rsdehaze.options import PathOrUrl
from rsdehaze.scene.companions import GEOTIFF_SUFFIXES, companions, outdated, refuse_others_files
from rsdehaze.stopping import cleaned_up, unbroken


def geotiff_path(target: PathOrUrl) -> Path:
    if "://" in str(target) or str(target).startswith("/vsi"):
        raise TargetError("the output must be a local file; upload it afterwards")
    if Path(target).suffix.lower() not in GEOTIFF_SUFFIXES:
        raise TargetError(f"the output is a GeoTIFF, so {target} must end in .tif or .tiff")
    return Path(target)


@contextmanager
def staged(target: Path, inputs: Iterable[PathOrUrl], overwrite: bool) -> Iterator[Path]:
    """Yield a draft path with the target's name. On success, all files in the draft's folder move beside `target`.

    A GeoTIFF's old companions are removed as it is replaced. Neither they nor the target may be one of `inputs`.
    """
    inputs = [Path(path) for path in inputs if os.path.exists(path)]  # noqa: PTH110
    # The folder's name is fixed, so a second job finds the lock, and the next run clears what a killed one left.
    folder = target.with_name(f".{target.name}.part")
    try:
        _check(target, inputs, overwrite)
        with ExitStack() as stack:
            with unbroken():
                folder.mkdir(exist_ok=True)
                stack.enter_context(FileLock(folder / "lock", timeout=0))
                stack.enter_context(cleaned_up(lambda: shutil.rmtree(folder, ignore_errors=True)))
            _check(target, inputs, overwrite)
            for leftover in folder.glob("draft*"):
                shutil.rmtree(leftover)
            draft = Path(tempfile.mkdtemp(prefix="draft", dir=folder)) / target.name
            yield draft
            _publish(draft, target, inputs)
    except Timeout:
        raise TargetError(f"another job is writing {target}") from None
    except OSError as error:
        raise TargetError(f"cannot write {target}: {error.strerror or error}") from None


def _is_input(path: Path, inputs: list[Path]) -> bool:
    return path.exists() and any(path.samefile(source) for source in inputs)


def _check(target: Path, inputs: list[Path], overwrite: bool) -> None:
    if not target.parent.is_dir():
        raise TargetError(f"the folder {target.parent} does not exist")
    if target.is_dir():
        raise TargetError(f"{target} is a folder; name a file")
    for path in (target, *companions(target)):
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
