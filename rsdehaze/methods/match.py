"""Matching a scene to a clear one of another date."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError
from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.baselines.subtraction import subtract
from rsdehaze.ops import filters
from rsdehaze.ops.cells import CELL, Cells, Spread, pool, side_by_side, strips
from rsdehaze.ops.curves import band_quantiles, look_up
from tiling.grid import Window

CURVE_LEVELS = 2**14
PASSES = 3
# Haze can only lower contrast; a higher sun or a sharper sensor raises it a little.
GAIN_RANGE = (0.5, 4.0)
# The scene-wide fit counts as this share of every window, so it takes over where no ground is unchanged.
SCENE_SHARE = 0.02
# A cell this many median residuals from the fit counts for a quarter.
CHANGE_RESIDUALS = 4.0
# Residuals under about this much reflectance are noise.
MIN_RESIDUAL = 5e-4
# Ground whose texture correlates this well between the dates is the same ground, however hazy.
SAME_TEXTURE = (0.6, 0.9)


@dataclass(frozen=True)
class _Pair:
    """Cells of the pixels that are valid on both dates, and how alike their textures are, from 0 to 1."""

    scene: Cells
    guide: Cells
    alike: Tensor

    @classmethod
    def of(cls, patch: Patch) -> _Pair:
        parts = []
        for strip in strips(len(patch.spectral), patch.whole, patch.values.device):
            part = patch.part(strip)
            assert part.guide is not None
            image, known = part.image(), (part.weight() > 0) & ~part.guide.isnan()
            parts.append(torch.stack([*pool(image, known).parts(), *pool(part.guide, known).parts()]))
            parts.append(pool(image - part.guide, known).deviation[None])
        both, apart = torch.cat(parts[::2], 2), torch.cat(parts[1::2], 2)[0]
        scene, guide = (Cells(*half) for half in both.chunk(2))
        covariance = (scene.deviation**2 + guide.deviation**2 - apart**2).sum(0, keepdim=True) / 2
        correlation = covariance / ((scene.deviation * guide.deviation).sum(0) + 1e-8)
        return cls(scene, guide, filters.smoothstep(correlation, *SAME_TEXTURE))

    def residual(self, gain: Tensor, offset: Tensor) -> Tensor:
        return (self.guide.mean - gain * self.scene.mean - offset).abs().masked_fill(self.scene.weight == 0, torch.nan)

    def unchanged(self, gain: Tensor, offset: Tensor, usual: Tensor) -> Tensor:
        """Geman and McClure's weight, from all bands together."""
        distance = (self.residual(gain, offset) / (CHANGE_RESIDUALS * usual)).square().nanmean(0, keepdim=True)
        return (1 + distance.nan_to_num(0)) ** -2


