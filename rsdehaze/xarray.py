"""Importing this module adds the `.haze` accessor to DataArrays and Datasets."""

# So that `inspect.signature` works without importing matplotlib.
from __future__ import annotations

import math
from dataclasses import replace
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from rsdehaze.api import dehaze, estimate_haze
from rsdehaze.errors import MethodError, OptionError
from rsdehaze.io.cube import Cube
from rsdehaze.io.labels import spatial_dims
from rsdehaze.options import ReadOptions
from rsdehaze.report.preview import Preview, Stretch
from tiling.grid import Window

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MAX_PLOT_SIDE = 800


@xr.register_dataarray_accessor("haze")
@xr.register_dataset_accessor("haze")
class HazeAccessor:
    """`data.haze.dehaze(...)` is `rsdehaze.dehaze(data, ...)`, and `data.haze.estimate(...)` is `estimate_haze`."""

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data
        self.dehaze = update_wrapper(partial(dehaze, data), dehaze, ["__doc__"], [])
        self.estimate = update_wrapper(partial(estimate_haze, data), estimate_haze, ["__doc__"], [])
        del self.dehaze.__wrapped__, self.estimate.__wrapped__  # so that help() shows them without `data`

    def plot(self, method: str = "auto", date: int = 0, **options: Any) -> Figure:
        """Show the scene before and after, and its haze, from a copy of at most 800 pixels a side.

        Args:
            method: As for `rsdehaze.dehaze`.
            date: Which date of a series to show, counted from 0.
            **options: The keywords of `rsdehaze.dehaze`.

        Returns:
            A matplotlib figure of three panels.
        """
        from matplotlib import pyplot

        spatial = spatial_dims(self._data)
        step = math.ceil(max(self._data.sizes[dim] for dim in spatial) / MAX_PLOT_SIDE)
        data = self._data.isel({dim: slice(None, None, step) for dim in spatial}).chunk()
        result, read = dehaze(data, method, **options), ReadOptions.among(options | {"scale": None, "offset": None})
        cube = Cube.of(data, read)
        if date not in range(-len(cube.dates), len(cube.dates)):
            raise OptionError(f"date must count one of the {len(cube.dates)} dates from 0, not {date!r}")
        before, after = (
            Cube.of(one, read).scenes(read, options.get("scale"), options.get("offset"))[date] for one in (data, result)
        )
        before, whole = before.survey()[0], Window.whole(before.grid.shape)
        images = before.image(whole), replace(after, settled=before.radiometry).image(whole)
        try:
            layers = estimate_haze(data, method, **options)
            haze, classes = (layers[name][cube.dates[date]].values for name in ("haze_amount", "class"))
        except MethodError:  # not every method maps haze
            haze = classes = np.full(whole.shape, np.nan)
        stretch = Stretch.fit(Preview(*images, haze, haze, classes), before.describe())
        figure, axes = pyplot.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
        axes[0].imshow(stretch.colours(images[0]))
        axes[1].imshow(stretch.colours(images[1]))
        figure.colorbar(axes[2].imshow(haze, vmin=0, vmax=0.8, cmap="magma"), shrink=0.8, label="1 - transmission")
        titles = "Before", f"After {result.attrs.get('RSDEHAZE_METHOD', method)}", "Haze"
        for panel, title in zip(axes, titles, strict=True):
            panel.set_title(title)
            panel.set_axis_off()
        return figure
