"""DehazeFormer (Song, He, Qian and Du 2023): a U of convolutions and window attention estimates J = K I - B + I."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rsdehaze.networks.picture import PictureNet, State, averaged, conv, numbered, perceptron

WINDOW = 8
# For each of the five stages.
WIDENING, MLP_RATIOS, HEADS = (1, 2, 4, 2, 1), (2, 4, 4, 2, 2), (2, 4, 6, 1, 1)

reflected = partial(conv, padding_mode="reflect")


def named(**layers: nn.Module) -> nn.Sequential:
    """Layers in series, under the names that the checkpoints give them."""
    series = nn.Sequential()
    for name, layer in layers.items():
        series.add_module(name, layer)
    return series


class WindowAttention(nn.Module):
    def __init__(self, heads: int, shift: int) -> None:
        super().__init__()
        self.heads, self.shift = heads, shift
        places = torch.cartesian_prod(torch.arange(WINDOW), torch.arange(WINDOW))
        offsets = places[:, None] - places
        self.relative_positions = nn.Buffer(offsets.sign() * offsets.abs().log1p())
        self.meta = nn.Sequential(nn.Linear(2, 256), nn.ReLU(), nn.Linear(256, heads))

    def forward(self, x: Tensor) -> Tensor:
        """`x` has queries, keys and values along its channels."""
        (rows, columns), shift = x.shape[2:], self.shift
        x = pad(x, (shift, -(columns + shift) % WINDOW, shift, -(rows + shift) % WINDOW), "reflect")
        count, down, across = len(x), x.shape[2] // WINDOW, x.shape[3] // WINDOW
        x = x.reshape(count, 3, self.heads, -1, down, WINDOW, across, WINDOW).permute(1, 0, 4, 6, 2, 5, 7, 3)
        queries, keys, values = x.flatten(5, 6)  # each (example, down, across, head, pixel, channel)
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        x = scores.add_(self.meta(self.relative_positions).permute(2, 0, 1)).softmax(-1) @ values
        x = x.unflatten(4, (WINDOW, WINDOW)).permute(0, 1, 4, 2, 5, 3, 6)
        x = x.reshape(count, down * WINDOW, across * WINDOW, -1).permute(0, 3, 1, 2)
        return x[..., shift : shift + rows, shift : shift + columns]


class Mixer(nn.Module):
    """A convolution, and beside it attention if there are `heads`."""

    def __init__(self, width: int, heads: int, shift: int, depthwise: bool) -> None:
        super().__init__()
        self.conv: nn.Module = (
            reflected(width, width, 5, groups=width)
            if depthwise
            else nn.Sequential(reflected(width, width, 3), nn.ReLU(inplace=True), reflected(width, width, 3, 0.3))
        )
        projected = depthwise or heads
        self.V = conv(width, width) if projected else nn.Identity()
        self.proj = conv(width, width, gain=0.2) if projected else nn.Identity()
        self.heads = heads
        if heads:
            self.QK, self.attn = conv(width, 2 * width), WindowAttention(heads, shift)

    def forward(self, x: Tensor) -> Tensor:
        values = self.V(x)
        mixed = self.conv(values)
        return self.proj(mixed + self.attn(torch.cat([self.QK(x), values], 1)) if self.heads else mixed)


class Norm(nn.Module):
    """Standardises a whole picture's features for a layer, and gives their mean and deviation back to its result."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(1, width, 1, 1)), nn.Parameter(torch.zeros(1, width, 1, 1))
        self.meta1, self.meta2 = conv(1, width, gain=0.02, start=1), conv(1, width, gain=0.02)

    def forward(self, x: Tensor, layer: nn.Module) -> Tensor:
        mean = x.mean((1, 2, 3), keepdim=True)
        x = x - mean
        deviation = (x.square().mean((1, 2, 3), keepdim=True) + 1e-5).sqrt()
        return layer(x * (self.weight / deviation) + self.bias) * self.meta1(deviation) + self.meta2(mean)


