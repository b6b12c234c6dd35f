"""Cloud and shadow are marked and left alone, and the summary says what the sky was."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import rsdehaze
from rsdehaze.scene.validity import CLOUD, FLAG_CLOUD, SHADOW
from tests.support import NAMES, clear, clouded, cube, hazy, invoke, psnr, read, run, veiled, write

SHAPE = (256, 320)


def scene(values):
    return cube(values)[0].assign_attrs(scale_factor=1e-4)


@pytest.mark.parametrize("ground", [clear, hazy])
def test_cloud_and_shadow_are_not_usable_and_come_back_unchanged(ground):
    values, hidden = clouded(ground(SHAPE))
    found, result = rsdehaze.estimate_haze(scene(values), level="sr"), rsdehaze.dehaze(scene(values), level="sr")
    usable = found.usable.values
    assert usable[:, :150][hidden[:, :150]].mean() < 0.01 and usable[hidden].mean() < 0.15
    assert usable[:50].mean() > 0.95
    assert np.array_equal(result.values[:, ~usable], values[:, ~usable])
    assert (found["class"][128, 100], found["class"][128, 205]) == (CLOUD, SHADOW)


@pytest.mark.parametrize("method", ["physnet", "dcp"])
def test_an_overcast_scene_says_so_and_is_not_painted(tmp_path, method):
    values = clouded(clear(SHAPE), radius=999)[0]
    result = invoke("run", write(tmp_path / "in.tif", values), tmp_path / "out.tif", "--method", method)
    assert "overcast" in result.output and np.array_equal(read(tmp_path / "out.tif"), values)
    assert rsdehaze.Report.load(tmp_path / "out.report.json")["haze"]["opaque_cloud_fraction"] > 0.99


@pytest.mark.parametrize("method", ["physnet", "dcp"])
@pytest.mark.parametrize(
    ("ground", "end", "ceilings"), [(hazy, 136, [9000, 8500, 8000, 9500]), (clear, 224, [6000, 6100, 6200, 6300])]
)
def test_cloud_that_saturates_each_band_at_its_own_value_is_cloud(method, ground, end, ceilings):
    values = ground(SHAPE).copy()
    values[:, 96:end, 96:end] = np.array(ceilings)[:, None, None]
    found = rsdehaze.estimate_haze(scene(values), method, level="sr")
    assert (found["class"][96:end, 96:end] == CLOUD).all() and found.usable[:64].all()


def test_smooth_white_is_overcast_though_its_nir_band_is_softer_than_the_others():
    relief = gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 0.8)
    textures = [relief, relief, relief, 0.4 * gaussian_filter(relief, 1)]
    values = np.array([7000, 6500, 6200, 7300])[:, None, None] * (1 + 0.1 * np.stack(textures))
    assert rsdehaze.estimate_haze(scene(values.astype("uint16")), level="sr").usable.mean() < 0.02


def test_a_product_s_cloud_flags_are_evidence_but_do_not_overrule_clear_ground():
    def dropped(values, flag):
        flagged = scene(values).assign_coords(quality_flags=(("y", "x"), np.full(SHAPE, flag, "uint8")))
        return 1 - float(rsdehaze.estimate_haze(flagged, level="sr").usable.mean())

    cloudy = clouded(hazy(SHAPE))[0]
    assert dropped(cloudy, FLAG_CLOUD) > dropped(cloudy, 0)
    assert dropped(clear(SHAPE), FLAG_CLOUD) < 0.01


def test_a_higher_strength_removes_more_of_an_even_veil(tmp_path):
    source = write(tmp_path / "in.tif", veiled(clear(SHAPE), 0.2), NAMES)
    once, twice = (run(source, "physnet", strength=strength, level="sr") for strength in (1, 2))
    assert twice[0].mean() < once[0].mean() - 50 and psnr(once, clear(SHAPE)) >= psnr(read(source), clear(SHAPE))


def test_benchmark_reports_painted_cloud(tmp_path):
    write(tmp_path / "hazy.tif", clouded(hazy(SHAPE))[0])
    write(tmp_path / "clear.tif", clear(SHAPE))
    (tmp_path / "pairs.csv").write_text("hazy,clear\nhazy.tif,clear.tif\n")
    rows = rsdehaze.benchmark(tmp_path / "pairs.csv", "physnet,clahe", level="sr")["summary"]
    painted = {row["method"]: row["cloud_painted"] for row in rows}
    assert painted["input"] is None and painted["physnet"] < 0.02 and painted["clahe"] > 0.5
