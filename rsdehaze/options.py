"""The options of a run, under the names that the command line and Python share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, Literal, get_args

from rsdehaze.errors import OptionError, one_line

Level = Literal["toa", "sr", "dn", "display"]
LEVELS: tuple[Level, ...] = get_args(Level)
PathOrUrl = str | PathLike[str]

MAX_STRENGTH = 2.0
MAX_WORKERS = 256
# These say how tiles are run, and nothing about a scene or a result.
RUN_OPTIONS = ("tile_size", "workers", "device")


@dataclass(frozen=True)
class Options:
    """See docs/command-line.md for what each option does. Lists may be given as comma-separated text."""

    method: str = "auto"
    param: Mapping[str, Any] = field(default_factory=dict)
    strength: float = 1.0
    weights: PathOrUrl | None = None
    guide: PathOrUrl | None = None
    model: Any = None
    """The path of an ONNX file, or a torch module."""

    sensor: str | None = None
    bands: Sequence[str | float] | None = None
    level: Level | None = None
    scale: Sequence[float] | None = None
    offset: Sequence[float] | None = None
    nodata: float | None = None
    select: Sequence[str | int] | None = None
    resolution: float | None = None
    mask: PathOrUrl | None = None

    reference: PathOrUrl | None = None
    aoi: Any = None
    aoi_crs: Any = None
    layers: bool = False
    polygons: bool = False
    cog: bool = False
    co: Mapping[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    report: bool = True

    tile_size: int | None = None
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None

    @classmethod
    def parse(cls, **given: Any) -> "Options":
        """Check keywords, and bring each to the type declared above. None means the default."""
        known = [option.name for option in fields(cls)]
        parsed = {}
        for name, value in given.items():
            if name not in known:
                raise OptionError(f"there is no option {name!r}; the options are {', '.join(known)}")
            if value is not None:
                convert, wanted = _RULES.get(name, (lambda same: same, ""))
                try:
                    parsed[name] = convert(value)
                except (TypeError, ValueError, OverflowError):
                    raise OptionError(
                        f"--{name.replace('_', '-')} must be {wanted}, not {one_line(repr(value))}"
                    ) from None
        return cls(**parsed)


def _items(value: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        return tuple(item.strip() for item in value.split(",")) if "," in value else tuple(value.split())
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if hasattr(value, "__iter__") else (value,)


def _within(value: Any, low: float, high: float) -> float:
    if not low <= float(value) <= high:
        raise ValueError
    return float(value)


def _numbers(value: Any, low: float) -> tuple[float, ...]:
    return tuple(_within(item, low, 1e30) for item in _items(value))


def _pairs(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    return dict(item.split("=", 1) for item in ([value] if isinstance(value, str) else value))


def _path(value: Any) -> PathOrUrl:
    if not isinstance(value, str | PathLike):
        raise TypeError
    return value


_RULES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("weights", "guide", "mask", "reference"), (_path, "the name of a file")),
    "sensor": (str, "a name"),
    "param": (_pairs, "NAME=VALUE"),
    "co": (lambda value: {name.lower(): item for name, item in _pairs(value).items()}, "NAME=VALUE"),
    "strength": (lambda value: _within(value, 0, MAX_STRENGTH), f"a number from 0 to {MAX_STRENGTH:g}"),
    "bands": (_items, "a list of names or wavelengths"),
    "level": (lambda value: LEVELS[LEVELS.index(str(value).lower())], f"one of {', '.join(LEVELS)}"),
    "scale": (lambda value: _numbers(value, 1e-30), "one positive number, or one per band"),
    "offset": (lambda value: _numbers(value, -1e30), "one number, or one per band"),
    "nodata": (float, "a number"),
    "select": (lambda value: _items(value) or ("",), "a list of band names or positions"),
    "resolution": (lambda value: _within(value, 1e-6, 1e7), "a positive number of metres"),
    "tile_size": (lambda value: int(_within(value, 1, math.inf)), "a positive number of pixels"),
    "workers": (lambda value: int(_within(value, 1, MAX_WORKERS)), f"a number from 1 to {MAX_WORKERS}"),
}
