"""The promises that only real imagery can test. Skipped where the reference data is absent."""

import json
import subprocess
import sys

from tests.support import SHARED, needs_shared

pytestmark = needs_shared


def yardstick(name, *arguments):
    result = subprocess.run([sys.executable, SHARED / "yardsticks" / name, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()[-1]


def test_dcp_helps_real_haze_and_spares_clear_scenes():
    scores = json.loads(yardstick("score_pairs.py", "--method", "dcp"))
    assert scores["psnr_gain"] >= 0.8 and scores["sam_ratio"] <= 0.78 and scores["ergas_ratio"] <= 0.72
    assert scores["worse"] <= 3 and scores["clear_psnr_median"] >= 45


def test_the_default_keeps_its_documented_scores():
    scores = json.loads(yardstick("score_pairs.py"))
    assert scores["psnr_gain"] >= 1.6 and scores["sam_ratio"] <= 0.63 and scores["ergas_ratio"] <= 0.6
    assert scores["worse"] <= 1 and scores["clear_psnr_median"] >= 50 and scores["clear_psnr_min"] >= 40


def test_awkward_real_files_come_back_intact():
    intact, total = map(int, yardstick("check_formats.py").split()[:3:2])
    assert intact == total > 0
