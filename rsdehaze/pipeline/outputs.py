"""The files of a run, which the calling thread writes as tiles arrive."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from rsdehaze.io.gdal import SIDE_TAG
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.staging import beside
from rsdehaze.options import Options
from rsdehaze.pipeline.job import Job, TileOutput
from rsdehaze.pipeline.layers import layers_header
from rsdehaze.scene.header import Header
from tiling.grid import Window


def output_header(job: Job) -> Header:
    header = job.cropped(job.scene.output_header(job.plan.radiometry))
    inherited = {name: value for name, value in header.tags.get("", {}).items() if not name.startswith("RSDEHAZE_")}
    return replace(header, tags={**header.tags, "": inherited | job.plan.provenance()})


@contextmanager
def open_outputs(job: Job, draft: Path, layout: Layout, threads: int) -> Iterator[Callable[[Window, TileOutput], None]]:
    options: Options = job.plan.options
    header = output_header(job)
    sides = {suffix: job.cropped(source.header) for suffix, source in job.scene.sidecars.items()}
    if options.layers:
        sides[".layers.tif"] = layers_header(header, job.scene.bands)
    polygons = None
    if options.polygons:
        from rsdehaze.pipeline.polygons import Polygons

        polygons = Polygons(job.scene.header, job.area and job.area.outline)

    with ExitStack() as files:
        writers = {"": files.enter_context(geotiff(draft, header, layout, bool(job.scene.bands.having("qa"))))}
        for suffix, side in sides.items():
            side_layout = Layout.choose(side, layout.tile_size, {}, threads, options.cog)
            signed = side.tagged({SIDE_TAG: suffix})
            writers[suffix] = files.enter_context(geotiff(beside(draft, suffix), signed, side_layout, categorical=True))

        def write(core: Window, output: TileOutput) -> None:
            for suffix, (values, mask) in output.rasters.items():
                writers[suffix](core.relative_to(job.region), values, mask)
            if polygons:
                polygons.add(output.outlines)

        yield write
    if polygons:
        beside(draft, ".haze.geojson").write_text(json.dumps(polygons.geojson()))
