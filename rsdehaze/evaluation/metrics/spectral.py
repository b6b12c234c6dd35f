"""SAM, ERGAS and each band's regression, as sums that add across tiles."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tiling.reduce import Sums


def spectral_angle(result: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
    """The angle in degrees between (band, ...) spectra, and where it is defined: neither is all zero."""
    lengths = [(image * image).sum(0).sqrt_() for image in (result, reference)]
    defined = (lengths[0] > 0) & (lengths[1] > 0)
    # From the chord between the unit vectors: the arc cosine loses small angles in float32.
    chord = (result / lengths[0]).sub_(reference / lengths[1]).square_().sum(0).sqrt_()
    return torch.rad2deg(chord.mul_(0.5).clamp_max_(1).asin_().nan_to_num_()).mul_(2), defined


def spectral_sums(result: Tensor, reference: Tensor, valid: Tensor | None = None, with_angle: bool = True) -> Sums:
    """Sums over the pixels of (band, row, column) images where `valid` (row, column) is true."""
    if valid is not None:
        result, reference = (torch.where(valid, image, 0) for image in (result, reference))
    error = result - reference
    angle, angles = map(total, spectral_angle(result, reference)) if with_angle else (0, 0)
    return Sums.of(
        pixels=math.prod(result.shape[1:]) if valid is None else total(valid),
        reference=total(reference),
        error=total(error),
        squared_error=total(error.square_()),
        angle=angle,
        angles=angles,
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


# A variance this small beside the squared mean is rounding: the band is constant.
CONSTANT = 1e-12


def regression_sums(result: Tensor, reference: Tensor, valid: Tensor | None) -> Sums:
    """Invalid pixels must be zero."""
    count = result[0].numel() if valid is None else int(valid.sum())
    images = torch.stack([reference, result])
    # Products are taken about the block's mean, where float32 is enough, and moved to zero in float64.
    centre = images.sum((-2, -1), keepdim=True) / count
    images = images.sub_(centre) if valid is None else images.sub_(centre).mul_(valid)
    shift, first = total(centre), total(images)
    cross = total(images[0] * images[1]) + shift[0] * first[1] + shift[1] * first[0] + count * shift[0] * shift[1]
    squares = total(images.square_()) + 2 * shift * first + count * shift**2
    return Sums.of(count=count, values=first + count * shift, squares=squares, cross=cross)


def regression_scores(sums: Sums) -> list[dict[str, float | None]]:
    """A constant reference band has no line; a constant result band has slope 0 and no R^2."""
    means, squares, cross = (sums[name] / sums["count"] for name in ("values", "squares", "cross"))
    variances, covariances = squares - means**2, cross - means[0] * means[1]
    varies = variances > CONSTANT * means**2
    lines: list[dict[str, float | None]] = []
    for band, covariance in enumerate(covariances):
        line: dict[str, float | None] = dict.fromkeys(("slope", "intercept", "r2"))
        if varies[0, band]:
            slope = float(covariance / variances[0, band]) if varies[1, band] else 0.0
            line |= {"slope": slope, "intercept": float(means[1, band] - slope * means[0, band])}
            if varies[1, band]:
                line["r2"] = min(1.0, float(slope * covariance / variances[1, band]))
        lines.append(line)
    return lines


def total(image: Tensor) -> np.ndarray:
    """The float64 sum over the last two dimensions."""
    return image.sum(-1).cpu().numpy().sum(-1, dtype="float64")
