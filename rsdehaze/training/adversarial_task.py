"""SpA-GAN's training: the error of its result, a critic's verdict on it, and a map that shows where the haze is."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rsdehaze.networks.spagan import SpaGan
from rsdehaze.training.critic import Critic, unreported
from rsdehaze.training.pictures import Pictures, other_bands_error, rgb_error
from rsdehaze.training.pictures import as_pictures as prepare

__all__ = ["Players", "loss", "prepare"]

RECIPE = (3000, 8, 1.5e-3)
# Beside the error, as in the paper.
CRITIC_WEIGHT = MAP_WEIGHT = 0.01
HAZY_FROM = 0.02


class Players(nn.Module):
    def __init__(self, network: SpaGan) -> None:
        super().__init__()
        self.network, self.critics = network, Critic(6)


def loss(players: Players, batch: Pictures) -> Tensor:
    hazy, target, known = batch.rgb()
    result, attention = players.network.with_map(hazy)
    real, fake = (torch.cat([hazy, picture], 1) * known for picture in (target, result))
    fooled = softplus(-players.critics.judge(fake)).mean()
    caught = softplus(-players.critics(real)).mean() + softplus(players.critics(fake)).mean()
    is_hazy = ((hazy - target).mean(1, keepdim=True) > HAZY_FROM).float()
    mapped = ((attention - is_hazy).square() * known).mean()
    errors = rgb_error(result, batch) + other_bands_error(players.network, batch)
    return errors + MAP_WEIGHT * mapped + CRITIC_WEIGHT * fooled + unreported(caught)
