"""The metrics that need a reference: sums from each block of a scene, then scores from the merged sums."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsdehaze.evaluation.metrics.colour import Picture, ciede2000
from rsdehaze.evaluation.metrics.spectral import regression_scores, regression_sums, spectral_scores, spectral_sums
from rsdehaze.evaluation.metrics.structure import RADIUS, structure_sums, total
from rsdehaze.ops.colour import lab
from rsdehaze.scene.bands import NIR_UM, RED_UM, BandSet
from tiling.grid import Window
from tiling.reduce import Sums

# Identical scenes have no finite PSNR, and neither JSON nor a mean can hold infinity.
MAX_PSNR = 100.0
GREY_LEVELS = 256
NO_WINDOW = f"needs a window of {2 * RADIUS + 1} x {2 * RADIUS + 1} valid pixels"
WHY_UNDEFINED = {
    "ssim": NO_WINDOW,
    "uiqi": NO_WINDOW,
    "sam": "needs a pixel that is not zero in every band",
    "ergas": "needs a reference band whose mean is not zero",
    "qnr": "needs both SAM and ERGAS",
    "ciede2000": "needs red, green and blue bands; --bands or --sensor names them",
    "ndvi": "needs red and near-infrared bands with light in them; --bands or --sensor names them",
    "lpips": "needs 16 x 16 pixels of red, green and blue bands; --bands or --sensor names them",
    "niqe": "needs a patch of 96 x 96 valid pixels that is not flat",
}


@dataclass(frozen=True)
class Suite:
    """Images hold the spectral ones of `bands`. The picture's white is the peak of PSNR and SSIM."""

    metrics: tuple[str, ...]
    bands: BandSet
    picture: Picture

    @property
    def halo(self) -> int:
        return RADIUS if {"ssim", "uiqi"} & set(self.metrics) else 0

    def sums(self, result: Tensor, reference: Tensor, valid: Tensor | None, inner: Window) -> dict[str, Sums]:
        """For the window `inner` of images that hold exactly `halo` pixels around it, wherever the scene does."""
        if valid is not None:
            if not valid[inner.slices].any():
                return {}
            result, reference = (torch.where(valid, image, 0) for image in (result, reference))
        picture, wanted = self.picture, self.metrics
        sums = structure_sums(result, reference, valid, picture.white, wanted)
        result, reference = (image[:, *inner.slices].contiguous() for image in (result, reference))
        valid = None if valid is None else valid[inner.slices]
        sums["spectral"] = spectral_sums(result, reference, valid, with_angle="sam" in wanted or "qnr" in wanted)
        if "bands" in wanted:
            sums["bands"] = regression_sums(result, reference, valid)
        if "ciede2000" in wanted and picture.rgb:
            # Invalid pixels are black in both images, and add nothing.
            difference = ciede2000(lab(picture.light(result)), lab(picture.light(reference)))
            sums["ciede2000"] = Sums.of(total=total(difference), count=sums["spectral"]["pixels"])
        if "hist" in wanted:
            sums["hist"] = Sums.of(counts=[_histogram(picture.grey(image), valid) for image in (result, reference)])
        if "ndvi" in wanted and (red_nir := self.bands.positions(RED_UM, NIR_UM)):
            sums["ndvi"] = _ndvi_sums(result[red_nir], reference[red_nir])
        return sums

    def scores(self, sums: dict[str, Sums]) -> dict[str, Any]:
        """The chosen metrics, and `pixels`. Undefined ones are None. There must have been a valid pixel."""
        names = [self.bands.bands[index].name for index in self.bands.having("spectral")]
        found = spectral_scores(sums["spectral"], names)
        error, sam, ergas = found["rmse"] / self.picture.white, found["sam"], found["ergas"]
        found["psnr"] = min(MAX_PSNR, -20 * math.log10(error)) if error else MAX_PSNR
        found["qnr"] = None if None in (sam, ergas) else math.exp(-sam / 10 - ergas / 100)
        for name in ("ssim", "uiqi", "ciede2000"):
            if name in sums and sums[name]["count"]:
                found[name] = float(sums[name]["total"] / sums[name]["count"])
        if "hist" in sums:
            first, second = sums["hist"]["counts"] / found["pixels"]
            found["hist"] = float(1 - np.abs(first - second).sum() / 2)
        if "ndvi" in sums and sums["ndvi"]["count"]:
            bias, mae, mse = (sums["ndvi"]["errors"] / sums["ndvi"]["count"]).tolist()
            found["ndvi"] = {"mae": mae, "bias": bias, "rmse": math.sqrt(mse)}
        if "bands" in sums:
            lines = regression_scores(sums["bands"])
            found["bands"] = [band | line for band, line in zip(found["bands"], lines, strict=True)]
        return {name: found.get(name) for name in (*self.metrics, "pixels")}


def _histogram(grey: Tensor, valid: Tensor | None) -> np.ndarray:
    levels = (grey if valid is None else grey[valid]).round().int().flatten()
    return torch.bincount(levels, minlength=GREY_LEVELS).cpu().numpy()


def _ndvi_sums(result: Tensor, reference: Tensor) -> Sums:
    """From (red, near infrared) images. Reflectance below zero would take the index past 1, so it is clamped."""
    red, nir = torch.stack([result, reference], 1)
    light = nir + red
    defined, index = (light[0] > 0) & (light[1] > 0), ((nir - red) / light).clamp_(-1, 1)
    error = torch.where(defined, index[0] - index[1], 0)
    return Sums.of(count=total(defined), errors=total(torch.stack([error, error.abs(), error * error])))
