"""What a file's name says of the band in it."""

import re
from dataclasses import dataclass

from rsdehaze.scene.bands import QUALITY_WORDS
from rsdehaze.scene.sensors import COMMON_NAMES

UDM2_BANDS = (
    *(f"udm2_{name}" for name in ("clear", "snow", "shadow", "haze_light", "haze_heavy", "cloud", "confidence")),
    "udm1",
)

_GAP = "[ _.-]?"
_COMMON = "|".join(_GAP.join(name) for name in sorted(COMMON_NAMES, key=len, reverse=True))
_NUMBERED = rf"(?:s[rt]_)?(?:b|band{_GAP})\d{{1,3}}a?(?:_vcid_\d)?"
_QUALITY = "|".join(sorted(QUALITY_WORDS))
_PRODUCTS_OWN = (
    r"qa_pixel|pixel_qa|qa_radsat|(?:sr_)?qa_aerosol|(?:sr_)?cloud_qa|(?:sr_)?atmos_opacity"
    r"|st_(?:qa|trad|urad|drad|atran|emis|emsd|cdist)|scl|fmask|udm2?|aot|wvp|tci"
)
# In order of trust: "snow_B02" is band 2, and "B02_mask" is a mask.
_PATTERNS = [
    (quality, re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE))
    for quality, pattern in (
        (True, rf"(?:{_PRODUCTS_OWN})(?!.*[^a-z0-9](?:{_NUMBERED})$)"),
        (True, rf"(?:(?:{_QUALITY}){_GAP})?(?:{_QUALITY})$"),
        (False, rf"(?:(?:{_COMMON})[ _.-])?{_NUMBERED}(?:[ _.-](?:{_COMMON}))?"),
        (False, rf"(?:{_COMMON})|\d{{3,4}}{_GAP}nm|pan"),
    )
]
_PIXEL_SIZE = re.compile(r"(?<![a-z0-9])r?(\d{1,4})m(?![a-z0-9])", re.IGNORECASE)


@dataclass(frozen=True)
class BandName:
    band: str
    quality: bool
    scene: tuple[str, ...]
    """The other words, which the files of one scene share."""
    size_m: int | None


def band_in_name(stem: str) -> BandName | None:
    sizes = _PIXEL_SIZE.findall(stem)
    stem = _PIXEL_SIZE.sub("", stem).rstrip(" _.-")
    for quality, pattern in _PATTERNS:
        if matches := list(pattern.finditer(stem)):
            match = matches[-1]
            words = re.findall(r"[^\W_]+", f"{stem[: match.start()]} {stem[match.end() :]}".lower())
            return BandName(match[0], quality, tuple(words), int(sizes[-1]) if sizes else None)
    return None
