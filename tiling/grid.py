"""Windows, and grids of tiles with halos."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

Shape = tuple[int, int]


class Window(NamedTuple):
    """Rows top..bottom and columns left..right of a scene, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, shape: Shape) -> "Window":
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

    def relative_to(self, outer: "Window") -> "Window":
        return Window(self.top - outer.top, self.left - outer.left, self.bottom - outer.top, self.right - outer.left)

    def intersection(self, other: "Window") -> "Window":
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, max(top, min(self.bottom, other.bottom)), max(left, min(self.right, other.right)))

    def grown(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def snapped(self, step: Shape) -> "Window":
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
    def around(cls, core: Window, shape: Shape, halo: int = 0, align: int = 1) -> "Tile":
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


def tiles(shape: Shape, size: int, halo: int = 0, align: int = 1, region: Window | None = None) -> list[Tile]:
    """Tiles covering `region` (default: the scene). Halos reach outside the region, never outside the scene."""
    return [Tile.around(core, shape, halo, align) for core in split(region or Window.whole(shape), (size, size))]
