"""From a product's list of bands to sources on one grid."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from rsdehaze.errors import SourceError
from rsdehaze.io.products.product import Entry, Product
from rsdehaze.io.raster import Raster
from rsdehaze.io.stack import Exclusion, Part, Stack, at_resolution
from rsdehaze.options import ReadOptions
from rsdehaze.scene.bands import Band, BandSet, identify_bands, with_wavelength
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.radiometry import LEVEL_TAG, level_from_names
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.sensors import SENSOR_TAG, simplified
from rsdehaze.scene.validity import flag_rule

QA_SUFFIX, THERMAL_SUFFIX = ".qa.tif", ".thermal.tif"


@dataclass(frozen=True)
class _Layer:
    entry: Entry
    band: Band
    raster: Raster

    @property
    def own(self) -> Header:
        return self.raster.header

    @property
    def header(self) -> BandHeader:
        entry, own = self.entry, self.own.bands[self.entry.index]
        scale, offset = entry.scaling or (own.scale, own.offset)
        tags = {**own.tags, "": {**own.tags.get("", {}), **entry.tags}}
        return with_wavelength(
            BandHeader(entry.name, "undefined", scale, offset, entry.unit or own.unit, tags), self.band
        )


def assemble(product: Product, name: str, options: ReadOptions, on_failure: ExitStack) -> Scene:
    """The product as one scene. Each file that is opened is closed `on_failure`."""
    entries = _one_of_each(product.entries, options.resolution)
    identified = _identified(entries, product, name, options)
    listed = [i for i, band in enumerate(identified.bands) if band.role != "qa" and not entries[i].optional]
    if options.bands is not None and len(options.bands) == len(listed):
        # Named before they are selected, so that --select can use the names.
        given = identify_bands(Header.of_bands(name, [BandHeader()] * len(listed)), options)
        for index, band in zip(listed, given.bands, strict=True):
            own = entries[index].name if band.name.replace(".", "").isdecimal() else band.name
            entries[index] = replace(entries[index], name=own, wavelength_um=band.wavelength_um)
        options = replace(options, bands=None)
        identified = _identified(entries, product, name, options)
    bands = identified.bands
    chosen, notes = _chosen(entries, identified, name, options)
    tags = dict(product.tags)
    if identified.sensor:
        tags[SENSOR_TAG] = identified.sensor
    if LEVEL_TAG not in tags and (level := level_from_names(identified)[0]):
        tags[LEVEL_TAG] = level  # the band that shows it may be left out, or go to the side file

    rasters: dict[str, Raster] = {}
    layers = []
    for entry, band in ((entries[index], bands[index]) for index in chosen):
        location, shown = entry.location, entry.shown
        if location not in rasters:
            if entry.bundle:
                entry.bundle.verify(entry.file)
            rasters[location] = Raster(location, shown)
            on_failure.callback(rasters[location].close)
        if entry.index >= len(rasters[location].header.bands):
            raise SourceError(f"{shown} has no band {entry.index + 1}, where {entry.name} should be")
        layers.append(_Layer(entry, band, rasters[location]))
    return _assembled(layers, replace(product, tags=tags, notes=product.notes + notes), name, options)


def _one_of_each(entries: list[Entry], resolution: float | None) -> list[Entry]:
    """Of a band's copies, the coarsest that is still as fine as the grid; failing that, the finest."""
    copies: dict[str, list[Entry]] = {}
    for entry in entries:
        copies.setdefault(simplified(entry.name), []).append(entry)

    def unfitness(entry: Entry) -> tuple[bool, float]:
        size = entry.size_m or 0
        return (False, -size) if size <= (resolution or 0) else (True, size)

    return [min(same, key=unfitness) for same in copies.values()]


def _identified(entries: list[Entry], product: Product, name: str, options: ReadOptions) -> BandSet:
    """From all of the names, since B5 beside B8A is not B5 beside ST_B10."""
    headers = [with_wavelength(BandHeader(e.name), Band(e.name, wavelength_um=e.wavelength_um)) for e in entries]
    return identify_bands(Header.of_bands(name, headers).tagged(product.tags), ReadOptions(sensor=options.sensor))


def _chosen(entries: list[Entry], bands: BandSet, name: str, options: ReadOptions) -> tuple[list[int], tuple[str, ...]]:
    usual = [index for index, entry in enumerate(entries) if not entry.optional]
    notes = []
    if options.select is None:
        chosen = usual
        if optional := [entry.name for entry in entries if entry.optional and entry.present]:
            notes.append(f"Left out unless --select names them: {', '.join(optional)}.")
    else:
        chosen = bands.select(options.select, name)
        quality = [index for index in usual if bands.bands[index].role == "qa" and index not in chosen]
        chosen += [index for index in quality if entries[index].present]
        if absent := [entries[index].name for index in quality if not entries[index].present]:
            notes.append(f"Quality bands that are missing, and so exclude nothing: {', '.join(absent)}.")
    if missing := [entries[index] for index in chosen if not entries[index].present]:
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise SourceError(
            f"{name} is missing the file of band {missing[0].name} ({missing[0].file}){more}; "
            "fetch it, or name the bands you have with --select"
        )
    return chosen, tuple(notes)


