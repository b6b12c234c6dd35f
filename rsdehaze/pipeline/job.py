"""The restore pass over a scene on disk: workers read and restore tiles, and the calling thread writes them."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from rsdehaze.ops.device import choose_device, tile_settings
from rsdehaze.options import Options
from rsdehaze.pipeline import layers, tally
from rsdehaze.pipeline.plan import Choice, Plan
from rsdehaze.pipeline.tile_size import default_tile_size
from rsdehaze.report.document import FORMAT_VERSION, Report
from rsdehaze.report.preview import Preview, preview_step
from rsdehaze.scene.counterpart import Counterpart
from rsdehaze.scene.describe import describe_scene
from rsdehaze.scene.header import Header
from rsdehaze.scene.layout import Layout
from rsdehaze.scene.radiometry import LEVEL_TAG, Radiometry
from rsdehaze.scene.source import Scene
from rsdehaze.scene.staging import beside
from rsdehaze.scene.validity import Pixels
from rsdehaze.scene.writer import geotiff
from rsdehaze.version import __version__
from tiling.grid import Window, split
from tiling.schedule import default_workers, stream


@dataclass(frozen=True)
class TileOutput:
    values: np.ndarray
    mask: np.ndarray | None
    layers: np.ndarray | None
    tally: tally.Tally | None
    preview: Preview | None


@dataclass(frozen=True)
class Job:
    scene: Scene
    plan: Plan
    region: Window
    reference: Counterpart | None

    @classmethod
    def prepare(cls, scene: Scene, survey: Callable[[], tuple[Radiometry, list[Pixels]]], options: Options) -> "Job":
        choose_device(options.device)
        choice = Choice.make(scene.header, scene.bands, options)
        radiometry, sample = survey()
        reference = None
        if options.reference is not None:
            reference = Counterpart.open(options.reference, scene.header, radiometry, options)
        plan = Plan.make(choice, scene.header, radiometry, sample, options)
        return cls(scene, plan, Window.whole(scene.header.shape), reference)

    @property
    def _preview_step(self) -> int:
        return preview_step(self.region.shape, len(self.scene.bands.having("spectral")))

    def __call__(self, core: Window) -> TileOutput:
        options, tile = self.plan.options, self.plan.tile(core)
        pixels = self.scene.read(tile.padded)
        with tile_settings, torch.inference_mode():
            restored = self.plan.restore(pixels, tile)
            measured = options.report or self.reference is not None
            return TileOutput(
                self.plan.stored(restored, pixels),
                None if pixels.mask is None else pixels.mask[tile.inner.slices],
                layers.layers(restored) if options.layers else None,
                tally.tally(restored, self.region, self.reference) if measured else None,
                tally.preview(restored, core, self.region, self._preview_step) if options.report else None,
            )

    def run(self, draft: Path, target: Path, started: float, progress: Callable[[int, int], None] | None) -> Report:
        options, header, bands = self.plan.options, self._output_header(), self.scene.bands
        workers = options.workers or default_workers()
        size = options.tile_size or default_tile_size(header, self.plan.choice.method.coarse, options.layers)
        layout = Layout.choose(header, size, options.co, workers)
        cores = list(split(self.region, (layout.tile_size, layout.tile_size)))
        totals = tally.Tally()
        preview = Preview.blank(self.region.shape, len(bands.having("spectral")), self._preview_step)
        surveyed = time.perf_counter()
        with ExitStack() as files:
            if self.reference:
                files.enter_context(self.reference.scene)
            write = files.enter_context(geotiff(draft, header, layout, categorical=bool(bands.having("qa"))))
            if options.layers:
                side = layers.layers_header(header, bands)
                side_layout = Layout.choose(side, layout.tile_size, {}, workers)
                write_layers = files.enter_context(geotiff(beside(draft, ".layers.tif"), side, side_layout, True))

            def consume(core: Window, output: TileOutput) -> None:
                write(core.relative_to(self.region), output.values, output.mask)
                if output.layers is not None:
                    write_layers(core.relative_to(self.region), output.layers, None)
                if output.tally:
                    totals.merge(output.tally)
                if output.preview:
                    preview.paste(output.preview, tally.preview_place(core, self.region, self._preview_step))

            stream(self, cores, consume, workers, progress)
        finished = time.perf_counter()
        measured = options.report or self.reference is not None
        data = {
            "format_version": FORMAT_VERSION,
            "rsdehaze_version": __version__,
            "source": header.name,
            "target": str(target),
            "reference": self.reference and self.reference.scene.header.name,
            "settings": {
                **self.plan.describe(),
                "device": str(choose_device(options.device)),
                "tile_size": layout.tile_size,
                "workers": workers,
                "creation_options": layout.options,
            },
            "scene": describe_scene(header, self.plan.radiometry),
            "survey": dict(self.plan.restorer.facts),
            "haze": totals.haze(),
            "metrics": totals.metrics(self.plan.radiometry, self.region, bool(self.reference)) if measured else None,
            "timings": {
                "survey_s": surveyed - started,
                "restore_s": finished - surveyed,
                "total_s": finished - started,
            },
        }
        return Report(data, preview if options.report else None)

    def _output_header(self) -> Header:
        header = self.scene.header
        inherited = {k: v for k, v in header.tags.get("", {}).items() if not k.startswith("RSDEHAZE_")}
        return replace(header, tags={**header.tags, "": inherited | provenance(self.plan)})


def provenance(plan: Plan) -> dict[str, str]:
    settings = plan.describe()
    tags = {
        "RSDEHAZE_VERSION": __version__,
        "RSDEHAZE_METHOD": settings["method"],
        "RSDEHAZE_PARAMETERS": json.dumps({**settings["parameters"], "strength": settings["strength"]}),
        "RSDEHAZE_WEIGHTS": settings["weights"],
        LEVEL_TAG: plan.radiometry.level_certain and settings["radiometric"] and plan.radiometry.level,
    }
    return {name: value for name, value in tags.items() if value}
