"""The kinds of haze: how each is spread over a scene, and what it does at each wavelength."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, softplus

from rsdehaze.scene.bands import CIRRUS_UM
from rsdehaze.simulation.fields import Fractal, log_uniform
from rsdehaze.simulation.sky import per_band
from tiling.grid import Window

REFERENCE_UM = 0.55
# Sentinel-2 records each band this many seconds after blue, so high cloud lies elsewhere in each.
LAG_UM = (0.443, 0.49, 0.56, 0.665, 0.705, 0.783, 0.84, 0.865, 0.945, 1.375, 1.61, 2.2)
LAG_S = (2.3, 0.0, 0.53, 1.0, 1.27, 1.8, 0.26, 2.06, 2.6, 0.85, 1.47, 2.09)
MAX_PARALLAX_PX = 8


@dataclass(frozen=True)
class Pattern:
    """Relative optical depth. A sheet varies around 1; with an `edge`, it is 0 where the fractal is lower."""

    fractal: Fractal
    variation: float
    edge: float | None = None
    texture: Pattern | None = None
    creased: bool = False
    """Rounded cells with narrow, deep gaps between them, as in stratocumulus."""

    def over(self, window: Window) -> Tensor:
        noise = self.fractal.over(window)
        if self.creased:
            noise = noise.abs_().add_(0.05).log_().add_(0.5)
        if self.edge is None:
            depth = noise.mul_(self.variation).exp_()
        else:
            depth = softplus(noise - self.edge, beta=5).sub_(0.02).clamp_min_(0).mul_(self.variation)
        return depth if self.texture is None else depth.mul_(self.texture.over(window))


@dataclass(frozen=True)
class Photographed:
    """The pattern of a real cloud, mirrored without end."""

    depth: Tensor
    zoom: float
    corner: tuple[int, int]

    def over(self, window: Window) -> Tensor:
        indexes = []
        for (start, stop), corner, length in zip(window.ranges, self.corner, self.depth.shape, strict=True):
            places = ((torch.arange(start, stop) + corner) * self.zoom) % (2 * length - 2)
            indexes.append((places - length + 1).abs() / (length - 1) * 2 - 1)
        rows, columns = torch.meshgrid(indexes, indexing="ij")
        return grid_sample(self.depth[None, None], torch.stack([columns, rows], -1)[None], align_corners=True)[0, 0]


@dataclass(frozen=True)
class CloudTop:
    """What only thick cloud has: sunny and shaded sides, and a shadow that is lit by the sky alone."""

    gain: float
    """Reflectance passes 1 on a cloud that faces the sun, and is far less on one that is shaded by another."""
    blueness: float
    infrared_gain: float
    """It lies above much of the air and water vapour, so corrected like ground it gains in blue and NIR."""
    relief: Pattern
    skylight: float
    """The share of the near infrared that is left in its shadow."""

    @classmethod
    def draw(cls, random: np.random.Generator, size: float) -> CloudTop:
        # Light diffuses within a cloud, so its top is smoother from pixel to pixel than snow on the ground is.
        finest_px = log_uniform(random, 2.5, 5)
        lumps = Fractal.draw(random, size**0.5 * log_uniform(random, 14, 170), random.uniform(0.6, 1.5), 1, finest_px)
        gain = random.uniform(0.9, 1.35) if random.random() < 0.7 else random.uniform(0.4, 0.9)
        relief = Pattern(lumps, log_uniform(random, 0.008, 0.2))
        if random.random() < 0.5:
            largest_px = size**0.5 * log_uniform(random, 25, 130)
            cells = Fractal.draw(random, largest_px, random.uniform(0.9, 1.5), 1, finest_px)
            relief = replace(relief, texture=Pattern(cells, log_uniform(random, 0.03, 0.18), creased=True))
        return cls(gain, random.normal(0.13, 0.17), random.uniform(0.96, 1.18), relief, random.uniform(0.1, 0.42))

    def colour(self, wavelengths_um: np.ndarray) -> Tensor:
        visible = (np.minimum(wavelengths_um, 0.67) / REFERENCE_UM) ** -self.blueness
        return per_band(visible * np.interp(wavelengths_um, (0.67, 0.84, 1.6), (1, self.infrared_gain, 1)))

    def sunlight(self, depth: Tensor, wavelengths_um: np.ndarray) -> Tensor:
        """The share of the light that reaches ground behind this optical depth."""
        sky = per_band(self.skylight * (wavelengths_um / 0.84) ** -0.6)
        return sky + (1 - sky) * torch.exp(-0.55 * depth)


@dataclass(frozen=True)
class Layer:
    """Optical depth is `depth * pattern * (wavelength / 0.55) ** -angstrom`.

    Of the light it takes from the direct beam, `backscatter` returns to space, `absorption` is lost, and the
    rest goes on as diffuse light. Both shares have a colour, given as an exponent like Angstrom's.
    """

    pattern: Pattern | Photographed
    depth: float
    angstrom: float
    backscatter: float
    backscatter_colour: float = 0
    absorption: float = 0
    absorption_colour: float = 0
    swir_albedo: tuple[float, float] = (1, 1)
    height_share: float = 0
    """How much of it the cirrus band sees, which is little under the water vapour of the lowest kilometres."""
    parallax_px_per_s: tuple[float, float] = (0, 0)
    shadow_px: tuple[int, int] = (0, 0)
    top: CloudTop | None = None

    def spectra(self, wavelengths_um: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Extinction, backscatter and absorption per unit of pattern."""
        relative = wavelengths_um / REFERENCE_UM
        extinction = self.depth * relative**-self.angstrom
        albedo = np.interp(wavelengths_um, (1.4, 1.6, 2.2), (1, *self.swir_albedo))
        backscatter = extinction * self.backscatter * relative**-self.backscatter_colour
        absorption = extinction * self.absorption * relative**-self.absorption_colour + backscatter * (1 - albedo)
        cirrus = (wavelengths_um >= CIRRUS_UM[0]) & (wavelengths_um <= CIRRUS_UM[1])
        backscatter *= albedo * np.where(cirrus, self.height_share, 1)
        return per_band(extinction), per_band(backscatter), per_band(absorption)

    def seen(self, window: Window, wavelengths_um: np.ndarray) -> Tensor:
        """The pattern as each band sees it."""
        if not any(self.parallax_px_per_s):
            return self.pattern.over(window)[None]
        wide = window.grown(MAX_PARALLAX_PX)
        pattern = self.pattern.over(wide)
        shifts = np.outer(np.interp(wavelengths_um, LAG_UM, LAG_S) - 1, self.parallax_px_per_s)
        starts = (shifts.round().clip(-MAX_PARALLAX_PX, MAX_PARALLAX_PX).astype(int) + MAX_PARALLAX_PX).tolist()
        return torch.stack([pattern[y : y + window.shape[0], x : x + window.shape[1]] for y, x in starts])

    def brightness(self, reflected: Tensor, wavelengths_um: np.ndarray, window: Window) -> Tensor:
        """The factor on the light that its top sends back. Its thin parts are not shaded."""
        assert self.top
        relief = replace(self, pattern=self.top.relief).seen(window, wavelengths_um)
        factor = relief * (self.top.colour(wavelengths_um) * self.top.gain)
        return (factor - 1).mul_((reflected * 2.5).clamp_max_(1)).add_(1)

    def shading(self, window: Window) -> Tensor:
        """The pattern that the sunlight came through."""
        down, across = self.shadow_px
        return self.pattern.over(
            Window(window.top + down, window.left + across, window.bottom + down, window.right + across)
        )


