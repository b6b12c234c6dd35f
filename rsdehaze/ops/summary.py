"""Scene-wide facts about each band, from a sample of cells."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.ops.cells import Cells


def quantiles(values: Tensor, known: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Nearest-rank quantiles along the last axis, which they replace; 0 where nothing is known."""
    count = known.sum(-1, keepdim=True)
    ordered = torch.where(known, values, torch.inf).sort(-1).values
    ranks = ((count - 1).clamp_min(0) * values.new_tensor(levels)).round().long()
    return torch.where(count > 0, ordered.gather(-1, ranks), 0)


@dataclass(frozen=True)
class Summary:
    """Each is (..., band, 1, 1), so that it broadcasts over cells."""

    darkest: Tensor
    dark: Tensor
    typical: Tensor
    bright: Tensor
    contrast: Tensor

    @classmethod
    def of(cls, cells: Cells) -> "Summary":
        minimum, mean, deviation, weight = (part.flatten(-2) for part in cells.parts())
        known = weight > 0
        facts = [
            quantiles(minimum, known, (0.01, 0.25)),
            quantiles(mean, known, (0.5, 0.9)),
            quantiles(deviation, known, (0.6,)),
        ]
        return cls(*torch.cat(facts, -1)[..., None].split(1, -2))

    def parts(self) -> tuple[Tensor, ...]:
        return self.darkest, self.dark, self.typical, self.bright, self.contrast

    def rescaled(self, scale: Tensor, offset: Tensor) -> "Summary":
        darkest, dark, typical, bright = (part * scale + offset for part in self.parts()[:4])
        return Summary(darkest, dark, typical, bright, self.contrast * scale)

    @property
    def spread(self) -> Tensor:
        """How far ordinary ground lies above the darkest: the only unit that an uncalibrated band offers."""
        return (self.typical - self.darkest + self.contrast).clamp_min(1e-4)
