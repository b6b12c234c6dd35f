"""Choosing where tensors live."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from rsdehaze.errors import OptionError
from tiling.schedule import SharedContext

# After this many tiles that fit, one more may run at a time.
TILES_TO_GROW = 16


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name == "auto":
        return torch.device(next(kind for kind, count in present.items() if count))
    kind, _, index = str(name).partition(":")
    if kind not in present or not (index or "0").isdecimal():
        raise OptionError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    if int(index or 0) >= present[kind]:
        raise OptionError(f"torch finds no device {name} on this machine; use --device auto or --device cpu")
    return torch.device(name)


@contextmanager
def _plain_float32() -> Iterator[None]:
    """Whatever the caller has set. TF32 rounds to 10 bits, which is more than a GPU may differ from the CPU by."""
    libraries: Any = torch.backends
    backends = [libraries.cudnn.conv, libraries.cuda.matmul, libraries.mkldnn.conv, libraries.mkldnn.matmul]
    dtype, precisions = torch.get_default_dtype(), [backend.fp32_precision for backend in backends]
    torch.set_default_dtype(torch.float32)
    for backend in backends:
        backend.fp32_precision = "ieee"
    yield
    torch.set_default_dtype(dtype)
    for backend, precision in zip(backends, precisions, strict=True):
        backend.fp32_precision = precision


@contextmanager
def _threads_put_back() -> Iterator[None]:
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


float32_maths, _shared_threads = SharedContext(_plain_float32), SharedContext(_threads_put_back)


@contextmanager
def tile_settings() -> Iterator[None]:
    """torch as tiles need it. The caller's own settings come back when the last tile ends."""
    with float32_maths, _shared_threads, torch.inference_mode():
        # Tiles are the unit of parallel work; torch's own threads would only compete with them.
        torch.set_num_threads(1)
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """MPS has no exception of its own for it."""
    return isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)


class DeviceQueue:
    """The tiles that share a device at one time are its batch. It halves when memory runs out, and slowly grows back.

    MPS takes one tile at a time, since torch aborts if several threads use it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running, self._most = 0, 2.0**16
        self._streams = threading.local()

    def run[Result](self, name: str, work: Callable[[torch.device], Result]) -> Result:
        """`work` must bring its results back to the host, and may be called again."""
        device = choose_device(name)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._running < (1 if device.type == "mps" else int(self._most)))
                self._running += 1
                batch, alone = self._running, self._running == 1 and (self._most < 2 or device.type == "mps")
            try:
                with tile_settings(), self._own_stream(device):
                    result = work(device)
                with self._changed:
                    self._most += 1 / TILES_TO_GROW
                return result
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if alone:
                    raise OptionError(f"one tile does not fit in the memory of {device}; lower --tile-size") from error
                with self._changed:
                    self._most = min(self._most, max(1, max(batch, self._running) // 2))
            finally:
                with self._changed:
                    self._running -= 1
                    self._changed.notify_all()
            torch.cuda.empty_cache()

    def _own_stream(self, device: torch.device) -> torch.cuda.StreamContext | nullcontext[None]:
        """With a stream for each thread, one tile's transfers overlap another's compute."""
        if device.type != "cuda":
            return nullcontext()
        streams = vars(self._streams)
        if str(device) not in streams:
            streams[str(device)] = torch.cuda.Stream(device)
        return torch.cuda.stream(streams[str(device)])


device_queue = DeviceQueue()
