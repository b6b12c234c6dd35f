"""From a file to a file. Mistakes are caught here, before torch is imported."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from rsdehaze.io.staging import geotiff_path, staged
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.pipeline.schedulers import scheduler_for
from rsdehaze.report.document import Report
from rsdehaze.scene.scene import Scene

Progress = Callable[[int, int], None]


def dehaze_file(
    source: PathOrUrl, target: PathOrUrl, method: str = "auto", *, progress: Progress | None = None, **options: Any
) -> Report:
    """Dehaze `source` into the GeoTIFF `target`, with its report beside it.

    `options` are those of `rsdehaze run`, as keywords: `tile_size=1024`, `param={"window": 56}`,
    `co={"COMPRESS": "ZSTD"}`, `report=False`. `progress(done, total)` is called as tiles are written.
    Raises an `RsdehazeError`, leaving any earlier output as it was, if the job cannot be done.
    """
    parsed = Options.parse(method=method, **options)
    return dehaze_parsed(source, geotiff_path(target), parsed, progress)


def dehaze_parsed(
    source: PathOrUrl,
    path: Path,
    parsed: Options,
    progress: Progress | None = None,
    finish: Callable[[Path, Report], None] | None = None,
) -> Report:
    """`finish(draft, report)` is called once the files are whole, just before they move into place."""
    started = time.perf_counter()
    with ExitStack() as stack:
        scene = stack.enter_context(Scene.open(source, parsed))
        area = None
        if parsed.aoi is not None:
            from rsdehaze.io.area import find_area

            area = find_area(parsed.aoi, parsed.aoi_crs, scene.header)
        draft = stack.enter_context(staged(path, _inputs(scene, parsed), parsed.overwrite))
        scheduler = stack.enter_context(scheduler_for(parsed))
        with ThreadPoolExecutor(1) as background:  # the sample is read while torch is imported
            surveyed = background.submit(scene.survey, parsed)
            from rsdehaze.pipeline.job import Job
            from rsdehaze.pipeline.restore import restore

            job = Job.prepare(scene, surveyed.result, parsed, area)
        del surveyed
        for other in filter(None, (job.recorder.reference, job.plan.guide)):
            stack.enter_context(other.scene)
        report = restore(job, scheduler, draft, path, started, progress)
        if parsed.report:
            report.write_beside(draft)
        if finish:
            finish(draft, report)
    return report


def _inputs(scene: Scene, options: Options) -> list[PathOrUrl]:
    files: list[PathOrUrl] = [*scene.header.files]
    for other in filter(None, (options.reference, options.guide)):
        with Scene.open(other, Options()) as opened:
            files += opened.header.files
    return files + [
        option for option in (options.aoi, options.weights, options.model) if isinstance(option, str | PathLike)
    ]
