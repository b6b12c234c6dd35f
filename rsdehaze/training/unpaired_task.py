"""CycleGAN's training, in which a hazy picture is never compared with a clear one."""

from torch import Tensor, nn

from rsdehaze.networks.cyclegan import CycleGan
from rsdehaze.training.critic import Critic, unreported
from rsdehaze.training.pictures import Pictures
from rsdehaze.training.pictures import as_pictures as prepare

__all__ = ["Players", "loss", "prepare"]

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
