"""Bounded samples of a scene that depend on its shape alone."""

from collections.abc import Iterator
from itertools import product

from tiling.grid import Shape, Window


def lattices(shape: Shape, size: int, count: int) -> Iterator[list[Window]]:
    """Ever denser lattices of windows, which never overlap and in the end cover the scene.

    The first has at most `count` x `count` windows of `size` pixels, spread evenly. An axis no longer than
    that is taken in one piece.
    """
    seen: set[Window] = set()
    whole = [length <= size * count for length in shape]
    while True:
        rows, columns = (
            [(0, length)] if in_one else _spans(length, size, count)
            for length, in_one in zip(shape, whole, strict=True)
        )
        windows = [Window(top, left, bottom, right) for (top, bottom), (left, right) in product(rows, columns)]
        yield [window for window in windows if window not in seen]
        if size * count >= max(shape):
            return
        seen.update(windows)
        count *= 2


def _spans(length: int, size: int, count: int) -> list[Shape]:
    steps = -(-length // size)
    chosen = sorted({int((index + 0.5) * steps / count) for index in range(count)})
    return [(step * size, min((step + 1) * size, length)) for step in chosen]
