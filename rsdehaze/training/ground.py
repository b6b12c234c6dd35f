"""Clear ground to put haze on: generating it, cropping it and varying it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rsdehaze.networks.slots import (
    BLUE,
    CIRRUS,
    NIR,
    RED,
    SLOT_UM,
    SLOTS,
)
from rsdehaze.ops.filters import smoothstep
from rsdehaze.simulation.fields import log_uniform
from rsdehaze.simulation.landscape import Painter, softened
from rsdehaze.simulation.sky import per_band
from tiling.grid import Window

GENERATED_PX = 288
GENERATED_KINDS = (
    "farmland",
    "farmland",
    "farmland",
    "farmland",
    "farmland",
    "farmland",
    "desert",
    "desert",
    "desert",
    "snow",
    "coast",
    "water",
    "water",
    "coast",
    "roofs",
)
GREEN_COVERS = ("crop", "crop", "forest", "scrub", "scrub", "dry grass")
BARE_COVERS = ("soil", "grey soil", "stubble", "dry grass", "dry grass", "red soil", "scrub", "pale rock")
MAX_GLARE = 0.25
SNOW_BLUE = 0.35


@dataclass(frozen=True)
class Ground:
    """(slot, row, column) values. `valid` is (row, column); `slots` are those that hold a band."""

    values: Tensor
    valid: Tensor
    slots: frozenset[int]
    place: str = "generated"
    level: int = 0
    deceptive: bool = False
    """It looks like haze itself, so it is shown clear more often."""
    is_picture: bool = False
    """The values are an 8-bit picture's own, from 0 to 1."""
    generated_kind: str | None = None
    other_dates: tuple[Ground, ...] = ()
    """Clear scenes of the same ground."""

    @property
    def is_real(self) -> bool:
        return self.generated_kind is None and not self.is_picture

    @property
    def snowy(self) -> bool:
        """Whether a good part of it is bright, and bluer than sand."""
        blue, red = self.values[[BLUE, RED], ::4, ::4]
        return not self.is_picture and bool(((blue > SNOW_BLUE) & (blue > 0.9 * red)).float().mean() > 0.15)


def generate(random: np.random.Generator, count: int) -> list[Ground]:
    grounds = []
    for index in range(count):
        painter = Painter(random, SLOT_UM, (GENERATED_PX, GENERATED_PX))
        kind = GENERATED_KINDS[index % len(GENERATED_KINDS)]
        values = getattr(painter, kind)()
        if random.random() < 0.25:
            values = torch.lerp(values, painter.water(), painter.region(400, random.uniform(-0.5, 1)))
        values = softened(values, random.uniform(0.3, 1))
        values += torch.from_numpy(random.standard_normal(values.shape, "float32")) * log_uniform(random, 2e-4, 1.5e-3)
        # The coastal band often has larger pixels than the others.
        if random.random() < 0.7:
            values[0] = functional.interpolate(functional.avg_pool2d(values[None, :1], 6), scale_factor=6)[0, 0]
        values[CIRRUS] = values[CIRRUS] * log_uniform(random, 5e-4, 0.03) + 0.001
        grounds.append(
            Ground(
                values,
                torch.ones(values.shape[1:], dtype=torch.bool),
                frozenset(range(len(SLOTS))),
                deceptive=kind in ("snow", "desert", "roofs"),
                generated_kind=kind,
            )
        )
    return grounds


def crop(random: np.random.Generator, grounds: list[Ground], size: int, zoom: float = 1) -> list[Ground]:
    """The same random square of each ground, turned at random. Small scenes are mirrored to fill it."""
    side = round(size * zoom)
    shape = grounds[0].valid.shape
    top, left = (int(random.integers(max(1, length - side + 1))) for length in shape)
    window = Window(top, left, top + side, left + side)
    flips, turn = [dim for dim in (-2, -1) if random.random() < 0.5], random.random() < 0.5
    crops = []
    for ground in grounds:
        values, valid = ground.values[:, *window.slices], ground.valid[window.slices]
        for dim in (-2, -1):
            while valid.shape[dim] < side:
                length = min(side, 2 * valid.shape[dim])
                values, valid = (
                    torch.cat([part, part.flip(dim)], dim).narrow(dim, 0, length) for part in (values, valid)
                )
        if side != size:
            values = functional.interpolate(values[None], (size, size), mode="bilinear")[0]
            valid = functional.interpolate(valid[None, None].float(), (size, size), mode="bilinear")[0, 0] > 0.999
        values, valid = ((part.mT if turn else part).flip(flips).contiguous() for part in (values, valid))
        crops.append(replace(ground, values=values, valid=valid))
    return crops


