"""One scene gives one result, however it is stored."""

import json
import math
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.ndimage import binary_dilation

import rsdehaze
from rsdehaze.errors import RadiometryError, SourceError
from tests.products import band_folder, landsat, one_band, planetscope, sentinel2, zipped
from tests.support import NAMES, TRANSFORM, WAVELENGTHS, clear, difference, hazy, picture, read, write

SHAPE = (120, 144)
CLEAR, HAZY = clear(SHAPE), hazy(SHAPE)
COLOURS = ["blue", "green", "red", "nir"]
NANOMETRES = [round(um * 1000) for um in WAVELENGTHS]
RED_FIRST = [2, 1, 0, 3]
UNNAMED = {"names": None, "scale": None}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """The pixels of a run with default settings."""

    def dehazed(source, **options):
        target = tmp_path_factory.mktemp("run") / "out.tif"
        rsdehaze.dehaze_file(source, target, **options)
        return read(target).astype("float64")

    return dehazed


@pytest.fixture(scope="module")
def plain(result, tmp_path_factory):
    dehazed = result(write(tmp_path_factory.mktemp("plain") / "plain.tif", HAZY))
    assert rms(dehazed, HAZY) > 100
    return dehazed


@pytest.fixture
def file(tmp_path):
    return tmp_path / "scene.tif"


def rms(first, second):
    return np.sqrt(np.mean((first.astype("float64") - second) ** 2))


def column(source, key, **options):
    return [band[key] for band in rsdehaze.info(source, **options)["bands"]]


# Odd pixels


def odd_pixels(kind, size, rng):
    """At most 2% of the scene."""
    odd = np.zeros(SHAPE, bool)
    row, left = rng.integers(0, 100, 2)
    if kind == "specks":
        odd.flat[rng.choice(odd.size, size * 4)] = True
    elif kind == "square":
        odd[row : row + size, left : left + size] = True
    else:
        odd[{"row": np.s_[row], "column": np.s_[:, left], "edge": np.s_[:, :2]}[kind]] = True
    return odd


@settings(max_examples=30)
@given(
    kind=st.sampled_from(["specks", "square", "row", "column", "edge"]),
    size=st.integers(1, 16),
    value=st.sampled_from([-3e38, -9999, -5, -0.2, -0.1, -0.03, 0, 1e-4, 0.005, 1, 3, 6.5535, 1e4, 1e20, math.inf])
    | st.floats(width=32),
    bands=st.sampled_from([[0, 1, 2, 3], [0], [2], [3]]),
    seed=st.integers(0, 99),
)
def test_a_few_outlying_pixels_change_nothing_elsewhere(plain, kind, size, value, bands, seed):
    odd = odd_pixels(kind, size, np.random.default_rng(seed))
    values = (HAZY / 1e4).astype("float32")
    for band in bands:
        low, high = np.percentile(values[band], [3, 97])
        assume(not 0.6 * low < value < 1.6 * high)  # that would be ground like any other
        values[band, odd] = value
    dehazed = rsdehaze.dehaze(values, bands=NAMES) * np.float64(1e4)
    elsewhere = ~binary_dilation(odd, iterations=3)
    assert rms(dehazed[:, elsewhere], plain[:, elsewhere]) < 0.1 * rms(plain, HAZY)


@pytest.mark.parametrize("fill", ["fringe", -1000, 1, 20000])
def test_a_collar_does_not_darken_a_clear_scene(file, result, fill):
    ground = CLEAR + np.array([700, 450, 250, 100], "uint16")[:, None, None]  # under a clear sky
    expected = result(write(file.with_name("plain.tif"), ground), level="toa")
    collar = np.full((4, SHAPE[0], 24), 0 if fill == "fringe" else fill, "int16")
    if fill == "fringe":
        collar[:, :, -1] = ground[:, :, 0] * np.linspace(0, 1, SHAPE[0])
    write(file, np.concatenate([collar, ground.astype("int16")], 2), nodata=0 if fill == "fringe" else None)
    dehazed = result(file, level="toa")
    assert rms(dehazed[:, :, 24:], expected) < 30 and (dehazed[:, :, :23] == collar[:, :, :23]).all()


