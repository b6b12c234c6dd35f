"""Windows, grids of tiles with halos, and bounded samples of a scene."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

Shape = tuple[int, int]


class Window(NamedTuple):
    """Rows top..bottom and columns left..right of a scene, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, shape: Shape) -> Window:
        return cls(0, 0, *shape)

    @property
    def shape(self) -> Shape:
        return self.bottom - self.top, self.right - self.left

    @property
    def area(self) -> int:
        return max(0, self.bottom - self.top) * max(0, self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def ranges(self) -> tuple[Shape, Shape]:
        return (self.top, self.bottom), (self.left, self.right)

    def moved(self, down: int, across: int) -> Window:
        return Window(self.top + down, self.left + across, self.bottom + down, self.right + across)

    def relative_to(self, outer: Window) -> Window:
        return self.moved(-outer.top, -outer.left)

    def intersection(self, other: Window) -> Window:
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, max(top, min(self.bottom, other.bottom)), max(left, min(self.right, other.right)))

    def grown(self, margin: int) -> Window:
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def snapped(self, step: Shape) -> Window:
        """The smallest window around this one whose edges lie on multiples of `step`."""
        rows, columns = step
        return Window(
            self.top // rows * rows,
            self.left // columns * columns,
            round_up(self.bottom, rows),
            round_up(self.right, columns),
        )


@dataclass(frozen=True)
class Tile:
    """`core` is what a tile produces; `padded` is what it reads."""

    core: Window
    padded: Window

    @classmethod
    def around(cls, core: Window, shape: Shape, halo: int = 0, align: int = 1) -> Tile:
        """Pad by at least `halo`, out to multiples of `align` from the scene's origin, stopping at its edges."""
        return cls(core, core.grown(halo).snapped((align, align)).intersection(Window.whole(shape)))

    @property
    def inner(self) -> Window:
        """The core within an array that holds the padded window."""
        return self.core.relative_to(self.padded)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def split(region: Window, size: Shape) -> Iterator[Window]:
    """Cover `region` exactly once, row by row; the last row and column may be thinner."""
    for top in range(region.top, region.bottom, size[0]):
        for left in range(region.left, region.right, size[1]):
            yield Window(top, left, min(top + size[0], region.bottom), min(left + size[1], region.right))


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


def thinning_step(windows: Iterable[Window], pixels: int) -> int:
    """The step that leaves about `pixels` of the windows' pixels. It is odd, so that it meets odd and even columns."""
    return 1 + 2 * (sum(window.area for window in windows) // (2 * pixels))


def _spans(length: int, size: int, count: int) -> list[Shape]:
    steps = -(-length // size)
    chosen = sorted({int((index + 0.5) * steps / count) for index in range(count)})
    return [(step * size, min((step + 1) * size, length)) for step in chosen]
