import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.transform import Affine

import rsdehaze
from rsdehaze import RsdehazeError, compare
from rsdehaze.evaluation import measure
from rsdehaze.evaluation.metrics.names import SCORES
from rsdehaze.ops.device import DeviceQueue
from tests.support import NAMES, TRANSFORM, clear, hazy, invoke, moved, picture, write

UNNAMED = {"names": None, "scale": None}


def numbers(scores):
    lines = [band[key] for band in scores["bands"] for key in ("rmse", "bias", "slope", "r2")]
    return [*(scores[name] for name in SCORES), *(scores["ndvi"] or {}).values(), *lines]


def same(scores):
    return pytest.approx(numbers(scores), rel=1e-4, abs=1e-6)


@pytest.fixture
def clear_file(tmp_path):
    return write(tmp_path / "clear.tif", clear())


def test_tile_size_and_fill_value_change_no_score(tmp_path, clear_file):
    gaps = np.add.outer(np.arange(200), np.arange(264)) < 70
    gaps[63:66, 250:] = True
    zeros = write(tmp_path / "zeros.tif", np.where(gaps, 0, hazy()))
    nans = write(tmp_path / "nans.tif", np.where(gaps, np.nan, hazy() / 1e4).astype("float32"), scale=None)
    masked = write(tmp_path / "masked.tif", hazy(), mask=~gaps)
    whole = compare(zeros, clear_file)
    assert whole["references"][0]["pixels"] == (~gaps).sum()
    assert None not in numbers(whole)
    for result in (zeros, nans, masked):
        assert numbers(compare(result, clear_file, tile_size=64, workers=2)) == same(whole)


def test_a_collar_scores_as_the_scene_without_it(tmp_path):
    for convert, stored in ((np.asarray, {}), (picture, UNNAMED)):
        scores = []
        for margin in (0, 12):
            images = (np.pad(convert(image), ((0, 0), (margin, 0), (margin, 0))) for image in (hazy(), clear()))
            files = [write(tmp_path / f"{index}.tif", image, **stored) for index, image in enumerate(images)]
            scores.append(compare(*files) | {"niqe": 0})  # its patches start at the scene's corner
        assert numbers(scores[1]) == same(scores[0])


def test_several_references_give_each_score_and_the_mean(tmp_path, hazy_file, clear_file):
    other = write(tmp_path / "other.tif", clear(seed=2))
    both, alone = compare(hazy_file, clear_file, other), [compare(hazy_file, file) for file in (clear_file, other)]
    assert numbers(both) == pytest.approx(np.mean([numbers(one) for one in alone], 0))
    assert [one["sam"] for one in both["references"]] == pytest.approx([one["sam"] for one in alone])
    assert invoke("compare", hazy_file, clear_file, other).output.splitlines()[0].endswith("mean")


def test_identical_scenes_score_perfectly_in_valid_json(clear_file):
    scores = json.loads(invoke("compare", clear_file, clear_file, "--json").output, parse_constant=pytest.fail)
    assert [scores[name] for name in SCORES[:-1]] == pytest.approx([100, 1, 0, 0, 1, 1, 0, 1])


def test_only_the_chosen_metrics_are_given_and_only_niqe_needs_no_reference(hazy_file, clear_file):
    assert set(SCORES) & compare(hazy_file, clear_file, metrics="sam, PSNR").keys() == {"sam", "psnr"}
    assert "niqe" in invoke("compare", hazy_file).output
    for arguments, message in (
        (["--metric", "sam"], "needs a reference"),
        (["--metric", "brisque"], "no metric 'brisque'"),
        (["--peak", "nan"], "positive"),
    ):
        failed = invoke("compare", hazy_file, *arguments)
        assert failed.exit_code and message in failed.output


def test_the_reference_is_matched_by_band_and_scaling(tmp_path, hazy_file, clear_file):
    other = write(tmp_path / "other.tif", clear()[::-1] + 1000, names=NAMES[::-1], offset=-0.1)
    assert numbers(compare(hazy_file, other)) == same(compare(hazy_file, clear_file))


def test_arrays_score_as_their_files(hazy_file, clear_file):
    expected, lazy = same(compare(hazy_file, clear_file)), rsdehaze.open_scene(hazy_file)
    assert numbers(compare(lazy, clear_file)) == expected
    assert numbers(compare(hazy_file, rsdehaze.open_scene(clear_file))) == expected
    assert numbers(compare(hazy(), clear(), bands=NAMES, scale=1e-4, offset=0)) == expected
    assert numbers(compare(hazy() / 1e4, clear() / 1e4, bands=NAMES)) == expected
    assert compare(lazy, lazy[:, 50:, 64:], metrics="psnr")["references"][0]["pixels"] == 150 * 200
    with pytest.raises(RsdehazeError):
        compare(hazy_file, 3)


