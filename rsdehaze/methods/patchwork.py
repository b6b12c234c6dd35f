"""Running a network whose reach has no bound: on overlapping patches, whose changes are cross-faded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched

import torch
from torch import Tensor

from rsdehaze.methods.base import Patch
from rsdehaze.ops.cells import CELL
from rsdehaze.ops.encode import to_device
from tiling.blend import SharedPatches, covered, cross_fade, faded_patches
from tiling.grid import Shape, Window, round_up

KEPT_BYTES = 144 * 2**20

Change = Callable[[Sequence[Patch]], Tensor | Sequence[Tensor]]
"""What a network adds to each of some patches of one size: (band, row, column) tensors in working units."""


@dataclass(frozen=True)
class Patchwork:
    """Patches of `size` on a grid that is anchored to a scene of `shape`, so that tiles cannot show."""

    shape: Shape
    size: Shape
    overlap: int
    bands: list[int]
    """The scene's band for each plane of a change."""
    shared: SharedPatches

    @classmethod
    def of(cls, shape: Shape, size: Shape, overlap: int, bands: list[int], kept_bytes: int = KEPT_BYTES) -> Patchwork:
        shared = SharedPatches(max(4, kept_bytes // (4 * len(bands) * size[0] * size[1])))
        return cls(shape, size, min(overlap, min(size) // 2), bands, shared)

    @property
    def halo(self) -> int:
        """In whole cells, as tiles are padded, so that a tile's core can be told from its window."""
        return round_up(max(self.size), CELL)

    @property
    def facts(self) -> dict[str, int | list[int]]:
        return {"patch": list(self.size), "overlap": self.overlap}

    def restore(self, change: Change, tile: Patch, batch: int | None = None) -> Tensor:
        """The tile's spectral bands with the cross-faded changes added.

        Without `batch`, patches go one at a time and are kept in host memory for the neighbouring tiles. With it,
        that many go at once and stay on the device.
        """
        core, device = covered(tile.window, self.shape, self.halo), tile.values.device

        def part(window: Window) -> Patch:
            return tile.part(window.relative_to(tile.window))

        if batch:
            changes: dict[Window, Tensor] = {}
            windows = (window for window, _ in faded_patches(core, self.shape, self.size, self.overlap))
            for some in batched(windows, batch):  # noqa: B911  (the last batch may be short)
                changes.update(zip(some, change([part(window) for window in some]), strict=True))
            place = partial(to_device, device=device)
            faded = cross_fade(changes.pop, core, self.shape, self.size, self.overlap, place)
        else:
            kept = partial(self.shared.get, lambda window: change([part(window)])[0].cpu().numpy(), core)
            faded = to_device(cross_fade(kept, core, self.shape, self.size, self.overlap), device)
        # The halo is most of the window and is cropped, so its memory is never touched.
        image = torch.empty((len(tile.spectral), *tile.window.shape), device=device)
        inner = image[:, *core.relative_to(tile.window).slices].copy_(part(core).image())
        for band, plane in zip(self.bands, faded, strict=True):
            if band in tile.spectral:  # cirrus and the like are evidence only; a repeated band gets the mean
                inner[tile.spectral.index(band)].add_(plane, alpha=1 / self.bands.count(band))
        return image
