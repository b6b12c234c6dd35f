"""Importing this module adds the `.haze` accessor to DataArrays and Datasets."""

from typing import TYPE_CHECKING, Any

import xarray as xr

from rsdehaze.arrays.api import dehaze, estimate_haze

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@xr.register_dataarray_accessor("haze")
@xr.register_dataset_accessor("haze")
class HazeAccessor:
    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    def dehaze(self, method: str = "auto", **options: Any) -> Any:
        """See `rsdehaze.dehaze`."""
        return dehaze(self._data, method, **options)

    def estimate(self, method: str = "auto", **options: Any) -> xr.Dataset:
        """See `rsdehaze.estimate_haze`."""
        return estimate_haze(self._data, method, **options)

    def plot(self, method: str = "auto", date: int = 0, **options: Any) -> "Figure":
        """Before, after and the haze map, from a reduced copy. `date` counts along a series."""
        from rsdehaze.arrays.plot import plot

        return plot(self._data, method, date, **options)
