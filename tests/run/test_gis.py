import json
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.features import geometry_mask
from rasterio.warp import transform_geom
from rio_cogeo.cogeo import cog_validate

import rsdehaze
from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.area import find_area
from rsdehaze.io.gdal import cause
from rsdehaze.io.raster import Raster
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import BandHeader, Header
from tests.processes import COMMAND, finished
from tests.support import NAMES, TRANSFORM, clear, difference, hazy, invoke, moved, read, run, veiled, write

BOUNDS = (500_300, 4_998_500, 501_500, 4_999_600)
TRIANGLE = shapely.Polygon([(500_300, 4_998_500), (502_000, 4_998_500), (500_300, 4_999_800)])
IN_DEGREES = transform_geom("EPSG:32633", "EPSG:4326", TRIANGLE)


def test_a_cog_is_valid_with_overviews_and_the_same_pixels_and_metadata(tmp_path):
    shown = np.add(*np.ogrid[:600, :1100]) > 100
    source = write(tmp_path / "in.tif", np.tile(hazy((200, 275)), (1, 3, 4)), mask=shown, tags={"SITE": "A"})
    rsdehaze.dehaze_file(source, tmp_path / "cog.tif", "dcp", cog=True, layers=True)
    assert sorted(path.name for path in tmp_path.glob("*.tif*")) == ["cog.layers.tif", "cog.tif", "in.tif"]
    assert (
        cog_validate(tmp_path / "cog.tif", strict=True)[0] and cog_validate(tmp_path / "cog.layers.tif", strict=True)[0]
    )
    with rasterio.open(tmp_path / "cog.tif") as cog:
        assert cog.overviews(1) == [2, 4] and (cog.descriptions, cog.scales[0], cog.tags()["SITE"]) == (
            NAMES,
            1e-4,
            "A",
        )
        assert np.array_equal(cog.read(), run(source)) and np.array_equal(cog.read_masks(1) > 0, shown)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_of_a_cog_does_not_follow_the_scene(tmp_path):
    def peak_mib(side):
        source = tmp_path / f"{side}.tif"
        layout = {"tiled": True, "sparse_ok": True, "nodata": 0, "dtype": "uint16", "transform": TRANSFORM}
        with rasterio.open(source, "w", "GTiff", side, side, 4, **layout) as scene:
            scene.write(hazy(), window=((200, 400), (200, 464)))
        paths = f"{str(source)!r}, {str(tmp_path / f'cog{side}.tif')!r}"
        job = f"rsdehaze.dehaze_file({paths}, cog=True, tile_size=512, workers=2)"
        status = finished(f"import rsdehaze, sys; {job}; sys.stderr.write(open('/proc/self/status').read())").stderr
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    assert peak_mib(8192) - peak_mib(2048) < 200  # the pixels alone grow by 480 MiB


@pytest.mark.parametrize("aoi", [BOUNDS, ",".join(map(str, BOUNDS)), shapely.box(*BOUNDS), shapely.box(*BOUNDS).wkt])
def test_an_area_gives_the_pixels_of_the_full_run(hazy_file, tmp_path, aoi):
    rsdehaze.dehaze_file(hazy_file, tmp_path / "part.tif", aoi=aoi, tile_size=64)
    with rasterio.open(tmp_path / "part.tif") as part:
        assert (
            part.transform == moved(40, 30) and difference(part.read(), run(hazy_file, "auto")[:, 40:150, 30:150]) <= 2
        )


@pytest.mark.parametrize("nodata", [0, None])
@pytest.mark.parametrize("form", ["file", "text", "wkt"])
def test_a_polygon_in_degrees_is_reprojected_and_the_rest_masked(tmp_path, nodata, form):
    source = write(tmp_path / "in.tif", hazy(), nodata=nodata)
    (tmp_path / "aoi.geojson").write_text(json.dumps({"type": "Feature", "geometry": IN_DEGREES}))
    aoi = {
        "file": tmp_path / "aoi.geojson",
        "text": json.dumps(IN_DEGREES),
        "wkt": shapely.geometry.shape(IN_DEGREES).wkt,
    }[form]
    rsdehaze.dehaze_file(source, tmp_path / "part.tif", "dcp", aoi=aoi, tile_size=64, layers=True)
    with rasterio.open(tmp_path / "part.tif") as part, rasterio.open(source) as whole:
        valid, window = part.read_masks(1) > 0, whole.window(*part.bounds).round_offsets().round_lengths()
        assert valid[geometry_mask([TRIANGLE], part.shape, part.transform, invert=True)].all() and valid.mean() < 0.55
        assert np.array_equal(part.read()[:, valid], run(source)[:, *window.toslices()][:, valid])
    assert np.array_equal(np.isfinite(read(tmp_path / "part.layers.tif")[0]), valid)


