"""Methods compared on a paired data set."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from rsdehaze.errors import OptionError
from rsdehaze.evaluation.benchmark_pair import BenchmarkPair
from rsdehaze.evaluation.cost import network_cost
from rsdehaze.evaluation.datasets import find_pairs
from rsdehaze.evaluation.method_specs import method_specs
from rsdehaze.evaluation.metrics import fid
from rsdehaze.evaluation.metrics.names import FID_NOTE, SCORES, check_metric_weights, pick_metrics
from rsdehaze.evaluation.perceptual import Perceptual
from rsdehaze.evaluation.summary import INPUT, Row, summarise
from rsdehaze.io.staging import staged
from rsdehaze.io.tables import write_table
from rsdehaze.keywords import public
from rsdehaze.options import (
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
from rsdehaze.stopping import cleaned_up

FORMAT_VERSION = 1
DEFAULT_METRICS = ("psnr", "ssim", "sam", "ergas")
NO_NETWORK = {"parameters": 0, "gflops": 0}


@public
def benchmark(
    pairs: PathOrUrl,
    methods: str | Sequence[str] | None = None,
    *,
    model: Any = None,
    metrics: str | Sequence[str] | None = None,
    metric_weights: PathOrUrl | None = None,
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
        model: Your own network, as an ONNX file or a torch module. It is the method `model`.
        metrics: The scores to take. The default is PSNR, SSIM, SAM and ERGAS.
        split: Of a folder: `train`, `val`, `test` (the default) or `all`.
        keep_cloud: Also score pixels under opaque cloud on either date.
        csv: Save the summary here.
        each_csv: Save the scores of each pair here.

    Returns:
        `summary`, with a row for each group of pairs and method, and `each`, with one for each pair and method.
        `notes` says what to be careful about.
    """
    read, compute = ReadOptions.among(locals()), ComputeOptions.among(locals())
    overwrite, keep_cloud = checked("overwrite", overwrite), checked("keep_cloud", keep_cloud)
    chosen = method_specs(methods, model)
    wanted = pick_metrics(["psnr", *pick_metrics(metrics, SCORES, DEFAULT_METRICS)], SCORES, ())
    check_metric_weights(metric_weights, wanted)
    listed = find_pairs(Path(pairs), split)
    inputs = [
        Path(pairs),
        Path(pairs, "pairs.csv"),
        *(file for p in listed for file in (p.hazy, p.clear, p.guide, p.radar) if file),
    ]
    files = (spec.settings.get(name) for spec in chosen for name in ("weights", "model"))
    inputs += [Path(file) for file in files if isinstance(file, str | PathLike)]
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
        output, samples = Path(scratch.name) / "output.tif", FidSamples(Path(scratch.name))
        opened = partial(
            BenchmarkPair.open,
            metrics=wanted,
            keep_cloud=keep_cloud,
            read=read,
            perceptual=Perceptual.load(wanted, metric_weights, compute),
            known={},
        )
        rows: dict[str, list[Row]] = {INPUT: [], **{spec.label: [] for spec in chosen}}
        labels = []
        # Every pair is read before any method runs, so that a bad one stops the benchmark at its start.
        for pair in listed:
            with opened(pair) as case:
                scores, haze = case.untouched()
            place = pair.columns.get("place") or str(pair.clear)
            labels.append({"hazy": str(pair.hazy), "clear": str(pair.clear), "place": place, "haze": haze})
            rows[INPUT].append(samples.take({"method": INPUT, **labels[-1], **scores}))
        if "fid" in wanted:
            fid.require_samples(sum(row["fid_samples"] for row in rows[INPUT]), str(pairs))
        done, seen = count(1), set()
        costs: dict[str, Row] = {}
        for pair, label in zip(listed, labels, strict=True):
            with opened(pair) as case:
                for spec in chosen:
                    row = case.run(spec, output, (spec.label, pair.clear) not in seen)
                    rows[spec.label].append(samples.take({"method": spec.label, **label, **row}))
                    if "clear_psnr" in row:
                        seen.add((spec.label, pair.clear))
                    if "ran" in row and spec.label not in costs:
                        options = MethodOptions(**spec.options(pair.radar))
                        costs[spec.label] = network_cost(case.hazy, options) if row["weights"] else NO_NETWORK
                    if progress:
                        progress(next(done), len(listed) * len(chosen))
        summary = summarise(rows, wanted, costs, samples.score)
        tables = {"summary": summary, "each": [row for own in rows.values() for row in own]}
        for part, draft in drafts.items():
            write_table(draft, [{**row, "format_version": FORMAT_VERSION} for row in tables[part]])
    notes = [FID_NOTE] if "fid" in wanted else []
    return {"format_version": FORMAT_VERSION, "metrics": list(wanted), **tables, "notes": notes}


class FidSamples:
    """The features of each row of a benchmark. They wait in a folder, since all methods' would fill the memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[tuple[str, str, str], Path] = {}

    def take(self, row: Row) -> Row:
        """The row with the number of its samples, if it has any, in place of them."""
        if "fid" not in row:
            return row
        samples = row.pop("fid")
        np.save(self._file(row), samples)
        return row | {"fid_samples": len(samples)}

    def score(self, rows: list[Row]) -> float | None:
        """Of these rows together."""
        parts = [np.load(self._file(row)) for row in rows if row["fid_samples"]]
        return fid.fid_score(np.concatenate(parts)) if parts else None

    def _file(self, row: Row) -> Path:
        key = row["method"], row["hazy"], row["clear"]
        return self._files.setdefault(key, self._folder / f"{len(self._files)}.npy")
