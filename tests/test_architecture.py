"""Imports run one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the bottom up. A part may import only from those before it.
PARTS = [
    "tiling",
    "version",
    "errors",
    "stopping",
    "options",
    "ops",
    "scene",
    "simulation",
    "networks",
    "methods",
    "metrics",
    "report",
    "training",
    "pipeline",
    "arrays",
    "xarray",
    "cli",
]
FORBIDDEN = {"tiling": {"torch", "rasterio"}, "scene": {"torch", "ops"}, "ops": {"rasterio"}}
# compare takes arrays as well as files, and loads their adapter only when it is given one.
ALLOWED = {("compare.py", "arrays")}
SOURCES = [path for package in ("rsdehaze", "tiling") for path in (ROOT / package).rglob("*.py")]


def part_of(names):
    return names[1] if names[0] == "rsdehaze" and len(names) > 1 else names[0]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_from_below(part):
    own = [path for path in SOURCES if part_of(path.relative_to(ROOT).with_suffix("").parts) == part]
    above = {*PARTS[PARTS.index(part) + 1 :], *FORBIDDEN.get(part, ())}
    modules = {
        (path.name, module)
        for path in own
        for module in imported(path)
        if module != "xarray" or part not in ("arrays", "xarray")
    }
    assert (
        own and {(name, found) for name, module in modules if (found := part_of(module.split("."))) in above} <= ALLOWED
    )


def test_every_part_has_its_place():
    assert {part_of(path.relative_to(ROOT).with_suffix("").parts) for path in SOURCES} == {
        *PARTS,
        "__init__",
        "__main__",
    }
