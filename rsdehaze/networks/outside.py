"""A user's own network, as an ONNX file or a torch module, behind one way of calling it."""

import copy
import glob
import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rsdehaze.errors import MethodError, one_line

ONNX_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_opening = threading.Lock()


def open_model(model: Any, bands: int) -> OnnxModel | TorchModel:
    """`model` is called with (1, `bands`, rows, columns) tensors and returns a list of its outputs."""
    if isinstance(model, nn.Module):
        return TorchModel(model)
    if isinstance(model, str | PathLike):
        return OnnxModel.open(Path(model), bands)
    raise MethodError(f"model must be the path of an ONNX file or a torch.nn.Module, not {type(model).__name__}")


@dataclass(frozen=True)
class OnnxModel:
    """Holds the path, since weights may lie in a second file. A cluster's workers must see it as they do the scene."""

    path: Path
    sha256: str
    size: tuple[int | None, int | None]
    """The rows and columns of its input, where the file fixes them."""
    batch: int
    channels_last: bool

    @classmethod
    def open(cls, path: Path, bands: int) -> OnnxModel:
        path, digest = path.absolute(), hashlib.sha256()
        try:
            # Exporters keep large weights beside the graph, in NAME.onnx.data or NAME.onnx_data.
            for part in (path, *sorted(path.parent.glob(f"{glob.escape(path.name)}?data"))):
                with part.open("rb") as file:
                    hashlib.file_digest(file, lambda: digest)
        except OSError as error:
            raise MethodError(f"cannot read the model {path}: {error.strerror or error}") from error
        inputs = _session(path, digest.hexdigest(), None).get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in ONNX_TYPES:
            found = "; ".join(f"{item.name} {item.type} {item.shape}" for item in inputs) or "none"
            raise MethodError(f"{path.name} must have one float input of (batch, band, row, column), but has {found}")
        batch, *sides = (side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape)
        # The bands are the shortest fixed axis; TensorFlow puts them last.
        first, last = sides[0], sides[2]
        channels_last = last is not None and (last < first if first else sides[1] is None or last == bands)
        channels, rows, columns = (last, first, sides[1]) if channels_last else sides
        if channels not in (None, bands):
            raise MethodError(
                f"{path.name} takes {channels} bands but would be given {bands}, counting any of --radar; "
                "name them with --param bands=LIST"
            )
        return cls(path, digest.hexdigest(), (rows, columns), batch or 1, channels_last)

    @property
    def identity(self) -> str:
        return f"{self.path.name} sha256:{self.sha256[:16]}"

    def __call__(self, image: Tensor) -> list[Tensor]:
        session = _session(self.path, self.sha256, (image.device.index or 0) if image.is_cuda else None)
        (port,) = session.get_inputs()
        given = (image.movedim(1, -1) if self.channels_last else image).cpu().numpy()
        try:
            results = session.run(None, {port.name: np.repeat(given, self.batch, 0).astype(ONNX_TYPES[port.type], "C")})
        except Exception as error:  # onnxruntime has no exception of its own for a full device
            if "Failed to allocate memory" in str(error):
                raise torch.OutOfMemoryError(one_line(error)) from error
            raise
        outputs = [torch.from_numpy(result) for result in results if isinstance(result, np.ndarray)]
        return [out[:1].movedim(-1 if self.channels_last else 1, 1) if out.ndim == 4 else out for out in outputs]


def _session(path: Path, sha256: str, gpu: int | None) -> Any:
    with _opening:
        return _built_session(path, sha256, gpu)


@lru_cache(maxsize=2)
def _built_session(path: Path, _sha256: str, gpu: int | None) -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise MethodError("--model needs onnxruntime; install it with: pip install 'rsdehaze[onnx]'") from error

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    # Tiles are the unit of parallel work, and failures are raised, so they need not be printed too.
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    on_gpu = gpu is not None and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    providers = [("CUDAExecutionProvider", {"device_id": gpu, "use_tf32": 0})] * on_gpu + [("CPUExecutionProvider", {})]
    try:
        return onnxruntime.InferenceSession(path, settings, providers)
    except Exception as error:  # onnxruntime's errors share no other base
        raise MethodError(
            f"{path.name} is not a usable ONNX model; export one with torch.onnx.export ({one_line(error)})"
        ) from error


class TorchModel:
    """Runs copies, so that the user's module keeps its mode, device and state."""

    size = (None, None)

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._lock, self._thread = threading.Lock(), threading.local()
        self._on_device: dict[torch.device, nn.Module] = {}

    def __reduce__(self) -> tuple[type, tuple[nn.Module]]:
        return TorchModel, (self._module,)

    @property
    def identity(self) -> str:
        digest, kind = hashlib.sha256(), type(self._module)
        for tensor in chain(self._module.parameters(), self._module.buffers()):
            digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return f"{kind.__module__}.{kind.__qualname__} sha256:{digest.hexdigest()[:16]}"

    def __call__(self, image: Tensor) -> list[Tensor]:
        module = self._ready(image.device)
        dtype = next((value.dtype for value in module.parameters() if value.is_floating_point()), image.dtype)
        result = module(image.to(dtype, copy=True))
        parts = (
            result.values() if isinstance(result, Mapping) else result if isinstance(result, list | tuple) else [result]
        )
        return [part for part in parts if isinstance(part, Tensor)]

    def _ready(self, device: torch.device) -> nn.Module:
        """Threads share the weights but not the module, whose `forward` may keep things on `self`."""
        own = vars(self._thread)
        if str(device) not in own:
            with self._lock, torch.inference_mode(False):
                if device not in self._on_device:
                    self._on_device[device] = _copied(self._module, share_weights=False).eval().to(device)
                own[str(device)] = _copied(self._on_device[device], share_weights=True)
        return own[str(device)]


def _copied(module: nn.Module, share_weights: bool) -> nn.Module:
    memo: dict[int, Any] = {id(value): value for value in module.parameters() if share_weights}
    # Spectral and weight normalisation leave computed tensors on a layer, which deepcopy refuses.
    for value in chain.from_iterable(vars(layer).values() for layer in module.modules()):
        if isinstance(value, Tensor) and not value.is_leaf:
            memo[id(value)] = value.detach().clone()
    return copy.deepcopy(module, memo)
