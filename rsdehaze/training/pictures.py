"""Training examples as pictures, for the networks that see three bands, and the errors that those minimise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.networks.classic import trimmed
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.picture import PictureNet
from rsdehaze.networks.slots import BLUE, CORRECTED, LEVEL_CODES, RED, RGB, SLOT_UM, black_and_span
from rsdehaze.ops.cells import Summary, pool
from rsdehaze.training.examples import Batch

ORDER = RGB + [slot for slot in range(CORRECTED) if slot not in RGB]
WAVELENGTHS_UM = SLOT_UM[ORDER].tolist()
# Every so many examples is one band shown as grey, as in a scene whose bands are not known.
GREY_EVERY = 8
# Ground alone seldom has this much more blue than half its red; under a clear sky it always has.
RAYLEIGH_EXCESS = 0.035


@dataclass(frozen=True)
class Pictures:
    """Pictures, with their bands in ORDER. `weight` is 0 where a pixel does not count."""

    hazy: Tensor
    target: Tensor
    weight: Tensor
    radar: Tensor | None = None

    def rgb(self) -> tuple[Tensor, Tensor, Tensor]:
        """What a `PictureNet` is shown, what it should return, and one plane that is 1 where they count."""
        known = (self.weight[:, :3] > 0).all(1, keepdim=True)
        return self.hazy[:, :3].clamp(0, 1), self.target[:, :3].clamp(0, 1), known.float()


def as_pictures(batch: Batch, size: int | None = None) -> Pictures:
    """The examples as the methods show them to a network; only their middle, if a `size` is given."""
    margin = (batch.hazy.shape[-1] - size) // 2 if size else 0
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
    return Pictures(hazy, target, weight, None if batch.radar is None else trimmed(batch.radar, margin))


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


def spectrum(device: torch.device) -> Tensor:
    """The (band, reference band) weights of the bands in ORDER."""
    return torch.eye(CORRECTED, device=device)[ORDER]


def root_error(result: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The mean of each example's root-mean-square error."""
    squares = ((result - target) * weight).square().sum((1, 2, 3)) / (weight > 0).sum((1, 2, 3)).clamp_min(1)
    # The root keeps the thickest haze from outweighing all the clear ground.
    return (squares + 1e-6).sqrt().mean()


def rgb_error(result: Tensor, batch: Pictures) -> Tensor:
    _, target, known = batch.rgb()
    return root_error(result, target, known.expand_as(target))


def other_bands_error(network: PictureNet, batch: Pictures) -> Tensor:
    """The error beyond red, green and blue if those are restored perfectly. It trains only the spectral law."""
    hazy, target, known = batch.rgb()
    restored = network.follow(batch.hazy[:, 3:], hazy, target, spectrum(hazy.device)[3:])
    return root_error(restored, batch.target[:, 3:], batch.weight[:, 3:] * known)
