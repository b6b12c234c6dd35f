"""Scenes as the pictures that the classic networks were made for: red, green and blue from 0 to 1."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rsdehaze.networks.slots import BLUE, GREEN, RED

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
