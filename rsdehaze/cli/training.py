"""The commands `simulate` and `train`."""

from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command, working


@click.command(cls=Command)
@click.argument("source")
@click.argument("target")
@click.option(
    "--kind",
    multiple=True,
    metavar="NAME",
    help="aerosol, smoke, dust, thin-cloud, cirrus, opaque-cloud, fog, grey-veil or sunlight. Repeatable. "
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


@click.command(cls=Command)
@click.argument("data")
@click.argument("target")
@click.option("--method", default="physnet", metavar="NAME", show_default=True, help="The network to train.")
@click.option("--fine-tune", is_flag=True, help="Start from the shipped weights.")
@click.option("--weights", metavar="FILE", help="Start from these weights.")
@click.option("--steps", type=int, help="Default: the network's own, or 300 when fine-tuning.")
@click.option("--batch-size", type=int)
@click.option("--learning-rate", type=float)
@click.option("--crop-size", type=int, help="The side of an example, in pixels.")
@click.option("--size", default="small", metavar="NAME", help="small (default), or full: the network of the paper.")
@click.option("--holdout", multiple=True, metavar="PLACE", help="Validate on the places so named. Repeatable.")
@click.option("--dates", metavar="DIR", help="Several dates of some places, for real cloud and real change.")
@click.option("--hazy", metavar="DIR", help="For cyclegan: hazy scenes, which need not pair with DATA's.")
@click.option("--with-radar", is_flag=True, help="For lfdnet: also learn from the pairs' column radar.")
@click.option("--credit", default="", metavar="TEXT", help="Credit for the data, stored in the weights.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint beside TARGET.")
@options.seed
@options.scene
@options.device
@click.option("-j", "--workers", metavar="NUMBER", help="Processes; all but one simulate haze. Default: 1.")
@options.overwrite
@options.quiet
def train(data: str, target: str, quiet: bool, **given: Any) -> None:
    """Train on DATA, a folder of clear scenes or a set of hazy/clear pairs, into TARGET (.safetensors)."""
    with working("Training", quiet) as progress:
        rsdehaze.train(data, target, log=(lambda line: None) if quiet else click.echo, progress=progress, **given)
    if not quiet:
        click.echo(f"Wrote {target}; use it with --weights")
