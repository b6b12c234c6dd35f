"""Methods that only subtract, J = I - L, with L read off the scene's dark pixels."""

import math
from bisect import bisect
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from rsdehaze.errors import MethodError
from rsdehaze.methods.base import Method, Patch, Restorer, Survey, colour_bands, parameter
from rsdehaze.methods.haze import MIN_KEPT
from rsdehaze.ops import filters
from rsdehaze.ops.cells import CELL, Spread, side_by_side
from rsdehaze.ops.curves import band_quantiles, look_up
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BLUE_UM, BandSet
from rsdehaze.scene.header import Header

# The dark edge of a scatter plot: low enough to be the same kind of ground at every level, and above stray pixels.
ENVELOPE_QUANTILE = 0.05
ENVELOPE_LEVELS = 12


def subtract(image: Tensor, path_radiance: Tensor) -> Tensor:
    """Changes `image` in place. Water and shadow keep some brightness, and so their texture."""
    return image.sub_(torch.minimum(path_radiance, image.clamp_min(0).mul_(1 - MIN_KEPT)))


def lower_envelope(index: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Levels of a haze index with equally many pixels, and the (level, band) dark edge of (band, pixel) values."""
    groups = [group for group in index.argsort(stable=True).tensor_split(ENVELOPE_LEVELS) if len(group)]
    dark = [band_quantiles(values[:, group], ENVELOPE_QUANTILE)[0] for group in groups]
    return torch.stack([index[group].median() for group in groups]), torch.stack(dark)


def slopes(index: Tensor, values: Tensor) -> Tensor:
    """The least-squares slope of each band of (band, pixel) values on an index; 0 if that does not vary."""
    index, values = index.double() - index.double().mean(), values.double()
    covariance = ((values - values.mean(1, keepdim=True)) * index).mean(1)
    return (covariance / (index.square().mean() + 1e-12)).nan_to_num(0).float()


def falling(survey: Survey, haze: Tensor) -> Tensor:
    """(..., band) haze, no more in any band than in a shorter one. Bands of unknown wavelength count as longest."""
    bands = survey.radiometry.bands
    lengths = [bands.bands[index].wavelength_um or np.inf for index in bands.having("spectral")]
    order = torch.tensor(lengths).argsort(stable=True)
    return haze.clamp_min(0)[..., order].cummin(-1).values[..., order.argsort()]


# Chavez's skies from very clear to very hazy. His limits are Landsat 5 counts of blue; these are their reflectances.
EXPONENTS = (4.0, 2.0, 1.0, 0.7, 0.5)
SKY_LIMITS = (0.08, 0.11, 0.14, 0.17)


@dataclass(frozen=True)
class DarkObjectSubtraction(Method):
    """Dark-object subtraction: one offset per band, which also removes a clear sky's own light.

    Chavez (1988, 1996). The dark tail of blue (or the shortest band), less a 1% reflector, is its path radiance:

        L_b = (dark_0 - 0.01) (wavelength_b / wavelength_0) ^ -n,    J_b = I_b - L_b

    No band loses more than its own dark tail. Without reflectance or wavelengths, L_b = dark_b - 0.01 white.
    """

    percentile: float = parameter(0.1, "the dark object is this percentile of a band", 0, 50)
    reflector: float = parameter(0.01, "the dark object's own reflectance", 0, 0.2)
    exponent: float = parameter(-1.0, "n, from 4 (very clear) to 0.5 (very hazy); negative to choose it", -1, 4)

    def prepare(self, survey: Survey) -> Restorer:
        dark = band_quantiles(survey.values(), self.percentile / 100)[0].clamp_min(0)
        path, exponent = (dark - self.reflector).clamp_min(0), None
        if survey.radiometry.is_reflectance and survey.wavelengths_um:
            wavelengths, blue = torch.tensor(survey.wavelengths_um), survey.radiometry.bands.position(BLUE_UM)
            start = int(wavelengths.argmin()) if blue is None else blue
            exponent = self.exponent if self.exponent >= 0 else EXPONENTS[bisect(SKY_LIMITS, float(dark[start]))]
            path = torch.minimum(path[start] * (wavelengths / wavelengths[start]) ** -exponent, dark)
        return Restorer(partial(_restore, path.tolist()), facts={"path_radiance": path.tolist(), "exponent": exponent})


def _restore(path_radiance: list[float], patch: Patch) -> Tensor:
    return subtract(patch.image(), patch.tensor(path_radiance))


# A clear sky over low ground shows up to this much in the band; less variation than that is no cirrus.
CLEAR_REFLECTANCE = 0.002
# The slope is one over the transmission of the vapour above the cloud. A steeper one belongs to lower cloud.
MAX_SLOPE = 4.0


@dataclass(frozen=True)
class CirrusCorrection(Method):
    """Subtracts thin cirrus as the 1.38 um band shows it; for top-of-atmosphere scenes that have that band.

    Gao et al. (1998, 2002). Water vapour hides the ground in the cirrus band C, so each band's dark edge rises
    along a line against it:

        J_b = I_b - k_b (C - C_clear)

    k_b is that line's slope, held to fall with wavelength. High, dry ground shows in C and is darkened wrongly.
    """

    radius: int = parameter(1, "the cirrus band is averaged over this radius, in pixels, against its noise", 0, 30)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        if not bands.having("cirrus"):
            raise MethodError(
                f"cirrus needs the 1.38 um band (Sentinel-2 B10, Landsat 8 B9), which {header.name} lacks; "
                "if it is there, name it with --bands"
            )

    def prepare(self, survey: Survey) -> Restorer:
        if survey.radiometry.level == "sr":
            raise MethodError(
                f"cirrus works on top-of-atmosphere values, but {survey.header.name} is surface reflectance; "
                "if that is wrong, pass --level toa"
            )
        band = survey.radiometry.bands.having("cirrus")[:1]
        cirrus = survey.values(band)[0]
        known = ~cirrus.isnan()
        if not known.any():
            raise MethodError(f"the cirrus band of {survey.header.name} holds no valid pixel")
        lowest, highest = band_quantiles(cirrus[None], 0.01, 0.99).flatten().tolist()
        clear = min(lowest, CLEAR_REFLECTANCE) if survey.radiometry.is_reflectance else lowest
        clouded = known & (cirrus > lowest + CLEAR_REFLECTANCE)
        rates = [0.0] * len(survey.patches[0].spectral)
        if highest - lowest > CLEAR_REFLECTANCE:
            # Where most of the scene is clear, its levels would say more about the ground than about cirrus.
            levels, dark = lower_envelope(cirrus[clouded], survey.values()[:, clouded])
            rates = falling(survey, slopes(levels, dark.T)).clamp_max(MAX_SLOPE).tolist()
        return Restorer(
            partial(self._restore, band, clear, rates), self.radius, facts={"slopes": rates, "clear": clear}
        )

    def _restore(self, band: list[int], clear: float, rates: list[float], patch: Patch) -> Tensor:
        cirrus = filters.box_filter(patch.weight(band), self.radius)(patch.image(band) - clear)
        return subtract(patch.image(), patch.tensor(rates) * cirrus.clamp_min_(0))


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

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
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


# Haze stands out from the ground only in visible light.
MAX_VISIBLE_UM = 0.7
# The map's blocks that rise furthest over their surroundings are bright objects.
ORDINARY_SHARE = 0.9


@dataclass(frozen=True)
class HazeThicknessMap(Method):
    """Haze thickness map: subtracts a fine map of local dark pixels, scaled for each band.

    Makarau, Richter, Müller and Reinartz (2014). From the two shortest bands, extrapolate a shorter one:

        HTM = median(min_block(2 I_1 - 0.95 I_2)),    J_b = I_b - k_b (HTM - mean_clear(HTM))

    Hazy is where the same map at `window` pixels is above its mean. k_b is the slope of the band's own map on HTM
    there, held to fall with wavelength. Bright objects narrower than `objects` are cut down to their surroundings.
    """

    block: int = parameter(3, "side of the blocks searched for a dark pixel, in pixels", 2, 16)
    window: int = parameter(21, "side of the window that tells hazy from clear, in pixels", 3, 200)
    objects: int = parameter(63, "width of the largest bright object to fill in, in pixels", 0, 300)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        _shortest(header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        pair = _shortest(survey.header, survey.radiometry.bands)
        maps = [self._map(pair, patch) for patch in survey.patches]
        fine = side_by_side(maps)[0, 0]
        known = fine.isfinite()
        if not known.any():
            return Restorer(Patch.image)
        ground = side_by_side([self._ground(part) for part in maps])[0, 0, known]
        allowance = float(band_quantiles((fine[known] - ground)[None], ORDINARY_SHARE))
        thickness = torch.minimum(fine[known], ground + allowance)
        wide = side_by_side([filters.minimum(part, self.window // self.block // 2) for part in maps])[0, 0, known]
        hazy = wide > wide.double().mean()
        own = survey.gather(self._band_maps)[:, 0, known]
        fitted = hazy & own.isfinite().all(0) & (fine[known] <= ground + allowance)
        rates = falling(survey, slopes(thickness[fitted], own[:, fitted])).tolist()
        clear = float(thickness[~hazy].mean())
        halo = (2 * self._object_radius + 4) * self.block
        facts = {"slopes": rates, "clear_thickness": clear, "hazy_share": float(hazy.float().mean())}
        return Restorer(partial(self._restore, pair, allowance, clear, rates), halo, self.block, facts)

    @property
    def _object_radius(self) -> int:
        return self.objects // self.block // 2

    def _map(self, pair: list[int], patch: Patch) -> Tensor:
        first, second = patch.image(pair).split(1)
        return _dark_map(2 * first - 0.95 * second, patch.weight(pair).amin(0), self.block)

    def _band_maps(self, patch: Patch) -> Tensor:
        return torch.cat([_dark_map(patch.image([band]), patch.weight([band]), self.block) for band in patch.spectral])

    def _ground(self, thickness: Tensor) -> Tensor:
        """The morphological opening, which has no bright objects."""
        eroded = filters.minimum(thickness, self._object_radius).masked_fill(thickness.isinf(), -torch.inf)
        return filters.maximum(eroded, self._object_radius)

    def _restore(self, pair: list[int], allowance: float, clear: float, rates: list[float], patch: Patch) -> Tensor:
        fine = self._map(pair, patch)
        known = fine.isfinite()
        excess = torch.where(known, torch.minimum(fine, self._ground(fine) + allowance) - clear, 0)
        spread = interpolate(torch.cat([excess, known.float()])[None], scale_factor=self.block, mode="bilinear")[0]
        excess, weight = spread[:, *patch.whole.slices]
        return subtract(patch.image(), patch.tensor(rates) * (excess / weight.clamp_min(0.01)))


def _dark_map(image: Tensor, weight: Tensor, block: int) -> Tensor:
    """The 3 x 3 median of one plane's block minima; infinite where a block has no valid pixel."""
    margins = (0, -image.shape[2] % block, 0, -image.shape[1] % block)
    image = pad(torch.where(weight > 0, image, torch.inf), margins, value=torch.inf)
    minima = image.unflatten(1, (-1, block)).amin(2).unflatten(2, (-1, block)).amin(3)
    near = pad(minima, (1, 1, 1, 1), value=torch.inf).unfold(1, 3, 1).unfold(2, 3, 1).flatten(3)
    return torch.where(near.isinf(), minima[..., None], near).median(3).values.masked_fill(minima.isinf(), torch.inf)


def _shortest(header: Header, bands: BandSet) -> list[int]:
    lengths = sorted((bands.bands[index].wavelength_um or MAX_VISIBLE_UM, index) for index in bands.having("spectral"))
    visible = [index for length, index in lengths if length < MAX_VISIBLE_UM]
    if len(visible) < 2:
        raise MethodError(
            f"htm needs two visible bands, best blue and green, but {header.name} is known to have {len(visible)}; "
            "name them with --bands or --sensor, or use --method dcp"
        )
    return visible[:2]
