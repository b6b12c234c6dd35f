"""What AOD-Net, DehazeNet and MSCNN share: layers without padding."""

from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.spectral import SpectralNet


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


class ClassicNet(SpectralNet):
    """`forward` takes (example, RGB, row, column) pictures of even size to a field MARGIN smaller on every side."""

    MARGIN: ClassVar[int]

    def forward(self, rgb: Tensor) -> Tensor:
        # Centring only rescales the first layer's weights, and lets a short training converge.
        return self.layers(rgb.clamp(0, 1).sub(0.25).mul(4).contiguous(memory_format=torch.channels_last))

    def layers(self, x: Tensor) -> Tensor:
        raise NotImplementedError
