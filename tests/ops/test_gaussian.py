import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from rsdehaze.ops.gaussian import Gaussian
from tests.support import clear
from tiling.grid import Tile, Window

IMAGE = torch.tensor(clear((300, 340))[3:] / 1e4, dtype=torch.float32)
WEIGHT = (torch.arange(300)[:, None] + torch.arange(340) > 70).float()[None]


@pytest.mark.parametrize("sigma", [0.8, 3, 6, 15, 80, 250])
def test_the_reduced_grid_gives_the_true_gaussian_mean_of_the_valid_pixels(sigma):
    total, weight = (gaussian_filter(part[0].numpy(), sigma, mode="constant") for part in (IMAGE * WEIGHT, WEIGHT))
    known = WEIGHT[0].numpy() > 0
    error = np.abs(Gaussian(sigma).of(IMAGE, WEIGHT)[0].numpy()[known] - total[known] / weight[known])
    assert error.mean() < 0.002 * IMAGE.max() and error.max() < 0.03 * IMAGE.max()


@given(st.floats(0.5, 30), st.integers(0, 299), st.integers(0, 339), st.integers(1, 70))
def test_a_tile_with_its_halo_gives_the_means_of_the_whole(sigma, top, left, size):
    blur, core = Gaussian(sigma), Window(top, left, min(top + size, 300), min(left + size, 340))
    tile = Tile.around(core, (300, 340), blur.reach, blur.step)
    part = blur.of(IMAGE[:, *tile.padded.slices], WEIGHT[:, *tile.padded.slices])
    assert torch.allclose(part[:, *tile.inner.slices], blur.of(IMAGE, WEIGHT)[:, *core.slices], atol=1e-6)
