"""The physics-embedded network as a method."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError
from rsdehaze.methods.base import Method, Patch, Restorer, Survey
from rsdehaze.methods.dcp import even_veil
from rsdehaze.methods.haze import Haze
from rsdehaze.methods.overcast import OVERCAST_ODDS, SATURATED_ODDS, saturated, smooth_and_white
from rsdehaze.methods.sand import SAND_ODDS, desert_doubt, on_dunes, sand_in
from rsdehaze.networks import physnet, slots
from rsdehaze.networks.weights import Weights
from rsdehaze.ops.cells import CELL, Cells, Summary, joined
from rsdehaze.ops.encode import fields_to
from rsdehaze.ops.filters import box_filter, maximum, smooth, smoothstep
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BLUE_UM, BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.validity import FLAG_CLOUD, FLAG_SHADOW, FLAG_SNOW
from rsdehaze.series.reference import guidance

# Corrections smaller than this, in reflectance, are within the network's own error, and fade to none.
NEGLIGIBLE = (0.003, 0.007)
# Only snow and opaque cloud are this bright in the blue. Haze hardly changes either, so they are left alone.
GLARE = (0.36, 0.5)
TYPICAL_CONTRAST = 0.02
SHADOW_RADIUS_CELLS = 3
GLARE_RADIUS_CELLS = 10
# From pictures with dark shadows, where there is little reason to expect haze at all, to those with light ones.
PICTURE_SHADOWS = (0.22, 0.34)
# What a product's own flags add to the log odds. They are evidence, and often wrong about thin cloud and snow.
FLAG_ODDS = 2.0
# An even veil is taken to be ordinary aerosol: its Angstrom exponent, and the reflectance that it tends to.
VEIL_EXPONENT, VEIL_AIRLIGHT = 1.3, 0.28


@dataclass(frozen=True)
class Caution:
    """The rules that hold a network back. Each pair is a range over which a rule comes into force."""

    cloud_odds: float = 1.2
    shadow_odds: float = 1.3
    """Added to the log odds, since cloud or shadow that is missed costs more than ground that is dropped."""
    hidden: tuple[float, float] = (0.38, 0.5)
    """Where cloud or shadow is this likely, nothing is changed."""
    margin_cells: int = 0
    fade_cells: int = 0
    """Nor around it, for weights that would draw a dark ring along its edge."""
    rounding: tuple[float, float] | None = (0.1, 0.6)
    """Nor where this share of the nearest cells is hidden, which rounds off the steps in a cloud's outline."""
    counts_odds: float = 0.5
    """Without calibration pale ground passes for haze more easily, so the network must give at least these log odds."""
    picture_odds: tuple[float, float] = (4.2, 4.2)
    """The same for pictures, at each end of `PICTURE_SHADOWS`."""


# For weights that were never shown real cloud, shadow or other dates, as all those of format 1.
HAZE_ONLY = Caution(
    cloud_odds=0,
    shadow_odds=-20,
    hidden=(0.5, 0.85),
    margin_cells=2,
    fade_cells=1,
    rounding=None,
    counts_odds=2.0,
    picture_odds=(2.5, -1.0),
)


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
    """What the survey decided. The network reads `working units * scale + shift`."""

    weights: Weights
    caution: Caution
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
    has_swir: bool
    needed_odds: float | None
    darkest: Tensor
    veil: float
    """How far the scene's dark ground lies above what a clear sky usually gives, in blue reflectance."""
    veil_spectrum: list[float]
    strength: float


