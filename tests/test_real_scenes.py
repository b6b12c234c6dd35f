"""The promises that only real imagery can test. Skipped where the reference data is absent."""

import json
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from itertools import product

import pytest

import rsdehaze
from tests.support import SHARED, needs_shared

pytestmark = needs_shared


def yardstick(name, *arguments):
    """The last line that a script prints. It runs in this process, which has imported torch already."""
    script = SHARED / "yardsticks" / name
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(StringIO()) as printed:
        patch.syspath_prepend(script.parent)
        patch.setattr(sys, "argv", [name, *arguments])
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as end:
            assert not end.code, printed.getvalue()
    return printed.getvalue().splitlines()[-1]


def test_dcp_helps_real_haze_and_spares_clear_scenes():
    scores = json.loads(yardstick("score_pairs.py", "--seen", "--method", "dcp"))
    assert scores["psnr_gain"] >= 0.72 and scores["sam_ratio"] <= 0.78 and scores["ergas_ratio"] <= 0.78
    assert scores["worse"] <= 1 and scores["clear_psnr_median"] >= 45


def test_the_default_keeps_its_documented_scores_on_pairs():
    scores = json.loads(yardstick("score_pairs.py", "--seen"))
    assert scores["psnr_gain"] >= 1.42 and scores["sam_ratio"] <= 0.72 and scores["ergas_ratio"] <= 0.71
    assert scores["worse"] <= 1 and scores["clear_psnr_median"] >= 50 and scores["clear_psnr_min"] >= 48


def test_the_mask_finds_cloud_and_shadow_and_keeps_the_ground():
    scores = json.loads(yardstick("score_series.py", "alone"))
    assert scores["cloud_passed"] <= 3 and scores["cloud_painted"] <= 1 and scores["shadow_passed"] <= 20
    assert scores["clear_dropped"] <= 1 and scores["haze_dropped"] <= 4
    assert scores["psnr_gain"] >= 1.75 and scores["clear_psnr_p05"] >= 60


def test_real_pictures_improve():
    scores = json.loads(yardstick("score_pictures.py"))
    assert scores["psnr_gain"] >= 6 and scores["worse_percent"] <= 10 and scores["clear_psnr_p10"] >= 50


@pytest.mark.parametrize("check", ["check_formats.py", "check_inputs.py"])
def test_awkward_real_files_come_back_intact(check):
    intact, total = map(int, yardstick(check).split()[:3:2])
    assert intact == total > 0


@pytest.mark.parametrize("level", ["toa", "sr"])
def test_held_out_snow_is_usable_with_four_bands(level):
    source = SHARED / "data" / "clear" / f"s2_canada_snow_{level}.tif"
    scene = rsdehaze.open_scene(source, select="blue,green,red,nir", level=level).load()
    for rows, columns in product([slice(128), slice(-128, None)], repeat=2):
        assert rsdehaze.estimate_haze(scene[:, rows, columns]).usable.mean() > 0.95
