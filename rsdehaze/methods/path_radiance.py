"""What the methods that only subtract share: J = I - L, with L read off the scene's dark pixels."""

import numpy as np
import torch
from torch import Tensor

from rsdehaze.methods.base import Survey
from rsdehaze.methods.haze import LEAST_KEPT
from rsdehaze.ops.curves import band_quantiles

# The dark edge of a scatter plot: low enough to be the same kind of ground at every level, and above stray pixels.
ENVELOPE_QUANTILE = 0.05
ENVELOPE_LEVELS = 12


def subtract(image: Tensor, path_radiance: Tensor) -> Tensor:
    """Changes `image` in place. Water and shadow keep some brightness, and so their texture."""
    return image.sub_(torch.minimum(path_radiance, image.clamp_min(0).mul_(1 - LEAST_KEPT)))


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