def test_jpeg_noise_in_a_black_collar_decides_nothing(file, result):
    values = picture(HAZY)
    collar = np.zeros((3, SHAPE[0], 48), "uint8")
    quiet = result(write(file, np.concatenate([collar, values], 2), **UNNAMED))
    collar[:, :, -8:] = np.random.default_rng(0).integers(0, 9, (3, SHAPE[0], 8))
    noisy = result(write(file, np.concatenate([collar, values], 2), **UNNAMED))
    assert rms(noisy[:, :, 48:], quiet[:, :, 48:]) < 1 < 5 < rms(quiet[:, :, 48:], values)


# Unknown bands


@pytest.mark.parametrize("names", [["probability"], ["Thermal IR", "height"], ["trad", "urad", "emis"], ["HH", "HV"]])
def test_layers_that_are_not_light_pass_through(file, result, plain, names):
    layers = np.random.default_rng(0).integers(1, 30000, (len(names), *SHAPE), "uint16")
    dehazed = result(write(file, np.concatenate([HAZY, layers]), [*NAMES, *names]))
    assert difference(dehazed[:4], plain) <= 1 and (dehazed[4:] == layers).all()


def test_bands_that_are_all_nodata_are_left_out(file):
    centres = np.linspace(0.45, 0.88, 20)
    values = hazy((64, 64), wavelengths=tuple(centres))
    names, kept = np.array([f"{um * 1000:.0f} nm" for um in centres]), np.arange(20) % 3 != 2
    values[~kept] = 0
    reports, targets = [], [file.with_name("all.tif"), file.with_name("kept.tif")]
    for target, bands in zip(targets, (slice(None), kept), strict=True):
        reports.append(rsdehaze.dehaze_file(write(file, values[bands], names[bands].tolist(), nodata=0), target))
    assert rms(read(targets[0])[kept], read(targets[1])) < 10 and not read(targets[0])[~kept].any()
    for key, expected in reports[1]["haze"].items():
        assert (reports[0]["haze"][key] is None) == (expected is None)


def test_a_fourth_band_that_varies_is_not_alpha(file, result):
    values = (CLEAR[RED_FIRST] / 24).clip(1, 254).astype("uint8")
    assert column(write(file, values, **UNNAMED), "role") == ["spectral"] * 4
    dehazed = result(file)

    def ndvi(bands):
        return np.mean((bands[3] - bands[0]) / (bands[3] + bands[0]))

    assert ndvi(dehazed) == pytest.approx(ndvi(values.astype(float)), abs=0.03)
    values[3] = np.where(np.arange(SHAPE[1]) < 30, 0, 255)
    assert column(write(file, values, **UNNAMED), "role")[3] == "alpha"


# Metadata that is there


@pytest.mark.parametrize(
    "names",
    [
        ["SR_blue", "SR_green", "SR_red", "SR_nir"],
        ["BLUE", "GREEN", "RED", "BROADNIR"],
        [f"Nadir_Reflectance_{name}" for name in COLOURS],
        [f"rhos_{nm}" for nm in NANOMETRES],
    ],
)
def test_prefixed_names_give_wavelengths(file, names):
    assert column(write(file, CLEAR, names), "wavelength_um") == pytest.approx(WAVELENGTHS, abs=0.01)


def envi(path, values, extra=""):
    values.astype("<i2").tofile(path)
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {SHAPE[1]}\nlines = {SHAPE[0]}\nbands = {len(values)}\ndata type = 2\n"
        f"interleave = bsq\nbyte order = 0\n{extra}"
    )
    return path


def test_envi_scale_factor(tmp_path, result, plain):
    extra = f"wavelength = {{{str(NANOMETRES)[1:-1]}}}\nreflectance scale factor = 20000\n"
    assert difference(result(envi(tmp_path / "scene.dat", HAZY * 2, extra)) / 2, plain) <= 1


def variables(rows=None):
    bands = {
        f"layer_{letter}": (("y", "x"), (band / 1e4).astype("float32"), {"wavelength": float(nm)})
        for letter, nm, band in zip("dcba", NANOMETRES, HAZY, strict=True)
    }
    return xr.Dataset(bands, {} if rows is None else {"y": rows, "x": 500_005 + 10.0 * np.arange(SHAPE[1])})


