"""Sand, which physnet can take for cloud or for haze, and the rules that spare it. All work on cells."""

from torch import Tensor

from rsdehaze.networks.slots import BLUE, RED
from rsdehaze.ops.filters import smooth, smoothstep

# Sand is this bright in the red, and this many times as bright there as in the blue, which cloud is not.
SAND_RED, SAND_REDNESS = (0.2, 0.26), (1.08, 1.22)
# What that colour takes from the log odds of cloud.
SAND_ODDS = 4
# From this chance of cloud, sand is pale enough for its rim to pass for haze.
DUNE_CHANCE = (0.02, 0.1)
# In a desert this share of the ground nearby is sand that is brighter in the red than stubble is.
DESERT_SHARE, DESERT_RADIUS_CELLS, DESERT_RED = (0.03, 0.08), 8, (0.245, 0.28)
# Its dust and glare make even the darkest blue this light.
DESERT_DARKEST = (0.085, 0.11)
# The log odds of haze that are needed there.
DESERT_ODDS = (2.5, 4.5)


def sand_in(means: Tensor) -> Tensor:
    """1 in the cells that have its colour, from the mean reflectance in each slot."""
    blue, red = means[BLUE, None], means[RED, None]
    return smoothstep(red, *SAND_RED) * smoothstep(red / blue.clamp_min(1e-3), *SAND_REDNESS) * (blue > 0)


def on_dunes(sand: Tensor, cloud_odds: Tensor, weight: Tensor) -> Tensor:
    """1 on and beside the sand that the network took for cloud."""
    return smoothstep(smooth(sand * cloud_odds.sigmoid(), weight, 1), *DUNE_CHANCE)


def desert_doubt(sand: Tensor, red: Tensor, haze_odds: Tensor, darkest: Tensor, weight: Tensor) -> Tensor:
    """1 where haze may be only a desert's own air. At the top of the atmosphere the two look alike."""
    sand = sand * smoothstep(red, *DESERT_RED)
    desert = smoothstep(smooth(sand, weight, DESERT_RADIUS_CELLS), *DESERT_SHARE) * smoothstep(darkest, *DESERT_DARKEST)
    return desert * (1 - smoothstep(haze_odds, *DESERT_ODDS))
