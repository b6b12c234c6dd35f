"""The haze thickness map."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from rsdehaze.errors import MethodError
from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter, side_by_side
from rsdehaze.methods.path_radiance import falling, slopes, subtract
from rsdehaze.ops import filters
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header

# Haze stands out from the ground only in visible light.
LONGEST_UM = 0.7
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

    def check(self, header: Header, bands: BandSet, options: Options) -> None:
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
    lengths = sorted((bands.bands[index].wavelength_um or LONGEST_UM, index) for index in bands.having("spectral"))
    visible = [index for length, index in lengths if length < LONGEST_UM]
    if len(visible) < 2:
        raise MethodError(
            f"htm needs two visible bands, best blue and green, but {header.name} is known to have {len(visible)}; "
            "name them with --bands or --sensor, or use --method dcp"
        )
    return visible[:2]
