import cv2
import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from rsdehaze.ops import filters
from rsdehaze.ops.cells import CELL, Spread, pool
from tiling.grid import Window, split

shapes = st.tuples(st.integers(1, 40), st.integers(1, 40))


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@given(shapes, st.integers(0, 25))
def test_window_filters_match_scipy(shape, radius):
    image, size = noise(*shape), 2 * radius + 1
    assert np.array_equal(filters.minimum(image, radius), ndimage.minimum_filter(image, size, mode="nearest"))
    assert np.array_equal(filters.maximum(image, radius), ndimage.maximum_filter(image, size, mode="nearest"))
    expected = ndimage.uniform_filter(image.double(), size, mode="constant") * size**2
    assert np.allclose(filters.box_sum(image, radius), expected, rtol=1e-5)


def test_guided_filter_matches_opencv_away_from_the_edge():
    guide, image = noise(2, 60, 60)
    ours = filters.guided(guide, image, torch.ones(60, 60), 5, 0.01)
    assert np.allclose(
        ours[10:-10, 10:-10],
        cv2.ximgproc.guidedFilter(guide.numpy(), image.numpy(), 5, 0.01)[10:-10, 10:-10],
        atol=1e-4,
    )


@given(shapes, st.floats(0, 1))
def test_cells_hold_the_statistics_of_valid_pixels_only(shape, invalid_share):
    image, chance = noise(2, 1, *shape)
    valid = chance >= invalid_share
    cells = pool(torch.where(valid, image, torch.nan), None if valid.all() else valid)
    for window in split(Window.whole(shape), (CELL, CELL)):
        kept = image[0][window.slices][valid[0][window.slices]].numpy()
        expected = (kept.min(), kept.mean(), kept.std(), kept.size / CELL**2) if kept.size else (0, 0, 0, 0)
        found = [part[0, window.top // CELL, window.left // CELL] for part in cells.parts()[:4]]
        assert np.allclose(found, expected, atol=1e-5)


@given(st.integers(0, 39), st.integers(0, 55), st.integers(1, 40), st.integers(1, 56))
def test_spread_is_bilinear_over_any_window(top, left, rows, columns):
    field = noise(3, 5, 7)
    window = Window(top, left, top + rows, left + columns).intersection(Window.whole((40, 56)))
    whole = torch.nn.functional.interpolate(field[None], scale_factor=CELL, mode="bilinear")[0]
    assert torch.allclose(Spread(field).over(window), whole[:, *window.slices], atol=1e-6)


def test_a_few_invalid_pixels_are_pooled_as_many_are():
    image, valid = noise(3, 64, 72), torch.ones((3, 64, 72), dtype=torch.bool)
    valid[1, 9, 20] = valid[:, 40:48, 8:16] = False
    image[~valid] = torch.nan
    few, ragged = pool(image, valid, [1, 2]), pool(image[..., :70], valid[..., :70], [1, 2])
    for found, expected in zip(few.parts(), ragged.parts(), strict=True):
        assert torch.allclose(found[..., :8], expected[..., :8], atol=1e-6)