def test_wavelength_attributes_of_a_dataset(plain):
    assert difference(rsdehaze.dehaze(variables()).to_dataarray().values * 1e4, plain) <= 1


@pytest.mark.parametrize("form", ["north first", "south first", "no coordinates", "zarr"])
def test_a_variable_for_each_band_comes_out_the_right_way_up(tmp_path, plain, form):
    data = variables(None if form == "no coordinates" else 4_999_995 - 10.0 * np.arange(SHAPE[0]))
    if form == "zarr":
        pytest.importorskip("zarr")
        data.to_zarr(source := tmp_path / "scene.zarr", zarr_format=2)
    else:
        data = data.isel(y=slice(None, None, -1 if form == "south first" else 1))
        data.to_netcdf(source := tmp_path / "scene.nc", engine="scipy")
    rsdehaze.dehaze_file(source, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as dehazed:
        assert difference(dehazed.read() * 1e4, plain) <= 1
        assert form == "no coordinates" or dehazed.transform == TRANSFORM


def test_the_copernicus_browser_scales_to_65535(tmp_path, result, plain):
    files = [f"2024-08-30-00_00_2024-08-30-23_59_Sentinel-2_L2A_{name}_(Raw).tiff" for name in NAMES]
    band_folder(tmp_path, files, values=(HAZY * 6.5535).round().astype("uint16"))
    assert column(tmp_path, "scale") == [1 / 65535] * 4
    assert difference(result(tmp_path) / 6.5535, result(write(tmp_path / "plain.tif", HAZY), level="sr")) <= 1


def test_snap_products_give_their_spectral_bands(tmp_path):
    (data := tmp_path / "subset.data").mkdir()
    (tmp_path / "subset.dim").write_text("<Dimap_Document/>")
    for name, band in zip(["B2", "B3", "B4", "B8", "view_zenith_B2", "sun_azimuth"], [*CLEAR, *CLEAR], strict=False):
        envi(data / f"{name}.img", band[None])
    for source in (data, tmp_path / "subset.dim"):
        assert column(source, "wavelength_um") == list(WAVELENGTHS)


@pytest.mark.parametrize(("prefix", "first"), [("MCD43A4.A2017006.h21v11_", 0.645), ("", None)])
def test_modis_bands_do_not_get_sentinel_2_wavelengths(tmp_path, prefix, first):
    files = [f"{prefix}B0{number}.TIF" for number in range(1, 8)]
    assert column(band_folder(tmp_path / "bands", files, values=[*CLEAR, *CLEAR]), "wavelength_um")[0] == first


def test_a_vrt_takes_names_from_its_sources(file, result, plain):
    write(file, HAZY)
    bands = "".join(
        f'<VRTRasterBand dataType="UInt16" band="{band}"><Scale>0.0001</Scale><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">scene.tif</SourceFilename><SourceBand>{source + 1}</SourceBand>'
        "</SimpleSource></VRTRasterBand>"
        for band, source in enumerate(RED_FIRST, 1)
    )
    vrt = file.with_suffix(".vrt")
    vrt.write_text(f'<VRTDataset rasterXSize="{SHAPE[1]}" rasterYSize="{SHAPE[0]}">{bands}</VRTDataset>')
    assert column(vrt, "name") == ["B04", "B03", "B02", "B08"]
    assert difference(result(vrt)[RED_FIRST], plain) <= 1


@pytest.mark.parametrize("name", ["composite.tif", "20240830_3B_bandmath.tif"])
def test_files_of_planets_tools_are_blue_first(tmp_path, name):
    source = write(tmp_path / name, HAZY, **UNNAMED, colours=["red", "green", "blue", "undefined"])
    assert column(source, "name") == COLOURS


def test_dove_classic_has_its_own_wavelengths(tmp_path):
    source, xml = planetscope(tmp_path), next(tmp_path.glob("*.xml"))
    xml.write_text(xml.read_text().replace("</ps:Earth", "<ps:shortName>PS2</ps:shortName></ps:Earth"))
    assert column(source, "wavelength_um") == [0.485, 0.545, 0.63, 0.82]


@pytest.mark.parametrize("number", [5, 9])
def test_landsats_keep_their_own_names(tmp_path, number):
    files = [f"L{'T' if number == 5 else 'C'}0{number}_L1TP_192026_B{band}.TIF" for band in (2, 3, 4)]
    assert rsdehaze.info(band_folder(tmp_path / "bands", files))["sensor"] == f"landsat-{number}"


def test_landsat_collection_1_is_read(tmp_path):
    folder = landsat(tmp_path, 1, bands={"B2": HAZY[0], "B3": HAZY[1]})
    expected, path = column(folder, "scale"), next(folder.glob("*MTL.txt"))
    text = path.read_text().replace("PRODUCT_CONTENTS", "PRODUCT_METADATA").replace("LEVEL1_", "")
    path.write_text(text.replace("PROCESSING_LEVEL", "DATA_TYPE").replace("LANDSAT_8", "LANDSAT_9"))
    found = rsdehaze.info(folder)
    assert (found["level"], found["sensor"], column(folder, "scale")) == ("toa", "landsat-9", expected)


def test_a_safe_zip_with_a_second_folder_and_no_sun_angles(tmp_path):
    safe = sentinel2(tmp_path, bands=dict(zip(NAMES, HAZY, strict=True)))
    tile = next(safe.rglob("MTD_TL.xml"))
    tile.write_text(tile.read_text().replace("160.5", "NaN"))
    with zipfile.ZipFile(archive := zipped(safe), "a") as opened:
        opened.writestr("checksums/md5.txt", "")
    found = rsdehaze.info(archive)
    assert (found["level"], found["sun_elevation_deg"], column(archive, "offset")) == ("toa", None, [-0.1] * 4)


@pytest.mark.parametrize("level", ["L1C", "L2A"])
def test_gdal_reads_a_safe_as_we_do(tmp_path, level):
    safe = sentinel2(tmp_path, level, size=60)
    with rasterio.open(safe / f"MTD_MSI{level}.xml") as product, rasterio.open(product.subdatasets[0]) as finest:
        assert (product.driver, finest.transform) == ("SENTINEL2", TRANSFORM)
        names = [description.partition(",")[0] for description in finest.descriptions[:4]]
        assert (rsdehaze.open_scene(safe, select=names).values == finest.read()[:4]).all()


def test_aws_product_metadata_beside_the_bands(tmp_path):
    band_folder(tmp_path, values=HAZY + 1000)
    for baseline, offset in (("0301", 0), ("0511", -0.1)):
        (tmp_path / "product_metadata.xml").write_text(
            "<Product><SPACECRAFT_NAME>Sentinel-2B</SPACECRAFT_NAME>"
            "<PRODUCT_START_TIME>2024-08-30T10:05:59Z</PRODUCT_START_TIME>"
            f"<PRODUCT_URI>S2B_MSIL1C_20240830T100559_N{baseline}_R022.SAFE</PRODUCT_URI></Product>"
        )
        found = rsdehaze.info(tmp_path)
        assert (found["level"], found["time"]) == ("toa", "2024-08-30T10:05:59")
        assert column(tmp_path, "offset") == [offset] * 4


# STAC items


def stac_item(folder, values, files=NAMES, version="1.0.0", **properties):
    band_folder(folder, [f"{file}.tif" for file in files], values=values)
    assets = {}
    for name, file, um in reversed(list(zip(COLOURS, files, WAVELENGTHS, strict=True))):
        fields = {
            "eo:bands": [{"name": name, "common_name": name, "center_wavelength": um}],
            "raster:bands": [{"scale": 1e-4, "offset": -0.1, "nodata": 0}],
        }
        if version == "1.1.0":
            band = {"name": name, "eo:center_wavelength": um, "nodata": 0}
            fields = {"bands": [band], "raster:scale": 1e-4, "raster:offset": -0.1}
        assets[name] = {"href": f"./{file}.tif", **fields}
    item = {"type": "Feature", "stac_version": version, "id": "S2B_33UUP_0_L2A", "geometry": None, "links": []}
    properties = {"datetime": "2024-08-30T10:05:59Z", "platform": "sentinel-2b", **properties}
    (folder / "item.json").write_text(json.dumps({**item, "properties": properties, "assets": assets}))
    return folder / "item.json"


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0"])
def test_a_stac_item_gives_scale_offset_wavelengths_and_date(tmp_path, result, version):
    item = stac_item(tmp_path, HAZY + 1000, "wxyz", version)
    for source in (item, tmp_path):
        found = rsdehaze.info(source)
        assert (found["level"], found["time"], found["nodata"]) == ("sr", "2024-08-30T10:05:59", 0)
        assert [(b["name"], b["wavelength_um"], b["scale"], b["offset"]) for b in found["bands"]] == [
            (name, um, 1e-4, -0.1) for name, um in zip(COLOURS, WAVELENGTHS, strict=True)
        ]
    assert difference(result(item) - 1000, result(write(tmp_path / "plain.tif", HAZY), level="sr")) <= 1


def test_an_item_s_bands_can_be_selected_by_their_sensor_s_numbers(tmp_path):
    item = stac_item(tmp_path, HAZY + 1000, "wxyz")
    assert column(item, "name", select="B08,B2,red") == ["nir", "blue", "red"]
    with pytest.raises(rsdehaze.OptionError, match="no band 'B8A'"):
        rsdehaze.info(item, select="B02,B8A")


def test_an_item_in_a_folder_leaves_the_bands_their_names(tmp_path):
    stac_item(tmp_path, HAZY + 1000)
    one_band(tmp_path / "AOT.tif", HAZY[0])
    assert rsdehaze.open_scene(tmp_path).band.values.tolist() == list(NAMES)
    assert column(tmp_path, "offset", select="B02,red") == [-0.1] * 2
    assert rsdehaze.info(tmp_path, select="B02,AOT")["side_files"] == {".qa.tif": ["AOT"]}


def test_an_offset_that_the_catalogue_has_applied_is_not_subtracted_again(tmp_path):
    assert column(stac_item(tmp_path, HAZY, **{"earthsearch:boa_offset_applied": True}), "offset") == [0] * 4


@pytest.mark.parametrize("text", ["{", "[]", '{"type": "FeatureCollection"}'])
def test_json_that_is_no_item_is_refused(tmp_path, text):
    (tmp_path / "item.json").write_text(text)
    with pytest.raises(SourceError, match="as a STAC item"):
        rsdehaze.info(tmp_path / "item.json")


SERVER = """
import http.server, pathlib, re

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = pathlib.Path(self.path[1:])
        if not path.is_file():
            return self.send_error(404)
        whole, asked = path.read_bytes(), re.findall("[0-9]+", self.headers.get("Range", ""))
        start, stop = map(int, asked or (0, len(whole)))
        body, cut = whole[start : stop + 1], path.with_suffix(".cut")
        self.send_response(206 if asked else 200)
        self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(whole)}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if start and cut.exists():
            cut.unlink()
            body = body[:100]
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def url(tmp_path, monkeypatch):
    """Serves `tmp_path`. While there is a file NAME.cut, the next response from within NAME.tif stops short."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", SERVER], cwd=tmp_path, **pipes) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