def _ndvi(ground: Ground) -> Tensor:
    red, nir = ground.values[RED], ground.values[NIR]
    return (nir - red) / (nir + red).clamp_min(0.02)


def recoloured(random: np.random.Generator, ground: Ground) -> Ground:
    """The same texture in another season or on other soil, since few real scenes are bright, dry or dark."""
    reach = np.log(np.minimum(SLOT_UM, 0.8) / 0.56)
    beyond = SLOT_UM > 1

    def tint(brightness: float, redness: float, swir: float) -> Tensor:
        gains = brightness * np.exp(redness * reach + swir * beyond)
        return per_band(np.where(np.arange(len(SLOTS)) == CIRRUS, 1, gains))

    soil = tint(log_uniform(random, 0.65, 1.7), random.uniform(-0.15, 0.7), random.normal(0, 0.12))
    if {RED, NIR} <= ground.slots:
        greenness = smoothstep(_ndvi(ground), 0.2, 0.7)
        soil = torch.lerp(
            soil, tint(log_uniform(random, 0.6, 1.25), random.normal(0.35, 0.3), random.normal(0, 0.12)), greenness
        )
    return replace(ground, values=(ground.values * soil).clamp_max_(1.2))


def replanted(random: np.random.Generator, ground: Ground) -> Ground:
    """The same texture under other covers: one for what is green, one for what is bare. Water stays."""
    land, edge = smoothstep(ground.values[NIR], 0.04, 0.1) * ground.valid, random.uniform(0.2, 0.6)
    green = smoothstep(_ndvi(ground), edge - 0.2, edge + 0.2)
    painter, gains = Painter(random, SLOT_UM, (1, 1)), torch.ones_like(ground.values)
    for share, covers in ((land * green, GREEN_COVERS), (land * (1 - green), BARE_COVERS)):
        mean = (ground.values * share).sum((1, 2), keepdim=True) / share.sum().clamp_min(1)
        gain = painter.spectrum(*random.choice(covers, 2)) / mean.clamp_min(0.01)
        gains.addcmul_(share, gain.clamp_(0.3, 4) - 1)
    gains[CIRRUS] = 1
    return replace(ground, values=gains.mul_(ground.values).clamp_max_(1.2))


def snowed(random: np.random.Generator, ground: Ground) -> Ground:
    """The same texture in winter: snow lies where the ground is brighter, and shows between the trees elsewhere."""
    painter = Painter(random, SLOT_UM, (ground.valid.shape[0], ground.valid.shape[1]))
    brightness = ground.values[BLUE : RED + 1].mean(0)
    rank = (brightness - brightness.mean()) / brightness.std().clamp_min(1e-4)
    bare = torch.zeros_like(rank)
    if random.random() < 0.55:  # bogs and open woods, in place of fields and streets
        stands = painter.noise(log_uniform(random, 40, 250)) + painter.noise(8, 0.3) * random.uniform(0.1, 0.6)
        rank = torch.lerp(rank * int(random.choice([-1, 1])), stands, random.uniform(0, 0.9))
        # Their shrubs and single trees show, or nothing would tell them from cloud.
        shrubs = painter.noise(log_uniform(random, 5, 14), 0.3, log_uniform(random, 1, 2.5))
        shrubs = shrubs + painter.noise(120) * random.uniform(0, 0.6)
        bare = smoothstep(shrubs, random.uniform(-1, 0.3), 2.5) * random.uniform(0.35, 0.9)
    cover = torch.sigmoid(rank * log_uniform(random, 1.5, 5) + random.uniform(-1.5, 4)) * (1 - bare)
    cover = cover + (1 - cover) * random.uniform(0, 0.5) * (random.random() < 0.75)
    snow = painter.spectrum("snow").clamp_max(1.05) * random.uniform(0.75, 1)
    snow[NIR] *= random.uniform(1, 1.18)  # needles stand out of it
    snow[CIRRUS] = log_uniform(random, 0.002, 0.08)
    # Under a low sun, trees stand in their own shade, which the sky lights blue.
    light = painter.texture(log_uniform(random, 0.005, 0.05)) * (0.6 + 0.4 * cover)
    snow = snow * light ** per_band(np.minimum(SLOT_UM / 0.7, 1) ** random.uniform(0, 1.5))
    values = torch.lerp(ground.values * 0.7, snow, cover).clamp_max_(1.2)
    return replace(ground, values=values, deceptive=True)


