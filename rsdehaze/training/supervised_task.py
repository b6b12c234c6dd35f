"""Supervised training of a network that turns a hazy picture into a clear one: the error of its result."""

import torch
from torch import Tensor

from rsdehaze.networks.picture import PictureNet
from rsdehaze.training.pictures import Pictures, other_bands_error, rgb_error
from rsdehaze.training.pictures import as_pictures as prepare

__all__ = ["loss", "prepare"]

# At a higher rate, a network that is also shown clear ground can learn to change nothing.
RECIPE = (3000, 8, 1e-3)


def loss(network: PictureNet, batch: Pictures) -> Tensor:
    given = batch.rgb()[0] if batch.radar is None else torch.cat([batch.rgb()[0], batch.radar], 1)
    return rgb_error(network(given), batch) + other_bands_error(network, batch)
