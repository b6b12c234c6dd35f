"""The promises of the methods that `auto` can choose."""

import numpy as np
import pytest
from rasterio.transform import Affine

import rsdehaze
from tests.support import NAMES, clear, dehazed, difference, hazy, picture, psnr, read, veiled, write

pytestmark = pytest.mark.parametrize("method", ["dcp", "physnet"])
RAYLEIGH = np.array([650, 420, 240, 120], "uint16")[:, None, None]


def speckled(*spectrum, shape=(128, 128), noise=0.02):
    texture = np.random.default_rng(0).normal(1, noise, shape)
    return (np.array(spectrum)[:, None, None] * texture).round().astype("uint16")


@pytest.mark.parametrize("level", ["sr", "toa"])
@pytest.mark.parametrize("stated", [True, False])
def test_haze_is_removed_and_clear_ground_is_left(method, tmp_path, level, stated):
    sky, options = RAYLEIGH * (level == "toa"), {"level": level if stated else None}
    assert psnr(dehazed(tmp_path, hazy() + sky, method, options), clear() + sky) > psnr(hazy(), clear()) + 2
    assert psnr(dehazed(tmp_path, clear() + sky, method, options), clear() + sky) > 40


def test_clear_ground_beside_haze_comes_back_to_the_bit_with_no_step(method, tmp_path):
    ground = speckled(200, 400, 250, 2800, shape=(96, 768), noise=0.15)
    source = veiled(ground, np.linspace(-0.8, 0.5, 768).clip(0))
    change = dehazed(tmp_path, source, method).astype(float) - source
    assert not change[:, :, :200].any() and change[0, :, -100:].mean() < -300
    assert np.abs(np.diff(change[0].mean(0))).max() < 40


def test_uneven_haze_is_reduced_without_calibration(method, tmp_path):
    ground = speckled(300, 550, 400, 2800, shape=(128, 512), noise=0.2)
    source = veiled(ground, np.linspace(-0.5, 0.5, 512).clip(0))
    counts = {"names": ("blue", "green", "red", "nir"), "scale": None}
    assert psnr(dehazed(tmp_path, source + 5000, method, **counts) - 5000.0, ground) > psnr(source, ground) + 2


def test_a_foggy_picture_improves(method, tmp_path):
    truth = picture(clear())
    foggy = (truth * 0.55 + 0.45 * 230).astype("uint8")
    assert psnr(dehazed(tmp_path, foggy, method, names=None, scale=None), truth, 255) > psnr(foggy, truth, 255) + 2


@pytest.mark.parametrize("spectrum", [(500, 380, 150, 60), (740, 1200, 1250, 420), (1100, 1400, 500, 110)])
def test_clear_water_is_not_taken_for_haze(method, tmp_path, spectrum):
    water = speckled(*spectrum)
    assert abs((dehazed(tmp_path, water, method, {"level": "sr"}).astype(float) - water).mean()) < 20


@pytest.mark.parametrize("spectrum", [(1500, 2500, 3800, 4600), (8800, 8700, 8500, 7600)])
def test_sand_and_snow_are_not_taken_for_haze(method, tmp_path, spectrum):
    ground = speckled(*spectrum, noise=0.04)
    assert psnr(dehazed(tmp_path, ground, method, {"level": "sr"}), ground) > 38


def test_large_white_roofs_in_a_fine_picture_are_left_alone(method, tmp_path):
    town = picture(clear((512, 512)))
    town[:, 100:400, 60:330] = speckled(222, 224, 226, shape=(300, 270), noise=0.01)
    result = dehazed(tmp_path, town, method, names=None, scale=None, transform=Affine(0.03, 0, 5e5, 0, -0.03, 5e6))
    assert psnr(result, town, 255) > 38


def test_opaque_cloud_stays_cloud_without_a_dark_ring_and_is_counted(method, tmp_path):
    ground = speckled(250, 450, 300, 2800, shape=(256, 256), noise=0.15)
    radius = np.hypot(*np.ogrid[-128:128, -128:128])
    cover = ((75 - radius) / 25).clip(0, 1)
    source = (ground * (1 - cover) + 7000 * cover).astype("uint16")
    report = rsdehaze.dehaze_file(write(tmp_path / "in.tif", source), tmp_path / "out.tif", method)
    result = read(tmp_path / "out.tif")
    assert np.array_equal(result[:, radius < 35], source[:, radius < 35])
    assert min(result[0][(radius >= r) & (radius < r + 4)].mean() for r in range(50, 110, 4)) > 0.7 * 250
    assert 0.1 < report["haze"]["opaque_cloud_fraction"] < 0.3


