"""One cloud-free image from many scenes on one grid: each pixel from the clearest scene, levelled where scenes meet."""

from dataclasses import dataclass, field, replace
from datetime import date
from itertools import combinations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from rsdehaze.methods.fitted import Fitted
from rsdehaze.methods.haze import Haze
from rsdehaze.ops.cells import CELL, Spread, strips
from rsdehaze.ops.filters import box_filter, maximum, smooth, smoothstep, tent
from rsdehaze.scene.validity import CLOUD
from tiling.grid import Window

# A step between two scenes is spread over a tent of this radius, in cells.
LEVEL_RADIUS = 10
# Scenes are ranked over a tent of this radius too, so that one scene gives large pieces rather than specks.
RANK_RADIUS = 4
HALO = CELL * (2 * LEVEL_RADIUS + 2 * RANK_RADIUS + 4)
# Where both scenes show the ground, one fades into the other under a tent of this radius.
FADE_RADIUS = 1
# A scene may take part in a fade from these scores up, which keeps cloud and its fringe out.
FADE_SCORE = (0.3, 0.5)
# Ground just beside a cloud keeps this share of its score, so that it still wins over cloud itself.
BESIDE_CLOUD = 0.2
# A later scene replaces an earlier one only if it is clearer by this much.
BETTER_BY = 0.03
# Across a seam between scenes of one date, a step of fewer standard errors than this is the ground's own.
SIGNIFICANT = (3, 5)
# Two scenes that differ by more than this, plus this share of the darker, show different things there, such as surf.
LEVEL_SPREAD = (0.025, 0.2)


@dataclass(frozen=True)
class _Part:
    """What a composite keeps of a scene that it has pixels from."""

    share: Tensor
    """Its share of each pixel, in half precision."""
    ground: Tensor
    """Its dehazed cell means."""
    shows: Tensor
    """How surely each cell shows the ground."""
    day: date | None


