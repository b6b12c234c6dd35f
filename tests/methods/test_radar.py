"""Radar as further input to a network."""

import pickle

import numpy as np
import pytest
import rioxarray
from rasterio.transform import Affine
from torch import nn

import rsdehaze
from rsdehaze.io.radar import open_radar
from rsdehaze.io.raster import Raster
from tests.support import NAMES, clear, difference, hazy, invoke, moved, read, run, write
from tiling.grid import Window

SHAPE = (72, 136)
ROWS, COLUMNS = np.indices(SHAPE)
DECIBELS = np.stack([-5 - COLUMNS / 10, -15 - ROWS / 10]).astype("float32")
POLARISED = {"names": ("VV", "VH"), "scale": None}
# The model below writes VV into red and VH into green.
EXPECTED = (DECIBELS + 30) / 30 * 1e4


class ShowsRadar(nn.Module):
    def forward(self, x):
        return x[:, [3, 4, 2]]


@pytest.fixture
def scene(tmp_path):
    return write(tmp_path / "scene.tif", hazy(SHAPE))


def shown(scene, radar):
    param = {"patch": 64, "overlap": 16}
    return run(scene, "auto", model=ShowsRadar(), param=param, radar=radar, tile_size=64)[[2, 1]]


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        (DECIBELS, POLARISED),
        (DECIBELS, {"names": None, "scale": None}),
        (DECIBELS[::-1], {"names": ("Sigma0_VH_db", "Sigma0_VV_db"), "scale": None}),
        (10 ** (DECIBELS / 10), POLARISED),
        ((DECIBELS * 100).round().astype("int16"), {**POLARISED, "scale": 0.01}),
        (np.stack([*DECIBELS, ROWS + 30]).astype("float32"), {"names": ("VV", "VH", "angle"), "scale": None}),
    ],
)
def test_a_model_sees_the_same_radar_however_it_is_stored(scene, tmp_path, values, stored):
    assert difference(shown(scene, write(tmp_path / "radar.tif", values, **stored)), EXPECTED) <= 1


def test_radar_on_another_grid_is_aligned(scene, tmp_path):
    rows, columns = 2 * np.indices((46, 78)) - 9.5
    coarse = np.stack([-5 - columns / 10, -15 - rows / 10]).astype("float32")
    radar = write(tmp_path / "radar.tif", coarse, **POLARISED, transform=moved(-10, -10) @ Affine.scale(2))
    assert difference(shown(scene, radar), EXPECTED) <= 1
    with open_radar(radar, Raster(scene).header) as opened:
        assert np.allclose(pickle.loads(pickle.dumps(opened)).read(Window.whole(SHAPE)), DECIBELS, atol=1e-3)


def test_arrays_take_radar_as_files_do(scene, tmp_path):
    radar = write(tmp_path / "radar.tif", DECIBELS, **POLARISED)
    for data, given in ((rsdehaze.open_scene(scene), radar), (hazy(SHAPE), DECIBELS)):
        result = rsdehaze.dehaze(data, model=ShowsRadar(), radar=given, bands=NAMES, scale=1e-4, offset=0)
        assert difference(np.asarray(result)[[2, 1]], EXPECTED) <= 1
    assert difference(shown(scene, rioxarray.open_rasterio(radar, chunks=True)), EXPECTED) <= 1


@pytest.mark.parametrize(("fill", "nodata"), [(np.nan, None), (0, None), (-99, -99), (-32768, None)])
def test_gaps_are_filled_from_around_them_with_a_warning(scene, tmp_path, fill, nodata):
    radar = write(tmp_path / "radar.tif", np.where(COLUMNS < 34, fill, DECIBELS), **POLARISED, nodata=nodata)
    report = rsdehaze.dehaze_file(scene, tmp_path / "out.tif", model=ShowsRadar(), radar=radar)
    result = read(tmp_path / "out.tif")[[2, 1]]
    assert difference(result[..., 34:], EXPECTED[..., 34:]) <= 1 and difference(result, EXPECTED) < 2500
    assert "missing for about 25%" in report.summary()
    assert report["settings"]["radar"] == {"source": str(radar), "bands": ["VV", "VH"], "unit": "dB"}


