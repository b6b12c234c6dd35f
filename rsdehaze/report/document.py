"""The report of a run. docs/reports.md describes its keys."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rsdehaze.errors import SourceError
from rsdehaze.options import PathOrUrl
from rsdehaze.report.preview import Preview

FORMAT_VERSION = 1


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
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SourceError(f"{path} is not an rsdehaze report: {error}") from None
        if newer:
            raise SourceError(f"{path} has report format {data['format_version']}, which needs a newer rsdehaze")
        return cls(data)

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
            lines.append("This method enhances the picture: its output is not radiometric.")
        if haze["mean_amount"] is not None:
            lines.append(
                f"Haze: mean amount {haze['mean_amount']:.2f}; {haze['corrected_fraction']:.0%} hazy, "
                f"{haze['clear_fraction']:.0%} clear, {haze['opaque_cloud_fraction']:.0%} too thick to recover"
            )
        if metrics and metrics["kind"] == "quality":
            before, after = (_scores(metrics["quality"][part]) for part in ("before", "after"))
            lines.append(f"Quality against the reference: {before} before; {after} after")
        elif metrics:
            scene_change, clear_change = (_scores(metrics["change"][part]) for part in ("scene", "haze_free"))
            lines.append(f"Change from the input (not quality): {scene_change}; on haze-free ground: {clear_change}")
        return "\n".join(lines + scene["advice"])


def _scores(scores: Mapping[str, Any]) -> str:
    if scores["sam"] is None or scores["ergas"] is None:
        return "no pixels to measure"
    return f"SAM {scores['sam']:.2f} deg, ERGAS {scores['ergas']:.1f}"
