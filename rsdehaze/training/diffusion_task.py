"""A diffusion model's training: the error of the clear picture that it finds under noise of every strength."""

import torch
from torch import Tensor

from rsdehaze.networks.diffusion import SIGNAL, TRAINING_STEPS, Diffusion
from rsdehaze.training.pictures import Pictures, other_bands_error, rgb_error
from rsdehaze.training.pictures import as_pictures as prepare

__all__ = ["loss", "prepare"]

RECIPE = (3000, 8, 3e-3)


def loss(network: Diffusion, batch: Pictures) -> Tensor:
    hazy, clear = (picture * 2 - 1 for picture in batch.rgb()[:2])
    # Mostly late steps, since haze is broad, and weaker noise already gives broad shapes away.
    steps = (torch.rand(len(hazy)) ** 0.25 * TRAINING_STEPS).long().clamp_max(TRAINING_STEPS - 1)
    signal = torch.from_numpy(SIGNAL)[steps, None, None, None].to(hazy)
    noisy = signal.sqrt() * clear + (1 - signal).sqrt() * torch.randn(clear.shape).to(hazy)
    result = (network.denoised(noisy, hazy, steps.to(hazy)) + 1) / 2
    return rgb_error(result, batch) + other_bands_error(network, batch)