def sanded(random: np.random.Generator, ground: Ground) -> Ground:
    """The same texture as desert, which is as pale and flat as haze. Roads, water and irrigated plants may stay."""
    sand = Painter(random, SLOT_UM, (1, 1)).spectrum("sand", "pale rock", "pale rock").clamp_max(0.75)
    sand[CIRRUS] = log_uniform(random, 0.001, 0.015)
    red = ground.values[RED].clamp_min(0.005)
    relative = red / red.median()
    cover = torch.ones_like(red)
    if random.random() < 0.75:
        edge = random.uniform(0.2, 1.4)
        cover = smoothstep(relative, edge - random.uniform(0.1, 0.5), edge + random.uniform(0.1, 0.5))
    # Even clear air carries some of the sand's glare onto the dark ground within it.
    cover = cover + (1 - cover) * random.uniform(0, MAX_GLARE)
    values = torch.lerp(ground.values, sand * relative ** log_uniform(random, 0.03, 0.45), cover)
    return replace(ground, values=values.clamp_max_(1.2), deceptive=True)


def patched(random: np.random.Generator, ground: Ground) -> Ground:
    """With dunes or quarries, which are as bright as cloud, or burn scars, which are as dark as its shadow."""
    painter = Painter(random, SLOT_UM, (ground.valid.shape[0], ground.valid.shape[1]))
    height = painter.noise(log_uniform(random, 60, 400), random.uniform(1, 1.7), log_uniform(random, 1, 5))
    edge, softness = random.uniform(0, 1.3), log_uniform(random, 0.02, 0.25)
    patch, values = burnt(random, ground).values, ground.values
    if random.random() < 0.7:
        patch = painter.spectrum("pale rock", "pale rock", "sand") * log_uniform(random, 0.8, 1.4)
        wet = smoothstep(painter.noise(120, 1.3, 2), 0, 2) * random.uniform(0, 0.75)
        patch = patch * painter.texture(log_uniform(random, 0.01, 0.08)) * (1 - wet)
        patch[CIRRUS] = 0.002
        if random.random() < 0.5:  # a black lagoon beside a dune looks like a cloud's shadow
            lagoon = smoothstep(height - edge + 0.4 * painter.noise(150, 1.3), -0.3, -0.2)
            water = painter.spectrum("deep water", "turbid water") * random.uniform(0.1, 0.6)
            water[CIRRUS] = 0.001
            values = torch.lerp(values, water, lagoon)
    return replace(ground, values=torch.lerp(values, patch, smoothstep(height, edge, edge + softness)))


def burnt(random: np.random.Generator, ground: Ground) -> Ground:
    """The same texture after a fire: dark in the near infrared, and no darker in the longest band."""
    char = per_band([0.035, 0.042, 0.052, 0.065, 0.09, 0.16, 0.17, 0.001]) * log_uniform(random, 0.65, 1.6)
    relative = ground.values.clamp_min(0.003) / ground.values.mean((1, 2), keepdim=True).clamp_min(0.003)
    return replace(ground, values=torch.lerp(ground.values, char * relative.sqrt(), random.uniform(0.7, 1)))


def flooded(random: np.random.Generator, ground: Ground, in_part: bool = False) -> Ground:
    """Water in place of the ground, more or less muddy; or only beyond a shore."""
    painter = Painter(random, SLOT_UM, (ground.valid.shape[0], ground.valid.shape[1]))
    water = painter.water()
    water[CIRRUS] = 0.001
    share = (
        painter.region(500, random.uniform(-0.8, 0.5)) if in_part else torch.tensor(min(1, random.uniform(0.85, 1.2)))
    )
    return replace(ground, values=torch.lerp(ground.values, water, share))


def coastal(random: np.random.Generator, ground: Ground) -> Ground:
    """With a shore, and often a beach."""
    return flooded(random, patched(random, ground) if random.random() < 0.4 else ground, in_part=True)


def flattened(random: np.random.Generator, ground: Ground) -> Ground:
    """Less or more varied ground. The real scenes are mostly towns, so low contrast alone must not mean haze."""
    values = ground.values.clamp_min(1e-3)
    mean = values.mean((1, 2), keepdim=True)
    # Darkened as it is flattened, since ground without shadows is no brighter for it.
    power = log_uniform(random, 0.45, 1.2)
    return replace(ground, values=(values / mean).pow_(power).mul_(mean * power**0.3).clamp_max_(1.2))
