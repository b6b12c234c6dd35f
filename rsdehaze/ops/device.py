"""Choosing where tensors live."""

import threading

import torch

from rsdehaze.errors import OptionError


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


class _TileSettings:
    """torch's settings while any tile is in work, put back when the last one ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
            self._users += 1
            # Tiles are the unit of parallel work; torch's own threads would only compete with them.
            torch.set_num_threads(1)
            # cuDNN rounds to 10 bits by default, which is more than the CPU may differ by.
            torch.backends.cudnn.allow_tf32 = False

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.set_num_threads(self._before[0])
                torch.backends.cudnn.allow_tf32 = self._before[1]


tile_settings = _TileSettings()
