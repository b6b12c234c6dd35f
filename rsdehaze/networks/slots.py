"""The reference bands that networks read, how a scene's bands map onto them, and how they look as a picture."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.radiometry import Radiometry

# Name, centre in micrometres, and how far (as a fraction) a band may lie from it.
SLOTS = (
    ("coastal", 0.443, 0.04),
    ("blue", 0.49, 0.06),
    ("green", 0.56, 0.06),
    ("red", 0.665, 0.055),
    ("nir", 0.84, 0.08),
    ("swir16", 1.61, 0.06),
    ("swir22", 2.2, 0.06),
    ("cirrus", 1.375, 0.03),
)
SLOT_NAMES = tuple(name for name, _, _ in SLOTS)
SLOT_UM = np.array([centre for _, centre, _ in SLOTS])
COASTAL, BLUE, GREEN, RED, NIR, SWIR16, SWIR22, CIRRUS = range(len(SLOTS))
CORRECTED = CIRRUS
"""The slots before this one are corrected; cirrus is only evidence."""

LEVEL_CODES = ("toa", "sr", "reflectance", "dn", "display")

# An uncalibrated band is brought to the reflectance of ordinary land: its darkest value, and its spread above that.
TYPICAL_DARKEST = (0.015, 0.015, 0.025, 0.02, 0.06, 0.04, 0.02, 0.001)
TYPICAL_SPREAD = (0.035, 0.05, 0.07, 0.085, 0.22, 0.2, 0.14, 0.002)


def level_code(radiometry: Radiometry) -> int:
    unsure = radiometry.is_reflectance and not radiometry.level_certain
    return LEVEL_CODES.index("reflectance" if unsure else radiometry.level)


def slot_bands(bands: BandSet) -> dict[int, int]:
    """The scene's band for each slot that it can fill."""
    nearest = {slot: bands.nearest(centre, within) for slot, (_, centre, within) in enumerate(SLOTS)}
    return {slot: band for slot, band in nearest.items() if band is not None}


def interpolation(slots: Sequence[int], wavelengths_um: Sequence[float]) -> Tensor:
    """(band, slot) weights, linear in log wavelength between the given slots and constant beyond them."""
    anchors = sorted(slot for slot in slots if slot < CORRECTED)
    weights = np.zeros((len(wavelengths_um), len(SLOTS)), "float32")
    for slot, unit in zip(anchors, np.eye(len(anchors)), strict=True):
        weights[:, slot] = np.interp(np.log(wavelengths_um), np.log(SLOT_UM[anchors]), unit)
    return torch.from_numpy(weights)


RGB = [RED, GREEN, BLUE]
# The reflectance shown as white. Ground is far brighter beyond the red edge.
RED_EDGE_UM, WHITES = (0.68, 0.78), (0.4, 1.0)
# What a clear sky adds at 0.49 um at the top of the atmosphere; it falls as the fourth power of wavelength.
RAYLEIGH_BLUE = 0.065


def black_and_span(level: str, wavelengths_um: Sequence[float]) -> tuple[Tensor, Tensor]:
    """(band, 1, 1) terms of picture = (working units - black) / span."""
    wavelengths = np.array(wavelengths_um)
    black = RAYLEIGH_BLUE * (wavelengths / 0.49) ** -4 * (level == "toa")
    span = np.ones(len(wavelengths)) if level == "display" else np.interp(wavelengths, RED_EDGE_UM, WHITES)
    terms = torch.tensor(np.array([black, span]), dtype=torch.float32)[..., None, None]
    return terms[0], terms[1]
