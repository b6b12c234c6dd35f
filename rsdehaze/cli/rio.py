"""`rio dehaze`: `rsdehaze run` as a rasterio plug-in."""

from copy import copy

from rsdehaze.cli.run import run

dehaze = copy(run)
dehaze.name = "dehaze"
