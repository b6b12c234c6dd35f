"""`rsdehaze simulate`."""

from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import working


@click.command(cls=Command)
@click.argument("source")
@click.argument("target")
@click.option(
    "--kind",
    multiple=True,
    metavar="NAME",
    help="aerosol, smoke, dust, thin-cloud, cirrus, opaque-cloud, fog or sunlight. Repeatable. "
    "Default: aerosol and thin-cloud; fog for a picture.",
)
@click.option("--amount", type=float, default=1.0, show_default=True, help="Multiplies the optical depth.")
@click.option("--patchy/--sheet", default=True, help="Patches with clear gaps (default), or an unbroken sheet.")
@options.seed
@options.scene
@options.creation
@options.overwrite
@options.tiles
@options.quiet
def simulate(source: str, target: str, quiet: bool, **given: Any) -> None:
    """Put simulated haze on the clear scene SOURCE."""
    with working("Simulating", quiet) as progress:
        kinds = rsdehaze.simulate(source, target, progress=progress, **given)
    if not quiet:
        click.echo(f"{target}: simulated {' and '.join(kinds)}")
