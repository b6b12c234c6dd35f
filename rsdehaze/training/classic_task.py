"""What AOD-Net, DehazeNet and MSCNN are trained to minimise: the error of the restored picture.

The papers of the last two fit the transmission itself, which real pairs do not give.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.networks.classic import ClassicNet, trimmed
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.slots import BLUE, CORRECTED, LEVEL_CODES, RED, RGB, SLOT_UM, black_and_span
from rsdehaze.ops.cells import Summary, pool
from rsdehaze.training.examples import Batch

RECIPE = (2400, 24, 6e-3)
CROP_PX = 48
ORDER = RGB + [slot for slot in range(CORRECTED) if slot not in RGB]
WAVELENGTHS_UM = SLOT_UM[ORDER].tolist()
# Every so many examples is one band shown as grey, as in a scene whose bands are not known.
GREY_EVERY = 8
# Ground alone seldom has this much more blue than half its red; under a clear sky it always has.
RAYLEIGH_EXCESS = 0.035


@dataclass(frozen=True)
class Prepared:
    """Pictures, with their bands in ORDER. `weight` is 0 where a pixel does not count."""

    hazy: Tensor
    target: Tensor
    weight: Tensor


def prepare(batch: Batch) -> Prepared:
    margin = (batch.hazy.shape[-1] - CROP_PX) // 2
    hazy, target, valid = (trimmed(part, margin)[:, ORDER] for part in (batch.hazy, batch.target, batch.valid))
    valid, target = valid & ~target.isnan(), target.nan_to_num()
    # Errors count in reflectance.
    weight = valid * black_and_span("sr", WAVELENGTHS_UM)[1]
    for index in range(len(hazy)):
        black, span = _black_and_span(batch, index)
        hazy[index], target[index] = (hazy[index] - black) / span, (target[index] - black) / span
        # The network is only ever shown whole pictures, so a band with a gap cannot be one of its inputs.
        whole = valid[index].flatten(1).all(1).nonzero().flatten().tolist()
        if not whole:
            weight[index] = 0
        elif whole[:3] != [0, 1, 2] or index % GREY_EVERY == GREY_EVERY - 1:
            band = whole[index // GREY_EVERY % min(3, len(whole))]
            for part in (hazy, target, weight):
                part[index] = part[index, band].clone()
            weight[index, 3:] = 0
    return Prepared(hazy, target, weight)


def _black_and_span(batch: Batch, index: int) -> tuple[Tensor, Tensor]:
    level = LEVEL_CODES[int(batch.level[index])]
    if level == "reflectance":
        excess = batch.target[index, BLUE] - 0.5 * batch.target[index, RED]
        level = "toa" if excess.median() > RAYLEIGH_EXCESS else "sr"
    black, span = black_and_span(level, WAVELENGTHS_UM)
    if level != "dn":
        return black, span
    scale, shift = as_reflectance(Summary.of(pool(batch.hazy[index], batch.valid[index])), torch.tensor(True))
    return (black - shift[ORDER]) / scale[ORDER], span / scale[ORDER]


def loss(network: ClassicNet, batch: Prepared) -> Tensor:
    hazy, target, weight = (trimmed(part, network.MARGIN) for part in (batch.hazy, batch.target, batch.weight))
    # In bfloat16, a transmission near 1 moves in steps as large as thin haze.
    with torch.autocast(hazy.device.type, enabled=False):
        spectrum = torch.eye(CORRECTED, device=hazy.device)[ORDER]
        restored = network.recover(hazy, network(batch.hazy[:, :3]), spectrum)
    squares = ((restored - target) * weight).square().sum((1, 2, 3)) / (weight > 0).sum((1, 2, 3)).clamp_min(1)
    # The root keeps the thickest haze from outweighing all the clear ground.
    return (squares + 1e-6).sqrt().mean()
