"""Nothing is lost: a run that fails says why, and leaves the old output or none."""

import os
import signal
import time

import numpy as np
import pytest
import rasterio
import rasterio.shutil

import rsdehaze
from rsdehaze.errors import SourceError, TargetError
from tests.processes import COMMAND, finished, started
from tests.support import clear, hazy, invoke, write


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_an_existing_output_needs_overwrite(hazy_file, tmp_path):
    (tmp_path / "out.tif").write_text("precious")
    with pytest.raises(TargetError, match="overwrite=True"):
        rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif")
    assert (tmp_path / "out.tif").read_text() == "precious"


@pytest.mark.parametrize("name", ["out.qa.tif", "out.haze.geojson"])
def test_a_user_s_file_with_the_name_of_a_side_file_is_never_removed(hazy_file, tmp_path, name):
    derived = write(tmp_path / "derived.tif", hazy(), tags={"RSDEHAZE_VERSION": "0.1.0"})
    own = derived.read_bytes() if name.endswith(".tif") else b'{"type": "FeatureCollection", "features": []}'
    (tmp_path / name).write_bytes(own)
    with pytest.raises(TargetError, match="was not written by rsdehaze"):
        rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp")
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", overwrite=True)
    assert (tmp_path / name).read_bytes() == own


def test_side_files_go_once_their_output_is_deleted_and_not_before(hazy_file, tmp_path):
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", layers=True, polygons=True)
    with pytest.raises(TargetError, match="belongs to"):
        rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tiff", "dcp")
    (tmp_path / "out.tif").unlink()
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", report=False)
    assert names(tmp_path) == ["hazy.tif", "out.tif"]


@pytest.mark.parametrize("route", ["same", "symlink", "hardlink", "vrt", "reference"])
def test_an_input_is_never_the_target(hazy_file, tmp_path, route):
    source, target, options = hazy_file, hazy_file, {}
    if route.endswith("link"):
        target = tmp_path / "link.tif"
        getattr(target, f"{route}_to")(hazy_file)
    elif route == "vrt":
        rasterio.shutil.copy(hazy_file, source := tmp_path / "in.vrt", "VRT")
    elif route == "reference":
        target = options["reference"] = write(tmp_path / "clear.tif", clear())
    before = snapshot(tmp_path)
    with pytest.raises(TargetError, match="is an input"):
        rsdehaze.dehaze_file(source, target, overwrite=True, **options)
    assert snapshot(tmp_path) == before


def test_what_described_the_old_output_goes_with_it(hazy_file, tmp_path):
    target = tmp_path / "out.tif"
    rsdehaze.dehaze_file(hazy_file, target, "dcp", layers=True, strength=0)
    with rasterio.Env(TIFF_USE_OVR=True), rasterio.open(target, "r+") as old:
        old.build_overviews([4])
    for ending in (".aux.xml", ".msk"):
        (tmp_path / f"out.tif{ending}").write_text("stale")
    rsdehaze.dehaze_file(hazy_file, target, "dcp", level="sr", overwrite=True, report=False)
    assert names(tmp_path) == ["hazy.tif", "out.tif"]
    with rasterio.open(target) as new:
        zoomed_out = new.read(1, out_shape=(50, 66))
        assert np.array_equal(zoomed_out, new.read(1)[2::4, 2::4]) and zoomed_out.mean() < hazy()[0].mean() - 100


@pytest.mark.parametrize("fault", ["truncated", "truncated png", "corrupt block", "text", "missing"])
def test_unreadable_input_gives_one_line_and_no_output(tmp_path, fault):
    source = write(tmp_path / "in.tif", hazy(), compress="deflate", tiled=True, blockxsize=64, blockysize=64)
    if fault == "truncated png":
        write(source, (hazy()[:3] // 30).astype("uint8"), None, None, driver="PNG", crs=None, transform=None)
    content = source.read_bytes()
    middle = len(content) // 2
    corrupt = content[:middle] + b"\xff" * 40_000 + content[middle + 40_000 :]
    source.write_bytes({"text": b"hello", "corrupt block": corrupt}.get(fault, content[:middle]))
    result = invoke("run", tmp_path / "gone.tif" if fault == "missing" else source, tmp_path / "out.tif")
    assert result.exit_code == 1 and result.output.count("\n") == 1 and "cannot read" in result.output
    assert names(tmp_path) == ["in.tif"]


@pytest.mark.parametrize(("target", "cause"), [("nowhere/out.tif", "does not exist"), ("out.txt", "must end in .tif")])
def test_a_bad_target_is_named(hazy_file, tmp_path, target, cause):
    with pytest.raises(TargetError, match=cause):
        rsdehaze.dehaze_file(hazy_file, tmp_path / target)


@pytest.mark.parametrize(
    "size", ['rasterXSize="2000000000" rasterYSize="9"', 'rasterXSize="999999" rasterYSize="999999"']
)
def test_an_absurd_size_is_refused(tmp_path, size):
    (tmp_path / "in.vrt").write_text(
        f"<VRTDataset {size}>" + '<VRTRasterBand dataType="UInt16"/>' * 4 + "</VRTDataset>"
    )
    with pytest.raises(SourceError, match="the limits are"):
        rsdehaze.dehaze_file(tmp_path / "in.vrt", tmp_path / "out.tif")


@pytest.mark.parametrize("compress", ["NONE", "DEFLATE"])
def test_a_full_disk_gives_one_line_and_leaves_the_old_output(hazy_file, tmp_path, compress):
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp")
    before = snapshot(tmp_path)
    limit = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))"
    program = f"{limit}; sys.dont_write_bytecode = True; {COMMAND}"
    result = finished(program, "run", hazy_file, tmp_path / "out.tif", "--overwrite", "--co", f"COMPRESS={compress}")
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "File too large" in result.stderr
    assert snapshot(tmp_path) == before and names(tmp_path) == sorted(before)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_the_old_output_and_does_not_block_the_next(hazy_file, tmp_path, sent):
    large, target = write(tmp_path / "large.tif", np.tile(hazy(), (1, 10, 10))), tmp_path / "out.tif"
    rsdehaze.dehaze_file(hazy_file, target, "dcp")
    before = snapshot(tmp_path)
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {COMMAND}"
    with started(program, "run", large, target, "--overwrite", "--tile-size", 64) as (job, stderr):
        while not list(tmp_path.glob(".out.tif.part/*/out.tif")):
            assert job.is_alive()
            time.sleep(0.02)
        os.kill(job.pid, sent)
        message = stderr.read()
    assert job.exitcode != 0 and snapshot(tmp_path) == before
    assert sent == signal.SIGKILL or (
        message.count("\n") == 1 and "interrupted" in message and names(tmp_path) == sorted(before)
    )
    rsdehaze.dehaze_file(hazy_file, target, "dcp", overwrite=True)
    assert names(tmp_path) == sorted(before)


def test_a_second_job_at_one_target_is_refused(hazy_file, tmp_path):
    def meanwhile(done, total):
        with pytest.raises(TargetError, match="another job"):
            rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp-he", overwrite=True)

    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", progress=meanwhile)
    assert rsdehaze.Report.load(tmp_path / "out.report.json")["settings"]["method"] == "dcp"
