"""Fitting a scene together with its guides, and keeping what is found about a guide for the next scene."""

import hashlib
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from uuid import uuid4

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rsdehaze.io.opening import like
from rsdehaze.io.regrid import scene_on_grid
from rsdehaze.methods.base import Method
from rsdehaze.methods.fitted import Fitted, Neighbour
from rsdehaze.methods.haze import Haze
from rsdehaze.methods.physnet import why_unsupported
from rsdehaze.ops.cells import cells_under
from rsdehaze.options import MethodOptions
from rsdehaze.scene.header import default_tile_size
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Block
from rsdehaze.series.dates import at_level, common_level, days_between, nearest_guides, vote, why_not_comparable
from rsdehaze.series.reference import Evidence
from tiling.grid import Window, split

# What evidence holds where a date has no valid pixel. Its other fields are 0.
EMPTY_CELL = {"transmission": 1.0, "means": torch.nan}
# So that two threads seldom work out the same block.
_locks = [threading.Lock() for _ in range(64)]


class GuideCache:
    """The radiometry and fit of each guide, found once. Given a private `folder`, its evidence is kept there too.

    For `whole_scenes` that is kept in blocks that do not overlap, and otherwise in the windows that were asked for.
    """

    def __init__(self, folder: Path | None = None, whole_scenes: bool = True) -> None:
        self._folder, self._whole_scenes = folder, whole_scenes
        self._radiometry: dict[str, Radiometry] = {}
        self._fits: dict[tuple[str, Radiometry], Fitted] = {}

    def surveyed(self, guide: Scene, workers: int | None) -> Scene:
        """The guide with its radiometry settled."""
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
        neighbour = Neighbour(alone, days_between(scene, guide))
        if self._folder and guide.header.files:
            return replace(neighbour, find=partial(_kept_evidence, self._folder, self._whole_scenes))
        return neighbour

    def keep_only(self, names: Sequence[str]) -> None:
        """Forget all other guides, and delete their evidence."""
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
    return replace(Fitted.of(scene.with_advice(*advice), sample, method, how), neighbours=neighbours)


def _kept_evidence(
    folder: Path, in_blocks: bool, fitted: Fitted, window: Window, device: torch.device
) -> Evidence | None:
    """`fitted.evidence`, put together from blocks that are each worked out once."""
    scene = fitted.scene
    fields: dict[str, Tensor] = {}
    if not folder.is_dir():  # on a cluster it may be on another machine
        return fitted.evidence(window, device)
    size = default_tile_size(scene.header, coarse=True)
    blocks = split(Window.whole(scene.grid.shape), (size, size)) if in_blocks else [window]
    for block in (block for block in blocks if block.intersection(window).area):
        path = folder / f"{_digest(scene.name)}-{_digest((scene.grid, scene.radiometry, block))}"
        wanted = cells_under(block.intersection(window))
        for name, part in _block_fields(path, fitted, block, wanted.relative_to(cells_under(block)), device).items():
            if name not in fields:
                fields[name] = part.new_full((*part.shape[:-2], *cells_under(window).shape), EMPTY_CELL.get(name, 0))
            fields[name][..., *wanted.relative_to(cells_under(window)).slices] = part
    texture = fields.pop("texture", None)
    return Evidence(Haze(**fields), texture, scene.radiometry) if fields else None


def _block_fields(path: Path, fitted: Fitted, block: Window, cells: Window, device: torch.device) -> dict[str, Tensor]:
    """Some cells of each field of a block's evidence, from its file or else into it."""
    with _locks[hash(path) % len(_locks)]:
        if not path.exists():
            evidence = fitted.evidence(block, device)
            found = {**vars(evidence.haze), "texture": evidence.texture} if evidence else {}
            fields = {name: field.contiguous() for name, field in found.items() if field is not None}
            with suppress(OSError, SafetensorError):  # a full disk only costs time
                save_file(fields, draft := path.with_suffix(f".{uuid4().hex}"))
                draft.replace(path)
            return {name: field[..., *cells.slices] for name, field in fields.items()}
    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name)[..., *cells.slices] for name in file.keys()}  # noqa: SIM118


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]
