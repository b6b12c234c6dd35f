"""`rsdehaze run`."""

from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import scene_text, working


@click.command(cls=Command)
@click.argument("source")
@click.argument("target")
@options.method
@options.scene
@click.option("--reference", metavar="FILE", help="A clear scene, to measure quality before and after.")
@options.output
@options.tiles
@options.device
@options.scheduler
@options.quiet
@options.verbose
def run(source: str, target: str, quiet: bool, verbose: bool, **given: Any) -> None:
    """Dehaze the scene SOURCE into the GeoTIFF TARGET."""
    with working("Dehazing", quiet, verbose) as progress:
        report = rsdehaze.dehaze_file(source, target, progress=progress, **given)
    if verbose:
        click.echo(scene_text(report["scene"]))
    if not quiet:
        click.echo(report.summary())
