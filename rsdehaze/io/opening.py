"""Opening a file or a product as a scene, alone or beside another scene."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from rasterio.enums import Resampling

from rsdehaze.errors import OptionError, RadiometryError, SourceError
from rsdehaze.io.products.assemble import assemble
from rsdehaze.io.products.band_files import UDM2_BANDS, band_in_name
from rsdehaze.io.products.find import find_product
from rsdehaze.io.products.product import Product
from rsdehaze.io.products.vendors import described
from rsdehaze.io.raster import Raster
from rsdehaze.io.regrid import on_grid, scene_on_grid
from rsdehaze.io.stack import Exclusion, Part, Stack, at_resolution
from rsdehaze.options import PathOrUrl, ReadOptions
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import flag_rules


def open_file(location: PathOrUrl, options: ReadOptions) -> Scene:
    """A raster or a product, as `--select`, `--resolution` and `--mask` would have it. The caller closes it."""
    if not isinstance(location, str | os.PathLike):
        raise SourceError(f"expected a path or URL, not {type(location).__name__}; for arrays use dehaze")
    product = find_product(location, selecting=options.select is not None)
    with ExitStack() as on_failure:
        if not isinstance(product, Product):
            raster = Raster(product or location, product and os.fspath(location))
            on_failure.callback(raster.close)
            plain, raster.header = raster.header, described(raster.header, raster.location)
            scene = _narrowed(replace(Scene.of(raster, options), assembled=raster.header is not plain))
        else:
            scene = assemble(product, os.fspath(location), options, on_failure)
        if options.mask is not None:
            mask = _open_mask(options.mask, scene.header)
            header = replace(scene.header, files=scene.header.files + mask.source.header.files)
            scene = replace(scene, header=header, exclusions=(*scene.exclusions, mask))
        on_failure.pop_all()
    return scene


def open_any(data: Any, options: ReadOptions) -> Scene:
    """A file, a product, or an array of one date."""
    if isinstance(data, str | os.PathLike):
        return open_file(data, options)
    from rsdehaze.io.cube import Cube

    scenes = Cube.of(data, options).scenes(options)
    if len(scenes) != 1:
        raise SourceError(f"expected one scene, but the array holds {len(scenes)}; select one date")
    return scenes[0]


def open_beside(data: Any, first: Scene) -> Scene:
    """Another scene of the same ground. It is read with the options of the `first`, if both are stored the same way."""
    plain = open_any(data, ReadOptions())
    unselected = first.whole[0] if first.whole else first
    if first.options == ReadOptions() or _storage(plain.header) != _storage(unselected.header):
        return plain
    plain.close()
    return open_any(data, first.options)


def like(other: Scene, first: Scene) -> Scene:
    """`other` in the grid, bands and units of the `first` scene. Both have been surveyed."""
    _refuse_one_sided_offset(first, other)
    matched = replace(other, spectral=first.bands.matches_in(other.bands, other.name), settled=_in_units(other, first))
    return scene_on_grid(matched, first.header)


def _in_units(other: Scene, first: Scene) -> Radiometry:
    own, wanted = other.radiometry, first.radiometry
    if (own.is_reflectance and wanted.is_reflectance) or own.level == wanted.level == "display":
        return own
    # Without a known scale, stored values can only be compared as they are.
    (_, our_type, our_scaling), (_, their_type, their_scaling) = _storage(first.header), _storage(other.header)
    counts = not (own.is_reflectance or wanted.is_reflectance)
    one_depth = "f" in (our_type.kind, their_type.kind) or (our_type.itemsize == 1) == (their_type.itemsize == 1)
    if our_scaling != their_scaling or not (our_type == their_type or (counts and one_depth)):
        raise SourceError(
            f"{other.name} holds {their_type} at level {own.level} and {first.name} {our_type} at level "
            f"{wanted.level}, so their values cannot be compared; give both the same scale"
        )
    band, count = first.spectral[0], len(own.scales)
    return replace(own, scales=(wanted.scales[band],) * count, offsets=(wanted.offsets[band],) * count)


def _refuse_one_sided_offset(*scenes: Scene) -> None:
    """Haze alone can make one of two like files seem to have the offset, unless a cirrus band shows it."""
    for doubted, plain in (scenes, scenes[::-1]):
        alike = _storage(doubted.header)[1:] == _storage(plain.header)[1:] and plain.radiometry.is_reflectance
        differ = doubted.radiometry.offset_assumed and not plain.radiometry.offset_assumed
        if alike and differ and not doubted.bands.having("cirrus"):
            raise RadiometryError(
                f"{doubted.name} may have Sentinel-2's +1000 offset and {plain.name} has not; "
                "pass --offset 0 if neither has, or declare the scale and offset in each file"
            )


def _storage(header: Header) -> tuple:
    """The band names, type and scalings. Files that agree in these hold the same kind of values."""
    return [band.description for band in header.bands], header.dtype, {(b.scale, b.offset) for b in header.bands}


def _narrowed(scene: Scene) -> Scene:
    """With `--select` and `--resolution` applied."""
    header, bands, options = at_resolution(scene.header, scene.options.resolution), scene.bands, scene.options
    everything = list(range(len(bands.bands)))
    chosen = everything if options.select is None else bands.select(options.select, header.name)
    chosen = chosen + [index for index in bands.having("alpha") if index not in chosen]

    def stacked(indexes: list[int]) -> Scene:
        own = replace(header, bands=tuple(header.bands[index] for index in indexes))
        stack = Stack(own, (Part(scene.source, bands, indexes, list(range(len(indexes)))),))
        return Scene(stack, own, bands.subset(indexes), options, time=scene.time, assembled=scene.assembled)

    if chosen == everything:
        return scene if header is scene.header else stacked(chosen)
    rules = flag_rules(
        [band.name if band.role == "qa" and i not in chosen else "" for i, band in enumerate(bands.bands)]
    )
    exclusions = (Exclusion(scene.source, header, rules),) if rules else ()
    return replace(stacked(chosen), exclusions=exclusions, assembled=True, whole=(stacked(everything), chosen))


def _open_mask(location: PathOrUrl, scene: Header) -> Exclusion:
    """As in GDAL, zero means "leave out". A product's quality band is read by its own flags instead."""
    raster = Raster(location)
    raster.close()
    header = raster.header
    names = [band.description or "" for band in header.bands]
    named = band_in_name(PurePath(header.name).stem)
    if named and named.band.lower() == "udm2" and len(names) == len(UDM2_BANDS):
        names = list(UDM2_BANDS)
    elif named and names == [""]:
        names = [named.band]
    rules = flag_rules(names)
    if not rules and len(names) > 1:
        raise OptionError(f"--mask needs one band, or a quality band of a product; {header.name} has {len(names)}")
    aligned = raster if header.grid.same_footprint(scene.grid) else on_grid(raster, scene, Resampling.nearest)
    return Exclusion(aligned, scene, rules or {0: partial(_unset, header.nodata)}, own_mask=not rules)


def _unset(nodata: float | None, values: np.ndarray) -> np.ndarray:
    return ((values == 0) | (values == nodata) | np.isnan(values)).view("uint8")
