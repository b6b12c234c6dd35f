"""The files of a product, in a folder or in an archive that is never unpacked."""

import os
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from rsdehaze.errors import SourceError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
MAX_MEMBERS = 100_000
# The largest real metadata, a Sentinel-2 tile's, is under 1 MiB.
MAX_METADATA_BYTES = 8 * 2**20
_BROKEN = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, RuntimeError, UnicodeError)


@dataclass(frozen=True)
class Bundle:
    """The folder `prefix` within the folder or archive `root`."""

    root: Path
    members: dict[str, str] | None = None
    """An archive's files: the name as stored, by tidy name."""
    prefix: str = ""
    archived: Any = None
    """The archive as an fsspec file system."""

    @classmethod
    def archive(cls, path: Path) -> Bundle:
        import fsspec

        with _reading(str(path)):
            archived = fsspec.filesystem(
                "zip" if _is_zip(path) else "tar", fo=path.open("rb"), skip_instance_cache=True
            )
            names = archived.find("")
        if len(names) > MAX_MEMBERS:
            raise SourceError(f"{path} holds more than {MAX_MEMBERS:,} files, so it is not one product")
        return cls(path, {posixpath.normpath(name.replace("\\", "/")): name for name in names}, "", archived)

    @property
    def files(self) -> list[str]:
        return [name for name, is_folder in self._entries if not is_folder]

    @property
    def folders(self) -> list[str]:
        return [name for name, is_folder in self._entries if is_folder]

    def inside(self, folder: str) -> Bundle:
        return replace(self, prefix=f"{self.prefix}{folder}/")

    def shown(self, name: str = "") -> str:
        return str(self.root / self.prefix / name)

    def location(self, name: str) -> str:
        """What GDAL opens."""
        if self.members is None:
            return self.shown(name)
        return f"/vsi{'zip' if _is_zip(self.root) else 'tar'}/{self.root.absolute().as_posix()}/{self.prefix}{name}"

    def on_disk(self, name: str) -> str:
        return self.shown(name) if self.members is None else str(self.root)

    def metadata(self, name: str) -> bytes:
        with _reading(self.shown(name)):
            path = self.shown(name) if self.members is None else self.members[self.prefix + name]
            with (open if self.members is None else self.archived.open)(path, "rb") as file:
                content = file.read(MAX_METADATA_BYTES + 1)
        if len(content) > MAX_METADATA_BYTES:
            limit = MAX_METADATA_BYTES >> 20
            raise SourceError(f"{self.shown(name)} is larger than the {limit} MiB that metadata may take")
        return content

    def verify(self, name: str) -> None:
        """Raise if a member of a zip fails its checksum, which GDAL does not notice."""
        if self.members is not None and _is_zip(self.root):
            with _reading(self.shown(name)):
                _read_through(self.root.resolve(), self.root.stat().st_mtime_ns, self.members[self.prefix + name])

    @cached_property
    def _entries(self) -> list[tuple[str, bool]]:
        if self.members is None:
            with _reading(self.shown()), os.scandir(self.shown()) as scan:
                entries = {(entry.name, entry.is_dir()) for entry in scan}
        else:
            below = (name.removeprefix(self.prefix) for name in self.members if name.startswith(self.prefix))
            entries = {(name.partition("/")[0], "/" in name) for name in below}
        # macOS leaves "._B02.tif" beside "B02.tif", and __MACOSX in archives.
        return sorted(entry for entry in entries if entry[0] and not entry[0].startswith((".", "__MACOSX")))


@lru_cache(4096)
def _read_through(archive: Path, _modified: int, member: str) -> None:
    with zipfile.ZipFile(archive) as zipped, zipped.open(member) as file:
        while file.read(2**20):
            pass


def read_metadata(location: str) -> bytes:
    """A metadata file by the name that GDAL has for it, on disk or in an archive."""
    if inside := re.fullmatch(r"/vsi(?:zip|tar)/(.+?\.(?:zip|tar|tar\.gz|tgz))/(.+)", location, re.IGNORECASE):
        return Bundle.archive(Path(inside[1])).metadata(inside[2])
    return Bundle(Path(location).parent).metadata(Path(location).name)


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _BROKEN as error:
        first_line = str(error).partition("\n")[0].rstrip(":")
        reason = getattr(error, "strerror", None) or f"it is damaged or incomplete ({first_line})"
        raise SourceError(f"cannot read {name}: {reason}") from error
