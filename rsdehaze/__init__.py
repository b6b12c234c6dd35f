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
    from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
    from rsdehaze.methods.haze import Haze
    from rsdehaze.pipeline.batch import batch
    from rsdehaze.pipeline.benchmark import benchmark
    from rsdehaze.pipeline.compare import compare
    from rsdehaze.pipeline.demo import landscape
    from rsdehaze.pipeline.detections import detections
    from rsdehaze.pipeline.files import dehaze_file
    from rsdehaze.pipeline.simulate import simulate
    from rsdehaze.report.document import Report
    from rsdehaze.scene.describe import info
    from rsdehaze.training.run import train

_HOMES = {
    "batch": "pipeline.batch",
    "dehaze_file": "pipeline.files",
    "compare": "pipeline.compare",
    "benchmark": "pipeline.benchmark",
    "detections": "pipeline.detections",
    "simulate": "pipeline.simulate",
    "train": "training.run",
    "open_scene": "arrays.opening",
    "dehaze": "arrays.api",
    "estimate_haze": "arrays.api",
    "landscape": "pipeline.demo",
    "Report": "report.document",
    "info": "scene.describe",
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
