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
        features = [picture[None].masked_fill(share == 0, 0) for picture in pictures]
        totals, counts = [], []
        for number, (stage, weights) in enumerate(zip(self.stages, self.calibration, strict=True)):
            if number:
                share = functional.avg_pool2d(share[None], 2)[0]
                features = [functional.max_pool2d(own, 2) for own in features]
            for side in range(2):
                for weight, bias in stage:
                    features[side] = functional.conv2d(features[side], weight, bias, padding=1).relu_()
            core = Window(*(edge >> number for edge in inner)).slices
            ours, theirs = (own[0].movedim(0, -1)[core] for own in features)
            distance = _distance(ours, theirs, weights)
            totals.append(float((distance * share[core]).sum()))
            counts.append(float(share[core].sum()))
        return Sums.of(totals=totals, counts=counts)


def _distance(first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
    """Between (row, column, channel) features; a few rows at a time, since the first stage's are large."""
    rows = []
    for pair in zip(first.split(STEP), second.split(STEP), strict=True):
        ours, theirs = (part / (part.norm(dim=-1, keepdim=True) + 1e-10) for part in pair)
        rows.append(ours.sub_(theirs).square_() @ weights)
    return torch.cat(rows)


def lpips_score(sums: Sums) -> float | None:
    return float((sums["totals"] / sums["counts"]).sum()) if sums["counts"].all() else None
