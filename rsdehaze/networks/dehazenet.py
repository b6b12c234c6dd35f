"""DehazeNet (Cai, Xu, Jia, Qing and Tao 2016): maxout, multi-scale mapping, local extremum and a bounded ReLU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rsdehaze.networks.classic import ClassicNet, ValidConv, trimmed
from rsdehaze.ops.filters import maximum

SCALES = (3, 5, 7)
EXTREMUM_RADIUS = 3
# The last layer sums 1728 correlated inputs. Unless its weights are kept in larger units, one step of training
# throws every output past the bounded ReLU, where no gradient brings it back.
REGRESSION_UNIT = 0.005


class DehazeNet(ClassicNet):
    MARGIN = 11

    def __init__(self) -> None:
        super().__init__()
        self.features = ValidConv(3, 16, 5, bias=-0.3)
        self.scales = nn.ModuleList(ValidConv(4, 16, size, bias=0) for size in SCALES)
        self.regression = ValidConv(48, 1, 6, 1, bias=0.85 / REGRESSION_UNIT)

    def layers(self, x: Tensor) -> Tensor:
        # Channels lie last in memory, where their maximum is cheap. Every fourth channel is of one group.
        groups = self.features(x).permute(0, 2, 3, 1).unflatten(3, (4, 4))
        maxout = groups.amax(3).permute(0, 3, 1, 2)
        mapped = [
            conv(trimmed(maxout, (SCALES[-1] - size) // 2)) for size, conv in zip(SCALES, self.scales, strict=True)
        ]
        extrema = torch.cat([_local_maximum(part) for part in mapped], 1)
        # A kernel of even size leaves one row and column over.
        return (self.regression(extrema)[..., :-1, :-1] * REGRESSION_UNIT).clamp(0, 1)


def _local_maximum(x: Tensor) -> Tensor:
    if x.requires_grad:  # pooling remembers where each maximum was, which makes its gradient far cheaper
        size = 2 * EXTREMUM_RADIUS + 1
        return functional.max_pool2d(functional.max_pool2d(x, (size, 1), 1), (1, size), 1)
    return trimmed(maximum(x, EXTREMUM_RADIUS), EXTREMUM_RADIUS)
