"""CycleGAN's training, in which a hazy picture is never compared with a clear one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rsdehaze.errors import SourceError
from rsdehaze.networks.cyclegan import CycleGan
from rsdehaze.networks.slots import LEVEL_CODES
from rsdehaze.simulation.atmosphere import Hazed
from rsdehaze.training.critic import Critic, unreported
from rsdehaze.training.examples import Example
from rsdehaze.training.ground import Ground, crop
from rsdehaze.training.pictures import Pictures
from rsdehaze.training.pictures import as_pictures as prepare

__all__ = ["Players", "Unpaired", "loss", "prepare"]

RECIPE = (3000, 8, 1e-3)
# Beside the error of a round trip.
CRITIC_WEIGHT, IDENTITY_WEIGHT = 0.5, 0.1
REAL_LABEL = 0.9
# The generators chase the critics, and with the usual momentum would overshoot.
MOMENTUM = 0.5


class Players(nn.Module):
    def __init__(self, network: CycleGan) -> None:
        super().__init__()
        self.network, self.back = network, CycleGan(**network.sizes_in(network.state_dict()), start=-0.3)
        self.critics = nn.ModuleList([Critic(3), Critic(3)])


def loss(players: Players, batch: Pictures) -> Tensor:
    hazy, clear, known = batch.rgb()
    ways = (players.network, players.back, hazy, clear), (players.back, players.network, clear, hazy)
    # Clear ground is to be left alone.
    total = IDENTITY_WEIGHT * ((players.network(clear) - clear).abs() * known).mean()
    for (there, back, source, real), critic in zip(ways, players.critics, strict=True):
        assert isinstance(critic, Critic)
        fake = there(source)
        returned = ((back(fake) - source).abs() * known).mean()
        fooled = (critic.judge(fake * known) - REAL_LABEL).square().mean()
        caught = (critic(real * known) - REAL_LABEL).square().mean() + critic(fake * known).square().mean()
        total = total + returned + CRITIC_WEIGHT * fooled + unreported(caught)
    return total


class Unpaired:
    """Draws a crop of a hazy scene, and as its target a crop of any clear scene at the same level."""

    def __init__(self, hazy: Sequence[Ground], clear: Sequence[Ground]) -> None:
        self._hazy = hazy
        self._clear = {level: [one for one in clear if one.level == level] for level in {one.level for one in hazy}}
        for level, found in self._clear.items():
            if not found:
                raise SourceError(f"some hazy scenes are at the level {LEVEL_CODES[level]}, but no clear one is")

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        return [self._example(random, size) for _ in range(2)], False

    def _example(self, random: np.random.Generator, size: int) -> Example:
        (hazy,) = crop(random, [self._hazy[int(random.integers(len(self._hazy)))]], size)
        alike = self._clear[hazy.level]
        (clear,) = crop(random, [alike[random.integers(len(alike))]], size)
        slots, unknown = sorted(hazy.slots & clear.slots), torch.full((size, size), torch.nan)
        hazed = Hazed(hazy.values[slots], clear.values[slots], unknown, unknown)
        return Example(hazed, hazy.valid & clear.valid, slots, hazy.level)
