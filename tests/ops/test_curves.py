import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import lab2rgb, rgb2lab

from rsdehaze.ops.colour import lightness, with_lightness
from rsdehaze.ops.curves import histogram, look_up


@given(st.lists(st.integers(0, 255), min_size=1))
def test_eight_bit_values_are_counted_on_their_own_level(values):
    counts = histogram(torch.tensor([values]) * (1 / 255), torch.ones(1), 256)
    assert counts[0].tolist() == np.bincount(values, minlength=256).tolist()


@given(st.lists(st.floats(0, 1), min_size=2, max_size=9), st.floats(-2, 3))
def test_a_curve_is_straight_between_levels_and_flat_beyond_them(curve, value):
    expected = np.interp(value, np.linspace(0, 1, len(curve)), curve)
    assert float(look_up(torch.tensor([curve]), torch.tensor([[[value]]]))) == pytest.approx(expected, abs=1e-3)


def test_lightness_is_that_of_scikit_image():
    picture = torch.rand(3, 20, 20, generator=torch.Generator().manual_seed(0)) * 0.5 + 0.25
    lab = rgb2lab(picture.numpy(), channel_axis=0)
    assert np.allclose(lightness(picture)[0] * 100, lab[0], atol=0.01)
    lab[0] += 4
    assert np.allclose(with_lightness(picture, lightness(picture) + 0.04), lab2rgb(lab, channel_axis=0), atol=1e-3)
