"""What physnet is trained to minimise."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from rsdehaze.networks.physnet import (
    PICTURE_UNIT,
    TEXTURE_SLOTS,
    Guidance,
    PhysNet,
    Prediction,
    as_reflectance,
    gain_and_offset,
    texture_moments,
)
from rsdehaze.networks.slots import CORRECTED, LEVEL_CODES
from rsdehaze.ops.cells import CELL, Cells, Summary, halved, pool, texture
from rsdehaze.ops.filters import maximum
from rsdehaze.training.examples import Batch

# The correction is smooth, so four pixels of each cell measure its error as well as all 64.
STRIDE = 4
RECIPE = (6000, 32, 1.2e-3)
# Under haze, errors below this count as their square: where the answer is uncertain, its mean is best.
TOLERATED, TOLERATED_WITH_GUIDE = 0.02, 0.008
CLASS_WEIGHT = 0.02
RING_PENALTY = 3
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
    shadow: Tensor
    level: Tensor
    guide: Guidance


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
    # A cell counts as cloud or shadow if a third of it is.
    opacity, shadow = (
        functional.avg_pool2d(part, CELL).mul_(1.5).clamp_max_(1) for part in (batch.opacity, batch.shadow)
    )
    return Prepared(
        cells.rescaled(scale, shift),
        summary.rescaled(scale, shift),
        scale[:, :CORRECTED],
        shift[:, :CORRECTED],
        hazy,
        target.nan_to_num(),
        valid * ~target.isnan(),
        opacity,
        shadow,
        batch.level,
        _guidance(batch, scale[:, :CORRECTED], shift[:, :CORRECTED]),
    )


def _guidance(batch: Batch, scale: Tensor, shift: Tensor) -> Guidance:
    count, _, rows, columns = batch.hazy.shape
    mean = torch.full((count, CORRECTED, rows // CELL, columns // CELL), torch.nan)
    moments = torch.zeros((count, 3 * len(TEXTURE_SLOTS), *mean.shape[2:]))
    quality, days = torch.zeros((2, count, 1, *mean.shape[2:]))
    planes = list(TEXTURE_SLOTS)
    for index, reference in enumerate(batch.references):
        if reference:
            image = reference.image * scale[index] + shift[index]
            own = batch.hazy[index, planes].masked_fill(~batch.valid[index, planes], torch.nan) * scale[index, planes]
            mean[index] = functional.avg_pool2d(image, CELL // 2)
            moments[index] = texture_moments(texture(halved(own)), texture(image[planes]))
            quality[index], days[index] = reference.quality, reference.days
    return Guidance(mean.nan_to_num(), mean.isfinite().float(), moments, quality, days)


def restore(network: PhysNet, batch: Prepared) -> tuple[Tensor, Prediction]:
    prediction = network(batch.cells, batch.summary, batch.level, batch.guide)
    with torch.autocast(batch.hazy.device.type, enabled=False):
        cells = batch.cells.select(slice(CORRECTED))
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
    changed = ((hazy != target) * valid).flatten(1).any(1)
    tolerated = (
        torch.where(batch.guide.known.flatten(1).any(1), TOLERATED_WITH_GUIDE, TOLERATED) * unit.flatten() ** 0.7
    )
    errors = (weighted.sum((1, 2, 3)) / pixels + 1e-7 + tolerated**2 * changed).sqrt()
    total = errors.mean()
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
    # Laplace's likelihood, which the expected size of the error maximises.
    spread = missed * torch.exp(-prediction.log_spread.clamp_min(-8)) + prediction.log_spread.clamp_min(-8) + 5
    # Cloud is left as it is, which does not make it clear.
    is_hazy = is_hazy.masked_fill(opacity > 0.5, torch.nan)
    side_tasks = (_cross_entropy(prediction.haze_logit, is_hazy) + 0.25 * spread) * weight
    classes = _cross_entropy(prediction.cloud_logit, opacity) + 1.5 * _cross_entropy(
        prediction.shadow_logit, batch.shadow
    )
    classes = classes * batch.cells.weight.amax(1, keepdim=True)
    return total + 0.004 * side_tasks.mean() + CLASS_WEIGHT * classes.mean()


def _cross_entropy(logit: Tensor, truth: Tensor) -> Tensor:
    """0 where the truth is NaN."""
    return functional.binary_cross_entropy_with_logits(logit, truth.nan_to_num(), reduction="none") * truth.isfinite()
