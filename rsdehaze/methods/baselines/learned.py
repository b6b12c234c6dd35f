"""The networks that turn a hazy picture into a clear one, as methods. Their layers are in rsdehaze.networks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from rsdehaze.errors import OptionError
from rsdehaze.methods.base import CPU, Patch, Restorer, Survey, parameter
from rsdehaze.methods.baselines.groups import Group, GroupedNetwork, floored
from rsdehaze.methods.patchwork import Patchwork
from rsdehaze.networks.diffusion import SAMPLING_STEPS
from rsdehaze.networks.picture import PictureNet
from rsdehaze.networks.radar import radar_planes
from rsdehaze.networks.weights import Weights
from rsdehaze.ops.cells import CELL
from rsdehaze.ops.encode import fields_to
from rsdehaze.ops.filters import fill_all
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Shape, Window, round_up

# The pictures of the usual benchmarks fit in the first, and so get the result that the authors' code gives.
WHOLE_PX, PATCH_PX = 640, 256
MIN_PATCH_PX = 32
GPU_BATCH_PIXELS = 2**20
# Room for a row of four-band patches across a Sentinel-2 tile, and for those beside the tiles in hand.
KEPT_BYTES = 72 * 2**20


@dataclass(frozen=True)
class PictureMethod(GroupedNetwork):
    """A `PictureNet`, run on cross-faded patches."""

    radiometric: ClassVar[bool] = False

    patch: int = parameter(0, f"side of a patch; 0 for up to {PATCH_PX}, or a whole scene of {WHOLE_PX}", 0, 4096)
    overlap: int = parameter(32, "width of the cross-fade, in pixels; at most half a patch", 0, 2048)

    @property
    def max_halo(self) -> int:
        return round_up(self.patch or WHOLE_PX, CELL)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        if 0 < self.patch < MIN_PATCH_PX:
            raise OptionError(f"{self.name}'s patch must be 0, or at least {MIN_PATCH_PX}")
        super().check(header, bands, options)

    def prepare(self, survey: Survey) -> Restorer:
        return self.restorer(survey, *self.fit(survey))

    def restorer(self, survey: Survey, weights: Weights, groups: list[Group], facts: dict[str, object]) -> Restorer:
        """`prepare`, for weights and groups that are already chosen."""
        shape, spectral = survey.header.shape, survey.patches[0].spectral
        patchwork = Patchwork.of(shape, self._patch_size(shape), self.overlap, spectral, KEPT_BYTES)
        change = partial(self._changes, weights, groups, survey.radiometry.level == "display")
        return Restorer(partial(_restore, patchwork, change), patchwork.halo, facts=facts | patchwork.facts)

    def _patch_size(self, shape: Shape) -> Shape:
        if self.patch:
            return self.patch, self.patch
        if max(shape) <= WHOLE_PX:
            return shape
        # The smallest patches of which as many cover the scene, so that the last does not repeat its neighbour.
        overlap = min(self.overlap, PATCH_PX // 2)
        counts = [max(1, math.ceil((length - overlap) / (PATCH_PX - overlap))) for length in shape]
        rows, columns = (
            round_up(math.ceil((n - overlap) / count) + overlap, CELL) for n, count in zip(shape, counts, strict=True)
        )
        return rows, columns

    def apply(self, network: PictureNet, pictures: Tensor, windows: Sequence[Window]) -> Tensor:
        """The network's result for pictures that lie at `windows` in the scene."""
        return network(pictures)

    def _changes(self, weights: Weights, groups: list[Group], is_picture: bool, patches: Sequence[Patch]) -> Tensor:
        images = torch.stack([patch.image() for patch in patches])
        changes, network = torch.zeros_like(images), weights.network(images.device)
        assert isinstance(network, PictureNet)
        if images.is_cpu and not any(patch.weight().any() for patch in patches):
            return changes
        planes = [radar_planes(patch.radar) for patch in patches if patch.radar is not None]
        radar = [torch.stack(planes)] if planes else []
        for group in (fields_to(group, images.device) for group in groups):
            hazy = images[:, group.bands]
            pictures = (hazy - group.black) / group.span
            for picture, patch in zip(pictures, patches, strict=True):
                if patch.valid is not None:
                    picture[:3] = fill_all(picture[:3], patch.weight()[group.bands[:3]], group.typical[:3])
            given = pictures[:, :3].clamp(0, 1)
            result = self.apply(network, torch.cat([given, *radar], 1), [patch.window for patch in patches]).clamp(0, 1)
            # As a change, so that ground brighter than white keeps its texture.
            change = result - given
            if len(group.bands) > 3:
                others = network.follow(pictures[:, 3:], given, result, group.spectrum[3:])
                change = torch.cat([change, others - pictures[:, 3:]], 1)
            change = change * group.span
            # A filled pixel's change is never used, since the pixel stays invalid.
            change = change if is_picture else floored(hazy + change, hazy) - hazy
            for band, plane in group.planes(change):
                changes[:, band] = plane
        return changes


