"""What a place's other dates give to training: references to be guided by, and labels for real cloud."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rsdehaze.networks.slots import BLUE, CORRECTED, NIR, RED, SLOT_UM, SLOTS, SWIR16
from rsdehaze.ops.cells import CELL, halved
from rsdehaze.ops.filters import box_filter, smoothstep
from rsdehaze.simulation.fields import Fractal, grain, log_uniform
from rsdehaze.simulation.landscape import softened
from rsdehaze.simulation.sky import per_band
from rsdehaze.training.ground import Ground, burnt, flooded, recoloured, replanted, snowed
from tiling.grid import Window

# Over its clear dates, a rise of blue below the first is no cloud, and above the second surely is.
CLOUD_RISE = (0.05, 0.17)
# Near infrared below the first share of its usual value is in shadow, and above the second is not.
SHADOW_LIGHT = (0.5, 0.75)
# Snow and ice reflect less than this share of their blue at 1.6 um; most cloud reflects more.
ICE_SWIR = 0.55
# Ground with no clear date is taken to be no brighter in the blue than this.
MAX_GROUND_BLUE = 0.11
# How each slot moves, as a logarithm, when plants grow.
GREENING = (-0.3, -0.5, -0.3, -1.0, 0.7, -0.35, -0.7, 0)


@dataclass(frozen=True)
class Reference:
    """A clear reference as other dates would give it: (slot, row, column) means of 2 x 2 pixels, NaN where unknown."""

    image: Tensor
    quality: float
    days: float


@dataclass(frozen=True)
class CloudyScene:
    """A real scene with cloud, labelled by how it differs from the other dates of its place."""

    image: Ground
    clear: Ground
    """The scene itself, if the place has no clear date."""
    labels: Tensor
    """(cloud or shadow, row, column): 1, 0, or NaN where the rules cannot tell."""
    backscatter: Tensor
    """The cloud's pattern, to lay over other ground."""

    @classmethod
    def label(cls, image: Ground, clear: Sequence[Ground], every: Sequence[Ground]) -> CloudyScene:
        """`clear` and `every` are the clear dates of the place, and all of them."""
        usual = torch.stack([date.values for date in clear or every]).median(0).values
        if not clear:
            usual[BLUE].clamp_(max=MAX_GROUND_BLUE)
        mean = box_filter(image.valid.float(), 1)
        rise, light = mean(image.values[BLUE] - usual[BLUE]), mean(image.values[NIR]) / mean(usual[NIR]).clamp_min(0.01)
        labels = torch.full((2, *rise.shape), torch.nan)
        labels[0, rise < CLOUD_RISE[0]], labels[0, rise > CLOUD_RISE[1]] = 0, 1
        labels[1, (light > SHADOW_LIGHT[1]) | (rise > CLOUD_RISE[0])] = 0
        if clear:  # a great fall in the blue is snow that has melted
            labels[1, (light < SHADOW_LIGHT[0]) & (usual[NIR] > 0.15) & (rise < 0.01) & (rise > -0.06)] = 1
        if clear and SWIR16 in image.slots:  # fresh snow, ice and surf rise as cloud does
            frozen = (rise > CLOUD_RISE[0]) & (mean(image.values[SWIR16]) < ICE_SWIR * mean(image.values[BLUE]))
            frozen &= bool((rise < CLOUD_RISE[1]).float().mean() > 0.1)  # else it is a deck of ice cloud
            labels[0, frozen], rise[frozen] = 0, 0
        reflected = (image.values[BLUE] - usual[BLUE] - 0.02).clamp(0, 0.85) * smoothstep(rise, 0.03, 0.1) * image.valid
        valid = torch.stack([date.valid for date in clear]).all(0) if clear else image.valid
        truth = replace(image, values=usual, valid=valid) if clear else image
        return cls(image, truth, labels, reflected / (1 - reflected))


def changed(random: np.random.Generator, ground: Ground) -> tuple[Ground, Ground]:
    """The ground on two dates, between which a harvest, snowfall, fire or flood has changed all or a part of it."""
    event = (replanted, replanted, recoloured, snowed, burnt, flooded)[random.integers(6)]
    after = event(random, ground)
    if random.random() < 0.6:
        noise = Fractal.draw(random, log_uniform(random, 60, 400), 1).over(Window(0, 0, *ground.valid.shape))
        edge = random.uniform(-1, 1)
        after = replace(after, values=torch.lerp(ground.values, after.values, smoothstep(noise, edge, edge + 0.1)))
    return (after, ground) if random.random() < 0.75 else (ground, after)


