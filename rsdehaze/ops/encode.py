"""From corrected float values back to a scene's stored type."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from rsdehaze.ops.cells import floats, of_bands, runs, strips
from tiling.grid import Window

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

MAX_FLOAT32 = torch.finfo(torch.float32).max
Correction = Callable[[Tensor, Window], Tensor]
"""From the stored values of a strip as floats, and its window, to the corrected ones."""


def as_tensor(values: np.ndarray) -> Tensor:
    """Values keep their stored type, unless float32 cannot hold it; `to_stored` gives the lost digits back."""
    if values.ndim == 3 and len(values) > 1 and not values.strides[0]:  # one plane that stands for all bands
        return as_tensor(values[0]).expand(values.shape)
    if not np.can_cast(values.dtype, np.float32):
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    return torch.from_numpy(np.require(values, values.dtype.newbyteorder("="), ["C", "W"]))


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy from the host, without waiting for the work that the device has queued."""
    tensor = values if isinstance(values, Tensor) else as_tensor(values)
    if tensor.ndim == 3 and len(tensor) > 1 and not tensor.stride(0):
        return to_device(tensor[0], device).expand(tensor.shape)
    # CUDA has taken its own copy when this returns. MPS may read the tensor later, so it must wait.
    return tensor.to(device, non_blocking=device.type != "mps")


def fields_to[Record: DataclassInstance](record: Record, device: torch.device) -> Record:
    """A dataclass with its tensors copied from the host to a device."""
    tensors = {name: value for name, value in vars(record).items() if isinstance(value, Tensor)}
    return replace(record, **{name: to_device(value, device) for name, value in tensors.items()})


def to_stored(result: Tensor, original: np.ndarray, nodata: float | None) -> np.ndarray:
    """`result` in the type of `original`, from which it was made."""
    values = result.cpu().numpy()
    if np.can_cast(original.dtype, np.float32):
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        change = np.nan_to_num(values - original.astype(np.float32), nan=0)
    stored = original + (change if original.dtype.kind == "f" else change.astype(np.int64).astype(original.dtype))
    return np.where(stored == nodata, original, stored)


def rewrite(
    values: Tensor,
    valid: Tensor | None,
    window: Window,
    bands: Sequence[int],
    correct: Correction,
    dtype: np.dtype,
    nodata: float | None,
) -> Tensor:
    """`window` of `values`, with the valid pixels of `bands` replaced by `correct(pixels, strip)`.

    `dtype` is the scene's. Results are rounded and clipped to it, and never land on `nodata`.
    """
    result = _empty((len(values), *window.shape), values)
    if correct is unchanged:
        return result.copy_(values[:, *window.slices])
    for band in set(range(len(values))) - set(bands):
        result[band] = values[band][window.slices]
    limits = _limits(dtype, nodata)
    low, high = limits or (-MAX_FLOAT32, MAX_FLOAT32)
    can_hit_nodata = nodata is not None and low <= nodata <= high
    for strip in strips(len(bands), window, values.device):
        source = values[:, *strip.slices]
        corrected = correct(floats(source, bands), strip)
        if limits:
            corrected.round_().clamp_(*limits)
        if can_hit_nodata or valid is not None:
            original = floats(source, bands)
            if can_hit_nodata:
                assert nodata is not None
                step = 1 if limits else max(abs(nodata), 1) * 1e-6
                beside = torch.full_like(original, step).copysign_(original - nodata).add_(nodata)
                corrected = torch.where(corrected == nodata, beside, corrected)
            if valid is not None:
                corrected = torch.where(of_bands(valid[:, *strip.slices], bands), corrected, original)
        for place, target in runs(bands):
            result[target, *strip.relative_to(window).slices] = corrected[place]
    return result


def unchanged(stored: Tensor, _strip: Window, /) -> Tensor:
    """The `Correction` that makes `rewrite` a plain copy."""
    return stored


def towards(image: Tensor | Callable[[Window], Tensor], strength: float, scale: Tensor, offset: Tensor) -> Correction:
    """The `Correction` that moves pixels towards an image, or by each strip's change, in working units."""

    def correct(stored: Tensor, strip: Window) -> Tensor:
        if not isinstance(image, Tensor):
            return stored.addcmul_(image(strip), strength / scale)
        # As a change in working units, so that a pixel the method left alone comes back to the bit.
        change = (image[:, *strip.slices] - stored.mul(scale).add_(offset)).nan_to_num_(0, 0, 0)
        return stored.addcmul_(change, strength / scale)

    return correct


def _limits(dtype: np.dtype, nodata: float | None) -> tuple[float, float] | None:
    """The range of an integer type, less a nodata value at either end."""
    if dtype.kind == "f":
        return None
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    # Beyond 8 bits, 0 is read as fill whether or not it is declared.
    return float(low + (nodata == low or (low == 0 and high > 255))), float(high - (nodata == high))


def _empty(shape: tuple[int, ...], like: Tensor) -> Tensor:
    if like.is_cpu:  # NumPy asks for huge pages, which are far quicker to touch for the first time
        return torch.from_numpy(np.empty(shape, like.numpy().dtype))
    return like.new_empty(shape)
