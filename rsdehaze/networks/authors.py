"""Reading the checkpoints that a network's authors publish, without running any code from them."""

import io
import pickle
import threading
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Where checkpoints keep the tensors, if they also hold a training's history.
STATE_KEYS = ("state_dict", "model")
NUMPY_NAMES = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")
OLD_FORMAT_MAGIC = 0x1950A86A20F9469CFC6C
OLD_STORAGES = {"torch.FloatStorage": "<f4", "torch.DoubleStorage": "<f8", "torch.HalfStorage": "<f2"}

_loading = threading.Lock()


def read_checkpoint(content: bytes) -> dict[str, Tensor] | None:
    """The named tensors in a file from `torch.save`; None if it is no such file, or holds more than plain data."""
    try:
        state = _read_zip(content) if content.startswith(b"PK") else _read_old(content)
        if sum(tensor.numel() for tensor in state.values()) > len(content):  # views can repeat one number endlessly
            return None
        # DataParallel adds the prefix.
        return {name.removeprefix("module."): tensor.detach().float().clone() for name, tensor in state.items()}
    except Exception:  # a damaged pickle can raise anything
        return None


def _state_in(saved: Any) -> Any:
    return next((saved[key] for key in STATE_KEYS if isinstance(saved.get(key), Mapping)), saved)


def _ignored() -> type:
    """A stand-in for the NumPy numbers in a training's history, for which torch would refuse the whole file."""
    return type("Ignored", (), {"__init__": lambda *_: None, "__setstate__": lambda *_: None})


def _read_zip(content: bytes) -> Mapping[str, Tensor]:
    stand_ins: list[Any] = [(_ignored(), name) for name in NUMPY_NAMES]
    with _loading, torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
        return _state_in(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))


class _PlainData(pickle.Unpickler):
    """Imports nothing: a tensor becomes the tuple (storage key, offset, shape, strides), and other objects fail."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module.removesuffix('.cuda')}.{name}"
        if path in (*NUMPY_NAMES, "_codecs.encode"):
            return _ignored()
        if path in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda *arguments: arguments[:4]
        return {"collections.OrderedDict": OrderedDict, **OLD_STORAGES}[path]

    def persistent_load(self, storage: Any) -> str:
        _, dtype, key, _, _, view = storage
        if view or dtype not in OLD_STORAGES.values():
            raise pickle.UnpicklingError("not a plain storage")
        self.dtypes[key] = dtype
        return key


def _read_old(content: bytes) -> Mapping[str, Tensor]:
    """The format before torch 1.6, which many published files have and `weights_only` no longer reads.

    Five pickles are followed by each storage's length and values.
    """
    file = io.BytesIO(content)
    readers = [_PlainData(file) for _ in range(5)]
    magic, _, _, saved, keys = (reader.load() for reader in readers)
    if magic != OLD_FORMAT_MAGIC:
        raise pickle.UnpicklingError("not written by torch.save")
    storages = {}
    for key in keys:
        count, dtype = int.from_bytes(file.read(8), "little"), np.dtype(readers[3].dtypes[key])
        storages[key] = torch.from_numpy(np.frombuffer(file.read(count * dtype.itemsize), dtype, count).astype("f4"))
    return {
        name: storages[key].as_strided(shape, strides, offset)
        for name, (key, offset, shape, strides) in _state_in(saved).items()
    }
