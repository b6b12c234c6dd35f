"""`rsdehaze batch`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rsdehaze
from rsdehaze.cli.process import Command
from rsdehaze.cli.run import run
from rsdehaze.cli.terminal import working

if TYPE_CHECKING:
    from rsdehaze.pipeline.batch import Outcome


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--out-dir", required=True, metavar="DIR", help="Where the outputs and summary.csv go.")
def batch(sources: tuple[str, ...], out_dir: str, quiet: bool, verbose: bool, **given: Any) -> None:
    """Dehaze many scenes, going on past any that fail. A rerun skips those that are finished.

    A SOURCE is a scene, or a folder of scenes.
    """
    from rsdehaze.pipeline.batch import SUMMARY

    def show(outcome: "Outcome") -> None:
        if outcome.status == "failed":
            subject = "" if outcome.source in outcome.message else f"{outcome.source}: "
            click.echo(f"Error: {subject}{outcome.message}", err=True)
        elif verbose or (outcome.status != "skipped" and not quiet):
            click.echo(f"{outcome.status}: {outcome.source}: {outcome.message or outcome.target}")

    with working("Dehazing", quiet, verbose) as progress:
        outcomes = rsdehaze.batch(sources, out_dir, progress=progress, on_outcome=show, **given)
    counts = Counter(outcome.status for outcome in outcomes)
    if not quiet:
        click.echo(f"{', '.join(f'{n} {status}' for status, n in counts.items())}; see {Path(out_dir) / SUMMARY}")
    if counts["failed"]:
        click.get_current_context().exit(1)


batch.params += [option for option in run.params if isinstance(option, click.Option)]
