"""Other dates help to measure the haze, and their pixels enter a result only on request."""

import json

import dask
import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.warp import calculate_default_transform, reproject

import rsdehaze
from rsdehaze import OptionError, SourceError
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.time import acquired
from tests.support import NAMES, clear, clouded, cube, difference, hazy, invoke, moved, psnr, read, run, veiled, write

SHAPE = (256, 320)


def ground(seed=0):
    """The same ground on another day: a little noise, and another gain."""
    random = np.random.default_rng(seed)
    return (clear(SHAPE) * random.normal(1, 0.01) + random.normal(0, 8, (4, *SHAPE))).clip(1).astype("uint16")


def faint():
    return veiled(ground(), 0.12)


def middle(today, **options):
    """The result for a date between two clear ones."""
    return rsdehaze.dehaze(cube(ground(1), today, ground(2)), level="sr", **options).values[1]


@pytest.fixture
def dates(tmp_path):
    (folder := tmp_path / "dates").mkdir()
    days = {"05-01": ground(1), "05-06": clouded(faint())[0], "05-11": ground(2), "07-01": ground(3)}
    return [write(folder / f"farm_2024-{day}.tif", values) for day, values in days.items()]


@pytest.mark.parametrize("today", [faint, lambda: hazy(SHAPE)])
def test_neighbours_do_better_than_the_date_alone_and_clear_dates_stay(today):
    result = rsdehaze.dehaze(cube(ground(1), today(), ground(2)), level="sr").values
    assert psnr(result[1], ground()) > psnr(middle(today(), neighbours=0), ground()) + 2
    assert psnr(result[0], ground(1)) > 50 and psnr(result[2], ground(2)) > 50


def test_with_no_useful_neighbour_a_date_gets_what_it_gets_alone():
    alone = rsdehaze.dehaze(hazy(SHAPE), bands=NAMES, level="sr")
    overcast, empty = clouded(ground(), radius=999)[0], np.zeros_like(alone)
    assert difference(rsdehaze.dehaze(cube(overcast, hazy(SHAPE), empty), level="sr").values[1], alone) <= 2
    assert np.array_equal(middle(hazy(SHAPE), neighbours=0), alone)
    # A plain array's first axis may count unrelated chips.
    assert np.array_equal(rsdehaze.dehaze(np.stack([hazy(SHAPE), ground()]), bands=NAMES, level="sr")[0], alone)


SPECTRA = {
    "harvest": (880, 1350, 2050, 2950),
    "flood": (600, 900, 900, 350),
    "burn": (400, 500, 620, 900),
    "snow": (8000, 7900, 7800, 7000),
}


@pytest.mark.parametrize("event", SPECTRA)
@pytest.mark.parametrize("where", [np.s_[:, 80:170, 100:220], np.s_[:]], ids=["a field", "everywhere"])
def test_what_shows_on_one_date_stays(event, where):
    today, texture = ground(), ground()[2:3] / ground()[2].mean()
    texture = texture ** (0.02 if event == "flood" else 0.3)
    today[where] = (np.array(SPECTRA[event])[:, None, None] * texture)[where]
    event_size = np.abs(today[where].astype(float) - ground()[where]).mean()
    assert np.abs(middle(today)[where].astype(float) - today[where]).mean() < 0.05 * event_size
    if event != "snow":
        assert np.abs(middle(veiled(today, 0.25))[where].astype(float) - today[where]).mean() < 0.35 * event_size


@pytest.mark.parametrize("fill", [False, True])
@settings(max_examples=3)
@given(st.sampled_from([64, 128, 200]), st.tuples(st.integers(1, 3), st.integers(50, 400)))
def test_tile_size_and_chunks_change_nothing(fill, tile_size, chunks):
    wide = [np.concatenate([one[:, :128]] * 3, 2) for one in (ground(1), clouded(faint())[0], ground(2))]
    data = cube(*wide)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
        lazy = rsdehaze.dehaze(data.chunk(time=chunks[0], x=chunks[1]), fill=fill, tile_size=tile_size)
    assert difference(lazy[1].values, rsdehaze.dehaze(data, fill=fill).values[1]) <= 2


def test_files_arrays_batches_and_cubes_agree_and_the_report_names_the_dates(dates, tmp_path):
    guides = [dates[0], *dates[2:]]
    report = rsdehaze.dehaze_file(dates[1], tmp_path / "out.tif", guide=guides, neighbours=2)
    expected = read(tmp_path / "out.tif")
    assert [one["time"][:10] for one in report["settings"]["other_dates"]] == ["2024-05-01", "2024-05-11"]
    assert "2024-05-01, 2024-05-11" in report.summary()
    assert invoke("batch", dates[0].parent, "--out-dir", tmp_path / "b", "--series", "--neighbours", 2).exit_code == 0
    assert difference(read(tmp_path / "b" / dates[1].name), expected) <= 2
    series = rsdehaze.open_series(dates[::-1])
    assert series.dims == ("time", "band", "y", "x") and series.rio.crs.to_epsg() == 32633
    assert difference(rsdehaze.dehaze(series, neighbours=2)[1].values * 1e4, expected) <= 2
    undated = rsdehaze.dehaze(rsdehaze.open_scene(dates[1]), guide=[rsdehaze.open_scene(dates[0]), dates[2]])
    assert psnr(undated.values, expected) > 50


