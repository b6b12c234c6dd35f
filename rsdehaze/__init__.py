"""Haze removal for large multispectral satellite scenes.

Names are imported when first used, so that `import rsdehaze` loads neither torch nor xarray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsdehaze.errors import (
    ClusterError,
    MethodError,
    OptionError,
    RadiometryError,
    RsdehazeError,
    SourceError,
    TargetError,
)
from rsdehaze.version import __version__

if TYPE_CHECKING:
    from rsdehaze.api import composite, dehaze, dehaze_file, estimate_haze, info, open_scene, open_series
    from rsdehaze.batches import batch
    from rsdehaze.demo import landscape
    from rsdehaze.evaluation.benchmark import benchmark
    from rsdehaze.evaluation.compare import compare
    from rsdehaze.evaluation.detections import detections
    from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
    from rsdehaze.methods.haze import Haze
    from rsdehaze.mosaics import mosaic
    from rsdehaze.rendering import render
    from rsdehaze.report.document import Report
    from rsdehaze.simulation.simulate import simulate
    from rsdehaze.training.run import train

_MODULES = {
    "api": "composite dehaze dehaze_file estimate_haze info open_scene open_series",
    "mosaics": "mosaic",
    "rendering": "render",
    "batches": "batch",
    "demo": "landscape",
    "evaluation.benchmark": "benchmark",
    "evaluation.compare": "compare",
    "evaluation.detections": "detections",
    "methods.base": "Method Patch Restorer Survey parameter",
    "methods.haze": "Haze",
    "report.document": "Report",
    "simulation.simulate": "simulate",
    "training.run": "train",
}
__all__ = [
    "ClusterError",
    "Haze",
    "Method",
    "MethodError",
    "OptionError",
    "Patch",
    "RadiometryError",
    "Report",
    "Restorer",
    "RsdehazeError",
    "SourceError",
    "Survey",
    "TargetError",
    "__version__",
    "batch",
    "benchmark",
    "compare",
    "composite",
    "dehaze",
    "dehaze_file",
    "detections",
    "estimate_haze",
    "info",
    "landscape",
    "mosaic",
    "open_scene",
    "open_series",
    "parameter",
    "render",
    "simulate",
    "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            return getattr(import_module(f"rsdehaze.{module}"), name)
    raise AttributeError(f"module 'rsdehaze' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