def test_a_stac_item_by_url(tmp_path, url, result):
    item = stac_item(tmp_path, HAZY + 1000)
    assert (result(f"{url}/item.json") == result(item)).all()


# Very high resolution

# On 4 January the sun is 0.98328 AU away; here it stands 30 degrees high.
PER_RADIANCE = math.pi * 0.98328**2 / 0.5


@pytest.mark.parametrize(("processing", "level"), [("BASIC", "toa"), ("REFLECTANCE", "sr")])
def test_dimap(tmp_path, processing, level):
    ids, name = ["B2", "B1", "B0", "B3"], "PHR1A_MS_202401041030000_ORT_1"
    (folder := tmp_path / "IMG_PHR1A_MS_001").mkdir()
    image = write(folder / f"IMG_{name}_R1C1.TIF", HAZY[RED_FIRST], **UNNAMED)
    channels = zip(("RED", "GREEN", "BLUE", "ALPHA"), ids, strict=True)
    order = "".join(f"<{colour}_CHANNEL>{band}</{colour}_CHANNEL>" for colour, band in channels)
    terms = "".join(
        f"<Band_Radiance><BAND_ID>{band}</BAND_ID><GAIN>{30 + int(band[1])}</GAIN><BIAS>0</BIAS></Band_Radiance>"
        f"<Band_Reflectance><BAND_ID>{band}</BAND_ID><GAIN>10000</GAIN><BIAS>0</BIAS></Band_Reflectance>"
        f"<Band_Solar_Irradiance><BAND_ID>{band}</BAND_ID><VALUE>1900</VALUE></Band_Solar_Irradiance>"
        for band in sorted(ids)
    )
    (folder / f"DIM_{name}.XML").write_text(f"""<Dimap_Document>
<Metadata_Identification><METADATA_FORMAT version="2.0">DIMAP</METADATA_FORMAT></Metadata_Identification>
<Processing_Information><RADIOMETRIC_PROCESSING>{processing}</RADIOMETRIC_PROCESSING></Processing_Information>
<Raster_Data>
  <Data_Access><DATA_FILE_FORMAT>image/tiff</DATA_FILE_FORMAT>
    <Data_Files><Data_File tile_R="1" tile_C="1"><DATA_FILE_PATH href="{image.name}"/></Data_File></Data_Files>
  </Data_Access>
  <Raster_Dimensions><NROWS>{SHAPE[0]}</NROWS><NCOLS>{SHAPE[1]}</NCOLS><NBANDS>4</NBANDS></Raster_Dimensions>
  <Raster_Display><Band_Display_Order>{order}</Band_Display_Order></Raster_Display>
</Raster_Data>
<Radiometric_Data>{terms}</Radiometric_Data>
<Geometric_Data><Located_Geometric_Values><LOCATION_TYPE>Center</LOCATION_TYPE>
  <SUN_AZIMUTH>160</SUN_AZIMUTH><SUN_ELEVATION>30</SUN_ELEVATION>
</Located_Geometric_Values></Geometric_Data>
<Dataset_Sources><IMAGING_DATE>2024-01-04</IMAGING_DATE></Dataset_Sources></Dimap_Document>""")
    scales = [PER_RADIANCE / 1900 / gain for gain in (32, 31, 30, 33)] if level == "toa" else [1e-4] * 4
    rsdehaze.dehaze_file(image, tmp_path / "out.tif")
    for source in (image, folder / f"DIM_{name}.XML", folder, tmp_path, tmp_path / "out.tif"):
        assert column(source, "name") == ["red", "green", "blue", "nir"] and rsdehaze.info(source)["level"] == level
        assert column(source, "scale") == pytest.approx(scales)


