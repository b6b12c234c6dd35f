"""What the metadata in or beside a single raster says of its bands, where GDAL does not apply it."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from xml.etree.ElementTree import Element

from rsdehaze.io.products.band_files import band_in_name
from rsdehaze.io.products.bundle import read_metadata
from rsdehaze.io.products.product import number, parse_xml, per_radiance, positive, sun_tags, text_of
from rsdehaze.io.raster import read_header
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import LEVEL_TAG
from rsdehaze.scene.scaling import REFLECTANCE_SCALE
from rsdehaze.scene.sensors import SENSOR_TAG
from rsdehaze.scene.time import acquired

DIMAP = re.compile(r"DIM_.*\.XML", re.IGNORECASE)
_DIMAP_NAMES = {
    "B0": "blue", "B1": "green", "B2": "red", "B3": "nir",
    "DB": "coastal", "B": "blue", "G": "green", "R": "red", "RE": "rededge", "NIR": "nir",
}  # fmt: skip
# In the order in which they are stored.
_IMD_NAMES = {
    "C": "coastal", "B": "blue", "G": "green", "Y": "yellow", "R": "red", "RE": "rededge", "N": "nir", "N2": "nir2",
}  # fmt: skip
# The sun's irradiance in each band, in W / (m2 um): Thuillier 2003, as Maxar publishes it.
_IMD_IRRADIANCE = {
    "WV02": dict(zip(_IMD_NAMES, (1773.81, 2007.27, 1829.62, 1701.85, 1538.85, 1346.09, 1053.21, 856.6), strict=True)),
    "WV03": dict(zip(_IMD_NAMES, (1757.89, 2004.61, 1830.18, 1712.07, 1535.33, 1348.08, 1055.94, 858.77), strict=True)),
    "GE01": {"B": 1993.18, "G": 1828.83, "R": 1491.49, "N": 1022.58},
    "QB02": {"B": 1949.59, "G": 1823.64, "R": 1553.78, "N": 1102.85},
}
Scalings = list[tuple[float, float]]


def described(header: Header, location: str) -> Header:
    """The header with what the first reader that knows the file adds. An earlier output says it all itself."""
    for reader in () if header.tag("RSDEHAZE_VERSION") else _READERS:
        if found := reader(header, location):
            return found
    return header


def _with(header: Header, names: list[str] | None, scalings: Scalings | None, stated_by: str, **tags: str) -> Header:
    """The header with whichever of the names and the scales and offsets are given."""
    bands = list(header.bands)
    for index, band in enumerate(bands):
        band = replace(band, description=names[index], colour="undefined") if names else band
        bands[index] = replace(band, scale=scalings[index][0], offset=scalings[index][1]) if scalings else band
    return replace(header, bands=tuple(bands), stated_by=stated_by if scalings else None).tagged(tags)


def _envi(header: Header, _location: str) -> Header | None:
    factor = header.tags.get("ENVI", {}).get("reflectance_scale_factor")
    if factor is None or any(band.scale != 1 for band in header.bands):
        return None
    scale = 1 / positive(factor, "reflectance scale factor", header.name)
    return _with(header, None, [(scale, 0)] * len(header.bands), "the ENVI header")


def _force(header: Header, _location: str) -> Header | None:
    match = re.search(r"_LEVEL[23]_[A-Z0-9]{5}_(BOA|TOA|BAP)\b", PurePath(header.name).name)
    if match is None or header.dtype.name != "int16":
        return None
    level = {LEVEL_TAG: "toa" if match[1] == "TOA" else "sr"}
    return _with(header, None, [(REFLECTANCE_SCALE, 0)] * len(header.bands), "FORCE's file name", **level)


def _planet_order(header: Header, _location: str) -> Header | None:
    """Planet's tools name no bands, and flag the first three as red, green and blue, though blue comes first."""
    named = re.search(r"(?:^|_)(composite|bandmath)(_\w+)?\.tiff?$", PurePath(header.name).name, re.IGNORECASE)
    colours = [band.colour for band in header.bands]
    if not named or header.dtype.itemsize == 1 or len(colours) != 4 or any(band.description for band in header.bands):
        return None
    return replace(header, presumed_order=("blue", "green", "red", "nir"))


def _vrt(header: Header, _location: str) -> Header | None:
    """gdalbuildvrt drops the names of bands, so they are taken from each band's first source."""
    if header.storage.get("DRIVER") != "VRT" or any(band.description for band in header.bands) or not header.sources:
        return None
    sources = {file: read_header(file) for file in dict(header.sources)}
    bands, tags = [], {}
    for own, (file, index) in zip(header.bands, header.sources, strict=True):
        source, named = sources[file], band_in_name(PurePath(file).stem)
        name = source.bands[index].description or (named.band if named and len(source.bands) == 1 else None)
        bands.append(replace(own, description=name, tags={**source.bands[index].tags, **own.tags}))
        tags = {key: source.tag(key) for key in (SENSOR_TAG, LEVEL_TAG) if source.tag(key) and not header.tag(key)}
    return replace(header, bands=tuple(bands)).tagged(tags) if any(band.description for band in bands) else None


