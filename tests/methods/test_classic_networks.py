import numpy as np
import pytest

import rsdehaze
from rsdehaze.errors import MethodError
from rsdehaze.networks.weights import Weights
from tests.support import NAMES, clear, dehazed, difference, hazy, picture, psnr, run, veiled, write

pytestmark = pytest.mark.parametrize("method", ["aodnet", "dehazenet", "mscnn"])
SHAPE = (96, 120)


def test_the_shipped_weights_bring_a_hazy_scene_closer_to_the_truth(method, tmp_path):
    result = dehazed(tmp_path, hazy(SHAPE), method, {"level": "sr"})
    assert psnr(result, clear(SHAPE)) > psnr(hazy(SHAPE), clear(SHAPE)) + 2
    assert all(difference(after, before) > 20 for after, before in zip(result, hazy(SHAPE), strict=True))
    assert "Copernicus" in Weights.open(method).description["data"]["credit"]


def test_the_order_of_named_bands_changes_nothing(method, tmp_path):
    order = [3, 2, 0, 1]
    shuffled = dehazed(tmp_path, hazy(SHAPE)[order], method, names=[NAMES[band] for band in order])
    assert difference(shuffled, dehazed(tmp_path, hazy(SHAPE), method)[order]) <= 1


def test_unknown_bands_go_one_by_one_without_a_guess_at_their_order(method, tmp_path):
    forward, backward = (dehazed(tmp_path, hazy(SHAPE)[::step], method, names=None, scale=None) for step in (1, -1))
    assert difference(forward, backward[::-1]) <= 1 and difference(forward, hazy(SHAPE)) > 20


@pytest.mark.parametrize(("groups", "seen"), [("auto", [["B04", "B03", "B02"]]), ("bands", [[n] * 3 for n in NAMES])])
def test_the_report_names_the_bands_that_the_network_saw(method, tmp_path, groups, seen):
    source = write(tmp_path / "in.tif", hazy((20, 20)))
    report = rsdehaze.dehaze_file(source, tmp_path / "out.tif", method, param={"groups": groups})
    assert report["survey"]["network_inputs"] == seen
    assert report["settings"]["weights"].startswith(f"{method}.safetensors sha256:")


def test_a_foggy_picture_gains_contrast(method, tmp_path):
    foggy = (picture(clear(SHAPE)) * 0.6 + 200 * 0.4).astype("uint8")
    assert dehazed(tmp_path, foggy, method, names=None, scale=None).std() > 1.1 * foggy.std()


def test_nodata_leaves_no_rim(method, tmp_path):
    even = veiled(np.ones((4, *SHAPE), "uint16") * np.array([300, 500, 400, 3000], "uint16")[:, None, None], 0.4)
    holed = even.copy()
    holed[:, 30:60, :50] = 0
    whole, result = (dehazed(tmp_path, values, method, {"level": "sr"}, nodata=0) for values in (even, holed))
    assert difference(result[holed > 0], whole[holed > 0]) <= 2


def test_tiles_do_not_show_beside_nodata(method, tmp_path):
    values = hazy((130, 150))
    values[:, 50:75, 40:70] = 0
    source = write(tmp_path / "in.tif", values, nodata=0)
    assert difference(*(run(source, method, tile_size=size, report=False) for size in (64, 256))) <= 1


def test_training_gives_weights_that_only_this_method_takes(method, tmp_path):
    (tmp_path / "pairs.csv").write_text("hazy,clear\nhazy.tif,clear.tif\n")
    truth, weights = clear((128, 128)), tmp_path / "w.safetensors"
    source = write(tmp_path / "hazy.tif", veiled(truth, 0.5, airlight=3200), tags={"PROCESSING_LEVEL": "L2A"})
    write(tmp_path / "clear.tif", truth)
    rsdehaze.train(tmp_path / "pairs.csv", weights, method, fine_tune=True, steps=30, batch_size=4, device="cpu")
    assert psnr(run(source, method, weights=weights), truth) > psnr(run(source, method), truth) + 0.3
    with pytest.raises(MethodError, match=f'pass method="{method}"'):
        run(source, "physnet", weights=weights)
