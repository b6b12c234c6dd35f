"""The coarse grid: pooling pixels into cells, summarising a scene's cells, and spreading fields over pixels again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad, pixel_unshuffle

from tiling.grid import Window, round_up

CELL = 8
# On a CPU, strips of this many values keep every temporary in cache; that is worth a factor of three.
CPU_STRIP_VALUES = 2**19
SPREAD_RUN_CELLS = 8


@dataclass(frozen=True)
class Cells:
    """Per band and cell, statistics of the valid pixels and the share that is valid. All 0 where none is."""

    minimum: Tensor
    mean: Tensor
    deviation: Tensor
    weight: Tensor
    roughness: Tensor
    """The mean size of the second difference between rows. Ground is rough from pixel to pixel, and cloud is not."""

    def parts(self) -> tuple[Tensor, ...]:
        return self.minimum, self.mean, self.deviation, self.weight, self.roughness

    def rescaled(self, scale: Tensor, offset: Tensor) -> Cells:
        """The cells of `pixels * scale + offset`, for a positive scale."""
        offset = offset * (self.weight > 0)
        minimum, mean = self.minimum * scale + offset, self.mean * scale + offset
        return Cells(minimum, mean, self.deviation * scale, self.weight, self.roughness * scale)

    def select(self, bands: slice) -> Cells:
        return Cells(*(part[..., bands, :, :] for part in self.parts()))


def side_by_side(images: Sequence[Tensor]) -> Tensor:
    """Images of any sizes as one of a single row."""
    return torch.cat([image.flatten(-2) for image in images], -1).unsqueeze(-2)


def joined(sample: Sequence[Cells]) -> Cells:
    return Cells(*map(side_by_side, zip(*(cells.parts() for cells in sample), strict=True)))


def cells_under(window: Window) -> Window:
    """The cells that a window of pixels touches."""
    return Window(*(edge // CELL for edge in window.snapped((CELL, CELL))))


def strips(planes: int, window: Window, device: torch.device) -> Iterator[Window]:
    """Cut a window into runs of rows, at multiples of CELL."""
    rows = round_up(window.bottom, CELL)
    if device.type == "cpu":
        rows = max(1, CPU_STRIP_VALUES // (planes * window.shape[1] * CELL)) * CELL
    for top in range(window.top // CELL * CELL, window.bottom, rows):
        yield Window(max(top, window.top), window.left, min(top + rows, window.bottom), window.right)


def pool(values: Tensor, valid: Tensor | None = None, bands: Sequence[int] | None = None) -> Cells:
    """Pool (band, row, column) values of any stored type. Cells at the far edges may be partial."""
    if valid is not None and values.is_cpu and (cells := _pool_around_specks(values, valid, bands)):
        return cells
    count = len(values) if bands is None else len(bands)
    parts = []
    for strip in strips(count, Window.whole((values.shape[1], values.shape[2])), values.device):
        known = None if valid is None else valid[:, *strip.slices]
        if known is not None and bands is not None:
            known = of_bands(known, bands)
        parts.append(_pool_strip(floats(values[:, *strip.slices], bands), known))
    return Cells(*(torch.cat(part, 1) for part in zip(*parts, strict=True)))


def _pool_around_specks(values: Tensor, valid: Tensor, bands: Sequence[int] | None) -> Cells | None:
    """Weights double the time, so if few cells have an invalid pixel, only those are pooled again with them."""
    count, height, width = values.shape
    if height % CELL or width % CELL:
        return None
    whole = valid.view(torch.uint8).unflatten(1, (-1, CELL)).amin(2).amin(0).unflatten(1, (-1, CELL)).amin(2)
    rows, columns = (whole == 0).nonzero(as_tuple=True)
    if not 0 < len(rows) < whole.numel() / 10:
        return None

    def in_one_row(planes: Tensor) -> Tensor:
        blocks = planes.numpy().reshape(count, height // CELL, CELL, width // CELL, CELL)
        return torch.from_numpy(blocks[:, rows.numpy(), :, columns.numpy()]).permute(1, 2, 0, 3).flatten(2)

    cells, again = pool(values, None, bands), pool(in_one_row(values), in_one_row(valid), bands)
    for part, correct in zip(cells.parts(), again.parts(), strict=True):
        part[:, rows, columns] = correct[:, 0]
    return cells


def runs(bands: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Consecutive runs of `bands`, as (positions in the list, band numbers). torch cannot index uint16 by list."""
    start = 0
    for stop in range(1, len(bands) + 1):
        if stop == len(bands) or bands[stop] != bands[stop - 1] + 1:
            yield slice(start, stop), slice(bands[start], bands[stop - 1] + 1)
            start = stop


def of_bands(planes: Tensor, bands: Sequence[int]) -> Tensor:
    """Some of the planes: a view if they are consecutive. Indexing by a list would make a GPU wait for the list."""
    parts = [planes[source] for _, source in runs(bands)]
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def floats(values: Tensor, bands: Sequence[int] | None = None) -> Tensor:
    """A float32 copy of some bands."""
    bands = range(len(values)) if bands is None else bands
    result = torch.empty((len(bands), *values.shape[1:]), dtype=torch.float32, device=values.device)
    for place, source in runs(bands):
        result[place] = values[source]
    return result


