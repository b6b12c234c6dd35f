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
COG_OPTIONS = {
    "compress", "level", "predictor", "quality", "max_z_error", "blocksize", "bigtiff", "num_threads", "sparse_ok",
    "resampling", "overview_resampling", "overview_count", "overview_compress", "overview_quality", "statistics",
}  # fmt: skip


@dataclass(frozen=True)
class Layout:
    """GDAL creation options, and the tile size that fills whole blocks.

    Strips and COGs cannot be written tile by tile. For them, `options` make a draft that is copied with `final`.
    """

    options: dict[str, Any]
    tile_size: int
    final: dict[str, Any] | None = None

    @classmethod
    def choose(cls, header: Header, tile_size: int, co: Mapping[str, Any], threads: int, cog: bool = False) -> "Layout":
        if unknown := sorted(co.keys() - (COG_OPTIONS if cog else CREATION_OPTIONS)):
            kind = "COG" if cog else "GeoTIFF"
            raise OptionError(f"--co {unknown[0].upper()} is not a {kind} creation option that can be used here")
        kept = _kept_codec(header)
        codec = str(co.get("compress") or ("DEFLATE" if cog and kept in ("NONE", "PACKBITS") else kept)).upper()
        if codec not in CODECS:
            raise OptionError(f"--co COMPRESS must be one of {', '.join(sorted(CODECS))}, not {codec}")
        if codec in ("JPEG", "WEBP") and header.dtype.itemsize > 1 and "nbits" not in co:
            raise OptionError(f"--co COMPRESS={codec} needs 8-bit values, but {header.name} holds {header.dtype}")
        tile_size = round_up(tile_size, SMALLEST_BLOCK)
        rows, columns = (min(math.gcd(tile_size, BLOCK), round_up(side, 16)) for side in header.shape)
        colours = [band.colour for band in header.bands]
        plain: dict[str, Any] = {
            "interleave": "band" if header.storage.get("INTERLEAVE") == "BAND" or len(colours) > 16 else "pixel",
            # Unless told, GDAL makes RGB of three 8-bit bands, and alpha of a fourth.
            "photometric": "rgb" if colours[:3] == ["red", "green", "blue"] else "minisblack",
            "bigtiff": "if_safer",
        }
        blocks = {"tiled": True, "blockxsize": columns, "blockysize": rows}
        packing = {} if codec == "NONE" else {"compress": codec, "num_threads": threads, **FAST_LEVELS.get(codec, {})}
        predicted = codec in ("LZW", "DEFLATE", "ZSTD")
        if cog:
            final = {"driver": "COG", "compress": codec, "num_threads": threads, "bigtiff": "if_safer"}
            final |= {"predictor": "yes"} if predicted else {}
            return cls(plain | blocks, tile_size, final | ({"level": 1} if codec in FAST_LEVELS else {}) | dict(co))
        if predicted:
            packing["predictor"] = 3 if header.dtype.kind == "f" else 2
        if str(co.get("tiled")).upper() in ("NO", "FALSE", "OFF", "0"):
            return cls(
                plain | blocks, tile_size, {"driver": "GTiff", "copy_src_overviews": True, **plain, **packing, **co}
            )
        sides = [str(co[name]) for name in ("blockxsize", "blockysize") if name in co]
        if not all(side.isdecimal() and 0 < int(side) <= 4096 and int(side) % 16 == 0 for side in sides):
            raise OptionError("--co BLOCKXSIZE and BLOCKYSIZE must be multiples of 16, up to 4096")
        options = plain | packing | dict(co) | blocks
        if sides:
            options |= {"blockxsize": int(sides[0]), "blockysize": int(sides[-1])}
        return cls(options, round_up(tile_size, math.lcm(*map(int, sides))))


def _kept_codec(header: Header) -> str:
    codec = header.storage.get("COMPRESSION", "").upper()
    if codec in LOSSLESS:
        return codec
    return "NONE" if not codec and header.storage.get("DRIVER") in ("GTiff", "ENVI", "HFA", "EHdr") else "DEFLATE"
