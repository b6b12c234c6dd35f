import pickle
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rsdehaze
from rsdehaze.errors import RsdehazeError, SourceError, TargetError
from rsdehaze.io.opening import open_file
from rsdehaze.io.products.band_files import band_in_name
from rsdehaze.io.products.product import parse_mtl, parse_xml
from rsdehaze.io.raster import Raster
from rsdehaze.options import ReadOptions
from tests import products
from tests.products import band_folder, landsat, one_band, planetscope, sentinel2, tarred, zipped
from tests.support import NAMES, clear, difference, hazy, invoke, moved, read, run, tiles, write
from tiling.grid import Window


def opened(source, **options):
    return open_file(source, ReadOptions(**options))


def everything(scene):
    return scene.read(Window.whole(scene.header.shape))


def column(found, key):
    return [band[key] for band in found["bands"]]


def refused(source, cause, *flags):
    target = source.parent / "never.tif"
    result = invoke("run", source, target, *flags)
    assert result.exit_code == 1 and len(result.output.splitlines()) == 1 and not target.exists()
    assert cause in result.output


@pytest.fixture(scope="module")
def level_2a(tmp_path_factory):
    classes = np.full((60, 60), 4, "uint8")
    classes[0, :5] = [0, 1, 8, 9, 10]
    return sentinel2(tmp_path_factory.mktemp("safe"), "L2A", scl=classes)


@pytest.fixture
def safe(level_2a, tmp_path):
    return shutil.copytree(level_2a, tmp_path / level_2a.name)


@pytest.mark.parametrize(("baseline", "offset"), [("02.09", 0), ("05.11", -0.1)])
def test_level_1c_takes_its_radiometry_from_the_metadata(tmp_path, baseline, offset):
    found = rsdehaze.info(sentinel2(tmp_path, baseline=baseline, size=66))
    assert column(found, "name") == list(products.S2_METRES)
    assert set(column(found, "scale")) == {1e-4} and set(column(found, "offset")) == {offset}
    assert (found["level"], found["level_from"], found["sun_elevation_deg"]) == ("toa", "MTD_MSIL1C.xml", 52.5)


def test_folder_zip_and_metadata_file_are_one_scene(safe):
    with opened(safe) as scene:
        expected = everything(scene).values
        assert expected.shape == (12, 120, 120)
        assert (expected[4, ::2, ::2] == read(next(safe.rglob("*B05_20m.jp2")))[0]).all()
        assert (expected[4, ::2, ::2] == expected[4, 1::2, 1::2]).all()
    for source in (safe.parent, safe / "MTD_MSIL2A.xml", next(safe.rglob("IMG_DATA")), zipped(safe)):
        with opened(source) as scene, pickle.loads(pickle.dumps(scene)) as copy:
            assert (everything(copy).values == expected).all()


def test_classes_go_to_a_side_file_and_only_fill_and_saturation_exclude(level_2a):
    with opened(level_2a, select="red,B2") as scene:
        qa = scene.sidecars[".qa.tif"]
        assert [band.name for band in scene.bands.bands] == ["B04", "B02"]
        assert (qa.header.dtype, qa.header.shape, qa.header.bands[0].scale) == ("uint8", (120, 120), 1)
        assert qa.read(Window(1, 0, 2, 6))[0].ravel().tolist() == [0, 0, 1, 1, 8, 8]
        pixels = everything(scene)
        assert np.argwhere(~pixels.valid[0]).tolist() == [[row, col] for row in (0, 1) for col in range(4)]
        assert pixels.mask is None


def test_a_coarser_resolution_uses_the_products_own_files(level_2a):
    with opened(level_2a, resolution=20, select="B02,B08") as scene:
        blue, nir = everything(scene).values
        assert scene.header.grid.transform == products.grid(20)
    assert (blue == read(next(level_2a.rglob("*B02_20m.jp2")))[0]).all()
    assert difference(nir, read(next(level_2a.rglob("*B08_10m.jp2"))).reshape(60, 2, 60, 2).mean((1, 3))) <= 0.5


def test_every_form_of_a_scene_gives_the_same_reflectance(tmp_path):
    values = hazy((120, 120))
    expected = run(write(tmp_path / "stack.tif", values), level="sr")
    assert difference(expected, values) > 100
    assert (run(band_folder(tmp_path / "bands", values=values), level="sr", offset=0) == expected).all()
    assert (
        difference(run(sentinel2(tmp_path, "L2A", bands=dict(zip(NAMES, values, strict=True)))) - 1000, expected) <= 1
    )
    folder = landsat(tmp_path, bands=dict(zip(["B2", "B3", "B4", "B5"], values, strict=True)), metres=10)
    scaled = run(folder, select="blue,green,red,nir", bands="492,560,665,833")
    assert difference(scaled * 0.275 - 2000, expected) <= 2


