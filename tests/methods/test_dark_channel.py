import numpy as np
import pytest
from scipy.ndimage import minimum_filter, uniform_filter

from tests.support import clear, dehazed, difference, hazy, picture, psnr, veiled

UNNAMED = {"names": None}


def textbook(image):
    def mean(values):
        return uniform_filter(values, 121, mode="constant") / uniform_filter(np.ones_like(values), 121, mode="constant")

    dark = minimum_filter(image.min(0), 15, mode="nearest")
    haziest = image[:, dark >= np.sort(dark, axis=None)[-int(dark.size * 0.001)]]
    airlight = haziest[:, haziest.sum(0).argmax(), None, None]
    rough, guide = 1 - 0.95 * minimum_filter((image / airlight).min(0), 15, mode="nearest"), image.mean(0)
    slope = (mean(guide * rough) - mean(guide) * mean(rough)) / (mean(guide**2) - mean(guide) ** 2 + 1e-3)
    transmission = mean(slope) * guide + mean(mean(rough) - slope * mean(guide))
    return ((image - airlight) / np.maximum(transmission, 0.1) + airlight).clip(0, 1)


def test_dcp_he_is_the_textbook_method(tmp_path):
    source = picture(hazy((300, 340)))
    result = dehazed(tmp_path, source, "dcp-he", {"tile_size": 128}, names=None, scale=None)
    assert difference(result, textbook(source / 255) * 255) <= 0.51


@pytest.mark.parametrize("bands", [[0], [0, 1], [0, 1, 2, 3]])
@pytest.mark.parametrize("scale", [1e-4, None])
def test_dcp_reduces_uneven_haze_without_wavelengths(tmp_path, bands, scale):
    truth = (
        np.array([300, 550, 400, 2800])[:, None, None] * np.random.default_rng(0).normal(1, 0.2, (128, 512))
    ).astype("uint16")
    source = veiled(truth, np.linspace(-0.5, 0.5, 512).clip(0))[bands]
    assert psnr(dehazed(tmp_path, source, scale=scale, **UNNAMED), truth[bands]) > psnr(source, truth[bands]) + 2


def test_dcp_never_guesses_the_order_of_unnamed_bands(tmp_path):
    source = veiled(clear(), np.linspace(-0.3, 0.8, 264).clip(0))
    forward = dehazed(tmp_path, source, **UNNAMED)
    assert difference(forward, source) > 100
    assert difference(dehazed(tmp_path, source[[2, 1, 0, 3]], **UNNAMED), forward[[2, 1, 0, 3]]) <= 1


def test_a_steeper_spectral_law_spares_the_long_bands(tmp_path):
    flat, steep = (dehazed(tmp_path, hazy(), options={"param": {"alpha": alpha}}) for alpha in (0, 2))
    assert difference(flat[0], steep[0]) <= 1
    assert psnr(steep[3], hazy()[3]) > psnr(flat[3], hazy()[3]) + 6
