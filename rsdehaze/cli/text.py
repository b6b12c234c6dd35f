"""Tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any


def table(rows: Sequence[Sequence[Any]]) -> str:
    """Left-aligned columns. None is a dash."""
    cells = [
        ["-" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def scene_text(scene: Mapping[str, Any]) -> str:
    """What `info` prints of `Scene.describe`."""
    size = f", {scene['pixel_size_m']:.3g} m pixels" if scene["pixel_size_m"] else ""
    columns = ("name", "role", "wavelength_um", "scale", "offset", "found_from")
    bands = [[index, *(band[key] for key in columns)] for index, band in enumerate(scene["bands"], 1)]
    return "\n".join(
        [
            f"Size:    {scene['width']} x {scene['height']}, {scene['dtype']}, nodata {scene['nodata']}",
            f"CRS:     {scene['crs'] or 'none'}{size}",
            f"Level:   {scene['level']}{'' if scene['level_certain'] else ' (estimated)'}, from {scene['level_from']}",
            f"Scaling: from {scene['scaling_from']}",
            table([["#", *(column.replace("_", " ") for column in columns)], *bands]),
        ]
    )
