"""The terms of I = J t + L on the coarse grid, and the one step that inverts them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rsdehaze.ops.cells import Spread
from rsdehaze.ops.encode import Correction, unchanged
from rsdehaze.scene.validity import CLOUD, CORRECTED, FILLED, SHADOW
from tiling.grid import Window

# A pixel keeps at least this share of its brightness above black, so that water and shadow keep their texture.
MIN_KEPT = 0.1


@dataclass(frozen=True)
class Haze:
    """`transmission` and `path_radiance` are (band, cell row, cell column); the others have one plane.

    `opacity` is 1 where the ground is hidden. `uncertainty` is the expected error, in working units.
    """

    transmission: Tensor
    path_radiance: Tensor
    opacity: Tensor
    weight: Tensor
    """The share of each cell that is valid."""
    uncertainty: Tensor | None = None
    shadow: Tensor | None = None
    """The chance of cloud shadow, as `opacity` is that of cloud."""
    means: Tensor | None = None
    """Each band's mean in each cell as it was observed; NaN where none is valid."""
    veil: Tensor | None = None
    """An even veil that is likely, but too uncertain to be removed by default, in blue reflectance."""
    filled: Tensor | None = None
    """The share of each cell that was filled from other dates."""
    spared: Tensor | None = None
    """1 in cells of which no pixel may change. The correction of the cells around them fades out before their edge."""

    def map(self, function: Callable[[Tensor], Tensor]) -> Haze:
        """With `function` applied to each field."""
        return replace(self, **{name: function(field) for name, field in vars(self).items() if field is not None})

    @property
    def hidden(self) -> Tensor:
        """The chance of cloud or shadow, whichever is greater."""
        return self.opacity if self.shadow is None else torch.maximum(self.opacity, self.shadow)

    def ground(self) -> Tensor:
        """The `means` without their haze."""
        assert self.means is not None
        return (self.means - self.path_radiance) / self.transmission

    def correction(self) -> Tensor:
        """How far dehazing moves each cell's mean, in the band that it moves most."""
        assert self.means is not None
        return (self.ground() - self.means).nan_to_num().abs().amax(0, keepdim=True)

    @property
    def amount(self) -> Tensor:
        """1 - t in the band that haze affects most."""
        return 1 - self.transmission.amin(0, keepdim=True)

    @property
    def changed(self) -> Tensor:
        """The cells that have a correction."""
        return ((self.transmission != 1) | (self.path_radiance != 0)).any(0, keepdim=True)

    @property
    def classes(self) -> Tensor:
        ground = self.changed * CORRECTED
        classes = torch.where(self.opacity > 0.5, CLOUD, torch.where(self.hidden > 0.5, SHADOW, ground))
        # Cloud that is only partly filled is still cloud.
        return classes if self.filled is None else classes.masked_fill(self.filled > 0.99 * (classes >= CLOUD), FILLED)

    def scaled(self, factor: Tensor | float) -> Haze:
        """The haze whose removal changes each pixel `factor` times as much. At 0, t is exactly 1 and L is 0."""
        transmission = 1 / (1 + factor * (1 / self.transmission - 1))
        path_radiance = factor * self.path_radiance / self.transmission * transmission
        return replace(self, transmission=transmission, path_radiance=path_radiance)

    def clouded(self, where: Tensor) -> Haze:
        """With cloud in those of these cells that had too few usable pixels to be judged."""
        cloud = (where & (self.weight < 0.5)).float()
        spared = cloud if self.spared is None else self.spared.maximum(cloud)
        return replace(self, opacity=self.opacity.maximum(cloud), weight=self.weight.maximum(cloud), spared=spared)

    def inversion(self, scale: Tensor, offset: Tensor, black: Tensor) -> Correction:
        """J = (I - L) / t as a function of stored values, which it changes in place, and of their window.

        `black` is what the darkest possible ground would measure, in working units.
        """
        on_cpu = self.weight.is_cpu  # asking a GPU whether there is anything to do would cost more than it saves
        if on_cpu and not self.changed.any():
            return unchanged
        extra_gain = 1 / self.transmission - 1
        fields = Spread(torch.cat([extra_gain, (offset * extra_gain - self.path_radiance / self.transmission) / scale]))
        lowest = (offset - black) / scale * (MIN_KEPT - 1)
        spared = None if self.spared is None or (on_cpu and not self.spared.any()) else Spread(self.spared)

        def invert(stored: Tensor, window: Window) -> Tensor:
            gain, change = fields.over(window).chunk(2)
            change.addcmul_(gain, stored)
            if spared:  # spread between cells' centres, it is at least a quarter all over its own cell
                change.mul_(spared.over(window).mul_(-4).add_(1).clamp_min_(0))
            limit = torch.add(lowest, stored, alpha=MIN_KEPT - 1, out=gain).clamp_max_(0)
            return stored.add_(torch.maximum(change, limit, out=change))

        return invert
