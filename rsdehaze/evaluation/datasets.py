"""Paired data sets that come as folders: RICE, SateHaze1k, RRSHID and any that is laid out like them."""

import os
import re
from pathlib import Path

from rsdehaze.errors import SourceError
from rsdehaze.io.tables import Pair, read_pairs

HAZY_FOLDERS = ("hazy", "haze", "input", "cloud", "cloudy_image")
CLEAR_FOLDERS = ("clear", "gt", "target", "label", "ground_truth")
SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
HAZE_LEVELS = ("thin", "moderate", "thick")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".jp2")
# Haze1k/Haze1k/Haze1k_thin/dataset/test is the deepest.
MAX_DEPTH = 6
_ROLE_IN_NAME = re.compile(r"[-_](inputs?|targets?|hazy|clear|gt)$", re.IGNORECASE)


def find_pairs(path: Path, split: str | None = None) -> list[Pair]:
    """The pairs of a CSV file, or of a folder. Of a folder with splits, the default is `test`."""
    if (path / "pairs.csv").is_file():
        path /= "pairs.csv"
    if not path.is_dir():
        if split not in (None, "all"):
            raise SourceError(f"--split applies to folders, and {path} is a table")
        return read_pairs(path)
    found = twin_folders(path)
    if not found:
        raise SourceError(
            f"{path} holds neither a pairs.csv nor a folder of hazy images ({', '.join(HAZY_FOLDERS)}) "
            f"beside one of clear images ({', '.join(CLEAR_FOLDERS)})"
        )
    splits = {hazy: _split(hazy.relative_to(path)) for hazy, _ in found}
    if split is None:
        # Folders outside any split, such as RICE's, are all for testing.
        found = [twins for twins in found if splits[twins[0]] in ("test", None)] or found
    elif split != "all" and not (found := [twins for twins in found if splits[twins[0]] == split]):
        raise SourceError(f"{path} has no {split} split")
    if not (pairs := [pair for hazy, clear in found for pair in _matched(hazy, clear)]):
        raise SourceError(f"the folders in {path} hold no images ({', '.join(IMAGE_SUFFIXES)})")
    return pairs


def _split(relative: Path) -> str | None:
    return next((SPLITS[part.lower()] for part in relative.parts if part.lower() in SPLITS), None)


def twin_folders(root: Path) -> list[tuple[Path, Path]]:
    """Each folder of hazy images under `root`, with the folder of clear ones beside it."""
    found = []
    for name, children, _ in os.walk(root, followlinks=True):
        folder = Path(name)
        hazy, clear = ([c for c in children if c.lower() in names] for names in (HAZY_FOLDERS, CLEAR_FOLDERS))
        if hazy and clear:
            if len(hazy + clear) > 2:
                raise SourceError(f"{folder} has {', '.join(sorted(hazy + clear))}; list the pairs in a CSV file")
            found.append((folder / hazy[0], folder / clear[0]))
        deeper = not (hazy and clear) and len(folder.relative_to(root).parts) < MAX_DEPTH
        children[:] = sorted(child for child in children if deeper and not child.startswith((".", "__MACOSX")))
    return found


def _images(folder: Path) -> dict[str, Path]:
    images: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix.lower() in IMAGE_SUFFIXES and images.setdefault(_ROLE_IN_NAME.sub("", path.stem), path) != path:
            raise SourceError(f"{path} has the same name as another image in its folder; list the pairs in a CSV file")
    return images


def _matched(hazy_folder: Path, clear_folder: Path) -> list[Pair]:
    hazy, clear = _images(hazy_folder), _images(clear_folder)
    if alone := sorted(hazy.keys() - clear.keys()):
        raise SourceError(f"{hazy[alone[0]]} has no clear image of the same name in {clear_folder}")
    # As in Haze1k_thin/dataset/test/input and thin_fog/test/hazy.
    words = re.findall(r"[a-z]+", "/".join(hazy_folder.absolute().parts[-4:]).lower())
    level = next((word for word in reversed(words) if word in HAZE_LEVELS), "")
    return [Pair(path, clear[name], {"haze": level}) for name, path in hazy.items()]
