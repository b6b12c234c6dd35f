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
    SLOT_UM,
    SLOTS,
    SWIR16,
    SWIR22,
)
from rsdehaze.ops.cells import pool
from rsdehaze.simulation.atmosphere import Atmosphere, Hazed
from rsdehaze.simulation.fields import log_uniform
from rsdehaze.simulation.landscape import softened
from rsdehaze.simulation.layers import VEILS, CloudTop, Photographed
from rsdehaze.simulation.sky import ClearSky
from rsdehaze.training.ground import (
    SNOW_BLUE,
    Ground,
    burnt,
    coastal,
    crop,
    flattened,
    flooded,
    patched,
    recoloured,
    replanted,
    sanded,
    snowed,
)
from rsdehaze.training.other_dates import CloudyScene, Reference, changed, spoiled
from rsdehaze.training.sensor import Sensor, SoftBands
from tiling.grid import Window

LEVEL_SHARES = {"toa": 0.38, "sr": 0.37, "dn": 0.09, "display": 0.16}
BAND_SET_SHARES = {
    "coastal blue green red nir swir16 swir22 cirrus": 0.35,
    "blue green red nir swir16 swir22": 0.13,
    "blue green red nir": 0.38,
    "coastal blue green red nir": 0.04,
    "blue green red": 0.05,
    "green red nir": 0.02,
    "any": 0.03,
}
HAZE_SHARES = {"": 0.16, "aerosol": 0.24, "smoke": 0.08, "dust": 0.03, "thin-cloud": 0.32, "cirrus": 0.17}
PICTURE_HAZE_SHARES = {"": 0.3, "fog": 0.45, "grey-veil": 0.1, "sunlight": 0.04, "thin-cloud": 0.06, "aerosol": 0.05}
MAP_HAZE_SHARES = {"": 0.4, "grey-veil": 0.5, "fog": 0.1}
# What else the ground may have become, and how often.
COVER_SHARES = {
    replanted: 0.32,
    recoloured: 0.16,
    sanded: 0.095,
    snowed: 0.075,
    patched: 0.05,
    burnt: 0.015,
    flooded: 0.02,
    coastal: 0.06,
}
GENERATED_SHARE = 0.24
# Real snow is rare among clear scenes, and hard to tell from cloud.
SNOW_WEIGHT = 4
# As a share of its brightness, in pixels of 10 to 30 m.
MAX_CLOUD_ROUGHNESS = 0.06
FLATTENED_SHARE = 0.15
# The sun shines through other haze than the sensor looks through, so the light on hazy ground varies by this much.
SIDE_LIGHT = 0.1
CLOUD_SHARE, REAL_SKY_SHARE, GUIDED_SHARE = 0.25, 0.09, 0.45


@dataclass(frozen=True)
class Example:
    hazed: Hazed
    valid: Tensor
    slots: list[int]
    level: int
    reference: Reference | None = None
    radar: Tensor | None = None


@dataclass(frozen=True)
class Batch:
    """Training examples, (example, slot, row, column). Examples 2k and 2k + 1 may be two parts of one scene.

    `target`, `opacity` and `shadow` are NaN where the truth is not known.
    """

    hazy: Tensor
    target: Tensor
    valid: Tensor
    opacity: Tensor
    shadow: Tensor
    level: Tensor
    one_scene: Tensor
    references: Sequence[Reference | None] = ()
    """Their images have a plane for each slot."""
    radar: Tensor | None = None
    """(example, band, row, column) planes, as a network sees them."""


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
    radar = [example.radar for example in examples if example.radar is not None]
    return Batch(
        hazy,
        target,
        valid,
        torch.stack([example.hazed.opacity for example in examples])[:, None],
        torch.stack([example.hazed.shadow for example in examples])[:, None],
        torch.tensor([example.level for example in examples]),
        torch.tensor([shared for _, shared in pairs]).repeat_interleave(2),
        [example.reference for example in examples],
        torch.stack(radar) if radar else None,
    )


def _pick(random: np.random.Generator, shares: dict[str, float]) -> str:
    return list(shares)[int(np.searchsorted(np.cumsum(list(shares.values()))[:-1], random.random()))]


