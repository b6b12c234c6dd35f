"""`rsdehaze train`."""

from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command


@click.command(cls=Command)
@click.argument("data")
@click.argument("target")
@click.option("--method", default="physnet", metavar="NAME", show_default=True, help="The network to train.")
@click.option("--fine-tune", is_flag=True, help="Start from the shipped weights.")
@click.option("--weights", metavar="FILE", help="Start from these weights.")
@click.option("--steps", type=int, help="Default: the shipped recipe's, or 300 when fine-tuning.")
@click.option("--batch-size", type=int)
@click.option("--learning-rate", type=float)
@click.option("--holdout", multiple=True, metavar="PLACE", help="Validate on the places so named. Repeatable.")
@click.option("--credit", default="", metavar="TEXT", help="Credit for the data, stored in the weights.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint beside TARGET.")
@options.seed
@options.scene
@options.device
@click.option("-j", "--workers", metavar="NUMBER", help="Processes; all but one simulate haze. Default: 1.")
@options.overwrite
@options.quiet
def train(data: str, target: str, quiet: bool, **given: Any) -> None:
    """Train on DATA, a folder of clear scenes or a CSV of hazy/clear pairs, into TARGET (.safetensors)."""
    rsdehaze.train(data, target, log=(lambda line: None) if quiet else click.echo, **given)
    if not quiet:
        click.echo(f"Wrote {target}; use it with --weights")
