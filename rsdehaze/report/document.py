"""The report of a run, and its numbers in plain words. docs/reports.md describes its keys."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rsdehaze.errors import SourceError
from rsdehaze.io.staging import beside
from rsdehaze.options import PathOrUrl
from rsdehaze.report.preview import Preview

Data = Mapping[str, Any]
# ERGAS on haze-free ground above this is a change of several percent to pixels that needed none.
HARMFUL_ERGAS = 5
# Below and above these mean amounts, haze is called thin and dense.
THIN_AMOUNT, DENSE_AMOUNT = 0.15, 0.4
# Scores within this share of each other are called the same.
SAME_WITHIN = 0.01
UNITS = {"toa": "reflectance", "sr": "reflectance", "dn": "working units", "display": "display value, 0 to 1"}
NOT_RADIOMETRIC = "This method enhances the picture: its output is not radiometric."


@dataclass(frozen=True)
class Finding:
    title: str
    text: str
    warning: bool = False


def percent(share: float) -> str:
    """Never 0% or 100% unless it is exactly so."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def against_reference(metrics: Data | None) -> Data | None:
    """The scores `before` and `after`, whether or not they may be called quality."""
    return (metrics or {}).get("quality") or (metrics or {}).get("agreement")


def findings(data: Data) -> list[Finding]:
    metrics, found = data["metrics"], []
    if not data["settings"]["radiometric"]:
        advice = " Use it for viewing, not for indices, classification or time series."
        found.append(Finding("Not radiometric", NOT_RADIOMETRIC + advice, True))
    if not metrics:
        found.append(Finding("Not measured", "The run was made without a report or a reference."))
    elif not metrics["change"]["scene"]["pixels"]:
        found.append(Finding("Nothing to measure", "No pixel that was sampled is valid in every spectral band.", True))
    else:
        found += [_change(data), *_haze_free(metrics), *_unrecovered(data), _reference(metrics)]
    return found + [Finding("About the input", advice, True) for advice in data["scene"]["advice"]]


def _change(data: Data) -> Finding:
    haze, change = data["haze"], data["metrics"]["change"]
    sentences = []
    if share := haze["corrected_fraction"]:
        amount = haze["mean_amount"] / (share + haze["opaque_cloud_fraction"])
        kind = "thin" if amount < THIN_AMOUNT else "moderate" if amount < DENSE_AMOUNT else "dense"
        sentences.append(f"Haze was found over {percent(share)} of the valid pixels, where it is {kind} on average.")
    elif share is not None:
        sentences.append("No haze that can be removed was found.")
    if change["changed_fraction"]:
        band = max(change["scene"]["bands"], key=lambda band: abs(band["bias"] or 0))
        sentences.append(f"The method changed {percent(change['changed_fraction'])} of the pixels.")
        if bias := band["bias"]:
            move = f"{'down' if bias < 0 else 'up'} by {abs(bias):.2g} ({UNITS[data['scene']['level']]})"
            sentences.append(f"The mean moved most in {band['name']}, {move}.")
    else:
        sentences.append(f"No {'sampled ' * (change['pixel_step'] > 1)}pixel changed.")
    return Finding("What changed", " ".join(sentences))


def _haze_free(metrics: Data) -> list[Finding]:
    ergas = metrics["change"]["haze_free"]["ergas"]
    if ergas is None or not metrics["change"]["changed_fraction"]:
        return []
    if ergas > HARMFUL_ERGAS:
        text = (
            f"Ground that looks free of haze changed by about {ergas:.0f}% (ERGAS). Check it before using its values."
        )
        return [Finding("Clear ground changed too", text, True)]
    moved = "did not change" if ergas == 0 else f"changed by about {ergas:.1f}% (ERGAS)"
    return [Finding("Clear ground", f"Ground that looks free of haze {moved}.")]


def _unrecovered(data: Data) -> list[Finding]:
    share = data["haze"]["opaque_cloud_fraction"]
    if share is None:
        return []
    text = "No pixel was marked as too thick to recover, but cloud can be missed: look at the picture."
    if share:
        text = f"Cloud hides the ground under {percent(share)} of the valid pixels. Values there are not measurements "
        text += "of the ground: mask them."
    return [Finding("What could not be recovered", f"{text} Cloud shadow is not mapped.", share >= 0.01)]


