"""Training examples, drawn two at a time as two parts of one scene."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rsdehaze.networks.slots import (
    BLUE,
    CIRRUS,
    GREEN,
    LEVEL_CODES,
    NIR,
    RED,
    SLOT_NAMES,
    SLOTS,
    Batch,
)
from rsdehaze.simulation.atmosphere import Atmosphere, Hazed
from rsdehaze.simulation.fields import log_uniform
from rsdehaze.simulation.landscape import softened
from rsdehaze.training.ground import Ground, crop, flattened, recoloured, replanted, snowed
from rsdehaze.training.sensor import Sensor
from tiling.grid import Window

LEVEL_SHARES = {"toa": 0.4, "sr": 0.36, "dn": 0.08, "display": 0.16}
BAND_SET_SHARES = {
    "coastal blue green red nir swir16 swir22 cirrus": 0.35,
    "blue green red nir swir16 swir22": 0.13,
    "blue green red nir": 0.38,
    "coastal blue green red nir": 0.04,
    "blue green red": 0.05,
    "green red nir": 0.02,
    "any": 0.03,
}
HAZE_SHARES = {"": 0.16, "aerosol": 0.23, "smoke": 0.1, "dust": 0.04, "thin-cloud": 0.3, "cirrus": 0.17}
PICTURE_HAZE_SHARES = {"": 0.27, "fog": 0.53, "sunlight": 0.05, "thin-cloud": 0.09, "aerosol": 0.06}
GENERATED_SHARE = 0.25
REPLANTED_SHARE = 0.45
RECOLOURED_SHARE = 0.45
FLATTENED_SHARE = 0.15
SNOW_SHARE = 0.04


@dataclass(frozen=True)
class Example:
    hazed: Hazed
    valid: Tensor
    slots: list[int]
    level: int


Draw = Callable[[np.random.Generator, int], tuple[list[Example], bool]]
"""(random, crop size) -> two examples, and whether they share their scene-wide summary."""


def draw_batch(draw: Draw, random: np.random.Generator, count: int, size: int) -> Batch:
    hazy, target = torch.zeros((2, count, len(SLOTS), size, size))
    valid = torch.zeros(hazy.shape, dtype=torch.bool)
    pairs = [draw(random, size) for _ in range(count // 2)]
    examples = [example for pair, _ in pairs for example in pair]
    for index, example in enumerate(examples):
        hazy[index, example.slots], target[index, example.slots] = example.hazed.image, example.hazed.recoverable
        valid[index, example.slots] = example.valid
    opacity = torch.stack([example.hazed.opacity for example in examples])[:, None]
    one_scene = torch.tensor([shared for _, shared in pairs]).repeat_interleave(2)
    return Batch(hazy, target, valid, opacity, torch.tensor([example.level for example in examples]), one_scene)


def _pick(random: np.random.Generator, shares: dict[str, float]) -> str:
    return list(shares)[int(np.searchsorted(np.cumsum(list(shares.values()))[:-1], random.random()))]


class Simulated:
    """Draws simulated haze over real and generated ground."""

    def __init__(self, real: Sequence[Ground], generated: Sequence[Ground]) -> None:
        self._grounds = [*real, *generated]
        # Large scenes count for more, but far less than their area: variety matters most.
        real_weights = np.array([float(ground.valid.sum()) ** 0.3 for ground in real])
        weights = np.concatenate(
            [real_weights / real_weights.sum(), [GENERATED_SHARE / max(1, len(generated))] * len(generated)]
        )
        pictures = np.array([ground.is_picture for ground in self._grounds])
        roofs = np.array([ground.generated_kind == "roofs" for ground in self._grounds])
        self._odds = {False: np.cumsum(weights * ~pictures), True: np.cumsum(weights * (1 + 3 * pictures + 3 * roofs))}

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        level = _pick(random, LEVEL_SHARES) if self._odds[False][-1] else "display"
        first = self._ground(random, level == "display")
        second = self._ground(random, level == "display") if random.random() < 0.45 else first
        if first.is_picture != second.is_picture:
            second = first
        slots = _choose_slots(random, first.slots & second.slots or first.slots, level)
        second = second if set(slots) <= second.slots else first
        one_scene = random.random() < 0.45
        crops = [self._varied(random, ground, size, level) for ground in (first, second)]
        atmospheres = [_atmosphere(random, level, first.is_picture) for _ in crops]
        if (crops[0].deceptive or crops[1].deceptive) and random.random() < (0.3 if level == "display" else 0.6):
            atmospheres = [Atmosphere(), Atmosphere()]
        if one_scene:
            # Elsewhere in a scene, the haze is the same, thinner or gone.
            atmospheres[1] = atmospheres[0].scaled(float(random.choice([0, 1, 1, random.uniform(0.2, 1.2)])))
        sensor = Sensor(random, level, slots, crops[0])
        code = LEVEL_CODES.index(
            "reflectance" if level in ("toa", "sr") and CIRRUS not in slots and random.random() < 0.55 else level
        )
        examples: list[Example] = []
        for ground, atmosphere in zip(crops, atmospheres, strict=True):
            top, left = random.integers(0, 2000 * bool(examples) + 1, 2).tolist()
            window = Window(top, left, top + size, left + size)
            hazed = sensor.record(ground.values[slots], atmosphere, window)
            examples.append(Example(hazed, _with_gaps(random, ground.valid), slots, code))
        return examples, one_scene or (level == "dn" and random.random() < 0.3)

    def _ground(self, random: np.random.Generator, display: bool) -> Ground:
        odds = self._odds[display]
        return self._grounds[int(np.searchsorted(odds, random.random() * odds[-1], side="right"))]

    def _varied(self, random: np.random.Generator, ground: Ground, size: int, level: str) -> Ground:
        zoom = (
            log_uniform(random, 0.6, max(0.7, min(2.2, min(ground.valid.shape) / size))) if random.random() < 0.5 else 1
        )
        ground = crop(random, [ground], size, zoom)[0]
        if level != "display" and random.random() < SNOW_SHARE:
            ground = snowed(random, ground)
        elif ground.is_real and {RED, NIR} <= ground.slots and random.random() < REPLANTED_SHARE:
            ground = replanted(random, ground)
        elif not ground.is_picture and random.random() < RECOLOURED_SHARE:
            ground = recoloured(random, ground)
        if not ground.is_picture and random.random() < FLATTENED_SHARE:
            ground = flattened(random, ground)
        if random.random() < 0.15:
            ground = replace(ground, values=softened(ground.values, random.uniform(0.3, 1)))
        return ground


def _choose_slots(random: np.random.Generator, present: frozenset[int], level: str) -> list[int]:
    names = "blue green red" if level == "display" and random.random() < 0.9 else _pick(random, BAND_SET_SHARES)
    wanted = {
        slot
        for slot, name in enumerate(SLOT_NAMES)
        if name in names.split() or (names == "any" and random.random() < 0.5)
    }
    if level in ("sr", "display") or random.random() < 0.15:
        wanted.discard(CIRRUS)
    return sorted(wanted & present if wanted & present & {BLUE, GREEN, RED} else present - {CIRRUS})


def _atmosphere(random: np.random.Generator, level: str, is_picture: bool) -> Atmosphere:
    kind = _pick(random, PICTURE_HAZE_SHARES if level == "display" else HAZE_SHARES)
    kinds = ["fog" if is_picture else kind] if kind else []
    # Without calibration, even haze cannot be told from the sensor's offset, so none is asked for.
    patchy = level == "dn" or random.random() < (0.6 if kind in ("thin-cloud", "cirrus") else 0.3)
    atmosphere = Atmosphere.draw(random, kinds, patchy)
    layers = atmosphere.layers
    if not is_picture and random.random() < 0.13:
        layers += Atmosphere.draw(random, ["opaque-cloud"], random.random() < 0.7).layers
    # The air between clouds is seldom clear: it is moist, and lit from their sides.
    if any(any(layer.shadow_px) for layer in layers) and level != "dn" and random.random() < 0.55:
        layers += Atmosphere.draw(random, [str(random.choice(["aerosol", "thin-cloud"]))], False).scaled(0.35).layers
    return replace(atmosphere, layers=layers)


def _with_gaps(random: np.random.Generator, valid: Tensor) -> Tensor:
    """Now and then, a slanted collar or scan-line gaps."""
    if random.random() > 0.08:
        return valid
    size = len(valid)
    distance = torch.arange(size)[:, None] * random.normal() + torch.arange(size) * random.normal()
    if random.random() < 0.3:
        return valid & (distance % random.uniform(15, 40) > random.uniform(1, 7))
    return valid & (distance > distance.flatten()[::37].quantile(random.uniform(0.1, 0.8)))


class Paired:
    """Draws crops of real hazy and clear scenes of one place. A quarter are clear ground, to be left alone."""

    def __init__(self, pairs: Sequence[tuple[Ground, Ground]]) -> None:
        self._pairs = pairs

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        pair = self._pairs[int(random.integers(len(self._pairs)))]
        untouched = random.random() < 0.25
        slots = sorted(pair[untouched].slots)
        examples = []
        for _ in range(2):
            hazy, clear = crop(random, list(pair), size)
            source = clear if untouched else hazy
            hazed = Hazed(source.values[slots], clear.values[slots], torch.full((size, size), torch.nan))
            examples.append(Example(hazed, hazy.valid & clear.valid, slots, source.level))
        return examples, True
