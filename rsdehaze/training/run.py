"""`rsdehaze.train`: from scenes or pairs to a weights file."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
from torch import nn

from rsdehaze.errors import OptionError, SourceError, TargetError
from rsdehaze.io.staging import staged
from rsdehaze.keywords import public
from rsdehaze.networks.aodnet import PublishedAodNet
from rsdehaze.networks.lfdnet import LfdNet
from rsdehaze.networks.picture import PictureNet
from rsdehaze.networks.slots import SLOTS
from rsdehaze.networks.weights import Weights, network_class, new_network, serialise
from rsdehaze.ops.device import choose_device, float32_maths
from rsdehaze.options import (
    Bands,
    ComputeOptions,
    Level,
    Numbers,
    PathOrUrl,
    Progress,
    ReadOptions,
    checked,
)
from rsdehaze.stopping import cleaned_up, unbroken
from rsdehaze.training.examples import Draw, Simulated
from rsdehaze.training.ground import Ground, generate
from rsdehaze.training.loop import CROP_PX, OBJECTIVES, Recipe, Trainer
from rsdehaze.training.real_haze import HazyPairs, Paired, Unpaired
from rsdehaze.training.scenes import holds_pairs, read_clear_scenes, read_real_pairs, read_scenes, read_series
from rsdehaze.version import __version__

CHECKPOINT_STEPS = 500
VALIDATION_SHARE = 0.15
MAX_GENERATED_SCENES = 600
PICTURE_CROP_PX = 64
FINE_TUNING_STEPS = 300
FINE_TUNING_SLOWDOWN = 5
# Losses are errors in reflectance, or less.
DIVERGED_LOSS = 10


@dataclass(frozen=True)
class _Data:
    training: Draw
    validation: Draw | None
    description: dict[str, Any]


@public
def train(
    data: PathOrUrl,
    target: PathOrUrl,
    method: str = "physnet",
    *,
    fine_tune: bool = False,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    crop_size: int | None = None,
    size: str = "small",
    holdout: Sequence[str] = (),
    dates: PathOrUrl | None = None,
    hazy: PathOrUrl | None = None,
    with_radar: bool = False,
    credit: str = "",
    seed: int = 0,
    resume: bool = False,
    log: Callable[[str], None] = lambda line: None,
    weights: PathOrUrl | None = None,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
    device: str = "auto",
    workers: int | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Train a network on clear scenes under simulated haze, or on real pairs. See docs/training.md.

    Args:
        data: A folder of clear scenes, or hazy and clear pairs as a CSV or a data set's folder.
        target: The .safetensors file to write.
        method: The network to train.
        fine_tune: Start from the shipped weights.
        weights: Start from these weights.
        steps: The default is the network's own, or 300 when starting from weights.
        batch_size: Examples in each step.
        learning_rate: The default is the network's own, or a fifth of that when starting from weights.
        crop_size: The side of an example, in pixels.
        size: `small`, or `full` for the size in the network's paper.
        holdout: Validate on the places whose names contain these.
        dates: A folder with several dates of some places, for real cloud and real change.
        hazy: For `cyclegan`, a folder of hazy scenes that need not show the same ground as `data`.
        with_radar: For `lfdnet`, also learn from the backscatter in the pairs' column `radar`. See docs/radar.md.
        credit: Credit for the data, which is stored in the weights.
        resume: Go on from the checkpoint beside `target`.
        log: Called with each line of progress.
        workers: The number of processes; all but one simulate haze.

    Returns:
        The description that is stored in the weights.
    """
    read, compute, path = ReadOptions.among(locals()), ComputeOptions.among(locals()), Path(target)
    fine_tune, resume, overwrite = (
        checked("fine_tune", fine_tune),
        checked("resume", resume),
        checked("overwrite", overwrite),
    )
    weights, seed = checked("weights", weights), checked("seed", seed)
    if method not in OBJECTIVES:
        raise OptionError(f"{method!r} cannot be trained; choose from {', '.join(OBJECTIVES)}")
    if path.suffix != ".safetensors":
        raise TargetError(f"{path} must end in .safetensors")
    start = Weights.open(method, weights) if fine_tune or weights else None
    if start and size != "small":
        raise OptionError("--size does not apply when starting from weights, which have their own")
    if hazy and (method != "cyclegan" or dates):
        raise OptionError("--hazy applies only to --method cyclegan, and not with --dates")
    network = start.build() if start else new_network(method, seed, size)
    if isinstance(network, PublishedAodNet):
        raise OptionError(f"{weights} can be run but not trained further; start from --fine-tune instead")
    if checked("with_radar", with_radar) and not (isinstance(network, LfdNet) and holds_pairs(Path(data))):
        raise OptionError("--with-radar applies only to --method lfdnet, and to training on pairs")
    recipe = _recipe(method, start is not None, steps, batch_size, learning_rate, seed)
    recipe = replace(recipe, crop_size=_crop_size(crop_size, network))
    checkpoint = path.with_suffix(".checkpoint")
    if checkpoint.exists() and not (resume or overwrite):
        raise TargetError(f"{checkpoint} holds an unfinished training; pass --resume, or --overwrite to start again")

    with float32_maths, staged(path, [weights] if weights else [], overwrite) as draft:
        places = [holdout] if isinstance(holdout, str) else holdout
        if hazy:
            sources = _load_unpaired(Path(data), Path(hazy), read, places, recipe)
        else:
            sources = _load(Path(data), dates, read, places, recipe, with_radar)
        if isinstance(network, LfdNet):
            _match_radar(network, sources.description.get("radar_bands", 0))
        description: dict[str, Any] = {
            "bands": {name: centre for name, centre, _ in SLOTS},
            "data": {**sources.description, "credit": credit},
            "recipe": {**asdict(recipe), "started_from": start and start.identity},
            # Pairs teach neither cloud nor the use of other dates, and a fine-tuning is too short to.
            "knows_cloud": start.knows_cloud if start else isinstance(sources.training, Simulated),
        }
        trainer = Trainer(network, recipe, choose_device(compute.device))
        if resume:
            _resume(trainer, checkpoint, description)
        validate = trainer.validator(sources.validation) if sources.validation else lambda: None
        log(f"Held out for validation: {', '.join(sources.description['held_out']) or 'nothing; too few places'}")
        log(_status(trainer.step, recipe.steps, [], validate()))
        losses: list[float] = []

        def save() -> None:
            if 0 < trainer.step < recipe.steps and not (losses and _diverged(losses)):
                with staged(checkpoint, [], overwrite=True) as partial:
                    partial.write_bytes(serialise(trainer.state(), "checkpoint", description))

        with cleaned_up(save):  # so that Ctrl-C loses nothing
            for loss in trainer.run(sources.training, compute.workers or 1):
                losses.append(loss)
                if progress:
                    progress(trainer.step, recipe.steps)
                if trainer.step % CHECKPOINT_STEPS == 0 or trainer.step == recipe.steps:
                    if _diverged(losses):
                        raise OptionError(f"the training diverged by step {trainer.step}; lower --learning-rate")
                    with unbroken():
                        save()
                    log(_status(trainer.step, recipe.steps, losses, validate()))
                    losses.clear()
        description |= {"rsdehaze_version": __version__, "validation_loss": validate()}
        draft.write_bytes(serialise(trainer.network.state_dict(), method, description))
    checkpoint.unlink(missing_ok=True)
    return description


