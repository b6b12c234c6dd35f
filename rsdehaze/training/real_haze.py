"""Training examples from real hazy scenes, with or without clear ones of the same ground."""

from collections.abc import Sequence

import numpy as np
import torch

from rsdehaze.errors import SourceError
from rsdehaze.networks.slots import CIRRUS, LEVEL_CODES
from rsdehaze.simulation.atmosphere import Hazed
from rsdehaze.training.examples import Example
from rsdehaze.training.ground import Ground, crop

UNTOUCHED_SHARE = 0.25


class Paired:
    """Draws crops of real hazy and clear scenes of one place. A quarter are clear ground, to be left alone.

    A pair may have its radar as a third member.
    """

    def __init__(self, pairs: Sequence[tuple[Ground, ...]]) -> None:
        self._pairs = pairs

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        pair, untouched = _any(random, self._pairs), random.random() < UNTOUCHED_SHARE
        examples = []
        for _ in range(2):
            hazy, clear, *radar = crop(random, list(pair), size)
            examples.append(_example(clear if untouched else hazy, clear, *radar))
        return examples, True


class HazyPairs:
    """Draws crops of pairs. As in the papers, and unlike `Paired`, it never shows clear ground to be left alone."""

    def __init__(self, pairs: Sequence[tuple[Ground, ...]]) -> None:
        self._pairs = pairs

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        return [_example(*crop(random, list(_any(random, self._pairs)), size)) for _ in range(2)], False


class Unpaired:
    """Draws a crop of a hazy scene, and as its target a crop of any clear scene at the same level."""

    def __init__(self, hazy: Sequence[Ground], clear: Sequence[Ground]) -> None:
        self._hazy = hazy
        self._clear = {level: [one for one in clear if one.level == level] for level in {one.level for one in hazy}}
        for level, found in self._clear.items():
            if not found:
                raise SourceError(f"some hazy scenes are at the level {LEVEL_CODES[level]}, but no clear one is")

    def __call__(self, random: np.random.Generator, size: int) -> tuple[list[Example], bool]:
        examples = []
        for _ in range(2):
            (hazy,) = crop(random, [_any(random, self._hazy)], size)
            (clear,) = crop(random, [_any(random, self._clear[hazy.level])], size)
            examples.append(_example(hazy, clear))
        return examples, False


def _any[Item](random: np.random.Generator, items: Sequence[Item]) -> Item:
    return items[int(random.integers(len(items)))]


def _example(hazy: Ground, clear: Ground, radar: Ground | None = None) -> Example:
    slots = sorted(hazy.slots & (clear.slots | {CIRRUS}))  # the cirrus band is only evidence, and needs no truth
    unknown = torch.full(hazy.valid.shape, torch.nan)
    hazed = Hazed(hazy.values[slots], clear.values[slots], unknown, unknown)
    return Example(hazed, hazy.valid & clear.valid, slots, hazy.level, radar=radar.values if radar else None)
