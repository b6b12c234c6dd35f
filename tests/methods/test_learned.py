"""The networks that turn one picture into another, beyond the contract of all methods."""

from pathlib import Path

import pytest
import torch

from rsdehaze.errors import OptionError
from rsdehaze.methods import patchwork
from rsdehaze.methods.base import Patch
from rsdehaze.methods.registry import method_class
from rsdehaze.networks import weights
from rsdehaze.networks.diffusion import noise_at
from rsdehaze.networks.weights import Weights
from tests.support import clear, dehazed, difference, fitted, hazy, psnr, write
from tiling.grid import Window

NETWORKS = ["lfdnet", "ffanet", "dehazeformer", "spagan", "cyclegan", "diffusion"]
SHAPE = (96, 120)


@pytest.mark.parametrize("method", NETWORKS)
def test_the_shipped_weights_bring_every_band_closer_to_the_truth(method, tmp_path):
    result = dehazed(tmp_path, hazy(SHAPE), method, {"level": "sr"})
    for after, before, truth in zip(result, hazy(SHAPE), clear(SHAPE), strict=True):
        assert psnr(after, truth) > psnr(before, truth)
    data = Weights.open(method).description["data"]
    assert data["haze"] == "simulated" and "Copernicus" in data["credit"] and not method_class(method).radiometric


def test_the_shipped_weights_take_under_10_mb_together():
    assert 0 < sum(path.stat().st_size for path in Path(weights.__file__).parent.glob("*.safetensors")) < 10e6


def test_noise_belongs_to_places_and_to_the_seed(tmp_path):
    whole, part = Window(0, 0, 150, 200), Window(37, 61, 140, 133)
    assert torch.equal(noise_at(whole, 1)[:, *part.slices], noise_at(part, 1))
    assert abs(noise_at(whole, 1).std() - 1) < 0.02
    first, again, other = (dehazed(tmp_path, hazy((40, 40)), "diffusion", {"param": {"seed": n}}) for n in (1, 1, 2))
    assert difference(first, again) == 0 < difference(first, other)


def test_patches_in_batches_give_what_single_ones_do(tmp_path):
    values = hazy((70, 90))
    values[:, :20, :30] = 0
    plan = fitted(write(tmp_path / "in.tif", values, nodata=0), method="diffusion", param={"patch": 32, "overlap": 8})
    tile = Patch.of(plan.scene.read(Window(0, 0, 70, 90)), plan.scene.radiometry)
    work, change = plan.restorer.function.args
    assert isinstance(work, patchwork.Patchwork)
    single, batched = (work.restore(change, tile, batch) for batch in (None, 5))
    assert torch.allclose(single, batched, atol=1e-5) and not torch.allclose(single, tile.image(), atol=1e-3)


def test_a_patch_too_small_for_a_network_is_refused(tmp_path):
    with pytest.raises(OptionError, match="at least 32"):
        dehazed(tmp_path, hazy((40, 40)), "lfdnet", {"param": {"patch": 8}})
