"""The rules that keep physnet from taking sand for cloud or haze."""

import numpy as np
import pytest
import rasterio
import torch

import rsdehaze
from rsdehaze.methods.sand import sand_in
from tests.support import SHARED, needs_shared, psnr


@pytest.mark.parametrize(
    ("blue", "red", "expected"), [(0.3, 0.42, 1), (0.15, 0.33, 1), (0.7, 0.66, 0), (0.4, 0.41, 0), (0.06, 0.15, 0)]
)
def test_sand_is_bright_and_redder_than_cloud(blue, red, expected):
    assert sand_in(torch.tensor([0, blue, 0, red])[:, None, None]).item() == expected


@needs_shared
def test_chips_of_a_desert_town_with_four_bands_are_spared():
    with rasterio.open(SHARED / "data" / "clear" / "s2_dubai.tif") as source:
        values = source.read([2, 3, 4, 8])
    options = {"bands": "blue,green,red,nir", "level": "toa", "scale": 1e-4, "offset": 0}
    for row, column in np.ndindex(*(side // 128 for side in values.shape[1:])):
        chip = values[:, 128 * row :, 128 * column :][:, :128, :128]
        assert psnr(rsdehaze.dehaze(chip, **options), chip) >= 40


@needs_shared
def test_weights_of_format_1_are_not_held_back_in_a_desert(monkeypatch):
    with rasterio.open(SHARED / "data" / "clear" / "s2_dubai.tif") as source:
        values = source.read([2, 3, 4, 8])
    weights = SHARED / "data" / "released" / "physnet-format-1.safetensors"
    options = {"bands": "blue,green,red,nir", "level": "toa", "scale": 1e-4, "offset": 0, "weights": weights}
    result = rsdehaze.dehaze(values, **options)
    monkeypatch.setattr("rsdehaze.methods.physnet.desert_doubt", lambda *_: 0)
    assert np.array_equal(result, rsdehaze.dehaze(values, **options)) and not np.array_equal(result, values)
