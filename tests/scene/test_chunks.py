import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from rsdehaze.io.chunks import Spill
from tiling.grid import Window

WINDOWS = [Window(number, 0, 2 * number + 1, 7) for number in range(9)]


def values(window):
    return np.random.default_rng(window.top).integers(0, 9999, (2, *window.shape), "uint16")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(100, 2000), st.lists(st.sampled_from(WINDOWS), max_size=40))
def test_a_spill_of_any_size_gives_what_was_decoded(capacity, windows):
    load = Spill(capacity).keeping(values)
    for window in windows:
        np.testing.assert_array_equal(load(window), values(window))


def test_chunks_are_decoded_again_if_there_is_no_room(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    load = Spill(1000).keeping(values)
    for window in WINDOWS[:2] * 2:
        np.testing.assert_array_equal(load(window), values(window))