@dataclass(frozen=True)
class Physnet(Method):
    """A network that tells haze from cloud and shadow, and removes the haze; it can use other dates.

    It predicts each band's transmission and path radiance on a coarse grid. See rsdehaze.networks.physnet for its
    equation, and docs/model-card.md for its training and limits.
    """

    coarse: ClassVar[bool] = True
    takes: ClassVar[tuple[str, ...]] = ("weights", "guide")
    max_guides: ClassVar[int] = 10_000

    @property
    def max_halo(self) -> int:
        return (physnet.REACH_CELLS + 1) * CELL

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        if reason := why_unsupported(bands):
            raise MethodError(reason)
        if not self.uses_dates(options) and options.guide:
            raise MethodError(f"{options.weights} was not trained to use other dates; leave out --guide")

    def uses_dates(self, options: MethodOptions) -> bool:
        return Weights.open("physnet", options.weights).knows_cloud

    def weights_identity(self, bands: BandSet, options: MethodOptions) -> str:
        return Weights.open("physnet", options.weights).identity

    def prepare(self, survey: Survey) -> Restorer:
        weights, radiometry = Weights.open("physnet", survey.options.weights), survey.radiometry
        caution, filled = Caution() if weights.knows_cloud else HAZE_ONLY, slots.slot_bands(radiometry.bands)
        if radiometry.level in ("sr", "display"):
            filled.pop(slots.CIRRUS, None)
        bands, wavelengths = radiometry.bands.having("spectral"), survey.wavelengths_um or []
        bands += [band for band in filled.values() if band not in bands]
        to_slots = torch.zeros((len(slots.SLOTS), len(bands)))
        for slot, band in filled.items():
            to_slots[slot, bands.index(band)] = 1
        from_slots = slots.interpolation(list(filled), wavelengths)
        sample = [patch.cells(bands) for patch in survey.patches]
        summary = Summary.of(joined(sample))
        veil = even_veil(survey, sample) if weights.knows_cloud else 0
        typical = torch.cat([from_slots, to_slots.T[len(from_slots) :]])
        scale, shift = physnet.as_reflectance(summary, torch.tensor(radiometry.level == "dn"), typical)
        by_slot = Summary(*(_mixed(to_slots, part)[None] for part in summary.rescaled(scale, shift).parts()))
        picture_odds = float(
            np.interp(float(by_slot.dark[0, list(filled)].min()), PICTURE_SHADOWS, caution.picture_odds)
        )
        context = _Context(
            weights=weights,
            caution=caution,
            bands=bands,
            to_slots=to_slots,
            from_slots=from_slots[:, : slots.CORRECTED],
            scale=scale,
            shift=shift,
            summary=by_slot,
            level=slots.level_code(radiometry),
            shortest=bands.index(filled[min(filled.keys() - {slots.COASTAL})]),
            has_swir=bool(filled.keys() & {slots.SWIR16, slots.SWIR22}),
            needed_odds={"dn": caution.counts_odds, "display": picture_odds}.get(radiometry.level),
            darkest=summary.darkest * scale + shift,
            veil=veil,
            veil_spectrum=[(um / BLUE_UM) ** -VEIL_EXPONENT for um in wavelengths],
            strength=survey.options.strength,
        )
        facts = {"weights": weights.identity, "reference_bands": [slots.SLOT_NAMES[slot] for slot in filled]}
        return Restorer(partial(_estimate, context), self.max_halo, physnet.ALIGN_CELLS * CELL, facts)


def _mixed(weights: Tensor, planes: Tensor) -> Tensor:
    return (weights @ planes.flatten(1)).unflatten(1, planes.shape[1:])


def _estimate(context: _Context, patch: Patch) -> Haze:
    device, count = patch.values.device, len(patch.spectral)
    context = fields_to(context, device)
    scale, shift, observed = context.scale, context.shift, patch.cells(context.bands)
    cells, to_slots = observed.rescaled(scale, shift), context.to_slots[: slots.CORRECTED]
    guide = guidance(patch, *(_mixed(to_slots, part) for part in (cells.mean, scale, shift))) if patch.others else None
    by_slot = Cells(*(_mixed(context.to_slots, part)[None] for part in cells.parts()))
    prediction = context.weights.network(device)(
        by_slot,
        fields_to(context.summary, device),
        torch.full((1,), context.level, device=device),
        guide,
    )
    cells, scale, shift = cells.select(slice(count)), scale[:count], shift[:count]
    terms = (prediction.depth, prediction.brightening, prediction.offset)
    gain, bias = physnet.gain_and_offset(cells, *(_mixed(context.from_slots, term[0]) for term in terms))
    unit = physnet.PICTURE_UNIT if patch.radiometry.level == "display" else 1
    sand = sand_in(by_slot.mean[0]) * (patch.radiometry.is_reflectance and context.weights.knows_cloud)
    alone = 1 - guide.known[0].amax(0) if guide else 1
    odds = prediction.cloud_logit[0] - SAND_ODDS * sand
    if patch.radiometry.is_reflectance and context.weights.knows_cloud:
        odds = odds + SATURATED_ODDS * saturated(cells, context.shortest)
        if not context.has_swir:
            odds = odds + OVERCAST_ODDS * smooth_and_white(cells, context.shortest) * alone
    cloud, shadow = _cloud_and_shadow(context, odds, prediction.shadow_logit[0], patch.flags)
    haze = Haze(
        transmission=1 / gain,
        path_radiance=(bias + shift * (gain - 1)) / (-scale * gain),
        opacity=cloud,
        weight=cells.weight.amax(0, keepdim=True),
        uncertainty=prediction.log_spread[0].exp() * unit / scale.mean(),
        shadow=shadow,
        means=observed.mean[:count].masked_fill(cells.weight == 0, torch.nan),
    )
    size = (((gain - 1) * cells.mean + bias).abs() / unit + (gain - 1) * TYPICAL_CONTRAST).amax(0, keepdim=True)
    ground = _ground_shows(context, patch, haze, cells)
    factor = smoothstep(size, *NEGLIGIBLE) * ground
    factor = factor * (1 - on_dunes(sand, prediction.cloud_logit[0], haze.weight))
    if patch.radiometry.level == "toa":
        red, darkest = by_slot.mean[:, slots.RED], context.darkest[context.shortest]
        factor = factor * (1 - alone * desert_doubt(sand, red, prediction.haze_logit[0], darkest, haze.weight))
    if context.needed_odds is not None:
        # The network scales its terms by the chance of haze. Once haze is accepted, that hedge is taken back.
        odds = prediction.haze_logit[0]
        factor = factor * smoothstep(odds - context.needed_odds, -1, 1) / odds.sigmoid().clamp_min(0.6)
    if patch.radiometry.level == "dn":
        # Counts have no known floor, so no band's shadows may end darker than the scene's darkest.
        shadows = smooth(cells.minimum, cells.weight, SHADOW_RADIUS_CELLS)
        room = (shadows - context.darkest[:count]).clamp_min(0)
        factor = torch.minimum(factor, room / (shadows * (1 - gain) - bias).clamp_min(1e-6))
    haze = haze.scaled(factor)
    if context.weights.knows_cloud:
        haze = replace(haze, spared=(haze.hidden > 0.5) * (haze.weight > 0).float())
    if context.veil:  # a clear reference leaves no doubt
        haze = _with_veil(context, patch, haze, ground * alone)
    return haze