def test_an_area_reads_only_its_tiles_and_the_sample(tmp_path, monkeypatch):
    source = write(tmp_path / "in.tif", np.tile(hazy((64, 200)), (1, 1, 60)), tiled=True, blockxsize=64, blockysize=64)
    windows, original = [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda self, window: windows.append(window) or original(self, window))
    ends = shapely.union(*(shapely.box(x, 4_999_500, x + 500, 5e6) for x in (500_000, 619_000)))
    rsdehaze.dehaze_file(source, tmp_path / "part.tif", "dcp", aoi=ends, tile_size=256)
    assert sum(window.area for window in windows) < 64 * 12_000 / 4


@pytest.mark.parametrize(
    ("aoi", "cause"),
    [
        ("10,10,11,11", "lies outside"),
        ("POINT (1 2)", "no polygon"),
        ("gone.geojson", "must be GeoJSON"),
        ("4,3,2,1", "left below"),
    ],
)
def test_a_bad_area_gives_one_line_and_no_output(hazy_file, tmp_path, aoi, cause):
    result = invoke("run", hazy_file, tmp_path / "out.tif", "--aoi", aoi)
    assert result.exit_code == 1 and cause in result.output and result.output.count("\n") == 1
    assert list(tmp_path.iterdir()) == [hazy_file]


numbers = st.floats() | st.floats(-200, 200) | st.floats(499_000, 503_000) | st.floats(4_997_000, 5_001_000)


@given(
    st.text(max_size=20)
    | st.lists(numbers, max_size=5)
    | st.lists(st.tuples(numbers, numbers), min_size=3, max_size=5).map(
        lambda points: "POLYGON ((" + ",".join(f"{x} {y}" for x, y in [*points, points[0]]) + "))"
    )
)
def test_any_area_lies_within_the_scene_or_is_refused(aoi):
    header = Header("x", Grid((200, 264), rasterio.CRS.from_epsg(32633), TRANSFORM), np.dtype("uint8"), (BandHeader(),))
    with suppress(OptionError, SourceError):
        top, left, bottom, right = find_area(aoi, None, header).window
        assert 0 <= top < bottom <= 200 and 0 <= left < right <= 264


def test_polygons_outline_haze_and_cloud_whatever_the_tiles(tmp_path):
    values = veiled(clear((256, 768)), np.linspace(-0.8, 0.7, 768).clip(0))
    values[:, 60:200, 80:220] = np.random.default_rng(0).normal(7000, 30, (140, 140))
    source, found = write(tmp_path / "in.tif", values), []
    for size in (64, 1024):
        rsdehaze.dehaze_file(source, tmp_path / f"{size}.tif", "dcp", polygons=True, tile_size=size)
        found.append(json.loads((tmp_path / f"{size}.haze.geojson").read_text())["features"])
    assert found[0] == found[1]

    def classes_at(row, column):
        point = shapely.geometry.shape(
            transform_geom("EPSG:32633", "EPSG:4326", shapely.Point(moved(row, column)[2:6:3]))
        )
        return [
            item["properties"]["class"] for item in found[0] if shapely.geometry.shape(item["geometry"]).contains(point)
        ]

    assert (classes_at(130, 150), classes_at(130, 730), classes_at(130, 340)) == (["unrecoverable"], ["hazy"], [])


def test_rio_dehaze_is_the_same_command(hazy_file, tmp_path):
    subprocess.run(
        [Path(sys.executable).with_name("rio"), "dehaze", hazy_file, tmp_path / "out.tif", "--method", "dcp"],
        check=True,
    )
    assert np.array_equal(read(tmp_path / "out.tif"), run(hazy_file))


