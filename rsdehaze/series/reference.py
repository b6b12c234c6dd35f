"""What other dates say about a place, cell by cell, and the clear reference that they give together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from rsdehaze.methods.base import Patch
from rsdehaze.methods.haze import Haze
from rsdehaze.networks.physnet import TEXTURE_SLOTS, Guidance, texture_moments
from rsdehaze.networks.slots import BLUE, CORRECTED, NIR, RED, slot_bands
from rsdehaze.ops.cells import CELL, cells_under, floats, halved, strips, texture
from rsdehaze.ops.filters import box_filter, maximum, smoothstep
from rsdehaze.scene.radiometry import Radiometry
from tiling.grid import Window

# A date counts a third as much for each such change, in reflectance, that dehazing made to it.
DOUBTFUL_CORRECTION = 0.015
# A cell that may be cloud or shadow stops counting between these chances, and so do its neighbours.
DOUBTFUL_CHANCE = (0.15, 0.5)
# A date that is this much bluer than the others still has a veil; one this much darker in the infrared, a shadow.
ODD_BLUE, ODD_DARKNESS = 0.006, 0.15
# A veil adds no more red than blue. Where red differs this many times as much, the ground changed, as at a harvest.
GROUND_REDDENING = (1.1, 1.6)
# Ground laid bare since the other dates looks veiled beside them. They are no guide where red rose more than this many
# times as much as blue, by a margin in this range, as a mean over that radius.
BARED_REDDENING, BARED_RED, CHANGE_RADIUS_CELLS = 1.1, (0.003, 0.012), 4
# Dates closer than this differ about as much as dates this far apart, by the sun and the angle of view.
MIN_DAYS = 5


@dataclass(frozen=True)
class Evidence:
    """One date's estimate on its own, over the cells of a window."""

    haze: Haze
    texture: Tensor | None
    """See `ops.cells.texture`; for the `TEXTURE_SLOTS`, in half precision."""
    radiometry: Radiometry
    days: float = 0
    """From the date that it is evidence for; negative before it."""

    @classmethod
    def of(cls, patch: Patch, haze: Haze, window: Window, with_texture: bool = True) -> Evidence:
        """From a patch and its haze. `window` lies within the patch, and begins at a cell's corner."""
        inner = window.relative_to(patch.window)
        cells = cells_under(inner)
        fine = texture_of(patch.part(inner)).bfloat16() if with_texture else None
        return cls(haze.map(lambda field: field[:, *cells.slices].clone()), fine, patch.radiometry)

    def to(self, device: torch.device | str) -> Evidence:
        fine = None if self.texture is None else self.texture.to(device)
        return replace(self, haze=self.haze.map(lambda field: field.to(device)), texture=fine)

    def slots(self, bands: Tensor) -> Tensor:
        """A (spectral band, ...) field as (slot, ...); NaN for the slots that it lacks."""
        result = bands.new_full((CORRECTED, *bands.shape[1:]), torch.nan)
        for slot, position in _slot_positions(self.radiometry).items():
            result[slot] = bands[position]
        return result

    def clearness(self) -> Tensor:
        """From 1 where the date is surely clear to 0 where it has no ground to show."""
        haze = self.haze
        doubt = maximum(smoothstep(haze.hidden, *DOUBTFUL_CHANCE) * (haze.weight > 0), 1)
        unit = 1 if self.radiometry.is_reflectance else 3
        return (
            (1 - doubt)
            * smoothstep(haze.weight, 0.5, 1)
            * (0.1 + 0.9 * torch.exp(haze.correction() / (-unit * DOUBTFUL_CORRECTION)))
        )


