"""The optimisation, with checkpoints. Every random choice follows from the seed and the step, so a resume is exact."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from rsdehaze.networks.picture import PictureNet
from rsdehaze.networks.weights import seeded
from rsdehaze.stopping import unbroken
from rsdehaze.training.examples import Draw, draw_batch

MOMENTUM = 0.95
# The paper's quintic, which pushes every singular value towards 1.
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5
# The size of a typical Adam update, so that both optimisers take the same learning rate.
ADAM_RMS = 0.2


def orthogonalised(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024): momentum, with each matrix's or kernel's update made nearly orthogonal.

    torch's own works in bfloat16, which on most CPUs takes twice as long as the rest of a training step.
    """

    def __init__(
        self, matrices: Iterable[Tensor], weight_decay: float, lr: float = 1e-3, momentum: float = MOMENTUM
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self._momentum = momentum

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - self._momentum)
            update = orthogonalised(weight.grad.lerp(momentum, self._momentum).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.reshape(weight.shape), alpha=group["lr"] * ADAM_RMS * max(update.shape) ** 0.5)


# Each module has prepare(batch), loss(network, prepared), and a RECIPE of steps, batch size and learning rate.
# One that trains more than the network has a class Players(network), which its loss then takes, with `critics`.
# One may also set its own MOMENTUM.
OBJECTIVES = {
    "physnet": "rsdehaze.training.physnet_task",
    "aodnet": "rsdehaze.training.classic_task",
    "dehazenet": "rsdehaze.training.classic_task",
    "mscnn": "rsdehaze.training.classic_task",
    "lfdnet": "rsdehaze.training.supervised_task",
    "ffanet": "rsdehaze.training.supervised_task",
    "dehazeformer": "rsdehaze.training.supervised_task",
    "spagan": "rsdehaze.training.adversarial_task",
    "cyclegan": "rsdehaze.training.unpaired_task",
    "diffusion": "rsdehaze.training.diffusion_task",
}
CROP_PX = 128
# A critic's target moves, so it needs little momentum.
CRITIC_RATE, CRITIC_BETAS = 1e-3, (0.5, 0.999)
# A kernel with fewer outputs than this is a gate or a last layer, and is left to Adam.
MIN_MUON_OUTPUTS = 8
# Every fifth batch has crops twice as wide, so that the network also meets cells far from any edge.
WIDE_EVERY = 5
# Simulating a batch costs more than learning from it, so each is used about this often, out of the latest ones.
REUSES, KEPT_BATCHES = 3, 300
# Whole pictures take about 100 bytes a pixel, so fewer large batches of them are kept.
KEPT_PIXELS = 60_000_000
WARM_UP_STEPS = 50
DECAY_SHARE = 0.7
VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class Recipe:
    architecture: str
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    crop_size: int = CROP_PX

    @property
    def objective(self) -> Any:
        return import_module(OBJECTIVES[self.architecture])


