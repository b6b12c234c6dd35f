import cv2
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.color import hsv2rgb, lab2rgb, rgb2hsv, rgb2lab

import rsdehaze
from rsdehaze.methods.registry import describe_methods
from tests.support import clear, dehazed, difference, hazy, picture, write

ENHANCEMENTS = ["equalize", "clahe", "aclahe", "ssr", "msr", "msrcr", "homomorphic", "white-balance", "weather"]
PLAIN = {"names": None, "scale": None}
SOURCE = picture(hazy((384, 512)))


def enhanced(folder, method, source=SOURCE, tile_size=192, **param):
    return dehazed(folder, source, method, {"param": param, "tile_size": tile_size, "report": False}, **PLAIN)


def surround(image, sigma):
    total, weight = (gaussian_filter(part, (0, sigma, sigma), mode="constant") for part in (image, image[:1] * 0 + 1))
    return total / weight


def opencv_clahe(band, clip, grid=(2, 2)):
    return cv2.createCLAHE(clip, grid).apply(band)


def opencv_on_lightness(source, clip, grid):
    lab = cv2.cvtColor(np.dstack(source), cv2.COLOR_RGB2LAB)
    lab[..., 0] = opencv_clahe(lab[..., 0], clip, grid)
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB).transpose(2, 0, 1)


def test_exactly_the_enhancements_and_the_networks_that_paint_are_marked_as_not_radiometric():
    painters = ["lfdnet", "ffanet", "dehazeformer", "spagan", "cyclegan", "diffusion"]
    assert [method["name"] for method in describe_methods() if not method["radiometric"]] == [*ENHANCEMENTS, *painters]


@pytest.mark.parametrize("bands", [slice(1), slice(3)])
def test_equalize_agrees_with_opencv(tmp_path, bands):
    expected = np.stack([cv2.equalizeHist(band) for band in SOURCE[bands]])
    assert difference(enhanced(tmp_path, "equalize", SOURCE[bands]), expected) <= 1


def test_equalize_flattens_reflectance_within_its_own_range(tmp_path):
    result = dehazed(tmp_path, hazy(), "equalize")
    for before, after in zip(hazy(), result, strict=True):
        assert np.allclose(
            np.percentile(after, [25, 50, 75]) / np.percentile(before, 99.9), [0.25, 0.5, 0.75], atol=0.02
        )
        assert after.max() == pytest.approx(before.max(), abs=1)


@pytest.mark.parametrize(("clip", "grid", "tolerance"), [(2, 2, 1), (4, 4, 2), (40, 2, 1), (2, 8, 6)])
def test_clahe_agrees_with_opencv(tmp_path, clip, grid, tolerance):
    expected = np.stack([opencv_clahe(band, clip, (grid, grid)) for band in SOURCE])
    assert difference(enhanced(tmp_path, "clahe", clip=clip, grid=grid, channel="bands"), expected) <= tolerance


def test_clahe_of_a_picture_works_on_lightness_as_with_opencv(tmp_path):
    error = np.abs(enhanced(tmp_path, "clahe", grid=2).astype(int) - opencv_on_lightness(SOURCE, 2, (2, 2)))
    assert error.mean() < 1 and error.max() <= 5


def test_clahe_regions_stop_growing_with_the_scene(tmp_path):
    expected = opencv_clahe(SOURCE[0], 2, (4, 3))
    assert difference(enhanced(tmp_path, "clahe", SOURCE[:1], grid=1, region=128)[0], expected) <= 2


@pytest.mark.parametrize("region", [32, 45, 96])
def test_square_clahe_regions_show_no_tiles_beside_gaps(tmp_path, region):
    source = hazy((300, 420))
    source[:, 90:200, 60:191] = 0
    options = {"param": {"grid": 1, "region": region}, "report": False}
    tiled, whole = (dehazed(tmp_path, source, "clahe", options | {"tile_size": size}) for size in (64, 512))
    assert difference(whole, source) > 20 and difference(tiled, whole) <= 1


def test_aclahe_raises_the_limit_with_a_regions_contrast_and_then_applies_gamma(tmp_path):
    noise = np.random.default_rng(0).normal(size=(256, 256))
    source = (128 + np.hstack([4 * noise, 8 * noise])).round().astype("uint8")[None]
    result = enhanced(tmp_path, "aclahe", source, grid=1, clip=2, beta=1, gamma=0.8)[0]
    for columns, clip in ((slice(128), 3), (slice(384, None), 4)):
        expected = 255 * (opencv_clahe(source[0], clip, (2, 1)) / 255) ** 0.8
        assert difference(result[:, columns], expected[:, columns]) <= 1.5


