"""xarray and NumPy in, the same out."""
