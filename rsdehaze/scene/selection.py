"""`--select`: bands by name, common name or position."""

from collections.abc import Sequence

from rsdehaze.errors import OptionError
from rsdehaze.scene.bands import Band, band_number
from rsdehaze.scene.sensors import COMMON_NAMES, simplified

# Sensors place a band of one common name within this fraction of its usual wavelength.
COMMON_NAME_WITHIN = 0.06


def select_bands(bands: Sequence[Band], wanted: Sequence[str | float], name: str) -> list[int]:
    """Indexes into `bands`, in the order asked for."""
    chosen: list[int] = []
    for item in map(str, wanted):
        matches = _matches(bands, item)
        if len(matches) != 1:
            problem = "more than one band" if matches else "no band"
            known = ", ".join(band.name for band in bands)
            raise OptionError(f"--select: {name} has {problem} {item!r}; its bands are {known}")
        if matches[0] in chosen:
            raise OptionError(f"--select names the band {bands[matches[0]].name} twice")
        chosen += matches
    return chosen


def _matches(bands: Sequence[Band], item: str) -> list[int]:
    if item.isdecimal() and len(item) < 6 and 1 <= int(item) <= len(bands):
        return [int(item) - 1]
    if same := [index for index, band in enumerate(bands) if simplified(band.name) == simplified(item)]:
        return same
    if number := band_number(item):
        return [index for index, band in enumerate(bands) if band_number(band.name) == number]
    if usual := COMMON_NAMES.get(simplified(item)):
        distances = [(abs((band.wavelength_um or 0) / usual - 1), index) for index, band in enumerate(bands)]
        return [min(distances)[1]] if min(distances)[0] <= COMMON_NAME_WITHIN else []
    return []
