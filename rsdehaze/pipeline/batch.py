"""Many scenes in one process."""

import os
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal

from rsdehaze.errors import RsdehazeError, SourceError, TargetError
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.pipeline.files import dehaze_parsed
from rsdehaze.pipeline.receipts import Receipt, fingerprint
from rsdehaze.report.document import Report
from rsdehaze.scene.companions import companions
from rsdehaze.scene.gdal import without_secrets
from rsdehaze.scene.products.listing import is_mask_only, scene_name, scenes_in
from rsdehaze.scene.staging import geotiff_path, staged
from rsdehaze.scene.tables import write_table
from rsdehaze.stopping import cleaned_up

SUMMARY = "summary.csv"


@dataclass(frozen=True)
class Outcome:
    """What became of one source: a row of the summary."""

    source: str
    target: str | None
    status: Literal["done", "skipped", "ignored", "failed", "unfinished"]
    message: str = ""
    method: str | None = None
    level: str | None = None
    mean_haze: float | None = None
    hazy_fraction: float | None = None
    opaque_cloud_fraction: float | None = None
    seconds: float | None = None


_COLUMNS = [column.name for column in fields(Outcome)]


def batch(
    sources: PathOrUrl | Iterable[PathOrUrl],
    out_dir: PathOrUrl,
    method: str = "auto",
    *,
    progress: Callable[[int, int], None] | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
    **options: Any,
) -> list[Outcome]:
    """Dehaze each scene into `out_dir`, going on past those that fail, and write summary.csv there.

    A folder that is not a product stands for the scenes in it. `options` are those of `dehaze_file`.
    Raises an `RsdehazeError` before any work if an option is wrong or two scenes would share an output.
    """
    parsed = Options.parse(method=method, **options)
    geotiff_path(f"{os.fspath(out_dir)}/scene.tif")
    folder, summary = Path(out_dir), Path(out_dir) / SUMMARY
    scenes = _scenes([sources] if isinstance(sources, str | os.PathLike) else sources, folder)
    targets = {scene: None if _is_aid(scene, parsed) else folder / f"{scene_name(scene)}.tif" for scene in scenes}
    _refuse_collisions(targets)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        replaceable = parsed.overwrite or not summary.is_file() or _is_summary(summary)
    except OSError as error:
        raise TargetError(f"cannot write to {folder}: {error.strerror}") from None
    if not replaceable:
        raise TargetError(f"{summary} exists and is not a batch's summary; move it, or pass --overwrite")

    outcomes = [Outcome(without_secrets(scene), None, "unfinished", "the batch was stopped") for scene in targets]
    with cleaned_up(lambda: _write_summary(summary, outcomes)):
        for index, (scene, target) in enumerate(targets.items()):
            outcomes[index] = _attempt(scene, target, parsed)
            if on_outcome:
                on_outcome(outcomes[index])
            if progress:
                progress(index + 1, len(targets))
    return outcomes


def _scenes(sources: Iterable[PathOrUrl], out_dir: Path) -> list[str]:
    scenes: dict[tuple[str, str], str] = {}
    for source in (os.fspath(source) for source in sources):
        inside = scenes_in(Path(source), out_dir) if os.path.isdir(source) else []  # noqa: PTH112
        for scene in inside or [source]:  # a folder with none fails in its turn
            scenes.setdefault((os.path.realpath(scene), scene_name(scene)), scene)
    if not scenes:
        raise SourceError("a batch needs at least one source")
    return list(scenes.values())


def _is_aid(scene: str, options: Options) -> bool:
    try:
        is_the_mask = options.mask is not None and os.path.realpath(options.mask) == os.path.realpath(scene)
        return is_the_mask or is_mask_only(scene)
    except RsdehazeError:
        return False  # it fails in its turn


def _refuse_collisions(targets: dict[str, Path | None]) -> None:
    """Names that differ only in case count as one, as they do on macOS and Windows."""
    inputs = {os.path.realpath(scene): scene for scene in targets}
    writers: dict[str, str] = {}
    for scene, target in targets.items():
        for path in (target, *companions(target)) if target else ():
            other = writers.setdefault(unicodedata.normalize("NFC", path.name).casefold(), scene)
            if other != scene:
                pair = without_secrets(f"{other} and {scene}")
                raise TargetError(f"{pair} would both be written to {path}; rename one, or use two batches")
            if source := inputs.get(os.path.realpath(path)):
                raise TargetError(f"{source} is an input, and writing {target} would replace it; change --out-dir")


def _attempt(scene: str, target: Path | None, parsed: Options) -> Outcome:
    shown = without_secrets(scene)
    if target is None:
        return Outcome(shown, None, "ignored", "it holds only a mask or other by-products")
    try:
        wanted, receipt = fingerprint(scene, parsed), Receipt.load(target)
        if receipt and not parsed.overwrite:
            if receipt.fingerprint != wanted:
                raise TargetError(
                    f"{target} exists, made from another source or other settings; delete it, or pass --overwrite"
                )
            if receipt.complete(target):
                return Outcome(shown, str(target), "skipped", "already finished", **receipt.figures)
            parsed = replace(parsed, overwrite=True)  # the same pixels again, for the side file that was lost
        report = dehaze_parsed(
            scene, target, parsed, finish=lambda draft, report: Receipt.write(target, draft, wanted, _figures(report))
        )
        return Outcome(shown, str(target), "done", "", **_figures(report))
    except Exception as error:  # whatever one scene does, the others deserve their turn
        reason = str(error) if isinstance(error, RsdehazeError) else f"{type(error).__name__}: {error}"
        return Outcome(shown, None, "failed", without_secrets(" ".join(reason.split())))


def _figures(report: Report) -> dict[str, Any]:
    haze = report["haze"]
    return {
        "method": report["settings"]["method"],
        "level": report["scene"]["level"],
        "mean_haze": haze["mean_amount"],
        "hazy_fraction": haze["corrected_fraction"],
        "opaque_cloud_fraction": haze["opaque_cloud_fraction"],
        "seconds": report["timings"]["total_s"],
    }


def _is_summary(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1000).strip().split(",")[:3] == _COLUMNS[:3]


def _write_summary(path: Path, outcomes: list[Outcome]) -> None:
    with staged(path, [outcome.source for outcome in outcomes], overwrite=True) as draft:
        write_table(draft, [asdict(outcome) for outcome in outcomes])
