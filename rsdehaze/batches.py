"""`batch`: many scenes in one process, with a summary of what became of each."""

import os
import tempfile
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from rsdehaze.errors import OptionError, RsdehazeError, SourceError, TargetError
from rsdehaze.io.gdal import without_secrets
from rsdehaze.io.opening import open_file
from rsdehaze.io.products.listing import is_mask_only, list_scenes, scene_name
from rsdehaze.io.regrid import overlaps
from rsdehaze.io.staging import PICTURE_DRIVERS, geotiff_path, sidecars, staged
from rsdehaze.io.tables import write_table
from rsdehaze.keywords import public
from rsdehaze.options import (
    Bands,
    ComputeOptions,
    Level,
    MethodOptions,
    Numbers,
    PathOrUrl,
    Progress,
    ReadOptions,
    Settings,
    WriteOptions,
    checked,
)
from rsdehaze.report.document import Report
from rsdehaze.resume import ResumeRecord, files_fingerprint, fingerprint
from rsdehaze.run import run_file
from rsdehaze.scene.header import Header
from rsdehaze.series.dates import DEFAULT_NEIGHBOURS, dated
from rsdehaze.stopping import cleaned_up
from rsdehaze.version import __version__

if TYPE_CHECKING:
    from rsdehaze.series.guides import GuideCache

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
    shadow_fraction: float | None = None


_COLUMNS = [column.name for column in fields(Outcome)]


