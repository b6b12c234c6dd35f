"""How a training example is recorded: the sky, calibration, stretch, noise and blur of its level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsdehaze.networks.slots import BLUE, CIRRUS, COASTAL, GREEN, NIR, RED, SLOT_UM, SWIR16, SWIR22
from rsdehaze.simulation.atmosphere import Atmosphere, Hazed
from rsdehaze.simulation.fields import grain, log_uniform
from rsdehaze.simulation.landscape import softened
from rsdehaze.simulation.sky import ClearSky, ozone_tint, per_band
from rsdehaze.training.ground import Ground
from tiling.grid import Window

BAND_JITTER = 0.02
# Sentinel-2's coarsest bands, in pixels of its finest.
PIXEL_SIZES, SENTINEL_2_SHARE = {COASTAL: 6, CIRRUS: 6}, 0.7
SOFT_BANDS_SHARE = 0.45
BACKGROUND_DEPTH = 0.05
# Of snowy scenes; others are seldom taken in winter.
LOW_SUN_SHARE = 0.6
# Web maps grade each kind of ground to a rich colour: the dark and light ends of its red, green and blue, and the
# range of its contrast.
MAP_COLOURS = {
    "water": ((0.04, 0.1, 0.27), (0.34, 0.44, 0.66), (0.003, 0.05)),
    "desert": ((0.72, 0.58, 0.42), (0.96, 0.82, 0.66), (0.02, 0.08)),
    "green": ((0.15, 0.25, 0.15), (0.34, 0.42, 0.32), (0.045, 0.14)),
    "bare": ((0.33, 0.33, 0.26), (0.56, 0.51, 0.43), (0.09, 0.19)),
}


@dataclass(frozen=True)
class SoftBands:
    """Bands with larger pixels than the visible ones. Untaught, a network takes their smoother texture for ground."""

    first_slot: int
    amount: float

    @classmethod
    def draw(cls, random: np.random.Generator) -> SoftBands:
        """As Sentinel-2's SWIR bands are, and its narrow NIR."""
        amount = random.uniform(0.4, 1) * (random.random() < SOFT_BANDS_SHARE)
        return cls(NIR if random.random() < 0.75 else SWIR16, amount)

    def of(self, ground: Ground) -> Ground:
        return replace(ground, values=self.apply(ground.values.clone(), range(len(ground.values))))

    def apply(self, image: Tensor, slots: Sequence[int]) -> Tensor:
        """Soften those of the image's `slots` in place."""
        if self.amount and (bands := [band for band, slot in enumerate(slots) if self.first_slot <= slot <= SWIR22]):
            image[bands] = softened(image[bands], self.amount)
        return image


