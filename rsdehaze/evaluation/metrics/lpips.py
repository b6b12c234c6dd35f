"""LPIPS (Zhang, Isola, Efros, Shechtman and Wang 2018), version 0.1 with VGG-16.

With f the features at the end of each of VGG's five stages, scaled to unit length, and w the authors' weights:

    sum over stages of  mean over positions of  sum over channels of  w (f - f_reference)^2
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from rsdehaze.errors import SourceError
from rsdehaze.evaluation.metrics.pretrained import lpips_calibration, pretrained
from rsdehaze.options import PathOrUrl
from tiling.grid import Window
from tiling.reduce import Sums

MODEL = "vgg16.tv_in1k"
# The numbers of each stage's convolutions among the layers of `features`.
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A position of the last stage covers 16 pixels and sees 90 more on each side.
STEP, HALO = 16, 96
STRIP_ROWS = 32


@dataclass(frozen=True)
class Lpips:
    """Each stage's convolutions, as weight and bias, and the weights of its channels."""

    stages: list[list[tuple[Tensor, Tensor]]]
    calibration: list[Tensor]

    @classmethod
    def load(cls, folder: PathOrUrl | None, device: torch.device) -> Lpips:
        calibration, tensors = lpips_calibration(), pretrained(MODEL, "features.", folder)
        stages, channels = [], 3
        for layers, weights in zip(STAGES, calibration, strict=True):
            stage = []
            for layer in layers:
                weight, bias = tensors.get(f"features.{layer}.weight"), tensors.get(f"features.{layer}.bias")
                if weight is None or bias is None or weight.shape != (len(weights), channels, 3, 3):
                    raise SourceError(f"the weights for lpips are not those of {MODEL}; check --metric-weights")
                weight = weight.to(device, torch.float32, memory_format=torch.channels_last)
                stage.append((weight, bias.to(device, torch.float32)))
                channels = len(weights)
            stages.append(stage)
        return cls(stages, [weights.to(device) for weights in calibration])

    def sums(self, pictures: Tensor, valid: Tensor | None, inner: Window) -> Sums:
        """For `inner` of two sRGB pictures (2, 3, row, column), which hold `HALO` around it where the scene does.

        Invalid pixels are made alike in both, and a position counts by its share of valid ones.
        """
        mean, deviation = pictures.new_tensor([IMAGENET_MEAN, IMAGENET_DEVIATION])[..., None, None]
        pictures = (pictures - mean) / deviation
        share = pictures.new_ones(pictures.shape[-2:]) if valid is None else valid.float()
        features, totals, counts = pictures.masked_fill_(share == 0, 0), [], []
        for number, (stage, weights) in enumerate(zip(self.stages, self.calibration, strict=True)):
            share = functional.avg_pool2d(share[None], 2)[0] if number else share
            distance, features = _through_stage(stage, weights, features)
            core = Window(*(edge >> number for edge in inner)).slices
            totals.append(float((distance * share)[core].sum()))
            counts.append(float(share[core].sum()))
        return Sums.of(totals=totals, counts=counts)


def _through_stage(stage: list[tuple[Tensor, Tensor]], weights: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """The distance at each position after a stage, and its pooled output. It goes in strips, which need less memory."""
    rows, columns = features.shape[-2:]
    distance = features.new_empty((rows, columns))
    pooled = features.new_empty((2, rows // 2, columns // 2, len(weights))).movedim(-1, 1)
    for top in range(0, rows, STRIP_ROWS):
        start = max(0, top - len(stage))
        strip = features[..., start : top + STRIP_ROWS + len(stage), :]
        for weight, bias in stage:
            strip = functional.conv2d(strip, weight, bias, padding=1).relu_()
        strip = strip[..., top - start : top - start + STRIP_ROWS, :]
        distance[top : top + STRIP_ROWS] = _distance(strip, weights)
        if min(strip.shape[-2:]) >= 2:  # pooling drops an odd last row
            pooled[..., top // 2 : (top + STRIP_ROWS) // 2, :] = functional.max_pool2d(strip, 2)
    return distance, pooled


def _distance(features: Tensor, weights: Tensor) -> Tensor:
    """At each position of two pictures' features (2, channel, row, column)."""
    features = features.movedim(1, -1)
    ours, theirs = features / (features.norm(dim=-1, keepdim=True) + 1e-10)
    return ours.sub_(theirs).square_() @ weights


def lpips_score(sums: Sums) -> float | None:
    return float((sums["totals"] / sums["counts"]).sum()) if sums["counts"].all() else None
