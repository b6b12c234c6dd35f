"""`rsdehaze compare`."""

from collections.abc import Mapping
from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import table, working
from rsdehaze.metrics.names import METRICS, SCORES

BAND_COLUMNS = ("name", "rmse", "bias", "slope", "intercept", "r2")


@click.command(cls=Command)
@click.argument("result")
@click.argument("references", nargs=-1, metavar="[REFERENCE]...")
@click.option("--metric", "--metrics", "metrics", multiple=True, metavar="LIST", help=f"Of {', '.join(METRICS)}.")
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
    click.echo(to_json(scores).rstrip() if as_json else _text(scores))


def _text(scores: Mapping[str, Any]) -> str:
    each = scores["references"]
    columns = [(one["reference"], one) for one in each]
    if len(each) != 1:
        columns.append(("mean" if each else scores["result"], scores))
    rows: list[list[Any]] = [["", *(title for title, _ in columns)]]
    rows += [[name, *(one[name] for _, one in columns)] for name in SCORES if name in scores]
    rows += [[f"ndvi {part}", *(one["ndvi"][part] for _, one in columns)] for part in scores.get("ndvi") or ()]
    if each:
        rows += [[name, *(one.get(name) for _, one in columns)] for name in ("pixels", "peak")]
    parts = [table(rows)]
    if "bands" in scores:
        bands = [[band[key] for key in BAND_COLUMNS] for band in scores["bands"]]
        parts.append(table([["band", *BAND_COLUMNS[1:]], *bands]))
    return "\n\n".join([*parts, "\n".join(scores["notes"])]).rstrip()