def _sheet(random: np.random.Generator, size: float, most_variation: float) -> Pattern:
    fractal = Fractal.draw(
        random, size * log_uniform(random, 200, 1500), random.uniform(0.9, 1.6), log_uniform(random, 1, 4)
    )
    return Pattern(fractal, log_uniform(random, 0.05, most_variation))


def _patches(random: np.random.Generator, size: float, most_stretch: float) -> Pattern:
    largest_px = size * log_uniform(random, 35, 600)
    fractal = Fractal.draw(random, largest_px, random.uniform(0.6, 1.4), log_uniform(random, 1, most_stretch))
    edge = random.uniform(-1.3, 1.5)
    # The rarer the patches, the steeper they are, or they would never amount to anything.
    return Pattern(fractal, random.uniform(0.5, 1) * (1 + max(0, edge)), edge)


def _puffs(random: np.random.Generator, size: float, pattern: Pattern, finest_px: float = 5) -> Pattern:
    """Cloud often breaks into cells and ripples, far smaller than the sheet or patch that they make up."""
    if random.random() > 0.35:
        return pattern
    largest_px = size**0.3 * finest_px * log_uniform(random, 2.4, 8)
    cells = Fractal.draw(random, largest_px, 1, log_uniform(random, 1, 2.5), finest_px)
    return replace(pattern, texture=Pattern(cells, random.uniform(0.15, 0.55)))