def test_a_batch_that_keeps_its_guides_in_blocks_gives_the_pixels_of_a_run(tmp_path, monkeypatch):
    monkeypatch.setattr("rsdehaze.series.guides.default_tile_size", lambda *_, **__: 256)
    today, guide = (np.tile(values[:, :100], 3)[..., :-3] for values in (clouded(faint())[0], ground(1)))
    guide[..., :480] = 0  # the first block is empty
    sources = [write(tmp_path / f"2024050{day}.tif", values) for day, values in ((1, today), (6, guide))]
    expected = run(sources[0], "auto", guide=sources[1], level="sr")
    assert difference(expected, run(sources[0], "auto", level="sr")) > 50
    for folder, aoi in (("whole", None), ("area", (500_000, 4_999_000, 509_000, 5_000_000))):
        rsdehaze.batch(sources, tmp_path / folder, series=True, level="sr", tile_size=384, aoi=aoi)
        assert difference(read(tmp_path / folder / sources[0].name)[..., :900], expected[..., :900]) <= 2


def test_a_guide_may_have_another_grid_offset_and_sensor_and_lie_a_pixel_off(tmp_path):
    source, plain = write(tmp_path / "in.tif", faint()), write(tmp_path / "plain.tif", ground(1))
    with rasterio.open(plain) as dataset:
        transform, width, height = calculate_default_transform(dataset.crs, "EPSG:32632", *SHAPE[::-1], *dataset.bounds)
        warped = np.zeros((4, height, width), "uint16")
        reproject(
            rasterio.band(dataset, [1, 2, 3, 4]), warped, dst_transform=transform, dst_crs="EPSG:32632", dst_nodata=0
        )
    landsat = ((ground(1) * 1e-4 + 0.2) / 2.75e-5).astype("uint16")
    guides = [
        write(tmp_path / "a.tif", warped, crs="EPSG:32632", transform=transform, nodata=0),
        write(tmp_path / "b.tif", ground(1)[::-1] + 1000, NAMES[::-1], offset=-0.1, transform=moved(1, 1)),
        write(
            tmp_path / "c.tif", landsat, ["SR_B2", "SR_B3", "SR_B4", "SR_B5"], 2.75e-5, -0.2, {"SENSOR": "landsat-8"}
        ),
    ]
    alone = psnr(run(source, "auto", level="sr"), ground())
    for guide in guides:
        assert psnr(run(source, "auto", guide=guide), ground()) > alone + 1.5


def test_a_guide_at_the_other_level_is_left_out_and_named(tmp_path):
    source = write(tmp_path / "in.tif", hazy(), tags={"RSDEHAZE_LEVEL": "toa"})
    report = rsdehaze.dehaze_file(source, tmp_path / "out.tif", guide=write(tmp_path / "sr.tif", clear()))
    assert "sr.tif is not used as a guide" in report.summary()
    assert np.array_equal(read(tmp_path / "out.tif"), run(source, "auto"))


def test_fill_replaces_cloud_and_shadow_with_no_edge_marks_them_and_beats_interpolation(tmp_path):
    truth = (ground() * 1.12).astype("uint16")
    today, hidden = clouded(truth)
    data = cube(ground(1), today, ground(2))
    assert np.array_equal(middle(today)[:, hidden], today[:, hidden])
    result, layers = middle(today, fill=True), rsdehaze.estimate_haze(data, level="sr", fill=True).isel(time=1)
    between = (ground(1) / 2 + ground(2) / 2)[:, hidden]
    assert psnr(result[:, hidden], truth[:, hidden]) > psnr(between, truth[:, hidden]) + 2
    assert (layers["class"].values[hidden] == 4).all() and not layers.usable.values[hidden].any()
    assert np.array_equal(result[:, layers["class"] == 0], today[:, layers["class"] == 0])
    error = (result[0].astype(float) - truth[0])[120:136].mean(0)
    assert np.abs(np.diff(error)).max() < 60


def test_a_filled_file_says_so(dates, tmp_path):
    result = invoke(
        "run", dates[1], tmp_path / "out.tif", "--guide", dates[0], "--guide", dates[2], "--fill", "--polygons"
    )
    haze = rsdehaze.Report.load(tmp_path / "out.report.json")["haze"]
    assert "% filled" in result.output and haze["filled_fraction"] > 0.1 and haze["opaque_cloud_fraction"] == 0
    features = json.loads((tmp_path / "out.haze.geojson").read_text())["features"]
    assert "filled" in {feature["properties"]["class"] for feature in features}


