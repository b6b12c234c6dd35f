"""AOD-Net, DehazeNet and MSCNN as methods. Their layers are in rsdehaze.networks."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from rsdehaze.errors import OptionError
from rsdehaze.methods.base import Patch, Restorer, Survey, parameter
from rsdehaze.methods.baselines.groups import Group, GroupedNetwork, floored
from rsdehaze.methods.baselines.learned import PictureMethod
from rsdehaze.networks.classic import ClassicNet
from rsdehaze.networks.weights import Weights
from rsdehaze.ops import filters
from rsdehaze.ops.encode import fields_to
from rsdehaze.ops.filters import fill_nearby
from tiling.grid import Window, round_up, split

# A network's features for a block of this side stay in a CPU's cache; a GPU wants far more at once.
CPU_BLOCK_PX, GPU_BLOCK_PX = 192, 1024
GUIDED_EPSILON = 1e-3


@dataclass(frozen=True)
class _Classic(GroupedNetwork):
    radius: int = parameter(0, "radius of a guided filter on the estimate, in pixels; 0 for none", 0, 200)

    def prepare(self, survey: Survey) -> Restorer:
        weights, groups, facts = self.fit(survey)
        if weights.description.get("published"):
            if self.radius:
                raise OptionError("--param radius does not apply to the authors' checkpoints")
            return PictureMethod().restorer(survey, weights, groups, facts)
        # The margin counts twice: a filled pixel within it depends on pixels as far again.
        halo = 2 * (_network(weights, torch.device("cpu")).MARGIN + 1 + self.radius)
        return Restorer(partial(self._restore, weights, groups), halo, facts=facts)

    def _restore(self, weights: Weights, groups: list[Group], patch: Patch) -> Tensor:
        image, weight = patch.image(), patch.weight().expand(len(patch.spectral), -1, -1)
        network = _network(weights, image.device)
        for group in (fields_to(group, image.device) for group in groups):
            seen = group.bands[:3]
            rgb = (image[seen] - group.black[:3]).div_(group.span[:3])
            if patch.valid is not None:
                rgb = fill_nearby(rgb, weight[seen], network.MARGIN + 1, group.typical[:3])
            field = _estimate(network, rgb)
            if self.radius:
                known = weight[seen].amax(0, keepdim=True)
                field = filters.guided(rgb.mean(0, keepdim=True), field, known, self.radius, GUIDED_EPSILON)
            for block in _blocks(patch.window.shape, image.device):
                _recover(network, group, field[:, *block.slices], image[:, *block.slices])
        return image


@dataclass(frozen=True)
class AodNet(_Classic):
    """AOD-Net, a five-layer network that folds transmission and airlight into one term.

    Li, Peng, Wang, Xu and Feng (2017):  J = K I - K + 1.  Bands beyond red, green and blue take t = 1 / mean(K)
    through a learnt spectral law.
    """

    architecture: ClassVar[str] = "aodnet"

    @property
    def max_halo(self) -> int:
        return PictureMethod().max_halo  # for the authors' checkpoints


@dataclass(frozen=True)
class DehazeNet(_Classic):
    """DehazeNet, a network that regresses transmission from small patches.

    Cai, Xu, Jia, Qing and Tao (2016):  J = (I - A) / t + A,  with t refined by a guided filter. Each band has a
    learnt airlight and exponent of t.
    """

    architecture: ClassVar[str] = "dehazenet"

    radius: int = parameter(30, "radius of the guided filter on the transmission, in pixels; 0 for none", 0, 200)


@dataclass(frozen=True)
class Mscnn(_Classic):
    """MSCNN, a coarse and a fine network that estimate transmission.

    Ren, Liu, Zhang, Pan, Cao and Yang (2016):  J = (I - A) / t + A.  Each band has a learnt airlight and exponent
    of t.
    """

    architecture: ClassVar[str] = "mscnn"


def _network(weights: Weights, device: torch.device) -> ClassicNet:
    network = weights.network(device)
    assert isinstance(network, ClassicNet)
    return network


def _blocks(shape: tuple[int, int], device: torch.device) -> list[Window]:
    """Of about equal and even size, so that few shapes of convolution are compiled and none is a sliver."""
    most = CPU_BLOCK_PX if device.type == "cpu" else GPU_BLOCK_PX
    rows, columns = (round_up(-(-length // -(-length // most)), 2) for length in shape)
    return list(split(Window.whole(shape), (rows, columns)))


def _estimate(network: ClassicNet, rgb: Tensor) -> Tensor:
    (rows, columns), margin = rgb.shape[-2:], network.MARGIN
    padded = pad(rgb[None], (margin, margin + columns % 2, margin, margin + rows % 2), mode="replicate")
    shape, field = (round_up(rows, 2), round_up(columns, 2)), None
    for block in _blocks(shape, rgb.device):
        part = network(padded[..., block.top : block.bottom + 2 * margin, block.left : block.right + 2 * margin])[0]
        field = part.new_empty((len(part), *shape)) if field is None else field
        field[:, *block.slices] = part
    assert field is not None
    return field[:, :rows, :columns]


def _recover(network: ClassicNet, group: Group, field: Tensor, image: Tensor) -> None:
    """Restore the group's bands of `image` in place."""
    hazy = image[group.bands]
    picture = network.recover(((hazy - group.black) / group.span)[None], field[None], group.spectrum)[0]
    for band, plane in group.planes(floored(picture * group.span + group.black, hazy)):
        image[band] = plane
