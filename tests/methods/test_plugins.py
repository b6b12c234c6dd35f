import json
import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rsdehaze
from rsdehaze.errors import MethodError
from tests.support import hazy, invoke, run, write

GUIDE = (Path(__file__).parents[2] / "docs" / "networks.md").read_text("utf-8")


def example(language):
    (block,) = re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)
    return block


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves what pip would: a module, and a dist-info folder with its entry points."""
    site, modules = tmp_path / "site", []
    site.mkdir()

    def install(module, source, methods, group="rsdehaze.methods"):
        (site / f"{module}.py").write_text(source)
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in methods.items()))
        monkeypatch.syspath_prepend(site)
        modules.append(module)

    ((group, methods),) = tomllib.loads(example("toml"))["project"]["entry-points"].items()
    install("dark_level", example("python"), methods, group)
    yield install
    for module in modules:
        sys.modules.pop(module, None)


def listed():
    return {method["name"]: method for method in json.loads(invoke("methods", "--json").output)}


def test_the_documented_plug_in_is_listed_and_runs(install, tmp_path):
    values = hazy()
    values[:, :20] = 0
    source = write(tmp_path / "in.tif", values, nodata=0)
    result = run(source, "dark-level", param={"floor": "0.02"}, tile_size=64)
    ground = values[:, 20:]
    darkest = ground[:, 1:].min((1, 2), keepdims=True)  # the survey leaves out the row that touches the fill
    assert np.array_equal(result[:, 20:], ground - darkest + 200) and not result[:, :20].any()
    assert listed()["dark-level"]["parameters"] == {"floor": 0.01}
    with pytest.raises(MethodError, match=r"choose from .*dark-level"):
        run(source, "dark")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import a_missing_package", "a_missing_package"),
        ("def Thing(:", "failed to load"),
        ("raise SystemExit('no\\nlicence')", "no licence"),
        ("", "has no attribute 'Thing'"),
        ("def Thing(): ...", "subclass of rsdehaze.Method"),
        (
            "import dataclasses, rsdehaze\n@dataclasses.dataclass(frozen=True)\nclass Thing(rsdehaze.Method): x: int",
            "x",
        ),
    ],
)
def test_a_broken_plug_in_breaks_only_itself(install, hazy_file, source, cause):
    install("broken", source, {"broken": "broken:Thing"})
    methods = listed()
    assert cause in methods["broken"]["error"] and "error" not in methods["dark-level"]
    assert "Unavailable" in invoke("methods").output and run(hazy_file, "dark-level").any()
    with pytest.raises(MethodError, match=f"plug-in broken.*{cause}"):
        run(hazy_file, "broken")


def test_a_plug_in_replaces_neither_a_built_in_method_nor_another_plug_in(install, hazy_file):
    install("rival", "raise RuntimeError", {"dcp": "rival:Thing", "auto": "rival:Thing", "dark-level": "rival:Thing"})
    assert [name for name, method in listed().items() if "error" in method] == ["dark-level"]
    with pytest.raises(MethodError, match="several plug-ins"):
        run(hazy_file, "dark-level")


def test_damaged_package_metadata_hides_no_other_method(install, tmp_path):
    (tmp_path / "site" / "dark_level-1.0.dist-info" / "entry_points.txt").write_text("[console_scripts]\nnonsense\n")
    install("sound", "from dark_level import DarkLevel", {"sound": "sound:DarkLevel"})
    assert {"dcp", "sound"} <= listed().keys()


def test_built_in_methods_never_look_for_plug_ins(hazy_file, monkeypatch):
    monkeypatch.setattr("rsdehaze.methods.registry.installed_plugins", lambda: pytest.fail("looked for plug-ins"))
    assert run(hazy_file, "auto").any()


def test_what_a_plug_in_needs_is_public():
    assert all(getattr(rsdehaze, name).__name__ == name for name in ("Method", "Patch", "Survey", "Haze", "Restorer"))
