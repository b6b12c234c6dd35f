"""A scene as the picture that perceptual scores need, and the colour difference CIEDE2000."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rsdehaze.ops.colour import decode_srgb, encode_srgb, luma
from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, RED_UM, BandSet


@dataclass(frozen=True)
class Picture:
    """No stretch is applied: it would hide the loss of contrast that haze causes."""

    rgb: list[int] | None
    white: float
    encoded: bool
    """Whether the values are gamma-encoded already. If not, they are linear in light."""

    @classmethod
    def of(cls, bands: BandSet, white: float, encoded: bool) -> Picture:
        return cls(bands.positions(RED_UM, GREEN_UM, BLUE_UM), white, encoded)

    def _shown(self, image: Tensor) -> Tensor:
        return ((image[self.rgb] if self.rgb else image) / self.white).clamp_(0, 1)

    def light(self, image: Tensor) -> Tensor:
        """Linear sRGB."""
        return decode_srgb(self._shown(image)) if self.encoded else self._shown(image)

    def srgb(self, image: Tensor) -> Tensor:
        """Encoded sRGB, from 0 to 1."""
        return self._shown(image) if self.encoded else encode_srgb(self._shown(image))

    def grey(self, image: Tensor) -> Tensor:
        """From 0 to 255: luma, or the mean of the bands if red, green and blue are not known."""
        shown = self.srgb(image)
        return 255 * (luma(shown) if self.rgb else shown.mean(0))


TURN = 2 * math.pi


def _saturation(chroma: Tensor) -> Tensor:
    """sqrt(C^7 / (C^7 + 25^7))."""
    ratio = chroma / 25
    power = ratio**3 * ratio**3 * ratio  # a general power is several times slower
    return (power / (power + 1)).sqrt_()


def _length(a: Tensor, b: Tensor) -> Tensor:
    return (a * a).addcmul_(b, b).sqrt_()


def ciede2000(first: Tensor, second: Tensor) -> Tensor:
    """Between CIELAB colours (channel, ...). Signs stand in for comparisons, which are slow on a CPU."""
    lightness, a, b = torch.stack([first, second], 1)
    a = a * (1.5 - 0.5 * _saturation(_length(a, b).mean(0)))
    chroma, hue = _length(a, b), torch.atan2(b, a)
    hue.add_(hue.clamp_max(0).sign_(), alpha=-TURN)

    # Where either colour is grey, the hue difference is multiplied by zero, and so is all that the mean hue enters.
    step, mean_hue = hue[1] - hue[0], hue.mean(0)
    wraps = (step.abs() - math.pi).sign_().clamp_min_(0)
    step.addcmul_(wraps, step.sign(), value=-TURN)
    mean_hue = mean_hue.add_(wraps, alpha=math.pi) % TURN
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
