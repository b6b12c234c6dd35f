"""The physics-embedded network as a method."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError
from rsdehaze.methods.base import Method, Patch, Restorer, Survey
from rsdehaze.methods.haze import Haze
from rsdehaze.networks import physnet, slots
from rsdehaze.networks.weights import Weights
from rsdehaze.ops.cells import CELL, Cells, Summary
from rsdehaze.ops.filters import box_filter, maximum, smooth, smoothstep
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header

# Corrections smaller than this, in reflectance, are within the network's own error, and fade to none.
NEGLIGIBLE = (0.003, 0.007)
TYPICAL_CONTRAST = 0.02
# Where the network is this sure of opaque cloud, nothing is changed.
SURELY_OPAQUE = (0.5, 0.85)
CLOUD_MARGIN_CELLS = 2
# Without calibration, pale ground passes for haze more easily, so the network must give at least these log odds.
COUNTS_ODDS = 2.0
SHADOW_RADIUS_CELLS = 3
# In a picture it depends on the shadows: where they are dark, there is little reason to expect haze at all.
PICTURE_SHADOWS, PICTURE_ODDS = (0.22, 0.34), (2.5, -1.0)
# Only snow and opaque cloud are this bright in the blue. Haze hardly changes either, so they are left alone.
GLARE_REFLECTANCE = (0.36, 0.5)
GLARE_RADIUS_CELLS = 10


def why_unsupported(bands: BandSet) -> str | None:
    """Why physnet cannot work on these bands, if it cannot."""
    filled = slots.slot_bands(bands).keys() - {slots.CIRRUS}
    if not bands.wavelengths_known:
        return "physnet needs the wavelength of every band; pass --bands or --sensor, or use --method dcp"
    if len(filled) < 2 or not filled & {slots.BLUE, slots.GREEN, slots.RED}:
        return "physnet needs a blue, green or red band and one more of those, NIR or SWIR; use --method dcp"
    return None


@dataclass(frozen=True)
class _Context:
    weights: Weights
    bands: list[int]
    """The spectral bands, then any that serve only as evidence."""
    to_slots: Tensor
    from_slots: Tensor
    scale: Tensor
    shift: Tensor
    summary: Summary
    level: int
    shortest: int
    """The position of the shortest visible band."""
    needed_odds: float | None
    darkest: Tensor


@dataclass(frozen=True)
class Physnet(Method):
    """A network that predicts each band's transmission and path radiance on a coarse grid.

    See rsdehaze.networks.physnet for its equation, and docs/model-card.md for its training and limits.
    """

    coarse: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("weights",)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        if reason := why_unsupported(bands):
            raise MethodError(reason)
        Weights.open("physnet", options.weights)

    def weights_identity(self, bands: BandSet, options: MethodOptions) -> str:
        return Weights.open("physnet", options.weights).identity

    def prepare(self, survey: Survey) -> Restorer:
        weights, band_set = Weights.open("physnet", survey.options.weights), survey.radiometry.bands
        filled = slots.slot_bands(band_set)
        if survey.radiometry.level in ("sr", "display"):
            filled.pop(slots.CIRRUS, None)
        bands = band_set.having("spectral")
        bands += [band for band in filled.values() if band not in bands]
        to_slots = torch.zeros((len(slots.SLOTS), len(bands)))
        for slot, band in filled.items():
            to_slots[slot, bands.index(band)] = 1
        from_slots = slots.interpolation(list(filled), survey.wavelengths_um or [])
        summary = Summary.of(survey.cells(bands))
        typical = torch.cat([from_slots, to_slots.T[len(from_slots) :]])
        scale, shift = physnet.as_reflectance(summary, torch.tensor(survey.radiometry.level == "dn"), typical)
        darkest = summary.darkest * scale + shift
        summary = Summary(*(_mixed(to_slots, part)[None] for part in summary.rescaled(scale, shift).parts()))
        shortest = bands.index(filled[min(filled.keys() - {slots.COASTAL})])
        level = slots.level_code(survey.radiometry)
        context = _Context(
            weights,
            bands,
            to_slots,
            from_slots[:, : slots.CORRECTED],
            scale,
            shift,
            summary,
            level,
            shortest,
            _needed_odds(survey.radiometry.level, summary, list(filled)),
            darkest,
        )
        facts = {"weights": weights.identity, "reference_bands": [slots.SLOT_NAMES[slot] for slot in filled]}
        halo = (physnet.REACH_CELLS + 1) * CELL
        return Restorer(partial(_estimate, context), halo, physnet.ALIGN_CELLS * CELL, facts)


def _needed_odds(level: str, summary: Summary, filled: list[int]) -> float | None:
    if level != "display":
        return COUNTS_ODDS if level == "dn" else None
    return float(np.interp(float(summary.dark[0, filled].min()), PICTURE_SHADOWS, PICTURE_ODDS))


def _beside_cloud(opacity: Tensor, weight: Tensor) -> Tensor:
    """1 on opaque cloud and around it. Its edges are too steep for the coarse grid, which would draw a dark ring."""
    sure = smoothstep(opacity, *SURELY_OPAQUE) * (weight > 0)
    return box_filter(weight, 1)(maximum(sure, CLOUD_MARGIN_CELLS))


def _mixed(weights: Tensor, planes: Tensor) -> Tensor:
    return (weights.to(planes.device) @ planes.flatten(1)).unflatten(1, planes.shape[1:])


def _estimate(context: _Context, patch: Patch) -> Haze:
    device, count = patch.values.device, len(patch.spectral)
    scale, shift = context.scale.to(device), context.shift.to(device)
    cells = patch.cells(context.bands).rescaled(scale, shift)
    prediction = context.weights.network(device)(
        Cells(*(_mixed(context.to_slots, part)[None] for part in cells.parts())),
        Summary(*(part.to(device) for part in context.summary.parts())),
        torch.full((1,), context.level, device=device),
    )
    cells, scale, shift = cells.select(range(count)), scale[:count], shift[:count]
    terms = (prediction.depth, prediction.brightening, prediction.offset)
    depth, brightening, offset = (_mixed(context.from_slots, term[0]) for term in terms)
    gain, bias = physnet.gain_and_offset(cells, depth, brightening, offset)

    unit = physnet.PICTURE_UNIT if patch.radiometry.level == "display" else 1
    size = (((gain - 1) * cells.mean + bias).abs() / unit + (gain - 1) * TYPICAL_CONTRAST).amax(0, keepdim=True)
    opacity = prediction.opaque_logit[0].sigmoid()
    uncertainty = prediction.log_spread[0].exp() * unit / scale.mean()
    path_radiance = (bias + shift * (gain - 1)) / (-scale * gain)
    haze = Haze(1 / gain, path_radiance, opacity, cells.weight.amax(0, keepdim=True), uncertainty)
    factor = smoothstep(size, *NEGLIGIBLE) * (1 - _beside_cloud(opacity, haze.weight))
    if context.needed_odds is not None:
        # The network scales its terms by the chance of haze. Once haze is accepted, that hedge is taken back.
        odds = prediction.haze_logit[0]
        factor = factor * smoothstep(odds - context.needed_odds, -1, 1) / odds.sigmoid().clamp_min(0.6)
    if patch.radiometry.level == "dn":
        # Counts have no known floor, so no band's shadows may end darker than the scene's darkest.
        shadows = smooth(cells.minimum, cells.weight, SHADOW_RADIUS_CELLS)
        room = (shadows - context.darkest[:count].to(device)).clamp_min(0)
        factor = torch.minimum(factor, room / (shadows * (1 - gain) - bias).clamp_min(1e-6))
    if patch.radiometry.is_reflectance:
        shortest = cells.select([context.shortest])
        brightness = torch.maximum(shortest.minimum, smooth(shortest.mean, shortest.weight, GLARE_RADIUS_CELLS))
        factor = factor * (1 - smoothstep(brightness, *GLARE_REFLECTANCE))
    return haze.scaled(factor)
