"""Reading the checkpoints that a network's authors publish, without running any code from them."""

import io
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# Where checkpoints keep the tensors, if they also hold a training's history.
STATE_KEYS = ("state_dict", "model")
NUMPY_NAMES = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")

_loading = threading.Lock()


class _Ignored:
    """Stands in for the NumPy numbers in a training's history, which torch would refuse the whole file for."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def read_checkpoint(content: bytes) -> dict[str, Tensor] | None:
    """The named tensors in a file from `torch.save`; None if it is no such file, or holds more than plain data."""
    stand_ins: list[Any] = [(_Ignored, name) for name in NUMPY_NAMES]
    try:
        with _loading, torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        state = next((saved[key] for key in STATE_KEYS if isinstance(saved.get(key), Mapping)), saved)
        # DataParallel adds the prefix.
        return {name.removeprefix("module."): tensor.detach().float().clone() for name, tensor in state.items()}
    except Exception:  # a damaged pickle can raise anything
        return None