def test_dark_water_under_haze_stays_valid_and_keeps_its_texture(method, tmp_path):
    source = hazy()
    source[:, 90:102, 100:112] = speckled(420, 300, 150, 40, shape=(12, 12), noise=0.2)
    pond = dehazed(tmp_path, source, method, nodata=0)[:, 90:102, 100:112]
    assert pond.min() > 0
    assert np.corrcoef(pond[0].ravel(), source[0, 90:102, 100:112].ravel())[0, 1] > 0.8


def test_reflectance_below_zero_is_kept(method, tmp_path):
    source = hazy().astype("int16")
    source[3, 50:60, 50:60] = -40
    result = dehazed(tmp_path, source, method, nodata=-9999)[3, 50:60, 50:60]
    assert ((result >= -40) & (result < 0)).all()


@pytest.mark.parametrize("fill", [0, -9999, 32767])
def test_an_undeclared_collar_is_treated_like_a_declared_one(method, tmp_path, fill):
    source = hazy().astype("int16")
    collar = np.add(*np.ogrid[:200, :264]) < 150
    source[:, collar] = fill
    result = dehazed(tmp_path, source, method)
    assert np.array_equal(result, dehazed(tmp_path, source, method, nodata=fill))
    assert (result[:, collar] == fill).all()


def test_a_collar_leaves_no_rim(method, tmp_path):
    source = veiled(speckled(300, 500, 350, 2800, shape=(200, 200), noise=0.2), 0.4)
    distance = np.add(*np.ogrid[:200, :200]) - 120
    source[:, distance < 0] = 0
    blue = dehazed(tmp_path, source, method, nodata=0)[0]
    assert abs(blue[(distance >= 0) & (distance < 8)].mean() - blue[distance > 60].mean()) < 50


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_value_that_is_not_finite_spoils_only_itself(method, tmp_path, bad):
    source = (hazy() * 1e-4).astype("float32")
    expected = dehazed(tmp_path, source, method, scale=None)
    source[0, 70, 70] = bad
    result = dehazed(tmp_path, source, method, scale=None)
    finite = np.isfinite(source)
    assert np.array_equal(np.isfinite(result), finite) and difference(result[finite], expected[finite]) < 2e-3


@pytest.mark.parametrize("scene", ["ramp", "water and sand"])
def test_smooth_and_divided_scenes_show_no_grid(method, tmp_path, scene):
    source = np.broadcast_to(np.linspace(300, 2500, 513), (4, 257, 513)).astype("uint16")
    if scene != "ramp":
        source = veiled(np.dstack([speckled(400, 300, 150, 60), speckled(1500, 2500, 3800, 4600)]), 0.3)
    assert difference(*(dehazed(tmp_path, source, method, {"tile_size": size}) for size in (64, 1024))) <= 2


def test_band_order_changes_nothing(method, tmp_path):
    order = [3, 0, 2, 1]
    shuffled = dehazed(tmp_path, hazy()[order], method, names=[NAMES[band] for band in order])
    assert difference(shuffled, dehazed(tmp_path, hazy(), method)[order]) <= 1


@pytest.mark.parametrize(
    ("scale", "offset", "stored"),
    [
        (1e-4, 0, {"scale": None}),
        (1e-4, -0.1, {"scale": None}),
        (1e-4, -0.1, {"offset": -0.1}),
        (2.75e-5, -0.2, {"scale": 2.75e-5, "offset": -0.2}),
    ],
)
def test_any_scaling_gives_the_same_reflectance(method, tmp_path, scale, offset, stored):
    values = ((hazy() * 1e-4 - offset) / scale).round().astype("uint16")
    result = dehazed(tmp_path, values, method, **stored) * scale + offset
    assert difference(result, dehazed(tmp_path, hazy(), method) * 1e-4) <= 2e-4


def test_hundreds_of_bands_work(method, tmp_path):
    wavelengths = tuple(np.linspace(0.42, 0.9, 200).round(4))
    source, truth = hazy((64, 64), 1, wavelengths), clear((64, 64), 1, wavelengths)
    result = dehazed(tmp_path, source, method, {"level": "sr"}, names=[f"{um * 1000:.1f} nm" for um in wavelengths])
    assert psnr(result, truth) > psnr(source, truth) + 2


def test_bands_that_do_not_measure_the_ground_pass_through(method, tmp_path):
    extra = np.random.default_rng(0).integers(1, 12, (4, 200, 264), "uint16")
    source = np.concatenate([extra[:2], hazy() + RAYLEIGH, extra[2:]])
    result = dehazed(tmp_path, source, method, names=["QA60", "B09", *NAMES, "B10", "thermal"])
    assert np.array_equal(result[[0, 1, 6, 7]], extra) and difference(result[2:6], source[2:6]) > 100