@pytest.mark.parametrize(("method", "sigmas"), [("ssr", [80]), ("msr", [15, 80, 250]), ("msrcr", [15, 80, 250])])
def test_retinex_follows_its_equation(tmp_path, method, sigmas):
    source = SOURCE[:, :200, :264]
    image = source + 1.0
    response = np.mean([np.log(image / surround(image, sigma)) for sigma in sigmas], 0)
    if method == "msrcr":
        response *= np.log(125 * image / image.sum(0))
    low, high = np.percentile(response, [1, 99], (1, 2), keepdims=True)
    error = np.abs(enhanced(tmp_path, method, source) - 255 * ((response - low) / (high - low)).clip(0, 1))
    assert error.mean() < 1 and error.max() <= 4


def test_retinex_is_the_same_in_tiles_of_a_scene_wider_than_its_halo(tmp_path):
    source = np.tile(hazy((64, 500)), 5)
    tiled, whole = (dehazed(tmp_path, source, "msr", {"tile_size": size}) for size in (192, 4096))
    assert difference(tiled, whole) <= 1


@pytest.mark.parametrize("period", [16, 128, 512])
def test_the_homomorphic_filter_has_its_transfer_function(tmp_path, period):
    wave = np.tile(np.cos(2 * np.pi * np.arange(1536) / period), (1, 8, 1))
    source = (100 * np.exp(0.4 * wave) - 1).round().astype("uint8")
    response = np.log(enhanced(tmp_path, "homomorphic", source) + 1.0)
    gain = 2 * (response * wave)[..., 512:1024].mean() / 0.4
    assert gain == pytest.approx(1.5 - np.exp(-2 * (np.pi * 40 / period) ** 2), abs=0.02)


def test_white_balance_gives_opencvs_colours_at_the_scenes_own_brightness(tmp_path):
    source = SOURCE // np.array([2, 2, 3], "uint8")[:, None, None]
    balancer = cv2.xphoto.createGrayworldWB()
    balancer.setSaturationThreshold(1)
    expected = balancer.balanceWhite(np.dstack(source)).transpose(2, 0, 1)
    result = enhanced(tmp_path, "white-balance", source)
    assert np.allclose(result.mean((1, 2)), source.mean(), atol=0.3)
    assert difference(result, expected * (source.mean() / expected.mean())) <= 2


@pytest.mark.parametrize(("method", "param"), [("white-balance", {}), ("weather", {"kind": "rain"})])
def test_colour_enhancements_leave_other_bands_alone(tmp_path, method, param):
    result = dehazed(tmp_path, hazy(), method, {"param": param})
    assert np.array_equal(result[3], hazy()[3]) and difference(result[0], hazy()[0]) > 50


def test_the_fog_recipe_is_dcp_he(tmp_path):
    assert np.array_equal(enhanced(tmp_path, "weather", kind="fog"), enhanced(tmp_path, "dcp-he"))


def test_the_rain_and_snow_recipes_are_the_papers(tmp_path):
    means = SOURCE.mean((1, 2), keepdims=True)
    balanced = (SOURCE * (1 + 0.2 * (means.mean() / means - 1))).round().clip(0, 255).astype("uint8")
    rain = (1.1 * opencv_on_lightness(SOURCE, 3, (8, 8)) + 5).clip(0, 255)
    for kind, expected in (("rain", rain), ("snow", opencv_on_lightness(balanced, 2.5, (8, 8)))):
        assert np.abs(enhanced(tmp_path, "weather", kind=kind).astype(int) - expected).mean() < 2.5


def test_the_sand_recipe_desaturates_sandy_hues_only(tmp_path):
    lab = rgb2lab(SOURCE, channel_axis=0)
    lab[1:] = np.array([[8, -20], [25, 10]]).repeat(256, 1)[:, None]
    source = (lab2rgb(lab, channel_axis=0) * 250 + 1).round().astype("uint8")
    hsv = rgb2hsv(enhanced(tmp_path, "clahe", source, clip=4), channel_axis=0)
    sandy = (hsv[0] * 360 > 15) & (hsv[0] * 360 < 45)
    hsv[1] *= 1 - 0.3 * sandy
    error = np.abs(enhanced(tmp_path, "weather", source, kind="sand") - 255 * hsv2rgb(hsv, channel_axis=0))
    assert 0.4 < sandy.mean() < 0.6 and np.percentile(error, 99) <= 1.5


@pytest.mark.parametrize("kind", ["fog", "rain", "sand", "snow"])
def test_the_weather_is_chosen_from_the_scene(tmp_path, kind):
    ground = picture(clear((64, 96)))
    source = {
        "fog": 0.4 * ground + 130,
        "rain": 0.6 * ground + 10,
        "sand": 0.4 * ground + np.array([140, 110, 60])[:, None, None],
        "snow": np.where(np.arange(96) < 60, 225, ground),
    }[kind]
    file = write(tmp_path / "in.tif", source.astype("uint8"), **PLAIN)
    assert rsdehaze.dehaze_file(file, tmp_path / "out.tif", "weather")["survey"]["weather"] == kind
