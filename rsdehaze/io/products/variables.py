"""NetCDF, HDF and Zarr files that hold a variable for each band."""

import re
from dataclasses import replace

import rasterio

from rsdehaze.errors import SourceError
from rsdehaze.io.gdal import environment, reported_as
from rsdehaze.io.products.product import Entry, Product
from rsdehaze.io.raster import read_header
from rsdehaze.options import ReadOptions
from rsdehaze.scene.bands import identify_bands
from rsdehaze.scene.header import MAX_BANDS, BandHeader, Header

SUFFIXES = (".nc", ".nc4", ".h5", ".he5", ".hdf", ".zarr")


def read(location: str) -> Product | str | None:
    """The variables that are bands; or GDAL's name for the only stack in the file; or None if it is a plain raster."""
    with environment(), reported_as(SourceError, f"cannot read {location}"), rasterio.open(location) as dataset:
        subdatasets = {} if dataset.count else dataset.tags(ns="SUBDATASETS")
    names = [name for key, name in subdatasets.items() if key.endswith("NAME")]
    variables: dict[str, tuple[str, Header]] = {}
    for name in names[:MAX_BANDS]:
        variables[re.split(r"[:/]", name)[-1].strip('"')] = name, read_header(name)
    planes = {variable: found for variable, found in variables.items() if len(found[1].bands) == 1}
    if not planes or (len(variables) - len(planes) == 1 and len(planes) < 3):
        stacks = [name for variable, (name, _) in variables.items() if variable not in planes]
        return stacks[0] if len(stacks) == 1 else None
    described = (
        BandHeader(variable, tags={"": {**header.tags.get("", {}), **header.bands[0].tags.get("", {})}})
        for variable, (_, header) in planes.items()
    )
    bands = identify_bands(Header.of_bands(location, described), ReadOptions()).bands
    entries = [
        Entry(band.name, None, planes[band.name][0], 0, band.wavelength_um) for band in bands if band.wavelength_um
    ]
    if not entries:
        return None
    # ACOLITE keeps several quantities in one file, such as rhot_492 and rhos_492. The first is read by default.
    family = re.match(r"rho[a-z]*_|", entries[0].name, re.IGNORECASE)
    prefix = family[0] if family else ""
    entries = [replace(entry, optional=not entry.name.startswith(prefix)) for entry in entries]
    entries.sort(key=lambda entry: (entry.optional, entry.wavelength_um))
    return Product(entries, {}, [location])