@pytest.mark.parametrize("build", [sentinel2, landsat, lambda folder: landsat(folder, 1), planetscope])
def test_the_output_describes_itself(tmp_path, build):
    source = build(tmp_path)
    rsdehaze.dehaze_file(source, tmp_path / "out.tif", "dcp")
    assert not list(tmp_path.glob("*.IMD"))
    before, after = rsdehaze.info(source), rsdehaze.info(tmp_path / "out.tif")
    for key in ("name", "role", "wavelength_um", "scale", "offset"):
        assert column(after, key) == pytest.approx(column(before, key))
    assert all(after[key] == before[key] for key in ("level", "sensor", "nodata", "sun_elevation_deg"))


@pytest.mark.parametrize(("stored", "scale"), [(clear((64, 64)), 1e-4), (hazy((64, 64)) + 1000, 1)])
def test_what_was_found_is_in_the_output_header_unless_it_was_assumed(tmp_path, stored, scale):
    with opened(band_folder(tmp_path, values=stored)) as scene:
        band = scene.survey()[0].output_header().bands[0]
    assert (band.scale, band.offset, band.tags["IMAGERY"]) == (scale, 0, {"CENTRAL_WAVELENGTH_UM": "0.492"})


def test_a_pass_decodes_each_jpeg_2000_block_once(tmp_path, monkeypatch):
    source = sentinel2(tmp_path, bands={"B02": np.full((1284, 1284), 900, "uint16")}, block=256)
    decoded, original = Counter(), Raster._read_values
    monkeypatch.setattr(Raster, "_read_values", lambda self, place: decoded.update([place]) or original(self, place))
    with opened(source) as scene:
        scene.survey()
        for tile in tiles((1284, 1284), 256, halo=64):
            scene.read(tile.padded)
    assert len(decoded) == 36 and set(decoded.values()) == {1}


def test_no_file_of_a_product_can_be_overwritten(tmp_path):
    folder = landsat(tmp_path)
    with pytest.raises(TargetError, match="is an input"):
        rsdehaze.dehaze_file(folder, next(folder.glob("*SR_B7.TIF")), select="B2,B3", overwrite=True)


def test_a_missing_band_is_named_unless_it_is_not_needed(safe):
    next(safe.rglob("*B03_10m.jp2")).unlink()
    refused(safe, "missing the file of band B03")
    assert column(rsdehaze.info(safe, select="B02,B04"), "name") == ["B02", "B04"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</n1:General_Info>", "", "mismatched tag"),
        (">10000<", ">0<", "BOA_QUANTIFICATION_VALUE cannot be '0'"),
        ("BOA_ADD_OFFSET", "OTHER", "no BOA_ADD_OFFSET for B01"),
        (">-1000<", ">nan<", "cannot be 'nan'"),
        ("?>", '?><!DOCTYPE a [<!ENTITY b "c">]>', "DTDForbidden"),
        ("?>", "?>" + " " * 2**23, "larger than"),
    ],
    ids=range(6),
)
def test_broken_sentinel_2_metadata_is_named(safe, old, new, cause):
    path = safe / "MTD_MSIL2A.xml"
    path.write_text(path.read_text().replace(old, new))
    refused(safe, cause)


def test_damaged_downloads_are_named(safe):
    for archive in (zipped(safe), tarred(landsat(safe.parent))):
        archive.write_bytes(archive.read_bytes()[:9000])
        refused(archive, "damaged or incomplete")
    (safe / "MTD_MSIL2A.xml").unlink()
    refused(safe, "lacks its metadata")


def test_landsat_level_2_values_win_in_every_form(tmp_path):
    folder = landsat(tmp_path)
    for source in (folder, tarred(folder), next(folder.glob("*MTL.txt"))):
        found = rsdehaze.info(source)
        assert found["level"] == "sr" and column(found, "name")[6:] == ["SR_B7", "ST_B10"]
        assert column(found, "scale") == [2.75e-5] * 7 + [0.00341802] and column(found, "offset")[6:] == [-0.2, 149]
        assert found["side_files"] == {".qa.tif": ["SR_QA_AEROSOL", "QA_PIXEL", "QA_RADSAT"]}
        assert "ST_TRAD" in found["advice"][-1]
    with opened(folder, select="B2,ST_TRAD") as scene:
        thermal = scene.sidecars[".thermal.tif"].header
    assert (thermal.dtype, thermal.nodata, thermal.bands[0].scale) == ("int16", -9999, 0.001)


