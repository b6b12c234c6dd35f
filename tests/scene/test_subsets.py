import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import rsdehaze
from rsdehaze.errors import OptionError, SourceError, TargetError
from rsdehaze.io.opening import open_file
from rsdehaze.options import ReadOptions
from tests.products import grid, one_band
from tests.support import difference, hazy, moved, read, run, write
from tiling.grid import Window, split


def test_select_takes_names_common_names_and_positions_in_the_order_given(hazy_file, tmp_path):
    expected = run(write(tmp_path / "two.tif", hazy()[[2, 0]], names=["B04", "B02"]), level="sr")
    for select in ("B04,B02", "b4,b2", "red,blue", [3, 1]):
        assert (run(hazy_file, select=select, level="sr") == expected).all()
    for select, cause in [("B11", "its bands are B02"), ("red,3", "twice"), ("5", "no band"), ("", "no band")]:
        with pytest.raises(OptionError, match=cause):
            rsdehaze.info(hazy_file, select=select)


def test_lists_describe_the_file_and_unselected_bands_still_give_evidence(tmp_path):
    path = write(tmp_path / "plain.tif", hazy(), names=None, scale=None)
    (band,) = rsdehaze.info(path, bands="blue,green,red,nir", scale=[1e-4, 2e-4, 1e-4, 1e-4], select="green")["bands"]
    assert (band["name"], band["scale"]) == ("green", 2e-4)
    values = np.concatenate([hazy() + 400, hazy()[:1] // 100])
    found = rsdehaze.info(write(path, values, ["B02", "B03", "B04", "B08", "B10"], None), select="B02,B03")
    assert (found["level"], found["level_certain"], found["bands"][0]["offset"]) == ("toa", True, 0)


def test_a_coarser_resolution_averages_valid_pixels_only(tmp_path):
    values = np.tile(np.uint16([[1000, 2000], [9, 3000]]), (4, 3, 3))
    values[:, :2, :2] = 9
    path = write(tmp_path / "in.tif", values, nodata=9)
    rsdehaze.dehaze_file(path, tmp_path / "out.tif", "dcp", resolution=20, strength=0)
    with rasterio.open(tmp_path / "out.tif") as dataset:
        assert dataset.transform == grid(20) and dataset.read(1).ravel().tolist() == [9] + [2000] * 8


@given(st.floats(3, 95), st.integers(3, 40))
def test_resampled_pixels_do_not_depend_on_the_window(tmp_path_factory, metres, side):
    path = write(tmp_path_factory.mktemp("in") / "in.tif", hazy((23, 31)))
    with open_file(path, ReadOptions(resolution=metres)) as scene:
        whole = Window.whole(scene.header.shape)
        values = scene.read(whole).values
        assert hazy((23, 31)).min() <= values.min() <= values.max() <= hazy((23, 31)).max()
        for window in list(split(whole, (side, side)))[-20:]:
            assert (scene.read(window).values == values[:, *window.slices]).all()


def test_resolution_needs_a_pixel_size_near_the_scenes(hazy_file, tmp_path):
    with pytest.raises(OptionError, match="in metres"):
        rsdehaze.info(hazy_file, resolution=0.0001)
    with pytest.raises(OptionError, match="needs a CRS"):
        rsdehaze.info(write(tmp_path / "bare.tif", hazy(), crs=None), resolution=20)


def test_masked_pixels_pass_through_influence_nothing_and_stay_unmasked(hazy_file, tmp_path):
    keep = np.ones((200, 264), "uint8")
    keep[40:120, 60:160] = 0
    mask = one_band(tmp_path / "keep.tif", keep)
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", mask=mask)
    result = read(tmp_path / "out.tif")
    assert (result == hazy())[:, keep == 0].all() and difference(result, hazy()) > 100
    spoiled = write(tmp_path / "spoiled.tif", np.where(keep, hazy(), 7).astype("uint16"))
    assert (run(spoiled, mask=mask) == result)[:, keep == 1].all()
    with rasterio.open(tmp_path / "out.tif") as dataset:
        assert dataset.read_masks().all()
    coarse = one_band(tmp_path / "coarse.tif", keep[::2, ::2] * 255, 20)
    wider = one_band(tmp_path / "wider.tif", np.pad(keep, 5), transform=moved(-5, -5))
    assert (run(hazy_file, mask=coarse) == result).all() and (run(hazy_file, mask=wider) == result).all()
    with pytest.raises(TargetError, match="is an input"):
        rsdehaze.dehaze_file(hazy_file, mask, mask=mask, overwrite=True)


def test_a_mask_that_cannot_be_meant_is_named(hazy_file, tmp_path):
    with pytest.raises(OptionError, match="one band"):
        rsdehaze.info(hazy_file, mask=hazy_file)
    with pytest.raises(SourceError, match="does not overlap"):
        rsdehaze.info(hazy_file, mask=one_band(tmp_path / "far.tif", hazy()[0], transform=moved(900, 0)))
    nothing = one_band(tmp_path / "zero.tif", hazy()[0] * 0)
    assert "0 means leave alone" in rsdehaze.info(hazy_file, mask=nothing)["advice"][-1]
