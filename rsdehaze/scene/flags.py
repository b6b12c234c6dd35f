"""The fill and saturation flags of products' quality bands. Cloud flags exclude nothing: thin cloud is the job."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

SCL_NO_DATA, SCL_SATURATED = 0, 1
QA_PIXEL_FILL = 0b1
# Bands 1 to 7 saturated, dropped pixel, terrain occlusion. Bit 8 is cirrus, or a thermal gain that any desert fills.
QA_RADSAT_FAULTS = 0b1010_0111_1111
# Blackfill, and missing or suspect data in any band. Bit 1 is cloud.
UDM_FAULTS = 0b1111_1101

Rule = Callable[[np.ndarray], np.ndarray]


def _scene_classes(values: np.ndarray) -> np.ndarray:
    return (values == SCL_NO_DATA) | (values == SCL_SATURATED) | np.isnan(values)


def _bits(wanted: int, missing: int, values: np.ndarray) -> np.ndarray:
    """In a floating-point cube the band's nodata value, `missing`, has become NaN."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=missing).clip(0, 65535)
    return values.astype("uint16", copy=False) & wanted != 0


_RULES: dict[str, Rule] = {
    "scl": _scene_classes,
    "qa.?pixel|pixel.?qa": partial(_bits, QA_PIXEL_FILL, QA_PIXEL_FILL),
    "qa.?radsat": partial(_bits, QA_RADSAT_FAULTS, 0),
    "udm1?": partial(_bits, UDM_FAULTS, 0),
}


def flag_rule(name: str) -> Rule | None:
    """From the values of the band with this name to the pixels that they exclude."""
    name = name.lower()
    return next((rule for key, rule in _RULES.items() if re.search(rf"(?<![a-z0-9])(?:{key})(?![a-z0-9])", name)), None)