def _aloft(random: np.random.Generator, layer: Layer, most_parallax: float) -> Layer:
    heading, speed = random.uniform(0, 2 * math.pi), random.uniform(0, most_parallax) * (random.random() < 0.7)
    down, across = (random.normal(0, log_uniform(random, 10, 200), 2).round().astype(int)).tolist()
    return replace(
        layer, parallax_px_per_s=(speed * math.sin(heading), speed * math.cos(heading)), shadow_px=(down, across)
    )


def aerosol(random: np.random.Generator, size: float, patchy: bool) -> Layer:
    return Layer(
        _patches(random, 2 * size, 3) if patchy else _sheet(random, size, 0.4),
        depth=log_uniform(random, 0.15, 1.3),
        angstrom=random.uniform(0.4, 1.7),
        backscatter=log_uniform(random, 0.055, 0.19),
        backscatter_colour=random.uniform(-0.35, 0.2),
        absorption=random.uniform(0.01, 0.1),
        height_share=random.uniform(0, 0.04),
    )


def smoke(random: np.random.Generator, size: float, patchy: bool) -> Layer:
    return Layer(
        _patches(random, size, 5) if patchy else _sheet(random, size, 0.6),
        depth=log_uniform(random, 0.25, 1.8),
        angstrom=random.uniform(1.0, 2.1),
        backscatter=log_uniform(random, 0.06, 0.17),
        backscatter_colour=random.uniform(-0.8, 0),
        absorption=random.uniform(0.05, 0.2),
        absorption_colour=random.uniform(-0.5, 1),
        height_share=random.uniform(0, 0.1),
    )


def dust(random: np.random.Generator, size: float, patchy: bool) -> Layer:
    return Layer(
        _patches(random, 2 * size, 5) if patchy else _sheet(random, size, 0.5),
        depth=log_uniform(random, 0.25, 1.4),
        angstrom=random.uniform(0, 0.5),
        backscatter=log_uniform(random, 0.07, 0.17),
        backscatter_colour=random.uniform(-0.4, 0),
        absorption=random.uniform(0.03, 0.12),
        absorption_colour=random.uniform(1.5, 3),
        height_share=random.uniform(0.02, 0.2),
    )


def thin_cloud(random: np.random.Generator, size: float, patchy: bool) -> Layer:
    albedo = random.uniform(0.75, 1)
    layer = Layer(
        _puffs(random, size, _patches(random, size, 3) if patchy else _sheet(random, size, 0.6)),
        depth=log_uniform(random, 0.2, 2.0),
        angstrom=random.uniform(-0.05, 0.25),
        backscatter=log_uniform(random, 0.06, 0.32),
        backscatter_colour=random.uniform(-0.1, 0.3),
        swir_albedo=(albedo, albedo * random.uniform(0.7, 1)),
        height_share=log_uniform(random, 0.005, 0.3),
    )
    return _aloft(random, layer, 2)


def cirrus(random: np.random.Generator, size: float, patchy: bool) -> Layer:
    albedo = random.uniform(0.4, 0.85)
    layer = Layer(
        _patches(random, size, 7) if patchy else _sheet(random, size, 0.7),
        depth=log_uniform(random, 0.12, 1.4),
        angstrom=random.uniform(-0.05, 0.1),
        backscatter=log_uniform(random, 0.055, 0.26),
        backscatter_colour=random.uniform(-0.05, 0.35),
        swir_albedo=(albedo, albedo * random.uniform(0.8, 1.15)),
        height_share=random.uniform(0.25, 0.9),
    )
    return _aloft(random, layer, 4)


def opaque_cloud(random: np.random.Generator, size: float, patchy: bool) -> Layer:
    """Cumulus if patchy. Otherwise a deck, from a dim sheet that just hides the ground to white overcast."""
    layer = cirrus(random, size, patchy) if random.random() < 0.3 else thin_cloud(random, size, patchy)
    fractal = Fractal.draw(random, size * log_uniform(random, 30, 400), random.uniform(0.7, 1.3))
    if patchy:
        pattern, depth = Pattern(fractal, 1, random.uniform(0, 1.8)), log_uniform(random, 4, 30)
    elif random.random() < 0.3:
        pattern, depth = Pattern(fractal, 1, random.uniform(-2.5, 0)), log_uniform(random, 2.5, 25)
    else:
        pattern, depth = _sheet(random, size, 0.6), log_uniform(random, 2.5, 70)
    return replace(
        layer,
        pattern=_puffs(random, size, pattern, finest_px=6),
        depth=depth,
        backscatter=log_uniform(random, 0.06, 0.22),
        backscatter_colour=random.uniform(-0.05, 0.05),
        angstrom=0,
        top=CloudTop.draw(random, size),
    )


