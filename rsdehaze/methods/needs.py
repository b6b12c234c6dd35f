"""Finding the bands that a method needs, or saying which are missing."""

from rsdehaze.errors import MethodError
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import BLUE_UM, GREEN_UM, RED_UM

COLOURS_UM = {"red": RED_UM, "green": GREEN_UM, "blue": BLUE_UM}


def colour_bands(method: str, header: Header, bands: BandSet, *colours: str) -> list[int]:
    """The band of each colour; by default red, green and blue."""
    found = {colour: bands.nearest(COLOURS_UM[colour]) for colour in colours or COLOURS_UM}
    if missing := [colour for colour, index in found.items() if index is None]:
        raise MethodError(
            f"{method} needs the bands {', '.join(found)}, but none of {header.name} is known to be "
            f"{' or '.join(missing)}; name them with --bands or --sensor, or use --method dcp"
        )
    return [index for index in found.values() if index is not None]
