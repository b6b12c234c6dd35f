"""Fitting a scene together with its guides, and keeping what is found about a guide for the next scene."""

import hashlib
import pickle
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import torch

from rsdehaze.io.opening import like
from rsdehaze.io.regrid import scene_on_grid
from rsdehaze.methods.base import Method
from rsdehaze.methods.fitted import Fitted, Neighbour
from rsdehaze.methods.physnet import why_unsupported
from rsdehaze.options import MethodOptions
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Block
from rsdehaze.series.dates import (
    at_level,
    common_level,
    days_between,
    nearest_guides,
    vote,
    why_not_comparable,
)
from rsdehaze.series.reference import Evidence
from tiling.grid import Window


class GuideCache:
    """The radiometry and fit of each guide, found once. With a private `folder`, its evidence waits there."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._radiometry: dict[str, Radiometry] = {}
        self._fits: dict[tuple[str, Radiometry], Fitted] = {}

    def surveyed(self, guide: Scene, workers: int | None) -> Scene:
        if not guide.header.files:  # arrays have no names to tell them apart
            return guide.survey(workers)[0]
        if guide.name not in self._radiometry:
            self._radiometry[guide.name] = guide.survey(workers)[0].radiometry
        return replace(guide, settled=self._radiometry[guide.name])

    def neighbour(
        self, guide: Scene, scene: Scene, method: Method, how: MethodOptions, workers: int | None
    ) -> Neighbour:
        """A surveyed guide, fitted on its own, as a neighbour of `scene`."""
        key = guide.name if guide.header.files else str(id(guide.source)), guide.radiometry
        if key not in self._fits:
            self._fits[key] = Fitted.of(*guide.survey(workers), method, replace(how, strength=1, guide=()))
        alone = replace(self._fits[key], scene=scene_on_grid(guide, scene.header))
        find = partial(_kept_evidence, self._folder) if self._folder and guide.header.files else Fitted.evidence
        return Neighbour(alone, days_between(scene, guide), find)

    def keep_only(self, names: Sequence[str]) -> None:
        for name in self._radiometry.keys() - set(names):
            del self._radiometry[name]
            self._fits = {key: fitted for key, fitted in self._fits.items() if key[0] != name}
            for path in self._folder.glob(f"{_digest(name)}-*") if self._folder else ():
                path.unlink()


def fit(
    scene: Scene,
    sample: list[Block],
    guides: Sequence[Scene],
    method: Method,
    how: MethodOptions,
    cache: GuideCache,
    workers: int | None,
    with_haze: bool = False,
) -> Fitted:
    """Fit a method to a scene, given surveyed guides. One that cannot be compared is left out, with advice."""
    if not (guides and method.uses_dates(how)):
        return Fitted.of(scene, sample, method, how, [like(guide, scene) for guide in guides if sample], with_haze)
    guides = nearest_guides(scene, guides, how.neighbours)
    level = common_level([vote(one) for one in (scene, *guides)])
    scene, neighbours, advice = at_level(scene, level), [], []
    for guide in (at_level(guide, level) for guide in guides):
        if reason := why_not_comparable(scene, guide) or (why_unsupported(guide.bands) and "its bands are not known"):
            advice.append(f"{guide.name} is not used as a guide: {reason}.")
        else:
            neighbours.append(cache.neighbour(guide, scene, method, how, workers))
    scene = replace(scene, settled=replace(scene.radiometry, advice=(*scene.radiometry.advice, *advice)))
    return replace(Fitted.of(scene, sample, method, how), neighbours=neighbours)


def _kept_evidence(folder: Path, fitted: Fitted, window: Window, device: torch.device) -> Evidence | None:
    """On a cluster the folder may be on another machine, and then nothing is kept."""
    scene = fitted.scene
    path = folder / f"{_digest(scene.name)}-{_digest((scene.grid, scene.radiometry, window))}"
    with suppress(FileNotFoundError):
        return pickle.loads(path.read_bytes())
    evidence = fitted.evidence(window, device)
    with suppress(OSError):
        draft = path.with_suffix(f".{uuid4().hex}")
        draft.write_bytes(pickle.dumps(evidence))
        draft.replace(path)
    return evidence


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
