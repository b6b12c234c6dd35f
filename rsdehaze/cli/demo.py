"""`rsdehaze demo`."""

from pathlib import Path

import click

from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import working


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path), default="rsdehaze-demo")
@click.option("--size", type=click.IntRange(64, 4096), default=1536, show_default=True, help="Side, in pixels.")
@options.seed
@options.overwrite
def demo(folder: Path, size: int, seed: int, overwrite: bool) -> None:
    """Generate a hazy landscape in FOLDER and dehaze it."""
    from rsdehaze.pipeline.demo import PICTURE, run_demo

    with working("Dehazing", quiet=False) as progress:
        report = run_demo(folder, size, seed, overwrite, progress)
    click.echo("The landscape and its haze are simulated; docs/methods.md has the scores on real scenes.")
    click.echo(report.summary())
    click.echo(f"Before and after: {folder / PICTURE}")
