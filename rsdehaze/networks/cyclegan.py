"""A CycleGAN generator (Zhu, Park, Isola and Efros 2017) that works on a shrunken picture, as Cycle-Dehaze's does."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.picture import PictureNet, Residual, State, edged, numbered

SHRINK = 2
MAX_DEPTH = 1.6
AIRLIGHT, AIRLIGHT_RANGE, TINT_RANGE = 0.6, 0.4, 0.1


class CycleGan(PictureNet):
    """It estimates t and a nearly grey A in J = (I - A) / t + A, where a t above 1 adds haze.

    So fine detail is the input's, and it cannot satisfy a critic by turning one kind of ground into another.
    There is no instance normalisation, which would hide how bright and flat a picture is.
    """

    SIZES: ClassVar = {"small": {"width": 8, "blocks": 3}, "full": {"width": 64, "blocks": 9}}
    MIN_SIDE = SHRINK

    def __init__(self, width: int, blocks: int, start: float = 0.3) -> None:
        super().__init__()
        relu, doubled = nn.LeakyReLU(0.2, inplace=True), nn.Upsample(scale_factor=2)
        self.entry = edged(3, width, 7)
        self.down = nn.Sequential(
            relu, edged(width, 2 * width, stride=2), relu, edged(2 * width, 4 * width, stride=2), relu
        )
        self.blocks = nn.Sequential(*(Residual(4 * width) for _ in range(blocks)))
        self.up = nn.Sequential(doubled, edged(4 * width, 2 * width), relu, doubled, edged(2 * width, width), relu)
        self.head = edged(width, 5, gain=0.1)
        # Where nothing is removed, the airlight has no gradient and a training would never set out.
        with torch.no_grad():
            self.head.get_parameter("bias")[0] = start

    @staticmethod
    def sizes_in(state: State) -> dict[str, Any]:
        return {"width": len(state["entry.weight"]), "blocks": numbered(state, "blocks.{}.first.weight")}

    def layers(self, x: Tensor) -> Tensor:
        small = functional.avg_pool2d(x, SHRINK, ceil_mode=True) * 4 - 2
        fields = self.head(self.up(self.blocks(self.down(self.entry(small))))).tanh()
        fields = functional.interpolate(fields, scale_factor=SHRINK, mode="bilinear")
        depth, grey, tint = fields[..., : x.shape[2], : x.shape[3]].split([1, 1, 3], 1)
        airlight = AIRLIGHT + AIRLIGHT_RANGE * grey + TINT_RANGE * tint
        return x + (MAX_DEPTH * depth).expm1() * (x - airlight)
