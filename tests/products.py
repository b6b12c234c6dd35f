"""Products of any size, laid out as their specifications say.

Each builder takes `bands`, reflectance x 10000 on the finest grid by band name, or makes its own of `size` pixels.
"""

import math
import shutil
import tarfile
from pathlib import Path

import numpy as np
from rasterio.transform import Affine

from rsdehaze.scene.sensors import find_sensor
from tests.support import TRANSFORM, hazy, write

S2_METRES = {
    "B01": 60, "B02": 10, "B03": 10, "B04": 10, "B05": 20, "B06": 20, "B07": 20,
    "B08": 10, "B8A": 20, "B09": 60, "B10": 60, "B11": 20, "B12": 20,
}  # fmt: skip
S2_BLOCKS = {10: 1024, 20: 640, 60: 192}
SUN_ELEVATION = 52.5
PATTERN_PX = 540


def grid(metres, shift=0):
    return Affine(metres, 0, TRANSFORM.c + shift, 0, -metres, TRANSFORM.f - shift)


def one_band(path, values, metres=10, **profile):
    return write(path, values[None], names=None, scale=None, **{"transform": grid(metres), **profile})


class Ground:
    """Hazy bands by name, each made when asked for. Large ones mirror a small pattern."""

    def __init__(self, sensor, names, size):
        known = find_sensor(sensor).wavelengths
        wavelengths = tuple(known[name.replace("B0", "B")] for name in names)
        side = min(size, PATTERN_PX)
        self._pattern, self._margin = dict(zip(names, hazy((side, side), 1, wavelengths), strict=True)), size - side
        for name, wavelength in zip(names, wavelengths, strict=True):
            if 1.3 < wavelength < 1.4:
                self._pattern[name] = self._pattern[name] // 100 + 5

    def __iter__(self):
        return iter(self._pattern)

    def __getitem__(self, name):
        return np.pad(self._pattern[name], (0, self._margin), "symmetric")


