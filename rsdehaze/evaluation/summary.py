"""A benchmark's table: each method's mean scores, with confidence intervals."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from statistics import fmean, median
from typing import Any

import numpy as np

from rsdehaze.evaluation.datasets import HAZE_LEVELS
from rsdehaze.evaluation.metrics.suite import MAX_PSNR

CONFIDENCE = 0.95


@cache
def _student(freedom: int) -> float:
    """The two-sided quantile of Student's t. With t = sqrt(freedom) tan(angle), the density is a power of a cosine."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def interval(values: Sequence[float], places: Sequence[str]) -> tuple[float | None, float | None]:
    """Student's interval, with the standard error clustered by place: pairs of one place are not independent.

    One place gives no interval. A bootstrap would be far too narrow on the few places of one haze level.
    """
    mean = float(np.mean(values))
    residuals = np.bincount(np.unique(places, return_inverse=True)[1], np.subtract(values, mean))
    if (count := len(residuals)) < 2:
        return None, None
    half = _student(count - 1) * math.sqrt(count / (count - 1) * (residuals**2).sum()) / len(values)
    return mean - half, mean + half


INPUT = "input"
# A pair whose PSNR falls by more than this was made worse.
WORSE_DB = 0.5
# An interval ends where its score does. Those that are not listed are never negative.
RANGES = {
    "ssim": (-1, 1),
    "uiqi": (-1, 1),
    "qnr": (0, 1),
    "hist": (0, 1),
    "sam": (0, 180),
    "psnr": (-math.inf, MAX_PSNR),
    "psnr_gain": (-math.inf, math.inf),
}

Row = dict[str, Any]


def summarise(
    rows: Mapping[str, list[Row]],
    metrics: Sequence[str],
    costs: Mapping[str, Row],
    fid_of: Callable[[list[Row]], float | None],
) -> list[Row]:
    """A row per group and method. `rows` holds each method's pairs, in one order, and `costs` those of its network.

    A method is scored on a group only if it ran on all of it. The pairs that it did run on form a group of their own.
    """
    inputs = rows[INPUT]
    groups = {"all": list(range(len(inputs)))}
    levels = dict.fromkeys([*HAZE_LEVELS, *sorted(row["haze"] for row in inputs)])
    for level in levels:
        if members := [index for index, row in enumerate(inputs) if row["haze"] == level]:
            groups[f"{level} haze"] = members
    for method, own in rows.items():
        members = [index for index, row in enumerate(own) if not row.get("error")]
        if members and members not in groups.values():
            groups[f"where {method} runs"] = members
    return [
        {
            "group": group,
            "method": method,
            **_summary([own[index] for index in members], [inputs[index] for index in members], own, metrics, fid_of),
            **costs.get(method, {"parameters": None, "gflops": None}),
        }
        for group, members in groups.items()
        for method, own in rows.items()
    ]


def _summary(
    rows: list[Row],
    inputs: list[Row],
    every: list[Row],
    metrics: Sequence[str],
    fid_of: Callable[[list[Row]], float | None],
) -> Row:
    errors = [row["error"] for row in rows if row.get("error")]
    names = [f"{name}{part}" for name in (*metrics, "psnr_gain") for part in ("", "_low", "_high")]
    names += ["worse", "clear_psnr_median", "clear_psnr_min", "seconds_per_megapixel", "note", "cloud_painted"]
    names += ["fid_samples"] if "fid" in metrics else []
    summary: Row = {"pairs": len(rows) - len(errors), "of": len(rows), **dict.fromkeys(names)}
    if errors:
        return summary | {"note": errors[0]}
    both = list(zip(rows, inputs, strict=True))
    gains = [row["psnr"] - before["psnr"] for row, before in both]
    columns = {
        name: [(row[name], row["place"]) for row, before in both if before[name] is not None]
        for name in metrics
        if name != "fid"
    }
    if "fid" in metrics:
        summary |= {"fid": fid_of(rows), "fid_samples": sum(row["fid_samples"] for row in rows)}
    columns["psnr_gain"] = [(gain, row["place"]) for gain, row in zip(gains, rows, strict=True)]
    for name, column in columns.items():
        values, places = [value for value, _ in column], [place for _, place in column]
        if values and None not in values:
            summary[name] = fmean(values)
            ends = (end and float(np.clip(end, *RANGES.get(name, (0, math.inf)))) for end in interval(values, places))
            summary[f"{name}_low"], summary[f"{name}_high"] = ends
    summary["worse"] = sum(gain < -WORSE_DB for gain in gains)
    clears = {row["clear"] for row in rows}
    if harm := [row["clear_psnr"] for row in every if "clear_psnr" in row and row["clear"] in clears]:
        summary |= {"clear_psnr_median": median(harm), "clear_psnr_min": min(harm)}
    if painted := [row["cloud_painted"] for row in rows if row.get("cloud_painted") is not None]:
        summary["cloud_painted"] = fmean(painted)
    if "seconds" in rows[0]:
        summary["seconds_per_megapixel"] = sum(row["seconds"] for row in rows) / sum(row["megapixels"] for row in rows)
    return summary
