"""`rsdehaze info`."""

from typing import Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command
from rsdehaze.cli.terminal import scene_text, working


@click.command(cls=Command)
@click.argument("source")
@options.scene
@options.as_json
def info(source: str, as_json: bool, **given: Any) -> None:
    """Show the bands, level and scaling found in SOURCE, and from what."""
    from rsdehaze.report.document import to_json

    with working("Reading", quiet=True):
        scene = rsdehaze.info(source, **given)
    click.echo(to_json(scene).rstrip() if as_json else "\n".join([scene_text(scene), *scene["advice"]]))
