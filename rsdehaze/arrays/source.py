"""One date of a cube as a scene."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rsdehaze.arrays.opening import refuse_mixed_scaling
from rsdehaze.errors import SourceError
from rsdehaze.io.cube import Cube
from rsdehaze.options import Options
from rsdehaze.scene.header import Header
from rsdehaze.scene.scene import Scene
from tiling.grid import Window


@dataclass(frozen=True)
class ArraySource:
    """`planes` is NumPy or dask: the bands, and after them the mask if the header has one.

    `fetched` holds windows that are already computed.
    """

    header: Header
    planes: Any
    fetched: dict[Window, np.ndarray] = field(default_factory=dict)

    def read(self, window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        outer = next((outer for outer in self.fetched if outer.intersection(window) == window), None)
        planes = self.fetched[outer][:, *window.relative_to(outer).slices] if outer else self.planes[:, *window.slices]
        if not isinstance(planes, np.ndarray):
            planes = planes.compute(scheduler="synchronous")
        return (planes[:-1], planes[-1] != 0) if self.header.has_mask else (planes, None)

    def close(self) -> None:
        pass


def planes_of(cube: Cube) -> Any:
    """(*dates, plane, y, x), as `ArraySource` takes them."""
    values = cube.array.data
    if cube.valid is None:
        return values
    one_band = cube.array[..., :1, :, :]
    mask = cube.valid.variable.set_dims(dict(one_band.sizes)).transpose(*one_band.dims).data
    planes = np.concatenate([values, mask.astype(values.dtype)], axis=-3)
    return planes if cube.array.chunks else np.asarray(planes)


def header_with_mask(cube: Cube) -> Header:
    return replace(cube.header, has_mask=cube.valid is not None)


def scene_of(data: Any, options: Options) -> Scene:
    """A single scene, read window by window."""
    cube = Cube.of(data, options)
    refuse_mixed_scaling(cube, options.scale, options.offset)
    dates = list(cube.dates)
    if len(dates) != 1:
        raise SourceError(f"expected one scene, but the array holds {len(dates)}; select one date")
    return Scene.of(ArraySource(header_with_mask(cube), planes_of(cube)[dates[0]]), options)
