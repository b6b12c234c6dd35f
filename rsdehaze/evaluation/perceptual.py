"""Streaming a scene and its reference through the pretrained networks of LPIPS and FID."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rsdehaze.evaluation.measure import Selection, counted, images_of, picture_of, valid_part
from rsdehaze.evaluation.metrics import fid, lpips
from rsdehaze.ops.device import choose_device, device_queue
from rsdehaze.options import ComputeOptions, PathOrUrl, Progress
from rsdehaze.scene.scene import Scene
from tiling.grid import Tile, Window, round_up, split
from tiling.reduce import Sums
from tiling.schedule import stream

# VGG holds about 400 bytes for each pixel of a tile and its halo.
LPIPS_TILE = 512


@dataclass(frozen=True)
class Perceptual:
    """The networks of the perceptual metrics that were asked for, loaded once for many scenes."""

    vgg: lpips.Lpips | None
    inception: nn.Module | None
    options: ComputeOptions

    @classmethod
    def load(cls, metrics: Sequence[str], folder: PathOrUrl | None, options: ComputeOptions) -> Perceptual:
        device = choose_device(options.device)
        vgg = lpips.Lpips.load(folder, device) if "lpips" in metrics else None
        return cls(vgg, fid.inception(folder, device) if "fid" in metrics else None, options)

    def lpips_of(self, pair: PicturePair, progress: Progress | None = None) -> float | None:
        """The same as for the whole picture at once, since each tile has all that its features see."""
        assert self.vgg
        shape, size = pair.result.header.shape, round_up(self.options.tile_size or LPIPS_TILE, 64)
        if not pair.has_colour or min(shape) < lpips.STEP:
            return None
        sides = [side if side <= size + 2 * lpips.HALO else size for side in shape]
        tiles = [Tile.around(core, shape, lpips.HALO) for core in split(Window.whole(shape), (sides[0], sides[1]))]
        return lpips.lpips_score(sum(self._each(self.vgg.sums, pair, tiles, progress), Sums()))

    def fid_samples(self, pair: PicturePair, progress: Progress | None = None) -> list[np.ndarray]:
        """The (2, feature) features of each patch that counts."""
        assert self.inception
        network, tiles = self.inception, [Tile(patch, patch) for patch in pair.fid_patches()]
        return self._each(lambda pictures, valid, _: fid.features(network, pictures, valid), pair, tiles, progress)

    def scores(self, pair: PicturePair, progress: Progress | None = None) -> dict[str, Any]:
        """Of one pair, if they were asked for: `lpips`, and `fid` with the number of its samples."""
        scores: dict[str, Any] = {}
        if self.inception:
            fid.require_samples(len(pair.fid_patches()), pair.result.name)
            samples = self.fid_samples(pair, progress)
            fid.require_samples(len(samples), f"{pair.result.name} and {pair.reference.name}")
            scores |= {"fid": fid.fid_score(np.array(samples)), "fid_samples": len(samples)}
        return scores | ({"lpips": self.lpips_of(pair, progress)} if self.vgg else {})

    def _each[Result](
        self,
        function: Callable[[Tensor, Tensor | None, Window], Result | None],
        pair: PicturePair,
        tiles: list[Tile],
        progress: Progress | None,
    ) -> list[Result]:
        """`function(pictures, valid, inner)` for the tiles with a pixel that counts, less results of None."""

        def work(tile: Tile, device: torch.device) -> Result | None:
            pictures, valid = pair.read(tile, device)
            if valid is not None and not valid[tile.inner.slices].any():
                return None
            return function(pictures, valid, tile.inner)

        def task(tile: Tile) -> Result | None:
            return device_queue.run(self.options.device, partial(work, tile))

        found: dict[Tile, Result | None] = dict.fromkeys(tiles)
        stream(task, tiles, found.__setitem__, self.options.workers, progress)
        return [result for result in found.values() if result is not None]


@dataclass(frozen=True)
class PicturePair:
    """A result and its reference as sRGB pictures with white at `peak`. `selection` is as for the other metrics."""

    result: Scene
    reference: Scene
    peak: float
    selection: Selection | None = None

    @property
    def has_colour(self) -> bool:
        return picture_of(self.result, self.peak).rgb is not None

    def fid_patches(self) -> list[Window]:
        """Squares laid from the scene's corner. A partial one at the edge is left out."""
        shape = self.result.header.shape
        side = min(fid.PATCH, *shape)
        patches = split(Window.whole(shape), (side, side)) if self.has_colour else ()
        return [patch for patch in patches if patch.shape == (side, side)]

    def read(self, tile: Tile, device: torch.device) -> tuple[Tensor, Tensor | None]:
        """Both pictures of a padded tile as (2, 3, row, column), and the pixels that count unless all do."""
        scenes, picture = (self.result, self.reference), picture_of(self.result, self.peak)
        window = tile.padded
        blocks = [scene.read(window) for scene in scenes]
        valid = self.selection(tile, *blocks) if self.selection else counted(scenes, blocks)
        images = [images_of(scene, block, device)(window) for scene, block in zip(scenes, blocks, strict=True)]
        pictures = torch.stack([picture.srgb(image) for image in images])
        return pictures, valid_part(valid, Window.whole(window.shape), device)
