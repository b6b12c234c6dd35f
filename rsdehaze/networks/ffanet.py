"""FFA-Net (Qin, Wang, Bai, Xie and Jia 2020): three groups of gated residual blocks, fused by learnt weights."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rsdehaze.networks.picture import ChannelGate, PictureNet, PixelGate, State, averaged, conv, numbered, perceptron

AUTHORS_MEAN, AUTHORS_DEVIATION = (0.64, 0.6, 0.58), (0.14, 0.15, 0.152)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = conv(width, width, 3), conv(width, width, 3)
        self.calayer, self.palayer = ChannelGate(width), PixelGate(width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.palayer(self.calayer(self.conv2(x + self.conv1(x).relu_())))


class Group(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.gp = nn.Sequential(*(Block(width) for _ in range(blocks)), conv(width, width, 3, gain=0.3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gp(x)


class FfaNet(PictureNet):
    """The authors add the standardised input to the output, and their networks learn to undo that. A new network
    standardises nothing, so that it starts from the hazy picture."""

    SIZES: ClassVar = {"small": {"width": 16, "blocks": 2}, "full": {"width": 64, "blocks": 19}}

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.ones(3))
        self.pre = nn.Sequential(conv(3, width, 3))
        self.g1, self.g2, self.g3 = (Group(width, blocks) for _ in range(3))
        # The authors' first layer here takes the mean, which `layers` does before it stacks the groups.
        self.ca = nn.Sequential(nn.Identity(), *perceptron(3 * width, 4, 3 * width), nn.Sigmoid())
        self.palayer = PixelGate(width)
        self.post = nn.Sequential(conv(width, width, 3, gain=0.3), conv(width, 3, 3, gain=0.1))

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        return {"width": len(state["pre.0.weight"]), "blocks": numbered(state, "g1.gp.{}.conv1.weight")}

    @staticmethod
    def from_authors(state: State) -> State:
        return {"mean": torch.tensor(AUTHORS_MEAN), "deviation": torch.tensor(AUTHORS_DEVIATION), **state}

    def layers(self, x: Tensor) -> Tensor:
        x = (x - self.mean[:, None, None]) / self.deviation[:, None, None]
        first = self.g1(self.pre(x))
        second = self.g2(first)
        third = self.g3(second)
        shares = self.ca(torch.cat([averaged(group) for group in (first, second, third)], 1)).chunk(3, 1)
        fused = (first * shares[0]).addcmul_(second, shares[1]).addcmul_(third, shares[2])
        return x + self.post(self.palayer(fused))
