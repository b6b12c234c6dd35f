import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st

import rsdehaze
from rsdehaze.errors import OptionError, RadiometryError
from rsdehaze.options import ReadOptions
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import BandHeader, Header
from tests.support import clear, dehazed, difference, hazy, picture, write


def identified(names, colours=None, **options):
    bands = tuple(
        BandHeader(name, colour) for name, colour in zip(names, colours or ["undefined"] * len(names), strict=True)
    )
    return identify_bands(Header.of_bands("x", bands), ReadOptions(**options)).bands


@pytest.mark.parametrize(
    ("names", "wavelengths"),
    [
        ("B02,B03,B04,B08", [0.492, 0.56, 0.665, 0.833]),
        ("B2,B4,B8", [0.492, 0.665, 0.833]),
        ("B8A,B5", [0.865, 0.704]),
        ("T33UUP_B02_10m,B12", [0.492, 2.202]),
        ("SR_B2,SR_B5,SR_B6", [0.482, 0.865, 1.609]),
        ("SR_B1,SR_B5,SR_B7", [0.485, 1.65, 2.22]),
        ("B1,B2,B3,B4,B5,B7", [0.485, 0.56, 0.66, 0.835, 1.65, 2.22]),
        ("Red,nir08,Near Infrared,Blue band,B4 (red)", [0.665, 0.865, 0.84, 0.49, 0.665]),
        ("490 nm,0.56 um,Band 3 (665 Nanometers)", [0.49, 0.56, 0.665]),
        ("B3,B4,B5", [None] * 3),
        ("SR_B3,SR_B4,SR_B5", [None] * 3),
        (",".join(f"Band {number}" for number in range(1, 13)), [None] * 12),
    ],
)
def test_names_give_wavelengths_unless_they_are_ambiguous(names, wavelengths):
    assert [band.wavelength_um for band in identified(names.split(","))] == wavelengths


def test_roles():
    roles = [band.role for band in identified(["B04", "B09", "B10", "SCL", "QA_PIXEL", "lwir11", "alpha"])]
    assert roles == ["spectral", "vapour", "cirrus", "qa", "qa", "thermal", "alpha"]


def test_names_win_over_the_colours_that_gdal_assigns_by_itself():
    bands = identified(["blue", "green", "red", "nir"], ["red", "green", "blue", "alpha"])
    assert [(band.role, band.wavelength_um) for band in bands[::3]] == [("spectral", 0.49), ("spectral", 0.84)]


def test_flags_win_and_are_checked():
    assert identified(["red", "red"], bands="490, 0.84")[1].wavelength_um == 0.84
    assert identified(["B5"], sensor="Landsat 9")[0].wavelength_um == 0.865
    assert identified([None] * 4, ["red", "green", "blue", "alpha"], sensor="naip")[3].wavelength_um == 0.85
    for options, cause in [
        ({"bands": "blue"}, "lists 1 bands"),
        ({"bands": "B4,B5"}, "sensor="),
        ({"sensor": "naip"}, "not 2"),
    ]:
        with pytest.raises(OptionError, match=cause):
            identified([None, None], **options)


@given(
    st.lists(
        st.text(max_size=12) | st.from_regex(r"(SR_)?B\d{1,2}A?|\d*\.?\d+ ?nm", fullmatch=True), min_size=1, max_size=5
    )
)
def test_any_band_names_give_plausible_wavelengths_or_none(names):
    assert all(band.wavelength_um is None or 0.3 <= band.wavelength_um <= 15 for band in identified(names))


def test_wavelength_metadata_wins_over_names(tmp_path):
    path = write(tmp_path / "in.tif", hazy()[:2], names=["red", "red"])
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(1, ns="IMAGERY", CENTRAL_WAVELENGTH_UM="0.48")
        dataset.update_tags(2, wavelength="865", wavelength_units="Nanometers")
    assert [band["wavelength_um"] for band in rsdehaze.info(path)["bands"]] == [0.48, 0.865]


@pytest.mark.parametrize(
    ("values", "stored", "level", "certain"),
    [
        (clear(), {}, "sr", True),
        (clear() + np.uint16([650, 420, 240, 120])[:, None, None], {}, "toa", False),
        (hazy(), {"tags": {"PROCESSING_LEVEL": "Level-1C"}}, "toa", True),
        (clear(), {"names": ["blue", "green", "red", "nir"], "scale": None}, "dn", False),
        (clear(), {"scale": 0.05}, "dn", False),
        (picture(clear()), {"names": None, "scale": None}, "display", False),
        ((clear() // 40).astype("uint8"), {"names": ["blue", "green", "red", "nir"], "scale": None}, "dn", False),
    ],
)
def test_the_level(tmp_path, values, stored, level, certain):
    found = rsdehaze.info(write(tmp_path / "in.tif", values, **stored))
    assert (found["level"], found["level_certain"]) == (level, certain)


def test_an_assumed_offset_is_announced_and_can_be_refused(tmp_path):
    path = write(tmp_path / "in.tif", hazy() + 1000, scale=None)
    assert "offset=0" in rsdehaze.info(path)["advice"][0]
    assert rsdehaze.info(path, offset=0)["bands"][0]["offset"] == 0


def test_an_offset_declared_on_shifted_values_is_refused(tmp_path):
    path = write(tmp_path / "in.tif", clear(), offset=-0.1)
    with pytest.raises(RadiometryError, match=r"shifted already.*offset=0"):
        rsdehaze.dehaze_file(path, tmp_path / "out.tif")
    assert list(tmp_path.iterdir()) == [path]
    assert rsdehaze.info(path, offset=0)["level"] == "sr"


def test_landsat_names_imply_collection_2_scaling_only_where_the_values_fit(tmp_path):
    landsat = {"names": ["SR_B2", "SR_B3", "SR_B4", "SR_B5"], "scale": None, "options": {"sensor": "landsat-8"}}
    scaled = dehazed(tmp_path, ((hazy() * 1e-4 + 0.2) / 2.75e-5).round().astype("uint16"), **landsat)
    plain = dehazed(tmp_path, hazy(), **landsat)
    assert difference(plain, hazy()) > 100 and difference(scaled * 2.75e-5 - 0.2, plain * 1e-4) <= 2e-4


def test_ground_that_the_lattice_misses_is_still_found(tmp_path):
    source = np.zeros((4, 64, 6000), "uint16")
    source[:, :, :200] = hazy((64, 200))
    assert difference(dehazed(tmp_path, source, options={"level": "sr"}, nodata=0), source) > 100


def test_modis_bands_are_not_taken_for_sentinel_2(tmp_path):
    names = [f"sur_refl_b0{number}" for number in (3, 4, 1, 2)]
    found = rsdehaze.info(write(tmp_path / "in.tif", hazy(), names, None))
    assert (found["sensor"], found["level"]) == ("modis", "sr")
    assert [band["wavelength_um"] for band in found["bands"]] == [0.469, 0.555, 0.645, 0.859]
