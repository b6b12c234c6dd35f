"""One pair of a benchmark: which of its pixels are scored, how hazy it is, and how each method does on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rsdehaze.errors import RsdehazeError
from rsdehaze.metrics.picture import positions
from rsdehaze.options import LEVELS, RUN_OPTIONS, Options
from rsdehaze.pipeline.contenders import CIRCULAR, Contender
from rsdehaze.pipeline.files import dehaze_file
from rsdehaze.pipeline.measure import against_reference, naturalness
from rsdehaze.scene.counterpart import aligned_scene
from rsdehaze.scene.pair_folders import HAZE_LEVELS
from rsdehaze.scene.radiometry import BLUE_UM
from rsdehaze.scene.raster import Raster
from rsdehaze.scene.scored import Scored, counted
from rsdehaze.scene.source import Scene
from rsdehaze.scene.tables import Pair
from tiling.grid import Window

# Blue reflectance that differs by more than this between the dates is opaque cloud on one of them.
CLOUD_ON_HAZY_DATE, CLOUD_ON_CLEAR_DATE = 0.25, -0.1
# The mean rise of blue from which haze is called moderate and thick: in reflectance, and as a share of white.
REFLECTANCE_RISES, PICTURE_RISES = (0.03, 0.06), (0.15, 0.3)
# One step in 10000. A scene that changes by less is unchanged.
UNCHANGED_PSNR = 80.0


@dataclass(frozen=True)
class Trial:
    pair: Pair
    hazy: Scored
    clear: Scored
    metrics: tuple[str, ...]
    keep_cloud: bool
    options: Options

    @classmethod
    @contextmanager
    def open(cls, pair: Pair, metrics: tuple[str, ...], keep_cloud: bool, options: Options) -> Iterator["Trial"]:
        with Scene.open(pair.hazy, options) as scene:
            hazy = Scored.of(scene, options)
            clear = hazy.counterpart(pair.clear, options)
            with clear.scene:
                hazy.radiometry.refuse_other_level(clear.radiometry, str(pair.clear))
                yield cls(pair, hazy, clear, metrics, keep_cloud, options)

    @property
    def _blue(self) -> list[int] | None:
        return positions(self.hazy.scene.bands, BLUE_UM)

    def _selection(self, window: Window) -> np.ndarray | None:
        """From the inputs alone, so that every method is scored on the same pixels."""
        readings = self.hazy.read(window), self.clear.read(window)
        valid, blue = counted(*readings), self._blue
        if self.keep_cloud or not blue or not self.hazy.radiometry.is_reflectance:
            return valid
        scalings = self.hazy.scaling()[:, blue[0]], self.clear.scaling()[:, blue[0]]
        with np.errstate(over="ignore", invalid="ignore"):
            hazy, clear = (r.values[blue[0]] * s[0] + s[1] for r, s in zip(readings, scalings, strict=True))
            open_sky = (hazy - clear < CLOUD_ON_HAZY_DATE) & (hazy - clear > CLOUD_ON_CLEAR_DATE)
        return open_sky if valid is None else valid & open_sky

    def _scores(self, result: Scored, metrics: tuple[str, ...]) -> dict[str, Any]:
        scores = against_reference(result, self.clear, metrics, self.clear.white, self.options, None, self._selection)
        if "niqe" in metrics:
            scores["niqe"] = naturalness(result, self.options)
        return scores

    def untouched(self) -> tuple[dict[str, Any], str]:
        """The input's scores, and its haze level as stated or else as measured."""
        scores = self._scores(self.hazy, (*self.metrics, "bands"))
        bands, columns = scores.pop("bands"), self.pair.columns
        rise = np.mean([bands[band]["bias"] for band in self._blue or range(len(bands))]) / self.clear.white
        steps = REFLECTANCE_RISES if self.hazy.radiometry.is_reflectance else PICTURE_RISES
        stated = columns.get("haze") or columns.get("level", "")
        return scores, stated.lower() if stated.lower() not in ("", *LEVELS) else HAZE_LEVELS[
            sum(rise >= np.array(steps))
        ]

    def _output(self, path: Path, source: Scored, metrics: tuple[str, ...]) -> dict[str, Any]:
        """An output keeps its source's bands and units, so they are not decided again from its changed pixels."""
        raster = Raster(path)
        with Scene(raster, raster.header, source.scene.bands) as scene:
            return self._scores(replace(source, scene=aligned_scene(scene, self.hazy.scene.header)), metrics)

    def run(self, contender: Contender, target: Path, given: dict[str, Any], with_clear: bool) -> dict[str, Any]:
        """Scores and timing, or the `error` that kept the method from this pair."""
        keywords = {**contender.options(), "report": False, "overwrite": True}
        if contender.takes_guide:
            keywords["guide"] = self.pair.guide
        row: dict[str, Any] = {}
        try:
            # The clear scene goes first, which also leaves imports and weights out of the timing.
            if with_clear:
                own = {name: value for name, value in given.items() if self.clear.stored_alike or name in RUN_OPTIONS}
                dehaze_file(self.pair.clear, target, **(own | keywords))
                row["clear_psnr"] = min(UNCHANGED_PSNR, self._output(target, self.clear, ("psnr",))["psnr"])
            report = dehaze_file(self.pair.hazy, target, **(given | keywords))
            row = self._output(target, self.hazy, self.metrics) | row
        except RsdehazeError as error:
            unguided = contender.takes_guide and not self.pair.guide and "guide" in str(error)
            return {"error": f"needs a guide; {CIRCULAR}" if unguided else " ".join(str(error).split())}
        settings = report["settings"]
        return row | {
            "seconds": report["timings"]["total_s"],
            "megapixels": Window.whole(self.hazy.scene.header.shape).area / 1e6,
            "ran": settings["method"],
            "weights": settings["weights"],
        }
