"""The CIEDE2000 colour difference, in the symbols of Sharma, Wu and Dalal (2005), with kL = kC = kH = 1."""

import math

import torch
from torch import Tensor

TURN = 2 * math.pi


def _saturation(chroma: Tensor) -> Tensor:
    """sqrt(C^7 / (C^7 + 25^7))."""
    ratio = chroma / 25
    power = ratio**3 * ratio**3 * ratio  # a general power is several times slower
    return (power / (power + 1)).sqrt_()


def ciede2000(first: Tensor, second: Tensor) -> Tensor:
    """Between CIELAB colours (channel, ...)."""
    lightness, a, b = torch.stack([first, second], 1)
    a = a * (1.5 - 0.5 * _saturation(torch.hypot(a, b).mean(0)))
    chroma, hue = torch.hypot(a, b), torch.atan2(b, a)
    hue = torch.where(hue < 0, hue + TURN, hue)

    # Where either colour is grey, the hue difference is multiplied by zero, and so is all that the mean hue enters.
    step, mean_hue = hue[1] - hue[0], hue.mean(0)
    wraps = step.abs() > math.pi
    step = torch.where(wraps, step - TURN * step.sign(), step)
    mean_hue = torch.where(wraps, (mean_hue + math.pi) % TURN, mean_hue)
    mean_chroma, from_middle = chroma.mean(0), (lightness.mean(0) - 50) ** 2

    t = (
        1
        - 0.17 * torch.cos(mean_hue - math.radians(30))
        + 0.24 * torch.cos(2 * mean_hue)
        + 0.32 * torch.cos(3 * mean_hue + math.radians(6))
        - 0.20 * torch.cos(4 * mean_hue - math.radians(63))
    )
    # Beyond the clamp the rotation is nil, and the exponential would be a slow subnormal.
    blueness = torch.exp(-(((torch.rad2deg(mean_hue) - 275) / 25) ** 2).clamp_max_(40))
    rotation = -2 * _saturation(mean_chroma) * torch.sin(math.radians(60) * blueness)
    by_lightness = (lightness[1] - lightness[0]) / (1 + 0.015 * from_middle / (20 + from_middle).sqrt())
    by_chroma = (chroma[1] - chroma[0]) / (1 + 0.045 * mean_chroma)
    by_hue = 2 * (chroma[0] * chroma[1]).sqrt() * torch.sin(step / 2) / (1 + 0.015 * mean_chroma * t)
    return (by_lightness**2 + by_chroma**2 + by_hue**2 + rotation * by_chroma * by_hue).sqrt_()
