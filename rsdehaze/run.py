"""One run: survey the scene, fit the method, and restore it tile by tile into the sinks.

Modules that need torch are imported late, so that mistakes are caught first and the sample is read meanwhile.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rsdehaze.errors import OptionError
from rsdehaze.io.geotiff import Layout
from rsdehaze.io.opening import like, open_beside, open_file
from rsdehaze.io.radar import open_radar
from rsdehaze.io.staging import PICTURE_DRIVERS, staged
from rsdehaze.options import ComputeOptions, MethodOptions, PathOrUrl, Progress, ReadOptions, WriteOptions
from rsdehaze.report.document import FORMAT_VERSION, Report
from rsdehaze.scene.header import Header, default_tile_size
from rsdehaze.scheduler import connect
from rsdehaze.series.dates import nearest_guides
from rsdehaze.version import __version__
from tiling.grid import Window, split

if TYPE_CHECKING:
    from rsdehaze.io.area import Area
    from rsdehaze.methods.fitted import Fitted, Restored
    from rsdehaze.series.guides import GuideCache

log = logging.getLogger(__name__)


def run_file(
    source: PathOrUrl,
    target: Path,
    read: ReadOptions,
    how: MethodOptions,
    write: WriteOptions,
    compute: ComputeOptions,
    progress: Progress | None = None,
    finish: Callable[[Path, Report], None] | None = None,
    cache: GuideCache | None = None,
) -> Report:
    """Dehaze a file into a file. `finish(draft, report)` is called just before the outputs move into place."""
    started = time.perf_counter()
    if (how.fill or how.neighbours) and not (how.guide or cache):
        raise OptionError("--fill and --neighbours need other dates; pass --guide")
    with ExitStack() as stack:
        # Open every input, and claim the target.
        scene = stack.enter_context(open_file(source, read))
        guides = [stack.enter_context(open_beside(guide, scene)) for guide in how.guide]
        references = [stack.enter_context(open_beside(write.reference, scene))] if write.reference is not None else []
        area = area_of_interest(write.aoi, write.aoi_crs, scene.header)
        inputs: list[PathOrUrl] = [file for one in (scene, *guides, *references) for file in one.header.files]
        inputs += [path for path in (write.aoi, how.weights, how.model) if isinstance(path, str | PathLike)]
        if how.radar is not None:
            how = replace(how, radar=stack.enter_context(open_radar(how.radar, scene.header)))
            inputs += how.radar.source.header.files
        draft = stack.enter_context(staged(target, inputs, write.overwrite))
        scheduler = stack.enter_context(connect(compute))

        # Survey, and fit.
        with ThreadPoolExecutor(1) as background:
            survey = background.submit(scene.survey, compute.workers)
            from rsdehaze.methods.registry import choose_method
            from rsdehaze.ops.device import choose_device
            from rsdehaze.report.gather import Recorder, Tally
            from rsdehaze.series.guides import GuideCache, fit
            from rsdehaze.sinks import Sink, file_sinks

            method = choose_method(how, scene, needs_haze=write.layers or write.polygons)
            # On a cluster each worker chooses among its own devices.
            device = compute.device if scheduler.address else str(choose_device(compute.device))
            guides = nearest_guides(scene, guides, how.neighbours) if method.uses_dates(how) else guides
        cache = cache or GuideCache()
        guides = [cache.surveyed(guide, compute.workers) for guide in guides]
        fitted = fit(*survey.result(), guides, method, how, cache, compute.workers, with_haze=write.report)
        scene = fitted.scene
        reference = like(references[0].survey(compute.workers)[0], scene) if references else None
        del survey
        surveyed = time.perf_counter()

        # Restore.
        region = area.window if area else Window.whole(scene.grid.shape)
        header = area.cropped(scene.output_header()) if area else scene.output_header()
        size = compute.tile_size or default_tile_size(
            header, method.coarse, write.layers or how.fill, bool(reference or guides)
        )
        layout = Layout.for_path(target, header, size, write.co, scheduler.threads, write.cog)
        cores = list(split(region, (layout.tile_size, layout.tile_size)))
        log.info("%s: restoring %d tiles on %s", scene.name, len(cores), device)
        tally = Tally(recorder := Recorder.of(fitted, region, reference, write.report))
        with file_sinks(fitted, area, draft, layout, write, scheduler.threads) as files:
            sinks = [*files, Sink(recorder, tally.add)]

            def consume(core: Window, parts: list[Any]) -> None:
                for sink, part in zip(sinks, parts, strict=True):
                    sink.add(core.relative_to(region), part)

            task = partial(run_tile, fitted, [sink.part for sink in sinks], device, area=area)
            scheduler.stream(task, cores, consume, progress=progress)
        if target.suffix.lower() in PICTURE_DRIVERS:
            from rsdehaze.io.exif import copy_metadata

            copy_metadata(scene.name, draft)
        finished = time.perf_counter()

        # Report.
        if reference and (mismatch := scene.radiometry.level_mismatch(reference.radiometry, reference.name)):
            scene = scene.with_advice(f"{mismatch}.")
        data = {
            "format_version": FORMAT_VERSION,
            "rsdehaze_version": __version__,
            "source": scene.name,
            "target": str(target),
            "reference": reference and reference.name,
            "settings": {
                **fitted.describe(),
                "window": region._asdict() if area else None,
                "device": device,
                "scheduler": scheduler.address,
                "tile_size": layout.tile_size,
                "workers": scheduler.threads,
                "creation_options": layout.final or layout.options,
            },
            "scene": replace(scene, header=header).describe(),
            "survey": dict(fitted.restorer.facts),
            "haze": tally.haze(),
            "metrics": tally.metrics(),
            "timings": {
                "survey_s": surveyed - started,
                "restore_s": finished - surveyed,
                "total_s": finished - started,
            },
        }
        report = Report(data, tally.preview())
        if write.report:
            report.write_beside(draft)
        if finish:
            finish(draft, report)
    return report


def run_tile(
    fitted: Fitted,
    parts: Sequence[Callable[[Restored], Any]],
    device: str,
    core: Window,
    area: Area | None = None,
) -> list[Any]:
    """The task for one tile of a file or an array, in three stages.

    It is read before it takes a turn on the device, restored there, and copied back as each sink's part.
    """
    from rsdehaze.ops.device import device_queue

    reading = fitted.read(core, blank=bool(area and not area.touches(core)))
    inside = area.inside(core) if area else None

    def work(on: Any) -> list[Any]:
        restored = fitted.restore(reading, on).only(inside)
        return [part(restored) for part in parts]

    return device_queue.run(device, work)


def area_of_interest(aoi: Any, aoi_crs: Any, header: Header) -> Area | None:
    """The area in the scene's pixels, if one is given. shapely is loaded only then."""
    if aoi is None and aoi_crs is not None:
        raise OptionError("--aoi-crs does not apply without --aoi")
    if aoi is None:
        return None
    from rsdehaze.io.area import find_area

    return find_area(aoi, aoi_crs, header)
