"""A signal stops a command at any moment, also where an exception would be lost."""

import json
import signal

import pytest

import rsdehaze
from tests.processes import finished
from tests.support import hazy, write

# The command signals itself on the nth call of a function, inside code that swallows every exception.
SIGNALLED = """
import itertools, pkgutil, signal, sys
from rsdehaze.cli import main

sent, inherited, owner, name, nth = (sys.argv.pop(1) for _ in range(5))
signal.signal(int(sent), signal.Handlers(int(inherited)))
owner, calls = pkgutil.resolve_name(owner), itertools.count(1)
original = getattr(owner, name)

def signalling(*arguments, **keywords):
    if next(calls) == int(nth):
        try:
            signal.raise_signal(int(sent))
        except BaseException:
            pass
    return original(*arguments, **keywords)

setattr(owner, name, signalling)
main()
"""
WRITING = ("rsdehaze.io.geotiff", "_write")
MOVING = ("pathlib.Path", "replace")


def signalled(sent, function, nth, *arguments, inherited=signal.SIG_DFL):
    return finished(SIGNALLED, int(sent), int(inherited), *function, nth, *arguments, "--method", "dcp")


def assert_interrupted(result):
    assert result.returncode == 130 and result.stderr.count("\n") == 1 and "interrupted" in result.stderr


@pytest.mark.parametrize(
    ("sent", "function"),
    [
        (signal.SIGINT, WRITING),
        (signal.SIGTERM, WRITING),
        (signal.SIGHUP, ("rsdehaze.io.staging", "FileLock")),
    ],
)
def test_a_signal_cannot_be_swallowed(hazy_file, tmp_path, sent, function):
    (tmp_path / "out.tif").write_text("precious")
    assert_interrupted(signalled(sent, function, 1, "run", hazy_file, tmp_path / "out.tif", "--overwrite"))
    assert (tmp_path / "out.tif").read_text() == "precious"
    assert set(tmp_path.iterdir()) == {hazy_file, tmp_path / "out.tif"}


def test_a_signal_while_outputs_move_into_place_waits_for_all_of_them(hazy_file, tmp_path):
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp-he")
    before = set(tmp_path.iterdir())
    assert_interrupted(signalled(signal.SIGTERM, MOVING, 2, "run", hazy_file, tmp_path / "out.tif", "--overwrite"))
    assert set(tmp_path.iterdir()) == before
    assert json.loads((tmp_path / "out.report.json").read_text())["settings"]["method"] == "dcp"


def test_a_stopped_batch_writes_its_summary(tmp_path):
    scenes, out = [write(tmp_path / name, hazy()) for name in ("a.tif", "b.tif")], tmp_path / "out"
    assert_interrupted(signalled(signal.SIGTERM, WRITING, 2, "batch", *scenes, "--out-dir", out))
    _, first, second = (out / "summary.csv").read_text().splitlines()
    assert "a.tif,done" in first and "b.tif,,unfinished" in second and not list(out.glob("*b.*"))


def test_a_batch_stopped_as_an_output_appears_resumes(hazy_file, tmp_path):
    assert_interrupted(signalled(signal.SIGINT, MOVING, 1, "batch", hazy_file, "--out-dir", tmp_path / "out"))
    assert [outcome.status for outcome in rsdehaze.batch(hazy_file, tmp_path / "out", "dcp")] == ["skipped"]


def test_a_run_under_nohup_outlives_its_terminal(hazy_file, tmp_path):
    result = signalled(signal.SIGHUP, WRITING, 1, "run", hazy_file, tmp_path / "out.tif", inherited=signal.SIG_IGN)
    assert result.returncode == 0 and (tmp_path / "out.tif").exists()