@public
def batch(
    sources: PathOrUrl | Iterable[PathOrUrl],
    out_dir: PathOrUrl,
    method: str = "auto",
    *,
    param: Settings | None = None,
    strength: float = 1.0,
    weights: PathOrUrl | None = None,
    guide: Any = None,
    model: Any = None,
    radar: Any = None,
    series: bool = False,
    keep_format: bool = False,
    neighbours: int | None = None,
    fill: bool = False,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
    reference: PathOrUrl | None = None,
    aoi: Any = None,
    aoi_crs: Any = None,
    layers: bool = False,
    polygons: bool = False,
    cog: bool = False,
    co: Settings | None = None,
    overwrite: bool = False,
    report: bool = True,
    tile_size: int | None = None,
    device: str = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    """Dehaze many scenes, going on past those that fail. A rerun skips those that are finished.

    Args:
        sources: Scenes. A folder that is not a product stands for the scenes in it.
        out_dir: Where the outputs and summary.csv go.
        series: Guide each scene by those nearest in time that overlap it.
        keep_format: Write a JPEG or PNG as one, with its EXIF, in place of a GeoTIFF.
        on_outcome: Called as each scene ends.

    Returns:
        What became of each scene: its row of summary.csv.

    Raises:
        RsdehazeError: Before any work, if an option is wrong or two scenes would share an output.
    """
    given = locals()
    read, how, write = ReadOptions.among(given), MethodOptions.among(given), WriteOptions.among(given)
    compute, series = ComputeOptions.among(given), checked("series", series)
    if not (series or how.guide) and (how.fill or how.neighbours):
        raise OptionError("--fill and --neighbours need other dates; pass --series")
    geotiff_path(f"{os.fspath(out_dir)}/scene.tif")
    folder, summary = Path(out_dir), Path(out_dir) / SUMMARY
    scenes = list_scenes(sources, folder)
    targets = {
        scene: None if _is_mask(scene, read) else folder / _output_name(scene, checked("keep_format", keep_format))
        for scene in scenes
    }
    _refuse_collisions(targets)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        replaceable = write.overwrite or not summary.is_file() or _is_summary(summary)
    except OSError as error:
        raise TargetError(f"cannot write to {folder}: {error.strerror}") from error
    if not replaceable:
        raise TargetError(f"{summary} exists and is not a batch's summary; move it, or pass --overwrite")

    outcomes = [Outcome(without_secrets(scene), None, "unfinished", "the batch was stopped") for scene in targets]
    with cleaned_up(lambda: _write_summary(summary, outcomes)), ExitStack() as stack:
        order, others = list(targets), None
        if series:
            from rsdehaze.series.guides import GuideCache

            scratch = tempfile.TemporaryDirectory(prefix="rsdehaze-")
            stack.enter_context(cleaned_up(scratch.cleanup))
            cache = GuideCache(Path(scratch.name), whole_scenes=write.aoi is None)
            others = _Series([scene for scene, target in targets.items() if target], read, how, cache)
            order.sort(key=lambda scene: others.times.get(scene, datetime.min))
        rows = {scene: row for row, scene in enumerate(targets)}
        for done, scene in enumerate(order, 1):
            outcomes[rows[scene]] = _attempt(scene, targets[scene], read, how, write, compute, others)
            if on_outcome:
                on_outcome(outcomes[rows[scene]])
            if progress:
                progress(done, len(targets))
    return outcomes


class _Series:
    """The dates of a batch. A scene that cannot be read or dated guides no other, and fails in its turn."""

    def __init__(self, sources: list[str], read: ReadOptions, how: MethodOptions, cache: GuideCache) -> None:
        self.cache, self._read, self._how = cache, read, how
        self.times: dict[str, datetime] = {}
        self._headers: dict[str, Header] = {}
        for source in sources:
            with suppress(RsdehazeError), open_file(source, read) as scene:
                self.times[source], self._headers[source] = dated(scene), scene.header
        self._names = set(map(_lasting_name, self.times))

    def neighbours(self, source: str) -> list[str]:
        """The scenes nearest in time that overlap this one."""
        with open_file(source, self._read) as scene:
            time, header = dated(scene), scene.header
        others = sorted(
            self.times.keys() - {source}, key=lambda other: (abs(self.times[other] - time), self.times[other], other)
        )
        overlapping = (other for other in others if _overlap(self._headers[other], header))
        return list(islice(overlapping, DEFAULT_NEIGHBOURS if self._how.neighbours is None else self._how.neighbours))

    def fingerprint(self, neighbours: list[str]) -> str:
        return files_fingerprint(self._headers[neighbour] for neighbour in neighbours)

    def has_new(self, neighbours: list[str], record: ResumeRecord) -> bool:
        """Whether a finished output would get a date that is new, or whose files have been replaced."""
        if record.neighbours is None or not self._names.issuperset(record.neighbours):
            return False  # without a date that guided it, it could only get worse
        if not set(map(_lasting_name, neighbours)).issubset(record.neighbours):
            return True
        return record.neighbours_fingerprint not in (None, self.fingerprint(neighbours))

    def guided(self, source: str, neighbours: list[str]) -> MethodOptions:
        """The options for one scene, with its neighbours as guides."""
        self.cache.keep_only([self._headers[one].name for one in (source, *neighbours)])
        return replace(self._how, guide=(*self._how.guide, *neighbours))


def _lasting_name(source: str) -> str:
    """The same from any working folder."""
    return os.path.realpath(source) if os.path.exists(source) else without_secrets(source)  # noqa: PTH110


def _overlap(first: Header, second: Header) -> bool:
    with suppress(SourceError):
        return overlaps(first, second)
    return False


def _output_name(scene: str, keep_format: bool) -> str:
    suffix = Path(scene).suffix
    return scene_name(scene) + (suffix if keep_format and suffix.lower() in PICTURE_DRIVERS else ".tif")


def _is_mask(scene: str, options: ReadOptions) -> bool:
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
        for path in (target, *sidecars(target)) if target else ():
            other = writers.setdefault(unicodedata.normalize("NFC", path.name).casefold(), scene)
            if other != scene:
                pair = without_secrets(f"{other} and {scene}")
                raise TargetError(f"{pair} would both be written to {path}; rename one, or use two batches")
            if source := inputs.get(os.path.realpath(path)):
                raise TargetError(f"{source} is an input, and writing {target} would replace it; change --out-dir")


def _attempt(
    scene: str,
    target: Path | None,
    read: ReadOptions,
    how: MethodOptions,
    write: WriteOptions,
    compute: ComputeOptions,
    series: _Series | None,
) -> Outcome:
    shown = without_secrets(scene)
    if target is None:
        return Outcome(shown, None, "ignored", "it holds only a mask or other by-products")
    try:
        record, message = ResumeRecord.load(target), ""
        wanted = partial(fingerprint, scene, read, how, write, series is not None)
        neighbours = series.neighbours(scene) if series else []
        if record and not write.overwrite:
            if record.fingerprint != wanted(record.version):
                raise TargetError(
                    f"{target} exists, made from another source or other settings; delete it, or pass --overwrite"
                )
            if series and series.has_new(neighbours, record):
                message = "made again with a new date"
            elif record.has_side_files(target):
                message = "already finished" + f" by rsdehaze {record.version}" * (record.version != __version__)
                return Outcome(shown, str(target), "skipped", message, **record.figures)
            write = replace(write, overwrite=True)  # for the new date, or for a side file that was lost
        record_output = partial(
            ResumeRecord.write,
            target,
            version=__version__,
            fingerprint=wanted(__version__),
            neighbours=list(map(_lasting_name, neighbours)),
            neighbours_fingerprint=series.fingerprint(neighbours) if series else None,
        )

        def finish(draft: Path, report: Report) -> None:
            record_output(draft, figures=_figures(report))

        how, cache = (series.guided(scene, neighbours), series.cache) if series else (how, None)
        report = run_file(scene, target, read, how, write, compute, None, finish, cache)
        return Outcome(shown, str(target), "done", message, **_figures(report))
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
        "shadow_fraction": haze["shadow_fraction"],
        "seconds": report["timings"]["total_s"],
    }


def _is_summary(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(1000).strip().split(",")[:3] == _COLUMNS[:3]


def _write_summary(path: Path, outcomes: list[Outcome]) -> None:
    with staged(path, [outcome.source for outcome in outcomes], overwrite=True) as draft:
        write_table(draft, [asdict(outcome) for outcome in outcomes])
