"""An ordinary mistake gets one line that names it."""

import os
import subprocess
import sys

import numpy as np
import pytest

import rsdehaze
from tests.support import COMMAND, invoke

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file system")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--aoi", "1,2,3,4", "--aoi-crs", "EPSG:32633N"], "is not a CRS"),
        (["--offset", "1000"], "--offset -0.1"),
        (["--co", "COMPRESS=JPEG"], "needs 8-bit values"),
    ],
)
def test_a_wrong_option_is_named(hazy_file, tmp_path, options, cause):
    result = invoke("run", hazy_file, tmp_path / "out.tif", "--method", "dcp", *options)
    assert result.exit_code == 1 and result.output.count("\n") == 1 and cause in result.output
    assert list(tmp_path.iterdir()) == [hazy_file]


@pytest.mark.parametrize("name", ["source", "reference", "mask", "weights", "sensor"])
def test_an_array_in_place_of_a_name_is_refused(hazy_file, tmp_path, name):
    with pytest.raises(rsdehaze.RsdehazeError, match=r"path or URL|name of a file|no sensor"):
        rsdehaze.dehaze_file(**{"source": hazy_file, "target": tmp_path / "out.tif", name: np.ones((2, 2))})


@linux_only
def test_a_path_that_is_not_utf8_is_named(hazy_file, tmp_path):
    latin = tmp_path / os.fsdecode(b"caf\xe9.tif")
    with pytest.raises(rsdehaze.RsdehazeError, match="UTF-8"):
        rsdehaze.dehaze_file(hazy_file, latin, "dcp")
    with pytest.raises(rsdehaze.RsdehazeError, match="UTF-8"):
        rsdehaze.dehaze_file(hazy_file.rename(latin), tmp_path / "out.tif", "dcp")


@linux_only
def test_output_that_cannot_be_printed_gives_one_line(hazy_file):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run([*COMMAND, "info", hazy_file], stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "No space left" in result.stderr