class Block(nn.Module):
    def __init__(self, width: int, ratio: int, heads: int, shift: int, depthwise: bool) -> None:
        super().__init__()
        self.norm1 = Norm(width) if heads else None
        self.attn = Mixer(width, heads, shift, depthwise)
        self.mlp = named(mlp=nn.Sequential(*perceptron(width, ratio * width, width)))

    def forward(self, x: Tensor) -> Tensor:
        x = x + (self.norm1(x, self.attn) if self.norm1 else self.attn(x))
        return x + self.mlp(x)


class Fusion(nn.Module):
    """Adds to the upsampled features a mixture of them and the skipped ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(*perceptron(width, max(width // 8, 4), 2 * width, bias=False))

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        own, other = self.mlp(averaged(x) + averaged(skipped)).unflatten(1, (2, -1)).softmax(1).unbind(1)
        return (x * (1 + own)).addcmul_(skipped, other)


class DehazeFormer(PictureNet):
    """Each stage has `depths` blocks, of which the last `attending` have attention. The full size is the authors' T."""

    SIZES: ClassVar = {
        "small": {"width": 12, "depths": (1, 2, 2, 1, 1), "attending": (0, 0, 2, 0, 0)},
        "full": {"width": 24, "depths": (4, 4, 4, 2, 2), "attending": (0, 2, 4, 0, 0)},
    }
    MIN_SIDE = 4 * WINDOW

    def __init__(self, width: int, depths: Sequence[int], attending: Sequence[int], depthwise: bool = True) -> None:
        super().__init__()

        def stage(index: int) -> nn.Module:
            blocks = nn.Sequential()
            for number in range(depths[index]):
                heads = HEADS[index] if number >= depths[index] - attending[index] else 0
                shift = number % 2 * WINDOW // 2
                blocks.append(Block(width * WIDENING[index], MLP_RATIOS[index], heads, shift, depthwise))
            return named(blocks=blocks)

        self.layer1, self.layer2, self.layer3, self.layer4, self.layer5 = map(stage, range(5))
        self.patch_embed = named(proj=reflected(3, width, 3))
        self.patch_merge1 = named(proj=conv(width, 2 * width, 2, stride=2, padding=0))
        self.patch_merge2 = named(proj=conv(2 * width, 4 * width, 2, stride=2, padding=0))
        self.patch_split1 = named(proj=nn.Sequential(conv(4 * width, 8 * width, gain=0.1), nn.PixelShuffle(2)))
        self.patch_split2 = named(proj=nn.Sequential(conv(2 * width, 4 * width, gain=0.1), nn.PixelShuffle(2)))
        self.skip1, self.skip2 = conv(width, width), conv(2 * width, 2 * width)
        self.fusion1, self.fusion2 = Fusion(2 * width), Fusion(width)
        self.patch_unembed = named(proj=nn.Sequential(reflected(width, 4, 3, gain=0.05)))

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        stages = [f"layer{number}.blocks." for number in range(1, 6)]
        return {
            "width": len(state["patch_embed.proj.weight"]),
            "depths": [numbered(state, stage + "{}.mlp.mlp.0.weight") for stage in stages],
            "attending": [sum(n.startswith(stage) and n.endswith("QK.weight") for n in state) for stage in stages],
            "depthwise": "layer1.blocks.0.attn.conv.weight" in state,
        }

    def layers(self, x: Tensor) -> Tensor:
        x = pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4), "reflect") * 2 - 1
        full = self.layer1(self.patch_embed(x))
        half = self.layer2(self.patch_merge1(full))
        quarter = self.layer3(self.patch_merge2(half))
        half = self.layer4(self.fusion1(self.patch_split1(quarter), self.skip2(half)))
        full = self.layer5(self.fusion2(self.patch_split2(half), self.skip1(full)))
        k, b = self.patch_unembed(full).split([1, 3], 1)
        return (k * x - b + x + 1) / 2