class Simulated:
    """Draws simulated haze and cloud over real and generated ground, and now and then a real cloudy scene."""

    def __init__(self, real: Sequence[Ground], generated: Sequence[Ground], cloudy: Sequence[CloudyScene] = ()) -> None:
        self._grounds, self._cloudy = [*real, *generated], cloudy
        self._patterns = [scene.backscatter for scene in cloudy if scene.backscatter.mean() > 0.02]
        # Large scenes count for more, but far less than their area: variety matters most.
        real_weights = np.array(
            [float(ground.valid.sum()) ** 0.3 / (1 + len(ground.other_dates)) ** 0.6 for ground in real]
        )
        real_weights *= [SNOW_WEIGHT if ground.snowy else 1 for ground in real]
        weights = np.concatenate(
            [real_weights / real_weights.sum(), [GENERATED_SHARE / max(1, len(generated))] * len(generated)]
        )
        pictures = np.array([ground.is_picture for ground in self._grounds])
        roofs = np.array([ground.generated_kind == "roofs" for ground in self._grounds])
        self._odds = {False: np.cumsum(weights * ~pictures), True: np.cumsum(weights * (1 + 3 * pictures + 3 * roofs))}

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        if self._cloudy and random.random() < REAL_SKY_SHARE:
            return [self._real_sky(random, size) for _ in range(2)], False
        level = _pick(random, LEVEL_SHARES) if self._odds[False][-1] else "display"
        first = self._ground(random, level == "display")
        second = self._ground(random, level == "display") if random.random() < 0.45 else first
        if first.is_picture != second.is_picture or (level == "display" and random.random() < 0.7):
            second = first
        slots = _choose_slots(random, first.slots & second.slots or first.slots, level)
        second = second if set(slots) <= second.slots else first
        one_scene = random.random() < 0.4
        guided = random.random() < (GUIDED_SHARE if level != "display" else 0.1)
        dates = [_dates(random, ground, size, level, guided) for ground in (first, second)]
        sensors = [Sensor(random, level, slots, today) for today, _ in dates]
        if one_scene and not (sensors[0].is_map or sensors[1].is_map):
            sensors[1] = sensors[0]
        else:
            one_scene = False
        skies = [_haze(random, level, first.is_picture, sensor.is_map) for sensor in sensors]
        if any(today.deceptive for today, _ in dates) and random.random() < (0.5 if level != "display" else 0.1):
            skies = [Atmosphere(), Atmosphere()]
        elif guided and random.random() < 0.3:  # beside another date, far fainter haze shows
            skies = [sky.scaled(random.uniform(0.35, 0.8)) for sky in skies]
        if one_scene:  # elsewhere in a scene, the haze is the same, thinner or gone
            skies[1] = skies[0].scaled(float(random.choice([0, 1, 1, random.uniform(0.2, 1.2)])))
        unsure = level in ("toa", "sr") and CIRRUS not in slots and random.random() < 0.45
        examples: list[Example] = []
        for (today, earlier), sky, sensor in zip(dates, skies, sensors, strict=True):
            if not (first.is_picture or sensor.is_map) and random.random() < CLOUD_SHARE:
                sky = self._clouded(random, sky)
            sky = replace(
                sky,
                side_light=random.normal(0, SIDE_LIGHT)
                if any(any(layer.shadow_px) for layer in sky.layers)
                else random.normal(0, SIDE_LIGHT / 2),
            )
            top, left = random.integers(0, 2000, 2).tolist()
            hazed = sensor.record(today.values[slots], sky, Window(top, left, top + size, left + size))
            earlier = earlier and sensor.soft.of(earlier)
            reference = spoiled(random, earlier, slots, sensor.encoded, level == "dn") if earlier else None
            if not earlier and not {SWIR16, SWIR22} & set(slots) and today.snowy:
                hazed = _without_smooth_snow(hazed, today)
            code = LEVEL_CODES.index("reflectance" if unsure else level)
            examples.append(Example(hazed, _with_gaps(random, today.valid), slots, code, reference))
        return examples, one_scene

    def _ground(self, random: np.random.Generator, display: bool) -> Ground:
        odds = self._odds[display]
        return self._grounds[int(np.searchsorted(odds, random.random() * odds[-1], side="right"))]

    def _clouded(self, random: np.random.Generator, sky: Atmosphere) -> Atmosphere:
        """With thick cloud added, in a generated pattern or a real one."""
        cloudy = Atmosphere.draw(random, ["opaque-cloud"], random.random() < 0.55)
        cloud = cloudy.layers[0]
        if self._patterns and random.random() < 0.45:
            depth = self._patterns[random.integers(len(self._patterns))]
            corner = int(random.integers(2000)), int(random.integers(2000))
            pattern = Photographed(depth.T if random.random() < 0.5 else depth, log_uniform(random, 0.5, 3), corner)
            cloud = replace(cloud, pattern=pattern, depth=log_uniform(random, 0.35, 4) / cloud.backscatter)
        sky = sky.scaled(float(random.choice([0, 0.3, 1])))
        return replace(cloudy, layers=(*sky.layers, cloud))

    def _real_sky(self, random: np.random.Generator, size: int) -> Example:
        scene = self._cloudy[int(random.integers(len(self._cloudy)))]
        labels = replace(scene.image, values=scene.labels)
        image, labels, clear = crop(random, [scene.image, labels, scene.clear], size, log_uniform(random, 0.6, 2.5))
        slots = _choose_slots(random, image.slots, LEVEL_CODES[image.level])
        image, clear = map(SoftBands.draw(random).of, (image, clear))
        cloud, shadow = labels.values
        level = LEVEL_CODES[image.level]
        if level == "toa" and CIRRUS not in slots and random.random() < 0.6:  # as atmospheric correction leaves it
            sky, level = ClearSky.draw(random), "sr"
            image, clear = (replace(one, values=sky.remove(one.values, SLOT_UM)) for one in (image, clear))
        tint = CloudTop.draw(random, 1).colour(SLOT_UM[slots]) ** random.uniform(0, 1)
        gains = log_uniform(random, 0.85, 1.6) * tint
        values = image.values[slots] * (1 + (gains - 1) * cloud.nan_to_num(0.3))
        hazed = Hazed(values, values.where((cloud > 0.9) | (shadow > 0.9), torch.nan), cloud, shadow)
        guided = scene.clear is not scene.image and random.random() < GUIDED_SHARE
        reference = spoiled(random, clear, slots, lambda same: same) if guided else None
        level = level if CIRRUS in slots or random.random() < 0.6 else "reflectance"
        return Example(hazed, image.valid, slots, LEVEL_CODES.index(level), reference)


