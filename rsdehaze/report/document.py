"""The report of a run. docs/reports.md describes its keys."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rsdehaze.errors import SourceError
from rsdehaze.io.staging import beside
from rsdehaze.options import PathOrUrl
from rsdehaze.report.findings import FRACTIONS, NOT_RADIOMETRIC, against_reference, percent, warnings_of
from rsdehaze.report.preview import Preview

FORMAT_VERSION = 1
_SECTIONS = ("target", "settings", "scene", "haze", "metrics", "timings")


def to_json(data: Any) -> str:
    """Strict JSON: NaN and the infinities, which it lacks, become null."""
    plain = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2, ensure_ascii=False) + "\n"


@dataclass(frozen=True, eq=False, repr=False)
class Report(Mapping[str, Any]):
    """The report of a run. It reads like its JSON file: `report["haze"]["mean_amount"]`."""

    data: dict[str, Any]
    preview: Preview | None = field(default=None)

    @classmethod
    def load(cls, path: PathOrUrl) -> Report:
        """Read a NAME.report.json. It has no pictures."""
        try:
            data = json.loads(Path(path).read_bytes())
            newer = data["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise SourceError(f"{path} is not an rsdehaze report: {error}") from error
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
            words = dict(zip(FRACTIONS, ("clear", "hazy", "cloud", "shadow", "filled"), strict=True))
            shown = [
                name for name in FRACTIONS if haze.get(name) is not None and (haze[name] or name != "filled_fraction")
            ]
            shares = ", ".join(f"{percent(haze[name])} {words[name]}" for name in shown)
            lines.append(f"Sky: {shares}; mean haze amount {haze['mean_amount']:.2f}")
            lines += [finding.text for finding in warnings_of(haze)]
        if others := settings.get("other_dates"):
            lines.append(f"Other dates used: {', '.join((one['time'] or '')[:10] or one['source'] for one in others)}")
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
