"""Dark-object subtraction."""

from bisect import bisect
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.path_radiance import subtract
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.scene.radiometry import BLUE_UM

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
            wavelengths, blue = torch.tensor(survey.wavelengths_um), survey.position(BLUE_UM)
            start = int(wavelengths.argmin()) if blue is None else blue
            exponent = self.exponent if self.exponent >= 0 else EXPONENTS[bisect(SKY_LIMITS, float(dark[start]))]
            path = torch.minimum(path[start] * (wavelengths / wavelengths[start]) ** -exponent, dark)
        return Restorer(partial(_restore, path.tolist()), facts={"path_radiance": path.tolist(), "exponent": exponent})


def _restore(path_radiance: list[float], patch: Patch) -> Tensor:
    return subtract(patch.image(), patch.tensor(path_radiance))
