from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import tiles
from tiling.blend import SharedPatches, covered, cross_fade, faded_patches
from tiling.grid import Window


def computed(shape, tile_size, size, overlap, capacity):
    shared, calls = SharedPatches(capacity), Counter()

    def function(window):
        calls[window] += 1
        return np.ones(window.shape)

    for tile in tiles(shape, tile_size, size, 8):
        core = covered(tile.padded, shape, size)
        assert np.allclose(cross_fade(partial(shared.get, function, core), core, shape, size, overlap), 1)
    return sum(calls.values()) / len(calls)


def test_room_for_two_rows_of_patches_computes_each_once_and_less_room_still_helps():
    plenty, little, none = (computed((512, 512), 64, 32, 4, capacity) for capacity in (54, 16, 1))
    assert plenty == 1 and 1 < little < 0.8 * none


@given(st.tuples(st.integers(1, 90), st.integers(1, 90)), st.integers(8, 64), st.integers(4, 30), st.integers(4, 30))
def test_a_tile_holds_every_patch_of_the_part_that_it_covers(shape, tile_size, rows, columns):
    halo = max(rows, columns) - 1
    for tile in tiles(shape, tile_size, halo, 8):
        core = covered(tile.padded, shape, halo)
        assert core.intersection(tile.core) == tile.core
        assert all(tile.padded.intersection(p) == p for p, _ in faded_patches(core, shape, (rows, columns), 2))


def test_a_failed_patch_is_not_remembered():
    shared, window = SharedPatches(4), Window(0, 0, 2, 2)
    with pytest.raises(ZeroDivisionError):
        shared.get(lambda _: 1 / 0, window, window)
    assert shared.get(lambda _: np.array([7]), window, window) == [7]
