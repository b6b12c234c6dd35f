"""What the networks share that turn a hazy picture into a clear one."""

from collections.abc import Mapping
from itertools import count
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rsdehaze.networks.spectral import SpectralNet
from rsdehaze.ops.filters import mirrored, smooth

State = Mapping[str, Tensor]

# The transmission that a result implies is smoothed over twice this, so that no painted detail reaches other bands.
FOLLOW_RADIUS = 4
# Ground nearer to white than this says little about the transmission.
MIN_BELOW_WHITE = 0.3


class PictureNet(SpectralNet):
    """`forward` takes (example, RGB, row, column) pictures from 0 to 1, of any size, and returns them clear.

    Attributes have the names that they have in the authors' checkpoints.
    """

    SIZES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """The constructor's arguments for the `small` network, and for the `full` one."""
    MIN_SIDE: ClassVar[int] = 1
    radar_bands = 0
    """How many planes of radar it takes after the three colours."""

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        """The constructor's arguments for a network that has these tensors."""
        return {}

    @staticmethod
    def from_authors(state: State) -> State:
        """The tensors of one of the authors' checkpoints, as this class holds them."""
        return state

    def forward(self, rgb: Tensor) -> Tensor:
        rows, columns = rgb.shape[-2:]
        given = mirrored(rgb, (self.MIN_SIDE, self.MIN_SIDE)).contiguous(memory_format=torch.channels_last)
        return self.layers(given)[..., :rows, :columns]

    def layers(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def follow(self, others: Tensor, hazy: Tensor, clear: Tensor, spectrum: Tensor) -> Tensor:
        """Restore the `others` bands by the transmission that takes `clear` RGB to `hazy` under a white airlight."""
        grey = torch.cat([hazy.mean(1, keepdim=True), clear.mean(1, keepdim=True)], 1)
        before, after = smooth(grey, torch.ones_like(grey[:1, :1]), FOLLOW_RADIUS).split(1, 1)
        return self.recover(others, 1 - (before - after) / (1 - after).clamp_min(MIN_BELOW_WHITE), spectrum)


def conv(inputs: int, outputs: int, size: int = 1, gain: float = 1, start: float = 0, **options: Any) -> nn.Conv2d:
    """A convolution that keeps the picture's size, with weights scaled by `gain` and every bias at `start`."""
    layer = nn.Conv2d(inputs, outputs, size, **{"padding": size // 2 * options.get("dilation", 1), **options})
    nn.init.normal_(layer.weight, std=gain * layer.weight[0].numel() ** -0.5)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, start)
    return layer


def perceptron(inputs: int, hidden: int, outputs: int, **options: Any) -> list[nn.Module]:
    """Two 1 x 1 convolutions with a ReLU between them. It starts with small outputs."""
    return [conv(inputs, hidden, **options), nn.ReLU(inplace=True), conv(hidden, outputs, gain=0.3, **options)]


def averaged(x: Tensor) -> Tensor:
    """The mean of each channel over the whole picture."""
    return x.mean((2, 3), keepdim=True)


def numbered(state: State, name: str) -> int:
    """How many tensors there are whose names are `name` with 0, 1, 2 and so on in its braces."""
    return next(number for number in count() if name.format(number) not in state)


class ChannelGate(nn.Module):
    """Weights each channel by a function of the whole picture's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.ca = nn.Sequential(*perceptron(width, max(width // 8, 4), width), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.ca(averaged(x))


class PixelGate(nn.Module):
    """Weights each pixel by a function of its channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pa = nn.Sequential(*perceptron(width, max(width // 8, 4), 1), nn.Sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        return x * self.pa(x)


def edged(inputs: int, outputs: int, size: int = 3, **options: Any) -> nn.Conv2d:
    """A `conv` that repeats the picture's edge."""
    return conv(inputs, outputs, size, padding_mode="replicate", **options)


class Residual(nn.Module):
    """Two convolutions, added to their input. A `bias` for each example and channel may go between them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = edged(width, width), edged(width, width, gain=0.3)

    def forward(self, x: Tensor, bias: Tensor | float = 0) -> Tensor:
        return x + self.second(self.first(x).add_(bias).relu_())