@pytest.fixture
def server(tmp_path):
    """Serves one scene by byte ranges. Under /cut.tif, the connection drops in the second half of the file."""
    content = write(tmp_path / "in.tif", hazy(), tiled=True, blockxsize=64, blockysize=64).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.endswith(".tif?sig=SECRET"):
                return self.send_error(404)
            start, stop = map(int, self.headers.get("Range", f"bytes=0-{len(content)}")[6:].split("-"))
            body = content[start : stop + 1]
            self.send_response(206 if "Range" in self.headers else 200)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                cut = "cut" in self.path and start < 0.8 * len(content)
                self.wfile.write(body[: max(0, len(content) // 2 - start)] if cut else body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def fetch(url, target):
    # In a process of its own: GDAL holds the interpreter's lock for some requests, and the server runs in this one.
    return finished(COMMAND, "run", url, target, "--method", "dcp")


@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
def test_a_signed_url_works_and_its_secret_is_recorded_nowhere(server, tmp_path, prefix):
    assert fetch(f"{prefix}{server}/in.tif?sig=SECRET", tmp_path / "out.tif").returncode == 0
    assert np.array_equal(read(tmp_path / "out.tif"), run(tmp_path / "in.tif"))
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_cut_remote_read_gives_one_line_without_the_secret_and_no_output(server, tmp_path):
    result = fetch(f"{server}/cut.tif?sig=SECRET", tmp_path / "out.tif")
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "SECRET" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]


@pytest.mark.parametrize("method", ["dcp", "physnet"])
def test_overlapping_crops_dehazed_apart_agree(tmp_path, method):
    scene = hazy((384, 900))
    west, east = (run(write(tmp_path / f"{left}.tif", scene[:, :, left : left + 601]), method) for left in (0, 299))
    assert np.abs(west[:, :, 399:501].astype(float) - east[:, :, 100:202]).mean() < 50


def placed(crs, transform):
    return Header("scene", Grid((100, 100), CRS.from_user_input(crs), transform), np.dtype("uint16"), (BandHeader(),))


def test_an_area_across_the_antimeridian_is_split_or_counts_on():
    header = placed("EPSG:32660", Affine(100, 0, 829_000, 0, -100, 10_000))
    whole = shapely.box(179.98, 0.02, 180.02, 0.06)
    halves = shapely.MultiPolygon([shapely.box(179.98, 0.02, 180, 0.06), shapely.box(-180, 0.02, -179.98, 0.06)])
    window = find_area(whole, "EPSG:4326", header).window
    assert find_area(halves, "EPSG:4326", header).window == window and 44 <= window.shape[1] <= 46
    with pytest.raises(OptionError, match="antimeridian"):
        find_area(shapely.Polygon([(179.98, 0.02), (-179.98, 0.02), (179.98, 0.06)]), "EPSG:4326", header)


def test_a_grid_from_0_to_360_takes_and_gives_ordinary_longitudes(tmp_path):
    source = write(tmp_path / "in.tif", hazy(), crs="EPSG:4326", transform=Affine(1e-4, 0, 240, 0, -1e-4, 40))
    area = shapely.box(-119.995, 39.99, -119.985, 39.995).__geo_interface__
    report = rsdehaze.dehaze_file(source, tmp_path / "out.tif", "dcp", aoi=area, polygons=True)
    assert report["settings"]["window"] == {"top": 50, "left": 50, "bottom": 100, "right": 150}
    assert -120 < shapely.from_geojson((tmp_path / "out.haze.geojson").read_text()).centroid.x < -119.98


def test_polygons_need_a_crs_on_the_earth(tmp_path):
    source = write(tmp_path / "in.tif", hazy(), crs='LOCAL_CS["site",UNIT["metre",1]]')
    with pytest.raises(OptionError, match="local CRS"):
        rsdehaze.dehaze_file(source, tmp_path / "out.tif", "dcp", polygons=True)


def test_a_query_that_libtiff_or_an_option_quotes_is_left_out(hazy_file):
    assert cause(OSError("in.tif?sig=SECRET: TIFFReadDirectory failed")) == "in.tif TIFFReadDirectory failed"
    with pytest.raises(OptionError) as error:
        find_area("http://127.0.0.1/area.json?sig=SECRET", None, Raster(hazy_file).header)
    assert "SECRET" not in str(error.value)


def test_areas_at_the_edge_of_a_global_grid_and_beside_a_pole():
    world = placed("EPSG:4326", Affine(3.6, 0, -180, 0, -1.8, 90))
    assert find_area("162,0,180,18", None, world).window == (40, 95, 50, 100)
    arctic = placed("EPSG:3413", Affine(10_000, 0, -500_000, 0, -10_000, 500_000))
    sector = shapely.box(10, 86, 60, 88)
    truth = shapely.geometry.shape(transform_geom("EPSG:4326", "EPSG:3413", sector.segmentize(0.1)))
    assert find_area(sector.__geo_interface__, None, arctic).window == find_area(truth, None, arctic).window
