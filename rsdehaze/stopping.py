"""Ending the process on a signal, with nothing half done left behind.

Python's own way is to raise KeyboardInterrupt wherever the program happens to be. There a destructor or a library's
callback may swallow it, and torch's import aborts on it. So the handler here raises nothing: it cleans up and exits.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

INTERRUPTED = 130
SIGNALS = [known for known in signal.Signals if known.name in ("SIGINT", "SIGTERM", "SIGHUP")]

_cleanups: list[Callable[[], object]] = []
_holds: list[None] = []
_pending: list[int] = []


@contextmanager
def stopped_by_signals(on_exit: Callable[[], object]) -> Iterator[None]:
    """Within this, a signal runs every `cleaned_up` that is due, then `on_exit`, and ends the process."""
    owner = os.getpid()

    def handle(number: int, _frame: object) -> None:
        if os.getpid() != owner:  # a forked worker leaves the cleaning to its parent
            os._exit(0)
        with unbroken():
            _pending.append(number)

    with ExitStack() as stack:
        _cleanups.append(on_exit)
        stack.callback(_cleanups.remove, on_exit)
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield


@contextmanager
def unbroken() -> Iterator[None]:
    """A signal waits for the end of this block, so keep it short."""
    _holds.append(None)
    try:
        yield
    finally:
        _holds.pop()
        if _pending and not _holds:
            _stop()


@contextmanager
def cleaned_up(cleanup: Callable[[], object]) -> Iterator[None]:
    """Like `finally`, but also when a signal ends the process."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        with unbroken():
            _cleanups.remove(cleanup)
            cleanup()


def _stop() -> None:
    _holds.append(None)  # a second signal must not start this again
    with ExitStack() as stack:  # last first, and each even if another fails
        stack.callback(os._exit, INTERRUPTED)
        for cleanup in _cleanups:
            stack.callback(cleanup)
