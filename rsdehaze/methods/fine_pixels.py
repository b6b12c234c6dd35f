"""Keeping a method from taking roofs for haze in very fine imagery."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Patch, Restorer, Result, Survey
from rsdehaze.methods.haze import Haze
from rsdehaze.ops.cells import quantiles

# Below the first pixel size a window is smaller than a building; from the second it spans a street block.
PIXEL_SIZE_RANGE_M = (0.15, 1.5)
SCENE_QUANTILE = 0.2


def smooth_by_metres(restorer: Restorer, survey: Survey) -> Restorer:
    """Hold local haze down to what most of the scene shows, the more so the finer its pixels.

    Haze is smooth over metres, not pixels: in very fine imagery one white roof fills a method's whole view.
    """
    size, (finest, coarsest) = survey.header.grid.pixel_size_m, PIXEL_SIZE_RANGE_M
    if size is None or size >= coarsest:
        return restorer

    def measured(patch: Patch) -> Tensor:
        haze = restorer.function(patch)
        assert isinstance(haze, Haze)
        return torch.cat([haze.amount, haze.weight])

    amount, weight = survey.gather(measured)
    usual = float(quantiles(amount, weight > 0, (SCENE_QUANTILE,)))
    trust = max(0.0, (size - finest) / (coarsest - finest))
    return replace(restorer, function=partial(_limited, restorer.function, usual, trust))


def _limited(estimate: Callable[[Patch], Result], usual: float, trust: float, patch: Patch) -> Haze:
    haze = estimate(patch)
    assert isinstance(haze, Haze)
    amount = haze.amount.clamp_min(1e-6)
    allowed = torch.minimum(amount, 1.5 * usual + trust * amount)
    # Scaling acts on the gain, 1 / t - 1.
    return replace(haze.scaled(allowed * (1 - amount) / (amount * (1 - allowed))), opacity=haze.opacity * trust**0.25)
