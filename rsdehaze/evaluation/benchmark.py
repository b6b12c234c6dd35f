"""Methods compared on a paired data set."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from rsdehaze.errors import OptionError, RsdehazeError
from rsdehaze.evaluation.compare import scoring_options
from rsdehaze.evaluation.datasets import HAZE_LEVELS, find_pairs
from rsdehaze.evaluation.measure import Scored, against_reference, counted, naturalness
from rsdehaze.evaluation.metrics.colour import positions
from rsdehaze.evaluation.metrics.names import SCORES, comma_list, pick_metrics
from rsdehaze.evaluation.summary import INPUT, Row, summarise
from rsdehaze.io.counterpart import aligned_scene
from rsdehaze.io.raster import Raster
from rsdehaze.io.staging import staged
from rsdehaze.io.tables import Pair, write_table
from rsdehaze.methods.base import METHOD_OPTIONS
from rsdehaze.methods.registry import OWN_MODEL, describe_methods, method_class
from rsdehaze.networks.weights import NETWORKS, Weights
from rsdehaze.options import LEVELS, RUN_OPTIONS, Options, PathOrUrl
from rsdehaze.pipeline.files import Progress, dehaze_file
from rsdehaze.scene.radiometry import BLUE_UM
from rsdehaze.scene.scene import Scene
from rsdehaze.stopping import cleaned_up
from tiling.grid import Window

CIRCULAR = "the clear scene as a guide would be circular, so name another scene in a `guide` column"


@dataclass(frozen=True)
class MethodSpec:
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
        options = Options.parse(**spec.options())
        if spec.method != "auto":
            method_class(spec.method).configured(spec.method, options.param)
    return list({spec.label: spec for spec in found}.values())


def _every_method() -> list[str]:
    """Less `auto`, which would repeat another row, and those that cannot run as they are."""
    listed = (method["name"] for method in describe_methods() if "error" not in method)
    return [name for name in listed if name not in ("auto", *OWN_MODEL)]


# Blue reflectance that differs by more than this between the dates is opaque cloud on one of them.
CLOUD_ON_HAZY_DATE, CLOUD_ON_CLEAR_DATE = 0.25, -0.1
# The mean rise of blue from which haze is called moderate and thick: in reflectance, and as a share of white.
REFLECTANCE_RISES, PICTURE_RISES = (0.03, 0.06), (0.15, 0.3)
# One step in 10000. A scene that changes by less is unchanged.
UNCHANGED_PSNR = 80.0


@dataclass(frozen=True)
class BenchmarkPair:
    pair: Pair
    hazy: Scored
    clear: Scored
    metrics: tuple[str, ...]
    keep_cloud: bool
    options: Options

    @classmethod
    @contextmanager
    def open(
        cls, pair: Pair, metrics: tuple[str, ...], keep_cloud: bool, options: Options
    ) -> Iterator["BenchmarkPair"]:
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

    def run(self, spec: MethodSpec, target: Path, given: dict[str, Any], with_clear: bool) -> dict[str, Any]:
        """Scores and timing, or the `error` that kept the method from this pair."""
        keywords = {**spec.options(), "report": False, "overwrite": True}
        if spec.takes_guide:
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
            unguided = spec.takes_guide and not self.pair.guide and "guide" in str(error)
            return {"error": f"needs a guide; {CIRCULAR}" if unguided else " ".join(str(error).split())}
        settings = report["settings"]
        return row | {
            "seconds": report["timings"]["total_s"],
            "megapixels": Window.whole(self.hazy.scene.header.shape).area / 1e6,
            "ran": settings["method"],
            "weights": settings["weights"],
        }


FORMAT_VERSION = 1
DEFAULT_METRICS = ("psnr", "ssim", "sam", "ergas")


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
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Run `methods` (default: all) on the hazy and the clear scenes of `pairs`, a CSV file or a folder.

    Returns `summary`, with a row per group of pairs and method, and `each`, with a row per pair and method; `csv`
    and `each_csv` save them. `options` are the scene and tile options of `rsdehaze run`. See docs/metrics.md.
    """
    parsed, chosen = scoring_options(options), method_specs(methods)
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
            with BenchmarkPair.open(pair, wanted, keep_cloud, parsed) as case:
                scores, haze = case.untouched()
            place = pair.columns.get("place") or str(pair.clear)
            labels.append({"hazy": str(pair.hazy), "clear": str(pair.clear), "place": place, "haze": haze})
            rows[INPUT].append({"method": INPUT, **labels[-1], **scores})
        done, seen = count(1), set()
        for pair, label in zip(listed, labels, strict=True):
            with BenchmarkPair.open(pair, wanted, keep_cloud, parsed) as case:
                for spec in chosen:
                    row = case.run(spec, output, options, (spec.label, pair.clear) not in seen)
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
