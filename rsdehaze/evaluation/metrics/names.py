"""The metrics by name. Imports no torch, so that a wrong name is caught at once."""

from collections.abc import Sequence

from rsdehaze.errors import OptionError
from rsdehaze.options import PathOrUrl, checked

SCORES = ("psnr", "ssim", "sam", "ergas", "uiqi", "qnr", "ciede2000", "hist", "niqe")
"""Each is one number."""
METRICS = (*SCORES, "ndvi", "bands")
PERCEPTUAL = ("lpips", "fid")
"""These need pretrained networks, so they are taken only by name, and `all` leaves them out."""
FID_NOTE = (
    "fid is not comparable with published figures, which use another network and far more samples. "
    "Compare only figures from the same number of samples."
)


def comma_list(given: str | Sequence[str] | None) -> list[str]:
    """The items of `"a,b"`, `["a", "b"]` or `["a,b"]`."""
    text = given if isinstance(given, str) else ",".join(map(str, given or ()))
    return [item.strip() for item in text.split(",") if item.strip()]


def pick_metrics(given: str | Sequence[str] | None, known: Sequence[str], default: Sequence[str]) -> tuple[str, ...]:
    names = {name.lower() for name in comma_list(given)} or set(default)
    names = names - {"all"} | set(known) if "all" in names else names
    offered = (*known, *PERCEPTUAL)
    if unknown := sorted(names - set(offered)):
        raise OptionError(f"there is no metric {unknown[0]!r}; choose from all, {', '.join(offered)}")
    return tuple(name for name in offered if name in names)


def check_metric_weights(folder: PathOrUrl | None, metrics: Sequence[str]) -> None:
    if checked("metric_weights", folder) is not None and not set(PERCEPTUAL) & set(metrics):
        raise OptionError("--metric-weights applies only to the metrics lpips and fid")
