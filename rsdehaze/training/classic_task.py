"""What AOD-Net, DehazeNet and MSCNN are trained to minimise: the error of the restored picture.

The papers of the last two fit the transmission itself, which real pairs do not give.
"""

import torch
from torch import Tensor

from rsdehaze.networks.classic import ClassicNet, trimmed
from rsdehaze.training.examples import Batch
from rsdehaze.training.pictures import Pictures, as_pictures, root_error, spectrum

RECIPE = (2400, 24, 6e-3)
CROP_PX = 48


def prepare(batch: Batch) -> Pictures:
    return as_pictures(batch, CROP_PX)


def loss(network: ClassicNet, batch: Pictures) -> Tensor:
    hazy, target, weight = (trimmed(part, network.MARGIN) for part in (batch.hazy, batch.target, batch.weight))
    # In bfloat16, a transmission near 1 moves in steps as large as thin haze.
    with torch.autocast(hazy.device.type, enabled=False):
        restored = network.recover(hazy, network(batch.hazy[:, :3]), spectrum(hazy.device))
    return root_error(restored, target, weight)