def _match_radar(network: LfdNet, bands: int) -> None:
    if network.radar_bands not in (0, bands):
        raise OptionError(f"these weights need --with-radar, and radar files with {network.radar_bands} bands")
    if bands > network.radar_bands:
        network.add_radar(bands)


def _diverged(losses: list[float]) -> bool:
    return not np.median(losses[-5:]) < DIVERGED_LOSS


def _recipe(method: str, tuning: bool, steps: int | None, size: int | None, rate: float | None, seed: int) -> Recipe:
    usual_steps, usual_size, usual_rate = Recipe(method, 0, 0, 0, seed).objective.RECIPE
    if steps is None:
        steps = FINE_TUNING_STEPS if tuning else int(usual_steps)
    if size is None:
        size = int(usual_size)
    if rate is None:
        rate = float(usual_rate) / (FINE_TUNING_SLOWDOWN if tuning else 1)
    if steps < 1 or not 2 <= size <= 1024 or size % 2 or not 0 < rate < 1:
        raise OptionError(
            "--steps must be positive, --batch-size even and from 2 to 1024, --learning-rate between 0 and 1"
        )
    return Recipe(method, steps, size, rate, seed)


def _crop_size(given: int | None, network: nn.Module) -> int:
    if given is None:
        return PICTURE_CROP_PX if isinstance(network, PictureNet) else CROP_PX
    if given not in range(64, 513, 32):
        raise OptionError("--crop-size must be a multiple of 32 from 64 to 512")
    return int(given)


