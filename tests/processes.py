"""Programs in processes of their own. Each is forked from one that has imported torch, which takes seconds."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import contextmanager

COMMAND = "from rsdehaze.cli import main; main()"
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["torch", "rasterio", "dask"])


def _execute(program, arguments, pipe):
    os.dup2(pipe.fileno(), 2)
    sys.argv = ["-c", *arguments]
    exec(program, {})


@contextmanager
def started(program, *arguments):
    """Start what `python -c program arguments` would. Yields the process, and its stderr to read."""
    reader, writer = _forks.Pipe(duplex=False)
    process = _forks.Process(target=_execute, args=(program, list(map(str, arguments)), writer))
    process.start()
    writer.close()
    with reader, os.fdopen(reader.fileno(), closefd=False) as stderr:
        yield process, stderr
        process.join()


def finished(program, *arguments):
    """The `returncode` and `stderr` of a program."""
    with started(program, *arguments) as (process, stderr):
        message = stderr.read()
    return subprocess.CompletedProcess(arguments, process.exitcode, stderr=message)
