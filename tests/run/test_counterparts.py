"""A scene and its reference, guide or training truth are read in the same units, or refused."""

import pytest

import rsdehaze
from rsdehaze.errors import RadiometryError
from tests.products import landsat
from tests.support import clear, hazy, write


def table(folder, first, second):
    (folder / "pairs.csv").write_text(f"hazy,clear\n{first.name},{second.name}\n")
    return folder / "pairs.csv"


def test_an_offset_that_is_assumed_for_one_date_only_is_refused(tmp_path):
    source, other = write(tmp_path / "a.tif", hazy() + 900, scale=None), write(tmp_path / "b.tif", clear(), scale=None)
    for options in ({"reference": other}, {"method": "match", "guide": other}):
        with pytest.raises(RadiometryError, match="pass offset=0"):
            rsdehaze.dehaze_file(source, tmp_path / "out.tif", **options)
    with pytest.raises(RadiometryError, match="pass offset=0"):
        rsdehaze.train(table(tmp_path, source, other), tmp_path / "w.safetensors")


def test_a_truth_at_the_other_level_is_noted_or_refused_and_a_guide_s_level_is_taken_on(tmp_path):
    top = write(tmp_path / "a.tif", hazy(), tags={"RSDEHAZE_LEVEL": "toa"})
    surface = write(tmp_path / "b.tif", clear(), tags={"RSDEHAZE_LEVEL": "sr"})
    assert "clear air" in rsdehaze.dehaze_file(top, tmp_path / "out.tif", "dcp", reference=surface).summary()
    with pytest.raises(RadiometryError, match="one level"):
        rsdehaze.benchmark(table(tmp_path, top, surface), "dcp")
    with pytest.raises(RadiometryError, match="one level"):
        rsdehaze.train(tmp_path / "pairs.csv", tmp_path / "w.safetensors")
    rsdehaze.dehaze_file(top, tmp_path / "matched.tif", "match", guide=surface)
    assert rsdehaze.info(tmp_path / "matched.tif")["level"] == "sr"


def test_a_benchmark_does_not_apply_the_hazy_file_s_options_to_a_clear_file_stored_otherwise(tmp_path):
    truth = write(tmp_path / "clear.tif", clear())
    declared = write(tmp_path / "a.tif", hazy() + 1000, offset=-0.1)
    plain = write(tmp_path / "b.tif", hazy() + 1000, scale=None)
    harms = [
        rsdehaze.benchmark(table(tmp_path, source, truth), "dos", **options)["each"][-1]["clear_psnr"]
        for source, options in ((declared, {}), (plain, {"scale": 1e-4, "offset": -0.1}))
    ]
    assert harms[0] == pytest.approx(harms[1]) and harms[0] < 80


def test_one_product_named_in_two_ways_is_circular(tmp_path):
    product = landsat(tmp_path)
    options = {"guide": product, "reference": next(product.glob("*MTL.txt"))}
    assert rsdehaze.dehaze_file(product, tmp_path / "out.tif", "match", **options)["metrics"]["kind"] == "circular"


def test_another_date_that_is_also_the_reference_is_circular(hazy_file, tmp_path):
    other = write(tmp_path / "other.tif", clear())
    report = rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", guide=other, reference=other, level="sr")
    assert report["settings"]["other_dates"] and report["metrics"]["kind"] == "circular"
