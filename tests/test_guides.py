"""The demo helps, and the manual's guides run on its files as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
from PIL import Image

import rsdehaze
from tests.support import invoke

DOCS = Path(__file__).parents[1] / "docs"


def follow(page):
    """Run a page's commands and Python. Returns the names that its Python defines."""
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.splitlines():
            result = invoke(*shlex.split(line)[1:])
            assert result.exit_code == 0, result.output
    return names


def test_the_api_reference_has_every_public_name():
    listed = re.findall(r"::: rsdehaze\.(\w+)", (DOCS / "api.md").read_text("utf-8"))
    assert set(rsdehaze.__all__) - set(listed) == {"__version__"}


def test_the_demo_helps_and_the_guides_run_on_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "simulated" in invoke("demo", ".", "--size", 384).output
    quality = rsdehaze.Report.load("dehazed.report.json")["metrics"]["quality"]
    assert quality["after"]["ergas"] < 0.7 * quality["before"]["ergas"]
    assert Image.open("before-after.png").width > 2 * 384 and Image.open("series.png").width > 1000
    assert "--overwrite" in invoke("demo", ".").output

    follow("guide-scene.md")
    follow("guide-mosaic.md")
    names = follow("guide-series.md")
    raw, filled = (
        names["field_ndvi"](names["cube"]).values,
        np.loadtxt("ndvi.csv", delimiter=",", skiprows=1, usecols=1),
    )
    # The crop grows for eight dates, and then is harvested.
    assert np.diff(raw[:8]).min() < -0.3 and np.diff(filled[:8]).min() > -0.08 and filled[8:].max() < 0.3