@pytest.mark.parametrize(("enhancement", "level"), [("Off", "toa"), ("ACOMP", "sr"), ("DRA", "dn")])
def test_worldview_imd(file, enhancement, level):
    write(file, HAZY, **UNNAMED)
    bands = "".join(
        f"BEGIN_GROUP = BAND_{band}\n\tabsCalFactor = 1.5e-03;\n\teffectiveBandwidth = 5.0e-02;\n"
        f"END_GROUP = BAND_{band}\n"
        for band in "BGRN"
    )
    file.with_suffix(".IMD").write_text(
        f'version = "28.3";\nradiometricEnhancement = "{enhancement}";\n{bands}BEGIN_GROUP = IMAGE_1\n'
        '\tsatId = "WV02";\n\tfirstLineTime = 2024-01-04T10:30:00.000000Z;\n\tmeanSunAz = 160.0;\n'
        "\tmeanSunEl = 30.0;\nEND_GROUP = IMAGE_1\nEND;\n"
    )
    rsdehaze.dehaze_file(file, target := file.with_name("out.tif"))
    scales = [0.03 * PER_RADIANCE / sun for sun in (2007.27, 1829.62, 1538.85, 1053.21)]
    for source in (file, target):
        assert column(source, "name") == COLOURS and rsdehaze.info(source)["level"] == level
        assert level == "dn" or column(source, "scale") == pytest.approx(scales if level == "toa" else [1e-4] * 4)


