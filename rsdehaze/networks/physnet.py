"""A U-Net on the coarse grid that predicts the terms of the haze equation, never pixels.

For each reference band it gives a contrast gain g = 1 / t, a brightness gain m and an offset o:

    J = I + (g - 1) (I - I_near) + m I_near - o,  that is  I = J t + L  with  L = t ((g - 1 - m) I_near + o)

where I_near is the band's local mean, standing for the neighbouring ground whose light the haze scatters in.
g, m and o vary smoothly with wavelength, so they can be interpolated to any band, even across the red edge.

Given a clear reference from other dates, it also reads how each cell differs from that, and moves o by a share of
the difference that is left, averaged over the ground that it judges unchanged. No pixel of the reference is copied.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.slots import (
    BLUE,
    CIRRUS,
    COASTAL,
    CORRECTED,
    GREEN,
    LEVEL_CODES,
    NIR,
    RED,
    SLOTS,
    SWIR16,
    SWIR22,
    TYPICAL_DARKEST,
    TYPICAL_SPREAD,
)
from rsdehaze.ops.cells import Cells, Summary
from rsdehaze.ops.filters import box_sum, smooth, tent
from tiling.grid import round_up

WIDTHS = (48, 24, 48, 72)
"""Channels of the stem, and on grids of 1, 2 and 4 cells."""
ALIGN_CELLS = 4
REACH_CELLS, GUIDED_REACH_CELLS = 23, 35
STRIP_CELLS = 2**14
NEAR_RADIUS_CELLS = 5
# Errors in a picture's values are about this many times those in reflectance.
PICTURE_UNIT = 3.0
MAX_DEPTH = 2.0
"""Contrast is amplified at most e^2 times; beyond that there is only noise to bring out."""

# Ground moves these weighted differences little, and haze moves them a lot: (band, other band, weight, gain).
CONTRASTS = (
    (BLUE, GREEN, 0.75, 30),
    (BLUE, RED, 0.5, 20),
    (GREEN, RED, 0.8, 20),
    (RED, NIR, 0.6, 6),
    (RED, SWIR22, 0.55, 12),
    (SWIR22, SWIR16, 0.7, 12),
)
# The coastal and cirrus bands often have larger pixels, whose texture tells only how they were resampled.
SHARP = slice(BLUE, SWIR22 + 1)
FEATURES = 3 * len(SLOTS) + 3 * (SHARP.stop - SHARP.start) + 3 * len(CONTRASTS) + 4
# Texture is compared between dates in these bands, since haze dims the first far more than the second.
TEXTURE_SLOTS = (RED, NIR)
GUIDE_FEATURES = 3 * CORRECTED + 6 * len(TEXTURE_SLOTS) + 3
# The difference from the reference is averaged under tents of these radii, in cells.
PULL_RADII = (0, 1, 3)


class Conv(nn.Module):
    """A convolution whose weights are kept as a matrix, the form that the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1, gain: float = 1) -> None:
        super().__init__()
        self.size, self.stride = size, stride
        self.weight = nn.Parameter(torch.randn(outputs, size * size * inputs) * gain / (size * inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        if self.size == 1:  # a plain matrix product is quicker, and takes planes or channels last without a copy
            cells = x.flatten(2).mT.flatten(0, 1)
            return functional.linear(cells, self.weight, self.bias).view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)
        weight = self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)
        return functional.conv2d(x, weight, self.bias, self.stride, (self.size - 1) // 2)


class Residual(nn.Module):
    def __init__(self, width: int, hidden: int, size: int = 3) -> None:
        super().__init__()
        self.look, self.mix = Conv(width, hidden, size), Conv(hidden, width, gain=0.3)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(self.look(x).relu_()).add_(x)


@dataclass(frozen=True)
class Guidance:
    """A clear reference: (example, plane, cell row, cell column), in the units of the scene's cells."""

    mean: Tensor
    """For each corrected slot."""
    known: Tensor
    """For each corrected slot, 1 where there is a reference and 0 elsewhere."""
    moments: Tensor
    """See `texture_moments`."""
    quality: Tensor
    """From 0 to 1: how clear the dates behind the reference were."""
    days: Tensor
    """How far they lie from the scene's date."""


def texture_moments(own: Tensor, reference: Tensor) -> Tensor:
    """From two (..., TEXTURE_SLOTS, 16, row, column) textures: each one's variance, then their covariance."""
    return torch.cat([(own * own).mean(-3), (reference * reference).mean(-3), (own * reference).mean(-3)], -3)


@dataclass(frozen=True)
class Prediction:
    """(example, slot, cell row, cell column), in the units of the network's input."""

    depth: Tensor
    brightening: Tensor
    offset: Tensor
    haze_logit: Tensor
    cloud_logit: Tensor
    shadow_logit: Tensor
    log_spread: Tensor


class PhysNet(nn.Module):
    """Later layers, inputs and outputs stand after those of weights format 1, which so is a corner of this network."""

    def __init__(self) -> None:
        super().__init__()
        stem, fine, middle, coarse = WIDTHS
        self.context = nn.Sequential(
            Conv(2 * FEATURES + len(LEVEL_CODES), 128),
            Residual(128, 192, 1),
            nn.ReLU(),
            Conv(128, stem + middle + coarse),
        )
        self.stem = Conv(FEATURES + SHARP.stop - SHARP.start, stem)
        self.fine_in = Conv(stem, fine)
        self.to_middle, self.middle_in = Conv(stem + fine, middle), Residual(middle, 24)
        self.to_coarse = Conv(middle, coarse, 2, 2)
        sizes = (1, 3, 1, 3, 1, 1)
        self.coarse = nn.Sequential(*(Residual(coarse, 128 if size == 1 else 48, size) for size in sizes))
        self.from_coarse, self.middle_out = Conv(coarse, middle), Residual(middle, 24)
        self.from_middle, self.fine_out = Conv(middle, fine), Residual(fine, 24)
        self.head = Conv(fine, 3 * CORRECTED + 4, gain=0.05)
        self.guide_in = nn.Sequential(Conv(GUIDE_FEATURES, stem), nn.ReLU(), Conv(stem, stem, gain=0.3))
        self.guide_head = Conv(fine, 1 + len(PULL_RADII) + CORRECTED, gain=0.05)

    def forward(self, cells: Cells, summary: Summary, level: Tensor, guide: Guidance | None = None) -> Prediction:
        """`cells` and `summary` have one band per slot, in the units that `as_reflectance` gives.

        The terms are scaled by the chance of haze.
        """
        rows, columns = cells.mean.shape[-2:]
        present = (summary.typical != 0).float()
        scene = [
            _features(summary.darkest, summary.typical, summary.contrast, present),
            _features(summary.dark, summary.bright, summary.contrast, present),
            [(level[:, None] == torch.arange(len(LEVEL_CODES), device=level.device))[..., None, None] * 3.0],
        ]
        context = self.context(torch.cat([plane for planes in scene for plane in planes], 1))
        to_stem, to_middle, to_coarse = context.split([WIDTHS[0], *WIDTHS[2:]], 1)
        fine, middle = self._encode(cells, to_stem, guide)
        middle = self.middle_in(middle.add_(to_middle))
        coarse = self.coarse(self.to_coarse(middle) + to_coarse)
        middle = self.middle_out(_doubled(self.from_coarse(coarse)).add_(middle))
        heads = [self.head, self.guide_head] if guide else [self.head]
        raw, *pull = (part[..., :rows, :columns] for part in self._decode(self.from_middle(middle), fine, heads))
        depth, brightening, offset, haze, cloud, spread, shadow = raw.split([CORRECTED] * 3 + [1] * 4, 1)
        gate = haze.sigmoid()
        depth = (depth - 1.5).sigmoid() * (MAX_DEPTH * gate)
        brightening, offset = brightening * (0.3 * gate), offset * (0.1 * gate)
        if guide:
            own = cells.select(slice(CORRECTED))
            gain, bias = gain_and_offset(own, depth, brightening, offset)
            known = guide.known * (own.weight > 0)
            offset = offset - gate * _pull(guide.mean - gain * own.mean - bias, known, pull[0])
        return Prediction(depth, brightening, offset, haze, cloud - 3, shadow - 3, spread - 4.5)

    def _encode(self, cells: Cells, context: Tensor, guide: Guidance | None) -> tuple[Tensor, Tensor]:
        """The features of each cell, and of each 2 x 2 cells."""
        planes = [*cells.parts(), _guide_features(cells, guide)] if guide else cells.parts()
        narrowed, pooled = [], []
        for parts in zip(*(part.split(_strip_rows(part), -2) for part in planes), strict=True):
            rows, columns = parts[0].shape[-2:]
            padded = [functional.pad(part, (0, -columns % ALIGN_CELLS, 0, -rows % ALIGN_CELLS)) for part in parts]
            minimum, mean, deviation, weight, roughness, *guided = padded
            present = (weight > 0).float()
            roughness = (roughness[:, SHARP] + 0.001).log_().add_(4.5).mul_(present[:, SHARP])
            stem = self.stem(torch.cat([*_features(minimum, mean, deviation, present), roughness], 1)).add_(context)
            if guided:  # the last feature is 1 where there is a reference, so that other cells are as if alone
                stem = stem.addcmul_(self.guide_in(guided[0]), guided[0][:, -1:])
            stem = stem.relu_()
            narrowed.append(fine := self.fine_in(stem))
            halves = [functional.avg_pool2d(stem, 2), functional.max_pool2d(fine, 2)]
            pooled.append(self.to_middle(torch.cat(halves, 1)))
        return torch.cat(narrowed, -2), torch.cat(pooled, -2)

    def _decode(self, middle: Tensor, fine: Tensor, heads: list[Conv]) -> list[Tensor]:
        """Each head's outputs, as planes."""
        height = _strip_rows(fine)
        raws = [fine.new_empty((len(fine), len(head.bias), *fine.shape[-2:]), dtype=torch.float32) for head in heads]
        for top in range(0, fine.shape[-2], height):
            start, stop = max(0, top - 2), top + height + 2  # one row of `middle` more on each side
            strip = self.fine_out(_doubled(middle[..., start // 2 : stop // 2, :]).add_(fine[..., start:stop, :]))
            with torch.autocast(fine.device.type if fine.is_cuda else "cpu", enabled=False):
                for raw, head in zip(raws, heads, strict=True):
                    raw[..., top : top + height, :] = head(strip[..., top - start :, :][..., :height, :].float())
        return raws


def _pull(difference: Tensor, known: Tensor, raw: Tensor) -> Tensor:
    """How far to move each cell towards the reference, given the `difference` that the estimate alone leaves."""
    unchanged, by_radius, by_band = raw.split([1, len(PULL_RADII), CORRECTED], 1)
    trust = unchanged.sigmoid() * known.amax(1, keepdim=True)
    trusted = torch.cat([difference * known * trust, trust], 1)
    pull = torch.zeros_like(difference)
    for radius, share in zip(PULL_RADII, by_radius.softmax(1).split(1, 1), strict=True):
        total = tent(trusted, radius)
        # Where next to nothing is trusted, the pull fades to none.
        pull = pull + total[:, :-1] * (share / (total[:, -1:] + 0.01))
    return pull * by_band.sigmoid()


def _guide_features(cells: Cells, guide: Guidance) -> Tensor:
    known = guide.known * (cells.weight[:, :CORRECTED] > 0)
    own, other = (mean.clamp(-0.015, 1.2) for mean in (cells.mean[:, :CORRECTED], guide.mean))
    own_log, other_log = (own + 0.03).log_(), (other + 0.03).log_()
    levels = [(own - other).mul_(40).asinh_(), (own_log - other_log).mul_(3), other_log.add_(1.8).mul_(1.5)]
    features = [level.mul_(known) for level in levels]
    anywhere = known.amax(1, keepdim=True)
    for moments in (guide.moments * anywhere, box_sum(guide.moments * anywhere, 1) / 9):
        ours, theirs, shared = moments.chunk(3, 1)
        ours, theirs = ours + 0.0015**2, theirs + 0.0015**2  # below this, texture is noise
        contrast_kept, correlation = (shared / theirs).clamp_(-0.5, 2), shared * (ours * theirs).rsqrt()
        features += [contrast_kept * 2, correlation * 2, (ours / theirs).log_().mul_(0.7)]
    return torch.cat([*features, guide.quality * 3 - 2, (guide.days + 1).log_() - 2.5, anywhere], 1)


def _strip_rows(x: Tensor) -> int:
    """On a CPU the finest grid goes strip by strip, so that its many features never leave the cache."""
    rows, columns = x.shape[-2:]
    return round_up(max(1, STRIP_CELLS // columns) if x.is_cpu else rows, ALIGN_CELLS)


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear")


def _features(minimum: Tensor, mean: Tensor, deviation: Tensor, present: Tensor) -> list[Tensor]:
    # The cirrus band is some twenty times darker than the others.
    boost = torch.where(torch.arange(len(SLOTS), device=present.device) == CIRRUS, 8.0, 1.0)[:, None, None]
    minimum, mean, deviation = ((part * boost).clamp_(-0.015, 1.2) for part in (minimum, mean, deviation))
    log_deviation = (deviation + 0.0015).log_()
    levels = [mean * 4 - 0.6, (mean + 0.03).log_().add_(1.8).mul_(1.5)]
    least = minimum[:, SHARP]
    textures = [least * 5 - 0.6, (least + 0.03).log_().add_(2).mul_(1.5), log_deviation[:, SHARP] + 4.5]
    features = [present, *(part.mul_(present) for part in levels), *(part.mul_(present[:, SHARP]) for part in textures)]
    violet = (mean[:, COASTAL] - mean[:, BLUE]).mul_(10).tanh_().mul_(3) * present[:, COASTAL] * present[:, BLUE]
    features.append(violet[:, None])
    for band, other, weight, gain in CONTRASTS:
        both = present[:, band] * present[:, other]
        levels = [torch.tanh((part[:, band] - weight * part[:, other]) * (gain / 3)) * 3 for part in (mean, minimum)]
        features.append(
            torch.stack([*levels, (log_deviation[:, band] - log_deviation[:, other]) * 2], 1) * both[:, None]
        )
    visible = slice(BLUE, RED + 1)
    features.append((deviation[:, visible] * 20).tanh_() * 2)
    return features


def as_reflectance(summary: Summary, uncalibrated: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The scale and offset that give uncalibrated bands the look of reflectance; 1 and 0 for the other examples.

    `weights` (band, slot) are needed where the bands are not the slots themselves.
    """
    darkest, spread = (summary.darkest.new_tensor(values) for values in (TYPICAL_DARKEST, TYPICAL_SPREAD))
    if weights is not None:
        darkest, spread = weights @ darkest, weights @ spread
    scale = spread[:, None, None] / summary.spread
    offset = darkest[:, None, None] - summary.darkest * scale
    uncalibrated = uncalibrated[..., None, None, None] & (summary.typical != 0)
    return torch.where(uncalibrated, scale, 1), torch.where(uncalibrated, offset, 0)


def gain_and_offset(cells: Cells, depth: Tensor, brightening: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    """J = gain I + offset."""
    gain = depth.exp()
    return gain, (brightening + 1 - gain) * smooth(cells.mean, cells.weight, NEAR_RADIUS_CELLS) - offset