def test_landsat_level_1_is_corrected_for_the_sun_and_keeps_its_30_m_grid(tmp_path):
    folder = landsat(tmp_path, 1, bands={"B2": hazy((64, 64))[0]})
    with opened(folder) as scene:
        blue = scene.header.bands[0]
        assert difference(everything(scene).values[0] * blue.scale + blue.offset, hazy((64, 64))[0] / 1e4) < 2e-5
        assert [band.role for band in scene.bands.bands] == ["spectral", "thermal"]
    assert rsdehaze.info(folder, select="B2,B8")["pixel_size_m"] == 15


def test_flags_exclude_the_same_pixels_beside_a_scene_inside_it_or_as_a_mask(tmp_path):
    pixel, saturation = np.full((64, 64), 21824, "uint16"), np.zeros((64, 64), "uint16")
    pixel[0, :2], saturation[1, :2] = (1, 22280), (0b10, 0b1_0000_0000)
    folder = landsat(tmp_path, size=64, qa_pixel=pixel, qa_radsat=saturation)
    cube = np.stack([hazy((64, 64))[0], pixel, saturation]).astype("float32")
    cube[1, 0, 0] = np.nan
    stack = write(tmp_path / "stack.tif", cube, names=["blue", "qa_pixel", "qa_radsat"])
    for source, options in [(folder, {}), (stack, {}), (stack, {"select": "blue"})]:
        with opened(source, **options) as scene:
            assert np.argwhere(~everything(scene).valid[0]).tolist() == [[0, 0], [1, 0]]
    plain = write(tmp_path / "plain.tif", hazy((64, 64)), transform=products.grid(30))
    with opened(plain, mask=next(folder.glob("*QA_PIXEL.TIF"))) as scene:
        assert np.argwhere(~everything(scene).valid[0]).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("END_GROUP = LANDSAT_METADATA_FILE", "", "cut short"),
        ("REFLECTANCE_MULT_BAND_3 = 2.75e-05", "", "no REFLECTANCE_MULT_BAND_3"),
        ("PRODUCT_CONTENTS", "PRODUCT_METADATA", "has no PRODUCT_CONTENTS"),
        ("T1_SR_B3.TIF", "T1/../../SR_B3.TIF", "missing the file of band SR_B3"),
    ],
)
def test_broken_landsat_metadata_is_named(tmp_path, old, new, cause):
    path = next(landsat(tmp_path).glob("*MTL.txt"))
    path.write_text(path.read_text().replace(old, new))
    refused(path, cause)


def test_planetscope_radiance_takes_its_coefficients_and_flags(tmp_path):
    flags = np.zeros((96, 96), "uint8")
    flags[0, :3] = 1, 2, 4
    image = planetscope(tmp_path / "order", udm1=flags)
    for source in (image, image.parent, zipped(image.parent)):
        with opened(source) as scene:
            assert tuple(band.scale for band in scene.header.bands) == products.PLANET_COEFFICIENTS
            assert np.argwhere(~everything(scene).valid[0]).tolist() == [[0, 0], [0, 2]]
    next(image.parent.glob("*.xml")).unlink()
    found = rsdehaze.info(image)
    assert found["level"] == "dn" and "XML" in found["advice"][-1]
    found = rsdehaze.info(planetscope(tmp_path / "other", surface=True))
    assert found["level"] == "sr" and set(column(found, "scale")) == {1e-4}


@pytest.mark.parametrize(
    ("pattern", "bands", "wavelengths"),
    [
        ("T33UUP_20240830T100559_{}_10m.tif", "B02 B08 B8A B11", [0.492, 0.833, 0.865, 1.614]),
        ("{}.tif", "B2 B8 B8A B12", [0.492, 0.833, 0.865, 2.202]),
        ("LC09_L2SP_192026_20240830_20240905_02_T1_{}.TIF", "SR_B2 SR_B3 SR_B4 SR_B5", [0.482, 0.561, 0.655, 0.865]),
        ("LE07_L1TP_192026_20010830_20200905_02_T1_{}.TIF", "B2 B3 B4 B5", [0.56, 0.66, 0.835, 1.65]),
        ("HLS.L30.T33UUP.2024243T100559.v2.0.{}.tif", "B02 B03 B04 B05", [0.482, 0.561, 0.655, 0.865]),
        ("red river {}.tiff", "blue Red red-edge nir08", [0.49, 0.665, 0.72, 0.865]),
        ("snow_{}_(Raw).tif", "B02_blue B03_green B04_red B08_nir", [0.492, 0.56, 0.665, 0.833]),
        ("é[1]_{}.tif", "490nm 560nm 842nm 1610nm", [0.49, 0.56, 0.842, 1.61]),
        ("{}.tif", "band1 band2 band9 band10", [None] * 4),
    ],
)
def test_band_files_are_stacked_in_order(tmp_path, pattern, bands, wavelengths):
    folder = band_folder(tmp_path / "in", [pattern.format(band) for band in bands.split()], 64)
    (folder / f"._{pattern.format('B01')}").write_bytes(b"left by macOS")
    with opened(folder) as scene:
        assert (everything(scene).values == hazy((64, 64))).all()
        assert [band.wavelength_um for band in scene.bands.bands] == wavelengths


