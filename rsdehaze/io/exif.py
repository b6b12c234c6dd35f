"""Carrying a photograph's EXIF, XMP and colour profile over to its dehazed copy, byte for byte."""

import shutil
import struct
import zlib
from pathlib import Path

from PIL import JpegImagePlugin, PngImagePlugin

EXIF, XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
# EXIF and XMP; the colour profile; IPTC. Other segments describe how the old pixels were coded, or point past them.
KEPT_SEGMENTS = {"APP1": b"", "APP2": b"ICC_PROFILE", "APP13": b""}
MAX_SEGMENT_BYTES = 65533
# Both formats begin with a signature and a header, after which the metadata may stand.
PNG_HEADER_BYTES = 33


def copy_metadata(source: str, target: Path) -> None:
    """Add the metadata of `source`, if that is a JPEG or PNG on disk, to the JPEG or PNG `target`."""
    segments = _segments(Path(source))
    if not segments:
        return
    draft = target.with_name(f"bare-{target.name}")
    with target.replace(draft).open("rb") as bare, target.open("wb") as file:
        if target.suffix.lower() == ".png":
            file.write(bare.read(PNG_HEADER_BYTES) + b"".join(map(_png_chunk, (content for _, content in segments))))
        else:
            start = bare.read(6)
            file.write(start + bare.read(struct.unpack(">H", start[4:])[0] - 2))
            for name, content in (one for one in segments if len(one[1]) <= MAX_SEGMENT_BYTES):
                file.write(struct.pack(">BBH", 0xFF, 0xE0 + int(name[3:]), len(content) + 2) + content)
        shutil.copyfileobj(bare, file)
    draft.unlink()


def _segments(source: Path) -> list[tuple[str, bytes]]:
    """As a JPEG holds them. Only the header is read, so a picture of any size will do."""
    kind = source.suffix.lower()
    if not source.is_file() or kind not in (".jpg", ".jpeg", ".png"):
        return []
    with (PngImagePlugin.PngImageFile if kind == ".png" else JpegImagePlugin.JpegImageFile)(source) as image:
        if isinstance(image, JpegImagePlugin.JpegImageFile):
            return [
                (name, content)
                for name, content in image.applist
                if content.startswith(KEPT_SEGMENTS.get(name, b"\xff" * 9))
            ]
        exif, xmp = image.info.get("exif", b""), image.info.get("XML:com.adobe.xmp", "")
    found = [EXIF + exif.removeprefix(EXIF)] * bool(exif) + [XMP + xmp.encode()] * bool(xmp)
    return [("APP1", content) for content in found]


def _png_chunk(segment: bytes) -> bytes:
    if segment.startswith(EXIF):
        body = b"eXIf" + segment.removeprefix(EXIF)
    elif segment.startswith(XMP):
        body = b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + segment.removeprefix(XMP)
    else:
        return b""
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
