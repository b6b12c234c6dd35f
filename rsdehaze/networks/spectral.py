"""The step from a transmission that three bands gave to all of a scene's bands."""

import torch
from torch import Tensor, nn

from rsdehaze.networks.slots import CORRECTED, SLOT_UM

MIN_TRANSMISSION = 0.1


class SpectralNet(nn.Module):
    """A network for three bands that also learns an airlight A_b and an exponent e_b for each reference band:

    t_b = t ^ e_b,    J_b = (I_b - A_b) / t_b + A_b
    """

    def __init__(self) -> None:
        super().__init__()
        wavelengths = torch.tensor(SLOT_UM[:CORRECTED], dtype=torch.float32)
        self.log_exponents = nn.Parameter(-0.4 * (wavelengths / 0.56).log())
        self.airlight = nn.Parameter(torch.where(wavelengths < 0.7, 0.7, 0.3))

    def recover(self, picture: Tensor, field: Tensor, spectrum: Tensor) -> Tensor:
        """The clear picture under the transmission `field`. `spectrum` is (band, reference band) weights."""
        exponents = (spectrum @ self.log_exponents).exp()[:, None, None]
        airlight = (spectrum @ self.airlight)[:, None, None]
        return (picture - airlight) * (field.clamp(MIN_TRANSMISSION, 1).log() * -exponents).exp() + airlight
