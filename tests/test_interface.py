"""The public functions say what they take, refuse the rest, and leave the process as they found it."""

import inspect
import logging
import pydoc
import threading
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import rasterio.env
import shapely
import torch
import xarray as xr

import rsdehaze
import rsdehaze.xarray
from rsdehaze import OptionError
from rsdehaze.errors import for_caller
from rsdehaze.io.raster import Raster
from rsdehaze.methods.match import Match
from tests.products import one_band
from tests.support import NAMES, clear, difference, hazy, invoke, read, run, veiled, write

FUNCTIONS = [name for name in rsdehaze.__all__ if inspect.isfunction(getattr(rsdehaze, name)) and name != "parameter"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_keyword_is_typed_and_documented_and_no_other_is_taken(name):
    function = getattr(rsdehaze, name)
    signature = inspect.signature(function)
    for parameter in signature.parameters.values():
        assert parameter.kind != parameter.VAR_KEYWORD and parameter.annotation is not parameter.empty
        assert f"{parameter.name}: " in function.__doc__
    assert ("Returns:" in function.__doc__) == (signature.return_annotation is not None)
    with pytest.raises(OptionError, match="no option 'nonsense'"):
        function(nonsense=1)


@pytest.mark.parametrize("name", ["dehaze", "estimate", "plot"])
def test_the_accessor_s_methods_have_signatures_and_help(name):
    method = getattr(xr.DataArray(clear()).haze, name)
    assert next(iter(inspect.signature(method).parameters)) == "method" and "method: " in pydoc.render_doc(method)


def test_options_that_do_not_apply_or_are_not_switches_are_refused(hazy_file, tmp_path):
    (target := tmp_path / "out.tif").write_text("precious")
    with pytest.raises(OptionError, match="no option 'method'"):
        rsdehaze.info(hazy_file, method="nonsense")
    with pytest.raises(OptionError, match="True or False") as caught:
        rsdehaze.dehaze_file(hazy_file, target, overwrite="false")
    with pytest.raises(OptionError, match="without aoi="):
        rsdehaze.dehaze_file(hazy_file, target, aoi_crs=4326)
    assert target.read_text() == "precious" and caught.value.__cause__


def test_messages_spell_options_as_the_caller_does(tmp_path):
    source = write(tmp_path / "a--offset 1.tif", clear(), offset=-0.1)
    with pytest.raises(rsdehaze.RadiometryError, match=r"a--offset 1.tif .* pass offset=0$"):
        rsdehaze.info(source)
    assert invoke("info", source).output.endswith("pass --offset 0\n")
    assert for_caller("pass --bands or --sensor, or --method dcp.") == 'pass bands= or sensor=, or method="dcp".'


def test_a_run_logs_its_steps(hazy_file, caplog):
    with caplog.at_level(logging.INFO, "rsdehaze"):
        run(hazy_file)
    assert "level sr" in caplog.text and "fitting dcp" in caplog.text


def test_an_array_result_records_its_own_run_and_no_earlier_one(hazy_file, tmp_path):
    report = rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif")
    assert rsdehaze.dehaze(rsdehaze.open_scene(hazy_file)).attrs["RSDEHAZE_WEIGHTS"] == report["settings"]["weights"]
    again = rsdehaze.dehaze(rsdehaze.open_scene(tmp_path / "out.tif"), "dcp")
    assert again.attrs["RSDEHAZE_METHOD"] == "dcp" and "RSDEHAZE_WEIGHTS" not in again.attrs


def test_a_batch_tells_modules_apart_by_their_weights(hazy_file, tmp_path):
    first, second = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 1)
    statuses = [rsdehaze.batch(hazy_file, tmp_path / "out", model=one)[0].status for one in (first, first, second)]
    assert statuses == ["done", "skipped", "failed"]


