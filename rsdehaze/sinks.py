"""Where restored tiles go: the GeoTIFF, its sidecars, the haze layers and the polygons."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rsdehaze.io.gdal import SIDE_TAG
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.staging import beside
from rsdehaze.methods.fitted import Fitted, Restored
from rsdehaze.ops.cells import CELL, Spread, cells_under, of_bands, strips
from rsdehaze.options import WriteOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import BandHeader, Header
from rsdehaze.scene.scene import Source
from rsdehaze.scene.validity import CLASS_MEANINGS, CLOUD, CORRECTED, FILLED, clipped
from tiling.grid import Window

if TYPE_CHECKING:
    from rsdehaze.io.area import Area

# Finer than any estimate; dropping the rest makes the file of layers several times smaller.
LAYER_STEP = 2.0**-14


@dataclass(frozen=True)
class Sink:
    """One output of a run."""

    part: Callable[[Restored], Any]
    """Runs on a worker, so it must pickle."""
    add: Callable[[Window, Any], None]
    """Runs on the calling thread, with the part and its window in the output."""


@contextmanager
def file_sinks(
    fitted: Fitted, area: Area | None, draft: Path, layout: Layout, options: WriteOptions, threads: int
) -> Iterator[list[Sink]]:
    """The files of a run, which are finished on leaving."""
    scene, sinks = fitted.scene, []
    cropped = area.cropped if area else lambda header: header
    header = cropped(scene.output_header())
    header = replace(header, tags={**header.tags, "": fitted.tags()})
    with ExitStack() as files:

        def raster(path: Path, header: Header, layout: Layout, part: Callable[..., Any], categorical: bool) -> None:
            write = files.enter_context(geotiff(path, header, layout, categorical))
            sinks.append(Sink(part, lambda window, values_and_mask: write(window, *values_and_mask)))

        def sidecar(suffix: str, header: Header, part: Callable[..., Any], **co: Any) -> None:
            own_layout = Layout.choose(header, layout.tile_size, co, threads, options.cog)
            raster(beside(draft, suffix), header.tagged({SIDE_TAG: suffix}), own_layout, part, True)

        if options.polygons:
            from rsdehaze.io.polygons import Polygons, outlines

            polygons = Polygons(scene.header, area and area.outline)
            sinks.append(Sink(partial(_class_outlines, outlines), polygons.add))
        raster(draft, header, layout, partial(_dehazed, fitted, header), bool(scene.bands.having("qa")))
        for suffix, source in scene.sidecars.items():
            sidecar(suffix, cropped(source.header), partial(_copied, source, cropped(source.header)))
        if options.layers:
            # Rounded values pack as well with the predictor for integers as with that for floats, and sooner.
            co = {} if options.cog else {"predictor": 2}
            sidecar(".layers.tif", _layers_header(header, scene.bands), _layers_and_mask, **co)
        yield sinks
    if options.polygons:
        beside(draft, ".haze.geojson").write_text(json.dumps(polygons.geojson()))


def layer_names(bands: BandSet) -> list[str]:
    transmissions = [f"transmission {bands.bands[index].name}" for index in bands.having("spectral")]
    return ["haze", "uncertainty", "class", *transmissions]


def layers(restored: Restored) -> np.ndarray:
    """(layer, row, column) over the tile's core; NaN where the scene is invalid or the method has no estimate."""
    haze, patch, inner = restored.haze, restored.patch, restored.tile.inner
    result = np.empty((len(layer_names(patch.radiometry.bands)), *inner.shape), "float32")
    if haze is None:
        result.fill(np.nan)
        return result
    uncertainty = torch.full_like(haze.opacity, torch.nan) if haze.uncertainty is None else haze.uncertainty
    classes = haze.classes
    steps = Spread(torch.cat([haze.amount, uncertainty, classes == CORRECTED, haze.transmission]) / LAYER_STEP)
    filled = None if haze.filled is None else Spread(haze.filled)
    marked = (classes[0] * (classes[0] >= CLOUD)).float().repeat_interleave(CELL, 1)
    for strip in strips(len(result), inner, classes.device):
        planes = steps.over(strip)
        # A pixel is clear only if no corrected or filled cell reaches it, so that clear pixels are the unchanged ones.
        touched = planes[2].sign().clamp_min_(0)
        if filled:
            touched.masked_fill_(filled.over(strip)[0] > 0, FILLED)
        rows = torch.arange(strip.top, strip.bottom, device=classes.device) // CELL
        nearest = marked[:, strip.left : strip.right].index_select(0, rows)
        planes.round_().mul_(LAYER_STEP)
        planes[2] = touched.lerp_(nearest, nearest.sign())
        if patch.valid is not None:
            planes.masked_fill_(~of_bands(patch.valid[:, *strip.slices], patch.spectral).any(0), torch.nan)
        torch.from_numpy(result[:, *strip.relative_to(inner).slices]).copy_(planes)
    return result


def _layers_header(header: Header, bands: BandSet) -> Header:
    tags = {"class": {"": {"CLASSES": CLASS_MEANINGS}}}
    place = {"": {key: value for key, value in header.tags.get("", {}).items() if key == "AREA_OR_POINT"}}
    return replace(
        header,
        dtype=np.dtype("float32"),
        bands=tuple(BandHeader(name, tags=tags.get(name, {})) for name in layer_names(bands)),
        nodata=np.nan,
        has_mask=False,
        tags=place | {domain: items for domain, items in header.tags.items() if domain == "RPC"},
        storage={"COMPRESSION": "DEFLATE", "INTERLEAVE": "BAND"},
    )


def _dehazed(fitted: Fitted, header: Header, restored: Restored) -> tuple[np.ndarray, np.ndarray | None]:
    mask = None if restored.block.mask is None else restored.block.mask[restored.tile.inner.slices]
    return clipped(fitted.stored(restored), mask, restored.inside, header)


def _copied(source: Source, header: Header, restored: Restored) -> tuple[np.ndarray, np.ndarray | None]:
    return clipped(*source.read(restored.tile.core), restored.inside, header)


def _layers_and_mask(restored: Restored) -> tuple[np.ndarray, None]:
    return layers(restored), None


def _class_outlines(outlines: Callable[..., Any], restored: Restored) -> Any:
    if restored.haze is None:
        return []
    cells = cells_under(restored.tile.inner)
    classes = (restored.haze.classes * (restored.haze.weight > 0))[0, *cells.slices]
    return outlines(classes.cpu().numpy().astype("uint8"), CELL, restored.tile.core)
