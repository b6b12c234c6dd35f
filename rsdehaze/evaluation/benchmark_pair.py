"""One pair of a benchmark: which of its pixels are scored, and how a method does on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rsdehaze.api import dehaze_file
from rsdehaze.errors import RsdehazeError
from rsdehaze.evaluation.datasets import HAZE_LEVELS
from rsdehaze.evaluation.measure import against_reference, counted, in_score_units, naturalness, peak_of, surveyed
from rsdehaze.evaluation.method_specs import CIRCULAR, MethodSpec
from rsdehaze.evaluation.metrics.names import PERCEPTUAL
from rsdehaze.evaluation.perceptual import Perceptual, PicturePair
from rsdehaze.io.opening import like, open_beside, open_file
from rsdehaze.io.raster import Raster
from rsdehaze.io.regrid import scene_on_grid
from rsdehaze.io.tables import Pair
from rsdehaze.methods.registry import method_class
from rsdehaze.options import LEVELS, ComputeOptions, ReadOptions
from rsdehaze.scene.bands import BLUE_UM
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Block
from tiling.grid import Tile, Window

# Blue reflectance that differs by more than this between the dates is opaque cloud on one of them.
CLOUD_ON_HAZY_DATE, CLOUD_ON_CLEAR_DATE = 0.25, -0.1
# Where blue rises by this much no ground shows, so a band that a method changes by the second figure was painted.
GROUND_HIDDEN, PAINTED = 0.35, 0.02
# The mean rise of blue from which haze is called moderate and thick: in reflectance, and as a share of white.
REFLECTANCE_RISES, PICTURE_RISES = (0.03, 0.06), (0.15, 0.3)
# One step in 10000. A scene that changes by less is unchanged.
UNCHANGED_PSNR = 80.0


@dataclass(frozen=True)
class BenchmarkPair:
    """One pair, opened: which of its pixels are scored, how hazy it is, and how each method does on it."""

    pair: Pair
    hazy: Scene
    clear: Scene
    metrics: tuple[str, ...]
    keep_cloud: bool
    compute: ComputeOptions
    perceptual: Perceptual

    @classmethod
    @contextmanager
    def open(
        cls,
        pair: Pair,
        metrics: tuple[str, ...],
        keep_cloud: bool,
        read: ReadOptions,
        perceptual: Perceptual,
        known: dict[tuple[Path, Path], tuple[Radiometry, Radiometry]],
    ) -> Iterator[BenchmarkPair]:
        """`known` keeps what the survey finds, for the next time that the pair is opened."""
        compute = perceptual.options
        with open_file(pair.hazy, read) as hazy, open_beside(pair.clear, hazy) as clear:
            if (key := (pair.hazy, pair.clear)) not in known:
                known[key] = surveyed(hazy, compute.workers).radiometry, surveyed(clear, compute.workers).radiometry
            hazy = in_score_units(replace(hazy, settled=known[key][0]), compute.workers)
            clear = like(replace(clear, settled=known[key][1]), hazy)
            hazy.radiometry.refuse_other_level(clear.radiometry, str(pair.clear))
            yield cls(pair, hazy, clear, metrics, keep_cloud, compute, perceptual)

    @property
    def _peak(self) -> float:
        return peak_of(self.clear, self.hazy)

    @property
    def _blue(self) -> list[int] | None:
        return self.hazy.bands.positions(BLUE_UM)

    def _selection(
        self, painted: dict[Window, tuple[int, int]], result: Scene, tile: Tile, block: Block, clear: Block
    ) -> np.ndarray | None:
        """From the inputs alone, so that every method is scored on the same pixels.

        While they are at hand, `painted` gets the tile's number of hidden pixels, and of those that `result` changes.
        """
        scenes, blocks = (self.hazy, self.clear), (block if result is self.hazy else self.hazy.read(tile.padded), clear)
        valid, blue = counted(scenes, blocks), self._blue
        if not blue or not self.hazy.radiometry.is_reflectance:
            return valid
        with np.errstate(over="ignore", invalid="ignore"):
            rise = self.hazy.in_working_units(blocks[0], [self.hazy.spectral[blue[0]]])[0]
            rise -= self.clear.in_working_units(clear, [self.clear.spectral[blue[0]]])[0]
            hidden = np.zeros(rise.shape, bool)
            hidden[tile.inner.slices] = rise[tile.inner.slices] > GROUND_HIDDEN
            if hidden.any():
                hidden &= _measured(self.hazy, blocks[0]) & _measured(self.clear, clear)
                change = result.in_working_units(block, result.spectral)
                change -= self.hazy.in_working_units(blocks[0], self.hazy.spectral)
                changed = (np.abs(change) > PAINTED).any(0) & _measured(result, block)
                painted[tile.core] = int(hidden.sum()), int((hidden & changed).sum())
        if self.keep_cloud:
            return valid
        open_sky = (rise < CLOUD_ON_HAZY_DATE) & (rise > CLOUD_ON_CLEAR_DATE)
        return open_sky if valid is None else valid & open_sky

    def _scores(self, result: Scene, metrics: tuple[str, ...]) -> dict[str, Any]:
        """With `cloud_painted`. FID is of many pairs together, so under `fid` are only this one's samples."""
        counts: dict[Window, tuple[int, int]] = {}
        plain = tuple(name for name in metrics if name not in PERCEPTUAL)
        selection = partial(self._selection, counts, result)
        scores = against_reference(result, self.clear, plain, self._peak, self.compute, None, selection)
        hidden, painted = np.sum([(0, 0), *counts.values()], 0).tolist()
        pictures = PicturePair(result, self.clear, self._peak, selection)
        if "niqe" in metrics:
            scores["niqe"] = naturalness(result, self.compute)
        if "lpips" in metrics:
            scores["lpips"] = self.perceptual.lpips_of(pictures)
        if "fid" in metrics:
            scores["fid"] = self.perceptual.fid_samples(pictures)
        return scores | {"cloud_painted": painted / hidden if hidden else None}

    def untouched(self) -> tuple[dict[str, Any], str]:
        """The input's scores, and its haze level as stated or else as measured."""
        scores = self._scores(self.hazy, (*self.metrics, "bands"))
        del scores["cloud_painted"]
        bands, columns = scores.pop("bands"), self.pair.columns
        rise = np.mean([bands[band]["bias"] for band in self._blue or range(len(bands))]) / self._peak
        steps = REFLECTANCE_RISES if self.hazy.radiometry.is_reflectance else PICTURE_RISES
        stated = (columns.get("haze") or columns.get("level", "")).lower()
        if stated and stated not in LEVELS:  # a column `level` may hold the processing level instead
            return scores, stated
        return scores, HAZE_LEVELS[sum(rise >= step for step in steps)]

    def _output(self, path: Path, source: Scene, metrics: tuple[str, ...]) -> dict[str, Any]:
        """An output keeps its source's bands and units, so they are not decided again from its changed pixels."""
        raster = Raster(path)
        with Scene(raster, raster.header, source.bands, spectral=source.spectral, settled=source.settled) as scene:
            return self._scores(scene_on_grid(scene, self.hazy.header), metrics)

    def run(self, spec: MethodSpec, target: Path, with_clear: bool) -> dict[str, Any]:
        """Scores and timing, or the `error` that kept the method from this pair."""
        keywords = {**spec.options(self.pair.radar), **asdict(self.compute), "report": False, "overwrite": True}
        if spec.takes_guide:
            if not self.pair.guide and method_class(spec.method).min_guides:
                return {"error": f"needs a guide; {CIRCULAR}"}
            keywords["guide"] = self.pair.guide
        if "radar" in spec.settings and not self.pair.radar:
            return {"error": "needs a file in the column `radar`"}
        row: dict[str, Any] = {}
        try:
            # The clear scene goes first, which also leaves imports and weights out of the timing.
            if with_clear:
                dehaze_file(self.pair.clear, target, **asdict(self.clear.options), **keywords)
                row["clear_psnr"] = min(UNCHANGED_PSNR, self._output(target, self.clear, ("psnr",))["psnr"])
            report = dehaze_file(self.pair.hazy, target, **asdict(self.hazy.options), **keywords)
            row = self._output(target, self.hazy, self.metrics) | row
        except RsdehazeError as error:
            return {"error": " ".join(str(error).split())}
        settings = report["settings"]
        return row | {
            "seconds": report["timings"]["total_s"],
            "megapixels": Window.whole(self.hazy.header.shape).area / 1e6,
            "ran": settings["method"],
            "weights": settings["weights"],
        }


def _measured(scene: Scene, block: Block) -> np.ndarray:
    """Where all of the scene's spectral bands are valid."""
    return np.ones((), bool) if block.valid is None else block.valid[scene.spectral].all(0)
