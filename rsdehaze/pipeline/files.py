"""From a file to a file. Mistakes are caught here, before torch is imported."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rsdehaze.options import Options, PathOrUrl
from rsdehaze.report.document import Report, to_json
from rsdehaze.scene.raster import Raster
from rsdehaze.scene.source import Scene
from rsdehaze.scene.staging import beside, companions, geotiff_path, staged

Progress = Callable[[int, int], None]


def dehaze_file(
    source: PathOrUrl, target: PathOrUrl, method: str = "auto", *, progress: Progress | None = None, **options: Any
) -> Report:
    """Dehaze `source` into the GeoTIFF `target`, with its report beside it.

    `options` are those of `rsdehaze run`, as keywords: `tile_size=1024`, `param={"window": 56}`,
    `co={"COMPRESS": "ZSTD"}`, `report=False`. `progress(done, total)` is called as tiles are written.
    Raises an `RsdehazeError`, leaving any earlier output as it was, if the job cannot be done.
    """
    started = time.perf_counter()
    parsed, path = Options.parse(method=method, **options), geotiff_path(target)
    with Scene.open(source, parsed) as scene:
        with staged(path, _inputs(scene, parsed), parsed.overwrite, companions(path)) as draft:
            with ThreadPoolExecutor(1) as background:  # the sample is read while torch is imported
                surveyed = background.submit(scene.survey, parsed)
                from rsdehaze.pipeline.job import Job

                job = Job.prepare(scene, surveyed.result, parsed)
            del surveyed
            report = job.run(draft, path, started, progress)
            if parsed.report:
                beside(draft, ".report.json").write_text(to_json(report.data), "utf-8")
        return report


def _inputs(scene: Scene, options: Options) -> list[PathOrUrl]:
    files: list[PathOrUrl] = [*scene.header.files]
    if options.reference is not None:
        reference = Raster(options.reference)
        files += reference.header.files
        reference.close()
    return files