def _load(
    data: Path, dates: PathOrUrl | None, options: ReadOptions, holdout: Sequence[str], recipe: Recipe, with_radar: bool
) -> _Data:
    if not data.exists():
        raise SourceError(f"{data} does not exist")
    if holds_pairs(data):
        if dates:
            raise OptionError("--dates does not apply to training on pairs")
        pairs = read_real_pairs(data, options, with_radar)
        held, description = _split([*chain.from_iterable(pairs)], holdout, recipe.seed)
        description |= {"radar_bands": len(pairs[0][2].values)} if with_radar else {}
        kept, apart = ([pair for pair in pairs if (pair[0].place in held) == side] for side in (False, True))
        # Pictures come from benchmarks, whose published scores are of networks that only ever saw haze.
        as_published = issubclass(network_class(recipe.architecture), PictureNet) and pairs[0][0].is_picture
        draw = HazyPairs if as_published else Paired
        return _Data(draw(kept), draw(apart) if held else None, {"haze": "real pairs", **description})
    grounds = read_clear_scenes(data, options)
    series, cloudy = read_series(Path(dates), options) if dates else ([], [])
    grounds += series
    held, description = _split(grounds, holdout, recipe.seed)
    training, validation = ([one for one in grounds if (one.place in held) == side] for side in (False, True))
    generated = generate(np.random.default_rng(recipe.seed), min(MAX_GENERATED_SCENES, 10 + recipe.steps // 20))
    return _Data(
        Simulated(training, generated, [scene for scene in cloudy if scene.image.place not in held]),
        Simulated(validation, []) if held else None,
        {"haze": "simulated", **description},
    )


def _load_unpaired(clear: Path, hazy: Path, options: ReadOptions, holdout: Sequence[str], recipe: Recipe) -> _Data:
    hazy_scenes, clear_scenes = read_scenes(hazy, options), read_scenes(clear, options)
    held, description = _split(hazy_scenes, holdout, recipe.seed)
    kept, apart = ([one for one in hazy_scenes if (one.place in held) == side] for side in (False, True))
    clear_scenes = [one for one in clear_scenes if one.place not in held]
    description |= {"haze": "real, unpaired", "clear_checksum": _checksum(clear_scenes)}
    return _Data(Unpaired(kept, clear_scenes), Unpaired(apart, clear_scenes) if held else None, description)


def _split(grounds: list[Ground], holdout: Sequence[str], seed: int) -> tuple[list[str], dict[str, Any]]:
    """The places to validate on, and the description of the data."""
    places = {ground.place for ground in grounds}
    held = _held_out(sorted(places), holdout, seed)
    return held, {"places": sorted(places - set(held)), "held_out": held, "checksum": _checksum(grounds)}


def _checksum(grounds: list[Ground]) -> int:
    checksum = 0
    for ground in grounds:
        checksum = zlib.crc32(ground.values.contiguous().numpy().data, checksum + ground.level)
    return checksum


def _held_out(places: list[str], holdout: Sequence[str], seed: int) -> list[str]:
    """Whole places, since crops of one place are too alike to test each other."""
    if not holdout:
        count = max(round(len(places) * VALIDATION_SHARE), len(places) >= 3)
        return sorted(np.random.default_rng(seed).permutation(places)[:count].tolist())
    matches = {part: [place for place in places if part.lower() in place.lower()] for part in holdout}
    if unmatched := [part for part, found in matches.items() if not found]:
        raise OptionError(f"--holdout {unmatched[0]!r} matches none of the places: {'; '.join(places)}")
    held = sorted({place for found in matches.values() for place in found})
    if held == places:
        raise OptionError("--holdout leaves no place to train on")
    return held


def _resume(trainer: Trainer, checkpoint: Path, description: dict[str, Any]) -> None:
    try:
        with safetensors.safe_open(checkpoint, "pt") as file:
            saved = json.loads(file.metadata()["rsdehaze"])
        saved["recipe"].setdefault("crop_size", CROP_PX)  # as it was before it could be chosen
        if any(saved[part] != description[part] for part in ("data", "recipe")):
            raise OptionError(
                f"{checkpoint} was made with other data or settings; repeat the first command with --resume"
            )
        trainer.restore(safetensors.torch.load(checkpoint.read_bytes()))
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, RuntimeError) as error:
        raise SourceError(f"{checkpoint} is missing or damaged, so there is nothing to resume") from error


def _status(step: int, steps: int, losses: list[float], validation: float | None) -> str:
    parts = [
        f"step {step} of {steps}",
        losses and f"loss {np.mean(losses):.5f}",
        validation and f"validation {validation:.5f}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
