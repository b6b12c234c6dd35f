import threading
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import minimum_filter

from tests.support import tiles
from tiling.blend import cross_fade
from tiling.grid import Tile, Window, lattices, split
from tiling.lazy import Graph
from tiling.reduce import Sums
from tiling.schedule import stream

shapes = st.tuples(st.integers(1, 70), st.integers(1, 70))
sizes = st.integers(5, 80)


def map_tiles(function, array, size, halo):
    graph, shape = Graph("test"), array.shape[-2:]

    def task(index, core):
        tile = Tile.around(core, shape, halo)
        return lambda values: function(values)[:, *tile.inner.slices], graph.window(array, index, tile.padded)

    return graph.array("mapped", task, array.shape, (size, size), array.dtype)


def noise(shape):
    return np.random.default_rng(0).random((2, *shape))


@given(shapes, sizes, st.integers(0, 40), st.sampled_from([1, 8]))
def test_cores_cover_each_pixel_once_and_halos_reach_far_enough(shape, size, halo, align):
    covered = np.zeros(shape, int)
    for tile in tiles(shape, size, halo, align):
        covered[tile.core.slices] += 1
        needed = tile.core.grown(halo).intersection(Window.whole(shape))
        assert tile.padded.intersection(needed) == needed
        assert tile.padded.top % align == tile.padded.left % align == 0
    assert (covered == 1).all()


@given(shapes, sizes, st.integers(0, 12), st.tuples(st.integers(1, 2), sizes, sizes))
def test_halo_and_crop_equals_the_untiled_filter_for_any_chunking(shape, size, radius, chunks):
    def erode(values):
        return minimum_filter(values, (1, 2 * radius + 1, 2 * radius + 1), mode="nearest")

    image = noise(shape)
    lazy = map_tiles(erode, da.from_array(image, chunks), size, radius)
    assert np.array_equal(lazy.compute(scheduler="sync"), erode(image))


@given(shapes, sizes)
def test_reductions_do_not_depend_on_the_tiles(shape, size):
    image = noise(shape)
    total = sum((Sums.of(bands=image[:, *tile.core.slices].sum((1, 2))) for tile in tiles(shape, size)), Sums())
    assert np.allclose(total["bands"], image.sum((1, 2)))


@given(shapes, sizes, st.integers(8, 40), st.floats(0, 0.7))
def test_cross_fade_weights_sum_to_one(shape, size, patch, overlap):
    image = noise(shape)
    for core in split(Window.whole(shape), (size, size)):
        blended = cross_fade(lambda window: image[:, *window.slices], core, shape, patch, int(patch * overlap))
        assert np.allclose(blended, image[:, *core.slices], atol=1e-6)


def test_cross_fade_spreads_the_step_between_patches_over_the_overlap():
    shape = (8, 200)
    blended = cross_fade(lambda window: np.full(window.shape, float(window.left)), Window.whole(shape), shape, 64, 32)
    assert np.abs(np.diff(blended)).max() < 2  # patches differ by 32


@given(st.tuples(st.integers(1, 900), st.integers(1, 900)), st.sampled_from([16, 50]), st.integers(1, 6))
def test_lattices_start_bounded_and_end_by_covering_the_scene_once(shape, size, count):
    rounds = list(lattices(shape, size, count))
    assert 0 < sum(window.area for window in rounds[0]) <= (size * count) ** 2
    covered = np.zeros(shape, int)
    for window in (window for windows in rounds for window in windows):
        covered[window.slices] += 1
    assert (covered == 1).all()


def test_stream_consumes_on_the_calling_thread_with_few_results_in_flight():
    made, consumed, threads = [], [], set()

    def consume(item, result):
        assert result == -item and len(made) - len(consumed) <= 4
        threads.add(threading.current_thread())
        consumed.append(item)

    stream(lambda item: made.append(item) or -item, range(100), consume, workers=3)
    assert sorted(consumed) == list(range(100))
    assert threads == {threading.current_thread()}


def test_stream_stops_at_the_first_failure():
    started = []
    with pytest.raises(ZeroDivisionError):
        stream(lambda item: started.append(item) or 1 / (item - 3), range(1000), lambda *_: None, workers=1)
    assert len(started) < 10


def test_a_halo_does_not_keep_a_large_array_in_memory():
    shape = (16384, 1024)
    array = da.random.default_rng(0).random((1, *shape), chunks=256)
    lazy = map_tiles(lambda values: values, array, 256, 32)
    tracemalloc.start()
    mean = lazy.mean().compute(scheduler="sync")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mean == pytest.approx(0.5, abs=0.01) and peak < array.nbytes / 4
