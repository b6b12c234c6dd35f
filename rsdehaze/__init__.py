"""Haze removal for large multispectral satellite scenes.

Names are imported when first used, so that `import rsdehaze` loads neither torch nor xarray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsdehaze.errors import RsdehazeError
from rsdehaze.version import __version__

if TYPE_CHECKING:
    from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
    from rsdehaze.methods.haze import Haze
    from rsdehaze.pipeline.files import dehaze_file
    from rsdehaze.pipeline.simulate import simulate
    from rsdehaze.report.document import Report
    from rsdehaze.scene.describe import info
    from rsdehaze.training.run import train

_HOMES = {
    "dehaze_file": "pipeline.files",
    "simulate": "pipeline.simulate",
    "train": "training.run",
    "Report": "report.document",
    "info": "scene.describe",
    **dict.fromkeys(["Method", "Patch", "Restorer", "Survey", "parameter"], "methods.base"),
    "Haze": "methods.haze",
}
__all__ = ["Report", "RsdehazeError", "__version__", "dehaze_file", "info", "simulate", "train"]
__all__ += ["Haze", "Method", "Patch", "Restorer", "Survey", "parameter"]  # for plug-ins


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsdehaze' has no attribute {name!r}")
    return getattr(import_module(f"rsdehaze.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
