"""`stream` on a dask.distributed cluster."""

import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any
from uuid import uuid4

PATIENCE_S = 30


def active_client() -> Any:
    """The caller's dask Client, if there is one. Without one, `distributed` is never imported."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def stream_on[Item, Result](
    client: Any,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    consume: Callable[[Item, Result], None],
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """As `schedule.stream`, on the cluster of `client`. Raises TimeoutError if it has no worker for PATIENCE_S."""
    from distributed import wait

    # As a task, not as scattered data, so that the scheduler can make it again if its worker dies.
    shared = client.submit(_identity, _Opaque(function), key=f"function-{uuid4().hex}")
    waiting, running, done = iter(items), dict[Any, Item](), 0
    try:
        while done < len(items):
            client.wait_for_workers(1, timeout=PATIENCE_S)
            for item in islice(waiting, max(0, sum(client.nthreads().values()) + 2 - len(running))):
                running[client.submit(_call, shared, _Opaque(item), key=f"tile-{uuid4().hex}")] = item
            try:
                with client.as_current():
                    finished = wait(list(running), timeout=PATIENCE_S, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                continue
            for future in finished:
                consume(running.pop(future), future.result())
                future.release()
                done += 1
                if progress:
                    progress(done, len(items))
    finally:
        for future in (shared, *running):
            future.release()


class _Opaque:
    """Keeps dask from searching a tuple or dataclass for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _identity(box: _Opaque) -> _Opaque:
    return box


def _call(function: _Opaque, item: _Opaque) -> Any:
    return function.value(item.value)
