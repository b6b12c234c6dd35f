"""NIQE (Mittal, Soundararajan and Bovik 2013): how far a picture's local statistics lie from those of clear scenes.

Each 96 px patch gives 18 features at each of two scales, from asymmetric generalised Gaussians fitted to its
mean-subtracted, contrast-normalised (MSCN) values and to their products with four neighbours. The score is

    sqrt((mean - clear mean)' ((covariance + clear covariance) / 2)^-1 (mean - clear mean))
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from rsdehaze.errors import SourceError
from rsdehaze.evaluation.metrics.structure import clear_of_gaps, gaussian, precise, window_means
from tiling.grid import Window
from tiling.reduce import Sums

PATCH, RADIUS, SIGMA = 96, 3, 7 / 6
# The window at half scale, and the bicubic kernel that makes that scale.
HALO = 2 * RADIUS + 4
NEIGHBOURS = ((0, 1), (1, 0), (1, 1), (1, -1))
# On flat ground, a value less its window's mean is rounding, and must count as neither positive nor negative.
ROUNDING = 1e-9
FORMAT_VERSION = 1
MODEL = Path(__file__).with_name("niqe_pristine.json")


@cache
def _shapes() -> np.ndarray:
    """Rows: shape alpha, mean^2 / variance of |x|, spread over deviation, and mean |x| over spread."""
    alpha = torch.arange(200, 10_001, dtype=torch.float64) / 1000
    one, two, three = ((order / alpha).lgamma() for order in (1, 2, 3))
    return torch.stack([alpha, (2 * two - one - three).exp(), ((one - three) / 2).exp(), (two - one).exp()]).numpy()


def _fit(patches: Tensor) -> np.ndarray:
    """The shape, mean, and left and right spreads of each patch's values. NaN if they have but one sign."""
    values = patches.flatten(1)
    sides = values.new_empty((2, *values.shape))
    torch.sub(torch.clamp_min(values, 0, out=sides[1]), values, out=sides[0])
    sums, counts = sides.sum(-1).cpu().numpy(), sides.sign().sum(-1).cpu().numpy()
    squares = sides.square_().sum(-1).cpu().numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        left, right = np.sqrt(squares / counts)
        skew = left / right
        ratio = sums.sum(0) ** 2 / squares.sum(0) / values.shape[1] * (skew**3 + 1) * (skew + 1) / (skew**2 + 1) ** 2
    table = _shapes()
    alpha, _, spread, mean = table[:, np.searchsorted((table[1, 1:] + table[1, :-1]) / 2, ratio)]
    return np.array([alpha, (right - left) * spread * mean, left * spread, right * spread])


def _patches(image: Tensor, size: int) -> Tensor:
    return image.unfold(0, size, size).unfold(1, size, size).reshape(-1, size, size)


def _one_scale(grey: Tensor, inner: Window, size: int) -> tuple[np.ndarray, np.ndarray]:
    around = pad(grey[None], (RADIUS,) * 4, mode="replicate")[0]
    around = around[inner.top : inner.bottom + 2 * RADIUS, inner.left : inner.right + 2 * RADIUS]
    mean, square = window_means(torch.stack([around, around * around]), gaussian(RADIUS, SIGMA))
    deviation, detail = (square - mean * mean).abs_().sqrt_(), grey[inner.slices] - mean
    mscn = _patches(detail.masked_fill_(detail.abs() < ROUNDING, 0) / (deviation + 1), size).float()
    alpha, _, left, right = _fit(mscn)
    products = [_fit(mscn * mscn.roll(shift, (1, 2))) for shift in NEIGHBOURS]
    return np.vstack([alpha, (left + right) / 2, *products]), _patches(deviation, size).mean((1, 2)).cpu().numpy()


def patch_features(grey: Tensor, valid: Tensor | None, inner: Window) -> tuple[np.ndarray, np.ndarray]:
    """(patch, 36) features and the sharpness of the patches of `inner`, less those that are flat or near a gap.

    `grey` runs from 0 to 255, and holds `HALO` pixels around `inner` wherever the scene does.
    """
    grey = precise(grey)
    half = interpolate(grey[None, None], scale_factor=0.5, mode="bicubic", antialias=True)[0, 0]
    fine, sharpness = _one_scale(grey, inner, PATCH)
    features = np.vstack([fine, _one_scale(half, Window(*(edge // 2 for edge in inner)), PATCH // 2)[0]]).T
    usable = np.isfinite(features).all(1)
    if valid is not None:
        usable &= _patches(clear_of_gaps(valid, HALO)[inner.slices], PATCH).flatten(1).all(1).cpu().numpy()
    return features[usable], sharpness[usable]


def feature_sums(features: np.ndarray) -> Sums:
    return Sums.of(count=len(features), features=features.sum(0), products=features.T @ features)


def mean_and_covariance(sums: Sums) -> tuple[np.ndarray, np.ndarray]:
    count = float(sums["count"])
    mean = sums["features"] / count
    return mean, (sums["products"] - count * np.outer(mean, mean)) / max(count - 1, 1)


@cache
def pristine(path: Path = MODEL) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of sharp patches of clear scenes, as scripts/fit_niqe.py wrote them."""
    model = json.loads(path.read_bytes())
    if model["format_version"] != FORMAT_VERSION:
        raise SourceError(f"{path} has NIQE model format {model['format_version']}, not {FORMAT_VERSION}")
    return np.array(model["mean"]), np.array(model["covariance"])


def niqe_score(sums: Sums) -> float | None:
    if not sums["count"]:
        return None
    (mean, covariance), (clear_mean, clear_covariance) = mean_and_covariance(sums), pristine()
    gap = mean - clear_mean
    return float(np.sqrt(gap @ np.linalg.pinv((covariance + clear_covariance) / 2, hermitian=True) @ gap))
