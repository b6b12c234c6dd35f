import dask
import dask.array as da
import matplotlib
import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import rsdehaze
import rsdehaze.xarray
from rsdehaze.errors import OptionError, RadiometryError, SourceError
from tests.support import NAMES, TRANSFORM, clear, cube, difference, hazy, picture, psnr, read, run, veiled, write

COMMON = ["blue", "green", "red", "nir"]


def never(*_, **__):
    pytest.fail("something was computed")


OPENERS = {
    "open_scene": rsdehaze.open_scene,
    "open_scene, then changed": lambda path: rsdehaze.open_scene(path).chunk(x=100),
    "rioxarray": lambda path: rioxarray.open_rasterio(path, chunks={"band": 1, "x": 90, "y": 70}),
    "bands last": lambda path: rioxarray.open_rasterio(path, chunks=128).transpose("x", "y", "band"),
    "masked": lambda path: rioxarray.open_rasterio(path, chunks=128, masked=True),
}


@pytest.mark.parametrize("opener", OPENERS)
def test_lazy_arrays_stay_lazy_and_give_the_pixels_of_the_file_route(tmp_path, opener):
    values = hazy()
    values[:, :30, :50] = 0
    source = write(tmp_path / "in.tif", values, nodata=0, tags={"SITE": "A", "STATISTICS_MEAN": "3"})
    data = OPENERS[opener](source)
    with dask.config.set(scheduler=never):
        result = data.haze.dehaze(tile_size=128)
    assert (result.dims, result.chunks, result.dtype, result.encoding) == (
        data.dims,
        data.chunks,
        data.dtype,
        data.encoding,
    )
    assert result.coords.equals(data.coords) and result.attrs["SITE"] == "A" and "STATISTICS_MEAN" not in result.attrs
    assert difference(result.transpose("band", "y", "x").fillna(0).values, run(source, "auto")) <= 2


def test_scaled_floats_in_memory_give_the_same_reflectance(hazy_file):
    result = rsdehaze.dehaze(rioxarray.open_rasterio(hazy_file, mask_and_scale=True))
    assert result.chunks is None and difference(result.values * 1e4, run(hazy_file, "auto")) <= 2


def test_selected_and_reordered_bands_keep_their_names(hazy_file):
    for data in (rioxarray.open_rasterio(hazy_file), rsdehaze.open_scene(hazy_file)):
        assert difference(rsdehaze.dehaze(data.isel(band=[3, 2, 1, 0])).values[::-1], run(hazy_file, "auto")) <= 2


