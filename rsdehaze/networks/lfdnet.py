"""LFD-Net (Jin, Chen, Tian and Hu 2023): gated features of three sizes estimate K in J = K I - K + 1."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu_, pad

from rsdehaze.networks.picture import ChannelGate, PictureNet, PixelGate, State, conv


class LfdNet(PictureNet):
    SIZES: ClassVar = {"small": {"width": 16}, "full": {"width": 32}}

    def __init__(self, width: int, radar_bands: int = 0) -> None:
        super().__init__()
        self.radar_bands = radar_bands
        self.conv_layer1 = conv(3 + radar_bands, width, 3, gain=2)
        self.conv_layer2 = conv(width, width, 5)
        self.conv_layer3 = conv(width, width, 7)
        self.gate = conv(3 * width, 3, 3, gain=0.1, start=0.5)
        self.calayer, self.palayer = ChannelGate(2 * width), PixelGate(2 * width)
        self.conv_layer5 = conv(2 * width, 16, 3, gain=2, start=0.1)
        self.conv_layer6 = conv(16, 3, gain=0.1, start=1)

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        first = state["conv_layer1.weight"]
        return {"width": len(first), "radar_bands": max(0, first.shape[1] - 3) if first.ndim == 4 else 0}

    def add_radar(self, bands: int) -> None:
        """Take more planes of radar. Their weights start at zero, so that it gives what it gave before."""
        first = self.conv_layer1
        first.weight = nn.Parameter(pad(first.weight.detach(), (0, 0, 0, 0, 0, bands)))
        first.in_channels += bands
        self.radar_bands += bands

    def layers(self, x: Tensor) -> Tensor:
        features = self.palayer(self.calayer(self._fused(x)))
        k = self.conv_layer6(leaky_relu_(self.conv_layer5(features)))
        return leaky_relu_(k * x[:, :3] - k + 1)

    def _fused(self, x: Tensor) -> Tensor:
        fine = leaky_relu_(self.conv_layer1(x))
        middle = leaky_relu_(self.conv_layer2(fine))
        wide = leaky_relu_(self.conv_layer3(middle))
        both = fine + wide
        shares = self.gate(torch.cat([fine, middle, both], 1)).split(1, 1)
        return torch.cat([(fine * shares[0]).addcmul_(middle, shares[1]).addcmul_(both, shares[2]), wide], 1)
