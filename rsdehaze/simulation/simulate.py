"""Simulated haze on a scene of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.staging import geotiff_path, staged
from rsdehaze.methods.base import Patch, Survey
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.slots import CORRECTED, interpolation
from rsdehaze.ops.cells import CELL, Summary
from rsdehaze.ops.device import tile_settings
from rsdehaze.ops.encode import rewrite, to_stored, towards
from rsdehaze.options import Options, PathOrUrl
from rsdehaze.pipeline.files import Progress
from rsdehaze.pipeline.tile_size import default_tile_size
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.simulation.atmosphere import BRIGHTEST_AIRLIGHT_REFLECTANCE, HALO, Atmosphere
from rsdehaze.simulation.sky import ClearSky
from tiling.grid import Tile, Window, split
from tiling.schedule import default_workers, stream

MAX_AMOUNT = 10
# Patterns grow with the scene from this size up, so that a large one is not covered in small puffs.
PATTERN_SCENE_PX = 400
TYPICAL_SKY = ClearSky(0.07)


def simulate(
    source: PathOrUrl,
    target: PathOrUrl,
    kind: str | Sequence[str] = (),
    *,
    amount: float = 1,
    patchy: bool = True,
    seed: int = 0,
    progress: Progress | None = None,
    **options: Any,
) -> list[str]:
    """Write `source` under simulated haze to the GeoTIFF `target`, and return the kinds of haze used.

    The same seed gives the same pixels, whatever the tile size.
    """
    parsed, path = Options.parse(**options), geotiff_path(target)
    if not 0 <= amount <= MAX_AMOUNT:
        raise OptionError(f"--amount must be a number from 0 to {MAX_AMOUNT}, not {amount}")
    with (
        Scene.open(source, parsed) as scene,
        staged(path, scene.header.files, parsed.overwrite) as draft,
    ):
        radiometry, sample = scene.survey(parsed)
        if not scene.bands.wavelengths_known or not sample:
            raise MethodError(
                "simulation needs valid pixels and the wavelength of every band; pass --bands or --sensor"
            )
        kinds = [kind] if isinstance(kind, str) else list(kind)
        kinds = kinds or (["fog"] if radiometry.level == "display" else ["aerosol", "thin-cloud"])
        size = max(1, max(scene.header.shape) / PATTERN_SCENE_PX) ** 0.8
        atmosphere = Atmosphere.draw(np.random.default_rng(seed), kinds, patchy, size).scaled(amount)
        survey = Survey(scene.header, radiometry, [Patch.of(pixels, radiometry) for pixels in sample], parsed)
        hazer = _Hazer.of(scene, survey, atmosphere)

        note = {"RSDEHAZE_SIMULATED": f"{', '.join(kinds)}; amount {amount:g}; seed {seed}"}
        header = scene.header.tagged(note)
        workers = parsed.workers or default_workers()
        layout = Layout.choose(
            header, parsed.tile_size or min(512, default_tile_size(header, False, False)), parsed.co, workers
        )
        cores = list(split(Window.whole(header.shape), (layout.tile_size, layout.tile_size)))
        with geotiff(draft, header, layout) as write:
            stream(hazer, cores, lambda core, result: write(core, *result), workers, progress)
    return kinds


@dataclass(frozen=True)
class _Hazer:
    """Haze is added to `working units * scale + shift`, which is surface reflectance or stands in for it."""

    scene: Scene
    radiometry: Radiometry
    atmosphere: Atmosphere
    bands: list[int]
    wavelengths_um: np.ndarray
    scale: Tensor
    shift: Tensor

    @classmethod
    def of(cls, scene: Scene, survey: Survey, atmosphere: Atmosphere) -> "_Hazer":
        level = survey.radiometry.level
        bands = scene.bands.having("spectral", "cirrus") if level == "toa" else scene.bands.having("spectral")
        wavelengths = np.array([scene.bands.bands[index].wavelength_um for index in bands])
        if level == "toa":
            path, transmission = TYPICAL_SKY.terms(wavelengths)
            scale, shift = 1 / transmission, -path / transmission
        else:
            typical = interpolation(range(CORRECTED), wavelengths.tolist())
            scale, shift = as_reflectance(Summary.of(survey.cells(bands)), torch.tensor(level == "dn"), typical)
        return cls(scene, survey.radiometry, atmosphere, bands, wavelengths, scale, shift)

    def __call__(self, core: Window) -> tuple[np.ndarray, np.ndarray | None]:
        header = self.scene.header
        tile = Tile.around(core, header.shape, HALO, CELL)
        pixels = self.scene.read(tile.padded)
        with tile_settings, torch.inference_mode():
            patch = Patch.of(pixels, self.radiometry)
            image, valid = patch.image(self.bands), None if patch.valid is None else patch.valid[self.bands]
            ground = torch.addcmul(self.shift, image, self.scale)
            white = 1 if self.radiometry.level == "display" else BRIGHTEST_AIRLIGHT_REFLECTANCE
            hazy = self.atmosphere.apply(ground, self.wavelengths_um, tile.padded, valid, white).image
            correct = towards(image + (hazy - ground) / self.scale, 1, *patch.scaling(self.bands))
            values = rewrite(patch.values, patch.valid, tile.inner, self.bands, correct, header.dtype, header.nodata)
        inner = tile.inner.slices
        return to_stored(values, pixels.values[:, *inner], header.nodata), None if pixels.mask is None else pixels.mask[
            inner
        ]
