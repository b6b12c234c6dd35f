"""Methods compared on a paired data set."""

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from rsdehaze.errors import OptionError
from rsdehaze.metrics.names import SCORES, pick_metrics
from rsdehaze.metrics.standings import INPUT, Row, standings
from rsdehaze.options import PathOrUrl
from rsdehaze.pipeline.compare import scoring_options
from rsdehaze.pipeline.contenders import Contender, contenders
from rsdehaze.pipeline.files import Progress
from rsdehaze.pipeline.trial import Trial
from rsdehaze.scene.pair_folders import find_pairs
from rsdehaze.scene.staging import staged
from rsdehaze.scene.tables import write_table
from rsdehaze.stopping import cleaned_up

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
    parsed, chosen = scoring_options(options), contenders(methods)
    wanted = pick_metrics(["psnr", *pick_metrics(metrics, SCORES, DEFAULT_METRICS)], SCORES, ())
    listed = find_pairs(Path(pairs), split)
    inputs = [
        Path(pairs),
        Path(pairs, "pairs.csv"),
        *(file for p in listed for file in (p.hazy, p.clear, p.guide) if file),
    ]
    inputs += [Path(contender.settings["weights"]) for contender in chosen if "weights" in contender.settings]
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
        rows: dict[str, list[Row]] = {INPUT: [], **{contender.label: [] for contender in chosen}}
        labels = []
        # Every pair is read before any method runs, so that a bad one stops the benchmark at its start.
        for pair in listed:
            with Trial.open(pair, wanted, keep_cloud, parsed) as trial:
                scores, haze = trial.untouched()
            place = pair.columns.get("place") or str(pair.clear)
            labels.append({"hazy": str(pair.hazy), "clear": str(pair.clear), "place": place, "haze": haze})
            rows[INPUT].append({"method": INPUT, **labels[-1], **scores})
        done, seen = count(1), set()
        for pair, label in zip(listed, labels, strict=True):
            with Trial.open(pair, wanted, keep_cloud, parsed) as trial:
                for contender in chosen:
                    row = trial.run(contender, output, options, (contender.label, pair.clear) not in seen)
                    rows[contender.label].append({"method": contender.label, **label, **row})
                    if "clear_psnr" in row:
                        seen.add((contender.label, pair.clear))
                    if progress:
                        progress(next(done), len(listed) * len(chosen))
        parameters = {contender.label: _parameters(contender, rows[contender.label]) for contender in chosen}
        tables = {"summary": standings(rows, wanted, parameters), "each": [row for own in rows.values() for row in own]}
        for part, draft in drafts.items():
            write_table(draft, [{**row, "format_version": FORMAT_VERSION} for row in tables[part]])
    return {"format_version": FORMAT_VERSION, "metrics": list(wanted), **tables}


def _parameters(contender: Contender, rows: list[Row]) -> int | None:
    """Learned ones: 0 for a method without weights, and None if it never ran."""
    if network := next((row["ran"] for row in rows if row.get("weights")), None):
        return contender.parameter_count(network)
    return 0 if any("ran" in row for row in rows) else None