def _dates(
    random: np.random.Generator, ground: Ground, size: int, level: str, guided: bool
) -> tuple[Ground, Ground | None]:
    """A varied crop of the ground and, if `guided`, the same place on another date."""
    widest = max(0.7, min(2.2, min(ground.valid.shape) / size))
    zoom = log_uniform(random, 0.45, widest) if random.random() < 0.5 else 1
    if guided and ground.other_dates and random.random() < 0.7:
        today, earlier = crop(
            random, [ground, ground.other_dates[random.integers(len(ground.other_dates))]], size, zoom
        )
        return today, earlier
    today = plain = crop(random, [ground], size, zoom)[0]
    covers, shares = list(COVER_SHARES), np.cumsum(list(COVER_SHARES.values()))
    choice = int(np.searchsorted(shares, random.random()))
    if choice < len(covers) and not ground.is_picture and {RED, NIR} <= ground.slots:
        cover = covers[choice] if ground.is_real else recoloured
        today = cover(random, today) if ground.is_real or (random.random() < 0.4 and not ground.deceptive) else today
    if not today.is_picture and random.random() < FLATTENED_SHARE:
        today = flattened(random, today)
    while random.random() < 0.18:
        today = replace(today, values=softened(today.values, random.uniform(0.3, 1)))
    if not guided:
        return today, None
    if random.random() < 0.02:  # a guide that shows another place
        return today, replace(plain, values=plain.values.flip(1, 2), valid=plain.valid.flip(0, 1))
    if today.is_picture or not {RED, NIR} <= ground.slots or random.random() > 0.22:
        return today, today
    return changed(random, plain if random.random() < 0.7 else today)


def _without_smooth_snow(hazed: Hazed, ground: Ground) -> Hazed:
    """Without SWIR, only its roughness tells snow from overcast. Smooth snow gets no label, so doubt goes to cloud."""
    cells = pool(ground.values[BLUE : RED + 1])
    bright = cells.mean[0] > SNOW_BLUE
    if bright.any() and (cells.roughness[-1] / cells.mean[-1])[bright].median() > MAX_CLOUD_ROUGHNESS:
        return hazed
    snow = (ground.values[BLUE] > SNOW_BLUE) & (hazed.opacity < 0.5)
    return replace(hazed, opacity=hazed.opacity.masked_fill(snow, torch.nan))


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


def _haze(random: np.random.Generator, level: str, is_picture: bool, is_map: bool) -> Atmosphere:
    kind = _pick(random, MAP_HAZE_SHARES if is_map else PICTURE_HAZE_SHARES if level == "display" else HAZE_SHARES)
    kinds = ["fog" if is_picture and kind not in VEILS else kind] if kind else []
    # Without calibration, even haze cannot be told from the sensor's offset, so none is asked for.
    patchy = level == "dn" or random.random() < {"thin-cloud": 0.55, "cirrus": 0.55, "grey-veil": 0.1}.get(kind, 0.3)
    atmosphere = Atmosphere.draw(random, kinds, patchy)
    layers = atmosphere.layers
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
