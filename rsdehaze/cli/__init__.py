"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import click

from rsdehaze.cli.dehazing import batch, demo, info, methods, mosaic, render, run
from rsdehaze.cli.evaluation import benchmark, compare, detections
from rsdehaze.cli.process import run_process
from rsdehaze.cli.training import simulate, train
from rsdehaze.version import __version__


@click.group(
    commands=[run, batch, mosaic, render, info, compare, methods, demo, simulate, train, benchmark, detections],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="rsdehaze")
def cli() -> None:
    """Remove haze from multispectral satellite scenes."""


def main() -> None:
    run_process(cli)