class Sensor:
    """One way of recording surface reflectance at a level."""

    def __init__(self, random: np.random.Generator, level: str, slots: list[int], ground: Ground) -> None:
        self._wavelengths, self._display = SLOT_UM[slots], level == "display"
        # Calibration and band centres differ a little between sensors.
        self._gain = per_band(random.normal(1, BAND_JITTER, len(slots)))
        self._offset = per_band(np.zeros(len(slots)))
        self._gamma = 1.0
        self._noise, self._coarse = log_uniform(random, 1e-4, 1.5e-3), random.random() < SENTINEL_2_SHARE
        self._slots, self.soft, self.is_map = slots, SoftBands.draw(random), False
        # Some clear pictures are simply dull.
        self._black, self._span = 0.0, 1.0
        if random.random() < 0.2:
            self._black, self._span = random.uniform(0, 0.12), random.uniform(0.5, 0.88)
        if level == "toa" or (level == "dn" and random.random() < 0.8):
            self._offset, transmission = ClearSky.draw(random).terms(self._wavelengths)
            self._gain = self._gain * transmission
            self._offset = self._offset * per_band(np.array(slots) != CIRRUS)
        elif level == "sr":
            # Atmospheric correction leaves or overshoots a little, mostly in the blue.
            self._offset = per_band(random.normal(0.001, 0.006) * (self._wavelengths / 0.49) ** -2)
        elif level == "display" and slots == [BLUE, GREEN, RED] and random.random() < 0.5:
            self._gain, self._offset = _map_grading(random, ground)
            self._black, self._span, self.is_map = 0.0, 1.0, True
        elif level == "display" and random.random() < 0.45:
            # Most pictures are stretched so that their own darkest and brightest pixels are black and white.
            ends = torch.tensor([random.uniform(0, 0.03), random.uniform(0.97, 1)])
            black, bright = ground.values[slots, ::3, ::3].flatten(1).quantile(ends, dim=1)[..., None, None]
            span = (bright - black if random.random() < 0.6 else (bright - black).max()).clamp_min(0.08)
            self._gain = self._gain / (span * random.uniform(1, 1.25))
            self._offset = -black * self._gain
            self._gamma = log_uniform(random, 0.8, 1.3) if ground.is_picture else 1 / log_uniform(random, 1, 2)
        elif level == "display" and ground.is_picture:
            black = random.uniform(0, 0.2) * (random.random() < 0.6)
            self._gain = self._gain * random.uniform(0.85, 1.15) / (1 - black)
            self._offset = self._offset - black
            self._gamma = log_uniform(random, 0.8, 1.5) if black else 1.0
        elif level == "display":
            sample = ground.values[slots, ::4, ::4]
            white = float(np.clip(float(sample.mean() + 2.5 * sample.std()) * log_uniform(random, 0.9, 2.2), 0.12, 1.1))
            self._gain = self._gain * per_band(random.normal(1, 0.05, len(slots))) / white
            self._offset = per_band(random.uniform(-0.06, 0.04) * (self._wavelengths / 0.55) ** -random.uniform(0, 2))
            self._gamma = 1 / log_uniform(random, 1, 2)
        if level in ("toa", "sr") and random.random() < (LOW_SUN_SHARE if ground.snowy else LOW_SUN_SHARE / 4):
            self._gain = self._gain * ozone_tint(random.uniform(0, 2 if level == "toa" else 1.5), self._wavelengths)
        if level in ("toa", "sr"):
            # No sky is free of aerosol, and a clear day's share is not haze to remove.
            depth = random.exponential(BACKGROUND_DEPTH) * per_band(
                (self._wavelengths / 0.55) ** -1.2 * (np.array(slots) != CIRRUS)
            )
            self._offset = self._offset + self._gain * 0.11 * depth
            self._gain = self._gain * torch.exp(-0.45 * depth)

    def record(self, ground: Tensor, atmosphere: Atmosphere, window: Window) -> Hazed:
        # The same noise and blur with and without haze, or they would give it away.
        hazed = replace(atmosphere, veils=(), noise=0).apply(ground, self._wavelengths, window)
        noise = grain(atmosphere.seed + window.left, len(ground), window) * self._noise
        image, recoverable = (self.encoded(self._blurred(part + noise)) for part in (hazed.image, hazed.recoverable))
        for veil in atmosphere.veils:
            image = veil.apply(image, self._wavelengths, window, 1)
        return replace(hazed, image=image, recoverable=recoverable)

    def _blurred(self, surface: Tensor) -> Tensor:
        for band, slot in enumerate(self._slots):
            if self._coarse and slot in PIXEL_SIZES:
                pooled = functional.avg_pool2d(surface[None, band : band + 1], PIXEL_SIZES[slot], ceil_mode=True)
                surface[band] = functional.interpolate(pooled, surface.shape[1:], mode="bilinear")[0, 0]
        return self.soft.apply(surface, self._slots)

    def encoded(self, surface: Tensor) -> Tensor:
        """Surface reflectance in this sensor's units."""
        values = torch.addcmul(self._offset, surface, self._gain)
        return values.clamp_(1e-3, 1).pow_(self._gamma).mul_(self._span).add_(self._black) if self._display else values


def _map_grading(random: np.random.Generator, ground: Ground) -> tuple[Tensor, Tensor]:
    """The gain and offset that give the ground's blue, green and red the look of a web map."""
    kind = str(random.choice(list(MAP_COLOURS)))
    if ground.generated_kind in MAP_COLOURS:
        kind = ground.generated_kind
    elif kind == "water":
        kind = "green"
    dark, light, contrast = MAP_COLOURS[kind]
    colour = np.add(dark, random.random() * np.subtract(light, dark)) + random.normal(0, 0.018, 3)
    sample = ground.values[BLUE : RED + 1, ::3, ::3]
    spread = sample.std((1, 2), keepdim=True).clamp_min(1e-3)
    gain = log_uniform(random, *contrast) / (spread * spread.mean()).sqrt()
    return gain, per_band(colour[::-1].copy()) - gain * sample.mean((1, 2), keepdim=True)
