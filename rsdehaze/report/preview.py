"""A reduced copy of a run, for pictures."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rsdehaze.scene.bands import Band, BandSet
from rsdehaze.scene.radiometry import BLUE_UM, GREEN_UM, RED_UM
from tiling.grid import Shape

MOST_SIDE = 768
MOST_VALUES = 2**21
STRETCH_PERCENTILES = (0.5, 99)
DISPLAY_GAMMA = 1.6


@dataclass(frozen=True)
class Preview:
    """`before` and `after` are the spectral bands in working units; the rest are maps. NaN is invalid or unknown."""

    before: np.ndarray
    after: np.ndarray
    amount: np.ndarray
    uncertainty: np.ndarray
    classes: np.ndarray

    @classmethod
    def blank(cls, shape: Shape, bands: int, step: int) -> "Preview":
        size = tuple(-(-length // step) for length in shape)
        return cls(*(np.full((*planes, *size), np.nan, "float32") for planes in ((bands,), (bands,), (), (), ())))

    def paste(self, part: "Preview", place: tuple[slice, slice]) -> None:
        for name, plane in vars(self).items():
            plane[..., *place] = getattr(part, name)


def preview_step(shape: Shape, bands: int) -> int:
    return math.ceil(max(max(shape) / MOST_SIDE, math.sqrt(math.prod(shape) * bands / MOST_VALUES)))


def colour_bands(scene: Mapping[str, Any]) -> list[int]:
    """Which spectral bands to show as red, green and blue. `scene` is as in the report."""
    spectral = BandSet(
        tuple(Band(b["name"], "spectral", b["wavelength_um"]) for b in scene["bands"] if b["role"] == "spectral")
    )
    natural = [index for um in (RED_UM, GREEN_UM, BLUE_UM) if (index := spectral.nearest(um)) is not None]
    if len(natural) == 3:
        return natural
    return [0, 1, 2] if len(spectral.bands) >= 3 else [0, 0, 0]


@dataclass(frozen=True)
class Stretch:
    """One mapping to colours for before and after, so that what differs in the pictures differs in the data."""

    bands: list[int]
    low: np.ndarray
    high: np.ndarray
    gamma: float

    @classmethod
    def fit(cls, preview: Preview, scene: Mapping[str, Any]) -> "Stretch":
        bands = colour_bands(scene)
        values = np.concatenate([image[bands].reshape(3, -1)[:, ::7] for image in (preview.before, preview.after)], 1)
        values = values[:, np.isfinite(values).all(0)]
        if scene["level"] == "display" or not values.size:
            return cls(bands, np.zeros(3), np.ones(3), 1)
        low, high = np.percentile(values, STRETCH_PERCENTILES, axis=1)
        if scene["level"] != "dn":  # a common gain keeps the colours true
            high = low + (high - low).max()
        return cls(bands, low, np.maximum(high, low + 1e-6), DISPLAY_GAMMA)

    def colours(self, image: np.ndarray) -> np.ndarray:
        """8-bit (row, column, RGB); black where invalid."""
        low, high = (limit.astype("float32")[:, None, None] for limit in (self.low, self.high))
        shown = np.nan_to_num((image[self.bands] - low) / (high - low)).clip(0, 1) ** (1 / self.gamma)
        return (shown * 255 + 0.5).astype("uint8").transpose(1, 2, 0)
