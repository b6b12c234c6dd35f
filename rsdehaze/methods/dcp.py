"""The dark channel prior, repaired for multispectral scenes."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.haze import Haze
from rsdehaze.ops import filters
from rsdehaze.ops.cells import CELL, Cells, Summary, joined, of_bands, quantiles, side_by_side
from rsdehaze.ops.encode import to_device
from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, NIR_UM, RED_UM

# The darkest ground of a 40 px window seldom passes these under a clear sky.
FLOOR_UM = (BLUE_UM, GREEN_UM, RED_UM, NIR_UM)
FLOORS = {"sr": (0.026, 0.036, 0.022, 0.01), "toa": (0.092, 0.07, 0.05, 0.025)}
# Most clear ground lies this much under its floor, so haze that surely passes the floor is that much thicker.
FLOOR_MARGIN = 0.006
SURE_EXCESS = (0.02, 0.05)
# Soil and sand lie below the line blue = slope * red + intercept; haze lifts them over it (Zhang et al. 2002).
SOIL_SLOPE = 0.5
SOIL_INTERCEPTS = {"sr": 0.01, "toa": 0.065}
# Clear water is brighter in blue than dark land, so haze over water must also show in the near infrared.
WATER_NIR_FLOOR = 0.045
# Airlight is the haze's own reflectance plus a share of the neighbouring ground's.
HAZE_REFLECTANCE = 0.17
NEIGHBOUR_SHARE = 0.7
NEIGHBOUR_RADIUS_CELLS = 4
MIN_TRANSMISSION = 0.3
# Between these excesses over the floor, what lies there is cloud, snow or a roof, and is left alone.
OPAQUE_EXCESS = (0.2, 0.33)
GLARE_REFLECTANCE = (0.25, 0.38)
# A deck hides the ground where texture is under this share of the brightness, and the excess is over this.
DECK_ROUGHNESS, DECK_EXCESS = (0.015, 0.035), (0.07, 0.12)
# In counts, its brightest band is less than this many times its darkest.
DECK_COLOUR = (1.2, 1.4)
# An even excess below this is ordinary ground, and above it cloud or snow.
VEIL_EXCESS = (0.006, 0.09)
# Less excess than this is the ground's own variety.
NEGLIGIBLE_EXCESS = (0.002, 0.012)
ALPHA_RANGE = (0.6, 1.6)
# Scenes without a known floor are rescaled so that ordinary ground lies this far above their darkest.
RELATIVE_SPREAD = 0.05
RELATIVE_FLOOR = 0.03
# A picture's white stands for this reflectance, and its shadows are seldom lighter than the floor.
PICTURE_WHITE = 0.28
PICTURE_FLOOR = 0.19 * PICTURE_WHITE


@dataclass(frozen=True)
class _Prior:
    """What the scene is measured against. Haze is judged on `working units * scale + shift`."""

    witnesses: list[int]
    """The bands whose dark channels measure the haze."""
    floors: list[float]
    scale: list[float]
    shift: list[float]
    soil: tuple[int, int, float] | None = None
    """Blue, red, and the intercept of the soil line."""
    water: tuple[int, int] | None = None
    """Green and near infrared."""
    picture: bool = False
    has_floor: bool = True
    """False if the floors are only relative to the scene's own darkest ground."""


