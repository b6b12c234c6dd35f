"""Filling cloud and shadow from the corrected pixels of other dates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.methods.haze import Haze
from rsdehaze.ops.cells import Spread
from rsdehaze.ops.encode import Correction
from rsdehaze.ops.filters import box_filter, maximum, smoothstep, tent
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.series.reference import MIN_DAYS, Evidence, weights
from tiling.grid import Window

# The fringe of a cloud is filled too, and fades out over this many cells.
FRINGE_CELLS = 2
# The other dates are matched to the clear ground under tents of these radii. The nearest that finds enough wins.
MATCH_RADII = (9, 3, 1)
REACH_CELLS = 2 * max(MATCH_RADII) + FRINGE_CELLS + 4
# Today's ground counts a third as much in that match for each such change, in working units, that dehazing made to it.
DOUBTFUL_CORRECTION = 0.004
# A clear date takes this share of what nearer dates have left. Keeping some for the next evens out one date's noise.
NEAREST_SHARE = 0.75
# A date with less than this share of the clear reference is odd among the others, as under a cloud that was missed.
ODD_SHARE = 0.03
# How far two dates usually differ beyond an offset, and how little at best, in working units.
USUAL_MISMATCH, MIN_MISMATCH = 0.01, 0.003
# A date that lies this far from the blend of them all counts half.
OTHER_GROUND = 0.06
# A date that gives less than this share of a cell is left out, so that few dates need to be read.
MIN_SHARE = (0.03, 0.1)


@dataclass(frozen=True)
class FillSource:
    """Another date that can give pixels."""

    evidence: Evidence
    bands: list[int]
    """Its position for each spectral band of the scene."""
    read: Callable[[], Tensor]
    """Reads those bands over the tile's core, in its working units."""


@dataclass(frozen=True)
class Fill:
    """The ground under a tile's cloud and shadow."""

    inner: Window
    """The tile's core within its padded window."""
    image: Tensor
    """Over the core, in working units."""
    pixel_share: Tensor
    """Its share of each pixel of the core."""
    cell_share: Tensor
    """Its share of each cell of the padded window."""

    def after(self, correct: Correction, scale: Tensor, offset: Tensor) -> Correction:
        """`correct`, and then this image in its share of each pixel. `scale` and `offset` are the stored values'."""

        def blend(stored: Tensor, strip: Window) -> Tensor:
            rows, columns = strip.relative_to(self.inner).slices
            image = (self.image[:, rows, columns] - offset) / scale
            return correct(stored, strip).lerp_(image, self.pixel_share[:, rows, columns])

        return blend


def find_fill(haze: Haze, radiometry: Radiometry, sources: Sequence[FillSource], inner: Window) -> Fill | None:
    """None if nothing can be filled. `haze` and the evidence cover a tile's padded window, and `inner` is its core."""
    dates = [source.evidence for source in sources]
    trust, clearness = weights(dates, radiometry)
    hidden = smoothstep(haze.hidden, 0.4, 0.5) * (haze.weight > 0)
    wanted = box_filter(haze.weight, 1)(maximum(hidden, FRINGE_CELLS))
    cover = wanted * smoothstep((trust * clearness).sum(0), 0.005, 0.02)
    alpha = Spread(cover).over(inner)
    if not alpha.any():
        return None
    own, units = haze.ground(), [date.radiometry.in_units_of(radiometry) for date in dates]
    others = torch.stack(
        [one.evidence.haze.ground()[one.bands] * unit for one, unit in zip(sources, units, strict=True)]
    )
    differences = own - others
    known = (1 - wanted) * _surely_clear(haze) * clearness * differences.isfinite().all(1, keepdim=True)
    differences.nan_to_num_()
    usable = smoothstep(clearness, 0.1, 0.9) * smoothstep(trust, 0, ODD_SHARE) + 1e-3 * trust
    shares = _interpolation(usable, [date.days for date in dates]) / _mismatch(differences, known)
    shares = _agreeing(shares, others)
    shares = shares * smoothstep(shares, *MIN_SHARE)

    total, weight = torch.zeros((len(own), *inner.shape), device=own.device), torch.zeros_like(alpha)
    for number, source in enumerate(sources):
        part = Spread(shares[number]).over(inner) * (alpha > 0)
        if part.any():
            other = source.evidence.haze
            gain = units[number] / other.transmission[source.bands]
            offset = _matched(differences[number], known[number]) - other.path_radiance[source.bands] * gain
            gain, offset = Spread(torch.cat([gain, offset])).over(inner).chunk(2)
            image = torch.addcmul(offset, gain, source.read())
            part = part * image[:1].isfinite()
            total.addcmul_(image.nan_to_num_(), part)
            weight += part
    return Fill(inner, total / weight.clamp_min(1e-9), alpha * smoothstep(weight, 0, 1e-3), cover)


def _surely_clear(haze: Haze) -> Tensor:
    """How far each cell of today's ground can be trusted. Haze that is left in it would be carried into the gaps."""
    doubt = maximum(smoothstep(haze.hidden, 0.05, 0.3) * (haze.weight > 0), 1)
    return haze.weight * (1 - doubt) * torch.exp(haze.correction() / -DOUBTFUL_CORRECTION)


def _interpolation(usable: Tensor, days: list[float]) -> Tensor:
    """Weights as of linear interpolation between the nearest usable dates before and after: (date, 1, row, column)."""
    result = torch.zeros_like(usable)
    for side in (True, False):
        dates = sorted((date for date, away in enumerate(days) if (away > 0) == side), key=lambda date: abs(days[date]))
        left, nearness = torch.ones_like(usable[0]), torch.zeros_like(usable[0])
        for date in dates:
            result[date] = left * usable[date] * NEAREST_SHARE
            left -= result[date]
            nearness += result[date] / (abs(days[date]) + MIN_DAYS)
        result[dates] *= nearness / result[dates].sum(0).clamp_min(1e-20)
    return result


def _mismatch(differences: Tensor, weight: Tensor) -> Tensor:
    """The variance of each date's difference from today, around each cell. It is high across a harvest."""
    squares = differences.square().mean(1, keepdim=True)
    sums = tent(torch.cat([differences, squares, torch.ones_like(weight)], 1) * weight, max(MATCH_RADII))
    total, squares, count = sums.split([differences.shape[1], 1, 1], 1)
    scatter = (squares - total.square().mean(1, keepdim=True) / (count + 1e-6)).clamp_min(0)
    prior = 0.02
    return (scatter + prior * USUAL_MISMATCH**2) / (count + prior) + MIN_MISMATCH**2


def _agreeing(weight: Tensor, grounds: Tensor) -> Tensor:
    """Shares that add up to 1, less for a date that shows other ground than most, as one after a harvest does."""
    grounds, weight = grounds.nan_to_num(), weight / weight.sum(0).clamp_min(1e-20)
    distance = (grounds - (grounds * weight).sum(0)).square().mean(1, keepdim=True)
    weight = weight / (distance + OTHER_GROUND**2)
    return weight / weight.sum(0).clamp_min(1e-20)


def _matched(difference: Tensor, weight: Tensor) -> Tensor:
    """The difference between two dates where both show the ground, carried into the gaps. Far from any, it is 0."""
    trusted, result = torch.cat([difference * weight, weight]), torch.zeros_like(difference)
    for radius in MATCH_RADII:
        total, count = tent(trusted, radius).split([len(difference), 1])
        prior = 0.004 if radius == max(MATCH_RADII) else 0.15
        result = (total + prior * result) / (count + prior)
    return result
