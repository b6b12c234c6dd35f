"""The commands `compare`, `benchmark` and `detections`."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command, working
from rsdehaze.cli.text import table
from rsdehaze.evaluation.metrics.names import METRICS, PERCEPTUAL, SCORES

BAND_COLUMNS = ("name", "rmse", "bias", "slope", "intercept", "r2")
BY_NAME = "lpips and fid need pretrained networks, and must be named."
metric_weights = click.option(
    "--metric-weights", metavar="FOLDER", help="The networks of lpips and fid. Default: from the Hugging Face hub."
)


@click.command(cls=Command)
@click.argument("result")
@click.argument("references", nargs=-1, metavar="[REFERENCE]...")
@click.option(
    "--metric", "--metrics", "metrics", multiple=True, metavar="LIST", help=f"Of {', '.join(METRICS)}. {BY_NAME}"
)
@metric_weights
@click.option("--peak", type=float, help="For PSNR and SSIM. Default: 1 for reflectance, white for a picture.")
@options.scene
@options.tiles
@options.device
@options.as_json
@options.quiet
def compare(result: str, references: tuple[str, ...], as_json: bool, quiet: bool, **given: Any) -> None:
    """Score RESULT against each clear REFERENCE; without one, by NIQE alone."""
    from rsdehaze.report.document import to_json

    with working("Comparing", quiet) as progress:
        scores = rsdehaze.compare(result, references, progress=progress, **given)
    click.echo(to_json(scores).rstrip() if as_json else _scores_text(scores))


def _scores_text(scores: Mapping[str, Any]) -> str:
    each = scores["references"]
    columns = [(one["reference"], one) for one in each]
    if len(each) != 1:
        columns.append(("mean" if each else scores["result"], scores))
    rows: list[list[Any]] = [["", *(title for title, _ in columns)]]
    rows += [[name, *(one[name] for _, one in columns)] for name in (*SCORES, *PERCEPTUAL) if name in scores]
    rows += [[f"ndvi {part}", *(one["ndvi"][part] for _, one in columns)] for part in scores.get("ndvi") or ()]
    if each:
        rows += [
            [name, *(one.get(name) for _, one in columns)]
            for name in ("fid_samples", "pixels", "peak")
            if name in each[0]
        ]
    parts = [table(rows)]
    if "bands" in scores:
        bands = [[band[key] for key in BAND_COLUMNS] for band in scores["bands"]]
        parts.append(table([["band", *BAND_COLUMNS[1:]], *bands]))
    return "\n\n".join([*parts, "\n".join(scores["notes"])]).rstrip()


DECIMALS = {"ssim": 3, "uiqi": 3, "qnr": 3, "hist": 3, "ergas": 1, "lpips": 3}
LEGEND = (
    "Brackets: 95% intervals. clear: median and least PSNR of the clear scenes against themselves (80: unchanged).\n"
    "painted: the share of opaque cloud that was changed, though it shows no ground. GFLOPs: for 256 x 256 pixels."
)


@click.command(cls=Command)
@click.argument("pairs")
@click.option(
    "--method",
    "--methods",
    "methods",
    multiple=True,
    metavar="LIST",
    help="Methods, each followed by its settings: dcp,strength=0.8,physnet,weights=FILE. Default: all.",
)
@click.option("--model", metavar="FILE", help="Your own network, as ONNX. Describe it as in --method model,white=0.4.")
@click.option(
    "--metric", "--metrics", "metrics", multiple=True, metavar="LIST", help=f"all, or of {', '.join(SCORES)}. {BY_NAME}"
)
@metric_weights
@click.option("--split", type=click.Choice(["train", "val", "test", "all"]), help="Of a folder. Default: test.")
@click.option("--keep-cloud", is_flag=True, help="Also score pixels under opaque cloud on either date.")
@click.option("--csv", metavar="FILE", help="Save the table.")
@click.option("--each-csv", metavar="FILE", help="Save the scores of each pair.")
@options.overwrite
@options.scene
@options.tiles
@options.device
@options.as_json
@options.quiet
def benchmark(pairs: str, as_json: bool, quiet: bool, **given: Any) -> None:
    """Compare methods on PAIRS: a CSV with the columns hazy and clear, or a RICE, SateHaze1k or RRSHID folder."""
    from rsdehaze.report.document import to_json

    with working("Benchmarking", quiet) as progress:
        found = rsdehaze.benchmark(pairs, progress=progress, **given)
    if as_json:
        click.echo(to_json(found).rstrip())
    elif not quiet:
        click.echo(_summary_text(found["summary"], found["metrics"], found["notes"]))


def _summary_text(summary: Sequence[Mapping[str, Any]], metrics: Sequence[str], cautions: list[str]) -> str:
    names = [metrics[0], "psnr_gain", *metrics[1:]]
    parts = []
    for group, members in groupby(summary, lambda row: row["group"]):
        rows = [[group, "pairs", *names, "worse", "clear", "painted", "s/MP", "parameters", "GFLOPs"]]
        rows += [_cells(row, names) for row in members if group == "all" or not row["note"]]
        parts.append(table(rows))
    notes = [
        f"{row['method']} ran on {row['pairs']} of {row['of']} pairs: {row['note']}"
        for row in summary
        if row["group"] == "all" and row["note"]
    ]
    return "\n\n".join([*parts, "\n".join([LEGEND, *notes, *cautions])])


def _cells(row: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    harm = row["clear_psnr_median"]
    return [
        row["method"],
        f"{row['pairs']} of {row['of']}" if row["note"] else row["pairs"],
        *(_with_interval(row, name) for name in names),
        row["worse"],
        None if harm is None else f"{harm:.1f}, {row['clear_psnr_min']:.1f}",
        None if row["cloud_painted"] is None else f"{row['cloud_painted']:.1%}",
        row["seconds_per_megapixel"] and f"{row['seconds_per_megapixel']:.2f}",
        row["parameters"],
        row["gflops"],
    ]


def _with_interval(row: Mapping[str, Any], name: str) -> str | None:
    if name == "fid" and row["fid_samples"] is not None:
        return f"{'too few' if row[name] is None else format(row[name], '.1f')} (n={row['fid_samples']})"
    if row[name] is None or (name, row["method"]) == ("psnr_gain", "input"):
        return None
    style = f"{'+' * (name == 'psnr_gain')}.{DECIMALS.get(name, 2)}f"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return f"{row[name]:{style}}" + ("" if low is None else f" [{low:{style}}, {high:{style}}]")


OVERALL = {"precision": "precision", "recall": "recall", "f1": "F1", "map50": "mAP@0.5", "map50_95": "mAP@0.5:0.95"}
PER_CLASS = {"precision": "precision", "recall": "recall", "f1": "F1", "ap50": "AP@0.5", "ap50_95": "AP@0.5:0.95"}


@click.command(cls=Command)
@click.argument("truth")
@click.argument("before")
@click.argument("after")
@click.option("--class-property", metavar="NAME", help="Default: class, label, category and the like. Or none.")
@click.option("--score-property", metavar="NAME", help="Default: score, confidence, conf or probability.")
@click.option("--image-property", metavar="NAME", help="Match only within an image. Default: image_id, image. Or none.")
@click.option("--iou", type=float, default=0.5, show_default=True, help="Least overlap for precision, recall and F1.")
@click.option("--min-score", type=float, help="Least score for precision, recall and F1. Default: all count.")
@options.as_json
def detections(truth: str, before: str, after: str, as_json: bool, **given: Any) -> None:
    """Score a detector's GeoJSON output BEFORE and AFTER dehazing against TRUTH."""
    from rsdehaze.evaluation.detections import verdict
    from rsdehaze.report.document import to_json

    result = rsdehaze.detections(truth, before, after, **given)
    if as_json:
        click.echo(to_json(result).rstrip())
        return
    runs = ("before", "after")
    overall = [[run, *(_decimal(result[run][key], run == "change") for key in OVERALL)] for run in (*runs, "change")]
    classes = [
        [name, own["objects"], run, own["detections"], *(_decimal(own[key]) for key in PER_CLASS)]
        for name in result["before"]["classes"]
        for run in runs
        for own in [result[run]["classes"][name]]
    ]
    click.echo(table([["", *OVERALL.values()], *overall]) + "\n")
    click.echo(table([["class", "objects", "", "detections", *PER_CLASS.values()], *classes]) + "\n")
    for role, count in result["repaired_polygons"].items():
        if count:
            click.echo(f"Invalid polygons repaired in {role}: {count}")
    click.echo(verdict(result))


def _decimal(value: float | None, signed: bool = False) -> str | None:
    return None if value is None else format(value, "+.3f" if signed else ".3f")
