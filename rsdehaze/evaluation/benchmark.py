"""Methods compared on a paired data set."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from rsdehaze.api import dehaze_file
from rsdehaze.errors import OptionError, RsdehazeError
from rsdehaze.evaluation.datasets import HAZE_LEVELS, find_pairs
from rsdehaze.evaluation.measure import against_reference, counted, in_score_units, naturalness, peak_of
from rsdehaze.evaluation.metrics.names import SCORES, comma_list, pick_metrics
from rsdehaze.evaluation.summary import INPUT, Row, summarise
from rsdehaze.io.opening import like, open_beside, open_file
from rsdehaze.io.raster import Raster
from rsdehaze.io.regrid import scene_on_grid
from rsdehaze.io.staging import staged
from rsdehaze.io.tables import Pair, write_table
from rsdehaze.keywords import public
from rsdehaze.methods.base import METHOD_OPTIONS
from rsdehaze.methods.registry import OWN_MODEL, describe_methods, method_class
from rsdehaze.networks.weights import NETWORKS, Weights
from rsdehaze.options import (
    LEVELS,
    Bands,
    ComputeOptions,
    Level,
    MethodOptions,
    Numbers,
    PathOrUrl,
    Progress,
    ReadOptions,
    checked,
)
from rsdehaze.scene.bands import BLUE_UM
from rsdehaze.scene.scene import Scene
from rsdehaze.stopping import cleaned_up
from tiling.grid import Window
from tiling.grid import split as split_window

CIRCULAR = "the clear scene as a guide would be circular, so name another scene in a `guide` column"


@dataclass(frozen=True)
class MethodSpec:
    """A method with its settings, and its label in the table."""

    label: str
    method: str
    settings: dict[str, str]

    @property
    def takes_guide(self) -> bool:
        return self.method != "auto" and "guide" in method_class(self.method).takes

    def options(self) -> dict[str, Any]:
        """Keywords for `dehaze_file`."""
        own = {name: value for name, value in self.settings.items() if name in ("strength", *METHOD_OPTIONS)}
        return {"method": self.method, "param": {k: v for k, v in self.settings.items() if k not in own}, **own}

    def parameter_count(self, ran: str) -> int | None:
        """Of the network that the method `ran` used; None for one from outside."""
        if ran not in NETWORKS:
            return None
        return sum(tensor.numel() for tensor in Weights.open(ran, self.settings.get("weights")).build().parameters())


def method_specs(given: str | Sequence[str] | None) -> list[MethodSpec]:
    """From a list such as `dcp,window=56,physnet`, in which settings follow their method. The default is all."""
    found: list[MethodSpec] = []
    for item in comma_list(given) or _every_method():
        name, is_setting, value = item.partition("=")
        if not is_setting:
            found.append(MethodSpec(item, item, {}))
        elif not found:
            raise OptionError(f"--method: the setting {item} must follow a method, as in dcp,{item}")
        elif name == "guide":
            raise OptionError(f"--method: one guide cannot serve every pair; {CIRCULAR}")
        else:
            last = found[-1]
            found[-1] = replace(last, label=f"{last.label},{item}", settings=last.settings | {name: value})
    for spec in found:
        options = MethodOptions(**spec.options())
        if spec.method != "auto":
            method_class(spec.method).configured(spec.method, options.param)
    return list({spec.label: spec for spec in found}.values())


def _every_method() -> list[str]:
    """Less `auto`, which would repeat another row, and those that cannot run as they are."""
    listed = (method["name"] for method in describe_methods() if "error" not in method)
    return [name for name in listed if name not in ("auto", *OWN_MODEL)]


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

    @classmethod
    @contextmanager
    def open(
        cls, pair: Pair, metrics: tuple[str, ...], keep_cloud: bool, read: ReadOptions, compute: ComputeOptions
    ) -> Iterator[BenchmarkPair]:
        with open_file(pair.hazy, read) as hazy, open_beside(pair.clear, hazy) as clear:
            hazy = in_score_units(hazy, compute.workers)
            clear = like(clear.survey(compute.workers)[0], hazy)
            hazy.radiometry.refuse_other_level(clear.radiometry, str(pair.clear))
            yield cls(pair, hazy, clear, metrics, keep_cloud, compute)

    @property
    def _peak(self) -> float:
        return peak_of(self.clear, self.hazy)

    @property
    def _blue(self) -> list[int] | None:
        return self.hazy.bands.positions(BLUE_UM)

    def _selection(self, window: Window) -> np.ndarray | None:
        """From the inputs alone, so that every method is scored on the same pixels."""
        scenes = self.hazy, self.clear
        blocks = [scene.read(window) for scene in scenes]
        valid, blue = counted(scenes, blocks), self._blue
        if self.keep_cloud or not blue or not self.hazy.radiometry.is_reflectance:
            return valid
        with np.errstate(over="ignore", invalid="ignore"):
            hazy, clear = (
                scene.in_working_units(block, [scene.spectral[blue[0]]])[0]
                for scene, block in zip(scenes, blocks, strict=True)
            )
            open_sky = (hazy - clear < CLOUD_ON_HAZY_DATE) & (hazy - clear > CLOUD_ON_CLEAR_DATE)
        return open_sky if valid is None else valid & open_sky

    def _scores(self, result: Scene, metrics: tuple[str, ...]) -> dict[str, Any]:
        scores = against_reference(result, self.clear, metrics, self._peak, self.compute, None, self._selection)
        if "niqe" in metrics:
            scores["niqe"] = naturalness(result, self.compute)
        return scores

    def untouched(self) -> tuple[dict[str, Any], str]:
        """The input's scores, and its haze level as stated or else as measured."""
        scores = self._scores(self.hazy, (*self.metrics, "bands"))
        bands, columns = scores.pop("bands"), self.pair.columns
        rise = np.mean([bands[band]["bias"] for band in self._blue or range(len(bands))]) / self._peak
        steps = REFLECTANCE_RISES if self.hazy.radiometry.is_reflectance else PICTURE_RISES
        stated = columns.get("haze") or columns.get("level", "")
        return scores, stated.lower() if stated.lower() not in ("", *LEVELS) else HAZE_LEVELS[
            sum(rise >= np.array(steps))
        ]

    def _painted(self, result: Scene) -> float | None:
        """The share of the pixels hidden by cloud that `result` changes; None if there are none."""
        if not self._blue or not self.hazy.radiometry.is_reflectance:
            return None
        hidden = painted = 0
        for window in split_window(Window.whole(self.hazy.header.shape), (1024, 1024)):
            hazy = self.hazy.image(window)
            cloud = hazy[self._blue[0]] - self.clear.image(window)[self._blue[0]] > GROUND_HIDDEN
            if cloud.any():
                hidden += int(cloud.sum())
                painted += int((np.abs(result.image(window) - hazy)[:, cloud] > PAINTED).any(0).sum())
        return painted / hidden if hidden else None

    def _output(self, path: Path, source: Scene, metrics: tuple[str, ...]) -> dict[str, Any]:
        """An output keeps its source's bands and units, so they are not decided again from its changed pixels."""
        raster = Raster(path)
        with Scene(raster, raster.header, source.bands, spectral=source.spectral, settled=source.settled) as scene:
            result = scene_on_grid(scene, self.hazy.header)
            return self._scores(result, metrics) | (
                {"cloud_painted": self._painted(result)} if source is self.hazy else {}
            )

    def run(self, spec: MethodSpec, target: Path, with_clear: bool) -> dict[str, Any]:
        """Scores and timing, or the `error` that kept the method from this pair."""
        keywords = {**spec.options(), **asdict(self.compute), "report": False, "overwrite": True}
        if spec.takes_guide:
            if not self.pair.guide and method_class(spec.method).min_guides:
                return {"error": f"needs a guide; {CIRCULAR}"}
            keywords["guide"] = self.pair.guide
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


