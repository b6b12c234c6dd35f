"""Running a command as a process: what the terminal shows, one line for any failure, and a quick start and end."""

import ctypes
import gc
import logging
import os
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from rsdehaze import errors
from rsdehaze.errors import RsdehazeError, one_line
from rsdehaze.stopping import INTERRUPTED, cleaned_up, stopped_by_signals, unbroken
from tiling.schedule import default_workers

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
# Whole tiles are larger than the second, and would leave holes in the heap.
KEPT_FREE_BYTES, MAX_KEPT_BLOCK_BYTES = 2**28, 24 * 2**20


class Command(click.Command):
    """Turns the errors a user can cause into click's, which print as one line."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            errors.shows_flags = True
            with stopped_by_signals(lambda: click.echo("Error: interrupted; no partial output was left", err=True)):
                return super().invoke(ctx)
        except RsdehazeError as error:
            raise click.ClickException(" ".join(str(error).split())) from error
        except BrokenPipeError:
            raise  # click ends quietly, as a command before `| head` should
        except OSError as error:
            raise click.ClickException(one_line(error)) from error
        except MemoryError as error:
            raise click.ClickException("out of memory; try a smaller --tile-size or fewer --workers") from error
        finally:
            errors.shows_flags = False


def run_process(group: click.Group) -> None:
    # Importing torch makes a million objects that are never garbage; looking at them again and again is slow.
    gc.set_threshold(200_000)
    if platform.libc_ver()[0] == "glibc":
        _tune_glibc()
    try:
        status = group.main(prog_name="rsdehaze", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        click.echo(f"Error: {error.format_message()}", err=True)
        status = error.exit_code
    except click.Abort:
        status = INTERRUPTED
    # Every file is closed by now, and unloading torch politely takes a tenth of a run.
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # click flushes as it prints, so any such failure is reported already
            stream.flush()
    os._exit(status or 0)


def _tune_glibc() -> None:
    mallopt = ctypes.CDLL(None).mallopt
    # Freed memory is kept in up to eight heaps per core, which a decoder's own threads would all fill.
    mallopt(M_ARENA_MAX, max(1, default_workers() // 2))
    # Each tile reuses the memory of the last, which the kernel would otherwise take back and clear again.
    mallopt(M_MMAP_THRESHOLD, MAX_KEPT_BLOCK_BYTES)
    mallopt(M_TRIM_THRESHOLD, KEPT_FREE_BYTES)


@contextmanager
def native_messages_hidden() -> Iterator[None]:
    """libtiff prints its failures straight to the terminal, once per block; they are raised as errors too."""
    if sys.stderr is not sys.__stderr__:
        yield
        return
    encoding = getattr(sys.stderr, "encoding", None)
    with os.fdopen(os.dup(2), "w", 1, encoding, "backslashreplace") as terminal, Path(os.devnull).open("w") as void:
        os.dup2(void.fileno(), 2)
        sys.stderr = terminal
        try:
            yield
        finally:
            terminal.flush()
            os.dup2(terminal.fileno(), 2)
            sys.stderr = sys.__stderr__


@contextmanager
def working(label: str, quiet: bool, verbose: bool = False) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a `progress(done, total)` that draws a bar, if anyone is watching."""
    with ExitStack() as stack:
        if verbose:
            logging.basicConfig(format="%(message)s")
            logging.getLogger("rsdehaze").setLevel(logging.INFO)
        else:
            stack.enter_context(native_messages_hidden())
        if quiet or not sys.stderr.isatty():
            yield None
            return
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True)
        task = bar.add_task(label, total=None)
        with unbroken():
            stack.enter_context(cleaned_up(bar.stop))
            bar.start()

        def advance(done: int, total: int) -> None:
            with unbroken():  # stopping the bar needs the lock that this holds
                bar.update(task, completed=done, total=total)

        yield advance
