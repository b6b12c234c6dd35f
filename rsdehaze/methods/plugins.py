"""Methods that other packages register as entry points."""

from contextlib import suppress
from dataclasses import fields
from pkgutil import resolve_name

from rsdehaze.errors import MethodError, one_line
from rsdehaze.methods.base import Method

GROUP = "rsdehaze.methods"


def installed() -> dict[str, list[str]]:
    """The `module:Class` paths registered under each name. Reads every installed package's metadata."""
    from importlib.metadata import distributions

    paths: dict[str, set[str]] = {}
    for package in distributions():
        with suppress(TypeError, ValueError):  # entry_points() would give up at the first damaged package
            for point in package.entry_points.select(group=GROUP):
                paths.setdefault(point.name, set()).add(point.value)
    return {name: sorted(paths[name]) for name in sorted(paths)}


def load(name: str, paths: list[str]) -> type[Method]:
    if len(paths) > 1:
        raise MethodError(f"several plug-ins are called {name} ({', '.join(paths)}); uninstall all but one")
    try:
        kind = resolve_name(paths[0].partition("[")[0].strip())
    except (Exception, SystemExit) as error:  # importing another package may do anything
        raise MethodError(f"the plug-in {name} ({paths[0]}) failed to load: {one_line(error)}") from error
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise MethodError(f"the plug-in {name} ({paths[0]}) must be a subclass of rsdehaze.Method")
    if plain := [item.name for item in fields(kind) if "choices" not in item.metadata]:
        raise MethodError(f"the plug-in {name} ({paths[0]}) must declare {plain[0]} with rsdehaze.parameter")
    return kind
