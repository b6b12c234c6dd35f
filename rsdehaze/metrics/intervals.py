"""Confidence intervals for a mean over pairs of scenes."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

CONFIDENCE = 0.95


@cache
def _student(freedom: int) -> float:
    """The two-sided quantile of Student's t. With t = sqrt(freedom) tan(angle), the density is a power of a cosine."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def interval(values: Sequence[float], places: Sequence[str]) -> tuple[float | None, float | None]:
    """Student's interval, with the standard error clustered by place: pairs of one place are not independent.

    One place gives no interval. A bootstrap would be far too narrow on the few places of one haze level.
    """
    mean = float(np.mean(values))
    residuals = np.bincount(np.unique(places, return_inverse=True)[1], np.subtract(values, mean))
    if (count := len(residuals)) < 2:
        return None, None
    half = _student(count - 1) * math.sqrt(count / (count - 1) * (residuals**2).sum()) / len(values)
    return mean - half, mean + half
