"""Simulated haze on a scene of any size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.io.geotiff import Layout, geotiff
from rsdehaze.io.opening import open_file
from rsdehaze.io.staging import geotiff_path, staged
from rsdehaze.keywords import public
from rsdehaze.methods.base import Patch, Survey
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.slots import CORRECTED, interpolation
from rsdehaze.ops.cells import CELL, Summary
from rsdehaze.ops.device import float32_maths, tile_settings
from rsdehaze.ops.encode import rewrite, to_stored, towards
from rsdehaze.options import (
    Bands,
    ComputeOptions,
    Level,
    MethodOptions,
    Numbers,
    PathOrUrl,
    Progress,
    ReadOptions,
    Settings,
    WriteOptions,
    checked,
)
from rsdehaze.scene.header import default_tile_size
from rsdehaze.scene.scene import Scene
from rsdehaze.simulation.atmosphere import BRIGHTEST_AIRLIGHT_REFLECTANCE, HALO, Atmosphere
from rsdehaze.simulation.sky import ClearSky
from tiling.grid import Tile, Window, split
from tiling.schedule import default_workers, stream

MAX_AMOUNT = 10
# Patterns grow with the scene from this size up, so that a large one is not covered in small puffs.
PATTERN_SCENE_PX = 400
TYPICAL_SKY = ClearSky(0.07)


@public
def simulate(
    source: PathOrUrl,
    target: PathOrUrl,
    kind: str | Sequence[str] = (),
    *,
    amount: float = 1,
    patchy: bool = True,
    seed: int = 0,
    sensor: str | None = None,
    bands: Bands | None = None,
    level: Level | None = None,
    scale: Numbers | None = None,
    offset: Numbers | None = None,
    nodata: float | None = None,
    select: Bands | None = None,
    resolution: float | None = None,
    mask: PathOrUrl | None = None,
    co: Settings | None = None,
    overwrite: bool = False,
    tile_size: int | None = None,
    workers: int | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Put simulated haze on a clear scene. The same seed gives the same pixels, whatever the tile size.

    Args:
        source: Anything that `dehaze_file` reads, with known wavelengths.
        target: The GeoTIFF to write.
        kind: One or several kinds; see docs/training.md. The default is aerosol and thin cloud, or fog for a picture.
        amount: Multiplies the optical depth.
        patchy: Patches with clear gaps, in place of an unbroken sheet.

    Returns:
        The kinds that were used.
    """
    given = locals()
    read, output, compute = ReadOptions.among(given), WriteOptions.among(given), ComputeOptions.among(given)
    path, seed, patchy = geotiff_path(target), checked("seed", seed), checked("patchy", patchy)
    if not 0 <= amount <= MAX_AMOUNT:
        raise OptionError(f"--amount must be a number from 0 to {MAX_AMOUNT}, not {amount}")
    with (
        float32_maths,
        open_file(source, read) as scene,
        staged(path, scene.header.files, output.overwrite) as draft,
    ):
        scene, sample = scene.survey(compute.workers)
        radiometry = scene.radiometry
        if not scene.bands.wavelengths_known or not sample:
            raise MethodError(
                "simulation needs valid pixels and the wavelength of every band; pass --bands or --sensor"
            )
        kinds = [kind] if isinstance(kind, str) else list(kind)
        kinds = kinds or (["fog"] if radiometry.level == "display" else ["aerosol", "thin-cloud"])
        size = max(1, max(scene.header.shape) / PATTERN_SCENE_PX) ** 0.8
        atmosphere = Atmosphere.draw(np.random.default_rng(seed), kinds, patchy, size).scaled(amount)
        survey = Survey(scene.header, radiometry, [Patch.of(block, radiometry) for block in sample], MethodOptions())
        # Odd pixels get haze like any other, so tiles need no search for them.
        hazer = _Hazer.of(replace(scene, settled=replace(radiometry, usual=())), survey, atmosphere)

        note = {"RSDEHAZE_SIMULATED": f"{', '.join(kinds)}; amount {amount:g}; seed {seed}"}
        header = scene.header.tagged(note)
        workers = compute.workers or default_workers()
        layout = Layout.choose(
            header, compute.tile_size or min(512, default_tile_size(header, False, False)), output.co, workers
        )
        cores = list(split(Window.whole(header.shape), (layout.tile_size, layout.tile_size)))
        with geotiff(draft, header, layout) as write:
            stream(hazer, cores, lambda core, result: write(core, *result), workers, progress)
    return kinds


@dataclass(frozen=True)
class _Hazer:
    """Haze is added to `working units * scale + shift`, which is surface reflectance or stands in for it."""

    scene: Scene
    atmosphere: Atmosphere
    bands: list[int]
    wavelengths_um: np.ndarray
    scale: Tensor
    shift: Tensor

    @classmethod
    def of(cls, scene: Scene, survey: Survey, atmosphere: Atmosphere) -> _Hazer:
        level = survey.radiometry.level
        bands = scene.bands.having("spectral", "cirrus") if level == "toa" else scene.bands.having("spectral")
        wavelengths = np.array([scene.bands.bands[index].wavelength_um for index in bands])
        if level == "toa":
            path, transmission = TYPICAL_SKY.terms(wavelengths)
            scale, shift = 1 / transmission, -path / transmission
        else:
            typical = interpolation(range(CORRECTED), wavelengths.tolist())
            scale, shift = as_reflectance(Summary.of(survey.cells(bands)), torch.tensor(level == "dn"), typical)
        return cls(scene, atmosphere, bands, wavelengths, scale, shift)

    def __call__(self, core: Window) -> tuple[np.ndarray, np.ndarray | None]:
        header = self.scene.header
        tile = Tile.around(core, header.shape, HALO, CELL)
        block = self.scene.read(tile.padded)
        with tile_settings():
            patch = Patch.of(block, self.scene.radiometry)
            image, valid = patch.image(self.bands), None if patch.valid is None else patch.valid[self.bands]
            ground, window, near = torch.addcmul(self.shift, image, self.scale), tile.padded, None
            if not self.atmosphere.shades_ground:  # then all but the neighbouring ground can do without the halo
                near, window = self.atmosphere.surroundings(ground, valid).over(tile.inner), core
                patch, image, ground = (
                    patch.part(tile.inner),
                    image[:, *tile.inner.slices],
                    ground[:, *tile.inner.slices],
                )
            white = 1 if self.scene.radiometry.level == "display" else BRIGHTEST_AIRLIGHT_REFLECTANCE
            hazy = self.atmosphere.apply(ground, self.wavelengths_um, window, valid, white, near).image
            correct = towards(image + (hazy - ground) / self.scale, 1, *patch.scaling(self.bands))
            inner = core.relative_to(window)
            values = rewrite(patch.values, patch.valid, inner, self.bands, correct, header.dtype, header.nodata)
        mask = None if block.mask is None else block.mask[tile.inner.slices]
        return to_stored(values, block.values[:, *tile.inner.slices], header.nodata), mask