def test_what_needs_other_dates_is_refused_without_them(hazy_file, tmp_path):
    for work in (
        lambda: rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", fill=True),
        lambda: rsdehaze.batch(hazy_file, tmp_path / "out", fill=True),
        lambda: rsdehaze.dehaze(hazy(), bands=NAMES, fill=True),
        lambda: rsdehaze.dehaze(cube(hazy(), clear()), "dcp", neighbours=2),
    ):
        with pytest.raises(OptionError, match="other dates"):
            work()


def test_a_new_date_remakes_the_outputs_that_it_would_guide_and_no_others(dates, tmp_path):
    def statuses(sources, folder="out"):
        return [one.status for one in rsdehaze.batch(sources, tmp_path / folder, series=True, neighbours=1)]

    assert statuses(dates[1::2]) == ["done", "done"]
    assert statuses([dates[0], *dates[1::2]]) == ["done", "done", "skipped"]
    statuses(dates[:2], "at once")
    assert np.array_equal(*(read(tmp_path / folder / dates[1].name) for folder in ("out", "at once")))
    # Without the date that guided it, an output could only get worse.
    assert statuses(dates[1::2]) == ["skipped", "skipped"]
    (tmp_path / "out" / dates[3].name).write_text("edited")
    assert statuses(dates) == ["skipped", "skipped", "done", "failed"]
    assert (tmp_path / "out" / dates[3].name).read_text() == "edited"


def test_a_date_that_was_replaced_remakes_the_outputs_that_it_guided(dates, tmp_path):
    def statuses():
        return [one.status for one in rsdehaze.batch(dates, tmp_path / "out", series=True, neighbours=1)]

    statuses()
    dates[0].with_name(f"{dates[0].name}.aux.xml").write_text("<PAMDataset/>")
    assert statuses() == ["skipped"] * 4
    write(dates[0], ground(4))
    (tmp_path / "out" / dates[0].name).unlink()
    assert statuses() == ["done", "done", "skipped", "skipped"]
    assert statuses() == ["skipped"] * 4


def test_a_scene_without_a_date_is_named_and_the_others_go_on(dates, tmp_path):
    write(dates[0].with_name("undated.tif"), ground())
    outcomes = rsdehaze.batch(dates[0].parent, tmp_path / "out", series=True)
    assert [one.status for one in outcomes] == ["done"] * 4 + ["failed"] and "date of" in outcomes[-1].message
    with pytest.raises(SourceError, match=r"date of .*undated.tif"):
        rsdehaze.open_series(dates[0].parent)


@pytest.mark.parametrize(
    ("name", "tags", "time"),
    [
        ("S2B_MSIL2A_20240830T100559_N0511_R022_T33UUP_20240901T134009.SAFE", {}, "2024-08-30T10:05:59"),
        ("LC08_L2SP_192026_20240830_20240905_02_T1.tar", {}, "2024-08-30T00:00:00"),
        ("HLS.S30.T33UUP.2024243T100559.v2.0.tif", {}, "2024-08-30T00:00:00"),
        ("LT52240631988227CUB02", {}, "1988-08-14T00:00:00"),
        ("2024_08_30/stack.tif", {}, "2024-08-30T00:00:00"),
        ("copy_2025-01-01.tif", {"DATE_ACQUIRED": "2024-08-30"}, "2024-08-30T00:00:00"),
        ("field_20241399_x4096.tif", {"TIFFTAG_DATETIME": "2025:01:01 10:00:00"}, None),
    ],
)
def test_dates_come_from_tags_and_then_names(name, tags, time):
    found = acquired(Header.of_bands(name, [BandHeader()]).tagged(tags))
    assert (found and found.isoformat()) == time


def test_open_series_brings_dates_to_one_grid_scale_and_set_of_bands(tmp_path):
    write(tmp_path / "20240501.tif", ground())
    write(
        tmp_path / "20240506.tif",
        (ground() + 1000)[[3, 0, 2], 10:],
        ["B08", "B02", "B04"],
        offset=-0.1,
        transform=moved(10, 0),
    )
    series = rsdehaze.open_series(tmp_path)
    assert list(series.band) == ["B02", "B04", "B08"] and series[1, :, :10].isnull().all()
    assert np.allclose(series[1, :, 10:], series[0, :, 10:], atol=1e-6)
    assert np.allclose(series[0], ground()[[0, 2, 3]] * 1e-4, atol=1e-6)


def test_a_dataset_uses_its_dates_too():
    data = cube(ground(1), faint(), ground(2))
    result = rsdehaze.dehaze(data.to_dataset("band").chunk(time=1), level="sr")
    assert isinstance(result, xr.Dataset) and difference(result.B02.values[1], middle(faint())[0]) <= 2


def test_advice_names_the_dates_that_it_is_for():
    with pytest.warns(UserWarning, match="^2024-05-06: .*offset"):
        rsdehaze.dehaze(cube(ground(), ground() + 1000), level="sr")