def _reference(metrics: Data) -> Finding:
    scores = against_reference(metrics)
    if scores is None:
        return Finding(
            "Change is not quality",
            "Without a clear reference, the numbers say how far the output is from the input, not how near it is to "
            "the truth. Pass --reference to measure that.",
        )
    before, after = scores["before"], scores["after"]
    names = [name for name in ("sam", "ergas") if before[name] is not None and after[name] is not None]
    moves = ", ".join(
        f"{name.upper()} {before[name]:.2f} to {after[name]:.2f}{' degrees' * (name == 'sam')}" for name in names
    )
    if not names:
        return Finding("Nothing to compare", "The reference and the scene share no pixel that can be scored.", True)
    if metrics["kind"] == "circular":
        text = "The method was guided by this same scene, so agreement with it is expected and proves nothing"
        return Finding(
            "The reference is the method's own guide", f"{text} ({moves}). Score against another date.", True
        )
    better = any(after[name] < before[name] * (1 - SAME_WITHIN) for name in names)
    worse = any(after[name] > before[name] * (1 + SAME_WITHIN) + 1e-3 for name in names)
    verdict = {
        (True, False): "The output is closer to the reference than the input was",
        (False, True): "The output is further from the reference than the input was",
        (True, True): "The output is closer to the reference by one score and further by the other",
        (False, False): "The output is about as far from the reference as the input was",
    }[better, worse]
    caveat = "Real change on the ground between the dates counts as error."
    return Finding("Quality against the reference", f"{verdict}: {moves}. {caveat}", worse)


FORMAT_VERSION = 1
_SECTIONS = ("target", "settings", "scene", "haze", "metrics", "timings")


def to_json(data: Any) -> str:
    """Strict JSON: NaN and the infinities, which it lacks, become null."""
    plain = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2, ensure_ascii=False) + "\n"


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, Any]):
    """Reads like the JSON file: `report["haze"]["mean_amount"]`."""

    data: dict[str, Any]
    preview: Preview | None = field(default=None)

    @classmethod
    def load(cls, path: PathOrUrl) -> "Report":
        try:
            data = json.loads(Path(path).read_bytes())
            newer = data["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise SourceError(f"{path} is not an rsdehaze report: {error}") from None
        if newer:
            raise SourceError(f"{path} has report format {data['format_version']}, which needs a newer rsdehaze")
        if missing := [key for key in _SECTIONS if key not in data]:
            raise SourceError(f"{path} is not an rsdehaze report: it lacks {', '.join(missing)}")
        return cls(data)

    def write_beside(self, output: Path) -> None:
        """For out.tif, write out.report.json and out.report.html."""
        for suffix, text in ((".report.json", to_json(self.data)), (".report.html", self.html())):
            # A path that is not valid Unicode is escaped, in a way that JSON reads back.
            beside(output, suffix).write_bytes(text.encode("utf-8", "backslashreplace"))

    def html(self, standalone: bool = True) -> str:
        """The visual report, as a whole document or as an element of another."""
        from rsdehaze.report.page import render

        # Through JSON, so that a score that overflowed is None here too.
        return render(json.loads(to_json(self.data)), self.preview, standalone)

    def _repr_html_(self) -> str:
        return self.html(standalone=False)

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return self.summary()

    def summary(self) -> str:
        """A few lines for the terminal."""
        scene, settings, haze, metrics = (self[key] for key in ("scene", "settings", "haze", "metrics"))
        method = settings["method"] + (" (chosen by auto)" if settings["requested_method"] == "auto" else "")
        lines = [
            f"{self['target']}: {scene['width']} x {scene['height']} x {len(scene['bands'])}, level {scene['level']}, "
            f"{method} on {settings['device']}, {self['timings']['total_s']:.1f} s"
        ]
        if not settings["radiometric"]:
            lines.append(NOT_RADIOMETRIC)
        if haze["mean_amount"] is not None:
            lines.append(
                f"Haze: mean amount {haze['mean_amount']:.2f}; {haze['corrected_fraction']:.0%} hazy, "
                f"{haze['clear_fraction']:.0%} clear, {haze['opaque_cloud_fraction']:.0%} too thick to recover"
            )
        if scores := against_reference(metrics):
            before, after = (_scores(scores[part]) for part in ("before", "after"))
            label = "Quality against the reference"
            if metrics["kind"] == "circular":
                label = "Agreement with the method's own guide (not quality)"
            lines.append(f"{label}: {before} before; {after} after")
        elif metrics:
            scene_change, clear_change = (_scores(metrics["change"][part]) for part in ("scene", "haze_free"))
            lines.append(f"Change from the input (not quality): {scene_change}; on haze-free ground: {clear_change}")
        return "\n".join(lines + scene["advice"])


def _scores(scores: Mapping[str, Any]) -> str:
    if scores["sam"] is None or scores["ergas"] is None:
        return "no pixels to measure"
    return f"SAM {scores['sam']:.2f} deg, ERGAS {scores['ergas']:.1f}"
