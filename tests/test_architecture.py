"""Imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the bottom up. A part may import only from those before it.
PARTS = [
    "tiling", "version", "errors", "stopping", "options", "keywords", "scheduler", "ops", "scene", "io", "networks",
    "methods.haze", "methods.base", "series", "methods", "series.guides", "series.mosaic", "simulation",
    "evaluation.metrics", "report", "sinks", "run", "mosaics", "rendering", "array_graph", "arrays", "api",
    "resume", "batches", "evaluation", "training", "demo_series", "demo", "xarray", "cli",
]  # fmt: skip
FORBIDDEN = {"tiling": {"torch", "rasterio"}, "scene": {"torch", "ops"}, "io": {"torch", "ops"}, "ops": {"rasterio"}}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_text("utf-8")
    for package in ("rsdehaze", "tiling")
    for path in (ROOT / package).rglob("*.py")
}


def part_of(module):
    first, _, rest = module.partition(".")
    if first != "rsdehaze":
        return "the xarray library" if first == "xarray" else first
    return max((part for part in PARTS if f"{rest}.".startswith(f"{part}.")), key=len, default=module)


def imported(text):
    """Also within functions, and also the modules in `from package import module`."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


def from_above(part, text):
    above = {*PARTS[PARTS.index(part) + 1 :], *FORBIDDEN.get(part, ()), *(["rsdehaze"] if part != "cli" else [])}
    return set(map(part_of, imported(text))) & above


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_from_below(part):
    found = {module: from_above(part, text) for module, text in SOURCES.items() if part_of(module) == part}
    assert found and not any(found.values()), found


@pytest.mark.parametrize("line", ["from rsdehaze import cli", "import rsdehaze.cli.rio", "from rsdehaze import dehaze"])
def test_an_import_from_above_is_seen_in_any_spelling(line):
    assert from_above("ops", f"def late():\n    {line}")


def test_every_module_has_its_place():
    assert set(map(part_of, SOURCES)) == {*PARTS, "rsdehaze", "rsdehaze.__main__"}


def test_there_is_no_import_circle():
    needs = {module: set(imported(text)) & SOURCES.keys() for module, text in SOURCES.items()}
    assert set(TopologicalSorter(needs).static_order()) == SOURCES.keys()