def _assembled(layers: list[_Layer], product: Product, name: str, options: ReadOptions) -> Scene:
    light = [layer for layer in layers if layer.band.role not in ("qa", "thermal")]
    if not light:
        raise SourceError(f"{name} has no band to dehaze among {', '.join(layer.entry.name for layer in layers)}")
    finest = max(light, key=lambda layer: layer.own.shape).own
    for layer in layers:
        if not layer.own.grid.same_footprint(finest.grid):
            raise SourceError(
                f"the grids do not match: {layer.own.name} is {layer.own.grid}, but {finest.name} is {finest.grid}"
            )
    declared = next((layer.own for layer in light if layer.own.nodata is not None), finest)
    for layer in light:
        own = layer.own
        if own.dtype != declared.dtype or (options.nodata is None and not _shares_nodata(own, declared.nodata)):
            raise SourceError(
                f"the bands are stored differently: {own.name} is {own.dtype} with nodata {own.nodata}, "
                f"but {declared.name} is {declared.dtype} with nodata {declared.nodata}"
            )
    nodata = next((value for value in (options.nodata, declared.nodata, product.nodata) if value is not None), None)

    groups: dict[str, list[_Layer]] = {}
    for layer in layers:
        fits = layer.own.dtype == finest.dtype and _shares_nodata(layer.own, nodata)
        suffix = {"qa": QA_SUFFIX, "thermal": "" if fits else THERMAL_SUFFIX}.get(layer.band.role, "")
        groups.setdefault(suffix, []).append(layer)
    on_disk = [entry.bundle.on_disk(entry.file) for entry in product.entries if entry.bundle and entry.present]
    shared = {
        domain: {k: v for k, v in items.items() if all(one.own.tags.get(domain, {}).get(k) == v for one in light)}
        for domain, items in finest.tags.items()
        if domain != "IMD"  # GDAL's copy of an MTL, which it would write out as a stray .IMD file
    }
    storage = {key: value for key, value in finest.storage.items() if key in ("DRIVER", "COMPRESSION")}
    grid = replace(
        finest,
        name=name,
        tags={**shared, "": shared.get("", {}) | product.tags},
        storage=storage,
        stated_by=product.stated_by,
        overviews=(),
        files=tuple(dict.fromkeys([*product.metadata, *on_disk, *(file for one in layers for file in one.own.files)])),
    )
    grid = at_resolution(grid, options.resolution)
    source = _stack(groups.pop(""), replace(grid, nodata=nodata))
    exclusions = tuple(
        Exclusion(layer.raster, grid, {layer.entry.index: rule})
        for layer in groups.get(QA_SUFFIX, [])
        if (rule := flag_rule(layer.entry.name))
    )
    sidecars = {suffix: _side(group, grid) for suffix, group in groups.items()}
    return replace(
        Scene.of(source, options), sidecars=sidecars, exclusions=exclusions, notes=product.notes, assembled=True
    )


def _shares_nodata(header: Header, nodata: float | None) -> bool:
    return header.nodata is None or (nodata is not None and repr(float(header.nodata)) == repr(float(nodata)))


def _stack(layers: list[_Layer], grid: Header) -> Stack:
    parts: dict[Raster, Part] = {}
    for place, layer in enumerate(layers):
        if layer.raster not in parts:
            # Bands of one file are all of one kind.
            parts[layer.raster] = Part(layer.raster, BandSet((layer.band,) * len(layer.own.bands)), [], [])
        parts[layer.raster].indexes.append(layer.entry.index)
        parts[layer.raster].places.append(place)
    header = replace(
        grid,
        dtype=np.result_type(*(layer.own.dtype for layer in layers)),
        bands=tuple(layer.header for layer in layers),
        has_mask=any(layer.own.has_mask for layer in layers),
    )
    return Stack(header, tuple(parts.values()))


def _side(layers: list[_Layer], grid: Header) -> Stack:
    """A GeoTIFF has one nodata value, so bands that disagree keep theirs as a tag."""
    agreed = len({repr(layer.own.nodata) for layer in layers}) == 1
    if not agreed:
        layers = [
            replace(layer, entry=replace(layer.entry, tags={**layer.entry.tags, "FILL_VALUE": f"{nodata:g}"}))
            if (nodata := layer.own.nodata) is not None
            else layer
            for layer in layers
        ]
    tags = {**grid.tags, "": {key: value for key, value in grid.tags[""].items() if key != LEVEL_TAG}}
    storage = {**grid.storage, "COMPRESSION": "DEFLATE"}  # classes shrink a hundredfold
    return _stack(layers, replace(grid, nodata=layers[0].own.nodata if agreed else None, tags=tags, storage=storage))
