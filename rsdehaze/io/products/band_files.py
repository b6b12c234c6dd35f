"""One-band files: what a name says of the band, and a folder of them as a product."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import peek_header
from rsdehaze.io.products.bundle import Bundle
from rsdehaze.io.products.product import Entry, Product, parse_xml, sentinel_2_scaling, text_of
from rsdehaze.io.raster import read_header
from rsdehaze.scene.bands import QUALITY_WORDS, band_number
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.sensors import COMMON_NAMES, SENSOR_TAG, simplified
from rsdehaze.scene.validity import flag_rule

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
        (True, r"(?:view|sun)_(?:zenith|azimuth)\w*|b\d\dqa"),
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
    """What a file's name says of its band, if it names one."""
    sizes = _PIXEL_SIZE.findall(stem)
    stem = _PIXEL_SIZE.sub("", stem).rstrip(" _.-")
    for quality, pattern in _PATTERNS:
        if matches := list(pattern.finditer(stem)):
            match = matches[-1]
            words = re.findall(r"[^\W_]+", f"{stem[: match.start()]} {stem[match.end() :]}".lower())
            return BandName(match[0], quality, tuple(words), int(sizes[-1]) if sizes else None)
    return None


RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".img", ".vrt", ".bsq", ".bil", ".bip", ".ntf")
# These are rasters only beside an ENVI header.
ENVI_SUFFIXES = (".dat", ".raw", ".bin")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_SENSOR_HINTS = {
    "landsat-9": r"l[co]09|l[co]9\d{13}\w+|landsat ?9",
    "landsat-8": r"l[co]08|l[co]8\d{13}\w+|hls l30|landsat ?8",
    "landsat-7": r"le07|le7\d{13}\w+|landsat ?7",
    "landsat-5": r"lt05|lt5\d{13}\w+|landsat ?5",
    "landsat-4": r"lt04|lt4\d{13}\w+|landsat ?4",
    "modis": r"m[cyo]d(?:09|43)\w*|modis",
    "sentinel-2": r"s2[a-d]|sentinel ?2[a-d]?|hls s30|t\d\d[a-z]{3} \d{8}t\d{6}",
}
_LEVEL_HINTS = {"sr": r"(?:msi)?l2a|l2s[pr]|hls|m[cyo]d(?:09|43)\w*", "toa": r"(?:msi)?l1c"}


@dataclass(frozen=True)
class FolderFiles:
    """The rasters of a folder, by what they seem to be."""

    bands: list[tuple[BandName, Entry]] = field(default_factory=list)
    quality: list[tuple[BandName, Entry]] = field(default_factory=list)
    others: list[tuple[Bundle, str]] = field(default_factory=list)


def sort_files(bundle: Bundle) -> FolderFiles:
    """Tell bands from quality bands and other rasters. Only files that are named like a band are opened."""
    found = FolderFiles()
    for folder in (bundle, *(bundle.inside(name) for name in bundle.folders if is_resolution_folder(name))):
        envi = {file[: -len(".hdr")] for file in folder.files if file.lower().endswith(".hdr")}
        for file in folder.files:
            described = file in envi or (file.lower().endswith(ENVI_SUFFIXES) and PurePath(file).stem in envi)
            if not (described or file.lower().endswith(RASTER_SUFFIXES + PICTURE_SUFFIXES)):
                continue
            named = band_in_name(PurePath(file).stem)
            seen = peek_header(folder.location(file)) if named else None
            # An unreadable band still counts as one, so that it is reported and not left out.
            if named is None or (seen and (len(seen.names) != 1 or seen.palette or seen.dehazed)):
                found.others.append((folder, file))
                continue
            size = named.size_m or (None if folder is bundle else int(re.findall(r"\d+", folder.prefix)[-1]))
            entry = Entry(named.band, folder, file, size_m=size, optional=_optional(named))
            (found.quality if named.quality else found.bands).append((named, entry))
    return found


def is_resolution_folder(name: str) -> bool:
    return re.fullmatch(r"R\d{1,4}m", name) is not None