@pytest.mark.parametrize(
    ("values", "stored", "message"),
    [
        (clear(SHAPE), {}, "needs 1 to 4 bands such as VV"),
        (clear(SHAPE)[:2], POLARISED, "neither decibels nor power"),
        (DECIBELS * np.nan, POLARISED, "no valid pixel"),
        (DECIBELS, {**POLARISED, "transform": moved(900, 0)}, "does not overlap"),
        (DECIBELS[:, :50], {**POLARISED, "crs": None, "transform": None}, "cannot be aligned"),
        (DECIBELS, POLARISED, "--radar does not apply to the method physnet"),
    ],
)
def test_radar_that_cannot_be_used_gives_one_line(scene, tmp_path, values, stored, message):
    result = invoke("run", scene, tmp_path / "out.tif", "--radar", write(tmp_path / "radar.tif", values, **stored))
    assert result.exit_code == 1 and message in result.output and result.output.count("\n") == 1


def test_the_radar_is_an_input_that_is_neither_overwritten_nor_ignored_by_a_batch(scene, tmp_path):
    radar = write(tmp_path / "radar.tif", DECIBELS, **POLARISED)
    with pytest.raises(rsdehaze.RsdehazeError, match="is an input"):
        rsdehaze.dehaze_file(scene, radar, model=ShowsRadar(), radar=radar, overwrite=True)
    files = radar, radar, write(tmp_path / "other.tif", DECIBELS - 1, **POLARISED)
    outcomes = [rsdehaze.batch(scene, tmp_path / "out", model=ShowsRadar(), radar=file)[0] for file in files]
    assert [outcome.status for outcome in outcomes] == ["done", "skipped", "failed"]


def test_a_benchmark_gives_each_pair_its_radar(scene, tmp_path):
    write(tmp_path / "clear.tif", clear(SHAPE)), write(tmp_path / "radar.tif", DECIBELS, **POLARISED)
    (tmp_path / "pairs.csv").write_text("hazy,clear,radar\nscene.tif,clear.tif,radar.tif\nclear.tif,clear.tif,")
    found = rsdehaze.benchmark(tmp_path, "model,radar=yes", model=nn.Conv2d(5, 3, 1), metrics="psnr")
    row = found["summary"][1]
    assert (row["pairs"], row["gflops"]) == (1, pytest.approx(30 * 256**2 / 1e9)) and "column `radar`" in row["note"]


def test_lfdnet_learns_what_only_the_radar_shows_and_then_needs_it(tmp_path):
    # Nothing in the hazy picture tells where the ground is bright.
    bright = (ROWS // 12 + COLUMNS // 20) % 2
    rgb, noise = {"names": ("red", "green", "blue"), "scale": None}, ROWS % 2 + np.zeros((3, 1, 1))
    source = write(tmp_path / "hazy.tif", (120 + noise).astype("uint8"), **rgb)
    truth = write(tmp_path / "clear.tif", (40 + 100 * bright + noise).astype("uint8"), **rgb)
    radar = write(tmp_path / "radar.tif", np.stack([20 * bright - 25] * 2).astype("float32"), **POLARISED)
    (pairs := tmp_path / "pairs.csv").write_text("hazy,clear,radar\nhazy.tif,clear.tif,radar.tif")
    weights, options = tmp_path / "radar.safetensors", {"steps": 40, "batch_size": 2, "learning_rate": 0.01}
    assert rsdehaze.train(pairs, weights, "lfdnet", with_radar=True, **options)["data"]["radar_bands"] == 2
    change = run(source, "lfdnet", weights=weights, radar=radar).mean(0) - read(truth).mean(0)
    assert change.std() < 25  # 50 without radar
    plain = tmp_path / "plain.safetensors"
    rsdehaze.train(pairs, plain, "lfdnet", steps=1, batch_size=2)
    for mistake, message in (
        (lambda: run(source, "lfdnet", weights=weights), "with 2 bands, but was given none"),
        (lambda: run(source, "lfdnet", weights=plain, radar=radar), "trained without radar"),
        (lambda: rsdehaze.train(pairs, tmp_path / "a.safetensors", "lfdnet", weights=weights), "these weights need"),
        (lambda: rsdehaze.train(pairs, tmp_path / "a.safetensors", "ffanet", with_radar=True), "applies only"),
    ):
        with pytest.raises(rsdehaze.RsdehazeError, match=message):
            mistake()
    pairs.write_text("hazy,clear\nhazy.tif,clear.tif")
    with pytest.raises(rsdehaze.RsdehazeError, match="column `radar`"):
        rsdehaze.train(pairs, tmp_path / "a.safetensors", "lfdnet", with_radar=True)
