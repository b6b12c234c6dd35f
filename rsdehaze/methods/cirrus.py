"""Thin cirrus removal with the 1.38 um band."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor

from rsdehaze.errors import MethodError
from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.path_radiance import falling, lower_envelope, slopes, subtract
from rsdehaze.ops import filters
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header

# A clear sky over low ground shows up to this much in the band; less variation than that is no cirrus.
CLEAR_REFLECTANCE = 0.002
# The slope is one over the transmission of the vapour above the cloud. A steeper one belongs to lower cloud.
STEEPEST = 4.0


@dataclass(frozen=True)
class CirrusCorrection(Method):
    """Subtracts thin cirrus as the 1.38 um band shows it; for top-of-atmosphere scenes that have that band.

    Gao et al. (1998, 2002). Water vapour hides the ground in the cirrus band C, so each band's dark edge rises
    along a line against it:

        J_b = I_b - k_b (C - C_clear)

    k_b is that line's slope, held to fall with wavelength. High, dry ground shows in C and is darkened wrongly.
    """

    radius: int = parameter(1, "the cirrus band is averaged over this radius, in pixels, against its noise", 0, 30)

    def check(self, header: Header, bands: BandSet, options: Options) -> None:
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
            rates = falling(survey, slopes(levels, dark.T)).clamp_max(STEEPEST).tolist()
        return Restorer(
            partial(self._restore, band, clear, rates), self.radius, facts={"slopes": rates, "clear": clear}
        )

    def _restore(self, band: list[int], clear: float, rates: list[float], patch: Patch) -> Tensor:
        cirrus = filters.box_filter(patch.weight(band), self.radius)(patch.image(band) - clear)
        return subtract(patch.image(), patch.tensor(rates) * cirrus.clamp_min_(0))
