"""A user's own network, run on overlapping patches that are cross-faded."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError, OptionError, RsdehazeError, one_line
from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.patchwork import Patchwork
from rsdehaze.networks.outside import OnnxModel, TorchModel, open_model
from rsdehaze.networks.radar import BLACK_DB, WHITE_DB, radar_planes
from rsdehaze.ops.cells import Summary
from rsdehaze.ops.curves import band_quantiles
from rsdehaze.ops.device import is_out_of_memory
from rsdehaze.ops.filters import fill_all, mirrored
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Shape, round_up

USUAL_PATCH_PX = 512
# An output whose mean lies this many whole ranges outside the declared one is in other units.
STRAY_RANGES = 1.0
# The input gets a warning if this share of it lies further than this share of the range outside the range,
STRAY_SHARE, STRAY_MARGIN = 0.25, 0.1
# or if nearly all of it lies within this share of the range from black.
MIN_RANGE_USED = 0.01


@dataclass(frozen=True)
class _Fitted:
    model: OnnxModel | TorchModel
    name: str
    bands: list[int]
    """The scene's band for each of the model's channels."""
    typical: Tensor


@dataclass(frozen=True)
class OwnModel(Method):
    """Your own network: --model FILE.onnx, or model= a torch module from Python.

    The model sees  x = low + (high - low) clip((I - black) / (white - black), 0, 1).  The change that it makes to x
    is added to I, so that ground outside the range keeps its texture. Other bands pass through. The bands of
    --radar follow as further channels, with radar_black and radar_white in the place of black and white.
    """

    takes: ClassVar[tuple[str, ...]] = ("model", "radar")

    bands: str = parameter("red,green,blue", "the model's channels: band names or numbers from 1, or all")
    black: float = parameter(0.0, "the reflectance (for pictures, share of full scale) that is given as low", -1e9, 1e9)
    white: float = parameter(1.0, "the one that is given as high", -1e9, 1e9)
    low: float = parameter(0.0, "bottom of the model's value range", -1e9, 1e9)
    high: float = parameter(1.0, "top of the model's value range", -1e9, 1e9)
    multiple: int = parameter(32, "the model's input has sides that are multiples of this", 1, 1024)
    patch: int = parameter(0, f"side of a patch, in pixels; 0 for the model's own, or {USUAL_PATCH_PX}", 0, 4096)
    overlap: int = parameter(64, "width of the cross-fade, in pixels; at most half a patch", 0, 2048)
    output: int = parameter(0, "which output is the image, from 1; 0 for the only one shaped like the input", 0, 100)
    radar_black: float = parameter(BLACK_DB, "the backscatter of --radar, in dB, that is given as low", -100, 100)
    radar_white: float = parameter(WHITE_DB, "the one that is given as high", -100, 100)

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        if options.model is None:
            raise OptionError("the method model needs --model with an ONNX file or, in Python, a torch module")
        if self.white <= self.black or self.radar_white <= self.radar_black or self.high <= self.low:
            raise OptionError("the model's white must be above its black, and its high above its low")
        self._size(self._open(bands, options))

    def weights_identity(self, bands: BandSet, options: MethodOptions) -> str:
        return self._open(bands, options).identity

    def _open(self, bands: BandSet, options: MethodOptions) -> OnnxModel | TorchModel:
        return open_model(options.model, len(self._channels(bands)) + len(_radar_names(options)))

    def prepare(self, survey: Survey) -> Restorer:
        bands = self._channels(survey.radiometry.bands)
        model = self._open(survey.radiometry.bands, survey.options)
        name, size = model.identity, self._size(model)
        patchwork = Patchwork.of(survey.header.shape, size, self.overlap, bands)
        fitted = _Fitted(model, name.partition(" sha256:")[0], bands, Summary.of(survey.cells(bands)).typical)
        names = [survey.radiometry.bands.bands[band].name for band in bands] + _radar_names(survey.options)
        facts = {"weights": name, "network_inputs": [names], **patchwork.facts}
        restore = partial(patchwork.restore, partial(self._changes, fitted))
        return Restorer(restore, patchwork.halo, facts=facts, advice=self._range_advice(survey.values(bands)))

    def _range_advice(self, sample: Tensor) -> list[str]:
        """A warning if the scene's values, which are NaN where invalid, do not suit `black` and `white`."""
        values, span = sample[~sample.isnan()], self.white - self.black
        dark, bright = band_quantiles(sample.reshape(1, -1), 0.01, 0.99).flatten().tolist()
        stray = ((values < self.black - STRAY_MARGIN * span) | (values > self.white + STRAY_MARGIN * span)).float()
        if stray.mean() > STRAY_SHARE:
            fault = f"{float(stray.mean()):.0%} of its input is far outside that range and is clipped"
        elif bright < self.black + MIN_RANGE_USED * span:
            fault = "it sees a nearly black image"
        else:
            return []
        return [
            f"The scene's values run from {dark:.2g} to {bright:.2g}, but the model is given {self.black:g} to "
            f"{self.white:g}, so {fault}. Check --param black and white, and the scene's --scale."
        ]

    def _channels(self, bands: BandSet) -> list[int]:
        if self.bands.strip().lower() == "all":
            return bands.having("spectral")
        # A list from Python arrives as its own text.
        return [_find_band(name.strip(" '\""), bands) for name in self.bands.strip("[]()").rstrip(",").split(",")]

    def _size(self, model: OnnxModel | TorchModel) -> Shape:
        if self.patch and any(side not in (None, self.patch) for side in model.size):
            fixed = " x ".join(str(side or "any") for side in model.size)
            raise OptionError(f"the model takes only patches of {fixed} pixels; leave out --param patch")
        rows, columns = (side or round_up(self.patch or USUAL_PATCH_PX, self.multiple) for side in model.size)
        return rows, columns

    def _changes(self, fitted: _Fitted, patches: Sequence[Patch]) -> list[Tensor]:
        return [self._change(fitted, patch) for patch in patches]

    def _change(self, fitted: _Fitted, patch: Patch) -> Tensor:
        """What the model adds to a patch, in working units."""
        window = patch.window
        image, weight = patch.image(fitted.bands), patch.weight(fitted.bands)
        if not weight.any():
            return torch.zeros(image.shape)
        if not weight.all():
            image = fill_all(image, weight, fitted.typical.to(image.device))
        gain = (self.high - self.low) / (self.white - self.black)
        given = image.sub_(self.black).mul_(gain).add_(self.low).clamp_(self.low, self.high)
        sides = [
            fixed or round_up(side, self.multiple) for fixed, side in zip(fitted.model.size, window.shape, strict=True)
        ]
        planes = given
        if patch.radar is not None:
            radar = radar_planes(patch.radar, self.radar_black, self.radar_white)
            planes = torch.cat([given, radar.mul_(self.high - self.low).add_(self.low)])
        result = self._run(fitted, mirrored(planes, sides)[None])[0, :, : window.shape[0], : window.shape[1]]
        return (result.clamp(self.low, self.high) - given.cpu()) / gain

    def _run(self, fitted: _Fitted, given: Tensor) -> Tensor:
        name, shape = fitted.name, tuple(given.shape)
        try:
            outputs = fitted.model(given)
        except RsdehazeError, MemoryError:
            raise
        except Exception as error:  # a user's code may raise anything
            if is_out_of_memory(error):  # the device's queue tries again with fewer tiles
                raise
            raise MethodError(
                f"{name} failed on an input of {shape}; check --param bands, multiple and patch ({one_line(error)})"
            ) from error
        chosen = outputs[self.output - 1 : self.output] if self.output else outputs
        wanted = (1, len(fitted.bands), *shape[2:])  # radar need not come back
        images = [output[:, : wanted[1]] for output in chosen if output.shape in (shape, wanted)]
        if not images:
            found = ", ".join(str(tuple(output.shape)) for output in chosen) or "no such output"
            raise MethodError(f"{name} must return an image shaped like its input, {wanted}, but returned {found}")
        if len(images) > 1:
            raise MethodError(f"{name} returns {len(images)} images; choose one with --param output=NUMBER")
        result = images[0].float().cpu()
        mean, slack = float(result.mean()), STRAY_RANGES * (self.high - self.low)
        if not np.isfinite(mean):
            raise MethodError(f"{name} returned values that are not finite; check --param low and high")
        if not self.low - slack <= mean <= self.high + slack:
            raise MethodError(
                f"{name} returned values around {mean:.3g} for an input of {self.low:g} to {self.high:g}; "
                "declare its range with --param low and high"
            )
        return result


def _radar_names(options: MethodOptions) -> list[str]:
    return options.radar.names if options.radar else []


def _find_band(name: str, bands: BandSet) -> int:
    if found := bands.find(name):
        return found[0]
    names = [band.name for band in bands.bands]
    raise MethodError(
        f"the model needs the band {name!r}, but the scene has {', '.join(names)}; "
        "say what they are with --bands, or choose with --param bands=LIST"
    )
