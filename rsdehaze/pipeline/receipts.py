"""What a batch remembers of each output, so that a rerun knows whether it is finished."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from rsdehaze.errors import TargetError
from rsdehaze.options import RUN_OPTIONS, Options
from rsdehaze.scene.companions import companions
from rsdehaze.scene.source import Scene
from rsdehaze.version import __version__

FORMAT_VERSION = 1
FOLDER = ".rsdehaze"
# These change how a job runs, not what it makes.
NOT_SETTINGS = {"overwrite", "scheduler", *RUN_OPTIONS}
FILE_SETTINGS = {"weights", "model", "guide", "reference", "mask", "aoi"}


@dataclass(frozen=True)
class Receipt:
    fingerprint: str
    size: int
    modified_ns: int
    sha256: str
    side_files: list[str]
    figures: dict[str, Any]
    format_version: int = FORMAT_VERSION

    @classmethod
    def load(cls, target: Path) -> "Receipt | None":
        """None if there is none, or the file at `target` is no longer the one that it was written for."""
        try:
            receipt, status = cls(**json.loads(_path(target).read_bytes())), target.stat()
            same = status.st_size == receipt.size and (
                status.st_mtime_ns == receipt.modified_ns or _digest(target) == receipt.sha256
            )
        except (OSError, ValueError, TypeError):
            return None
        return receipt if same and receipt.format_version == FORMAT_VERSION else None

    @classmethod
    def write(cls, target: Path, draft: Path, fingerprint: str, figures: dict[str, Any]) -> None:
        """Before `draft` moves to `target`, so that no stop can leave an output without its receipt."""
        try:
            status, path = draft.stat(), _path(target)
            side_files = [file.name for file in companions(draft) if file.exists()]
            receipt = cls(fingerprint, status.st_size, status.st_mtime_ns, _digest(draft), side_files, figures)
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(asdict(receipt)), "utf-8")  # one cut short reads as none
        except OSError as error:
            raise TargetError(f"cannot record that {target} is finished: {error.strerror}") from None

    def complete(self, target: Path) -> bool:
        return all(target.with_name(name).exists() for name in self.side_files)


def fingerprint(source: str, options: Options) -> str:
    """Changes with the version, the settings, and the path, size or time of any file that is read."""
    with Scene.open(source, options) as scene:
        # These appear when a GIS merely looks at a file. What an .aux.xml says of the bands counts through `said`.
        files = [file for file in scene.header.files if not file.endswith((".ovr", ".aux.xml"))]
        header = scene.header
        said = [header.nodata, header.transform, [(b.description, b.scale, b.offset) for b in header.bands]]
    settings = {}
    for option in fields(options):
        value = getattr(options, option.name)
        if option.name in FILE_SETTINGS and isinstance(value, str | os.PathLike):
            settings[option.name] = _stamps(value)
        elif isinstance(value, dict):
            settings[option.name] = sorted(f"{key}={item}" for key, item in value.items())
        elif option.name not in NOT_SETTINGS:
            settings[option.name] = value
    inputs = [stamp for file in files if os.path.exists(file) for stamp in _stamps(file)]  # noqa: PTH110
    facts = [__version__, os.path.realpath(source) if os.path.exists(source) else source, inputs, said, settings]  # noqa: PTH110
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def _stamps(location: str | os.PathLike[str]) -> list[Any]:
    if not os.path.exists(location):  # noqa: PTH110  (unlike Path, never raises)
        return [os.fspath(location)]
    path = Path(location).resolve()
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _path(target: Path) -> Path:
    return target.parent / FOLDER / f"{target.stem}.json"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