def test_counts_are_scored_as_stored_with_the_peak_of_the_reference(tmp_path):
    truth = write(tmp_path / "truth.tif", clear(), **UNNAMED)
    scores = [compare(write(tmp_path / "a.tif", clear() + rise, **UNNAMED), truth) for rise in (100, 1000)]
    assert scores[0]["bands"][0]["bias"] == pytest.approx(100)
    assert scores[0]["psnr"] - scores[1]["psnr"] == pytest.approx(20)
    assert compare(tmp_path / "a.tif", truth, metrics="psnr", peak=1e4)["psnr"] == pytest.approx(20)
    assert scores[0]["ciede2000"] is None and "--bands" in scores[0]["notes"][0]


def test_a_finer_shifted_reference_is_aligned_over_the_overlap(tmp_path):
    ramp = np.add.outer(np.arange(200) * 8, np.arange(264) * 4) + np.arange(1, 5)[:, None, None] * 200
    fine = ramp[:, 50:, 64:].repeat(2, 1).repeat(2, 2).astype("uint16")
    reference = write(tmp_path / "fine.tif", fine, transform=Affine(5, 0, 500_640, 0, -5, 4_999_500))
    scores = compare(write(tmp_path / "a.tif", ramp.astype("uint16")), reference, metrics="psnr", tile_size=64)
    assert scores["references"][0]["pixels"] == 150 * 200 and scores["psnr"] > 85


@pytest.mark.parametrize(
    ("values", "stored", "message"),
    [
        (clear()[:3], {"names": NAMES[:3]}, "no band to match B08"),
        (clear()[:2], UNNAMED, "2 spectral bands, not 4"),
        (clear(), {"transform": moved(900, 0)}, "does not overlap"),
        (clear()[:, :50], {"crs": None, "transform": None}, "cannot be aligned"),
        (clear() * 0, {"nodata": 0}, "share no valid pixel"),
        (clear().astype("uint8"), {"scale": None}, "cannot be compared"),
    ],
)
def test_a_reference_that_cannot_be_compared_is_refused(tmp_path, hazy_file, values, stored, message):
    with pytest.raises(RsdehazeError, match=message):
        compare(hazy_file, write(tmp_path / "bad.tif", values, **{"transform": TRANSFORM, **stored}))


def test_one_band_does_not_stand_in_for_two(tmp_path, clear_file):
    result = write(tmp_path / "a.tif", hazy()[[0, 1, 2, 3, 3]], names=(*NAMES, "B8A"))
    with pytest.raises(RsdehazeError, match="no band to match B8A"):
        compare(result, clear_file)


def test_haze_that_looks_like_the_sentinel_2_offset_is_not_guessed_at(tmp_path):
    files = [write(tmp_path / f"{rise}.tif", clear() + rise, scale=None) for rise in (1000, 0)]
    with pytest.raises(RsdehazeError, match="offset=0"):
        compare(*files)
    assert compare(*files, offset=0, metrics="psnr")["psnr"] == pytest.approx(20)


def test_constant_bands_have_defined_scores(tmp_path):
    truth = np.full((4, 100, 100), 0.2, "float32")
    files = [write(tmp_path / f"{gain}.tif", truth * gain, scale=None) for gain in (1.1, 1)]
    scores = compare(*files)
    assert (scores["ergas"], scores["sam"]) == pytest.approx((10, 0), abs=1e-3)
    assert scores["uiqi"] == pytest.approx(2.2 / 2.21)
    assert scores["bands"][0]["slope"] is None and scores["niqe"] is None and len(scores["notes"]) == 2


@settings(max_examples=25)
@given(
    shape=st.tuples(st.integers(1, 4), st.integers(1, 14), st.integers(1, 14)),
    values=st.lists(st.sampled_from([0, 1e-30, -0.01, 0.2, 1, 1e25, np.nan, np.inf]), min_size=1, max_size=3),
)
def test_odd_values_give_finite_scores_with_reasons_or_a_message(tmp_path, shape, values):
    images = np.random.default_rng(0).choice(values, (2, *shape)).astype("float32")
    files = [write(tmp_path / f"{n}.tif", image, NAMES[: shape[0]], scale=None) for n, image in enumerate(images)]
    try:
        scores = compare(*files)
    except rsdehaze.RsdehazeError as error:
        assert "\n" not in str(error)
    else:
        json.dumps(scores, allow_nan=False)
        assert all(any(note.startswith(name) for note in scores["notes"]) for name in SCORES if scores[name] is None)


def test_a_tile_that_runs_out_of_device_memory_is_scored_again(hazy_file, clear_file, monkeypatch):
    expected, errors = compare(hazy_file, clear_file), []
    images_of = measure.images_of

    def failing(*arguments):
        if errors:
            raise errors.pop()
        return images_of(*arguments)

    monkeypatch.setattr(measure, "images_of", failing)
    for name in ("psnr", "niqe"):
        monkeypatch.setattr(measure, "device_queue", DeviceQueue())
        errors.append(torch.OutOfMemoryError())
        assert compare(hazy_file, clear_file, metrics=name)[name] == pytest.approx(expected[name])
