"""Haze over ground: I = R + T_down (t J + (T_up - t) J_near).

R is light the haze sends back, t the direct transmission, T the total (direct and diffuse) and J_near the
neighbouring ground, whose light is scattered into the view and flattens contrast. Two-stream theory gives
R = b / (1 + b) and T = exp(-a) / (1 + k b) from the backscatter depth b and absorption depth a. k is above 1
because haze sends less light straight up than it sends back in all, and most so under a low sun.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import OptionError
from rsdehaze.ops.cells import CELL, Spread, pool
from rsdehaze.ops.filters import smooth, smoothstep
from rsdehaze.simulation.fields import grain, log_uniform
from rsdehaze.simulation.layers import LAYERS, VEILS, Layer, Veil
from tiling.grid import Window

KINDS = (*LAYERS, *VEILS)
MAX_ADJACENCY_CELLS = 8
HALO = (2 * MAX_ADJACENCY_CELLS + 2) * CELL
# Ground is gone where so little of its contrast is left, or where the cloud above it is this bright.
HIDDEN_CONTRAST, HIDING_REFLECTANCE = (0.1, 0.19), (0.23, 0.33)
# Ground is in shadow where it has lost this share of its light.
SHADOW_LOSS = (0.35, 0.5)
# A cloud shades the ground elsewhere than it hides it, but for the diffuse light that it also takes.
SHADOW_SHARPNESS = 0.85
BRIGHTEST_AIRLIGHT_REFLECTANCE = 0.35


@dataclass(frozen=True)
class Hazed:
    image: Tensor
    recoverable: Tensor
    """What a perfect method would return: the ground, but opaque cloud and its shadow left as they are."""
    opacity: Tensor
    shadow: Tensor
    """Like `opacity`, from 0 to 1; NaN where it cannot be told."""


@dataclass(frozen=True)
class Atmosphere:
    layers: tuple[Layer, ...] = ()
    veils: tuple[Veil, ...] = ()
    adjacency_cells: int = 4
    noise: float = 0
    seed: int = 0
    view_loss: float = 1.3
    sun_loss: float = 2.3
    side_light: float = 0
    """The logarithm of a further factor on the light that reaches ground under the haze."""

    @classmethod
    def draw(cls, random: np.random.Generator, kinds: Sequence[str], patchy: bool, size: float = 1) -> Atmosphere:
        """`size` enlarges the patterns, which suit a crop of about 128 pixels at 1."""
        if unknown := [kind for kind in kinds if kind not in KINDS]:
            raise OptionError(f"there is no kind of haze {unknown[0]!r}; choose from {', '.join(KINDS)}")
        return cls(
            tuple(LAYERS[kind](random, size, patchy) for kind in kinds if kind in LAYERS),
            tuple(VEILS[kind](random, size, patchy) for kind in kinds if kind in VEILS),
            int(random.integers(2, MAX_ADJACENCY_CELLS + 1)),
            log_uniform(random, 0.0003, 0.002),
            int(random.integers(2**31)),
            random.uniform(1.1, 1.9),
            log_uniform(random, 1.7, 5.5),
        )

    def scaled(self, factor: float) -> Atmosphere:
        return replace(
            self,
            layers=tuple(replace(layer, depth=layer.depth * factor) for layer in self.layers if factor),
            veils=tuple(replace(veil, depth=veil.depth * factor) for veil in self.veils if factor),
        )

    def apply(
        self,
        ground: Tensor,
        wavelengths_um: np.ndarray,
        window: Window,
        valid: Tensor | None = None,
        white: float = BRIGHTEST_AIRLIGHT_REFLECTANCE,
        near: Tensor | None = None,
    ) -> Hazed:
        """`ground` is (band, row, column) over `window`. `white` is the brightest that a veil can be.

        `near` is `surroundings` over the same pixels, if it was found from a wider window.
        """
        hazed = self._scatter(ground, wavelengths_um, window, valid, near)
        for veil in self.veils:
            hazed = replace(hazed, image=veil.apply(hazed.image, wavelengths_um, window, white))
        return hazed

    @property
    def shades_ground(self) -> bool:
        """Whether the light on the ground, and so `surroundings`, depends on the haze."""
        return bool(self.side_light) or any(layer.top for layer in self.layers)

    def surroundings(self, lit: Tensor, valid: Tensor | None) -> Spread:
        """J_near of the ground as it is lit. It is the only term that reaches beyond a pixel."""
        cells = pool(lit, valid)
        return Spread(smooth(cells.mean, cells.weight, self.adjacency_cells))

    def _scatter(
        self, ground: Tensor, wavelengths_um: np.ndarray, window: Window, valid: Tensor | None, near: Tensor | None
    ) -> Hazed:
        if not self.layers:
            return Hazed(ground, ground, torch.zeros(window.shape), torch.zeros(window.shape))
        extinction, backscatter, absorption, sun_loss = torch.zeros((4, *ground.shape))
        lit, glow = ground, None
        for layer in self.layers:
            seen = layer.seen(window, wavelengths_um)
            per_unit = layer.spectra(wavelengths_um)
            for total, spectrum in zip((extinction, backscatter, absorption), per_unit, strict=True):
                total.addcmul_(seen, spectrum)
            shading = layer.shading(window) if any(layer.shadow_px) else seen
            if layer.top:
                lit, glow = lit * layer.top.sunlight(shading * layer.depth, wavelengths_um), layer
            else:
                shading = torch.lerp(seen, shading, SHADOW_SHARPNESS)
                sun_loss.addcmul_(shading, self.sun_loss * per_unit[1] + 1.4 * per_unit[2])
        if self.side_light:
            lit = lit * torch.exp(self.side_light * smoothstep(backscatter[0].mean(), 0, 0.035))
        if near is None:
            near = self.surroundings(lit, valid).over(Window.whole(window.shape))
        reflected = backscatter / (backscatter + 1)
        direct = extinction.neg_().exp_()
        diffuse = absorption.neg_().exp_().div_(backscatter.mul_(self.view_loss).add_(1)).sub_(direct).clamp_min_(0)
        image = diffuse.mul_(near).addcmul_(direct, lit).div_(sun_loss.add_(1))
        # Light bounces between bright ground and the haze above it.
        image = image.div_(1 - near.clamp_(0, 1).mul_(reflected))
        image.add_(reflected * glow.brightness(reflected, wavelengths_um, window) if glow else reflected)
        if self.noise:
            image.addcmul_(grain(self.seed, len(ground), window), 1 - direct, value=self.noise)
        green, red, nir = (int(np.abs(wavelengths_um - um).argmin()) for um in (0.56, 0.665, 0.84))
        faint = 1 - smoothstep(direct[red] / sun_loss[red], *HIDDEN_CONTRAST)
        veiled = smoothstep(reflected[green], 0.04, 0.09)
        opacity = torch.maximum(faint * veiled, smoothstep(reflected[green], *HIDING_REFLECTANCE))
        light = (lit[nir] / ground[nir].clamp_min(1e-4) / sun_loss[nir]).masked_fill_(ground[nir] < 1e-4, 1)
        shadow = smoothstep(1 - light, *SHADOW_LOSS) * (1 - veiled)
        recoverable = torch.lerp(ground, image, torch.maximum(opacity, shadow))
        # A shadow does not show on water.
        return Hazed(image, recoverable, opacity, shadow.masked_fill_((ground[nir] < 0.06) & (shadow > 0), torch.nan))
