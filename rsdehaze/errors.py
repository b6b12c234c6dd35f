"""Every error a user can cause. A message is one line: what is wrong, then how to fix it."""


class RsdehazeError(Exception):
    """Root of every error a user can cause."""


class OptionError(RsdehazeError, ValueError):
    """An option has a value that cannot be used."""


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


def one_line(error: BaseException | str) -> str:
    """Someone else's error or text, fit to quote in one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__
