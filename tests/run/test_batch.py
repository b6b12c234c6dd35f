import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import rsdehaze
from rsdehaze.errors import OptionError, TargetError
from tests.products import band_folder, landsat, one_band, planetscope, sentinel2, tarred
from tests.support import hazy, invoke, read, run, write

CHIP = (64, 64)


@pytest.fixture
def chips(tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate("ab"):
        write(tmp_path / "in" / f"{name}.tif", hazy(CHIP, seed))
    return tmp_path / "in"


def statuses(sources, out, **options):
    return [outcome.status for outcome in rsdehaze.batch(sources, out, "dcp", **options)]


def summary(out):
    with (out / "summary.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_bad_scene_fails_the_batch_but_not_the_others(chips, tmp_path):
    (chips / "a2.tif").write_text("not a raster")
    result = invoke("batch", chips, "--out-dir", tmp_path / "out", "--method", "dcp", "--strength", 0.5, "-q")
    assert result.exit_code == 1 and len(result.output.splitlines()) == 1 and "a2.tif" in result.output
    rows = summary(tmp_path / "out")
    assert [row["status"] for row in rows] == ["done", "failed", "done"] and float(rows[0]["mean_haze"]) > 0
    assert (read(tmp_path / "out" / "b.tif") == run(chips / "b.tif", strength=0.5)).all()


@pytest.mark.parametrize("report", [True, False])
def test_a_rerun_skips_only_what_is_finished_from_the_same_source_and_settings(chips, report):
    out = chips / "out"
    assert statuses(chips, out, report=report) == ["done", "done"]
    (chips / "a.tif.aux.xml").write_text("<PAMDataset/>")
    os.utime(out / "a.tif", (1, 1))
    assert statuses(chips, out, report=report, workers=1, tile_size=64) == ["skipped", "skipped"]
    assert summary(out)[0]["method"] == "dcp"
    before = read(out / "a.tif")
    assert statuses(chips, out, report=report, strength=0.5) == ["failed", "failed"]
    write(chips / "a.tif", hazy(CHIP, 5))
    (out / "b.tif").unlink()
    assert statuses(chips, out, report=report) == ["failed", "done"]
    assert (read(out / "a.tif") == before).all() and "overwrite=True" in summary(out)[0]["message"]
    assert statuses(chips, out, report=report, overwrite=True) == ["done", "done"]


def test_a_lost_report_is_made_again_but_a_foreign_output_is_kept(chips, tmp_path):
    out = tmp_path / "out"
    statuses(chips, out)
    (out / "a.report.json").unlink()
    (out / "b.tif").write_text("mine")
    assert statuses(chips, out) == ["done", "failed"]
    assert (out / "a.report.json").exists() and (out / "b.tif").read_text() == "mine"


def test_a_changed_band_or_mask_is_a_changed_source(tmp_path):
    folder, out = band_folder(tmp_path / "scene", size=64), tmp_path / "out"
    mask = one_band(tmp_path / "keep.tif", np.ones(CHIP, "uint8"))
    for changed in (folder / "B03.tif", mask):
        assert statuses(folder, out, mask=mask, overwrite=True) + statuses(folder, out, mask=mask) == [
            "done",
            "skipped",
        ]
        os.utime(changed, (1, 1))
        assert statuses(folder, out, mask=mask) == ["failed"]


def test_masks_are_left_alone(chips, tmp_path):
    classes = np.arange(64 * 64, dtype="uint8").reshape(CHIP) % 9
    one_band(chips / "c_cloudmask.tif", classes)
    one_band(chips / "d.tif", classes % 2)
    write(chips / "e.tif", classes[None], names=["SCL"])
    write(chips / "f_cloud.tif", hazy(CHIP))
    expected = ["done", "done", "ignored", "ignored", "ignored", "done"]
    assert statuses(chips, tmp_path / "out") == statuses(sorted(chips.iterdir()), tmp_path / "other") == expected
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.tif")) == ["a", "b", "f_cloud"]


def test_a_folder_of_downloads_is_so_many_scenes(tmp_path):
    downloads = tmp_path / "in"
    names = [sentinel2(downloads, size=66).stem, band_folder(downloads / "v1.2", size=64).name]
    names += [planetscope(downloads, 64).stem, Path(shutil.move(tarred(landsat(tmp_path, size=64)), downloads)).stem]
    for date in ("20240101", "20240202"):
        unpacked = landsat(tmp_path, size=64, date=date)
        shutil.copytree(unpacked, downloads, dirs_exist_ok=True)
        names.append(unpacked.name)
    outcomes = rsdehaze.batch(downloads, tmp_path / "out", "dcp", report=False)
    assert sorted((Path(o.target or o.message).stem, o.status) for o in outcomes) == sorted((n, "done") for n in names)


def test_bands_of_two_scenes_are_not_dehazed_one_by_one(tmp_path):
    folder = band_folder(tmp_path / "in", ["a_B02.tif", "a_B03.tif", "b_B02.tif", "b_B03.tif"], 64)
    (outcome,) = rsdehaze.batch(folder, tmp_path / "out")
    assert outcome.status == "failed" and "more than one scene" in outcome.message


def test_mistakes_that_concern_the_whole_batch_stop_it_before_any_work(chips, tmp_path):
    out = tmp_path / "out"
    for name in ("A.tiff", "a.tif"):
        with pytest.raises(TargetError, match="both be written"):
            rsdehaze.batch([chips, write(tmp_path / name, hazy(CHIP))], out)
    with pytest.raises(TargetError, match="is an input"):
        rsdehaze.batch(chips, chips, overwrite=True)
    with pytest.raises(OptionError, match="strength="):
        rsdehaze.batch(chips, out, strength=9)
    assert not out.exists()
    out.mkdir()
    (out / "summary.csv").write_text("my,own,table\n")
    with pytest.raises(TargetError, match="not a batch's summary"):
        rsdehaze.batch(chips, out)
    assert [path.name for path in out.iterdir()] == ["summary.csv"]


def test_an_interrupted_batch_leaves_its_summary_and_resumes(chips, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        statuses(chips, tmp_path / "out", progress=interrupt)
    assert [row["status"] for row in summary(tmp_path / "out")] == ["done", "unfinished"]
    assert statuses([chips, chips / "b.tif"], tmp_path / "out") == ["skipped", "done"]


def test_names_stay_text_in_the_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("=1+1,é.tif", hazy(CHIP))
    assert statuses(["=1+1,é.tif", "absent.tif"], "out") == ["done", "failed"]
    assert summary(tmp_path / "out")[0]["source"] == "'=1+1,é.tif"


def test_envi_files_in_a_folder_are_scenes(tmp_path):
    write(tmp_path / "field.dat", hazy(CHIP), driver="ENVI")
    (tmp_path / "notes.dat").write_text("not a raster")
    assert statuses(tmp_path, tmp_path / "out") == ["done"] and (tmp_path / "out/field.tif").exists()
