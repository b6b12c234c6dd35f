"""The least a run could cost: the imports, and a plain copy stored as rsdehaze would store it.

python benchmarks/floor.py FILE_OR_FOLDER [--cog]
"""

import os
import sys
from pathlib import Path

import dask.local  # noqa: F401
import rasterio
import rasterio.shutil
import torch  # noqa: F401

given = Path(sys.argv[1])
for path in given.iterdir() if given.is_dir() else [given]:
    with rasterio.Env(GDAL_CACHEMAX=64 << 20, GDAL_NUM_THREADS="ALL_CPUS"), rasterio.open(path) as source:
        codec = source.profile.get("compress", "none") if source.driver == "GTiff" else "deflate"
        options = {"driver": "GTiff", "tiled": True, "blockxsize": 512, "blockysize": 512, "compress": codec}
        options |= {} if codec == "none" else {"zlevel": 1, "predictor": 2}
        if "--cog" in sys.argv:
            options = {"driver": "COG", "level": 1, "predictor": "yes", "compress": "deflate", "resampling": "average"}
        rasterio.shutil.copy(source, f"{path.stem}.tif", **options)
os._exit(0)
