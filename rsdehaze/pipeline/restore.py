"""The restore pass over a scene on disk, and its report."""

import time
from collections.abc import Callable
from pathlib import Path

from rsdehaze.io.describe import describe_scene
from rsdehaze.io.geotiff import Layout
from rsdehaze.ops.device import choose_device
from rsdehaze.pipeline.job import Job, TileOutput
from rsdehaze.pipeline.outputs import open_outputs, output_header
from rsdehaze.pipeline.schedulers import Scheduler
from rsdehaze.pipeline.tile_size import default_tile_size
from rsdehaze.report.document import FORMAT_VERSION, Report
from rsdehaze.report.gather import Tally
from rsdehaze.version import __version__
from tiling.grid import Window, split


def restore(
    job: Job,
    scheduler: Scheduler,
    draft: Path,
    target: Path,
    started: float,
    progress: Callable[[int, int], None] | None,
) -> Report:
    plan, options, header, region = job.plan, job.plan.options, output_header(job), job.region
    # On a cluster each worker chooses among its own devices.
    device = options.device if scheduler.address else str(choose_device(options.device))
    size = options.tile_size or default_tile_size(
        header, plan.choice.method.coarse, options.layers, bool(options.reference)
    )
    layout = Layout.choose(header, size, options.co, scheduler.threads, options.cog)
    totals, reference = Tally(job.recorder), job.recorder.reference
    surveyed = time.perf_counter()
    with open_outputs(job, draft, layout, scheduler.threads) as write:

        def consume(core: Window, output: TileOutput) -> None:
            write(core, output)
            if output.record:
                totals.add(output.record)

        scheduler.stream(job, list(split(region, (layout.tile_size, layout.tile_size))), consume, progress=progress)
    finished = time.perf_counter()
    data = {
        "format_version": FORMAT_VERSION,
        "rsdehaze_version": __version__,
        "source": header.name,
        "target": str(target),
        "reference": reference and reference.scene.header.name,
        "settings": {
            **plan.describe(),
            "window": region._asdict() if job.area else None,
            "device": device,
            "scheduler": scheduler.address,
            "tile_size": layout.tile_size,
            "workers": scheduler.threads,
            "creation_options": layout.final or layout.options,
        },
        "scene": describe_scene(header, plan.radiometry),
        "survey": dict(plan.restorer.facts),
        "haze": totals.haze(),
        "metrics": totals.metrics(),
        "timings": {"survey_s": surveyed - started, "restore_s": finished - surveyed, "total_s": finished - started},
    }
    return Report(data, totals.preview())