def sentinel2(folder, level="L1C", size=120, baseline="05.11", bands=None, scl=None, block=None):
    """A .SAFE folder. Sides are multiples of 6; a real tile has 10980. `scl` is on the 20 m grid."""
    surface = level == "L2A"
    bands = bands or Ground("sentinel-2", [name for name in S2_METRES if name != "B10" or not surface], size)
    offset = 1000 if float(baseline) >= 4 else 0
    root = (
        Path(folder) / f"S2B_MSI{level}_20240830T100559_N{baseline.replace('.', '')}_R022_T33UUP_20240830T134009.SAFE"
    )
    granule = root / "GRANULE" / f"{level}_T33UUP_A038765_20240830T100621"
    listed = []

    def image(name, values, metres):
        stem = f"T33UUP_20240830T100559_{name}"
        path = granule / "IMG_DATA" / (f"R{metres}m/{stem}_{metres}m.jp2" if surface else f"{stem}.jp2")
        path.parent.mkdir(parents=True, exist_ok=True)
        side = block or S2_BLOCKS[metres]
        codec = {"driver": "JP2OpenJPEG", "reversible": True, "quality": 100, "blockxsize": side, "blockysize": side}
        one_band(path, values, metres, **codec)
        listed.append(f"<IMAGE_FILE>{path.relative_to(root).with_suffix('').as_posix()}</IMAGE_FILE>")

    for name in bands:
        values = bands[name]
        stored = np.where(values > 0, values + np.uint16(offset), 0).astype("uint16")
        coarser = [m for m in (20, 60) if surface and m > S2_METRES[name] and name != "B08"]
        for metres in (S2_METRES[name], *coarser):
            image(name, stored[:: metres // 10, :: metres // 10], metres)
    if surface:
        classes = np.full(stored[::2, ::2].shape, 4, "uint8") if scl is None else scl
        image("SCL", classes, 20)
        image("SCL", classes[::3, ::3], 60)
        image("AOT", np.full(classes.shape, 150, "uint16"), 20)

    key, group = (
        ("BOA_ADD_OFFSET", "BOA_ADD_OFFSET_VALUES_LIST") if surface else ("RADIO_ADD_OFFSET", "Radiometric_Offset_List")
    )
    offsets = "".join(f'<{key} band_id="{index}">-{offset}</{key}>' for index in range(13))
    quantification = '<QUANTIFICATION_VALUE unit="none">10000</QUANTIFICATION_VALUE>'
    if surface:
        quantification = """<QUANTIFICATION_VALUES_LIST>
        <BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>
        <AOT_QUANTIFICATION_VALUE unit="none">1000.0</AOT_QUANTIFICATION_VALUE></QUANTIFICATION_VALUES_LIST>"""
    tile_id = f"S2B_OPER_MSI_{level}_TL_2BPS_20240830T134009_A038765_T33UUP_N{baseline}"
    (root / f"MTD_MSI{level}.xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<n1:Level-{level[1:]}_User_Product xmlns:n1="https://psd-15.sentinel2.eo.esa.int/PSD/User_Product_Level-{level[1:]}.xsd">
  <n1:General_Info>
    <Product_Info>
      <PRODUCT_URI>{root.name}</PRODUCT_URI><PROCESSING_LEVEL>Level-{level[1:]}</PROCESSING_LEVEL>
      <PRODUCT_TYPE>S2MSI{level[1:]}</PRODUCT_TYPE><PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>
      <Datatake><SPACECRAFT_NAME>Sentinel-2B</SPACECRAFT_NAME></Datatake>
      <Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT></Query_Options>
      <Product_Organisation><Granule_List><Granule granuleIdentifier="{tile_id}" imageFormat="JPEG2000">
        {"".join(listed)}
      </Granule></Granule_List></Product_Organisation>
    </Product_Info>
    <Product_Image_Characteristics>
      {quantification}{f"<{group}>{offsets}</{group}>" if offset else ""}
    </Product_Image_Characteristics>
  </n1:General_Info>
</n1:Level-{level[1:]}_User_Product>""")
    height, width = (10 * side for side in stored.shape)
    geocoding = "".join(
        f'<Size resolution="{m}"><NROWS>{height // m}</NROWS><NCOLS>{width // m}</NCOLS></Size>'
        f'<Geoposition resolution="{m}"><ULX>{TRANSFORM.c:.0f}</ULX><ULY>{TRANSFORM.f:.0f}</ULY>'
        f"<XDIM>{m}</XDIM><YDIM>-{m}</YDIM></Geoposition>"
        for m in S2_BLOCKS
    )
    (granule / "MTD_TL.xml").write_text(f"""<n1:Level-{level[1:]}_Tile_ID
  xmlns:n1="https://psd-15.sentinel2.eo.esa.int/PSD/S2_PDI_Level-{level[1:]}_Tile_Metadata.xsd">
  <n1:General_Info><TILE_ID>{tile_id}</TILE_ID></n1:General_Info>
  <n1:Geometric_Info>
  <Tile_Geocoding><HORIZONTAL_CS_CODE>EPSG:32633</HORIZONTAL_CS_CODE>{geocoding}</Tile_Geocoding>
  <Tile_Angles><Mean_Sun_Angle>
    <ZENITH_ANGLE unit="deg">{90 - SUN_ELEVATION}</ZENITH_ANGLE><AZIMUTH_ANGLE unit="deg">160.5</AZIMUTH_ANGLE>
  </Mean_Sun_Angle></Tile_Angles></n1:Geometric_Info></n1:Level-{level[1:]}_Tile_ID>""")
    return root


def landsat(folder, level=2, size=96, bands=None, qa_pixel=None, qa_radsat=None, metres=30, date="20240830"):
    """A Landsat 8 Collection 2 folder. `bands` are named B1 to B7, and at Level 1 B9."""
    bands = bands or Ground("landsat-8", [f"B{n}" for n in (1, 2, 3, 4, 5, 6, 7, 9)[: 9 - level]], size)
    kind = "L2SP" if level == 2 else "L1TP"
    name = f"LC08_{kind}_192026_{date}_20240905_02_T1"
    root = Path(folder) / name
    root.mkdir(parents=True)
    contents = {"LANDSAT_PRODUCT_ID": f'"{name}"', "PROCESSING_LEVEL": f'"{kind}"', "COLLECTION_NUMBER": "02"}

    def image(key, ending, values, nodata=0, **profile):
        one_band(root / f"{name}_{ending}.TIF", values, metres, nodata=nodata, compress="deflate", **profile)
        contents[f"FILE_NAME_{key}"] = f'"{name}_{ending}.TIF"'

    for band in bands:
        reflectance = bands[band] * 1e-4
        sine = math.sin(math.radians(SUN_ELEVATION))
        stored = (reflectance + 0.2) / 2.75e-5 if level == 2 else (reflectance * sine + 0.1) / 2e-5
        stored = np.where(reflectance > 0, stored.round(), 0).astype("uint16")
        image(f"BAND_{band[1:]}", f"SR_{band}" if level == 2 else band, stored)
    ones = np.ones(stored.shape, "uint16")
    if level == 2:
        image("BAND_ST_B10", "ST_B10", ones * 44000)
        image("QUALITY_L2_AEROSOL", "SR_QA_AEROSOL", ones.astype("uint8") * 96, 1)
        image("THERMAL_RADIANCE", "ST_TRAD", ones.astype("int16") * 9000, -9999)
    else:
        image("BAND_8", "B8", stored.repeat(2, 0).repeat(2, 1)[1:, 1:], transform=grid(metres / 2, metres / 4))
        image("BAND_10", "B10", ones * 27000)
    image("QUALITY_L1_PIXEL", "QA_PIXEL", ones * 21824 if qa_pixel is None else qa_pixel, 1)
    image("QUALITY_L1_RADIOMETRIC_SATURATION", "QA_RADSAT", ones * 0 if qa_radsat is None else qa_radsat, None)

    def rescaling(quantity, names, gain, offset):
        return {f"{quantity}_{t}_BAND_{n}": v for t, v in (("MULT", gain), ("ADD", offset)) for n in names}

    groups = {
        "PRODUCT_CONTENTS": contents,
        "IMAGE_ATTRIBUTES": {
            "SPACECRAFT_ID": '"LANDSAT_8"',
            "SENSOR_ID": '"OLI_TIRS"',
            "SUN_AZIMUTH": 152.25,
            "SUN_ELEVATION": SUN_ELEVATION,
        },
    }
    if level == 2:
        groups["LEVEL2_SURFACE_REFLECTANCE_PARAMETERS"] = rescaling("REFLECTANCE", range(1, 8), "2.75e-05", -0.2)
        groups["LEVEL2_SURFACE_TEMPERATURE_PARAMETERS"] = rescaling("TEMPERATURE", ["ST_B10"], 0.00341802, 149.0)
    groups["LEVEL1_PROCESSING_RECORD"] = {"PROCESSING_LEVEL": '"L1TP"', "FILE_NAME_BAND_1": '"LC08_L1TP_B1.TIF"'}
    groups["LEVEL1_RADIOMETRIC_RESCALING"] = {
        **rescaling("RADIANCE", [10], "3.3420E-04", 0.1),
        **rescaling("REFLECTANCE", range(1, 10), "2.0000E-05", -0.1),
    }
    groups["LEVEL1_THERMAL_CONSTANTS"] = {"K1_CONSTANT_BAND_10": 774.8853, "K2_CONSTANT_BAND_10": 1321.0789}
    lines = ["GROUP = LANDSAT_METADATA_FILE"]
    for group, items in groups.items():
        lines += [f"  GROUP = {group}", *(f"    {k} = {v}" for k, v in items.items()), f"  END_GROUP = {group}"]
    (root / f"{name}_MTL.txt").write_text("\n".join([*lines, "END_GROUP = LANDSAT_METADATA_FILE", "END", ""]))
    return root


PLANET_COEFFICIENTS = (1.9e-5, 2.0e-5, 2.3e-5, 3.4e-5)


def planetscope(folder, size=96, udm1=None, surface=False, item="20240830_094512_37_24a4_3B"):
    """The four-band image, with its XML and UDM2 beside it."""
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    values = hazy((size, size))
    if not surface:
        values = (values * 1e-4 / np.array(PLANET_COEFFICIENTS)[:, None, None]).round().astype("uint16")
    plain = {"names": None, "scale": None, "transform": grid(3)}
    udm2 = np.zeros((8, size, size), "uint8")
    udm2[0], udm2[7] = 1, 0 if udm1 is None else udm1
    write(folder / f"{item}_udm2_clip.tif", udm2, photometric="minisblack", **plain)
    bands = "".join(
        f"""<ps:bandSpecificMetadata><ps:bandNumber>{number}</ps:bandNumber>
        <ps:radiometricScaleFactor>0.01</ps:radiometricScaleFactor>
        <ps:reflectanceCoefficient>{coefficient}</ps:reflectanceCoefficient></ps:bandSpecificMetadata>"""
        for number, coefficient in enumerate(PLANET_COEFFICIENTS, 1)
    )
    (folder / f"{item}_AnalyticMS_metadata_clip.xml").write_text(
        f"""<ps:EarthObservation xmlns:opt="http://earth.esa.int/opt"
        xmlns:ps="http://schemas.planet.com/ps/v1/planet_product_metadata_geocorrected_level">
        <opt:illuminationAzimuthAngle uom="deg">1.4e+02</opt:illuminationAzimuthAngle>
        <opt:illuminationElevationAngle uom="deg">{SUN_ELEVATION}</opt:illuminationElevationAngle>
        {bands}</ps:EarthObservation>"""
    )
    return write(folder / f"{item}_AnalyticMS{'_SR' if surface else ''}_clip.tif", values, nodata=0, **plain)


def band_folder(folder, files=("B02.tif", "B03.tif", "B04.tif", "B08.tif"), size=96, values=None, **profile):
    """One file for each band of `values`, with no scale and no band names inside."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for file, band in zip(files, hazy((size, size)) if values is None else values, strict=False):
        one_band(Path(folder) / file, band, **profile)
    return Path(folder)


def zipped(product):
    """As Copernicus delivers it: the .SAFE folder is inside."""
    return Path(shutil.make_archive(product, "zip", product.parent, product.name))


def tarred(product):
    """As the USGS delivers it: the files are at the top."""
    with tarfile.open(path := product.with_name(f"{product.name}.tar"), "w") as archive:
        for file in sorted(product.iterdir()):
            archive.add(file, file.name)
    return path
