"""`rsdehaze detections`."""

from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import table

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
    from rsdehaze.pipeline.detections import verdict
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
