"""The options that the command line and Python share, in one small record for each layer that reads them."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self, get_args

from rsdehaze.errors import OptionError, one_line

Level = Literal["toa", "sr", "dn", "display"]
LEVELS: tuple[Level, ...] = get_args(Level)
PathOrUrl = str | os.PathLike[str]
Progress = Callable[[int, int], None]
"""Called with the number of steps that are done, and their total."""
Bands = str | Sequence[str | float]
Numbers = str | float | Sequence[float]
Settings = Mapping[str, Any] | Sequence[str]
"""A mapping, or texts of the form NAME=VALUE."""
MAX_STRENGTH = 2.0
MAX_WORKERS = 256
MAX_NEIGHBOURS = 64


@dataclass(frozen=True)
class _Record:
    """Checks each field by its rule and brings it to the declared type. None means the default."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value = getattr(self, option.name)
            if value is None:
                value = option.default if option.default_factory is MISSING else option.default_factory()
            object.__setattr__(self, option.name, checked(option.name, value))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The record of those of a function's arguments that are its fields."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls) if option.name in arguments})


@dataclass(frozen=True)
class ReadOptions(_Record):
    """What a file does not say, or says wrongly; and which of its bands and pixels to use."""

    sensor: str | None = None
    bands: Sequence[str | float] | None = None
    level: Level | None = None
    scale: Sequence[float] | None = None
    offset: Sequence[float] | None = None
    nodata: float | None = None
    select: Sequence[str | int] | None = None
    resolution: float | None = None
    mask: PathOrUrl | None = None


@dataclass(frozen=True)
class MethodOptions(_Record):
    """The method, its parameters, and its inputs besides the scene."""

    method: str = "auto"
    param: Mapping[str, Any] = field(default_factory=dict)
    strength: float = 1.0
    weights: PathOrUrl | None = None
    guide: Sequence[Any] = ()
    """Other scenes of the same ground, as paths or arrays."""
    model: Any = None
    """The path of an ONNX file, or a torch module."""
    neighbours: int | None = None
    """How many other dates to use at most. None is the usual number."""
    fill: bool = False
    radar: Any = None
    """Backscatter of the same ground, as a path or an array. A run puts the opened `Radar` in its place."""


@dataclass(frozen=True)
class WriteOptions(_Record):
    """Which files a run writes, over which area, and what its report scores against."""

    reference: PathOrUrl | None = None
    aoi: Any = None
    aoi_crs: Any = None
    layers: bool = False
    polygons: bool = False
    cog: bool = False
    co: Mapping[str, Any] = field(default_factory=dict)
    overwrite: bool = False
    report: bool = True


@dataclass(frozen=True)
class ComputeOptions(_Record):
    """How tiles are run, which changes no result."""

    tile_size: int | None = None
    device: str = "auto"
    workers: int | None = None
    scheduler: str | None = None


def checked(name: str, value: Any) -> Any:
    """An option's value in its declared type. Lists may be given as comma-separated text."""
    if value is None or name not in _RULES:
        return value
    convert, wanted = _RULES[name]
    try:
        return convert(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise OptionError(f"--{name.replace('_', '-')} must be {wanted}, not {one_line(repr(value))}") from error


def identity(value: Any) -> Any:
    """What changes whenever an input does: the size and time of its files, a module's weights, an array's values."""
    if isinstance(value, str | os.PathLike):
        if not os.path.exists(value):  # noqa: PTH110  (unlike Path, never raises)
            return [os.fspath(value)]
        path = Path(value).resolve()
        files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        return [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    if isinstance(value, tuple):
        return [identity(item) for item in value]
    if not hasattr(value, "state_dict") and not hasattr(value, "dtype") and not hasattr(value, "data_vars"):
        return value
    from dask.base import tokenize

    if hasattr(value, "state_dict"):
        value = (
            repr(value),
            [tensor.detach().cpu().double().numpy() for tensor in (*value.parameters(), *value.buffers())],
        )
    return tokenize(value)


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
    if not isinstance(value, str | os.PathLike):
        raise TypeError
    return value


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError
    return bool(value)


_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    **dict.fromkeys(("weights", "mask", "reference"), (_path, "the name of a file")),
    **dict.fromkeys(("layers", "polygons", "cog", "overwrite", "report"), (_switch, "True or False")),
    **dict.fromkeys(
        ("fine_tune", "resume", "patchy", "keep_cloud", "fill", "series", "keep_format", "with_radar"),
        (_switch, "True or False"),
    ),
    "metric_weights": (_path, "the name of a folder"),
    "guide": (lambda value: tuple(value) if isinstance(value, list | tuple) else (value,), ""),
    "sensor": (str, "a name"),
    "param": (_pairs, "NAME=VALUE"),
    "co": (lambda value: {name.lower(): item for name, item in _pairs(value).items()}, "NAME=VALUE"),
    "strength": (lambda value: _within(value, 0, MAX_STRENGTH), f"a number from 0 to {MAX_STRENGTH:g}"),
    "bands": (_items, "a list of names or wavelengths"),
    "level": (lambda value: LEVELS[LEVELS.index(str(value).lower())], f"one of {', '.join(LEVELS)}"),
    "scale": (lambda value: _numbers(value, 1e-30), "one positive number, or one per band"),
    "offset": (lambda value: _numbers(value, -1e30), "one number, or one per band"),
    "neighbours": (lambda value: int(_within(value, 0, MAX_NEIGHBOURS)), f"a number from 0 to {MAX_NEIGHBOURS}"),
    "nodata": (float, "a number"),
    "seed": (lambda value: int(_within(value, 0, math.inf)), "a number that is not negative"),
    "select": (lambda value: _items(value) or ("",), "a list of band names or positions"),
    "resolution": (lambda value: _within(value, 1e-6, 1e7), "a positive number of metres"),
    "tile_size": (lambda value: int(_within(value, 1, math.inf)), "a positive number of pixels"),
    "workers": (lambda value: int(_within(value, 1, MAX_WORKERS)), f"a number from 1 to {MAX_WORKERS}"),
}