def test_a_result_depends_on_what_an_array_holds_and_not_on_how_it_was_made(hazy_file, tmp_path):
    keep = np.ones((200, 264), "uint8")
    keep[:, :150] = 0
    masked = rsdehaze.open_scene(hazy_file, mask=one_band(tmp_path / "keep.tif", keep))
    assert np.array_equal(rsdehaze.dehaze(masked), run(hazy_file, "auto", mask=tmp_path / "keep.tif"))
    for data in (masked.drop_vars("valid"), masked.drop_vars("valid").compute()):
        assert np.array_equal(rsdehaze.dehaze(data), run(hazy_file, "auto"))


def test_open_scene_crops_to_an_area_as_a_run_does(hazy_file, tmp_path):
    triangle = shapely.Polygon([(500_300, 4_999_800), (501_500, 4_999_800), (500_300, 4_998_900)])
    rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", aoi=triangle, strength=0, tile_size=64)
    cropped, written = (
        rsdehaze.open_scene(hazy_file, aoi=triangle, tile_size=64),
        rsdehaze.open_scene(tmp_path / "out.tif"),
    )
    assert cropped.shape == (4, 90, 120) and cropped.rio.transform() == written.rio.transform()
    assert np.array_equal(cropped, read(tmp_path / "out.tif")) and np.array_equal(cropped.valid, written.valid)


def test_gdal_s_cache_is_left_as_it_was(hazy_file):
    before = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", 123_000_000)
    rsdehaze.info(hazy_file)
    run(hazy_file)
    after = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", before)
    assert after == 123_000_000


def test_a_model_s_bands_are_named_as_in_select(hazy_file):
    model = torch.nn.Conv2d(2, 2, 1)
    results = [run(hazy_file, "model", model=model, param={"bands": names}) for names in ("B4,b2", "B04,B02")]
    assert np.array_equal(*results) and difference(results[0], hazy()) > 0


def test_the_same_lazy_call_has_the_same_name_and_another_has_another(hazy_file):
    def name(**options):
        return rsdehaze.dehaze(rsdehaze.open_scene(hazy_file).chunk(x=100), **options).data.name

    first = name()
    assert first == name() and len({first, name(strength=0.5), name(method="dcp"), name(level="toa")}) == 4
    write(hazy_file, clear())
    assert name() != first


def test_the_survey_keeps_to_the_number_of_workers(tmp_path, monkeypatch):
    source, threads, original = write(tmp_path / "in.tif", np.tile(hazy((64, 250)), 24)), set(), Raster.read

    def noted(self, window):
        if window.shape[1] == 256:
            threads.add(threading.get_ident())
            threading.Event().wait(0.02)
        return original(self, window)

    monkeypatch.setattr(Raster, "read", noted)
    run(source, workers=1)
    assert len(threads) == 1


def test_each_date_is_fitted_once_and_its_guide_is_opened_once(tmp_path, monkeypatch):
    guide, fits, opened = write(tmp_path / "guide.tif", clear()), [], []
    prepare, open_raster = Match.prepare, Raster.__init__
    monkeypatch.setattr(Match, "prepare", lambda self, survey: fits.append(1) or prepare(self, survey))
    monkeypatch.setattr(Raster, "__init__", lambda *arguments: opened.append(1) or open_raster(*arguments))
    cube = xr.DataArray(np.stack([veiled(clear(), 0.5)] * 4), {"band": list(NAMES)}, ("time", "band", "y", "x"))
    result = rsdehaze.dehaze(cube.chunk(time=1), "match", guide=guide).values
    assert (len(fits), len(opened)) == (4, 1)
    assert np.array_equal(result, rsdehaze.dehaze(cube, "match", guide=rsdehaze.open_scene(guide)))


def test_a_lazy_array_does_not_wait_in_memory_for_its_survey():
    ground = hazy((256, 256))
    cube = da.map_blocks(lambda: ground[None].copy(), chunks=((1,) * 80, 4, 256, 256), dtype=ground.dtype)
    total = rsdehaze.dehaze(cube, "dos", bands=NAMES, level="sr").sum()
    rsdehaze.dehaze(ground, "dos", bands=NAMES)  # so that imports are not counted
    tracemalloc.start()
    total.compute(scheduler="synchronous")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes / 3
