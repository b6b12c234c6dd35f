"""Non-local dehazing."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.dcp_he import brightest_haze, dark_channel
from rsdehaze.methods.needs import colour_bands
from rsdehaze.methods.other_bands import ColourInversion
from rsdehaze.methods.picture import Picture
from rsdehaze.ops import filters
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header

# 33 x 33 directions are about the paper's 1000.
SIDE = 33
AIRLIGHT_RADIUS = 7
# A line of fewer pixels may well hold no haze-free one.
ENOUGH_PIXELS = 50
LEAST_TRUST = 0.01


@dataclass(frozen=True)
class HazeLines(Method):
    """Haze-lines, for RGB: pixels of one colour lie on a line to the airlight, and its far end is haze-free.

    Berman, Treibitz and Avidan (2016). Pixels are grouped by the direction of I - A, and r = |I - A|:

        t = max(r / max_line(r), 1 - min_band(I / A))

    The paper regularises t by least squares over the whole picture. Here a guided filter does, weighted by how
    full each line is, so that a tile needs only its halo. A is He's. Other bands get t ^ (0.56 / wavelength).
    """

    radius: int = parameter(30, "radius of the guided filter, in pixels", 0, 200)
    t0: float = parameter(0.1, "least transmission", 0.01, 1)

    def check(self, header: Header, bands: BandSet, options: Options) -> None:
        colour_bands("haze-lines", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        rgb = colour_bands("haze-lines", survey.header, survey.radiometry.bands)
        airlight = brightest_haze(
            survey, lambda patch: dark_channel(patch.image(rgb), patch.weight(rgb), AIRLIGHT_RADIUS)
        )
        light = [airlight[survey.patches[0].spectral.index(band)] for band in rgb]
        colours = survey.values(rgb)
        line, distance = _polar(colours[:, ~colours.isnan().any(0)] - torch.tensor(light)[:, None])
        ends = torch.zeros(SIDE**2).scatter_reduce_(0, line, distance, "amax")
        trust = (line.bincount(minlength=SIDE**2) / ENOUGH_PIXELS).clamp(LEAST_TRUST, 1)
        inversion = ColourInversion.of(survey, Picture.of(survey, rgb), airlight)
        facts = {"airlight": airlight, "lines": int((ends > 0).sum())}
        return Restorer(partial(self._restore, inversion, light, ends, trust), 2 * self.radius, facts=facts)

    def _restore(
        self, inversion: ColourInversion, light: list[float], ends: Tensor, trust: Tensor, patch: Patch
    ) -> Tensor:
        rgb, airlight = inversion.picture.bands, patch.tensor(light)
        ends, trust = ends.to(airlight.device), trust.to(airlight.device)

        def planes(part: Patch) -> Tensor:
            image = part.image(rgb)
            line, distance = _polar(image - airlight)
            rough = torch.maximum(distance / ends[line].clamp_min(1e-6), 1 - (image / airlight).amin(0))
            return torch.stack([rough.clamp_(self.t0, 1), part.weight(rgb).amin(0) * trust[line]])

        rough, weight = patch.stripwise(planes).split(1)
        transmission = inversion.refined(patch, rough, weight, self.radius)
        # With no whole colour in reach there is no estimate.
        transmission.masked_fill_(filters.maximum(weight, self.radius) == 0, 1)
        return inversion.restore(patch, transmission.clamp_(self.t0, 1))


def _polar(offset: Tensor) -> tuple[Tensor, Tensor]:
    """The number of each (3, ...) vector's direction, and its length.

    Directions are cells of an octahedron unfolded into a square, which needs no search for the nearest.
    """
    red, green, blue = offset / offset.abs().sum(0).clamp_min(1e-9)
    across, down = (
        torch.where(blue > 0, (1 - other.abs()).copysign(own), own) for own, other in ((red, green), (green, red))
    )
    # The odd factor keeps the simple ratios of whole numbers off the cells' edges, where rounding would decide.
    column, row = ((axis * 0.499871 + 0.5).mul_(SIDE).long() for axis in (across, down))
    return row * SIDE + column, offset.square().sum(0).sqrt_()
