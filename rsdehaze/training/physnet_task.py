"""What physnet is trained to minimise."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from rsdehaze.networks.physnet import PICTURE_UNIT, PhysNet, Prediction, as_reflectance, gain_and_offset
from rsdehaze.networks.slots import CORRECTED, LEVEL_CODES, Batch
from rsdehaze.ops.cells import CELL, Cells, Summary, pool
from rsdehaze.ops.filters import maximum

# The correction is smooth, so four pixels of each cell measure its error as well as all 64.
STRIDE = 4
RECIPE = (6000, 32, 1.2e-3)
# Under haze, errors below this count as their square: where the answer is uncertain, its mean is best.
TOLERATED = 0.02
RING_PENALTY = 4
HAZY_FROM = 0.005


@dataclass(frozen=True)
class Prepared:
    """A batch as the network sees it, with every STRIDE-th pixel. Small enough to keep and use again."""

    cells: Cells
    summary: Summary
    scale: Tensor
    shift: Tensor
    hazy: Tensor
    target: Tensor
    valid: Tensor
    opacity: Tensor
    level: Tensor


def prepare(batch: Batch) -> Prepared:
    count, slots = batch.hazy.shape[:2]
    pooled = pool(batch.hazy.flatten(0, 1), batch.valid.flatten(0, 1))
    cells = Cells(*(part.unflatten(0, (count, slots)) for part in pooled.parts()))
    other = Cells(*(part[torch.arange(count, device=part.device) ^ 1] for part in cells.parts()))
    other = replace(other, weight=other.weight * batch.one_scene[:, None, None, None])
    summary = Summary.of(Cells(*(torch.cat(pair, -1) for pair in zip(cells.parts(), other.parts(), strict=True))))
    scale, shift = as_reflectance(summary, batch.level == LEVEL_CODES.index("dn"))
    hazy, target, valid = (
        images[:, :CORRECTED, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE].to(torch.float32, copy=True)
        for images in (batch.hazy, batch.target, batch.valid)
    )
    return Prepared(
        cells.rescaled(scale, shift),
        summary.rescaled(scale, shift),
        scale[:, :CORRECTED],
        shift[:, :CORRECTED],
        hazy,
        target,
        valid,
        functional.avg_pool2d(batch.opacity, CELL),
        batch.level,
    )


def restore(network: PhysNet, batch: Prepared) -> tuple[Tensor, Prediction]:
    prediction = network(batch.cells, batch.summary, batch.level)
    with torch.autocast(batch.hazy.device.type, enabled=False):
        cells = batch.cells.select(range(CORRECTED))
        fields = gain_and_offset(cells, prediction.depth, prediction.brightening, prediction.offset)
        gain, offset = (functional.interpolate(field, scale_factor=CELL // STRIDE, mode="bilinear") for field in fields)
        return batch.hazy * gain + (offset + batch.shift * (gain - 1)) / batch.scale, prediction


def loss(network: PhysNet, batch: Prepared) -> Tensor:
    restored, prediction = restore(network, batch)
    hazy, target, valid, opacity = batch.hazy, batch.target, batch.valid, batch.opacity
    unit = torch.where(batch.level == LEVEL_CODES.index("display"), PICTURE_UNIT, 1)[:, None, None, None]
    pixels = valid.sum((1, 2, 3)).clamp_min(1)
    error = (restored - target) * valid / unit

    # Dark bands count for more, as in ERGAS. The root makes each example's pull independent of its error, so
    # that clear ground is left alone unless haze is the likelier reading.
    brightness = (target * valid).sum((2, 3), keepdim=True) / valid.sum((2, 3), keepdim=True).clamp_min(1) / unit
    weighted = error.square() * (0.15 / (brightness.clamp_min(0) + 0.03))
    # A dark ring around cloud is worse than a bright fringe of the same size.
    beside_cloud = functional.interpolate(maximum(opacity.nan_to_num(), 2), scale_factor=CELL // STRIDE)
    weighted = weighted * (1 + RING_PENALTY * beside_cloud * (error < 0))
    total = (
        (
            weighted.sum((1, 2, 3)) / pixels
            + 1e-7
            + (TOLERATED * unit.flatten() ** 0.7) ** 2 * (hazy != target).flatten(1).any(1)
        )
        .sqrt()
        .mean()
    )

    seen = valid.amax(1)
    spectra = [image * valid for image in (restored, target)]
    directions = [part * part.square().sum(1, keepdim=True).clamp_min(0.05**2).rsqrt() for part in spectra]
    angle = ((directions[0] - directions[1]).square().sum(1) + 1e-6).sqrt()
    total = total + 0.1 * (angle * seen).sum() / seen.sum().clamp_min(1)

    def per_cell(squares: Tensor) -> Tensor:
        return functional.avg_pool2d(
            squares.sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp_min(1), CELL // STRIDE
        )

    weight = functional.avg_pool2d(seen[:, None], CELL // STRIDE)
    is_hazy = (per_cell(((hazy - target) * valid / unit).square()) > HAZY_FROM**2).float()
    missed = (per_cell(error.detach().square()) + 1e-7).sqrt()
    side_tasks = (
        functional.binary_cross_entropy_with_logits(prediction.haze_logit, is_hazy, reduction="none")
        + functional.binary_cross_entropy_with_logits(prediction.opaque_logit, opacity.nan_to_num(), reduction="none")
        * opacity.isfinite()
        # Laplace's likelihood, which the expected size of the error maximises.
        + 0.25 * (missed * torch.exp(-prediction.log_spread.clamp_min(-8)) + prediction.log_spread.clamp_min(-8) + 5)
    )
    return total + 0.004 * (side_tasks * weight).sum() / weight.sum().clamp_min(1)
