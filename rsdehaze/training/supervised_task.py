"""Supervised training of a network that turns a hazy picture into a clear one: the error of its result."""

from torch import Tensor

from rsdehaze.networks.picture import PictureNet
from rsdehaze.training.pictures import Pictures, other_bands_error, rgb_error
from rsdehaze.training.pictures import as_pictures as prepare

__all__ = ["loss", "prepare"]

RECIPE = (3000, 8, 3e-3)


def loss(network: PictureNet, batch: Pictures) -> Tensor:
    return rgb_error(network(batch.rgb()[0]), batch) + other_bands_error(network, batch)
