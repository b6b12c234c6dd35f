"""What was found about a scene, as `info` prints it and the report records it."""

import math
import re
from typing import Any

from rsdehaze.options import Options, PathOrUrl
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene


def describe_scene(header: Header, radiometry: Radiometry) -> dict[str, Any]:
    nodata = header.nodata
    return {
        "width": header.shape[1],
        "height": header.shape[0],
        "dtype": header.dtype.name,
        "crs": header.crs.to_string() if header.crs else None,
        "pixel_size_m": header.pixel_size_m,
        "nodata": nodata if nodata is None or math.isfinite(nodata) else str(nodata),
        "sun_elevation_deg": _angle(header, "SUN_ELEVATION"),
        "sun_azimuth_deg": _angle(header, "SUN_AZIMUTH"),
        **radiometry.describe(),
    }


def _angle(header: Header, tag: str) -> float | None:
    match = re.fullmatch(r"-?\d{1,3}(\.\d+)?", header.tags.get("", {}).get(tag, ""))
    return float(match[0]) if match else None


def info(source: PathOrUrl, **options: Any) -> dict[str, Any]:
    """The bands, level and scaling that a run with these options would use, and what each was decided from."""
    parsed = Options.parse(**options)
    with Scene.open(source, parsed) as scene:
        side = {suffix: [band.description for band in extra.header.bands] for suffix, extra in scene.sidecars.items()}
        return {**describe_scene(scene.header, scene.survey(parsed)[0]), "side_files": side}
