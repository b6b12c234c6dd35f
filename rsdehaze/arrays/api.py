"""`dehaze` and `estimate_haze`."""

from dataclasses import replace
from typing import Any, TypeVar

import xarray as xr

from rsdehaze.arrays.graph import run_passes
from rsdehaze.arrays.opening import refuse_mixed_scaling
from rsdehaze.errors import OptionError, SourceError
from rsdehaze.io.cube import Cube
from rsdehaze.methods.haze import TOO_THICK
from rsdehaze.options import Options
from rsdehaze.pipeline.layers import CLASS_MEANINGS

Data = TypeVar("Data")

# These act on files; on arrays, xarray's own selection and writing take their place.
FILE_OPTIONS = (
    "reference", "aoi", "aoi_crs", "layers", "polygons", "cog", "co", "overwrite", "report", "scheduler",
    "select", "resolution", "mask",
)  # fmt: skip


def dehaze(data: Data, method: str = "auto", **options: Any) -> Data:
    """Dehaze a DataArray, a Dataset with a variable per band, or a NumPy array, and return the same kind.

    Dask-backed data stays lazy. Each date gets its own haze, and all share one level. `options` are those of
    `dehaze_file` that describe the scene or the method; `scale` and `offset` may also vary by date.
    """
    cube, dated = understand(data, method, options, layers=False)
    values, _, choice = run_passes(cube, dated)
    return cube.rebuild(xr.DataArray(values, dims=cube.array.dims), choice.provenance(dated[0]))


def estimate_haze(data: Any, method: str = "auto", **options: Any) -> xr.Dataset:
    """The haze that `dehaze` would remove: `haze_amount`, `uncertainty`, `class`, `transmission` and `usable`.

    `usable` is true where a pixel is valid and either clear or recoverable.
    """
    cube, dated = understand(data, method, options, layers=True)
    values, scene, choice = run_passes(cube, dated)
    array, band = cube.array, cube.array.dims[-3]
    flat = [dim for dim in array.dims if dim != band]
    haze, uncertainty, classes = (xr.Variable(flat, values[..., index, :, :]) for index in range(3))
    layers = xr.Dataset(
        {
            "haze_amount": haze,
            "uncertainty": uncertainty,
            "class": xr.Variable(flat, classes.data, {"classes": CLASS_MEANINGS}),
            "transmission": (array.dims, values[..., 3:, :, :]),
            "usable": classes < TOO_THICK,
        },
        array.isel({band: scene.bands.having("spectral")}).coords,
        choice.provenance(dated[0]),
    )
    return layers.rio.set_spatial_dims(flat[-1], flat[-2]).rio.write_crs(cube.header.crs) if cube.header.crs else layers


def understand(data: Any, method: str, given: dict[str, Any], layers: bool) -> tuple[Cube, list[Options]]:
    if misplaced := [name for name in FILE_OPTIONS if name in given]:
        raise OptionError(f"{misplaced[0]} applies to files, not arrays; see open_scene and dehaze_file")
    scaling = {name: given.pop(name, None) for name in ("scale", "offset")}
    options = Options.parse(method=method, layers=layers, report=False, **given)
    cube = Cube.of(data, options)
    refuse_mixed_scaling(cube, **scaling)
    tables = {name: table for name, value in scaling.items() if (table := cube.per_date(name, value)) is not None}
    parsed = [Options.parse(**{name: table[date] for name, table in tables.items()}) for date in cube.dates]
    if not parsed:
        raise SourceError("the array holds no dates")
    return cube, [replace(options, scale=own.scale, offset=own.offset) for own in parsed]
