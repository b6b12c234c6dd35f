"""When a scene was taken, which dates are its neighbours, and what they settle together."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from rsdehaze.errors import RadiometryError, SourceError, for_caller
from rsdehaze.options import Level
from rsdehaze.scene.scene import Scene

DEFAULT_NEIGHBOURS = 8
# A guide without a date is taken to lie this far away.
UNKNOWN_DAYS = 15.0
MAX_NAMED_DATES = 6
Vote = tuple[Level, bool]
"""A level, and whether it is certain."""


def days_between(first: Scene, other: Scene) -> float:
    """Negative if the other scene is the earlier one."""
    return (other.time - first.time) / timedelta(1) if first.time and other.time else UNKNOWN_DAYS


def nearest(days: np.typing.ArrayLike, count: int | None) -> list[int]:
    """The positions of the `count` dates that lie fewest days away."""
    return np.abs(np.asarray(days)).argsort(stable=True)[: DEFAULT_NEIGHBOURS if count is None else count].tolist()


def dated(scene: Scene) -> datetime:
    """The scene's time, for work that cannot do without it."""
    if scene.time is None:
        raise SourceError(
            f"cannot find the date of {scene.name}; put it in its name (2024-08-30) or the tag ACQUISITION_DATE"
        )
    return scene.time


def vote(scene: Scene) -> Vote | None:
    """What a surveyed scene says of its series' level. Only reflectance has a say."""
    own = scene.radiometry
    return (own.level, own.level_certain) if own.is_reflectance and not own.blank else None


def common_level(votes: Sequence[Vote | None]) -> Vote | None:
    """One level for all dates: haze can make a date look like the top of the atmosphere, but never the reverse."""
    counts = Counter(filter(None, votes))
    return max(counts, key=lambda one: (one[1], counts[one], one[0]), default=None)


def at_level(scene: Scene, level: Vote | None) -> Scene:
    """The surveyed scene at the level of its series, unless its own is certain."""
    own = scene.radiometry
    if level is None or not own.is_reflectance or own.level_certain or level == vote(scene):
        return scene
    return replace(scene, settled=replace(own, level=level[0], level_certain=level[1], level_from="its other dates"))


def require_comparable(first: Scene, other: Scene) -> None:
    if reason := why_not_comparable(first, other):
        raise RadiometryError(f"{other.name} cannot be joined with {first.name}: {reason}")


def why_not_comparable(first: Scene, other: Scene) -> str | None:
    """Why another date's values say nothing about the haze in the `first` scene, if that is so."""
    ours, theirs = first.radiometry, other.radiometry
    if ours.blank or theirs.blank:
        return None
    if ours.level != theirs.level:
        return f"it is at level {theirs.level}, not {ours.level}"
    if ours.level == "dn" and (first.header.dtype.itemsize == 1) != (other.header.dtype.itemsize == 1):
        return "its counts have another depth"
    return None


def nearest_guides(scene: Scene, guides: Sequence[Scene], count: int | None) -> list[Scene]:
    """The guides nearest in time, no more than `count`."""
    return [guides[index] for index in sorted(nearest([days_between(scene, guide) for guide in guides], count))]


def warn_of_advice(dates: Sequence[Scene]) -> None:
    """Give the dates' advice as warnings, since an array has no report. Advice for only some dates names them."""
    concerned = defaultdict(list)
    for number, scene in enumerate(dates):
        for advice in scene.radiometry.doubts if not scene.radiometry.blank else ():
            concerned[advice].append(f"{scene.time:%Y-%m-%d}" if scene.time else f"date {number}")
    for advice, names in concerned.items():
        more = f" and {len(names) - MAX_NAMED_DATES} more" * (len(names) > MAX_NAMED_DATES)
        which = f"{', '.join(names[:MAX_NAMED_DATES])}{more}: " * (len(names) < len(dates))
        warnings.warn(which + for_caller(advice), stacklevel=2)
