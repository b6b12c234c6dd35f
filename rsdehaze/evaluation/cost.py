"""What a method's network costs: its parameters, and its arithmetic on a chip of the size that papers quote."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from torch.backends import mha
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from rsdehaze.io.radar import open_radar
from rsdehaze.methods.base import Patch
from rsdehaze.methods.fitted import Fitted
from rsdehaze.methods.registry import choose_method
from rsdehaze.networks.onnx_cost import onnx_flops_per_pixel, onnx_parameters
from rsdehaze.networks.outside import OnnxModel, open_model
from rsdehaze.networks.weights import NETWORKS, Weights
from rsdehaze.ops.device import tile_settings
from rsdehaze.options import MethodOptions
from rsdehaze.scene.header import Header
from rsdehaze.scene.scene import Scene, sample_windows
from tiling.grid import Window

CHIP = Window.whole((256, 256))


def network_cost(scene: Scene, options: MethodOptions) -> dict[str, float | None]:
    """`parameters` and `gflops` of a method with weights, on a chip of the surveyed scene's bands.

    Every convolution and matrix product of the tile function counts, however many passes it makes, at two
    operations for each multiply-add. The parameters of a plug-in are not known.
    """
    chip = _chip(scene)
    if options.radar is not None:
        with open_radar(options.radar, scene.header) as radar:
            flat = np.ones((len(radar.source.header.bands), *CHIP.shape), "float32")
            options = replace(options, radar=replace(radar, source=_Values(radar.source.header, flat)))
    block, method = chip.read(CHIP), choose_method(options, chip)
    restorer = Fitted.of(chip, [block], method, options).restorer
    parameters = None
    if method.name == "model":
        channels = len(restorer.facts["network_inputs"][0])
        if isinstance(model := open_model(options.model, channels), OnnxModel):
            flops = onnx_flops_per_pixel(model, channels, CHIP.shape) * CHIP.area
            return {"parameters": onnx_parameters(model), "gflops": flops / 1e9}
        parameters = sum(tensor.numel() for tensor in options.model.parameters())
    elif method.name in NETWORKS:
        parameters = sum(tensor.numel() for tensor in Weights.open(method.name, options.weights).build().parameters())
    with tile_settings(), _unfused_attention(), FlopCounterMode(display=False) as counter:
        restorer.function(Patch.of(block, chip.radiometry, radar=options.radar))
    return {"parameters": parameters, "gflops": counter.get_total_flops() / 1e9}


@contextmanager
def _unfused_attention() -> Iterator[None]:
    """The counter cannot see into torch's fused attention."""
    was_fused = mha.get_fastpath_enabled()
    mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        mha.set_fastpath_enabled(was_fused)


@dataclass(frozen=True)
class _Values:
    """An array as the source of a scene."""

    header: Header
    values: np.ndarray

    def read(self, window: Window) -> tuple[np.ndarray, None]:
        return self.values[:, *window.slices], None

    def close(self) -> None:
        pass


def _chip(scene: Scene) -> Scene:
    """Valid pixels of the scene, repeated to fill a scene of their own, so that no method skips any."""
    blocks = (scene.read(window) for windows in sample_windows(scene.header) for window in windows)
    block = next(one for one in blocks if one.valid is None or one.valid[scene.spectral].any())
    pixels = block.values.reshape(len(block.values), -1)
    if block.valid is not None:
        pixels = pixels[:, block.valid[scene.spectral].any(0).ravel()]
    values = pixels[:, np.arange(CHIP.area).reshape(CHIP.shape) % pixels.shape[1]]
    header = replace(scene.header, grid=scene.grid.crop(CHIP))
    return Scene(_Values(header, values), header, scene.bands, settled=scene.settled)