def test_a_picture_read_by_rioxarray_is_still_a_picture(tmp_path):
    source = write(tmp_path / "in.tif", picture(hazy()) // 2 + 110, None, None)
    assert difference(rsdehaze.dehaze(rioxarray.open_rasterio(source)).values, run(source, "auto")) <= 1


def test_results_can_be_written_as_geotiff_and_zarr(tmp_path):
    source = write(tmp_path / "in.tif", hazy() + 1000, offset=-0.1, nodata=0)
    result = rsdehaze.dehaze(rsdehaze.open_scene(source))
    result.rio.to_raster(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as out:
        assert (out.transform, out.crs.to_epsg(), out.nodata, out.descriptions) == (TRANSFORM, 32633, 0, NAMES)
        assert (out.scales[0], out.offsets[0], out.tags()["RSDEHAZE_METHOD"]) == (1e-4, -0.1, "physnet")
    result.to_dataset(name="scene").to_zarr(tmp_path / "out.zarr", zarr_format=2)
    stored = xr.open_zarr(tmp_path / "out.zarr", mask_and_scale=False).scene
    assert np.array_equal(stored, read(tmp_path / "out.tif"))


@pytest.mark.parametrize("change", [lambda data: data, lambda data: data.chunk(x=77)])
def test_a_file_s_mask_travels_with_the_array(tmp_path, change):
    shown = np.add(*np.ogrid[:200, :264]) > 150
    source = write(tmp_path / "in.tif", np.where(shown, hazy(), 9).astype("uint16"), mask=shown)
    assert difference(rsdehaze.dehaze(change(rsdehaze.open_scene(source))).values, run(source, "auto")) <= 2


def test_a_dataset_as_odc_stac_makes_it_with_mixed_offsets():
    stack = cube(hazy(), hazy() + 1000, names=COMMON).chunk(time=1, x=150)
    data = stack.to_dataset("band").map(lambda band: band.assign_attrs(nodata=0)).rio.write_crs(32633)
    data = data.assign(
        scl=(data.red * 0 + 4).astype("uint8"), slope=data.red.isel(time=0, drop=True) * 0.5, cover=("time", [1, 2])
    )
    offset = xr.DataArray([0, -0.1], {"time": stack.time})
    for options in ({"offset": offset}, {"offset": [0, -0.1]}, {"offset": dict.fromkeys(COMMON, offset)}):
        result = data.haze.dehaze(scale=1e-4, **options)
        assert all(result[name].identical(data[name]) for name in ("scl", "slope", "cover"))
        assert result.blue.attrs == data.blue.attrs and result.rio.crs == data.rio.crs
        blue = result.blue.values
        assert difference(blue[1] - 1000, blue[0]) <= 2 and difference(blue[0], hazy()[0]) > 200


def test_an_undeclared_offset_is_found_date_by_date():
    result = rsdehaze.dehaze(cube(clear(), clear() + 1000)).values
    assert difference(result[1] - 1000, result[0]) <= 2 and psnr(result[0], clear()) > 40


def test_a_stackstac_cube_gives_its_wavelengths_and_keeps_its_gaps():
    data = (cube(hazy(), hazy(), names="abcd") * 1e-4).assign_coords(
        center_wavelength=("band", [0.492, 0.56, 0.665, 0.833])
    )
    data[1] = np.nan
    result = rsdehaze.dehaze(data.chunk(100))
    assert result.attrs["RSDEHAZE_METHOD"] == "physnet" and result[1].isnull().all()
    assert difference(result[0].values * 1e4, rsdehaze.dehaze(hazy(), bands=NAMES)) <= 2


@pytest.mark.parametrize("method", ["dcp", "physnet"])
def test_in_a_series_clear_dates_stay_and_a_smoky_date_takes_their_level(method):
    smoky = veiled(clear(), 0.5)
    result = rsdehaze.dehaze(cube(smoky, clear()).chunk(time=1), method).values
    assert psnr(result[1], clear()) > 40 and psnr(result[0], clear()) > psnr(smoky, clear()) + 2
    alone = rsdehaze.dehaze(cube(smoky, clear()).chunk(time=1), method, neighbours=0).values
    assert np.array_equal(alone[0], rsdehaze.dehaze(smoky, method, bands=NAMES, level="sr"))


def test_estimate_haze_gives_a_usable_mask():
    values = hazy()
    values[:, 40:160, 100:220], values[:, :10] = np.random.default_rng(0).normal(7000, 30, (120, 120)), 0
    with dask.config.set(scheduler=never):
        layers = cube(values, clear()).chunk(time=1).rio.write_crs(32633).haze.estimate("dcp")
    layers = layers.compute()
    assert layers.transmission.dims == ("time", "band", "y", "x") and layers.rio.crs.to_epsg() == 32633
    assert not layers.usable[0, :10].any() and not layers.usable[0, 80:120, 140:180].any()
    assert layers.usable[0, 20:, :50].all() and layers.usable[1].all()
    assert layers.haze_amount[0].mean() > 5 * layers.haze_amount[1].mean()


def test_numpy_arrays_in_any_usual_layout(hazy_file):
    expected, source = run(hazy_file, "auto"), hazy()
    assert np.array_equal(rsdehaze.dehaze(source, bands=NAMES), expected) and np.array_equal(source, hazy())
    assert np.array_equal(rsdehaze.dehaze(source.transpose(1, 2, 0), bands=NAMES), expected.transpose(1, 2, 0))
    assert np.array_equal(rsdehaze.dehaze(da.from_array(source, 99), bands=NAMES).compute(), expected)
    assert rsdehaze.dehaze(source[0]).shape == source[0].shape
    masked = rsdehaze.dehaze(
        np.ma.masked_where(np.broadcast_to(np.arange(264) < 40, source.shape), source), bands=NAMES
    )
    assert masked.mask[..., :40].all() and np.array_equal(masked.data[..., :40], source[..., :40])


@settings(max_examples=8)
@given(st.permutations(["time", "band", "y", "x"]), st.tuples(*[st.integers(1, 3)] * 2, *[st.integers(30, 300)] * 2))
def test_any_dimension_order_and_chunking(order, chunks):
    data = cube(hazy((90, 300)), clear((90, 300)))
    result = rsdehaze.dehaze(
        data.chunk(dict(zip(data.dims, chunks, strict=True))).transpose(*order), "dcp", tile_size=128
    )
    assert difference(result.transpose(*data.dims).values, rsdehaze.dehaze(data, "dcp").values) <= 2


def test_a_halo_wider_than_the_graph_s_and_ground_the_lattice_misses_still_work():
    values = np.zeros((4, 64, 6000), "uint16")
    values[:, :, :200] = hazy((64, 200))
    options = {"bands": NAMES, "level": "sr", "param": {"window": 200}, "tile_size": 512}
    eager = rsdehaze.dehaze(values, "dcp", **options)
    assert difference(eager, values) > 50
    assert np.array_equal(rsdehaze.dehaze(da.from_array(values, 700), "dcp", **options).compute(), eager)


def test_mistakes_in_metadata_raise_at_once_and_those_in_pixels_at_compute():
    data = cube(clear(), clear()).chunk()
    with dask.config.set(scheduler=never):
        for options, cause in [
            ({"bands": "red"}, "lists 1"),
            ({"scale": [1, 2, 3]}, "does not fit"),
            ({"cog": True}, "files"),
        ]:
            with pytest.raises(OptionError, match=cause):
                rsdehaze.dehaze(data, **options)
        with pytest.raises(SourceError, match="name them y and x"):
            rsdehaze.dehaze(data.rename(x="across"))
        shifted_twice = rsdehaze.dehaze(data.assign_attrs(scale_factor=1e-4, add_offset=-0.1))
    with pytest.raises(RadiometryError, match="shifted already"):
        shifted_twice.compute()


def test_plot_shows_before_after_and_haze_from_a_reduced_copy():
    matplotlib.use("agg")
    before, after, haze = (axes.images[0].get_array() for axes in cube(hazy((200, 1700))).haze.plot().axes[:3])
    assert before.shape == after.shape == (67, 567, 3) and after.mean() < before.mean() and haze.mean() > 0.1


def test_the_survey_of_a_file_opened_by_rioxarray_reads_only_its_windows(tmp_path, monkeypatch):
    data = rioxarray.open_rasterio(
        write(tmp_path / "in.tif", np.tile(hazy((64, 250)), 24)), chunks={"band": -1, "y": -1, "x": 2000}
    )
    sizes, original = [], rioxarray._io.RasterioArrayWrapper._getitem

    def counted(self, key):
        values = original(self, key)
        sizes.append(values.size)
        return values

    monkeypatch.setattr(rioxarray._io.RasterioArrayWrapper, "_getitem", counted)
    rsdehaze.dehaze(data, "dcp").compute()
    assert data.size < sum(sizes) < 1.5 * data.size
