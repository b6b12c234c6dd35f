"""Rasters beside a scene that keep pixels out of it: `--mask`, and the flags of a product."""

from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
from rasterio.enums import Resampling

from rsdehaze.errors import OptionError
from rsdehaze.io.products.band_files import UDM2_BANDS, band_in_name
from rsdehaze.io.raster import Raster
from rsdehaze.io.regrid import on_grid, same_grid
from rsdehaze.io.resample import Sampling, same_footprint
from rsdehaze.options import PathOrUrl
from rsdehaze.scene.header import Header
from rsdehaze.scene.validity import Rule, flag_rule
from tiling.grid import Window

if TYPE_CHECKING:
    from rsdehaze.scene.scene import Source


@dataclass(frozen=True)
class Exclusion:
    source: "Source"
    rules: dict[int, Rule]
    """By band of the source."""
    own_mask: bool = False
    """Whether pixels that the source itself masks are excluded too."""

    def excluded(self, window: Window, grid: Header) -> np.ndarray:
        """A pixel of the grid is excluded if any part of it is."""
        if same_grid(self.source.header, grid):
            return self._read(window)
        sampling, excluded = Sampling.between(self.source.header, grid), np.empty(window.shape, bool)
        for piece in sampling.pieces(window):
            own = self._read(piece.source)
            inside = piece.target.relative_to(window).slices
            excluded[inside] = piece.total(own) > 0 if sampling.coarsens else piece.nearest(own)
        return excluded

    def _read(self, window: Window) -> np.ndarray:
        values, mask = self.source.read(window)
        excluded = np.logical_or.reduce([rule(values[index]) for index, rule in self.rules.items()])
        return excluded | ~mask if self.own_mask and mask is not None else excluded


def flag_rules(names: list[str]) -> dict[int, Rule]:
    return {index: rule for index, name in enumerate(names) if (rule := flag_rule(name))}


def open_mask(location: PathOrUrl, grid: Header) -> Exclusion:
    """As in GDAL, zero means "leave out". A product's quality band is read by its own flags instead."""
    raster = Raster(location)
    header = raster.header
    names = [band.description or "" for band in header.bands]
    named = band_in_name(PurePath(header.name).stem)
    if named and named.band.lower() == "udm2" and len(names) == len(UDM2_BANDS):
        names = list(UDM2_BANDS)
    elif named and names == [""]:
        names = [named.band]
    rules = flag_rules(names)
    try:
        if not rules and len(names) > 1:
            raise OptionError(f"--mask needs one band, or a quality band of a product; {header.name} has {len(names)}")
        aligned = raster if same_footprint(header, grid) else on_grid(raster, grid, Resampling.nearest)
    finally:
        raster.close()
    return Exclusion(aligned, rules or {0: partial(_unset, header.nodata)}, own_mask=not rules)


def _unset(nodata: float | None, values: np.ndarray) -> np.ndarray:
    return (values == 0) | (values == nodata) | np.isnan(values)