@pytest.mark.parametrize(
    ("file", "stored", "cause"),
    [
        ("other_B11.tif", {}, "more than one scene"),
        ("B2.tif", {}, "twice"),
        ("nri.tif", {}, "cannot tell which band"),
        ("B11.tif", {"transform": moved(0, 1)}, "grids do not match"),
        ("B11.tif", {"metres": 20}, "grids do not match"),
        ("B11.tif", {"crs": "EPSG:32634"}, "EPSG:32634"),
        ("B11.tif", {"nodata": 65535}, "stored differently"),
    ],
)
def test_a_doubtful_folder_is_refused(tmp_path, file, stored, cause):
    folder = band_folder(tmp_path / "in", size=64, nodata=0)
    one_band(folder / file, hazy((64, 64))[0], **stored)
    refused(folder, cause)


def test_other_files_in_a_band_folder_are_mentioned_and_a_broken_band_is_not_skipped(tmp_path):
    folder = band_folder(tmp_path / "in", size=64)
    one_band(folder / "SCL.tif", np.full((32, 32), 4, "uint8"), 20)
    write(folder / "preview.tif", hazy((64, 64)))
    found = rsdehaze.info(folder)
    assert "preview.tif" in found["advice"][-1] and found["level"] == "sr" and len(found["bands"]) == 4
    (folder / "B03.tif").write_text("Access denied")
    refused(folder, "B03.tif")


@given(
    st.binary(max_size=60)
    | st.lists(
        st.sampled_from(
            [b"GROUP = A\n", b"END_GROUP\n", b"K = 1\n", b"<a>", b"</a>", b"&x;", b'<?xml version="1.0" encoding="x"?>']
        )
    ).map(b"".join)
)
def test_any_metadata_parses_or_is_refused(content):
    for parse, kind in ((parse_mtl, dict), (parse_xml, object)):
        try:
            assert isinstance(parse(content, "file"), kind)
        except RsdehazeError as error:
            assert isinstance(error, SourceError) and str(error).startswith("file is not valid metadata")


@given(st.from_regex(r"[A-Za-z0-9 .-]{0,12}", fullmatch=True), st.sampled_from(list(products.S2_METRES)))
def test_a_band_is_found_after_any_prefix(prefix, band):
    assert band_in_name(f"{prefix}_x_{band}").band == band


def test_quality_bands_are_written_beside_the_output_in_their_own_type(level_2a, tmp_path):
    rsdehaze.dehaze_file(level_2a, tmp_path / "out.tif", "dcp", select="B02,B04", report=False)
    classes = read(tmp_path / "out.qa.tif")
    assert classes.dtype == "uint8" and (classes[:, ::2, ::2] == read(next(level_2a.rglob("*SCL_20m.jp2")))).all()


def test_bands_names_the_files_of_a_folder_before_they_are_selected(tmp_path):
    folder = band_folder(tmp_path, [f"band{number}.tif" for number in range(1, 5)], 64)
    with opened(folder, bands="blue,green,red,nir", select="nir,red") as scene:
        assert [band.description for band in scene.header.bands] == ["nir", "red"]
        assert (everything(scene).values == hazy((64, 64))[[3, 2]]).all()


def test_parts_of_a_sentinel_2_product_keep_its_metadata(tmp_path):
    product = sentinel2(tmp_path, "L2A")
    finest, flat = next(product.rglob("R10m")), tmp_path / "flat"
    shutil.copytree(finest, flat)
    shutil.copy(product / "MTD_MSIL2A.xml", flat)
    for band in list(flat.glob("*.jp2")):
        band.with_name(band.name.replace("20240830", "20230830")).write_text("another date")
    assert rsdehaze.info(finest.parents[1])["bands"] == rsdehaze.info(product)["bands"]
    for found in map(rsdehaze.info, (finest, flat)):
        assert (found["level"], found["level_certain"], found["advice"]) == ("sr", True, [])
        assert [(b["name"], b["offset"]) for b in found["bands"]] == [(n, -0.1) for n in ("B02", "B03", "B04", "B08")]


def test_a_landsat_band_that_was_lost_is_left_out(tmp_path):
    metadata = next(landsat(tmp_path, 1).glob("*MTL.txt"))
    text = re.sub(r"(REFLECTANCE_MULT_BAND_1 = ).*", r'\1"NULL"', metadata.read_text())
    metadata.write_text(text.replace("COLLECTION_NUMBER", 'PRESENT_BAND_1 = "M"\nCOLLECTION_NUMBER'))
    assert rsdehaze.info(metadata)["bands"][0]["name"] == "B2"