def texture_of(patch: Patch) -> Tensor:
    """(texture slot, 16, cell row, cell column), in working units; 0 for a band that the scene lacks."""
    (rows, columns), device = patch.window.shape, patch.values.device
    result = torch.zeros((len(TEXTURE_SLOTS), 16, -(-rows // CELL), -(-columns // CELL)), device=device)
    filled = slot_bands(patch.radiometry.bands)
    for plane, band in ((plane, filled[slot]) for plane, slot in enumerate(TEXTURE_SLOTS) if slot in filled):
        for strip in strips(1, patch.whole, device):
            image = floats(patch.values[:, *strip.slices], [band])[0]
            if patch.valid is not None:
                image.masked_fill_(~patch.valid[band, *strip.slices], torch.nan)
            if any(margins := (0, -strip.shape[1] % CELL, 0, -strip.shape[0] % CELL)):
                image = pad(image, margins, value=torch.nan)
            part = texture(halved(image)).mul_(patch.radiometry.scales[band])
            result[plane, :, strip.top // CELL : strip.top // CELL + part.shape[1]] = part
    return result


def weights(others: Sequence[Evidence], radiometry: Radiometry) -> tuple[Tensor, Tensor]:
    """Each date's share of the reference in each cell, and how clear it is there: both (date, 1, row, column).

    The clear dates nearest in time count most, and those before and after are balanced as interpolation would.
    """
    clearness = torch.stack([other.clearness() for other in others])
    days = clearness.new_tensor([other.days for other in others])[:, None, None, None]
    distance = days.abs() + MIN_DAYS
    levels = torch.stack(
        [
            other.slots(other.haze.ground())[[BLUE, RED, NIR]] * other.radiometry.in_units_of(radiometry)
            for other in others
        ]
    )
    known = clearness * levels.isfinite()
    levels = box_filter(known, 1)(levels.nan_to_num())
    usual = (levels * known / distance).sum(0) / (known / distance).sum(0).clamp_min(1e-9)
    blue, red, nir = ((levels - usual) * (known > 0)).split(1, 1)
    blue = blue * (1 - smoothstep(red / blue.where(blue != 0, 1), *GROUND_REDDENING))
    oddness = (
        blue / (ODD_BLUE if radiometry.is_reflectance else 3 * ODD_BLUE)
        + (-nir / (usual[2] + 0.05) / ODD_DARKNESS - 1).clamp_min(0) ** 2
    )
    trust = clearness * torch.sigmoid(-oddness.clamp(-2, 8))
    weight = trust * trust / distance**2
    shares = torch.zeros_like(weight)
    for side in (days <= 0, days > 0):
        own = weight * side
        own = own / own.sum(0).clamp_min(1e-20)
        shares += own * (own * trust * trust / distance).sum(0)
    return shares / shares.sum(0).clamp_min(1e-20), clearness


def guidance(patch: Patch, today: Tensor, scale: Tensor, shift: Tensor) -> Guidance:
    """The clear reference from a patch's other dates, in its working units times `scale` plus `shift` for each slot.

    `today` holds the patch's own mean in each slot and cell, in those units.
    """
    shares, clearness = weights(patch.others, patch.radiometry)
    means = covered = days = torch.zeros((), device=shares.device)
    own = texture_of(patch)
    fine = torch.zeros_like(own)
    for other, share in zip(patch.others, shares, strict=True):
        assert other.texture is not None
        unit, ground = other.radiometry.in_units_of(patch.radiometry), other.slots(other.haze.ground())
        means, covered = means + ground.nan_to_num() * (share * unit), covered + ground.isfinite() * share
        contrast = (share * unit / other.slots(other.haze.transmission)[list(TEXTURE_SLOTS)]).nan_to_num_()
        fine.addcmul_(other.texture, contrast[:, None])
        days = days + share * abs(other.days)
    quality = (shares * clearness).sum(0)
    known = smoothstep(covered, 0.2, 0.6) * smoothstep(quality, 0.02, 0.1)
    moments = texture_moments(own, fine) * scale[list(TEXTURE_SLOTS)].square().repeat(3, 1, 1)
    mean = means / covered.clamp_min(1e-6) * scale + shift
    rise = ((today - mean) * known * (today != 0))[[BLUE, RED]]
    blue, red = box_filter(torch.ones_like(quality), CHANGE_RADIUS_CELLS)(rise)
    known = known * (1 - smoothstep(red - BARED_REDDENING * blue.clamp_min(0), *BARED_RED) * smoothstep(blue, 0, 0.005))
    return Guidance(mean[None], known[None], moments[None], quality[None], days.clamp(2, 90)[None])


def _slot_positions(radiometry: Radiometry) -> dict[int, int]:
    spectral = radiometry.bands.having("spectral")
    return {slot: spectral.index(band) for slot, band in slot_bands(radiometry.bands).items() if band in spectral}
