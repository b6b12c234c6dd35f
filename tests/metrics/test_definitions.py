"""Each metric against an independent implementation, to 0.1%."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, special, stats
from skimage import color
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torchmetrics.functional import image as theirs

import rsdehaze
from rsdehaze.evaluation.metrics import niqe
from rsdehaze.evaluation.metrics.colour import ciede2000
from rsdehaze.evaluation.summary import interval, summarise
from tests.support import clear, hazy, picture, write

WINDOW = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
PICTURE = {"names": None, "scale": None}


def near(value):
    return pytest.approx(value, rel=1e-3)


def compared(folder, result, reference, metrics=None, **stored):
    files = write(folder / "a.tif", result, **stored), write(folder / "b.tif", reference, **stored)
    return rsdehaze.compare(*files, metrics=metrics)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    noisy = hazy() + np.random.default_rng(0).integers(0, 150, hazy().shape, "uint16")
    return compared(tmp_path_factory.mktemp("case"), noisy, clear()), noisy / 1e4, clear() / 1e4


def test_psnr_and_ssim_match_scikit_image(case):
    scores, result, truth = case
    assert scores["psnr"] == near(peak_signal_noise_ratio(truth, result, data_range=1))
    assert scores["ssim"] == near(structural_similarity(truth, result, data_range=1, **WINDOW))


def test_sam_ergas_and_uiqi_match_torchmetrics(case):
    # In stored values, where the epsilon that torchmetrics adds to UIQI's denominator is nothing.
    scores, images = case[0], [torch.from_numpy(image * 1e4)[None] for image in case[1:]]
    sam = np.degrees(theirs.spectral_angle_mapper(*images).item())
    ergas = theirs.error_relative_global_dimensionless_synthesis(*images, ratio=1).item()
    assert (scores["sam"], scores["ergas"]) == near((sam, ergas))
    assert scores["qnr"] == near(np.exp(-sam / 10) * np.exp(-ergas / 100))
    assert scores["uiqi"] == near(theirs.universal_image_quality_index(*images).item())


def test_band_lines_and_ndvi_match_scipy_and_numpy(case):
    scores, result, truth = case
    for band, got, want in zip(scores["bands"], result, truth, strict=True):
        line, error = stats.linregress(want.ravel(), got.ravel()), got - want
        expected = np.sqrt((error**2).mean()), error.mean(), line.slope, line.intercept, line.rvalue**2
        assert tuple(band[key] for key in ("rmse", "bias", "slope", "intercept", "r2")) == near(expected)
    error = np.subtract(*((image[3] - image[2]) / (image[3] + image[2]) for image in (result, truth)))
    assert scores["ndvi"] == near({"mae": abs(error).mean(), "bias": error.mean(), "rmse": np.sqrt((error**2).mean())})


def test_ciede2000_matches_the_published_pairs():
    table = torch.from_numpy(np.loadtxt(Path(__file__).with_name("ciede2000_pairs.txt"))).T
    assert ciede2000(table[:3], table[3:6]).numpy() == pytest.approx(table[6].numpy(), abs=1e-4)


def test_reflectance_is_linear_light_for_ciede2000(case):
    labs = (color.xyz2lab(image[2::-1].transpose(1, 2, 0) @ color.colorconv.xyz_from_rgb.T) for image in case[1:])
    assert case[0]["ciede2000"] == near(color.deltaE_ciede2000(*labs).mean())


def test_pictures_match_scikit_image_with_their_clipped_pixels(tmp_path):
    result, truth = picture(hazy()), picture(clear())
    result[:, :20], result[:, -20:] = 255, 0
    scores = compared(tmp_path, result, truth, **PICTURE)
    assert scores["psnr"] == near(peak_signal_noise_ratio(truth, result))
    assert scores["ssim"] == near(structural_similarity(truth, result, **WINDOW))
    images = [image.transpose(1, 2, 0) for image in (result, truth)]
    assert scores["ciede2000"] == near(color.deltaE_ciede2000(*map(color.rgb2lab, images)).mean())
    counts = [np.array(Image.fromarray(image).convert("L").histogram()) / truth[0].size for image in images]
    assert scores["hist"] == near(1 - np.abs(np.subtract(*counts)).sum() / 2)


def plain_niqe(grey):
    """The paper's steps on the whole image, with scipy and Pillow."""
    gamma, shapes = special.gamma, np.arange(0.2, 10.001, 0.001)
    ratios = gamma(2 / shapes) ** 2 / (gamma(1 / shapes) * gamma(3 / shapes))

    def fit(x):
        left, right = np.sqrt((x[x < 0] ** 2).mean()), np.sqrt((x[x > 0] ** 2).mean())
        g = left / right
        a = shapes[abs(ratios - abs(x).mean() ** 2 / (x**2).mean() * (g**3 + 1) * (g + 1) / (g**2 + 1) ** 2).argmin()]
        left, right = np.array([left, right]) * np.sqrt(gamma(1 / a) / gamma(3 / a))
        return [a, (right - left) * gamma(2 / a) / gamma(1 / a), left, right]

    def features(image, size):
        mean, square = (ndimage.gaussian_filter(x, 7 / 6, mode="nearest", radius=3) for x in (image, image**2))
        mscn = (image - mean) / (np.sqrt(abs(square - mean**2)) + 1)
        for top, left in np.ndindex(image.shape[0] // size, image.shape[1] // size):
            x = mscn[top * size : (top + 1) * size, left * size : (left + 1) * size]
            pairs = [fit(x * np.roll(x, shift, (0, 1))) for shift in ((0, 1), (1, 0), (1, 1), (1, -1))]
            yield [fit(x)[0], np.mean(fit(x)[2:]), *np.ravel(pairs)]

    half = Image.fromarray(grey.astype("float32")).resize([side // 2 for side in grey.shape[::-1]], Image.BICUBIC)
    table = np.hstack([list(features(grey, 96)), list(features(np.array(half, "float64"), 48))])
    mean, covariance = niqe.pristine()
    gap = table.mean(0) - mean
    return np.sqrt(gap @ np.linalg.pinv((np.cov(table.T) + covariance) / 2) @ gap)


def test_niqe_follows_the_paper_and_punishes_blur(tmp_path):
    sharp = picture(clear((192, 480)) + np.random.default_rng(0).integers(0, 60, (4, 192, 480), "uint16"))
    blurred = ndimage.gaussian_filter(sharp, (0, 2, 2))
    scores = [rsdehaze.compare(write(tmp_path / "a.tif", image, **PICTURE))["niqe"] for image in (sharp, blurred)]
    assert scores[0] == near(plain_niqe(np.tensordot([0.299, 0.587, 0.114], sharp, 1)))
    assert scores[1] > scores[0]


def test_a_niqe_model_of_another_format_is_refused(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(rsdehaze.RsdehazeError, match="format 2"):
        niqe.pristine(tmp_path / "model.json")


@pytest.mark.parametrize("count", [2, 3, 17, 500])
def test_intervals_are_students_and_repeating_a_place_does_not_narrow_them(count):
    values, places = list(np.random.default_rng(0).normal(5, 1, count)), list(map(str, range(count)))
    expected = tuple(stats.ttest_1samp(values, 0).confidence_interval())
    assert interval(values, places) == near(expected)
    assert interval(values * 3, places * 3) == near(expected)
    assert interval(values, ["one"] * count) == (None, None)


def test_an_interval_stays_within_its_score_s_range():
    rows = [
        {"place": place, "clear": place, "haze": "thin", "psnr": 20, "ssim": ssim}
        for place, ssim in (("a", 0.5), ("b", 0.9))
    ]
    summary = summarise({"input": rows}, ["psnr", "ssim"], {}, lambda _: None)[0]
    assert (summary["ssim_low"], summary["ssim_high"]) == (-1, 1)
