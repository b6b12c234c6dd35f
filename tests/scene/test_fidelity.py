"""Everything but the haze survives, and storage stays sensible."""

from collections import Counter

import numpy as np
import pytest
import rasterio
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC

import rsdehaze
from rsdehaze.io.geotiff import Layout
from rsdehaze.io.raster import Raster
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import BandHeader, Header
from tests.support import TRANSFORM, hazy, picture, read, run, write

PLAIN = {"names": None, "scale": None}


def output_of(source, **options):
    rsdehaze.dehaze_file(source, source.with_name("out.tif"), "dcp", **options)
    return rasterio.open(source.with_name("out.tif"))


def test_metadata_survives_but_stale_statistics_do_not(tmp_path):
    source = write(
        tmp_path / "in.tif", hazy() + 1000, offset=-0.1, nodata=0, tags={"SITE": "Ísafjörður", "AREA_OR_POINT": "Point"}
    )
    with rasterio.open(source, "r+") as dataset:
        dataset.units = ["1"] * 4
        dataset.update_tags(ns="IMAGERY", CLOUDCOVER="3")
        dataset.update_tags(2, GAIN="high", STATISTICS_MEAN="5")
    with rasterio.open(source) as old, output_of(source) as new:
        for name in ("transform", "crs", "nodata", "scales", "offsets", "units", "descriptions", "colorinterp"):
            assert getattr(new, name) == getattr(old, name)
        assert old.tags().items() < new.tags().items()
        assert new.tags(ns="IMAGERY") == {"CLOUDCOVER": "3"} and new.tags(2) == {"GAIN": "high"}
        assert new.tags()["RSDEHAZE_VERSION"] == rsdehaze.__version__ and "window" in new.tags()["RSDEHAZE_PARAMETERS"]


@pytest.mark.parametrize("method", ["physnet", "dcp", "dos"])
def test_the_lowest_float64_as_nodata_survives(tmp_path, method):
    """It is the default of ArcGIS and R, and lies beyond float32."""
    results = []
    for nodata in (np.finfo("float64").min, -9999):
        values = hazy().astype("float64")
        values[:, :20] = nodata
        result = run(write(tmp_path / f"{nodata:g}.tif", values, nodata=nodata), method)
        assert (result[:, :20] == nodata).all()
        results.append(result[:, 20:])
    assert np.array_equal(*results)


def test_ground_control_points_survive(tmp_path):
    points = [
        GroundControlPoint(row, column, 10 + column / 1e3, 50 - row / 1e3) for row in (0, 200) for column in (0, 264)
    ]
    with output_of(write(tmp_path / "in.tif", hazy(), transform=None, crs="EPSG:4326", gcps=points)) as new:
        assert [(p.row, p.col, p.x, p.y) for p in new.gcps[0]] == [(p.row, p.col, p.x, p.y) for p in points]
        assert new.gcps[1].to_epsg() == 4326


def test_rational_polynomials_survive(tmp_path):
    terms = [1.0] + [0.25] * 19
    source = write(
        tmp_path / "in.tif",
        hazy(),
        transform=None,
        crs=None,
        rpcs=RPC(1, 2, 3, 4, terms, terms, 5, 6, 7, 8, terms, terms, 9, 10),
    )
    with rasterio.open(source) as old, output_of(source) as new:
        assert new.rpcs == old.rpcs


def test_a_world_file_is_carried_over(tmp_path):
    source = write(tmp_path / "in.png", picture(hazy()), driver="PNG", transform=None, crs=None, **PLAIN)
    (tmp_path / "in.pgw").write_text("10\n0\n0\n-10\n500005\n4999995\n")
    with output_of(source) as new:
        assert new.transform == TRANSFORM