@dataclass
class Composite:
    """The best pixels so far of a window, to which scenes are added one at a time, so that only one is in memory."""

    window: Window
    image: Tensor
    """(band, row, column) in working units, dehazed."""
    change: Tensor
    """What dehazing added to `image`."""
    score: Tensor
    source: Tensor
    """The number of each pixel's scene, from 1; 0 where there is none."""
    classes: Tensor
    parts: dict[int, _Part] = field(default_factory=dict)
    """By the scene's number."""

    @classmethod
    def empty(cls, window: Window, bands: int) -> Composite:
        # Every pixel is the same as yet, so one is stored.
        image, plane = torch.zeros(()).expand(bands, *window.shape), torch.zeros(()).expand(window.shape)
        return cls(window, image, image, plane - torch.inf, plane.int(), plane.byte())

    def added(self, number: int, fitted: Fitted, bands: list[int], unit: float, device: torch.device) -> Composite:
        """With a scene's pixels where they are clearer. `bands` are its own for each of the composite's."""
        if self.score.min() > 1 - BETTER_BY:
            return self
        evidence = fitted.evidence(self.window, device, with_texture=False)
        if evidence is None:
            return self
        haze, whole = evidence.haze, Window.whole(self.window.shape)
        rank, shows = _rank(haze)
        score = Spread(rank).over(whole)[0]
        wins = score > self.score + BETTER_BY
        if not wins.any():
            return self
        scene, places = fitted.scene, [fitted.scene.spectral.index(band) for band in bands]
        hazy = torch.from_numpy(replace(scene, spectral=bands).image(self.window))
        valid, black = hazy[0].isfinite(), torch.tensor(scene.radiometry.black)[places, None, None]
        wins &= valid
        share = self._fade(wins, rank * (haze.weight == 1)).mul_(valid)
        own = replace(haze, transmission=haze.transmission[places], path_radiance=haze.path_radiance[places])
        invert = own.scaled(fitted.options.strength).inversion(torch.ones(1), torch.zeros(1), black)
        clear = hazy.nan_to_num_().clone()
        for strip in strips(len(bands), whole, clear.device):
            invert(clear[:, *strip.slices], strip)
        change = torch.sub(clear, hazy, out=hazy)
        changed = change.any(0)
        classes = haze.classes[0].byte().repeat_interleave(CELL, 0).repeat_interleave(CELL, 1)[whole.slices]
        rest = 1 - share
        parts = {earlier: replace(part, share=(part.share * rest).half()) for earlier, part in self.parts.items()}
        parts[number] = _Part(share.half(), haze.ground()[places] * unit, shows, scene.time and scene.time.date())
        return Composite(
            self.window,
            torch.lerp(self.image, clear.mul_(unit), share, out=clear),
            torch.lerp(self.change, change.mul_(unit), share, out=change),
            torch.where(wins, score, self.score),
            self.source.masked_fill(wins, number),
            torch.where(wins, torch.where(classes >= CLOUD, classes, changed), self.classes),
            {kept: part for kept, part in parts.items() if part.share.any()},
        )

    def _fade(self, wins: Tensor, rank: Tensor) -> Tensor:
        """A new scene's share of each pixel: `wins`, with a soft edge where the ground shows on both sides."""
        hard, whole = wins.float(), Window.whole(self.window.shape)
        if not self.parts:
            return hard
        everywhere = torch.ones_like(rank)
        won = smooth(avg_pool2d(hard[None], CELL, ceil_mode=True), everywhere, FADE_RADIUS)
        # Each side tapers off towards its own edge and its own cloud.
        fit = smoothstep(torch.cat([rank, avg_pool2d(self.score[None], CELL, ceil_mode=True)]), *FADE_SCORE)
        fit = fit * smoothstep(smooth(fit, everywhere, FADE_RADIUS), 0.6, 1)
        new, old = Spread(fit * torch.cat([won, 1 - won])).over(whole)
        old = old * (self.source > 0)
        return (new + 1e-3 * hard) / (new + old + 1e-3)

    def finished(self, core: Window) -> tuple[np.ndarray, np.ndarray]:
        """Over `core`: the levelled image, NaN where no scene reaches; and each pixel's scene and class."""
        inner, seams = core.relative_to(self.window), self._seams() if len(self.parts) > 1 else []
        image, source = self.image[:, *inner.slices].clone(), self.source[inner.slices]
        areas = {number: _tent(_pooled(part.share[None].float())) for number, part in self.parts.items()}
        total = sum(areas.values(), torch.tensor(1e-6))
        offsets = dict.fromkeys(self.parts, torch.zeros(()))
        for first, second in combinations(self.parts, 2):
            if (areas[first] * areas[second]).any():
                # At the seam the two shares add up to 1, so the scenes meet half way.
                step = self._step(first, second, seams)
                offsets[first] = offsets[first] + step * areas[second] / total
                offsets[second] = offsets[second] - step * areas[first] / total
        darkest = -0.9 * image.clamp_min(0)
        for number, offset in offsets.items():
            if offset.any():
                image.addcmul_(
                    torch.maximum(Spread(offset).over(inner), darkest), self.parts[number].share[inner.slices]
                )
        origin = torch.stack([source, self.classes[inner.slices].int()])
        return image.masked_fill_(source == 0, torch.nan).numpy(), origin.numpy()

    def _seams(self) -> list[tuple[Tensor, Tensor]]:
        """Across and then down: the flat positions of neighbouring pixels that show the ground in different scenes."""
        source, width = self.source.masked_fill(self.classes >= CLOUD, 0), self.source.shape[1]
        seams = []
        for here, there, distance in ((source[:, :-1], source[:, 1:], 1), (source[:-1], source[1:], width)):
            rows, columns = (here != there).nonzero().T
            both_show = (here[rows, columns] > 0) & (there[rows, columns] > 0)
            first = (rows * width + columns)[both_show]
            seams.append((first, first + distance))
        return seams

    def _step(self, first: int, second: int, seams: list[tuple[Tensor, Tensor]]) -> Tensor:
        """How much brighter the second scene is near their seam: from their overlap, or else across it."""
        one, other = self.parts[first], self.parts[second]
        ours, theirs = one.ground, other.ground
        source, width = self.source.flatten(), self.source.shape[1]
        sums = torch.zeros((3 * len(ours) + 1, ours[0].numel()))
        for here, there in seams:
            forward, back = ((source[here] == a) & (source[there] == b) for a, b in ((first, second), (second, first)))
            sign, here, there = (part[forward | back] for part in (forward.float() - back.float(), here, there))
            change, step = (
                (part[:, there] - part[:, here]) * sign for part in (self.change.flatten(1), self.image.flatten(1))
            )
            own, cell = step - change, here // width // CELL * ours.shape[2] + here % width // CELL
            sums.index_add_(1, cell, torch.cat([change, own, own * own, sign.abs()[None]]) / CELL**2)
        sums, across = sums.unflatten(1, ours.shape[1:]), torch.zeros_like(ours)
        near = maximum((sums[-1:] > 0).float(), 1)
        if near.any():
            *totals, count = _tent(sums).split(len(ours))
            change, own, squares = (part / (count + 1e-6) for part in totals)
            if one.day is None or other.day is None or one.day == other.day:
                pixels = count * CELL**2 * (2 * LEVEL_RADIUS + 1) ** 2
                errors = own.abs() / ((squares - own * own).clamp_min(1e-10) / (pixels / 4).clamp_min(1)).sqrt()
                own = own * smoothstep(errors, *SIGNIFICANT)
            across = change + own
        weight = one.shows * other.shows * (0.02 + near) * (theirs - ours).isfinite()
        difference = (theirs - ours).nan_to_num()
        usual = LEVEL_SPREAD[0] + LEVEL_SPREAD[1] * torch.minimum(ours, theirs).nan_to_num().clamp_min(0)
        weight = weight / (1 + (difference / usual).amax(0) ** 4 + (difference / usual).amin(0) ** 4)
        total, count = _tent(torch.stack([difference * weight, weight]))
        return (total + 1e-3 * across) / (count + 1e-3)


def _rank(haze: Haze) -> tuple[Tensor, Tensor]:
    """Each cell's score, from 1 for clear down to 0 for cloud; and how surely it shows the ground."""
    known = (haze.weight > 0).float()
    hidden = smoothstep(haze.hidden, 0.1, 0.7) * known
    doubt = box_filter(known, 1)(maximum(hidden, 2))
    own = (1 - torch.lerp(doubt, hidden, BESIDE_CLOUD)) * (1 - 0.5 * smoothstep(haze.amount, 0, 0.5).sqrt())
    return 0.6 * own + 0.4 * smooth(own, known, RANK_RADIUS), (1 - doubt) * (haze.weight == 1)


def _pooled(image: Tensor) -> Tensor:
    return avg_pool2d(image, CELL, ceil_mode=True, divisor_override=CELL**2)


def _tent(cells: Tensor) -> Tensor:
    return tent(cells, LEVEL_RADIUS)
