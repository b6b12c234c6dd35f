"""AOD-Net (Li, Peng, Wang, Xu and Feng 2017): five layers of three filters estimate K in J = K I - K + b."""

import torch
from torch import Tensor, nn

from rsdehaze.networks.classic import ClassicNet, ValidConv, joined
from rsdehaze.networks.picture import PictureNet, conv

B = 1.0


def _k(x: Tensor, *layers: nn.Module) -> Tensor:
    first = layers[0](x).relu_()
    second = layers[1](first).relu_()
    third = layers[2](joined(first, second)).relu_()
    fourth = layers[3](joined(second, third)).relu_()
    return layers[4](joined(first, second, third, fourth)).relu_()


class AodNet(ClassicNet):
    MARGIN = 7

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = ValidConv(3, 3, 1, 0.7, bias=1), ValidConv(3, 3, 3, 0.5, bias=1)
        self.conv3, self.conv4 = ValidConv(6, 3, 5, 0.5, bias=0.7), ValidConv(6, 3, 7, 0.5, bias=0.7)
        self.head = ValidConv(12, 3, 3, 0.02, bias=1)

    def layers(self, x: Tensor) -> Tensor:
        return _k(x, self.conv1, self.conv2, self.conv3, self.conv4, self.head)

    def recover(self, picture: Tensor, field: Tensor, spectrum: Tensor) -> Tensor:
        rgb = field * picture[:, :3] - field + B
        # Under a white airlight K is 1 / t, which carries the estimate to the bands that the network did not see.
        others = super().recover(picture[:, 3:], 1 / field.mean(1, keepdim=True).clamp_min(1), spectrum[3:])
        return torch.cat([rgb, others], 1)


class PublishedAodNet(PictureNet):
    """The form that published checkpoints have: padded with zeros, and with an input that is not centred."""

    def __init__(self) -> None:
        super().__init__()
        self.e_conv1, self.e_conv2, self.e_conv3 = conv(3, 3, 1), conv(3, 3, 3), conv(6, 3, 5)
        self.e_conv4, self.e_conv5 = conv(6, 3, 7), conv(12, 3, 3)

    def layers(self, x: Tensor) -> Tensor:
        k = _k(x, *self.children())
        return (k * x - k + B).relu_()