# Pictures


def photograph(path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = 6, "A drone"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N", ExifTags.GPS.GPSLatitude: (45.0, 8.0, 30.0)}
    Image.fromarray(picture(HAZY).transpose(1, 2, 0)).save(path, exif=exif, quality=95)
    return path


def assert_keeps_exif(path, kind):
    with Image.open(path) as image:
        exif = image.getexif()
        assert (image.format, image.size[::-1]) == (kind, SHAPE)
        assert (exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make]) == (6, "A drone")
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] == (45, 8, 30)


@pytest.mark.parametrize("source", ["in.jpg", "in.png"])
@pytest.mark.parametrize(("target", "kind", "loss"), [("out.jpg", "JPEG", 4), ("out.png", "PNG", 0)])
def test_a_picture_is_written_as_one_with_its_exif(tmp_path, result, source, target, kind, loss):
    rsdehaze.dehaze_file(photograph(tmp_path / source), tmp_path / target)
    assert_keeps_exif(tmp_path / target, kind)
    assert rms(read(tmp_path / target), result(tmp_path / source)) <= loss


def test_batch_can_keep_the_format_of_pictures(tmp_path):
    rsdehaze.batch([photograph(tmp_path / "a.JPG"), photograph(tmp_path / "b.png")], tmp_path / "out", keep_format=True)
    assert_keeps_exif(tmp_path / "out" / "a.JPG", "JPEG")
    assert_keeps_exif(tmp_path / "out" / "b.png", "PNG")


