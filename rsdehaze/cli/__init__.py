"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import click

from rsdehaze.cli.batch import batch
from rsdehaze.cli.benchmark import benchmark
from rsdehaze.cli.compare import compare
from rsdehaze.cli.demo import demo
from rsdehaze.cli.detections import detections
from rsdehaze.cli.info import info
from rsdehaze.cli.methods import methods
from rsdehaze.cli.process import run_process
from rsdehaze.cli.run import run
from rsdehaze.cli.simulate import simulate
from rsdehaze.cli.train import train
from rsdehaze.version import __version__


@click.group(
    commands=[run, batch, info, compare, methods, demo, simulate, train, benchmark, detections],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="rsdehaze")
def cli() -> None:
    """Remove haze from multispectral satellite scenes."""


def main() -> None:
    run_process(cli)
