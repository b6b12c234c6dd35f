"""Overlapping tiles over dask. Internal to rsdehaze; knows nothing of haze, torch or files."""