def _dimap(header: Header, location: str) -> Header | None:
    """Pleiades and SPOT, named by their DIM_*.XML or by one of their images."""
    file = next((file for file in (location, *header.files) if DIMAP.fullmatch(PurePath(file).name)), None)
    if file is None:
        return None
    name, root = PurePath(file).name, parse_xml(read_metadata(file), file)
    ids = [text_of(index, "BAND_ID") for index in root.iter("Raster_Index")]
    ids = ids or [text_of(root, f"{colour}_CHANNEL") for colour in ("RED", "GREEN", "BLUE", "ALPHA")]
    known = [band for band in dict.fromkeys(ids) if band in _DIMAP_NAMES]
    if len(known) != len(header.bands):
        return None
    centre = next(
        (one for one in root.iter("Located_Geometric_Values") if text_of(one, "LOCATION_TYPE") == "Center"), root
    )
    sun = [number(text_of(centre, key), key, name, -90, 360) for key in ("SUN_ELEVATION", "SUN_AZIMUTH")]
    header = header.tagged({"ACQUISITION_DATE": text_of(root, "IMAGING_DATE") or "", **sun_tags(*sun)})

    def term(group: str, band: str, key: str) -> str | None:
        own: Element | None = next((one for one in root.iter(group) if text_of(one, "BAND_ID") == band), None)
        return None if own is None else text_of(own, key)

    processing, scalings = text_of(root, "RADIOMETRIC_PROCESSING"), []
    # Airbus's REFLECTANCE has the clear sky's light taken out, as surface reflectance has.
    level = {"REFLECTANCE": "sr", "BASIC": "toa", "LINEAR_STRETCH": "toa"}.get(processing or "BASIC")
    for band in filter(None, known) if level else ():
        group = "Band_Reflectance" if level == "sr" else "Band_Radiance"
        gain, bias = positive(term(group, band, "GAIN"), "GAIN", name), number(term(group, band, "BIAS"), "BIAS", name)
        irradiance = level == "toa" and positive(term("Band_Solar_Irradiance", band, "VALUE"), "irradiance", name)
        factor = per_radiance(irradiance, sun[0], acquired(header), name) if irradiance else 1
        scalings.append((factor / gain, factor * bias))
    names = [_DIMAP_NAMES[band] for band in filter(None, known)]
    header = replace(header, nodata=0 if header.nodata is None else header.nodata)
    return _with(header, names, scalings, name, **({LEVEL_TAG: level} if level else {}))


def _imd(header: Header, _location: str) -> Header | None:
    """WorldView, GeoEye and QuickBird, whose IMD or XML GDAL has read."""
    imd = {
        re.sub(r"^(IMD\.)?(IMAGE(_1)?\.)?", "", key.upper()): value.strip('"; ')
        for key, value in header.tags.get("IMD", {}).items()
    }
    ids = [band for band in _IMD_NAMES if f"BAND_{band}.ABSCALFACTOR" in imd]
    if len(ids) != len(header.bands) or len(ids) < 4:
        return None
    name, names = f"the IMD of {header.name}", [_IMD_NAMES[band] for band in ids]
    irradiance = _IMD_IRRADIANCE.get(imd.get("SATID", ""))
    sun = [number(imd.get(key), key, name, -90, 360) for key in ("MEANSUNEL", "MEANSUNAZ")]
    header = header.tagged(
        {SENSOR_TAG: "worldview", "ACQUISITION_DATE": imd.get("FIRSTLINETIME", ""), **sun_tags(*sun)}
    )
    enhancement = imd.get("RADIOMETRICENHANCEMENT", "Off").upper()
    if enhancement == "ACOMP":
        return _with(header, names, [(REFLECTANCE_SCALE, 0)] * len(ids), "the IMD", **{LEVEL_TAG: "sr"})
    if enhancement != "OFF" or irradiance is None:  # stretched for viewing, or of a satellite that is not listed
        return _with(header, names, None, "the IMD")
    scalings = []
    for band in ids:
        gain, width = (
            positive(imd.get(f"BAND_{band}.{key}"), key, name) for key in ("ABSCALFACTOR", "EFFECTIVEBANDWIDTH")
        )
        scalings.append((gain / width * per_radiance(irradiance[band], sun[0], acquired(header), name), 0.0))
    return _with(header, names, scalings, "the IMD", **{LEVEL_TAG: "toa"})


_READERS: tuple[Callable[[Header, str], Header | None], ...] = (_dimap, _imd, _envi, _force, _vrt, _planet_order)
