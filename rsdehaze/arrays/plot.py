"""Before, after and the haze map, side by side."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure

from rsdehaze.arrays.api import understand
from rsdehaze.arrays.source import ArraySource, header_with_mask, planes_of
from rsdehaze.errors import OptionError
from rsdehaze.io.describe import describe_scene
from rsdehaze.io.labels import spatial_dims
from rsdehaze.pipeline.layers import layers
from rsdehaze.pipeline.plan import Choice, Plan
from rsdehaze.report.preview import Preview, Stretch
from rsdehaze.scene.scene import Scene
from tiling.grid import Window

MAX_SIDE = 800


def plot(data: xr.DataArray | xr.Dataset, method: str = "auto", date: int = 0, **options: Any) -> Figure:
    """Dehaze a copy reduced to at most 800 pixels a side, and show it. `date` counts along a series."""
    spatial = spatial_dims(data)
    step = math.ceil(max(data.sizes[dim] for dim in spatial) / MAX_SIDE)
    cube, dated = understand(data.isel({dim: slice(None, None, step) for dim in spatial}), method, options, False)
    if date not in range(-len(dated), len(dated)):
        raise OptionError(f"date must count one of the {len(dated)} dates from 0, not {date!r}")
    planes = np.asarray(planes_of(cube)[list(cube.dates)[date]])
    scene = Scene.of(ArraySource(header_with_mask(cube), planes), dated[date])
    choice = Choice.make(scene.header, scene.bands, dated[date])
    plan = Plan.make(choice, scene.header, *scene.survey(dated[date]), dated[date])
    pixels = scene.read(Window.whole(scene.header.shape))
    with torch.inference_mode():
        restored = plan.restore(pixels, plan.tile(pixels.window))
        before, after = (
            torch.where(patch.weight() > 0, patch.image(), torch.nan).cpu().numpy()
            for patch in (restored.patch, replace(restored.patch, values=restored.values))
        )
        haze, uncertainty, classes = layers(restored)[:3]

    stretch = Stretch.fit(
        Preview(before, after, haze, uncertainty, classes), describe_scene(scene.header, plan.radiometry)
    )
    figure, axes = pyplot.subplots(1, 3, figsize=(13, 4.4), layout="constrained")
    axes[0].imshow(stretch.colours(before))
    axes[1].imshow(stretch.colours(after))
    figure.colorbar(axes[2].imshow(haze, vmin=0, vmax=0.8, cmap="magma"), shrink=0.8, label="1 - transmission")
    for panel, title in zip(axes, ("Before", f"After {choice.name}", "Haze"), strict=True):
        panel.set_title(title)
        panel.set_axis_off()
    return figure
