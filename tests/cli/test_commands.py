import json
import subprocess
import sys

import pytest

from tests.support import hazy, invoke, read, run, write


def test_run_gives_the_pixels_of_dehaze_file_and_a_summary(hazy_file, tmp_path):
    result = invoke("run", hazy_file, tmp_path / "out.tif", "--method", "dcp", "--param", "window=56", "-v")
    assert result.exit_code == 0 and "SAM" in result.output and "B08" in result.output
    assert (read(tmp_path / "out.tif") == run(hazy_file, param={"window": 56})).all()
    assert invoke("run", hazy_file, tmp_path / "quiet.tif", "-q").output == ""


@pytest.mark.parametrize(("names", "method"), [(("B02", "B03", "B04", "B08"), "physnet"), (None, "dcp")])
def test_auto_says_what_it_chose(tmp_path, names, method):
    result = invoke("run", write(tmp_path / "in.tif", hazy(), names), tmp_path / "out.tif")
    assert f"{method} (chosen by auto)" in result.output and ("--bands" in result.output) == (names is None)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method magic", "no method 'magic'"),
        ("--method dcp --param size=3", "no parameter 'size'"),
        ("--method dcp --param window=1e9", "from 8 to 200"),
        ("--method dcp --weights x", "does not apply"),
        ("--param window", "NAME=VALUE"),
        ("--strength nan", "--strength"),
        ("--tile-size 0", "--tile-size"),
        ("--level l2", "--level"),
        ("--scale 1,2", "has 2 values"),
        ("--scale 1", "not reflectance"),
        ("--nodata -1", "does not fit"),
        ("--device cuda:99", "no device"),
        ("--co COMPRESS=tiny", "COMPRESS"),
        ("--co COMPRES=LZW", "COMPRES"),
    ],
)
def test_a_mistake_gives_one_line_and_no_output(hazy_file, tmp_path, flags, cause):
    result = invoke("run", hazy_file, tmp_path / "out.tif", *flags.split())
    assert result.exit_code == 1 and cause in result.output and result.output.count("\n") == 1
    assert list(tmp_path.iterdir()) == [hazy_file]


def test_info_shows_what_was_found_and_from_what(hazy_file):
    assert "band description" in invoke("info", hazy_file).output
    assert json.loads(invoke("info", hazy_file, "--json", "--level", "toa").output)["level_from"] == "--level"


def test_methods_lists_parameters_with_defaults():
    methods = {method["name"]: method for method in json.loads(invoke("methods", "--json").output)}
    assert methods["dcp-he"]["parameters"]["omega"] == 0.95 and all(method["summary"] for method in methods.values())
    assert "omega=0.95" in invoke("methods").output


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"torch", "xarray", "numpy"}),
        (["info", "hazy.tif"], {"torch", "xarray"}),
        (["run", "hazy.tif", "out.tif"], {"xarray", "distributed", "matplotlib"}),
    ],
)
def test_commands_import_only_what_they_need(hazy_file, arguments, unwanted):
    program = f"import sys, rsdehaze.cli; rsdehaze.cli.cli({arguments}, standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], cwd=hazy_file.parent, capture_output=True, text=True, check=True
    )
    assert not unwanted & set(loaded.stdout.splitlines()[-1].split())
