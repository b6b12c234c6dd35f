"""Scoring a result against references. Mistakes are caught here, before torch is imported."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import fmean
from typing import Any

from rsdehaze.errors import OptionError
from rsdehaze.evaluation.metrics.names import FID_NOTE, METRICS, PERCEPTUAL, check_metric_weights, pick_metrics
from rsdehaze.io.opening import like, open_any, open_beside
from rsdehaze.keywords import public
from rsdehaze.options import Bands, ComputeOptions, Level, Numbers, PathOrUrl, Progress, ReadOptions
from rsdehaze.scene.scene import Scene

FORMAT_VERSION = 1


@public
def compare(
    result: Any,
    reference: Any = None,
    *more: Any,
    metrics: str | Sequence[str] | None = None,
    peak: float | None = None,
    metric_weights: PathOrUrl | None = None,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Score a result against one or more clear references; without one, by NIQE alone.

    Args:
        result: A path, a URL, or an xarray or NumPy array.
        reference: A clear scene of the same ground, in any of those forms, or a list of them.
        *more: Further references.
        metrics: The scores to take, which docs/metrics.md defines. The default is all but `lpips` and `fid`.
        peak: The peak of PSNR and SSIM. The default is 1 for reflectance, and white for a picture.

    Returns:
        Each of the `metrics` as its mean over the references, and each one's own scores under `references`.
        A score that is not defined is None, and `notes` says why.
    """
    read, compute = ReadOptions.among(locals()), ComputeOptions.among(locals())
    given = [*reference, *more] if isinstance(reference, list | tuple) else [reference, *more]
    given = [item for item in given if item is not None]
    wanted = pick_metrics(metrics, METRICS, METRICS if given else ["niqe"])
    paired = tuple(name for name in wanted if name != "niqe")
    if paired and not given:
        raise OptionError(f"{paired[0]} needs a reference; only niqe does not")
    check_metric_weights(metric_weights, wanted)
    if peak is not None and not (isinstance(peak, int | float) and 0 < peak < math.inf):
        raise OptionError(f"--peak must be a positive number, not {peak!r}")

    with ExitStack() as scenes:
        scored = scenes.enter_context(open_any(result, read))
        references = [scenes.enter_context(open_beside(item, scored)) for item in given]

        with ThreadPoolExecutor(1) as background:  # the samples are read while torch is imported
            surveys = [background.submit(scene.survey, compute.workers) for scene in (scored, *references)]
            from rsdehaze.evaluation.measure import against_reference, in_score_units, naturalness, peak_of, surveyed
            from rsdehaze.evaluation.metrics.suite import WHY_UNDEFINED
            from rsdehaze.evaluation.perceptual import Perceptual, PicturePair
        scored, *references = (survey.result()[0] for survey in surveys)
        del surveys

        scored, each = in_score_units(scored, compute.workers), []
        references = [like(surveyed(other, compute.workers), scored) for other in references]
        perceptual = Perceptual.load(wanted, metric_weights, compute)
        plain = tuple(name for name in paired if name not in PERCEPTUAL)
        for other in references:
            white = peak or peak_of(other, scored)
            own = against_reference(scored, other, plain, white, compute, progress)
            own |= perceptual.scores(PicturePair(scored, other, white), progress)
            each.append({"reference": other.name, **own, "peak": white})
        scores = {name: _mean([one[name] for one in each]) for name in paired}
        if "niqe" in wanted:
            scores["niqe"] = naturalness(scored, compute, progress)
            each = [one | {"niqe": scores["niqe"]} for one in each]
    undefined = [f"{name} {WHY_UNDEFINED[name]}." for name in wanted if scores[name] is None]
    return {
        **{name: scores[name] for name in wanted},
        "format_version": FORMAT_VERSION,
        "result": scored.name,
        "level": scored.radiometry.level,
        "references": each,
        "notes": undefined + [FID_NOTE] * ("fid" in wanted) + _cautions(scored, references, scores.get("bands", [])),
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


def _cautions(result: Scene, references: list[Scene], bands: list[dict[str, Any]]) -> list[str]:
    notes, ours = [], result.radiometry
    if constant := [band["name"] for band in bands if band["r2"] is None]:
        notes.append(f"r2 is not defined for a band that is constant in either scene: {', '.join(constant)}.")
    if assumed := [one.name for one in (result, *references) if one.radiometry.offset_assumed]:
        notes.append(f"Sentinel-2's +1000 offset is assumed for {', '.join(assumed)}; --offset 0 rules it out.")
    for other in references:
        if mismatch := ours.level_mismatch(other.radiometry, other.name):
            notes.append(f"{mismatch}.")
    return notes
