"""The default tile size: as large as memory allows, since halos are wasted work."""

from rsdehaze.scene.header import Header

SIZES = (2048, 1536, 1024, 512, 256, 128)
TILE_BYTES = 40 * 2**20
# A method that works at full resolution holds about this much per value of a tile.
FINE_BYTES_PER_VALUE = 9


def default_tile_size(header: Header, coarse: bool, layers: bool, reference: bool = False) -> int:
    per_value = (header.dtype.itemsize if coarse else FINE_BYTES_PER_VALUE) + 8 * layers
    # Wide types are copied to float32, and even one band has a validity mask and fields of its own.
    per_pixel = max(len(header.bands), 4) * max(per_value, 2)
    # Decoded blocks and strips are kept for the next tile, and a reference is a second scene.
    stored = header.storage
    crowded = reference or "COMPRESSION" in stored or "STRIPS" in stored or stored.get("DRIVER", "GTiff") != "GTiff"
    return next((size for size in SIZES[crowded:] if size * size * per_pixel <= TILE_BYTES), SIZES[-1])