def spoiled(
    random: np.random.Generator,
    ground: Ground,
    slots: list[int],
    encode: Callable[[Tensor], Tensor],
    counts: bool = False,
) -> Reference:
    """`ground` as other dates would show it: moved, grown, lit otherwise, with other fields, and not quite clear.

    `encode` takes the `slots` of surface reflectance to the scene's units. `counts` vary more from date to date.
    """
    values = ground.values.masked_fill(~ground.valid, torch.nan)
    if random.random() < 0.5:
        values = torch.lerp(values, values.roll(random.integers(-1, 2, 2).tolist(), (1, 2)), random.uniform(0.2, 1))
    image, days = halved(values), log_uniform(random, 2, 70)
    if random.random() < 0.3:
        image = softened(image, random.uniform(-0.4, 0.7))
    image = _with_other_fields(random, _grown(random, image, (days / 10) ** 0.4, 3 if counts else 1))
    quality = 1.0 if random.random() < 0.6 else random.uniform(0.05, 1)
    veil = random.normal(0, 0.0025) + random.exponential(0.002 + 0.02 * (1 - quality)) * (random.random() < 0.5)
    window = Window(0, 0, image.shape[1], image.shape[2])
    noise = Fractal.draw(random, log_uniform(random, 20, 300), 1).over(window)
    haze = veil * (1 + random.uniform(0, 0.6) * noise) * per_band((SLOT_UM / 0.49) ** -random.uniform(0, 1.6))
    image = image * (1 - 2.5 * haze) + haze + grain(int(random.integers(2**31)), len(image), window) * 4e-4
    if random.random() < 0.15:  # where every other date is cloudy
        image = image.masked_fill(noise > random.uniform(-0.5, 1.5), torch.nan)
    result = torch.full((len(SLOTS), *window.shape), torch.nan)
    result[slots] = encode(image[slots])
    if random.random() < 0.08:  # another sensor, with fewer bands
        result[0], result[NIR + 1 :] = torch.nan, torch.nan
    return Reference(result[:CORRECTED], quality, days)


def _grown(random: np.random.Generator, image: Tensor, age: float, sun: float) -> Tensor:
    """Under another sun and angle of view, with plants that have grown or withered, each patch at its own pace."""
    ndvi = ((image[NIR] - image[RED]) / (image[NIR] + image[RED]).clamp_min(0.02)).clamp(0, 1)
    patches = Fractal.draw(random, log_uniform(random, 6, 60), 0.5, finest_px=3).over(Window(0, 0, *ndvi.shape))
    by_cover = torch.sin(ndvi * random.uniform(3, 9) + random.uniform(0, 6.3))
    growth = (random.normal(0, 0.04) + random.normal(0, 0.04) * by_cover + random.normal(0, 0.04) * patches) * age
    gains = per_band(random.normal(0, 0.02 * sun) * age**0.5 + random.normal(0, 0.008, len(image)))
    wetness = random.normal(0, 0.025) * patches.T * age
    land = smoothstep(image[NIR], 0.04, 0.12)
    # Water changes with wind, glint and silt.
    water = random.normal(0, 0.004) + per_band([0.5, 0.8, 1, 0.7, 0.15, 0, 0, 0]) * random.normal(0, 0.004) * (
        1 + patches
    )
    return image * (gains + wetness + per_band(GREENING) * (growth * ndvi.sqrt())).exp() + (1 - land) * water


def _with_other_fields(random: np.random.Generator, image: Tensor) -> Tensor:
    """Rectangles of ground from elsewhere in the image, or of the same ground made lighter or darker."""
    result, side = image.clone(), image.shape[1]
    for _ in range(int(random.exponential(5 * (side / 64) ** 2) * (random.random() < 0.65))):
        height, width = random.integers(CELL // 2, 3 * CELL, 2)
        here, there = (
            np.s_[:, top : top + height, left : left + width]
            for top, left in random.integers(0, (side - height, side - width), (2, 2))
        )
        gain = np.exp(random.normal(0, 0.15) + np.multiply(GREENING, random.normal(0, 0.4)))
        result[here] = image[there if random.random() < 0.6 else here] * per_band(gain)
    return result
