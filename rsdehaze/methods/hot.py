"""The haze-optimized transform."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter, side_by_side
from rsdehaze.methods.needs import colour_bands
from rsdehaze.methods.path_radiance import ENVELOPE_QUANTILE, falling, lower_envelope, slopes, subtract
from rsdehaze.ops import filters
from rsdehaze.ops.cells import CELL, Spread
from rsdehaze.ops.curves import band_quantiles, look_up
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header

# A window of five cells nearly always holds dark ground, so its darkest blue ranks the haze.
DARK_RADIUS_CELLS = 2
CURVE_LEVELS = 256
# Cells beyond this are cloud or roofs, and lose no more than the rest.
THICKEST_QUANTILE = 0.995


@dataclass(frozen=True)
class HazeOptimizedTransform(Method):
    """Haze-optimized transform: subtracts by each area's distance from the clear line of red against blue.

    Zhang, Guindon and Cihlar (2002). Clear ground lies on a line at an angle theta to the blue axis:

        HOT = blue sin(theta) - red cos(theta),    J_b = I_b - (dark_b(HOT) - dark_b(clear))

    dark_b is the band's dark edge among pixels of one HOT level. The paper picks clear areas by eye; here they
    are those with the darkest blue. HOT is taken on 8 px cells, and the haze is held to fall with wavelength.
    """

    clear: float = parameter(0.25, "share of the scene taken as clear", 0.01, 0.9)
    radius: int = parameter(1, "HOT is averaged over this radius, in cells of 8 pixels", 0, 16)

    def check(self, header: Header, bands: BandSet, options: Options) -> None:
        colour_bands("hot", header, bands, "blue", "red")

    def prepare(self, survey: Survey) -> Restorer:
        pair = colour_bands("hot", survey.header, survey.radiometry.bands, "blue", "red")
        sample = [patch.cells(pair) for patch in survey.patches]
        known = side_by_side([cells.weight for cells in sample])[:, 0].amin(0) > 0
        if not known.any():
            return Restorer(Patch.image)
        dark = [filters.valid_minimum(cells.minimum[:1], cells.weight[:1], DARK_RADIUS_CELLS) for cells in sample]
        haziness = side_by_side(dark)[:, 0, known]
        clear = haziness[0] <= band_quantiles(haziness, self.clear)[0]
        blue, red = side_by_side([cells.mean for cells in sample])[:, 0, known][:, clear]
        # Red varies more than blue does, so it is the better abscissa.
        theta = math.atan2(1, float(slopes(red, blue[None]).clamp(0, 2)))

        hot = survey.gather(partial(self._hot, pair, theta))[0, 0, known]
        cells = survey.cells()
        minima = cells.minimum.masked_fill(cells.weight == 0, torch.nan)[:, 0, known]
        start = float(hot[clear].median())
        hazy = hot >= start
        levels, edges = lower_envelope(hot[hazy], minima[:, hazy])
        rise = falling(survey, (edges - band_quantiles(minima[:, clear], ENVELOPE_QUANTILE)).cummax(0).values)
        # The last level is the middle of its pixels; beyond it the haze goes on rising in proportion.
        reached = max(float(levels[-1]) - start, 1e-4)
        span = max(float(band_quantiles(hot[None], THICKEST_QUANTILE)) - start, reached)
        knots = [start, *levels.tolist(), start + span]
        rise = torch.cat([rise, rise[-1:] * span / reached])
        grid = np.linspace(start, start + span, CURVE_LEVELS)
        curves = np.array([np.interp(grid, knots, [0, *band]) for band in rise.T.tolist()])
        facts = {"clear_line_degrees": math.degrees(theta), "clear_hot": start, "most_removed": rise[-1].tolist()}
        return Restorer(partial(self._restore, pair, theta, start, span, curves), (self.radius + 1) * CELL, facts=facts)

    def _hot(self, pair: list[int], theta: float, patch: Patch) -> Tensor:
        cells = patch.cells(pair)
        hot = cells.mean[:1] * math.sin(theta) - cells.mean[1:] * math.cos(theta)
        return filters.box_filter(cells.weight.amin(0, keepdim=True), self.radius)(hot)

    def _restore(
        self, pair: list[int], theta: float, start: float, span: float, curves: np.ndarray, patch: Patch
    ) -> Tensor:
        level = (self._hot(pair, theta, patch) - start) / span
        path_radiance = look_up(level.new_tensor(curves), level)
        return subtract(patch.image(), Spread(path_radiance).over(patch.whole))
