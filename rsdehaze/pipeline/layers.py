"""The haze that a method found, as rasters on the scene's grid."""

from dataclasses import replace

import numpy as np
import torch

from rsdehaze.ops.cells import CELL, Spread
from rsdehaze.pipeline.plan import Restored
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import BandHeader, Header

CLASS_MEANINGS = "0 clear, 1 corrected, 2 too thick to recover"
# Finer than any estimate; dropping the rest makes the file several times smaller.
STEP = 2.0**-14


def layer_names(bands: BandSet) -> list[str]:
    transmissions = [f"transmission {bands.bands[index].name}" for index in bands.having("spectral")]
    return ["haze", "uncertainty", "class", *transmissions]


def layers_header(header: Header, bands: BandSet) -> Header:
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


def layers(restored: Restored) -> np.ndarray:
    """(layer, row, column) over the tile's core; NaN where the scene is invalid or the method has no estimate."""
    haze, patch, inner = restored.haze, restored.patch, restored.tile.inner
    if haze is None:
        return np.full((len(layer_names(patch.radiometry.bands)), *inner.shape), np.nan, "float32")
    uncertainty = torch.full_like(haze.opacity, torch.nan) if haze.uncertainty is None else haze.uncertainty
    result = Spread(torch.cat([haze.amount, uncertainty, haze.classes > 0, haze.transmission])).over(inner)
    # A pixel is clear only if no corrected cell reaches it, so that clear pixels are the unchanged ones.
    touched = (result[2] > 0).float()
    nearest = haze.classes[0].repeat_interleave(CELL, 0).repeat_interleave(CELL, 1)[inner.slices]
    result.div_(STEP).round_().mul_(STEP)
    result[2] = torch.maximum(touched, nearest)
    if patch.valid is not None:
        result.masked_fill_(~patch.valid[:, *inner.slices][patch.spectral].any(0), torch.nan)
    return result.cpu().numpy()