def _restore(patchwork: Patchwork, change: partial[Tensor], tile: Patch) -> Tensor:
    batch = None if tile.values.is_cpu else max(1, GPU_BATCH_PIXELS // math.prod(patchwork.size))
    return patchwork.restore(change, tile, batch)


@dataclass(frozen=True)
class LfdNet(PictureMethod):
    """LFD-Net, a light network with channel and pixel attention.

    Jin, Chen, Tian and Hu (2023):  J = K I - K + 1.
    """

    takes: ClassVar[tuple[str, ...]] = ("weights", "radar")
    architecture: ClassVar[str] = "lfdnet"

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        super().check(header, bands, options)
        weights = Weights.open(self.architecture, options.weights)
        wanted, given = weights.network(CPU).radar_bands, len(options.radar.bands) if options.radar else 0
        if given and not wanted:
            raise OptionError(f"{weights.name} was trained without radar; leave out --radar, or train --with-radar")
        if given != wanted:
            raise OptionError(f"{weights.name} needs --radar with {wanted} bands, but was given {given or 'none'}")


@dataclass(frozen=True)
class FfaNet(PictureMethod):
    """FFA-Net, a residual network with channel and pixel attention in every block.

    Qin, Wang, Bai, Xie and Jia (2020):  J = I + F(I).
    """

    architecture: ClassVar[str] = "ffanet"


@dataclass(frozen=True)
class DehazeFormer(PictureMethod):
    """DehazeFormer, a transformer with shifted windows.

    Song, He, Qian and Du (2023):  J = K I - B + I.
    """

    architecture: ClassVar[str] = "dehazeformer"


@dataclass(frozen=True)
class SpaGan(PictureMethod):
    """SpA-GAN, a generator with spatial attention, trained against a discriminator.

    Pan (2020):  J = G(I).
    """

    architecture: ClassVar[str] = "spagan"


@dataclass(frozen=True)
class CycleGan(PictureMethod):
    """CycleGAN, a generator that learns from hazy and clear scenes that are not pairs.

    Zhu, Park, Isola and Efros (2017):  J = G(I),  where a second generator F must give F(G(I)) = I.
    """

    architecture: ClassVar[str] = "cyclegan"


@dataclass(frozen=True)
class Diffusion(PictureMethod):
    """A small diffusion model, which draws a clear picture from noise, given the hazy one.

    Each step estimates J from  x = sqrt(a) J + sqrt(1 - a) noise  and from I, and moves on to a larger a (DDIM).
    The noise belongs to places in the scene, so that overlapping patches start from the same.
    """

    architecture: ClassVar[str] = "diffusion"

    steps: int = parameter(SAMPLING_STEPS, "steps of sampling; the time grows with them", 1, 100)
    seed: int = parameter(0, "seed of the noise", 0, 2**31)

    def apply(self, network: PictureNet, pictures: Tensor, windows: Sequence[Window]) -> Tensor:
        return network(pictures, windows, self.seed, self.steps)
