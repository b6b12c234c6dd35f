"""The bounded sample of a scene from which everything scene-wide is decided."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.validity import Pixels
from tiling.grid import Window
from tiling.lattice import lattices
from tiling.schedule import default_workers

WINDOWS_A_SIDE = 6
# Fewer valid pixels than this, and the lattice has missed the ground in a scene that is mostly nodata.
ENOUGH_PIXELS = 2**15
MAX_VALUES_PER_BAND = 2**18


def sample_windows(header: Header) -> Iterator[list[Window]]:
    """Batches of windows: the lattice that is always read, then the ones tried if it finds too little."""
    count = len(header.bands)
    size = 256 if count <= 16 else 128 if count <= 64 else 64
    batch = WINDOWS_A_SIDE**2
    for lattice in lattices(header.shape, size, WINDOWS_A_SIDE):
        for start in range(0, len(lattice), batch):
            yield lattice[start : start + batch]


def take_sample(read: Callable[[Window], Pixels], header: Header, bands: BandSet) -> list[Pixels]:
    """The windows that hold valid pixels. Depends on neither tile size nor area of interest."""
    sample: list[Pixels] = []
    found = 0
    spectral = bands.having("spectral")
    with ThreadPoolExecutor(default_workers()) as pool:
        for windows in sample_windows(header):
            for pixels in pool.map(read, windows):
                valid = pixels.window.area if pixels.valid is None else int(pixels.valid[spectral].any(0).sum())
                if valid:
                    sample.append(pixels)
                    found += valid
            if found >= ENOUGH_PIXELS:
                break
    return sample


def percentiles(sample: list[Pixels], indexes: list[int], levels: list[float]) -> np.ndarray:
    """(level, band) percentiles of the stored values; NaN for a band with none."""
    step = 1 + 2 * (sum(pixels.window.area for pixels in sample) // (2 * MAX_VALUES_PER_BAND))
    columns = []
    for index in indexes:
        values = np.sort(np.concatenate([[], *(pixels.valid_values(index)[::step] for pixels in sample)]))
        ranks = (np.array(levels) / 100 * (len(values) - 1)).round().astype(int)
        columns.append(values[ranks] if len(values) else np.full(len(levels), np.nan))
    return np.array(columns).T
