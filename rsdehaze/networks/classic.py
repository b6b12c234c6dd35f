"""What AOD-Net, DehazeNet and MSCNN share: layers without padding, and the step from three bands to all."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.slots import CORRECTED, SLOT_UM

MIN_TRANSMISSION = 0.1


class ValidConv(nn.Module):
    """A convolution without padding. Its weights are a matrix, the form that the Muon optimiser takes."""

    def __init__(self, inputs: int, outputs: int, size: int, gain: float = 1, bias: float = 0.3) -> None:
        super().__init__()
        self.size = size
        self.weight = nn.Parameter(torch.randn(outputs, size * size * inputs) * gain / (size * inputs**0.5))
        # With so few channels, one that starts below its ReLU's threshold would be a large loss.
        self.bias = nn.Parameter(torch.full((outputs,), float(bias)))

    @property
    def kernel(self) -> Tensor:
        """(output, input, row, column)."""
        return self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        if len(self.weight) > 1 or self.size == 1:
            return functional.conv2d(x, self.kernel, self.bias)
        # A CPU computes 16 outputs as fast as one, so each column of the kernel is made an output of its own.
        columns = functional.conv2d(x, self.kernel.transpose(0, 3).contiguous(memory_format=torch.channels_last))
        width = x.shape[-1] - self.size + 1
        return sum((columns[:, [shift], :, shift : shift + width] for shift in range(self.size)), self.bias)


def trimmed(image: Tensor, margin: int) -> Tensor:
    return image[..., margin : image.shape[-2] - margin, margin : image.shape[-1] - margin]


def joined(*features: Tensor) -> Tensor:
    """Concatenate features over the part that they all cover."""
    width = min(feature.shape[-1] for feature in features)
    return torch.cat([trimmed(feature, (feature.shape[-1] - width) // 2) for feature in features], 1)


class ClassicNet(nn.Module):
    """`forward` takes (example, RGB, row, column) pictures of even size to a field MARGIN smaller on every side.

    Beside the paper's layers it learns an airlight A_b and an exponent e_b for each reference band:

        t_b = t ^ e_b,    J_b = (I_b - A_b) / t_b + A_b
    """

    MARGIN: ClassVar[int]

    def __init__(self) -> None:
        super().__init__()
        wavelengths = torch.tensor(SLOT_UM[:CORRECTED], dtype=torch.float32)
        self.log_exponents = nn.Parameter(-0.4 * (wavelengths / 0.56).log())
        self.airlight = nn.Parameter(torch.where(wavelengths < 0.7, 0.7, 0.3))

    def forward(self, rgb: Tensor) -> Tensor:
        # Centring only rescales the first layer's weights, and lets a short training converge.
        return self.layers(rgb.clamp(0, 1).sub(0.25).mul(4).contiguous(memory_format=torch.channels_last))

    def layers(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def recover(self, picture: Tensor, field: Tensor, spectrum: Tensor) -> Tensor:
        """The clear picture, whose first three bands gave `field`. `spectrum` is (band, reference band) weights."""
        exponents = (spectrum @ self.log_exponents).exp()[:, None, None]
        airlight = (spectrum @ self.airlight)[:, None, None]
        return (picture - airlight) * (field.clamp(MIN_TRANSMISSION, 1).log() * -exponents).exp() + airlight