LAYERS = {
    "aerosol": aerosol,
    "smoke": smoke,
    "dust": dust,
    "thin-cloud": thin_cloud,
    "cirrus": cirrus,
    "opaque-cloud": opaque_cloud,
}


@dataclass(frozen=True)
class Sun:
    """Glare that fades with distance from a point, in rays."""

    row: float
    column: float
    reach_px: float
    rays: tuple[tuple[int, float], ...]

    def over(self, window: Window) -> Tensor:
        down = torch.arange(window.top, window.bottom)[:, None] - self.row
        across = torch.arange(window.left, window.right) - self.column
        angle = torch.atan2(down, across)
        rays = sum(torch.cos(angle * count + phase) for count, phase in self.rays) * 0.1
        return torch.exp(-torch.hypot(down, across) / self.reach_px + rays) * 2


@dataclass(frozen=True)
class Veil:
    pattern: Pattern | Sun
    depth: float
    angstrom: float
    airlight: float
    """As a share of white."""
    warmth: tuple[float, float]
    """The airlight's blue and red, relative to its green."""

    def apply(self, image: Tensor, wavelengths_um: np.ndarray, window: Window, white: float) -> Tensor:
        depth = self.pattern.over(window) * self.depth
        transmission = torch.exp(depth * -per_band((wavelengths_um / REFERENCE_UM) ** -self.angstrom))
        colour = np.interp(wavelengths_um, (0.48, REFERENCE_UM, 0.66), (self.warmth[0], 1, self.warmth[1]))
        return torch.lerp(per_band((self.airlight * colour).clip(max=1) * white), image, transmission)


def fog(random: np.random.Generator, size: float, patchy: bool) -> Veil:
    fractal = Fractal.draw(
        random, size * log_uniform(random, 150, 1200), random.uniform(0.9, 1.7), log_uniform(random, 1, 2)
    )
    if patchy:
        pattern = Pattern(fractal, random.uniform(0.4, 0.8), random.uniform(-1.8, 0.3))
    else:
        pattern = Pattern(fractal, log_uniform(random, 0.03, 0.5))
    airlight = random.uniform(0.8, 1) if random.random() < 0.55 else random.uniform(0.45, 0.8)
    warmth = (random.normal(1, 0.035), random.normal(1, 0.035))
    return Veil(pattern, log_uniform(random, 0.3, 1.5), random.uniform(-0.1, 0.7), airlight, warmth)


def grey_veil(random: np.random.Generator, size: float, patchy: bool) -> Veil:
    """Thin cloud as web maps draw it: neutral, and whiter the thicker it is. It dims sand as it pales the sea."""
    depth = log_uniform(random, 0.4, 1.6)
    airlight = 0.95 - 0.9 * math.exp(-depth) + random.normal(0, 0.06)
    pattern = fog(random, size, True).pattern if patchy else _sheet(random, size, 0.15)
    return Veil(pattern, depth, 0, airlight, (random.normal(1, 0.01), random.normal(1, 0.01)))


def sunlight(random: np.random.Generator, size: float, patchy: bool) -> Veil:
    heading, distance = random.uniform(0, 2 * math.pi), size * random.uniform(100, 400)
    rays = tuple((int(random.integers(5, 40)), random.uniform(0, 2 * math.pi)) for _ in range(4))
    reach_px = size * (random.uniform(120, 250) if patchy else random.uniform(250, 700))
    sun = Sun(size * 64 + distance * math.sin(heading), size * 64 + distance * math.cos(heading), reach_px, rays)
    warmth = random.uniform(0, 1)
    return Veil(sun, log_uniform(random, 0.3, 1), 0, random.uniform(0.7, 0.95), (1 - 0.45 * warmth, 1 + 0.2 * warmth))


VEILS = {"fog": fog, "grey-veil": grey_veil, "sunlight": sunlight}
