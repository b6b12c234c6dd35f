"""SAM, ERGAS and per-band errors, as sums that merge across tiles."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.metrics.windows import total
from tiling.reduce import Sums


def spectral_angle(result: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The angle in degrees between (band, ...) spectra, and where it is defined: neither is all zero."""
    lengths = [image.square().sum(0).sqrt_() for image in (result, reference)]
    defined = (lengths[0] > 0) & (lengths[1] > 0)
    # From the chord between the unit vectors: the arc cosine loses small angles in float32.
    chord = (result / lengths[0]).sub_(reference / lengths[1]).square_().sum(0).sqrt_()
    return torch.rad2deg(chord.mul_(0.5).clamp_max_(1).asin_().nan_to_num_()).mul_(2), defined


def spectral_sums(result: Tensor, reference: Tensor, valid: Tensor | None = None) -> Sums:
    """Sums over the pixels of (band, row, column) images where `valid` (row, column) is true."""
    if valid is not None:
        result, reference = (torch.where(valid, image, 0) for image in (result, reference))
    error = result - reference
    angle, defined = spectral_angle(result, reference)
    return Sums.of(
        pixels=math.prod(result.shape[1:]) if valid is None else total(valid),
        reference=total(reference),
        error=total(error),
        squared_error=total(error.square_()),
        angle=total(angle),
        angles=total(defined),
    )


def spectral_scores(sums: Sums, names: Sequence[str]) -> dict[str, Any]:
    """SAM in degrees and ERGAS with ratio 1. A score that is not defined is None."""
    pixels = float(sums["pixels"])
    if not pixels:
        return {"pixels": 0, "sam": None, "ergas": None, "rmse": None, "bands": []}
    mean, bias, mse = (sums[name] / pixels for name in ("reference", "error", "squared_error"))
    relative = [
        100 * math.sqrt(square) / abs(level) if level else None for square, level in zip(mse, mean, strict=True)
    ]
    defined = [value for value in relative if value is not None]
    return {
        "pixels": int(pixels),
        "sam": float(sums["angle"] / sums["angles"]) if sums["angles"] else None,
        "ergas": math.sqrt(np.mean(np.square(defined))) if defined else None,
        "rmse": math.sqrt(mse.mean()),
        "bands": [
            {
                "name": name,
                "rmse": math.sqrt(mse[band]),
                "bias": float(bias[band]),
                "relative_rmse_percent": relative[band],
            }
            for band, name in enumerate(names)
        ],
    }
