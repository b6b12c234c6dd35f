"""The record that a batch keeps of each output, so that a rerun knows what is finished and from what."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rsdehaze.errors import TargetError
from rsdehaze.io.opening import open_file
from rsdehaze.io.staging import beside, sidecars
from rsdehaze.options import MethodOptions, ReadOptions, WriteOptions, identity
from rsdehaze.scene.header import Header

FORMAT_VERSION = 4
FOLDER = ".rsdehaze"
FILE_SETTINGS = {"weights", "model", "guide", "reference", "mask", "aoi"}


@dataclass(frozen=True)
class ResumeRecord:
    """What a batch remembers of a finished output."""

    fingerprint: str
    size: int
    modified_ns: int
    sha256: str
    side_files: list[str]
    figures: dict[str, Any]
    """Its columns of the summary."""
    format_version: int = FORMAT_VERSION
    version: str = "0.1.0"
    """The release that made the output. Only 0.1.0 wrote format 1, which does not say."""
    neighbours: list[str] | None = None
    """The other scenes of a series that guided it. Formats 1 and 2 do not say."""
    neighbours_fingerprint: str | None = None
    """Their `files_fingerprint`, from format 4 on."""

    @classmethod
    def load(cls, target: Path) -> ResumeRecord | None:
        """None if there is none, or the file at `target` is no longer the one that it was written for."""
        try:
            record, status = cls(**json.loads(_path(target).read_bytes())), target.stat()
            same = status.st_size == record.size and (
                status.st_mtime_ns == record.modified_ns or _digest(target) == record.sha256
            )
        except OSError, ValueError, TypeError:
            return None
        return record if same and record.format_version <= FORMAT_VERSION else None

    @classmethod
    def write(cls, target: Path, draft: Path, **facts: Any) -> None:
        """Record `draft` before it moves to `target`, so that no stop can leave an output without its record.

        `facts` are the fields that the file itself does not give.
        """
        try:
            status, path = draft.stat(), _path(target)
            record = cls(
                size=status.st_size,
                modified_ns=status.st_mtime_ns,
                sha256=_digest(draft),
                side_files=[file.name for file in sidecars(draft) if file.exists()],
                **facts,
            )
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(asdict(record)), "utf-8")  # one cut short reads as none
        except OSError as error:
            raise TargetError(f"cannot record that {target} is finished: {error.strerror}") from error

    def has_side_files(self, target: Path) -> bool:
        return all(target.with_name(name).exists() for name in self.side_files)


def fingerprint(
    source: str, read: ReadOptions, how: MethodOptions, write: WriteOptions, series: bool, version: str
) -> str:
    """Changes with the version, the settings, and the path, size or time of any file that is read."""
    with open_file(source, read) as scene:
        header = scene.header
    said = [header.nodata, header.grid.transform, [(b.description, b.scale, b.offset) for b in header.bands]]
    settings = {
        **vars(read),
        **vars(how),
        **vars(write),
        "guide": how.guide[0] if len(how.guide) == 1 else how.guide or None,
    }
    del settings["overwrite"]
    # Options that came later count only when they are used, so that earlier records still match.
    later = {"neighbours": settings.pop("neighbours"), "fill": settings.pop("fill") or None, "series": series or None}
    later["radar"] = identity(settings.pop("radar"))
    settings |= {name: value for name, value in later.items() if value is not None}
    for name, value in settings.items():
        if isinstance(value, dict):
            settings[name] = sorted(f"{key}={item}" for key, item in value.items())
        elif name in FILE_SETTINGS:
            settings[name] = identity(value)
    name = os.path.realpath(source) if os.path.exists(source) else source  # noqa: PTH110
    return _hashed([version, name, _stamps(header), said, settings])


def files_fingerprint(headers: Iterable[Header]) -> str:
    """Changes with the path, size or time of any file of these scenes."""
    return _hashed(sorted(map(_stamps, headers)))


def _stamps(header: Header) -> list[tuple[str, int, int]]:
    # These appear when a GIS merely looks at a file. What an .aux.xml says of the bands is in the header.
    files = [file for file in header.files if not file.endswith((".ovr", ".aux.xml"))]
    return [stamp for file in files if os.path.exists(file) for stamp in identity(file)]  # noqa: PTH110


def _hashed(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()


def _path(target: Path) -> Path:
    return target.parent / FOLDER / beside(target, ".json").name


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
