"""Scoring a result against references. Mistakes are caught here, before torch is imported."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from statistics import fmean
from typing import Any

from rsdehaze.errors import OptionError
from rsdehaze.evaluation.measure import Scored
from rsdehaze.evaluation.metrics.names import METRICS, pick_metrics
from rsdehaze.options import RUN_OPTIONS, Options
from rsdehaze.pipeline.files import Progress
from rsdehaze.scene.scene import Scene

FORMAT_VERSION = 1
SCORING_OPTIONS = ("sensor", "bands", "level", "scale", "offset", "nodata", *RUN_OPTIONS)


def scoring_options(given: dict[str, Any]) -> Options:
    if unknown := sorted(given.keys() - SCORING_OPTIONS):
        raise OptionError(f"there is no option {unknown[0]!r} here; the options are {', '.join(SCORING_OPTIONS)}")
    return Options.parse(**given)


def _scene(data: Any, options: Options) -> Scene:
    if isinstance(data, str | PathLike):
        return Scene.open(data, options)
    from rsdehaze.arrays.source import scene_of

    return scene_of(data, options)


def compare(
    result: Any,
    reference: Any = None,
    *more: Any,
    metrics: str | Sequence[str] | None = None,
    peak: float | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Score `result` against one or more clear references; without one, by NIQE alone.

    Each is a path, a URL, or an xarray or NumPy array.
    The keys are the chosen `metrics` (default: all), each the mean over the references. `references` lists each
    one's own scores. A score that is not defined is None, and `notes` says why. `options` are the scene and tile
    options of `rsdehaze run`. docs/metrics.md has the definitions.
    """
    given = [*reference, *more] if isinstance(reference, list | tuple) else [reference, *more]
    given = [item for item in given if item is not None]
    parsed, wanted = scoring_options(options), pick_metrics(metrics, METRICS, METRICS if given else ["niqe"])
    paired = tuple(name for name in wanted if name != "niqe")
    if paired and not given:
        raise OptionError(f"{paired[0]} needs a reference; only niqe does not")
    if peak is not None and not (isinstance(peak, int | float) and 0 < peak < math.inf):
        raise OptionError(f"--peak must be a positive number, not {peak!r}")

    with ExitStack() as scenes:
        scored = Scored.of(scenes.enter_context(_scene(result, parsed)), parsed)
        references = []
        for item in given:
            references.append(scored.counterpart(item, parsed, _scene))
            scenes.enter_context(references[-1].scene)
        from rsdehaze.evaluation.measure import against_reference, naturalness
        from rsdehaze.evaluation.metrics.suite import WHY_UNDEFINED

        each = [
            {
                "reference": other.scene.header.name,
                **against_reference(scored, other, paired, peak or other.white, parsed, progress),
                "peak": peak or other.white,
            }
            for other in references
        ]
        scores = {name: _mean([one[name] for one in each]) for name in paired}
        if "niqe" in wanted:
            scores["niqe"] = naturalness(scored, parsed, progress)
            each = [one | {"niqe": scores["niqe"]} for one in each]
    undefined = [f"{name} {WHY_UNDEFINED[name]}." for name in wanted if scores[name] is None]
    return {
        **{name: scores[name] for name in wanted},
        "format_version": FORMAT_VERSION,
        "result": scored.scene.header.name,
        "level": scored.radiometry.level,
        "references": each,
        "notes": undefined + _cautions(scored, references, scores.get("bands", [])),
    }


def _mean(values: list[Any]) -> Any:
    """Of scores of one shape. If one is undefined so is the mean, which would otherwise be of other references."""
    first = values[0]
    if any(value is None for value in values):
        return None
    if isinstance(first, dict):
        return {key: _mean([value[key] for value in values]) for key in first}
    if isinstance(first, list):
        return [_mean(list(column)) for column in zip(*values, strict=True)]
    return first if isinstance(first, str) else fmean(values)


def _cautions(result: Scored, references: list[Scored], bands: list[dict[str, Any]]) -> list[str]:
    notes, ours = [], result.radiometry
    if constant := [band["name"] for band in bands if band["r2"] is None]:
        notes.append(f"r2 is not defined for a band that is constant in either scene: {', '.join(constant)}.")
    if assumed := [one.scene.header.name for one in (result, *references) if one.radiometry.offset_assumed]:
        notes.append(f"Sentinel-2's +1000 offset is assumed for {', '.join(assumed)}; --offset 0 rules it out.")
    for other in references:
        if mismatch := ours.level_mismatch(other.radiometry, other.scene.header.name):
            notes.append(f"{mismatch}.")
    return notes