def _cloud_and_shadow(context: _Context, cloud: Tensor, shadow: Tensor, flags: Tensor | None) -> tuple[Tensor, Tensor]:
    """The chance of each in each cell, from their log odds."""
    cloud, shadow = cloud + context.caution.cloud_odds, shadow + context.caution.shadow_odds
    if flags is not None and context.weights.knows_cloud:
        flagged = {
            flag: (flags[::CELL, ::CELL] & flag > 0) * FLAG_ODDS for flag in (FLAG_CLOUD, FLAG_SHADOW, FLAG_SNOW)
        }
        cloud, shadow = cloud + flagged[FLAG_CLOUD] - flagged[FLAG_SNOW], shadow + flagged[FLAG_SHADOW]
    return cloud.sigmoid(), shadow.sigmoid()


def _ground_shows(context: _Context, patch: Patch, haze: Haze, cells: Cells) -> Tensor:
    """0 on cloud, shadow and snow and around them, and 1 where a correction may be made."""
    caution = context.caution
    hidden = maximum(smoothstep(haze.hidden, *caution.hidden) * (haze.weight > 0), caution.margin_cells)
    shows = 1 - (box_filter(haze.weight, caution.fade_cells)(hidden) if caution.fade_cells else hidden)
    if caution.rounding:
        shows = shows * (1 - smoothstep(box_filter(haze.weight, 1)(hidden), *caution.rounding))
    if not patch.radiometry.is_reflectance:
        return shows
    shortest = cells.select(slice(context.shortest, context.shortest + 1))
    brightness = torch.maximum(shortest.minimum, smooth(shortest.mean, shortest.weight, GLARE_RADIUS_CELLS))
    return shows * (1 - smoothstep(brightness, *GLARE))


def _with_veil(context: _Context, patch: Patch, haze: Haze, where: Tensor) -> Haze:
    """With the even veil that the network leaves: noted and, at a strength above 1, removed."""
    transmission, path = haze.transmission[context.shortest], haze.path_radiance[context.shortest]
    dark = context.darkest[context.shortest] + context.veil
    removed = (dark - (dark - path) / transmission).clamp_min(0)
    haze = replace(haze, veil=(context.veil - removed).clamp_min(0) * where)
    if context.strength <= 1:
        return haze
    # The whole estimate is scaled by the strength afterwards.
    extra = (context.veil / context.strength - removed).clamp_min(0) * where * (context.strength - 1)
    through = 1 - (extra / (VEIL_AIRLIGHT - dark.clamp_max(0.15)) * patch.tensor(context.veil_spectrum)).clamp_max(0.5)
    path_radiance = haze.path_radiance + haze.transmission * VEIL_AIRLIGHT * (1 - through)
    return replace(haze, transmission=haze.transmission * through, path_radiance=path_radiance)
