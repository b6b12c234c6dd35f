"""`rio dehaze`: `rsdehaze run` as a rasterio plug-in."""

from copy import copy

from rsdehaze.cli.dehazing import run

dehaze = copy(run)
dehaze.name = "dehaze"
