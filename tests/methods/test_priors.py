"""cap, haze-lines and the refinements of dcp-he."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, minimum_filter
from skimage.color import rgb2hsv

import rsdehaze
from tests.support import WAVELENGTHS, dehazed, difference, hazy, picture, read, write

SOURCE = picture(hazy())
IMAGE = SOURCE / 255


def restored(folder, method, source=SOURCE, **param):
    file = write(folder / "in.tif", source, None, None)
    report = rsdehaze.dehaze_file(file, folder / "out.tif", method, param=param, tile_size=64, report=False)
    return read(folder / "out.tif"), np.array(report["survey"]["airlight"])[:, None, None]


def inverted(airlight, transmission):
    return 255 * ((IMAGE - airlight) / transmission + airlight).clip(0, 1)


def test_cap_follows_the_papers_model_with_opencvs_guided_filter(tmp_path):
    result, airlight = restored(tmp_path, "cap", radius=12)
    _, saturation, value = rgb2hsv(IMAGE, channel_axis=0)
    depth = minimum_filter(0.121779 + 0.959710 * value - 0.780245 * saturation, 15, mode="nearest")
    deepest = IMAGE[:, depth >= np.sort(depth, axis=None)[-int(depth.size / 1000)] - 1e-6]
    assert airlight.sum() == pytest.approx(deepest.sum(0).max())
    depth = cv2.ximgproc.guidedFilter(IMAGE.mean(0).astype("float32"), depth.astype("float32"), 12, 1e-3)
    inside = np.s_[:, 24:-24, 24:-24]
    assert difference(result[inside], inverted(airlight, np.exp(-depth).clip(0.1, 0.9))[inside]) <= 1


def test_haze_lines_recovers_colours_that_are_seen_clear_somewhere(tmp_path):
    random = np.random.default_rng(0)
    colours = random.integers(40, 170, (3, 12))
    truth = colours[:, random.integers(12, size=(60, 100)).repeat(2, 0).repeat(4, 1)]
    transmission = np.linspace(1.2, 0.4, 400).clip(0, 1)
    source = (truth * transmission + 230 * (1 - transmission)).round().astype("uint8")
    source[:, :20, -20:] = 230
    result, airlight = restored(tmp_path, "haze-lines", source, radius=8)
    assert np.allclose(airlight * 255, 230)
    assert np.abs(result - truth)[:, 40:].mean() < 0.25 * np.abs(source - truth)[:, 40:].mean()


@pytest.mark.parametrize("method", ["cap", "haze-lines"])
def test_other_bands_follow_the_transmission_by_wavelength_or_are_left_alone(tmp_path, method):
    source = np.concatenate([hazy(), hazy()[3:]]).astype("float32") / 1e4
    file = write(tmp_path / "in.tif", source, ("B02", "B03", "B04", "B08", "other"), None)
    airlight = np.array(rsdehaze.dehaze_file(file, tmp_path / "out.tif", method)["survey"]["airlight"])[:, None, None]
    result = read(tmp_path / "out.tif")
    assert np.array_equal(result[4], source[4])
    source, result = source[:4], result[:4]
    usable = ((np.abs(source - airlight) > 0.01) & (result > 0.001))[[1, 3]].all(0)
    green, nir = (source - airlight)[[1, 3]][:, usable] / (result - airlight)[[1, 3]][:, usable]
    assert usable.mean() > 0.2 and np.allclose(nir, green ** (0.56 / WAVELENGTHS[3]), atol=0.01)


def test_dcp_he_can_refine_with_a_gaussian(tmp_path):
    result, airlight = restored(tmp_path, "dcp-he", refine="gaussian", sigma=7)
    rough = 1 - 0.95 * minimum_filter((IMAGE / airlight).min(0), 15, mode="nearest")
    smooth = gaussian_filter(rough, 7, mode="constant") / gaussian_filter(np.ones_like(rough), 7, mode="constant")
    error = np.abs(result - inverted(airlight, smooth.clip(0.1)))
    assert error.mean() < 0.4 and np.percentile(error, 99.9) <= 2


def test_dcp_he_can_average_windows_of_several_sizes(tmp_path):
    result, airlight = restored(tmp_path, "dcp-he", refine="none", scales=3, patch=7)
    dark = np.mean([minimum_filter((IMAGE / airlight).min(0), size, mode="nearest") for size in (7, 15, 29)], 0)
    assert difference(result, inverted(airlight, (1 - 0.95 * dark).clip(0.1))) <= 0.51


@pytest.mark.parametrize(
    ("method", "missing"),
    [
        ("cap", "to be blue;"),
        ("haze-lines", "to be blue;"),
        ("white-balance", "to be blue;"),
        ("weather", "to be blue;"),
        ("hot", "to be blue;"),
        ("cirrus", "1.38 um"),
    ],
)
def test_a_missing_band_is_named(tmp_path, method, missing):
    with pytest.raises(rsdehaze.RsdehazeError, match=missing):
        dehazed(tmp_path, hazy((9, 9))[1:], method, names=("green", "red", "nir"))


def test_htm_needs_two_visible_bands(tmp_path):
    with pytest.raises(rsdehaze.RsdehazeError, match=r"two visible bands.*bands="):
        dehazed(tmp_path, hazy((9, 9)), "htm", names=None)