class _Batches(Dataset):
    def __init__(self, draw: Draw, recipe: Recipe, stream: int) -> None:
        self._draw, self._recipe, self._stream = draw, recipe, stream

    def __reduce__(self) -> tuple[Any, ...]:
        """As plain bytes, since torch would hand each of the many tensors to a worker as an open file."""
        return _unpickled, (pickle.dumps((self._draw, self._recipe, self._stream)),)

    def __getitem__(self, index: int) -> Any:
        random, count = np.random.default_rng([self._recipe.seed, self._stream, index]), self._recipe.batch_size
        size = self._recipe.crop_size
        if index % WIDE_EVERY == WIDE_EVERY - 1:
            count, size = max(2, count // 4 * 2), 2 * size
        return self._recipe.objective.prepare(draw_batch(self._draw, random, count, size))


def _unpickled(content: bytes) -> _Batches:
    return _Batches(*pickle.loads(content))


def _to(value: Any, device: torch.device) -> Any:
    """A tensor, or a dataclass of them at any depth."""
    if value is None:
        return None
    if isinstance(value, Tensor):
        return value.to(device, copy=True)  # out of shared memory, where each tensor holds a file open
    return type(value)(*(_to(part, device) for part in vars(value).values()))


def _suits_muon(name: str, value: Tensor) -> bool:
    is_kernel = value.ndim == 4 and min(value.flatten(1).shape) >= MIN_MUON_OUTPUTS
    return (value.ndim == 2 or is_kernel) and "head" not in name


class Trainer:
    """Takes the steps of one task, whose module in OBJECTIVES says what is minimised."""

    def __init__(self, network: nn.Module, recipe: Recipe, device: torch.device) -> None:
        self.network, self.step = network, 0
        self._recipe, self._device = recipe, device
        players = getattr(recipe.objective, "Players", None)
        self._trained = (seeded(partial(players, network), recipe.seed + 1) if players else network).to(device)
        named = {name: value for name, value in self._trained.named_parameters() if not name.startswith("critics.")}
        self._clipped = list(named.values())
        matrices = [name for name, value in named.items() if _suits_muon(name, value)]
        others = [value for name, value in named.items() if name not in matrices]
        momentum = getattr(recipe.objective, "MOMENTUM", MOMENTUM)
        adam = torch.optim.AdamW(others, betas=(min(momentum, 0.9), 0.999), weight_decay=0)
        self._optimisers: list[torch.optim.Optimizer] = [adam]
        if matrices:  # Muon copes far better than Adam with inputs as correlated as neighbouring bands
            weights = [named[name] for name in matrices]
            self._optimisers.append(Muon(weights, weight_decay=0.05, momentum=momentum))
        self._rates = [recipe.learning_rate] * len(self._optimisers)
        if players:
            self._optimisers.append(
                torch.optim.Adam(self._trained.get_submodule("critics").parameters(), betas=CRITIC_BETAS)
            )
            self._rates.append(CRITIC_RATE)

    def run(self, draw: Draw, workers: int = 1) -> Iterator[float]:
        """Take the remaining steps, yielding the loss of each."""
        recipe = self._recipe
        room = KEPT_BATCHES
        if isinstance(self.network, PictureNet):
            room = max(1, min(room, KEPT_PIXELS // (recipe.batch_size * recipe.crop_size**2)))
        first = max(0, self.step // REUSES - room)
        indexes = range(first, recipe.steps // REUSES + 1)
        fresh = iter(DataLoader(_Batches(draw, recipe, 0), None, sampler=indexes, num_workers=workers - 1))
        kept: deque[Any] = deque(maxlen=room)
        while self.step < recipe.steps:
            while first <= self.step // REUSES:
                kept.append(_to(next(fresh), self._device))
                first += 1
            age = np.random.default_rng([recipe.seed, self.step]).integers(len(kept)) if self.step % REUSES else 0
            with unbroken():  # so that a checkpoint never holds half a step
                loss = self._learn(kept[-1 - age])
            yield loss

    def _learn(self, batch: Any) -> float:
        recipe = self._recipe
        rate = min(
            1, (self.step + 1) / min(WARM_UP_STEPS, recipe.steps / 4), (1 - self.step / recipe.steps) / DECAY_SHARE
        )
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._fast_in_bfloat16()):
            loss = self._loss(batch, self.step)
        self._trained.zero_grad()
        loss.backward()
        self.step += 1
        if nn.utils.clip_grad_norm_(self._clipped, 0.1).isfinite():
            for optimiser, peak in zip(self._optimisers, self._rates, strict=True):
                optimiser.param_groups[0]["lr"] = peak * rate
                optimiser.step()
        return loss.item()

    def _loss(self, batch: Any, step: int) -> Tensor:
        seed = np.random.SeedSequence([self._recipe.seed, step]).generate_state(1)[0]
        return seeded(partial(self._recipe.objective.loss, self._trained, batch), int(seed))

    def _fast_in_bfloat16(self) -> bool:
        if isinstance(self.network, PictureNet):  # its features carry the picture, for which 8 bits are too few
            return False
        if self._device.type == "cuda":
            return torch.cuda.is_bf16_supported(including_emulation=False)
        return self._device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def validator(self, draw: Draw) -> Callable[[], float]:
        """The mean loss on examples that are the same at every call."""
        batches = [_to(_Batches(draw, self._recipe, 1)[index], self._device) for index in range(VALIDATION_BATCHES)]
        return torch.no_grad()(
            lambda: float(np.mean([self._loss(batch, step).item() for step, batch in enumerate(batches)]))
        )

    def state(self) -> dict[str, Tensor]:
        tensors = {f"network/{name}": value for name, value in self._trained.state_dict().items()}
        for number, optimiser in enumerate(self._optimisers):
            for index, moments in optimiser.state_dict()["state"].items():
                tensors |= {f"{number}/{index}/{name}": value for name, value in moments.items()}
        return tensors | {"step": torch.tensor(self.step)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.step = int(tensors["step"])
        self._trained.load_state_dict(under("network/"))
        for number, optimiser in enumerate(self._optimisers):
            state = optimiser.state_dict()
            state["state"] = {index: under(f"{number}/{index}/") for index in state["param_groups"][0]["params"]}
            optimiser.load_state_dict(state)