def read(bundle: Bundle, found: FolderFiles, selecting: bool) -> Product:
    """A folder's band files as one scene. A one-band file of unknown meaning is an error, unless `selecting`."""
    (first, first_entry), *rest = found.bands
    for named, entry in rest:
        if named.scene != first.scene:
            raise SourceError(
                f"{bundle.shown()} holds bands of more than one scene ({first_entry.file} and {entry.file}); "
                "give each scene a folder of its own"
            )
    entries = sorted((entry for _, entry in found.bands), key=_order)
    unused = [file for _, file in found.others]
    for named, entry in found.quality:
        if set(named.scene) <= {*first.scene, *QUALITY_WORDS}:
            entries.append(entry)
        else:
            unused.append(entry.file)
    files: dict[tuple[str, int | None], str] = {}
    for entry in entries:
        numbered = None if re.search("vcid|zenith|azimuth", entry.name, re.IGNORECASE) else band_number(entry.name)
        twin = files.setdefault((numbered or simplified(entry.name), entry.size_m), entry.file)
        if twin != entry.file:
            raise SourceError(f"{bundle.shown()} holds the band {entry.name} twice ({twin} and {entry.file})")
    for folder, file in found.others:
        if not selecting and file.lower().endswith(RASTER_SUFFIXES) and not band_in_name(PurePath(file).stem):
            seen = peek_header(folder.location(file))
            if seen and len(seen.names) == 1 and not (seen.dehazed or seen.palette):
                raise SourceError(
                    f"cannot tell which band {folder.shown(file)} is; rename it (B04, red, mask), move it, "
                    "or name the bands to use with --select"
                )

    words = " ".join(first.scene or re.findall(r"[a-z0-9]+", PurePath(bundle.shown()).name.lower()))
    tags = {}
    if sensor := _hinted(_SENSOR_HINTS, words):
        tags[SENSOR_TAG] = sensor
        if level := _hinted(_LEVEL_HINTS, words):
            tags[LEVEL_TAG] = level
    notes = (f"Not used, as they are not bands of this scene: {_some(unused)}.",) if unused else ()
    return _with_scaling(Product(entries, tags, notes=notes), bundle, first.scene)


def _with_scaling(product: Product, bundle: Bundle, words: tuple[str, ...]) -> Product:
    """With what the names of the files, or Sentinel-2's metadata as AWS lays it out, say of their values."""
    scaling, tags, stated_by, metadata = None, dict(product.tags), None, []
    # The Copernicus Browser names its files so, and also gives floats.
    if "raw" in words and SENSOR_TAG in tags and read_header(product.entries[0].location).dtype == "uint16":
        scaling, stated_by = (1 / 65535, 0.0), "the Copernicus Browser's file names"
    for file in (file for file in ("product_metadata.xml", "metadata.xml") if file in bundle.files and not scaling):
        root = parse_xml(bundle.metadata(file), bundle.shown(file)) if b"entinel" in bundle.metadata(file) else None
        name = "" if root is None else text_of(root, "PRODUCT_URI", "TILE_ID") or ""
        if root is not None and (match := re.search(r"L(1C|2A)_.*_N(\d\d)\.?(\d\d)", name)):
            scaling, stated_by, metadata = sentinel_2_scaling(f"{match[2]}.{match[3]}"), file, [bundle.on_disk(file)]
            tags |= {SENSOR_TAG: "sentinel-2", LEVEL_TAG: "toa" if match[1] == "1C" else "sr"}
            tags["SENSING_TIME"] = text_of(root, "PRODUCT_START_TIME", "SENSING_TIME") or ""
    if scaling is None:
        return product
    entries = [replace(entry, scaling=scaling) if band_number(entry.name) else entry for entry in product.entries]
    return Product(entries, tags, metadata, stated_by, 0, product.notes)


def _optional(named: BandName) -> bool:
    """Panchromatic bands would set the grid, and by-products such as angles would widen the QA file's type."""
    if named.quality and re.fullmatch(r"b\d\dqa", named.band, re.IGNORECASE):
        return True
    if named.quality:
        return not (flag_rule(named.band) or re.search("mask|qa_aerosol|cloud|^b?qa", named.band, re.IGNORECASE))
    landsat = (_hinted(_SENSOR_HINTS, " ".join(named.scene)) or "").startswith("landsat")
    return named.band.lower() == "pan" or (landsat and band_number(named.band) == "B8")


def _order(entry: Entry) -> tuple[bool, float, str]:
    """By number, with B8A after B8; unnumbered bands by wavelength."""
    digits = re.search(r"\d+", band_number(entry.name) or entry.name)
    usual = COMMON_NAMES.get(simplified(entry.name))
    place = usual * 1000 if usual else float(digits[0]) if digits else 0
    return entry.optional, place, band_number(entry.name) or entry.name


def _hinted(hints: dict[str, str], words: str) -> str | None:
    found = [value for value, pattern in hints.items() if re.search(rf"\b(?:{pattern})\b", words)]
    return found[0] if len(found) == 1 else None


def _some(names: list[str], limit: int = 6) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
