"""AOD-Net, DehazeNet and MSCNN as methods. Their layers are in rsdehaze.networks."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.haze import MIN_KEPT
from rsdehaze.networks import slots
from rsdehaze.networks.classic import ClassicNet
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.slots import RGB, black_and_span
from rsdehaze.networks.weights import Weights
from rsdehaze.ops import filters
from rsdehaze.ops.cells import Summary
from rsdehaze.ops.filters import fill_nearby
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Window, round_up, split

# A network's features for a block of this side stay in a CPU's cache; a GPU wants far more at once.
CPU_BLOCK_PX, GPU_BLOCK_PX = 192, 1024
GUIDED_EPSILON = 1e-3


@dataclass(frozen=True)
class _Group:
    """Spectral bands restored together: the network sees the first three, which may be one band thrice."""

    bands: list[int]
    spectrum: Tensor
    """(band, reference band) weights."""
    black: Tensor
    span: Tensor
    typical: Tensor

    def to(self, device: torch.device) -> _Group:
        return replace(self, **{name: value.to(device) for name, value in vars(self).items() if name != "bands"})


@dataclass(frozen=True)
class _Classic(Method):
    takes: ClassVar[tuple[str, ...]] = ("weights",)
    architecture: ClassVar[str]

    groups: str = parameter(
        "auto",
        "auto: red, green and blue together, if known, and the others follow; bands: each band alone, as grey",
        choices=("auto", "bands"),
    )
    radius: int = parameter(0, "radius of a guided filter on the estimate, in pixels; 0 for none", 0, 200)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        Weights.open(self.architecture, options.weights)

    def weights_identity(self, bands: BandSet, options: MethodOptions) -> str:
        return Weights.open(self.architecture, options.weights).identity

    def prepare(self, survey: Survey) -> Restorer:
        weights = Weights.open(self.architecture, survey.options.weights)
        groups = _choose_groups(survey, together=self.groups == "auto")
        names = [survey.radiometry.bands.bands[index].name for index in survey.patches[0].spectral]
        facts = {"weights": weights.identity, "network_inputs": [[names[b] for b in g.bands[:3]] for g in groups]}
        # The margin counts twice: a filled pixel within it depends on pixels as far again.
        halo = 2 * (_network(weights, torch.device("cpu")).MARGIN + 1 + self.radius)
        return Restorer(partial(self._restore, weights, groups), halo, facts=facts)

    def _restore(self, weights: Weights, groups: list[_Group], patch: Patch) -> Tensor:
        image, weight = patch.image(), patch.weight().expand(len(patch.spectral), -1, -1)
        network = _network(weights, image.device)
        for group in (group.to(image.device) for group in groups):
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


def _choose_groups(survey: Survey, together: bool) -> list[_Group]:
    level, wavelengths, summary = survey.radiometry.level, survey.wavelengths_um, Summary.of(survey.cells())
    count = len(summary.typical)
    visible = [band for slot in RGB if (band := survey.radiometry.bands.position(*slots.SLOTS[slot][1:])) is not None]
    if together and wavelengths and len(visible) == 3:
        members = [visible + [band for band in range(count) if band not in visible]]
    else:
        members = [[band] * 3 for band in range(count)]
    # Without its wavelength a band has no known black, so it is treated as an uncalibrated green one.
    relative = level == "dn" or (not wavelengths and level != "display")
    wavelengths = wavelengths or [float(slots.SLOT_UM[slots.GREEN])] * count
    spectrum = slots.interpolation(range(slots.CORRECTED), wavelengths)
    scale, shift = as_reflectance(summary, torch.tensor(relative), spectrum)
    black, span = black_and_span("sr" if relative else level, wavelengths)
    black, span = (black - shift) / scale, span / scale
    parts = (spectrum[:, : slots.CORRECTED], black, span, (summary.typical - black) / span)
    return [_Group(bands, *(part[bands] for part in parts)) for bands in members]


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


def _recover(network: ClassicNet, group: _Group, field: Tensor, image: Tensor) -> None:
    """Restore the group's bands of `image` in place."""
    hazy = image[group.bands]
    picture = network.recover(((hazy - group.black) / group.span)[None], field[None], group.spectrum)[0]
    clear = torch.maximum(picture * group.span + group.black, torch.minimum(hazy, MIN_KEPT * hazy))
    if group.bands[0] == group.bands[1]:
        image[group.bands[0]] = clear.mean(0)
    else:
        for band, plane in zip(group.bands, clear, strict=True):
            image[band] = plane
