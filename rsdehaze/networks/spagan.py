"""SpA-GAN's generator (Pan 2020): 17 dilated residual blocks, twelve of them under a map of where the cloud is."""

from collections import OrderedDict
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from rsdehaze.networks.picture import PictureNet, State, conv

BLOCKS = 17
# The map is made anew before each of these blocks, and applies to it and the next two.
MAPPED_FROM, MAPPED_RUN = (4, 7, 10, 13), 3
# In the authors' checkpoints, but without effect on their output.
UNUSED = ("SAM1.conv_in.", "SAM1.attention_layer.")


class Block(nn.Module):
    """The branch of a residual block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=conv(width, width, bias=False),
            relu1=nn.ReLU(inplace=True),
            conv2=conv(width, width, 3, dilation=2, bias=False),
            relu2=nn.ReLU(inplace=True),
            conv3=conv(width, width, gain=0.05, bias=False),
        )
        self.group1 = nn.Sequential(layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.group1(x)


class Directions(nn.Module):
    """Four copies of the features, in each of which a pixel takes in its neighbour on one side."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up_weight, self.right_weight, self.down_weight, self.left_weight = (
            conv(width, width, gain=0.3, groups=width) for _ in range(4)
        )

    def forward(self, x: Tensor, merge: nn.Conv2d) -> Tensor:
        """`merge` of the stacked copies, summed copy by copy, which takes far less memory than the stack."""
        sides = (self.up_weight, 2, 1), (self.right_weight, 3, 0), (self.down_weight, 2, 0), (self.left_weight, 3, 1)
        weights = merge.weight.chunk(4, 1)
        merged = conv2d(_with_neighbour(x, *sides[0]), weights[0], merge.bias)
        for side, weight in zip(sides[1:], weights[1:], strict=True):
            merged += conv2d(_with_neighbour(x, *side), weight)
        return merged


def _with_neighbour(x: Tensor, layer: nn.Conv2d, dim: int, start: int) -> Tensor:
    """The neighbour lies before a pixel along `dim` if `start` is 1, else after it. The line without one is kept."""
    assert layer.bias is not None
    length = x.shape[dim] - 1
    own, neighbour = x.narrow(dim, start, length), x.narrow(dim, 1 - start, length)
    # The layer is a gain and a bias for each channel, which as a convolution would be far slower.
    inner = own.addcmul(neighbour, layer.weight[:, 0]).add_(layer.bias[:, None, None]).relu_()
    return torch.cat([x.narrow(dim, 0, 1), inner] if start else [inner, x.narrow(dim, length, 1)], dim)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3 = conv(width, width), conv(4 * width, width), conv(4 * width, width)
        self.irnn1, self.irnn2 = Directions(width), Directions(width)
        self.conv_out = conv(width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.irnn1(self.conv1(x), self.conv2)
        return self.conv_out(self.irnn2(x, self.conv3).relu_()).sigmoid()


class SpaGan(PictureNet):
    SIZES: ClassVar = {"small": {"width": 16}, "full": {"width": 32}}
    MIN_SIDE = 2

    def __init__(self, width: int) -> None:
        super().__init__()
        first, last = conv(3, width, 3, bias=False), conv(width, 3, 3, gain=0.02, bias=False)
        with torch.no_grad():  # the input is not added to the output, so three channels start by carrying it
            nn.init.dirac_(first.weight[:3])
            nn.init.dirac_(last.weight[:, :3])
        self.conv_in, self.conv_out = nn.Sequential(first, nn.ReLU(inplace=True)), nn.Sequential(last)
        self.SAM1 = Attention(width)
        for number in range(1, BLOCKS + 1):
            self.add_module(f"res_block{number}", Block(width))

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        return {"width": len(state["conv_in.0.weight"])}

    @staticmethod
    def from_authors(state: State) -> State:
        renamed = {name.removeprefix("gen.gen."): tensor for name, tensor in state.items()}
        return {name: tensor for name, tensor in renamed.items() if not name.startswith(UNUSED)}

    def layers(self, x: Tensor) -> Tensor:
        return self.with_map(x)[0]

    def with_map(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """The clear picture, and the last map. The layers work on blue, green and red, in that order."""
        x, attention = self.conv_in(rgb.flip(1)), rgb[:, :1]
        for number in range(1, BLOCKS + 1):
            if number in MAPPED_FROM:
                attention = self.SAM1(x)
            branch = self.get_submodule(f"res_block{number}")(x)
            mapped = MAPPED_FROM[0] <= number < MAPPED_FROM[-1] + MAPPED_RUN
            x = (x.addcmul(branch, attention) if mapped else x + branch).relu_()
        return self.conv_out(x).flip(1), attention
