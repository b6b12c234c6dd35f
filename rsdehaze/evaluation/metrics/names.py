"""The metrics by name. Imports no torch, so that a wrong name is caught at once."""

from collections.abc import Sequence

from rsdehaze.errors import OptionError

SCORES = ("psnr", "ssim", "sam", "ergas", "uiqi", "qnr", "ciede2000", "hist", "niqe")
"""Each is one number."""
METRICS = (*SCORES, "ndvi", "bands")


def comma_list(given: str | Sequence[str] | None) -> list[str]:
    """The items of `"a,b"`, `["a", "b"]` or `["a,b"]`."""
    text = given if isinstance(given, str) else ",".join(map(str, given or ()))
    return [item.strip() for item in text.split(",") if item.strip()]


def pick_metrics(given: str | Sequence[str] | None, known: Sequence[str], default: Sequence[str]) -> tuple[str, ...]:
    names = {name.lower() for name in comma_list(given)} or set(default)
    if unknown := sorted(names - {*known, "all"}):
        raise OptionError(f"there is no metric {unknown[0]!r}; choose from all, {', '.join(known)}")
    return tuple(name for name in known if name in names or "all" in names)
