"""Haze removal for large multispectral satellite scenes.

Names are imported when first used, so that `import rsdehaze` loads neither torch nor xarray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsdehaze.errors import RsdehazeError
from rsdehaze.version import __version__

if TYPE_CHECKING:
    from rsdehaze.arrays.api import dehaze, estimate_haze
    from rsdehaze.arrays.opening import open_scene
    from rsdehaze.batch import batch
    from rsdehaze.demo import landscape
    from rsdehaze.evaluation.benchmark import benchmark
    from rsdehaze.evaluation.compare import compare
    from rsdehaze.evaluation.detections import detections
    from rsdehaze.io.describe import info
    from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
    from rsdehaze.methods.haze import Haze
    from rsdehaze.pipeline.files import dehaze_file
    from rsdehaze.report.document import Report
    from rsdehaze.simulation.simulate import simulate
    from rsdehaze.training.run import train

_HOMES = {
    "batch": "batch",
    "dehaze_file": "pipeline.files",
    "compare": "evaluation.compare",
    "benchmark": "evaluation.benchmark",
    "detections": "evaluation.detections",
    "simulate": "simulation.simulate",
    "train": "training.run",
    "open_scene": "arrays.opening",
    "dehaze": "arrays.api",
    "estimate_haze": "arrays.api",
    "landscape": "demo",
    "Report": "report.document",
    "info": "io.describe",
    "Method": "methods.base",
    "Patch": "methods.base",
    "Restorer": "methods.base",
    "Survey": "methods.base",
    "parameter": "methods.base",
    "Haze": "methods.haze",
}
__all__ = [
    "Haze",
    "Method",
    "Patch",
    "Report",
    "Restorer",
    "RsdehazeError",
    "Survey",
    "__version__",
    "batch",
    "benchmark",
    "compare",
    "dehaze",
    "dehaze_file",
    "detections",
    "estimate_haze",
    "info",
    "landscape",
    "open_scene",
    "parameter",
    "simulate",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsdehaze' has no attribute {name!r}")
    return getattr(import_module(f"rsdehaze.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