FORMAT_VERSION = 1
DEFAULT_METRICS = ("psnr", "ssim", "sam", "ergas")


@public
def benchmark(
    pairs: PathOrUrl,
    methods: str | Sequence[str] | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    split: str | None = None,
    keep_cloud: bool = False,
    csv: PathOrUrl | None = None,
    each_csv: PathOrUrl | None = None,
    overwrite: bool = False,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run methods on the hazy and the clear scenes of a paired data set. docs/metrics.md explains the table.

    Args:
        pairs: A CSV file with the columns `hazy` and `clear`, or a folder laid out like RICE or SateHaze1k.
        methods: Names, each followed by its settings, as in `"dcp,window=56,physnet"`. The default is all.
        metrics: The scores to take. The default is PSNR, SSIM, SAM and ERGAS.
        split: Of a folder: `train`, `val`, `test` (the default) or `all`.
        keep_cloud: Also score pixels under opaque cloud on either date.
        csv: Save the summary here.
        each_csv: Save the scores of each pair here.

    Returns:
        `summary`, with a row for each group of pairs and method, and `each`, with one for each pair and method.
    """
    read, compute = ReadOptions.among(locals()), ComputeOptions.among(locals())
    chosen, overwrite, keep_cloud = (
        method_specs(methods),
        checked("overwrite", overwrite),
        checked("keep_cloud", keep_cloud),
    )
    wanted = pick_metrics(["psnr", *pick_metrics(metrics, SCORES, DEFAULT_METRICS)], SCORES, ())
    listed = find_pairs(Path(pairs), split)
    inputs = [
        Path(pairs),
        Path(pairs, "pairs.csv"),
        *(file for p in listed for file in (p.hazy, p.clear, p.guide) if file),
    ]
    inputs += [Path(spec.settings["weights"]) for spec in chosen if "weights" in spec.settings]
    if csv and each_csv and Path(csv).resolve() == Path(each_csv).resolve():
        raise OptionError("--csv and --each-csv must name different files")
    with ExitStack() as stack:
        drafts = {
            part: stack.enter_context(staged(Path(path), inputs, overwrite))
            for part, path in (("summary", csv), ("each", each_csv))
            if path
        }
        scratch = tempfile.TemporaryDirectory(prefix="rsdehaze-")
        stack.enter_context(cleaned_up(scratch.cleanup))
        output = Path(scratch.name) / "output.tif"
        rows: dict[str, list[Row]] = {INPUT: [], **{spec.label: [] for spec in chosen}}
        labels = []
        # Every pair is read before any method runs, so that a bad one stops the benchmark at its start.
        for pair in listed:
            with BenchmarkPair.open(pair, wanted, keep_cloud, read, compute) as case:
                scores, haze = case.untouched()
            place = pair.columns.get("place") or str(pair.clear)
            labels.append({"hazy": str(pair.hazy), "clear": str(pair.clear), "place": place, "haze": haze})
            rows[INPUT].append({"method": INPUT, **labels[-1], **scores})
        done, seen = count(1), set()
        for pair, label in zip(listed, labels, strict=True):
            with BenchmarkPair.open(pair, wanted, keep_cloud, read, compute) as case:
                for spec in chosen:
                    row = case.run(spec, output, (spec.label, pair.clear) not in seen)
                    rows[spec.label].append({"method": spec.label, **label, **row})
                    if "clear_psnr" in row:
                        seen.add((spec.label, pair.clear))
                    if progress:
                        progress(next(done), len(listed) * len(chosen))
        parameters = {spec.label: _parameters(spec, rows[spec.label]) for spec in chosen}
        tables = {"summary": summarise(rows, wanted, parameters), "each": [row for own in rows.values() for row in own]}
        for part, draft in drafts.items():
            write_table(draft, [{**row, "format_version": FORMAT_VERSION} for row in tables[part]])
    return {"format_version": FORMAT_VERSION, "metrics": list(wanted), **tables}


def _parameters(spec: MethodSpec, rows: list[Row]) -> int | None:
    """Learned ones: 0 for a method without weights, and None if it never ran."""
    if network := next((row["ran"] for row in rows if row.get("weights")), None):
        return spec.parameter_count(network)
    return 0 if any("ran" in row for row in rows) else None
