"""JPEG 2000, which costs more to decode than to dehaze."""

import math

from rsdehaze.options import PathOrUrl
from rsdehaze.scene.cache import ChunkCache
from rsdehaze.scene.raster import SMALLEST_CHUNK, Raster
from tiling.grid import Shape, round_up

# A row of tiles with its halos touches three rows of blocks, two of which the next row needs again.
ROWS_KEPT = 3
# Enough for a 10 m band of Sentinel-2; a wider file decodes its blocks again instead.
MOST_BYTES_KEPT = 80 * 2**20


class _RowCache(ChunkCache):
    def keep_rows(self, bytes_per_pixel: int) -> "_RowCache":
        wanted = ROWS_KEPT * (math.ceil(self._whole.right / self._chunk[1]) + 1)
        if wanted * math.prod(self._chunk) * bytes_per_pixel <= MOST_BYTES_KEPT:
            self._capacity = wanted
        return self


class SlowRaster(Raster):
    """Keeps whole rows of blocks, so that a pass over the scene decodes each once."""

    def __init__(self, location: PathOrUrl, name: str | None = None) -> None:
        super().__init__(location, name)
        with self._dataset() as dataset:
            rows, columns = dataset.block_shapes[0]
        chunk: Shape = round_up(SMALLEST_CHUNK, rows), round_up(SMALLEST_CHUNK, columns)
        cache = _RowCache(self._read_values, self.header.shape, chunk)
        self._values = cache.keep_rows(self.header.dtype.itemsize * len(self.header.bands)).read
