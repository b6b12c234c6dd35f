"""`rsdehaze methods`."""

import click

from rsdehaze.cli import options
from rsdehaze.cli.process import Command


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
