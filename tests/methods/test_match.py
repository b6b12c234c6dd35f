import numpy as np
import pytest
from skimage.exposure import match_histograms

from rsdehaze import RsdehazeError
from tests.support import clear, dehazed, difference, hazy, invoke, moved, picture, psnr, read, veiled, write

SHAPE = (320, 400)
DEPTH = 0.35 + 0.2 * np.sin(np.arange(400) / 110) * np.cos(np.arange(320) / 90)[:, None]


def matched(folder, source, guide, **param):
    return dehazed(folder, source, "match", {"guide": write(folder / "guide.tif", guide), "param": param})


def test_local_matching_removes_uneven_haze_better_than_histograms_can(tmp_path):
    truth = clear(SHAPE)
    source = veiled(truth, DEPTH)
    local, histogram = (psnr(matched(tmp_path, source, truth, mode=mode), truth) for mode in ("local", "histogram"))
    assert local > psnr(source, truth) + 20 and local > histogram + 8


@pytest.mark.parametrize(
    ("side", "spectrum"),
    [(12, [3000, 3100, 3200, 3300]), (64, [900, 1300, 1700, 2300]), (130, [900, 1300, 1700, 2300])],
    ids=["new building", "harvested field", "harvest wider than the window"],
)
@pytest.mark.parametrize("changed", ["scene", "guide"])
def test_real_change_survives(tmp_path, side, spectrum, changed):
    random, place = np.random.default_rng(0), np.s_[:, 99 : 99 + side, 141 : 141 + side]
    dates = [clear(SHAPE).copy(), clear(SHAPE).copy()]
    for date, values in zip(dates, (spectrum, [300, 600, 350, 4000]), strict=True):
        date[place] = np.array(values)[:, None, None] * random.normal(1, 0.04, (side, side))
    truth, guide = dates if changed == "scene" else dates[::-1]
    error = matched(tmp_path, veiled(truth, DEPTH), guide).astype(float) - truth
    change = (truth.astype(float) - guide)[place].mean((1, 2))
    assert np.linalg.norm(error[place].mean((1, 2))) < 0.1 * np.linalg.norm(change)
    error[place] = 0
    assert np.abs(error).mean() < 30


def test_a_scene_matched_to_itself_is_unchanged(tmp_path):
    assert difference(matched(tmp_path, clear(), clear()), clear()) <= 1


def test_where_the_guide_does_not_reach_the_scene_wide_fit_applies(tmp_path):
    truth = clear(SHAPE)
    guide = write(tmp_path / "guide.tif", truth[:, :, 200:], transform=moved(0, 200))
    result = dehazed(tmp_path, veiled(truth, 0.4), "match", {"guide": guide})
    assert difference(result, truth) < 20


def test_histogram_mode_agrees_with_scikit_image(tmp_path):
    source, guide = hazy(), clear(seed=2)
    expected = match_histograms(source.astype(float), guide.astype(float), channel_axis=0)
    error = np.abs(matched(tmp_path, source, guide, mode="histogram") - expected)
    assert np.percentile(error, 99.9) <= 2


def test_pictures_are_matched_from_the_command_line(tmp_path):
    source, guide = (write(tmp_path / f"{make.__name__}.tif", picture(make()), None, None) for make in (hazy, clear))
    result = invoke("run", source, tmp_path / "out.tif", "--method=match", "--param=mode=histogram", "--guide", guide)
    assert result.exit_code == 0
    expected = match_histograms(read(source).astype(float), read(guide).astype(float), channel_axis=0)
    assert difference(read(tmp_path / "out.tif"), expected) <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method=match"], "pass it with --guide"),
        (["--method=match", "--guide=absent.tif"], "absent.tif"),
        (["--method=dos", "--guide={hazy}"], "--guide does not apply"),
    ],
)
def test_a_missing_or_misplaced_guide_is_one_clear_line(hazy_file, tmp_path, arguments, message):
    result = invoke("run", hazy_file, tmp_path / "out.tif", *(part.format(hazy=hazy_file) for part in arguments))
    assert result.exit_code == 1 and message in result.output and result.output.count("\n") == 1
    assert not (tmp_path / "out.tif").exists()


def test_an_empty_guide_is_refused(tmp_path):
    with pytest.raises(RsdehazeError, match="no valid pixel"):
        matched(tmp_path, hazy(), np.zeros_like(hazy()))
