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
@options.subset
@options.as_json
def info(source: str, as_json: bool, **given: Any) -> None:
    """Show the bands, level and scaling found in SOURCE, and from what."""
    from rsdehaze.report.document import to_json

    with working("Reading", quiet=True):
        scene = rsdehaze.info(source, **given)
    lines = [scene_text(scene)]
    if scene["sun_elevation_deg"] is not None:
        lines.append(f"Sun:     {scene['sun_elevation_deg']:.1f} degrees above the horizon")
    lines += [f"Side file {ending}: {', '.join(names)}" for ending, names in scene["side_files"].items()]
    click.echo(to_json(scene).rstrip() if as_json else "\n".join([*lines, *scene["advice"]]))