@dataclass(frozen=True)
class Match(Method):
    """Matches the scene to a clear one of another date (--guide), keeping what has really changed.

    Relative radiometric normalisation on unchanged ground (Schott, Salvaggio and Volchok 1988), made local:

        J = g I + o,    g = mean(s_guide) / mean(s_scene),    o = mean(guide) - g mean(I)

    s is the standard deviation in an 8 px cell. Means are over a window, reweighted so that cells that do not
    follow the fit drop out. No pixel is copied from the guide. `mode=histogram` gives each band the guide's
    histogram instead: J = CDF_guide^-1(CDF(I)).
    """

    takes: ClassVar[tuple[str, ...]] = ("guide",)
    min_guides: ClassVar[int] = 1

    mode: str = parameter("local", "local gain and offset, or histogram", choices=("local", "histogram"))
    window: int = parameter(128, "width of the local fit, in pixels", 32, 256)

    @property
    def _radius(self) -> int:
        return self.window // CELL // 4

    @property
    def max_halo(self) -> int:
        return (2 * PASSES * self._radius + 1) * CELL

    def prepare(self, survey: Survey) -> Restorer:
        values, guide = survey.values(), survey.pixels(_guide)
        shared = ~(values + guide).isnan()
        if not shared.any():
            raise MethodError(
                f"the guide has no valid pixel where {survey.header.name} was sampled; it must cover more"
            )
        if self.mode == "histogram":
            fits = [_matching_curve(*(band.numpy() for band in bands)) for bands in zip(values, guide, strict=True)]
            starts, spans, changes = (np.array(part, "float32") for part in zip(*fits, strict=True))
            return Restorer(partial(_through_curves, starts, spans, torch.from_numpy(changes)))

        pairs = [_Pair.of(patch) for patch in survey.patches]

        def median(images: list[Tensor]) -> Tensor:
            known = side_by_side([pair.scene.weight for pair in pairs]) > 0
            return band_quantiles(side_by_side(images).masked_fill(~known, torch.nan)[:, 0], 0.5).view(-1, 1, 1)

        contrast = median([pair.scene.deviation for pair in pairs]) + 1e-6
        gain = ((median([pair.guide.deviation for pair in pairs]) + 1e-6) / contrast).clamp(*GAIN_RANGE)
        offset = median([pair.guide.mean - gain * pair.scene.mean for pair in pairs])
        usual = median([pair.residual(gain, offset) for pair in pairs]) + MIN_RESIDUAL
        overall = torch.stack([gain, offset, contrast, usual])
        local = median([pair.residual(*self._fields(pair, overall, usual)) for pair in pairs]) + MIN_RESIDUAL
        facts = {"gain": gain.flatten().tolist(), "offset": offset.flatten().tolist()}
        return Restorer(partial(self._restore, overall, local), self.max_halo, facts=facts)

    def _fields(self, pair: _Pair, overall: Tensor, local: Tensor) -> tuple[Tensor, Tensor]:
        """Gain and offset per cell. `local` is the usual residual of this fit."""
        scene_gain, scene_offset, contrast, usual = overall
        trust = torch.maximum(pair.unchanged(scene_gain, scene_offset, usual), pair.alike)
        terms = torch.stack([pair.scene.deviation, pair.guide.deviation, pair.scene.mean, pair.guide.mean])
        prior = SCENE_SHARE * (2 * self._radius + 1) ** 4
        for _ in range(PASSES):
            weight = trust * pair.scene.weight
            total = filters.box_sum(filters.box_sum(weight, self._radius), self._radius)
            spread, wanted_spread, mean, wanted_mean = filters.smooth(terms, weight, self._radius)
            share = total**2 / (total**2 + prior**2)
            gain = ((wanted_spread + 0.1 * contrast * scene_gain) / (spread + 0.1 * contrast)).clamp(*GAIN_RANGE)
            gain, offset = scene_gain.lerp(gain, share), scene_offset.lerp(wanted_mean - gain * mean, share)
            trust = pair.unchanged(gain, offset, local)
        return gain, offset

    def _restore(self, overall: Tensor, local: Tensor, patch: Patch) -> Tensor:
        device = patch.values.device
        fields = Spread(torch.cat(self._fields(_Pair.of(patch), overall.to(device), local.to(device))))
        image = patch.image()
        for strip in strips(len(image), patch.whole, device):
            (gain, offset), part = fields.over(strip).chunk(2), image[:, *strip.slices]
            subtract(part, (1 - gain) * part - offset)
        return image


def _guide(patch: Patch, window: Window) -> Tensor:
    assert patch.guide is not None
    return patch.guide[:, *window.slices]


def _matching_curve(values: np.ndarray, guide: np.ndarray) -> tuple[float, float, np.ndarray]:
    """The start and span of a band's values, and the change that matches them, from the ground both dates show."""
    shared = ~np.isnan(values + guide)
    if not shared.any():
        return 0, 1, np.zeros(CURVE_LEVELS)
    (own, own_counts), (wanted, counts) = (np.unique(band[shared], return_counts=True) for band in (values, guide))
    change = np.interp(own_counts.cumsum(), counts.cumsum(), wanted) - own
    span = max(float(own[-1] - own[0]), 1e-6)
    return float(own[0]), span, np.interp(np.linspace(own[0], own[0] + span, CURVE_LEVELS), own, change)


def _through_curves(starts: np.ndarray, spans: np.ndarray, changes: Tensor, patch: Patch) -> Tensor:
    image, start, span = patch.image(), patch.tensor(starts), patch.tensor(spans)
    changes = changes.to(image.device)
    for strip in strips(len(image), patch.whole, image.device):
        part = image[:, *strip.slices]
        part += look_up(changes, (part - start) / span)
    return image
