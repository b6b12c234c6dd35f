"""MSCNN (Ren, Liu, Zhang, Pan, Cao and Yang 2016): a coarse network's transmission, refined by a fine one."""

from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.classic import ClassicNet, ValidConv, joined, trimmed


class Stage(ValidConv):
    """Convolution, ReLU, 2 x 2 maximum and upsampling back."""

    def forward(self, x: Tensor) -> Tensor:
        # Losing an even number of pixels keeps every stage's 2 x 2 blocks on one grid.
        pooled = functional.max_pool2d(trimmed(super().forward(x), self.size // 2 % 2), 2)
        return functional.interpolate(pooled.relu(), scale_factor=2)


class Mscnn(ClassicNet):
    MARGIN = 18

    def __init__(self) -> None:
        super().__init__()
        self.coarse = nn.Sequential(Stage(3, 5, 11), Stage(5, 5, 9), Stage(5, 10, 7))
        self.coarse_head = ValidConv(10, 1, 1, bias=0)
        self.fine_in = Stage(3, 4, 7)
        self.fine = nn.Sequential(Stage(5, 5, 5), Stage(5, 10, 3))
        self.head = ValidConv(10, 1, 1, 0.5, bias=2)

    def layers(self, x: Tensor) -> Tensor:
        coarse = self.coarse_head(self.coarse(x)).sigmoid()
        return self.head(self.fine(joined(self.fine_in(x), coarse))).sigmoid()
