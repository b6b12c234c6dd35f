"""Weight files: safetensors, which hold no code, with a description of themselves in the header."""

import hashlib
import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.networks.authors import read_checkpoint
from rsdehaze.networks.picture import PictureNet
from rsdehaze.networks.spectral import SpectralNet
from rsdehaze.ops.device import float32_maths
from rsdehaze.options import PathOrUrl, identity

FORMAT_VERSION = 2
MAX_BYTES = 64 * 2**20
NETWORKS = {
    "physnet": "rsdehaze.networks.physnet:PhysNet",
    "aodnet": "rsdehaze.networks.aodnet:AodNet",
    "dehazenet": "rsdehaze.networks.dehazenet:DehazeNet",
    "mscnn": "rsdehaze.networks.mscnn:Mscnn",
    "lfdnet": "rsdehaze.networks.lfdnet:LfdNet",
    "ffanet": "rsdehaze.networks.ffanet:FfaNet",
    "dehazeformer": "rsdehaze.networks.dehazeformer:DehazeFormer",
    "spagan": "rsdehaze.networks.spagan:SpaGan",
    "cyclegan": "rsdehaze.networks.cyclegan:CycleGan",
    "diffusion": "rsdehaze.networks.diffusion:Diffusion",
}
# The networks that also take their authors' checkpoints.
PUBLISHED = {name: NETWORKS[name] for name in ("lfdnet", "ffanet", "dehazeformer", "spagan")} | {
    "aodnet": "rsdehaze.networks.aodnet:PublishedAodNet"
}
# A file's first layer sets the width, so a small file could otherwise ask for a network that fills the memory.
MAX_WIDTH = 128

_built: dict[tuple[str, torch.device], nn.Module] = {}
_building = threading.Lock()
_MAX_KEPT = 4