def test_a_png_of_16_bits_is_a_picture(tmp_path, result):
    png = {"driver": "PNG", "crs": None, "transform": None, **UNNAMED}
    deep = result(write(tmp_path / "deep.png", picture(HAZY).astype("uint16") * 257, **png))
    assert difference(deep / 257, result(write(tmp_path / "plain.png", picture(HAZY), **png))) <= 1


# Claims against the pixels


@pytest.mark.parametrize("colours", [None, ["red", "green", "blue", "undefined"]])
def test_a_preset_does_not_ruin_a_red_first_file(file, result, colours):
    write(file, CLEAR[RED_FIRST], names=None, colours=colours)
    assert column(file, "wavelength_um", sensor="sentinel-2") == [WAVELENGTHS[band] for band in RED_FIRST]
    assert rms(result(file, sensor="sentinel-2"), CLEAR[RED_FIRST]) < 30
    assert column(write(file, CLEAR, names=None), "wavelength_um", sensor="sentinel-2") == list(WAVELENGTHS)


@pytest.mark.parametrize("scale", [None, 1e-4])
def test_an_undeclared_offset_is_not_removed_as_haze(file, result, scale):
    stored = CLEAR + 1000
    stored[0] = 1000 + 0.7 * CLEAR[0] + 0.25 * CLEAR[2]  # real land has more contrast in the blue than this model
    assert rms(result(write(file, stored, scale=scale)), stored) < 30
    assert "offset=0" in " ".join(rsdehaze.info(file)["advice"])


def test_an_offset_that_is_applied_already_is_named(file):
    with pytest.raises(RadiometryError, match="offset=0"):
        rsdehaze.info(write(file, CLEAR, offset=-0.1))


def test_an_assumed_offset_is_not_stored_as_a_fact(tmp_path):
    source = band_folder(tmp_path / "bands", values=HAZY + 700)
    assert column(source, "offset") == [-0.1] * 4
    rsdehaze.dehaze_file(source, tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as dehazed:
        assert dehazed.offsets == (0,) * 4 and "RSDEHAZE_LEVEL" not in dehazed.tags()


# Damage


def test_a_zip_member_that_fails_its_checksum_is_named(tmp_path, result):
    with zipfile.ZipFile(archive := tmp_path / "bands.zip", "w") as opened:
        for band in band_folder(tmp_path / "bands").iterdir():
            opened.write(band, band.name)
        middle = opened.getinfo("B03.tif").header_offset + 9000
    content = bytearray(archive.read_bytes())
    content[middle] ^= 0xFF
    archive.write_bytes(content)
    with pytest.raises(SourceError, match=r"B03\.tif: it is damaged"):
        result(archive)


def test_an_envi_file_that_is_cut_short_is_named(tmp_path, result):
    source = envi(tmp_path / "scene.dat", HAZY)
    source.write_bytes(source.read_bytes()[: HAZY.nbytes * 6 // 10])
    with pytest.raises(SourceError, match="cut short"):
        result(source)


def test_a_response_that_is_cut_short_is_fetched_again(file, url, result, plain):
    write(file, HAZY)
    file.with_suffix(".cut").touch()
    assert (result(f"{url}/scene.tif") == plain).all() and not file.with_suffix(".cut").exists()
