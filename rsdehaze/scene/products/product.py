"""What a product's metadata says, before any of its rasters is opened."""

from dataclasses import dataclass, field

from rsdehaze.scene.products.bundle import Bundle


@dataclass(frozen=True)
class Entry:
    """One band. Whatever is None is taken from the file."""

    name: str
    bundle: Bundle
    file: str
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
        return self.file in self.bundle.files


@dataclass(frozen=True)
class Product:
    entries: list[Entry]
    tags: dict[str, str]
    metadata: list[str] = field(default_factory=list)
    """Files on disk besides the rasters."""
    stated_by: str | None = None
    """The metadata file that gives the level and scaling."""
    nodata: float | None = None
    notes: tuple[str, ...] = ()


def sun_tags(elevation_deg: float, azimuth_deg: float) -> dict[str, str]:
    return {"SUN_ELEVATION": f"{elevation_deg:.8g}", "SUN_AZIMUTH": f"{azimuth_deg:.8g}"}
