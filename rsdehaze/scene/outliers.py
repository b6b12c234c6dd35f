"""Odd pixels, which must decide nothing: the fringe of a collar, flat fill, and values far from all others."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scaling import percentiles
from rsdehaze.scene.validity import Block
from tiling.grid import thinning_step

# JPEG leaves noise as light as this in a black collar, as far as a block from its edge.
JPEG_NOISE, JPEG_REACH_PX = 16, 16
# Fewer than this share of the pixels may lie beyond a fence.
FENCE_PERCENT = 3
# The lower fence lies this many times as far below that percentile as the lower quartile lies above it.
LOWER_SPREADS = 4
# No real pixel is this many times as bright as the bright end of its scene.
UPPER_FACTOR = 25
FENCE_PIXELS = 2**15
# A band's usual range reaches beyond those percentiles by these shares of them, and by at least the last.
USUAL_BELOW, USUAL_ABOVE, MIN_USUAL_MARGIN = 0.4, 0.5, 0.01
# Far enough to leave a 60 m pixel that is repeated on a 10 m grid.
PROBES = [step for far in (1, 6, 3) for step in product((-far, 0, far), repeat=2) if any(step)]


def without_fringe(values: np.ndarray, valid: np.ndarray | None, spectral: list[int]) -> np.ndarray | None:
    """`valid`, less the pixels that resampling or compression has mixed with the fill beside them."""
    if valid is None or not (gap := ~np.logical_or.reduce(valid[spectral])).any():
        return valid
    if values.dtype.itemsize > 1:
        return valid & ~_grown(gap, 1)
    # In 8 bits a black or white speck is invalid too, and has no fringe.
    collar = _grown(~_grown(~gap, 2), 2)
    if not collar.any():
        return valid
    noise = _grown(collar, JPEG_REACH_PX) & (values[spectral].max(0) <= JPEG_NOISE)
    return valid & ~(_grown(collar, 1) | noise)


def cleaned(sample: list[Block], spectral: list[int]) -> list[Block]:
    """The blocks of a survey with their odd pixels marked invalid. If all are odd, none is."""
    whole, sample = sample, [replace(block, valid=block.trusted) for block in sample]
    sample = [_without(block, _flat_fill(block.values, spectral)) for block in sample]
    step = thinning_step((block.window for block in sample), FENCE_PIXELS)
    for band in spectral:
        values = np.concatenate([[], *(block.valid_values(band)[::step] for block in sample)])
        if len(values) * FENCE_PERCENT < 100:
            continue
        low, quartile, high = np.percentile(values, [FENCE_PERCENT, 25, 100 - FENCE_PERCENT])
        lower = min(low - LOWER_SPREADS * (quartile - low), low - 0.6 * abs(low))
        upper = UPPER_FACTOR * max(abs(high), abs(low))
        for index, block in enumerate(sample):
            plane = block.values[band]
            if not (plane.min() >= lower and plane.max() <= upper):
                odd = (plane < lower) | (plane > upper)
                sample[index] = _without(block, odd if block.valid is None else odd & block.valid[band])
    return [block for block in sample if block.valid is None or block.valid[spectral].any()] or whole


def usual_ranges(sample: list[Block], radiometry: Radiometry) -> tuple[tuple[float, float], ...]:
    """For `Radiometry.usual`. In 8 bits, equal neighbours are too common to tell anything."""
    if not sample or sample[0].values.dtype.itemsize == 1:
        return ()
    spectral = radiometry.bands.having("spectral")
    scales, offsets = (np.array(terms)[spectral] for terms in (radiometry.scales, radiometry.offsets))
    low, high = percentiles(sample, spectral, [FENCE_PERCENT, 100 - FENCE_PERCENT]) * scales + offsets
    low -= np.maximum(USUAL_BELOW * np.abs(low), MIN_USUAL_MARGIN)
    high += np.maximum(USUAL_ABOVE * np.abs(high), MIN_USUAL_MARGIN)
    ranges = np.full((len(radiometry.scales), 2), [-np.inf, np.inf])
    ranges[spectral] = ((np.array([low, high]) - offsets) / scales).T
    ranges = np.where(np.isnan(ranges), [-np.inf, np.inf], ranges)
    return tuple((least, greatest) for least, greatest in ranges.tolist())


def without_blemishes(
    values: np.ndarray, valid: np.ndarray | None, usual: Sequence[tuple[float, float]]
) -> np.ndarray | None:
    """`valid`, less the specks, lines and patches of one value that lie outside a band's usual range.

    A lake or a cloud may lie outside it too, but has other such values beside it.
    """
    found = [
        _blemishes(values[band], None if valid is None else valid[band], least, greatest)
        for band, (least, greatest) in enumerate(usual)
        if not np.isinf(least)
    ]
    if not any(len(rows) for rows, _ in found):
        return valid
    sound = np.ones(values.shape[1:], bool)
    for rows, columns in found:
        sound[rows, columns] = False
    return np.broadcast_to(sound, values.shape) if valid is None else valid & sound


def _blemishes(plane: np.ndarray, valid: np.ndarray | None, least: float, greatest: float) -> tuple[np.ndarray, ...]:
    """Their rows and columns in one band."""
    if plane.dtype.kind != "f":  # so that the plane is compared in its own type
        least, greatest = math.ceil(least), math.floor(greatest)

    def unusual(where: np.ndarray | tuple[np.ndarray, ...]) -> np.ndarray:
        found = plane[where]
        outside = (found < least) | (found > greatest)
        return outside if valid is None else outside & valid[where]

    suspects = np.flatnonzero(~((plane.min(1) >= least) & (plane.max(1) <= greatest)))
    places, columns = np.divmod(np.flatnonzero(unusual(suspects)), plane.shape[1])
    rows = suspects[places]
    own = plane[rows, columns]
    for down, right in PROBES:
        beside = (rows + down).clip(0, plane.shape[0] - 1), (columns + right).clip(0, plane.shape[1] - 1)
        alone = plane[beside] == own
        others = np.flatnonzero(~alone)
        alone[others] = ~unusual((beside[0][others], beside[1][others]))
        if not alone.all():
            rows, columns, own = rows[alone], columns[alone], own[alone]
    return rows, columns


def _flat_fill(values: np.ndarray, spectral: list[int]) -> np.ndarray | None:
    """Measurements do not have one and the same value in every band and in the next pixel, unless they are 8-bit."""
    if len(spectral) < 3 or values.dtype.itemsize == 1:
        return None
    first = values[spectral[0]]
    flat = first == values[spectral[1]]
    for band in spectral[2:]:
        if not flat.any():
            return None
        flat &= first == values[band]
    flat &= np.logical_or.reduce([first == np.roll(first, *step) for step in product((1, -1), (0, 1))])
    return flat


def _without(block: Block, odd: np.ndarray | None) -> Block:
    if odd is None or not odd.any():
        return block
    valid = np.broadcast_to(~odd, block.values.shape).copy() if block.valid is None else block.valid & ~odd
    return replace(block, valid=valid, trusted=valid)


def _grown(marked: np.ndarray, radius: int) -> np.ndarray:
    marked = marked.copy()
    for view in (marked, marked.T):
        reached = 0
        while reached < radius:
            shift = min(reached + 1, radius - reached)
            view[shift:] |= view[:-shift]
            view[:-shift] |= view[shift:]
            reached += shift
    return marked
