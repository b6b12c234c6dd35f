"""The commands `run`, `batch`, `mosaic`, `render`, `info`, `methods` and `demo`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rsdehaze
from rsdehaze.cli import options
from rsdehaze.cli.process import Command, working
from rsdehaze.cli.text import scene_text, table

if TYPE_CHECKING:
    from rsdehaze.batches import Outcome


@click.command(cls=Command)
@click.argument("source")
@click.argument("target")
@options.method
@options.scene
@options.subset
@click.option("--reference", metavar="FILE", help="A clear scene, to measure quality before and after.")
@options.output
@options.tiles
@options.device
@options.scheduler
@options.quiet
@options.verbose
def run(source: str, target: str, quiet: bool, verbose: bool, **given: Any) -> None:
    """Dehaze the scene SOURCE into TARGET: a GeoTIFF, or for a picture also a JPEG or PNG."""
    with working("Dehazing", quiet, verbose) as progress:
        report = rsdehaze.dehaze_file(source, target, progress=progress, **given)
    if verbose:
        click.echo(scene_text(report["scene"]))
    if not quiet:
        click.echo(report.summary())


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("--out-dir", required=True, metavar="DIR", help="Where the outputs and summary.csv go.")
@click.option("--series", is_flag=True, help="Guide each scene by those nearest in time that overlap it.")
@click.option("--keep-format", is_flag=True, help="Write a JPEG or PNG as one, with its EXIF.")
def batch(sources: tuple[str, ...], out_dir: str, quiet: bool, verbose: bool, **given: Any) -> None:
    """Dehaze many scenes, going on past any that fail. A rerun skips those that are finished.

    A SOURCE is a scene, or a folder of scenes.
    """
    from rsdehaze.batches import SUMMARY

    def show(outcome: Outcome) -> None:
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


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.argument("target")
@options.correction
@options.scene
@options.subset
@options.area
@options.cog
@options.creation
@options.overwrite
@options.tiles
@options.device
@options.quiet
def mosaic(sources: tuple[str, ...], target: str, quiet: bool, **given: Any) -> None:
    """Make one cloud-free, seamless GeoTIFF from many scenes. Where several are clear, the first wins."""
    with working("Joining", quiet) as progress:
        made = rsdehaze.mosaic(sources, target, progress=progress, **given)
    if not quiet:
        click.echo(table([[f"{one['share']:.1%}", one["name"]] for one in made["sources"]]))
        click.echo(f"{target}: {made['cloud_fraction']:.1%} is cloud or shadow in every scene")
        for one in made["sources"]:
            for advice in one["advice"]:
                click.echo(f"{one['name']}: {advice}")


@click.command(cls=Command)
@click.argument("source")
@click.argument("target")
@click.option("--stretch-from", multiple=True, metavar="FILE", help="Take the stretch from these scenes. Repeatable.")
@options.scene
@options.subset
@options.area
@options.overwrite
@options.quiet
def render(source: str, target: str, quiet: bool, **given: Any) -> None:
    """Write SOURCE as an 8-bit true-colour picture: a COG, PNG or JPEG, by the suffix of TARGET."""
    with working("Rendering", quiet) as progress:
        rsdehaze.render(source, target, progress=progress, **given)
    if not quiet:
        click.echo(f"Wrote {target}")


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
    lines += [f"Side file {suffix}: {', '.join(names)}" for suffix, names in scene["side_files"].items()]
    click.echo(to_json(scene).rstrip() if as_json else "\n".join([*lines, *scene["advice"]]))


@click.command(cls=Command)
@options.as_json
def methods(as_json: bool) -> None:
    """List the methods and their parameters."""
    from rsdehaze.methods.registry import describe_methods
    from rsdehaze.report.document import to_json

    if as_json:
        click.echo(to_json(describe_methods()), nl=False)
        return
    for method in describe_methods():
        click.echo(f"{method['name']:<14}{method['summary']}{'' if method['radiometric'] else ' [not radiometric]'}")
        for name, default in method["parameters"].items():
            click.echo(f"{'':<16}{f'{name}={default}':<22}{method['help'][name]}")


@click.command(cls=Command)
@click.argument("folder", type=click.Path(path_type=Path), default="rsdehaze-demo")
@click.option("--size", type=click.IntRange(64, 4096), default=1536, show_default=True, help="Side, in pixels.")
@options.seed
@options.overwrite
def demo(folder: Path, size: int, seed: int, overwrite: bool) -> None:
    """Generate a hazy landscape and a cloudy time series in FOLDER, and dehaze them."""
    from rsdehaze.demo import PICTURE, SERIES_PICTURE, run_demo

    with working("Dehazing", quiet=False) as progress:
        report = run_demo(folder, size, seed, overwrite, progress)
    click.echo("The landscape and its haze are simulated; docs/model-card.md has the scores on real scenes.")
    click.echo(report.summary())
    click.echo(f"Before and after: {folder / PICTURE}")
    click.echo(f"A field's NDVI through haze, cloud and a harvest: {folder / SERIES_PICTURE}")
