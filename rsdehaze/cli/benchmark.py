"""`rsdehaze benchmark`."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import table, working
from rsdehaze.metrics.names import SCORES

DECIMALS = {"ssim": 3, "uiqi": 3, "qnr": 3, "hist": 3, "ergas": 1}
LEGEND = "Brackets: 95% intervals. clear: median and least PSNR of the clear scenes against themselves (80: unchanged)."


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
@click.option(
    "--metric", "--metrics", "metrics", multiple=True, metavar="LIST", help=f"all, or of {', '.join(SCORES)}."
)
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
        click.echo(_text(found["summary"], found["metrics"]))


def _text(summary: Sequence[Mapping[str, Any]], metrics: Sequence[str]) -> str:
    names = [metrics[0], "psnr_gain", *metrics[1:]]
    parts = []
    for group, members in groupby(summary, lambda row: row["group"]):
        rows = [[group, "pairs", *names, "worse", "clear", "s/MP", "parameters"]]
        rows += [_cells(row, names) for row in members if group == "all" or not row["note"]]
        parts.append(table(rows))
    notes = [
        f"{row['method']} ran on {row['pairs']} of {row['of']} pairs: {row['note']}"
        for row in summary
        if row["group"] == "all" and row["note"]
    ]
    return "\n\n".join([*parts, "\n".join([LEGEND, *notes])])


def _cells(row: Mapping[str, Any], names: Sequence[str]) -> list[Any]:
    harm = row["clear_psnr_median"]
    return [
        row["method"],
        f"{row['pairs']} of {row['of']}" if row["note"] else row["pairs"],
        *(_with_interval(row, name) for name in names),
        row["worse"],
        None if harm is None else f"{harm:.1f}, {row['clear_psnr_min']:.1f}",
        row["seconds_per_megapixel"] and f"{row['seconds_per_megapixel']:.2f}",
        row["parameters"],
    ]


def _with_interval(row: Mapping[str, Any], name: str) -> str | None:
    if row[name] is None or (name, row["method"]) == ("psnr_gain", "input"):
        return None
    style = f"{'+' * (name == 'psnr_gain')}.{DECIMALS.get(name, 2)}f"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return f"{row[name]:{style}}" + ("" if low is None else f" [{low:{style}}, {high:{style}}]")