@dataclass(frozen=True)
class BandwiseDarkChannel(Method):
    """Band-wise dark channel prior above a clear-sky floor; needs no wavelengths and leaves clear ground alone.

    The haze is the least excess e of the visible bands' dark channels over their floors. With an airlight A_b
    that includes light from neighbouring ground,

        t = 1 - e / (A - floor),    t_b = t ^ ((wavelength_b / 0.49) ^ -alpha),    L_b = A_b (1 - t_b)

    Without wavelengths or calibration, each band's exponent is the rise of its own dark channel with e.
    """

    coarse: ClassVar[bool] = True

    window: int = parameter(40, "side of the dark channel's window, in pixels", CELL, 200)
    alpha: float = parameter(-1.0, "Angstrom exponent of the haze; negative to estimate it", -1, 4)

    @property
    def _radius(self) -> int:
        return self.window // CELL // 2

    @property
    def max_halo(self) -> int:
        return self._halo(picture=True)

    def _halo(self, picture: bool) -> int:
        return CELL * (max(4 * self._radius + 2, 2 * NEIGHBOUR_RADIUS_CELLS) + 3 + 4 * self._radius * picture)

    def prepare(self, survey: Survey) -> Restorer:
        sample = [patch.cells() for patch in survey.patches]
        summary = Summary.of(joined(sample))
        prior = _choose_prior(survey, summary)
        first = survey.patches[0]
        sample = [cells.rescaled(first.tensor(prior.scale), first.tensor(prior.shift)) for cells in sample]
        dark = side_by_side([filters.valid_minimum(cells.minimum, cells.weight, self._radius) for cells in sample])
        excess = side_by_side([_excess(prior, cells, self._radius) for cells in sample])
        exponents, alpha = self._spectral_law(survey, prior, dark[:, 0], excess[0])
        facts = {"alpha": alpha, "exponents": exponents, "floors": prior.floors}
        return Restorer(partial(self._estimate, prior, exponents), self._halo(prior.picture), facts=facts)

    def _spectral_law(
        self, survey: Survey, prior: _Prior, dark: Tensor, excess: Tensor
    ) -> tuple[list[float], float | None]:
        hazy = (excess > NEGLIGIBLE_EXCESS[1]) & (excess < OPAQUE_EXCESS[0])
        wavelengths = survey.wavelengths_um
        if wavelengths is None or (survey.radiometry.level == "dn" and self.alpha < 0):
            rise = quantiles(dark / (excess + RELATIVE_FLOOR), hazy.expand_as(dark), (0.1,))
            return rise.clamp(0, 1).flatten().tolist(), None
        alpha = self.alpha
        if alpha < 0:
            alpha = 0.3 if prior.picture else 1.0
            first, last = prior.witnesses[0], prior.witnesses[-1]
            if hazy.any() and first != last and survey.radiometry.is_reflectance:
                rise = (dark[last] - prior.floors[-1]).clamp_min(1e-4) / (dark[first] - prior.floors[0]).clamp_min(1e-4)
                # Ground can only brighten the longer band, so the steeper cells are the truer ones.
                ratio = float(quantiles(rise[None], hazy, (0.1,)))
                alpha = float(np.clip(-np.log(ratio) / np.log(wavelengths[last] / wavelengths[first]), *ALPHA_RANGE))
        return [(wavelength / wavelengths[prior.witnesses[0]]) ** -alpha for wavelength in wavelengths], alpha

    def _estimate(self, prior: _Prior, exponents: list[float], patch: Patch) -> Haze:
        scale, shift = patch.tensor(prior.scale), patch.tensor(prior.shift)
        observed = patch.cells()
        cells = observed.rescaled(scale, shift)
        witnesses = partial(of_bands, bands=prior.witnesses)
        weight = witnesses(cells.weight).amax(0, keepdim=True)
        rough = _excess(prior, cells, self._radius)
        own = filters.valid_minimum(witnesses(cells.minimum), witnesses(cells.weight), 0, over_bands=True)
        own = own - min(prior.floors)
        if prior.picture:
            # Pictures hold roofs far larger than the window, and no band that tells them from haze.
            rough = torch.minimum(rough, 3 * filters.valid_minimum(rough, weight, 4 * self._radius))
        # Opening undoes the minimum's shrinking of each patch of haze; the guided filter fits it to the edges.
        opened = filters.maximum(rough * (weight > 0), self._radius)
        excess = filters.guided(own, opened, weight, self._radius + 1, 3e-4).clamp_min(0)

        near = filters.smooth(cells.mean, cells.weight, NEIGHBOUR_RADIUS_CELLS)
        airlight = HAZE_REFLECTANCE + NEIGHBOUR_SHARE * near
        headroom = (witnesses(airlight).amin(0) - prior.floors[0]).clamp_min(0.05)
        removed = excess + FLOOR_MARGIN * filters.smoothstep(excess, *SURE_EXCESS)
        transmission = (1 - removed / headroom).clamp_min(MIN_TRANSMISSION) ** patch.tensor(exponents)
        path_radiance = (airlight - shift) / scale * (1 - transmission)
        opacity = filters.smoothstep(torch.minimum(own, opened + 0.1), *OPAQUE_EXCESS)
        opacity = torch.maximum(opacity, _featureless(prior, cells, observed, excess))
        haze = Haze(transmission, path_radiance, opacity, weight)
        # Dark ground amid snow or cloud is lit by it, which is no haze.
        glare = filters.smoothstep(witnesses(near).amin(0, keepdim=True), *GLARE_REFLECTANCE)
        cloud = filters.maximum(filters.smoothstep(opacity, 0, 0.5) * (weight > 0), 1)
        return haze.scaled(filters.smoothstep(excess, *NEGLIGIBLE_EXCESS) * (1 - cloud) * (1 - glare))