@dataclass(frozen=True)
class Weights:
    """Holds the file's bytes, so that cluster workers need no access to the file."""

    architecture: str
    name: str
    sha256: str
    description: dict[str, Any]
    content: bytes = field(repr=False)

    @classmethod
    def open(cls, architecture: str, path: PathOrUrl | None = None) -> Weights:
        """A file's weights, or the shipped ones."""
        path = Path(path or Path(__file__).with_name(f"{architecture}.safetensors"))
        return cls._read(architecture, path, str(identity(path)))

    @classmethod
    @lru_cache(_MAX_KEPT)
    def _read(cls, architecture: str, path: Path, _stamp: str) -> Weights:
        try:
            if path.stat().st_size > MAX_BYTES:
                raise MethodError(f"{path} is larger than the {MAX_BYTES >> 20} MiB that weights may take")
            with safetensors.safe_open(path, "pt") as file:
                description = json.loads((file.metadata() or {})["rsdehaze"])
            version, found = int(description["format_version"]), description["architecture"]
            content = path.read_bytes()
        except OSError as error:
            raise MethodError(f"cannot read the weights {path}: {error.strerror or error}") from error
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            if architecture in PUBLISHED:
                return cls._read_published(architecture, path)
            raise MethodError(f"{path} is not a weights file written by rsdehaze train") from error
        if version > FORMAT_VERSION:
            raise MethodError(f"{path} has weights format {version}, which needs a newer rsdehaze")
        if found != architecture:
            raise MethodError(f"{path} holds weights for {found}, not {architecture}; pass --method {found}")
        weights = cls(architecture, path.name, hashlib.sha256(content).hexdigest(), description, content)
        weights.network(torch.device("cpu"))
        return weights

    @classmethod
    def _read_published(cls, architecture: str, path: Path) -> Weights:
        content = path.read_bytes()
        if (state := read_checkpoint(content)) is None:
            raise MethodError(
                f"{path} is not a weights file written by rsdehaze train, nor a checkpoint of plain tensors; "
                "save a network's state_dict(), not the network"
            )
        # No author's file has the law for other bands, which keeps the values that a training starts from.
        state = {**seeded(SpectralNet).state_dict(), **resolve_name(PUBLISHED[architecture]).from_authors(state)}
        description = {"format_version": FORMAT_VERSION, "published": True}
        converted = serialise(state, architecture, description)
        weights = cls(architecture, path.name, hashlib.sha256(content).hexdigest(), description, converted)
        weights.build()
        return weights

    @property
    def identity(self) -> str:
        return f"{self.name} sha256:{self.sha256[:16]}"

    @property
    def knows_cloud(self) -> bool:
        """Whether it was trained to mark cloud and shadow and to use other dates, as no weights of format 1 were."""
        return bool(self.description.get("knows_cloud"))

    def network(self, device: torch.device) -> nn.Module:
        """Ready for inference. Built once per process and device."""
        with _building:
            if (self.sha256, device) not in _built:
                if len(_built) >= _MAX_KEPT:
                    del _built[next(iter(_built))]
                _built[self.sha256, device] = self.build().requires_grad_(False).eval().to(device)
            return _built[self.sha256, device]

    def build(self) -> nn.Module:
        kinds = NETWORKS | PUBLISHED if self.description.get("published") else NETWORKS
        kind = resolve_name(kinds[self.architecture])
        state = safetensors.torch.load(self.content)
        unfit = f"the weights in {self.name} are damaged or do not fit {self.architecture}"
        try:
            sizes = kind.sizes_in(state) if issubclass(kind, PictureNet) else {}
        except (KeyError, TypeError) as error:
            raise MethodError(f"{unfit}, which has the tensor {error}") from error
        if not 1 <= sizes.get("width", 1) <= MAX_WIDTH:
            raise MethodError(unfit)
        network = seeded(partial(kind, **sizes))
        if self.architecture == "physnet" and self.description["format_version"] == 1:
            state = _from_format_1(state, network.state_dict())
        found, wanted = ({(name, part[name].shape) for name in part} for part in (state, network.state_dict()))
        wrong = [name for name, _ in found ^ wanted] or [name for name in state if not state[name].isfinite().all()]
        if wrong:
            raise MethodError(f"{unfit}; see the tensor {min(wrong)!r}")
        network.load_state_dict(state)
        return network


def _from_format_1(old: dict[str, torch.Tensor], fresh: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The same physnet in today's shape: the inputs, outputs and layer that it lacked get weights of zero."""
    state = {name: tensor for name, tensor in fresh.items() if name.startswith(("guide_", "coarse.5."))}
    state["coarse.5.mix.weight"] = torch.zeros_like(state["coarse.5.mix.weight"])
    margins = {"stem.weight": (0, 6), "head.weight": (0, 0, 0, 1), "head.bias": (0, 1)}
    return state | {name: nn.functional.pad(tensor, margins.get(name, ())) for name, tensor in old.items()}


def network_class(architecture: str) -> type[nn.Module]:
    return resolve_name(NETWORKS[architecture])


def new_network(architecture: str, seed: int = 0, size: str = "small") -> nn.Module:
    """An untrained network. Only a `PictureNet` comes in more than one `size`."""
    kind = network_class(architecture)
    sizes = kind.SIZES if issubclass(kind, PictureNet) else {"small": {}}
    if size not in sizes:
        raise OptionError(f"--size must be {' or '.join(sizes)} for {architecture}, not {size!r}")
    return seeded(partial(kind, **sizes[size]), seed)


def seeded[Result](function: Callable[[], Result], seed: int = 0) -> Result:
    """`function()`, with torch's random numbers on the CPU following from `seed`. The caller's stay as they were."""
    with float32_maths, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return function()


def serialise(tensors: dict[str, torch.Tensor], architecture: str, description: dict[str, Any]) -> bytes:
    described = {**description, "format_version": FORMAT_VERSION, "architecture": architecture}
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(on_cpu, {"rsdehaze": json.dumps(described)})
