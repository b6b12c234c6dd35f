"""However an array is made, it is understood as its file is."""

import numpy as np
import pytest
import rioxarray
import xarray as xr

import rsdehaze
from rsdehaze.errors import OptionError, RadiometryError, SourceError
from tests.support import NAMES, clear, difference, hazy, picture, psnr, run, veiled, write

COMMON = ["blue", "green", "red", "nir"]


def thick():
    """Too bright in every band to rule out Sentinel-2's offset."""
    return veiled(clear(), 0.4) + 500


def with_cirrus(values):
    return np.concatenate([values, np.full_like(values[:1], 15)])


@pytest.mark.parametrize(
    ("values", "names", "options"),
    [
        (lambda: clear() + 1000, NAMES, {"scale": 1e-4}),
        (thick, NAMES, {"offset": 0}),
        (lambda: (hazy() // 20 + 60).astype("uint8"), COMMON, {"select": "blue,green,red"}),
        (hazy, None, {"sensor": "planetscope", "level": "toa"}),
        (lambda: with_cirrus(thick()), (*NAMES, "B10"), {"select": "blue,green,red,nir"}),
    ],
)
def test_options_of_open_scene_mean_what_they_mean_for_a_file(tmp_path, values, names, options):
    source = write(tmp_path / "in.tif", values(), names, None)
    opened, expected = rsdehaze.open_scene(source, **options), run(source, "auto", **options)
    for data in (opened, opened.compute(), opened.chunk(x=100)):
        assert difference(rsdehaze.dehaze(data).values, expected) <= 2


def test_datasets_of_rioxarray_and_to_dataset_keep_names_and_scaling(tmp_path):
    source = write(tmp_path / "in.tif", hazy() * 2 + 1000, COMMON, 5e-5, offset=-0.05, nodata=7)
    expected = run(source, "auto")
    for data in (
        rioxarray.open_rasterio(source, band_as_variable=True),
        rsdehaze.open_scene(source).to_dataset("band"),
    ):
        result = rsdehaze.dehaze(data)
        assert difference(result.to_dataarray().values, expected) <= 2
        assert all(result[name].attrs == data[name].attrs for name in data)


def test_renamed_bands_do_not_take_the_wavelengths_or_scales_of_others(tmp_path):
    opened = rsdehaze.open_scene(write(tmp_path / "in.tif", np.roll(with_cirrus(hazy()), 1, 0), ("B10", *NAMES)))
    chosen = opened.sel(band=list(NAMES))
    renamed = chosen.assign_coords(band=COMMON)
    assert difference(rsdehaze.dehaze(renamed).values, rsdehaze.dehaze(chosen).values) <= 30
    stale = renamed.assign_attrs(scales=(1e-4, 2e-4, 1e-4, 1e-4, 1e-4))
    assert np.array_equal(rsdehaze.dehaze(stale), rsdehaze.dehaze(renamed))
    with pytest.raises(RadiometryError, match="pass scale="):
        rsdehaze.dehaze(stale.drop_vars("scale")).compute()


@pytest.mark.parametrize("added", [0, -0.1])
def test_values_scaled_by_hand_are_not_scaled_again(tmp_path, added):
    source = write(tmp_path / "in.tif", hazy() + 1000, offset=-0.1)
    opened = rioxarray.open_rasterio(source)
    result = rsdehaze.dehaze(opened.copy(data=opened.values * 1e-4 + added))
    assert difference((result.values - added) * 1e4, run(source, "auto")) <= 2


def test_a_picture_read_as_floats_is_still_a_picture(tmp_path):
    source = write(tmp_path / "in.tif", picture(hazy()) // 2 + 110, None, None)
    for options in ({"masked": True}, {"band_as_variable": True}):
        result = rsdehaze.dehaze(rioxarray.open_rasterio(source, **options))
        result = result.to_dataarray() if "band_as_variable" in options else result
        assert difference(result.values, run(source, "auto")) <= 1


@pytest.mark.parametrize(("names", "advice"), [(NAMES, r"\+1000 offset"), (COMMON, "Without a scale")])
def test_a_guess_that_limits_the_correction_is_announced(names, advice):
    with pytest.warns(UserWarning, match=advice):
        rsdehaze.dehaze(clear() + 1000, "dcp", bands=names)


def test_a_misspelt_band_and_an_empty_selection_are_refused(hazy_file):
    opened = rsdehaze.open_scene(hazy_file)
    with pytest.raises(OptionError, match="'b02', which is no band"):
        rsdehaze.dehaze(opened, offset=dict.fromkeys(["b02", *NAMES[1:]], 0))
    with pytest.raises(SourceError, match="is empty"):
        rsdehaze.dehaze(opened.sel(y=slice(0, 1)))


def test_common_names_with_scl_are_sentinel_2_whose_offset_is_not_haze():
    values = np.concatenate([clear() + 1000, np.full_like(clear()[:1], 4)])
    assert psnr(rsdehaze.dehaze(values, bands=[*COMMON, "scl"]), values) > 40


def test_floats_that_may_hold_the_offset_are_settled_by_the_cirrus_band_or_announced():
    values = (with_cirrus(clear()) + 1000) / 1e4
    assert np.abs(rsdehaze.dehaze(values, bands=[*NAMES, "B10"]) - values).mean() < 0.01
    with pytest.warns(UserWarning, match="pass offset=-0.1"):
        rsdehaze.dehaze(values[:4], bands=NAMES)


@pytest.mark.parametrize(("scale", "offset", "options"), [(1e-4, -0.1, {}), (None, 0, {"select": "blue,green,red"})])
def test_joined_scenes_with_different_offsets_keep_them_lazy_or_loaded(tmp_path, scale, offset, options):
    old = write(tmp_path / "old.tif", hazy(), scale=scale)
    new = write(tmp_path / "new.tif", clear() + 1000, scale=scale, offset=offset)
    options = options | {"level": "sr"}
    scenes = [rsdehaze.open_scene(path, **options) for path in (old, new)]
    expected = np.stack([run(path, "auto", **options) for path in (old, new)])
    for cube in (xr.concat(scenes, "time", coords="different", compat="equals"), xr.concat(scenes, "time").load()):
        assert difference(rsdehaze.dehaze(cube, neighbours=0).values, expected) <= 2
        assert difference(rsdehaze.dehaze(cube, offset=[0, -0.1], neighbours=0).values, expected) <= 2
        assert rsdehaze.compare(cube[1], scenes[1], metrics="psnr")["psnr"] == 100


def test_what_open_scene_settled_does_not_outlive_the_values(tmp_path):
    source = write(tmp_path / "in.tif", clear() + 1000, scale=None)
    opened = rsdehaze.open_scene(source, scale=1e-4, offset=-0.1)
    opened.to_dataset("band").rio.to_raster(tmp_path / "again.tif")
    assert rsdehaze.info(tmp_path / "again.tif")["bands"][0]["offset"] == -0.1
    shown = rsdehaze.open_scene(source, select="red,green,blue").assign_coords(band=["red", "green", "blue"])
    foggy = picture(hazy()) // 2 + 110
    assert difference(rsdehaze.dehaze(shown.copy(data=foggy)).values, foggy) > 10


def test_fill_scaled_by_hand_is_still_fill():
    values = (hazy() * 1e-4).astype("float32")
    results = []
    for fill in (np.nan, -0.2):
        values[:, :40] = fill
        results.append(rsdehaze.dehaze(values, bands=COMMON, level="sr")[:, 40:])
    assert np.array_equal(*results)


def test_bands_that_a_mapping_leaves_out_keep_their_offset(tmp_path):
    opened = rsdehaze.open_scene(write(tmp_path / "in.tif", hazy() + 1000, offset=-0.1))
    assert difference(rsdehaze.dehaze(opened, offset={"B02": -0.1}).values, rsdehaze.dehaze(opened).values) <= 2
