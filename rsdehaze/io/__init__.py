"""Reading, regridding and writing scenes, as files or as xarray. No torch."""
