"""From each method's scores on each pair to the rows of a fair comparison."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from rsdehaze.metrics.intervals import interval
from rsdehaze.scene.pair_folders import HAZE_LEVELS

INPUT = "input"
# A pair whose PSNR falls by more than this was made worse.
WORSE_DB = 0.5

Row = dict[str, Any]


def standings(rows: Mapping[str, list[Row]], metrics: Sequence[str], parameters: Mapping[str, int | None]) -> list[Row]:
    """A row per group and method. `rows` holds each method's pairs, in one order.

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
            **_summary([own[index] for index in members], [inputs[index] for index in members], own, metrics),
            "parameters": parameters.get(method),
        }
        for group, members in groups.items()
        for method, own in rows.items()
    ]


def _summary(rows: list[Row], inputs: list[Row], every: list[Row], metrics: Sequence[str]) -> Row:
    errors = [row["error"] for row in rows if row.get("error")]
    names = [f"{name}{part}" for name in (*metrics, "psnr_gain") for part in ("", "_low", "_high")]
    names += ["worse", "clear_psnr_median", "clear_psnr_min", "seconds_per_megapixel", "note"]
    summary: Row = {"pairs": len(rows) - len(errors), "of": len(rows), **dict.fromkeys(names)}
    if errors:
        return summary | {"note": errors[0]}
    both = list(zip(rows, inputs, strict=True))
    gains = [row["psnr"] - before["psnr"] for row, before in both]
    columns = {
        name: [(row[name], row["place"]) for row, before in both if before[name] is not None] for name in metrics
    }
    columns["psnr_gain"] = [(gain, row["place"]) for gain, row in zip(gains, rows, strict=True)]
    for name, column in columns.items():
        values, places = [value for value, _ in column], [place for _, place in column]
        if values and None not in values:
            summary[name] = fmean(values)
            summary[f"{name}_low"], summary[f"{name}_high"] = interval(values, places)
    summary["worse"] = sum(gain < -WORSE_DB for gain in gains)
    clears = {row["clear"] for row in rows}
    if harm := [row["clear_psnr"] for row in every if "clear_psnr" in row and row["clear"] in clears]:
        summary |= {"clear_psnr_median": median(harm), "clear_psnr_min": min(harm)}
    if "seconds" in rows[0]:
        summary["seconds_per_megapixel"] = sum(row["seconds"] for row in rows) / sum(row["megapixels"] for row in rows)
    return summary
