"""What a product's metadata says before any raster is opened, and parsers that do not trust it."""

import math
from dataclasses import dataclass, field
from datetime import datetime
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import without_secrets
from rsdehaze.io.products.bundle import Bundle

FIRST_BASELINE_WITH_OFFSET = 4.0


@dataclass(frozen=True)
class Entry:
    """One band. Whatever is None is taken from the file."""

    name: str
    bundle: Bundle | None
    file: str
    """Within the bundle; without one, what GDAL opens."""
    index: int = 0
    wavelength_um: float | None = None
    scaling: tuple[float, float] | None = None
    unit: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    size_m: int | None = None
    """Tells apart the copies of a band that comes at several resolutions."""
    optional: bool = False
    """Read only if `--select` names it."""

    @property
    def present(self) -> bool:
        return self.bundle is None or self.file in self.bundle.files

    @property
    def location(self) -> str:
        return self.bundle.location(self.file) if self.bundle else self.file

    @property
    def shown(self) -> str:
        return self.bundle.shown(self.file) if self.bundle else without_secrets(self.file)


@dataclass(frozen=True)
class Product:
    """A scene that is spread over files: its bands, and what its metadata says of them all."""

    entries: list[Entry]
    tags: dict[str, str]
    metadata: list[str] = field(default_factory=list)
    """Files on disk besides the rasters."""
    stated_by: str | None = None
    """The metadata file that gives the level and scaling."""
    nodata: float | None = None
    notes: tuple[str, ...] = ()


def sentinel_2_scaling(baseline: str) -> tuple[float, float]:
    """The scale and offset of a processing baseline such as 05.11."""
    return 1e-4, -0.1 if float(baseline) >= FIRST_BASELINE_WITH_OFFSET else 0.0


def per_radiance(irradiance: float, sun_elevation_deg: float, time: datetime | None, name: str) -> float:
    """The top-of-atmosphere reflectance of one unit of radiance."""
    if sun_elevation_deg <= 0:
        raise SourceError(f"{name} is a night scene, which has no reflectance")
    # The Earth is nearest the sun on the fourth day of the year.
    distance_au = 1 - 0.01672 * math.cos(math.radians(0.9856 * (time.timetuple().tm_yday - 4))) if time else 1
    return math.pi * distance_au**2 / (irradiance * math.sin(math.radians(sun_elevation_deg)))


def sun_tags(elevation_deg: float, azimuth_deg: float) -> dict[str, str]:
    return {"SUN_ELEVATION": f"{elevation_deg:.8g}", "SUN_AZIMUTH": f"{azimuth_deg:.8g}"}


def parse_xml(content: bytes, name: str) -> Element:
    """Tags lose their namespaces, which change with every version of a format. Entities are refused."""
    try:
        root = ElementTree.fromstring(content, forbid_dtd=True)
    except (ParseError, ValueError, LookupError) as error:
        raise SourceError(f"{name} is not valid metadata: {error}") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def text_of(root: Element, *tags: str) -> str | None:
    """The text of the first element with one of these names."""
    return next(((element.text or "").strip() for tag in tags for element in root.iter(tag)), None)


def parse_mtl(content: bytes, name: str) -> dict[str, dict[str, str]]:
    """Values by group and key, since Level-2 files repeat their keys with Level-1 values in other groups."""
    groups: dict[str, dict[str, str]] = {}
    within: list[str] = []
    for line in content.decode("utf-8-sig", "replace").splitlines():
        key, _, value = (part.strip().strip('"') for part in line.partition("="))
        if key == "GROUP":
            within.append(value)
        elif key == "END_GROUP" and within:
            within.pop()
        elif within and value:
            groups.setdefault(within[-1], {})[key] = value
    if within or not groups:
        raise SourceError(f"{name} is not valid metadata: {'it is cut short' if within else 'it has no GROUP'}")
    return groups


def number(text: str | None, key: str, name: str, low: float = -1e9, high: float = 1e9) -> float:
    """The value of `key` in the metadata file `name`, which must lie from `low` to `high`."""
    if text is None:
        raise SourceError(f"{name} is not valid metadata: it has no {key}")
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise SourceError(f"{name} is not valid metadata: {key} cannot be {text[:40]!r}")
    return value


def positive(text: str | None, key: str, name: str) -> float:
    return number(text, key, name, 1e-12)
