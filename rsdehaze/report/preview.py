"""A reduced copy of a run, the bands that it shows, and their stretch to colours."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, NIR_UM, RED_UM, Band, BandSet
from rsdehaze.scene.validity import CLOUD
from tiling.grid import Shape, Window

MAX_SIDE = 768
MAX_VALUES = 2**22
MAX_SHOWN_BANDS = 6
# Near and short-wave infrared: after the visible bands, these say most about what a method did.
INFRARED_UM = (NIR_UM, 1.61, 2.2)
STRETCH_PERCENTILES = (0.5, 99)
STRETCH_PIXELS = 2**13
DISPLAY_GAMMA = 1.6
# Enough that the gamma curve leaves no visible steps in the shadows.
GAMMA_STEPS = 4096


@dataclass(frozen=True)
class Detail:
    """A window of the scene at full resolution, in the bands of its preview."""

    window: Window
    before: np.ndarray
    after: np.ndarray


@dataclass(frozen=True)
class Preview:
    """`before` and `after` are (band, row, column) in working units; the next three are maps on the same grid.

    NaN is invalid or unknown.
    """

    before: np.ndarray
    after: np.ndarray
    amount: np.ndarray
    uncertainty: np.ndarray
    classes: np.ndarray
    bands: Sequence[int] | None = None
    """Which of the spectral bands the images hold. None is all of them."""
    reference: np.ndarray | None = None
    angles: np.ndarray | None = None
    """Degrees, on a grid of their own: from before to after or, if there is a reference, from each to that."""
    detail: Detail | None = None
    region: Window | None = None
    """The part of the scene that is shown."""


def preview_step(shape: Shape, bands: int, side: int = MAX_SIDE, values: int = MAX_VALUES) -> int:
    return math.ceil(max(max(shape) / side, math.sqrt(math.prod(shape) * bands / values)))


def spectral_bands(scene: Mapping[str, Any]) -> BandSet:
    """`scene` is as in the report."""
    return BandSet(
        tuple(Band(b["name"], "spectral", b["wavelength_um"]) for b in scene["bands"] if b["role"] == "spectral")
    )


def colour_bands(scene: Mapping[str, Any]) -> list[int]:
    """Which spectral bands to show as red, green and blue."""
    spectral = spectral_bands(scene)
    natural = [index for um in (RED_UM, GREEN_UM, BLUE_UM) if (index := spectral.nearest(um)) is not None]
    if len(natural) == 3:
        return natural
    count = len(spectral.bands)
    if count > 2 * MAX_SHOWN_BANDS:  # neighbouring narrow bands would give grey
        return [count // 4, count // 8, 0]
    return [0, 1, 2] if count >= 3 else [0, 0, 0]


def shown_bands(scene: Mapping[str, Any]) -> list[int]:
    """The few spectral bands that get pictures and charts, in file order."""
    spectral = spectral_bands(scene)
    count = len(spectral.bands)
    infrared = [index for um in INFRARED_UM if (index := spectral.nearest(um)) is not None]
    spread = np.linspace(count - 1, 0, MAX_SHOWN_BANDS).round().astype(int).tolist()
    return sorted(list(dict.fromkeys(colour_bands(scene) + infrared + spread))[:MAX_SHOWN_BANDS])


def thinned(image: np.ndarray, pixels: int) -> np.ndarray:
    """About `pixels` pixels or fewer, evenly spread over (..., row, column), as (..., pixel)."""
    flat = image.reshape(*image.shape[:-2], -1)
    step = max(1, flat.shape[-1] // pixels)
    while math.gcd(step, image.shape[-1]) > 1:  # or only some columns would be met
        step += 1
    return flat[..., ::step]


@dataclass(frozen=True)
class Stretch:
    """One mapping to colours for before and after, so that what differs in the pictures differs in the data."""

    bands: list[int]
    """Which planes of the preview's images are red, green and blue."""
    low: np.ndarray
    high: np.ndarray
    gamma: float

    @classmethod
    def fit(cls, preview: Preview, scene: Mapping[str, Any]) -> Stretch:
        bands = [band if preview.bands is None else preview.bands.index(band) for band in colour_bands(scene)]
        values = np.hstack([thinned(image, STRETCH_PIXELS)[bands] for image in (preview.before, preview.after)])
        valid = np.isfinite(values).all(0)
        if scene["level"] == "display" or not valid.any():
            return cls(bands, np.zeros(3), np.ones(3), 1)
        # Fitted to cloud, the stretch would leave the ground black.
        ground = valid & np.tile(thinned(preview.classes, STRETCH_PIXELS) != CLOUD, 2)
        values = values[:, ground if ground.sum() > valid.sum() / 10 else valid].astype("float64")
        low, high = np.percentile(values, STRETCH_PERCENTILES, axis=1)
        if scene["level"] != "dn":  # a common gain keeps the colours true
            high = low + (high - low).max()
        flat = np.where(high > low, 0, np.maximum(np.abs(low), 1e-6))  # a constant band is grey
        return cls(bands, low - flat, high + flat, DISPLAY_GAMMA)

    def colours(self, image: np.ndarray) -> np.ndarray:
        """8-bit (row, column, RGB); black where invalid."""
        curve = (np.linspace(0, 1, GAMMA_STEPS) ** (1 / self.gamma) * 255 + 0.5).astype("uint8")
        result = np.empty((*image.shape[1:], 3), "uint8")
        with np.errstate(over="ignore", invalid="ignore"):
            for colour, (band, low, high) in enumerate(zip(self.bands, self.low, self.high, strict=True)):
                steps = image[band] - np.float32(low)
                steps *= np.float32((GAMMA_STEPS - 1) / (high - low))
                # NaN passes the clip and becomes a negative index or 0, which `take` clips in turn.
                result[..., colour] = curve.take(steps.clip(0, GAMMA_STEPS, out=steps).astype("int32"), mode="clip")
        return result
