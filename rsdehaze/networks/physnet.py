"""A U-Net on the coarse grid that predicts the terms of the haze equation, never pixels.

For each reference band it gives a contrast gain g = 1 / t, a brightness gain m and an offset o:

    J = I + (g - 1) (I - I_near) + m I_near - o,  that is  I = J t + L  with  L = t ((g - 1 - m) I_near + o)

where I_near is the band's local mean, standing for the neighbouring ground whose light the haze scatters in.
g, m and o vary smoothly with wavelength, so they can be interpolated to any band, even across the red edge.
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
from rsdehaze.ops.filters import smooth
from tiling.grid import round_up

WIDTHS = (48, 24, 48, 72)
"""Channels of the stem, and on grids of 1, 2 and 4 cells."""
ALIGN_CELLS = 4
REACH_CELLS = 23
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
class Prediction:
    """(example, slot, cell row, cell column), in the units of the network's input."""

    depth: Tensor
    brightening: Tensor
    offset: Tensor
    haze_logit: Tensor
    opaque_logit: Tensor
    log_spread: Tensor


class PhysNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stem, fine, middle, coarse = WIDTHS
        self.context = nn.Sequential(
            Conv(2 * FEATURES + len(LEVEL_CODES), 128),
            Residual(128, 192, 1),
            nn.ReLU(),
            Conv(128, stem + middle + coarse),
        )
        self.stem = Conv(FEATURES, stem)
        self.fine_in = Conv(stem, fine)
        self.to_middle, self.middle_in = Conv(stem + fine, middle), Residual(middle, 24)
        self.to_coarse = Conv(middle, coarse, 2, 2)
        self.coarse = nn.Sequential(*(Residual(coarse, 128 if size == 1 else 48, size) for size in (1, 3, 1, 3, 1)))
        self.from_coarse, self.middle_out = Conv(coarse, middle), Residual(middle, 24)
        self.from_middle, self.fine_out = Conv(middle, fine), Residual(fine, 24)
        self.head = Conv(fine, 3 * CORRECTED + 3, gain=0.05)

    def forward(self, cells: Cells, summary: Summary, level: Tensor) -> Prediction:
        """`cells` and `summary` have one band per slot, in the units that `as_reflectance` gives."""
        rows, columns = cells.mean.shape[-2:]
        present = (summary.typical != 0).float()
        scene = [
            _features(Cells(summary.darkest, summary.typical, summary.contrast, present)),
            _features(Cells(summary.dark, summary.bright, summary.contrast, present)),
            (level[:, None] == torch.arange(len(LEVEL_CODES), device=level.device))[..., None, None] * 3.0,
        ]
        to_stem, to_middle, to_coarse = self.context(torch.cat(scene, 1)).split([WIDTHS[0], *WIDTHS[2:]], 1)
        fine, middle = self._encode(cells, to_stem)
        middle = self.middle_in(middle.add_(to_middle))
        coarse = self.coarse(self.to_coarse(middle) + to_coarse)
        middle = self.middle_out(_doubled(self.from_coarse(coarse)).add_(middle))
        raw = self._decode(self.from_middle(middle), fine)[..., :rows, :columns]
        depth, brightening, offset, haze, opaque, spread = raw.split([CORRECTED] * 3 + [1] * 3, 1)
        gate = haze.sigmoid()
        depth = (depth - 1.5).sigmoid() * (MAX_DEPTH * gate)
        return Prediction(depth, brightening * (0.3 * gate), offset * (0.1 * gate), haze, opaque - 3, spread - 4.5)

    def _encode(self, cells: Cells, context: Tensor) -> tuple[Tensor, Tensor]:
        """The features of each cell, and of each 2 x 2 cells."""
        narrowed, pooled = [], []
        for parts in zip(*(part.split(_strip_rows(part), -2) for part in cells.parts()), strict=True):
            rows, columns = parts[0].shape[-2:]
            padded = [functional.pad(part, (0, -columns % ALIGN_CELLS, 0, -rows % ALIGN_CELLS)) for part in parts]
            stem = self.stem(_features(Cells(*padded))).add_(context).relu_()
            narrowed.append(fine := self.fine_in(stem))
            pooled.append(
                self.to_middle(torch.cat([functional.avg_pool2d(stem, 2), functional.max_pool2d(fine, 2)], 1))
            )
        return torch.cat(narrowed, -2), torch.cat(pooled, -2)

    def _decode(self, middle: Tensor, fine: Tensor) -> Tensor:
        """The head's outputs, as planes."""
        height = _strip_rows(fine)
        raw = fine.new_empty((len(fine), len(self.head.bias), *fine.shape[-2:]), dtype=torch.float32)
        for top in range(0, fine.shape[-2], height):
            start, stop = max(0, top - 2), top + height + 2  # one row of `middle` more on each side
            strip = self.fine_out(_doubled(middle[..., start // 2 : stop // 2, :]).add_(fine[..., start:stop, :]))
            with torch.autocast(fine.device.type if fine.is_cuda else "cpu", enabled=False):
                raw[..., top : top + height, :] = self.head(strip[..., top - start :, :][..., :height, :].float())
        return raw


def _strip_rows(x: Tensor) -> int:
    """On a CPU the finest grid goes strip by strip, so that its many features never leave the cache."""
    rows, columns = x.shape[-2:]
    return round_up(max(1, STRIP_CELLS // columns) if x.is_cpu else rows, ALIGN_CELLS)


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear")


def _features(cells: Cells) -> Tensor:
    present = (cells.weight > 0).float()
    # The cirrus band is some twenty times darker than the others.
    boost = present.new_tensor([1.0] * CIRRUS + [8.0])[:, None, None]
    minimum, mean, deviation = ((part * boost).clamp_(-0.015, 1.2) for part in cells.parts()[:3])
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
    return torch.cat(features, 1)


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