def test_the_fourth_8_bit_band_does_not_become_alpha(tmp_path):
    source = write(tmp_path / "in.tif", (hazy() // 30).astype("uint8"), photometric="minisblack", **PLAIN)
    with output_of(source) as new:
        assert "alpha" not in [colour.name for colour in new.colorinterp]


def test_masks_and_alpha_survive_and_hide_what_lies_under_them(tmp_path):
    shown = np.add(*np.ogrid[:200, :264]) > 100
    values = np.where(shown, picture(hazy()), 7)
    with output_of(write(tmp_path / "masked.tif", values, mask=shown, **PLAIN), tile_size=64) as new:
        assert np.array_equal(new.read_masks(1) > 0, shown)
        masked = new.read()
    alpha = np.concatenate([np.where(shown, values, 200), [shown * 255]]).astype("uint8")
    result = run(write(tmp_path / "alpha.tif", alpha, **PLAIN))
    assert np.array_equal(result[3], alpha[3]) and np.array_equal(result[:3, shown], masked[:, shown])


@pytest.mark.parametrize(
    ("stored", "co", "written"),
    [
        (None, {}, None),
        ("lzw", {}, "LZW"),
        ("zstd", {}, "ZSTD"),
        ("jpeg", {}, "DEFLATE"),
        ("webp", {}, "DEFLATE"),
        ("lzw", {"COMPRESS": "NONE"}, None),
        (None, {"compress": "jpeg"}, "JPEG"),
    ],
)
def test_compression_is_kept_if_lossless(tmp_path, stored, co, written):
    with output_of(write(tmp_path / "in.tif", picture(hazy()), compress=stored, **PLAIN), co=co) as new:
        assert (new.compression and new.compression.value) == written and new.profile["tiled"]


@pytest.mark.parametrize(
    ("co", "block"), [({"TILED": "NO", "BLOCKYSIZE": 4}, (4, 264)), ({"BLOCKXSIZE": 48}, (48, 48))]
)
def test_creation_options_change_the_layout_and_no_pixel(hazy_file, co, block):
    with output_of(hazy_file, co=co, tile_size=64) as new:
        assert new.block_shapes[0] == block and new.descriptions[0] == "B02"
        assert np.array_equal(new.read(), run(hazy_file, tile_size=64))


def test_compressed_output_that_may_pass_4_gib_is_bigtiff(tmp_path):
    header = Header(
        "x", Grid((30_000, 30_000)), np.dtype("uint16"), (BandHeader(),) * 4, storage={"COMPRESSION": "DEFLATE"}
    )
    options = Layout.choose(header, 2048, {"sparse_ok": True}, 1).options
    rasterio.open(tmp_path / "big.tif", "w", "GTiff", 30_000, 30_000, 4, dtype="uint16", **options).close()
    assert (tmp_path / "big.tif").read_bytes()[2] == 43


def test_several_workers_write_no_larger_a_file_than_one(tmp_path):
    source = write(tmp_path / "in.tif", hazy((700, 700)), compress="deflate")
    for workers in (1, 4):
        rsdehaze.dehaze_file(source, tmp_path / f"{workers}.tif", "dcp", tile_size=128, workers=workers)
    with rasterio.open(tmp_path / "4.tif") as new:
        blocks = sum(new.block_size(1, *index) for index, _ in new.block_windows(1))
    assert (tmp_path / "4.tif").stat().st_size <= min((tmp_path / "1.tif").stat().st_size, blocks + 8192)


@pytest.mark.parametrize("rows", [1, 2100])
def test_strips_are_decoded_a_bounded_number_of_times(tmp_path, monkeypatch, rows):
    source = write(tmp_path / "in.tif", np.tile(hazy((100, 100)), (1, 21, 16)), compress="deflate", blockysize=rows)
    decoded, original = Counter(), Raster._read_values
    monkeypatch.setattr(Raster, "_read_values", lambda self, window: decoded.update([window]) or original(self, window))
    rsdehaze.dehaze_file(source, tmp_path / "out.tif", "dcp", tile_size=256, workers=3)
    assert max(decoded.values()) <= 4 and all(window.shape[1] == 1600 for window in decoded)


def test_overviews_are_rebuilt_from_the_new_pixels(hazy_file):
    with rasterio.open(hazy_file, "r+") as dataset:
        dataset.build_overviews([2, 4])
    with output_of(hazy_file) as new:
        assert new.overviews(1) == [2, 4]
        assert new.read(1, out_shape=(50, 66)).mean() == pytest.approx(new.read(1).mean(), abs=1)


def test_wide_types_keep_every_digit_where_nothing_changes(tmp_path):
    values = hazy() * 1e-4 + 1e-11
    assert np.array_equal(run(write(tmp_path / "in.tif", values, scale=None), strength=0), values)


def test_a_valid_pixel_never_becomes_nodata(tmp_path):
    source = hazy() | 1
    common = int(np.median(run(write(tmp_path / "in.tif", source))[0])) & ~1
    assert common not in run(write(tmp_path / "declared.tif", source, nodata=common))


def test_awkward_paths_work(tmp_path):
    folder = tmp_path / "São Tomé [2024] #1 100%!"
    folder.mkdir()
    rsdehaze.dehaze_file(write(folder / "a b (1).tif", hazy()), folder / "été [x].v2.tif", "dcp")
    assert read(folder / "été [x].v2.tif").shape == hazy().shape and (folder / "été [x].v2.report.json").exists()
