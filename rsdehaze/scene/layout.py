"""How an output GeoTIFF is stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rsdehaze.errors import OptionError
from rsdehaze.scene.header import Header
from tiling.grid import round_up

BLOCK = 512
# Tile sizes are rounded up to this, so that the output's blocks need not be tiny.
SMALLEST_BLOCK = 64
LOSSLESS = {"LZW", "DEFLATE", "ZSTD", "LZMA", "PACKBITS"}
# The lowest levels write two to three times faster, and with a predictor are barely larger.
FAST_LEVELS = {"DEFLATE": {"zlevel": 1}, "ZSTD": {"zstd_level": 1}}
CODECS = {*LOSSLESS, "NONE", "JPEG", "WEBP", "JXL", "LERC", "LERC_DEFLATE", "LERC_ZSTD"}
CREATION_OPTIONS = {
    "compress", "predictor", "zlevel", "zstd_level", "lzma_preset", "jpeg_quality", "jpegtablesmode", "webp_level",
    "webp_lossless", "max_z_error", "max_z_error_overview", "jxl_lossless", "jxl_effort", "jxl_distance",
    "tiled", "blockxsize", "blockysize", "interleave", "bigtiff", "photometric", "nbits", "discard_lsb",
    "num_threads", "sparse_ok", "tfw", "rpb", "endianness", "geotiff_version", "geotiff_keys_flavor", "alpha",
}  # fmt: skip


@dataclass(frozen=True)
class Layout:
    """GDAL creation options, and the tile size that fills whole blocks."""

    options: dict[str, Any]
    tile_size: int

    @classmethod
    def choose(cls, header: Header, tile_size: int, co: Mapping[str, Any], threads: int) -> "Layout":
        if unknown := sorted(co.keys() - CREATION_OPTIONS):
            raise OptionError(f"--co {unknown[0].upper()} is not a GeoTIFF creation option that can be used here")
        codec = str(co.get("compress") or _kept_codec(header)).upper()
        if codec not in CODECS:
            raise OptionError(f"--co COMPRESS must be one of {', '.join(sorted(CODECS))}, not {codec}")
        tile_size = round_up(tile_size, SMALLEST_BLOCK)
        block = math.gcd(tile_size, BLOCK)
        colours = [band.colour for band in header.bands]
        options: dict[str, Any] = {
            "tiled": True,
            "blockxsize": min(block, round_up(header.shape[1], 16)),
            "blockysize": min(block, round_up(header.shape[0], 16)),
            "interleave": "band" if header.storage.get("INTERLEAVE") == "BAND" or len(colours) > 16 else "pixel",
            # Unless told, GDAL makes RGB of three 8-bit bands, and alpha of a fourth.
            "photometric": "rgb" if colours[:3] == ["red", "green", "blue"] else "minisblack",
            "bigtiff": "if_safer",
        }
        if codec != "NONE":
            options |= {"compress": codec, "num_threads": threads, **FAST_LEVELS.get(codec, {})}
        if codec in ("LZW", "DEFLATE", "ZSTD"):
            options["predictor"] = 3 if header.dtype.kind == "f" else 2
        layout = cls(options | dict(co), tile_size)
        if not layout.tiled:
            return cls({**{k: v for k, v in options.items() if not k.startswith("block")}, **co}, tile_size)
        sides = [str(co[name]) for name in ("blockxsize", "blockysize") if name in co]
        if not all(side.isdecimal() and 0 < int(side) <= 4096 and int(side) % 16 == 0 for side in sides):
            raise OptionError("--co BLOCKXSIZE and BLOCKYSIZE must be multiples of 16, up to 4096")
        if sides:
            layout.options.update({"blockxsize": int(sides[0]), "blockysize": int(sides[-1])})
            tile_size = round_up(tile_size, math.lcm(*map(int, sides)))
        return cls(layout.options, tile_size)

    @property
    def tiled(self) -> bool:
        return str(self.options["tiled"]).upper() not in ("NO", "FALSE", "OFF", "0")


def _kept_codec(header: Header) -> str:
    codec = header.storage.get("COMPRESSION", "").upper()
    if codec in LOSSLESS:
        return codec
    return "NONE" if not codec and header.storage.get("DRIVER") in ("GTiff", "ENVI", "HFA", "EHdr") else "DEFLATE"