def even_veil(survey: Survey, sample: list[Cells]) -> float:
    """The blue reflectance by which most dark ground lies above its clear-sky floor, if that looks like haze.

    `sample` holds the cells of the survey's patches, beginning with their spectral bands.
    """
    if not survey.radiometry.is_reflectance:
        return 0
    prior = _choose_prior(survey, None)
    excess = side_by_side([_excess(prior, cells, 2) for cells in sample])[0]
    veil = float(quantiles(excess, joined(sample).weight[0] > 0, (0.35,)))
    return veil + 2 * FLOOR_MARGIN if VEIL_EXCESS[0] < veil < VEIL_EXCESS[1] else 0


def _excess(prior: _Prior, cells: Cells, radius: int) -> Tensor:
    """How far the dark channel lies above what clear ground explains, before refinement."""
    known = cells.weight > 0
    floors = to_device(torch.tensor(prior.floors), known.device)[:, None, None]
    darkest = cells.minimum.where(known, torch.inf)
    evidence = [of_bands(darkest, prior.witnesses) - floors]
    if prior.soil:
        blue, red, intercept = prior.soil
        above = (cells.mean[blue] - SOIL_SLOPE * cells.mean[red] - intercept) / (1 - SOIL_SLOPE)
        evidence.append(torch.where(known[blue] & known[red], above, torch.inf)[None])
    if prior.water:
        green, nir = prior.water
        wet = (cells.mean[nir] < cells.mean[green]) & known[nir]
        evidence.append(torch.where(wet, (cells.minimum[nir] - WATER_NIR_FLOOR) * 2, torch.inf)[None])
    least = filters.minimum(torch.cat(evidence).amin(0, keepdim=True), radius)
    return least.nan_to_num(posinf=0).clamp_min(0)


def _featureless(prior: _Prior, cells: Cells, observed: Cells, excess: Tensor) -> Tensor:
    """1 under a cloud deck that is too dim to pass for cloud by its brightness: no band shows any texture there."""
    weight = cells.weight.amax(0, keepdim=True)
    mean = filters.box_filter(weight, 1)
    relative = mean((observed.roughness / observed.mean.clamp_min(1e-3)).amax(0, keepdim=True))
    flat = 1 - filters.smoothstep(relative, *DECK_ROUGHNESS)
    if prior.has_floor:
        return flat * filters.smoothstep(excess, *DECK_EXCESS)
    # Counts have no floor to measure against, but cloud is about as bright in every band, unlike the sea.
    colour = observed.mean.amax(0, keepdim=True) / observed.mean.amin(0, keepdim=True).clamp_min(1e-3)
    return flat * (1 - filters.smoothstep(colour, *DECK_COLOUR)) * (len(observed.mean) >= 3)


def _choose_prior(survey: Survey, summary: Summary | None) -> _Prior:
    """`summary` is needed unless the scene is reflectance with a visible band."""
    count, level, wavelengths = len(survey.patches[0].spectral), survey.radiometry.level, survey.wavelengths_um
    blue, green, red, nir = (survey.radiometry.bands.position(wavelength) for wavelength in FLOOR_UM)
    visible = [band for band in (blue, green, red) if band is not None]
    water = None if green is None or nir is None else (green, nir)
    if level == "display":
        witnesses = visible or list(range(count))
        return _Prior(witnesses, [PICTURE_FLOOR] * len(witnesses), [PICTURE_WHITE] * count, [0] * count, picture=True)
    if level != "dn" and visible and wavelengths:
        floors = np.interp([wavelengths[band] for band in visible], FLOOR_UM, FLOORS[level]).tolist()
        soil = None if blue is None or red is None else (blue, red, SOIL_INTERCEPTS[level])
        return _Prior(visible, floors, [1] * count, [0] * count, soil, water)
    assert summary is not None
    # Haze shows best in the bands where the ground varies least, which needs no knowledge of their order.
    # The darker half of the scene sets the unit, since the brighter half may be the haze itself.
    spread = (
        torch.minimum(summary.spread, 3 * (summary.dark - summary.darkest) + summary.contrast).clamp_min(1e-3).flatten()
    )
    witnesses = visible or spread.argsort(stable=True)[:3].tolist()
    scale = RELATIVE_SPREAD / float(spread[witnesses].mean()) if level == "dn" else 1
    shift = (-summary.darkest * scale).flatten().tolist()
    return _Prior(witnesses, [RELATIVE_FLOOR] * len(witnesses), [scale] * count, shift, water=water, has_floor=False)
