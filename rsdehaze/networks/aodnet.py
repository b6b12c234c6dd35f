"""AOD-Net (Li, Peng, Wang, Xu and Feng 2017): five layers of three filters estimate K in J = K I - K + b."""

import torch
from torch import Tensor

from rsdehaze.networks.classic import ClassicNet, ValidConv, joined

B = 1.0


class AodNet(ClassicNet):
    MARGIN = 7

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = ValidConv(3, 3, 1, 0.7, bias=1), ValidConv(3, 3, 3, 0.5, bias=1)
        self.conv3, self.conv4 = ValidConv(6, 3, 5, 0.5, bias=0.7), ValidConv(6, 3, 7, 0.5, bias=0.7)
        self.head = ValidConv(12, 3, 3, 0.02, bias=1)

    def layers(self, x: Tensor) -> Tensor:
        first = self.conv1(x).relu_()
        second = self.conv2(first).relu_()
        third = self.conv3(joined(first, second)).relu_()
        fourth = self.conv4(joined(second, third)).relu_()
        return self.head(joined(first, second, third, fourth)).relu_()

    def recover(self, picture: Tensor, field: Tensor, spectrum: Tensor) -> Tensor:
        rgb = field * picture[:, :3] - field + B
        # Under a white airlight K is 1 / t, which carries the estimate to the bands that the network did not see.
        others = super().recover(picture[:, 3:], 1 / field.mean(1, keepdim=True).clamp_min(1), spectrum[3:])
        return torch.cat([rgb, others], 1)