def _pool_strip(image: Tensor, valid: Tensor | None) -> tuple[Tensor, ...]:
    count, rows, columns = image.shape
    margins = (0, -columns % CELL, 0, -rows % CELL)
    weight = None
    if valid is not None:
        weight = valid.view(torch.uint8).float()
        image = image.nan_to_num_(0, 0, 0).mul_(weight)
    if any(margins):
        weight = pad(torch.ones_like(image) if weight is None else weight, margins)
        image = pad(image, margins)
    shape = (count, image.shape[1] // CELL, CELL, image.shape[2])
    image = image.view(shape)

    # Rows first: that reduction is vectorised, and leaves an eighth for the slower one along columns.
    def total(strip: Tensor) -> Tensor:
        return strip.sum(2).unflatten(2, (-1, CELL)) @ strip.new_ones(CELL)

    def least(strip: Tensor) -> Tensor:
        return max_pool1d(strip.amin(2).neg_(), CELL).neg_()

    above, middle, below = (slice(row, row + 4, 3) for row in (1, 2, 3))  # two runs of three rows in each cell
    bends = (image[:, :, above] + image[:, :, below]).sub_(image[:, :, middle], alpha=2).abs_()
    if weight is None:
        minimum, mean = least(image), total(image) / CELL**2
        number = divisor = torch.full_like(mean, CELL**2)
        roughness = total(bends) / (2 * CELL)
    else:
        weight = weight.view(shape)
        number = total(weight)
        divisor = number.clamp_min(1)
        minimum = least((1 - weight).mul_(torch.finfo(image.dtype).max).add_(image)) * (number > 0)
        mean = total(image) / divisor
        whole = weight[:, :, above] * weight[:, :, middle] * weight[:, :, below]
        roughness = total(bends.mul_(whole)) / total(whole).clamp_min(1)
    image.sub_(mean.repeat_interleave(CELL, 2).unsqueeze(2))
    if weight is not None:
        image.mul_(weight)
    return minimum, mean, (total(image.mul_(image)) / divisor).sqrt(), number / CELL**2, roughness


def halved(image: Tensor) -> Tensor:
    """The means of 2 x 2 pixels, in an image of even size."""
    rows = image[..., ::2, :] + image[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]).mul_(0.25)


def texture(blocks: Tensor) -> Tensor:
    """A `halved` image (..., row, column) as (..., 16, cell row, cell column) departures from each cell's mean.

    Means of 2 x 2 pixels still agree between dates that lie a pixel apart. A cell with a NaN has no texture.
    """
    places = pixel_unshuffle(blocks.unsqueeze(-3), CELL // 2)
    return (places - places.mean(-3, keepdim=True)).nan_to_num_(0, 0, 0)


class Spread:
    """Bilinear interpolation of a (plane, cell row, cell column) field onto the pixels of any window."""

    def __init__(self, field: Tensor) -> None:
        self._field = pad(field, (1, SPREAD_RUN_CELLS, 1, 1), mode="replicate")
        centres = (torch.arange(SPREAD_RUN_CELLS * CELL, device=field.device) + 0.5) / CELL
        cells = torch.arange(SPREAD_RUN_CELLS + 2, device=field.device)[:, None] - 0.5
        self._across = (1 - (centres - cells).abs()).clamp_min(0)
        self._down = centres[:CELL, None] - 0.5

    def over(self, window: Window) -> Tensor:
        outer = window.snapped((CELL, CELL))
        top, left, bottom, right = (edge // CELL for edge in outer)
        field = self._field[:, top : bottom + 2, left : left + round_up(right - left, SPREAD_RUN_CELLS) + 2]
        # A matrix product across, then one pass down, is eight times faster than interpolate().
        rows = (field.unfold(2, SPREAD_RUN_CELLS + 2, SPREAD_RUN_CELLS).contiguous() @ self._across).flatten(2)
        middle, slope = rows[:, 1:-1, None], rows.diff(dim=1)[:, :, None]
        result = rows.new_empty((len(rows), bottom - top, CELL, rows.shape[2]))
        halves = zip((slope[:, :-1], slope[:, 1:]), self._down.chunk(2), result.chunk(2, 2), strict=True)
        for side, distance, half in halves:
            torch.addcmul(middle, side, distance, out=half)
        return result.flatten(1, 2)[:, *window.relative_to(outer).slices]


def quantiles(values: Tensor, known: Tensor, levels: tuple[float, ...]) -> Tensor:
    """Nearest-rank quantiles along the last axis, which they replace; 0 where nothing is known."""
    count = known.sum(-1, keepdim=True)
    ordered = torch.where(known, values, torch.inf).sort(-1).values
    ranks = ((count - 1).clamp_min(0) * values.new_tensor(levels)).round().long()
    return torch.where(count > 0, ordered.gather(-1, ranks), 0)


@dataclass(frozen=True)
class Summary:
    """Each is (..., band, 1, 1), so that it broadcasts over cells."""

    darkest: Tensor
    dark: Tensor
    typical: Tensor
    bright: Tensor
    contrast: Tensor

    @classmethod
    def of(cls, cells: Cells) -> Summary:
        minimum, mean, deviation, weight = (part.flatten(-2) for part in cells.parts()[:4])
        known = weight > 0
        facts = [
            quantiles(minimum, known, (0.01, 0.25)),
            quantiles(mean, known, (0.5, 0.9)),
            quantiles(deviation, known, (0.6,)),
        ]
        return cls(*torch.cat(facts, -1)[..., None].split(1, -2))

    def parts(self) -> tuple[Tensor, ...]:
        return self.darkest, self.dark, self.typical, self.bright, self.contrast

    def rescaled(self, scale: Tensor, offset: Tensor) -> Summary:
        darkest, dark, typical, bright = (part * scale + offset for part in self.parts()[:4])
        return Summary(darkest, dark, typical, bright, self.contrast * scale)

    @property
    def spread(self) -> Tensor:
        """How far ordinary ground lies above the darkest: the only unit that an uncalibrated band offers."""
        return (self.typical - self.darkest + self.contrast).clamp_min(1e-4)
