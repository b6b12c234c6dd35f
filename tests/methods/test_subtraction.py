"""htm, hot, dos and cirrus, on haze that is only added."""

import numpy as np
import pytest

import rsdehaze
from rsdehaze import RsdehazeError
from tests.support import NAMES, WAVELENGTHS, dehazed, difference, read, write

RATES = np.array([1, 0.8, 0.6, 0.3])[:, None, None]
HAZE = 800 * np.linspace(-0.8, 1, 400).clip(0)
# Clear ground on the line blue = 0.5 red + 600, with a dark pixel in every few.
_BRIGHTNESS = (
    np.random.default_rng(0).choice([0, 300, 700], (240, 400), p=[0.6, 0.2, 0.2]) * np.linspace(0.2, 2, 240)[:, None]
)
GROUND = np.array([750, 600, 300, 2000])[:, None, None] + np.array([0.5, 0.6, 1, 1])[:, None, None] * _BRIGHTNESS
SOURCE = (GROUND + RATES * HAZE).round().astype("uint16")


def restored(folder, method, values=SOURCE, names=NAMES, **options):
    report = rsdehaze.dehaze_file(write(folder / "in.tif", values, names), folder / "out.tif", method, **options)
    return read(folder / "out.tif").astype(float), report["survey"]


def test_htm_finds_each_bands_share_and_levels_the_haze(tmp_path):
    result, facts = restored(tmp_path, "htm")
    assert np.allclose(facts["slopes"], RATES.ravel() / (2 - 0.95 * 0.8), atol=0.02)
    # Haze that peaks at the scene's very edge looks like a bright object.
    left = (result - GROUND)[..., :-33].mean(1)
    assert np.ptp(left, axis=1).max() < 30 and np.abs(left).max() < 45


def test_htm_keeps_a_bright_roof(tmp_path):
    source = SOURCE.copy()
    source[:, 100:130, 300:330] += 3000
    result, _ = restored(tmp_path, "htm", source)
    assert (result - GROUND)[:, 103:127, 303:327].min() > 2900


def test_hot_finds_the_clear_line_and_removes_what_lies_off_it(tmp_path):
    result, facts = restored(tmp_path, "hot")
    assert facts["clear_line_degrees"] == pytest.approx(np.degrees(np.arctan(2)), abs=0.5)
    assert difference(result, GROUND) < 0.1 * HAZE.max() and difference(result[..., :150], GROUND[..., :150]) <= 1


@pytest.mark.parametrize(("blue", "exponent"), [(700, 4), (1000, 2), (1300, 1), (1500, 0.7), (2000, 0.5)])
def test_dos_spreads_the_dark_object_by_chavezs_law(tmp_path, blue, exponent):
    source = (np.array([blue, 2500, 2500, 2500])[:, None, None] + _BRIGHTNESS[:40, :40]).astype("uint16")
    result, facts = restored(tmp_path, "dos", source, offset=0)
    path = (blue - 100) * (np.array(WAVELENGTHS) / WAVELENGTHS[0]) ** -exponent
    assert (
        facts["exponent"] == exponent
        and difference(source - result, np.minimum(path[:, None, None], 0.9 * source)) <= 2
    )


def test_dos_takes_each_bands_own_dark_object_from_plain_counts(tmp_path):
    source = GROUND.astype("uint16")
    result = dehazed(tmp_path, source, "dos", {"param": {"reflector": 0}}, names=None, scale=None)
    bright = _BRIGHTNESS > 700
    assert difference(result[:, bright], (GROUND - GROUND.min((1, 2), keepdims=True))[:, bright]) <= 1


def test_cirrus_subtracts_the_cirrus_band_along_the_dark_edge(tmp_path):
    source = np.concatenate([SOURCE, np.broadcast_to(10 + HAZE / 2, (1, 240, 400)).round().astype("uint16")])
    result, facts = restored(tmp_path, "cirrus", source, (*NAMES, "B10"))
    assert np.allclose(facts["slopes"], 2 * RATES.ravel(), atol=0.02)
    assert difference(result[:4], GROUND) < 8 and np.array_equal(result[4], source[4])


def test_cirrus_changes_nothing_under_a_clear_sky_and_refuses_surface_reflectance(tmp_path):
    source = np.concatenate([GROUND, 10 + _BRIGHTNESS[None] / 100]).astype("uint16")
    assert np.array_equal(restored(tmp_path, "cirrus", source, (*NAMES, "B10"))[0], source)
    with pytest.raises(RsdehazeError, match="top-of-atmosphere"):
        restored(tmp_path, "cirrus", source, (*NAMES, "B10"), level="sr", overwrite=True)
