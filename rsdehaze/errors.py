"""Every error a user can cause. A message is one line: what is wrong, then how to fix it."""

import re

# Messages name options as flags. The command line turns this on while it runs; Python callers read keywords.
shows_flags = False

# A flag, with a number or the name of a method, level or device after it.
_FLAG = re.compile(
    r"(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)"
    r"(?: (-?\d+(?:\.\d+)?)\b|(?:(?<=method)|(?<=level)|(?<=device)) (?!(?:must|would)\b)([a-z][\w-]*)|(?=(:)))?"
)
_SWITCHES = ("overwrite", "resume", "layers", "polygons", "cog", "fill", "series")


class RsdehazeError(Exception):
    """Root of every error a user can cause."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class OptionError(RsdehazeError, ValueError):
    """An option has a value that cannot be used, or does not apply."""


class SourceError(RsdehazeError):
    """An input cannot be read, or is not an optical image."""


class RadiometryError(RsdehazeError):
    """The bands, level, scale or offset contradict each other or the pixels."""


class MethodError(RsdehazeError):
    """A method does not exist, or cannot work on this scene."""


class TargetError(RsdehazeError):
    """An output cannot be written, or writing it would lose data."""


class ClusterError(RsdehazeError):
    """A dask cluster cannot be reached, or cannot finish the job."""


def for_caller(message: str) -> str:
    """The message with its options as the caller writes them: `--offset 0` on the command line, else `offset=0`."""
    return message if shows_flags else _FLAG.sub(_as_keyword, message)


def _as_keyword(match: re.Match[str]) -> str:
    flag, number, word, colon = match.groups()
    name = flag.replace("-", "_")
    if colon or flag in ("param", "co"):  # what follows is a key of the mapping
        return name
    if word:
        return f'{name}="{word}"'
    return f"{name}={number or ('True' if flag in _SWITCHES else '')}"


def one_line(error: BaseException | str) -> str:
    """Someone else's error or text, fit to quote in one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__
