"""Run one task per tile on dask, handing each result to the calling thread as it arrives."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import count
from typing import Any

# Beyond this, the single writer is the limit and more workers only hold more tiles.
MAX_DEFAULT_WORKERS = 16


def default_workers() -> int:
    """One for each core that this process may use, up to a limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_DEFAULT_WORKERS)


def stream[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    consume: Callable[[Item, Result], None],
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Call `consume(item, function(item))` for every item, starting them in order.

    `function` runs on worker threads and `consume` on this one. At most `workers` + 1 results exist at a time.
    """
    from dask.local import get_async

    workers = workers or default_workers()
    waiting, finished = iter(items), count(1)

    def work(_slot: int) -> list[tuple[Item, Result]]:
        # Items are drawn when a task starts: dask orders independent tasks as it likes, and caches need ours.
        item = next(waiting)
        return [(item, function(item))]

    def hand_over(_key: Any, box: list[tuple[Item, Result]], *_: Any) -> None:
        consume(*box.pop())  # dask keeps every output until the end, so it is left with an empty box
        if progress:
            progress(next(finished), len(items))

    graph = {("tile", slot): (partial(work, slot),) for slot in range(len(items))}
    pool = ThreadPoolExecutor(workers)
    try:
        callbacks = [(None, None, None, hand_over, None)]
        get_async(pool.submit, workers + 1, graph, list(graph), callbacks=callbacks, chunksize=1)
    finally:
        pool.shutdown(cancel_futures=True)


class SharedContext:
    """A process-wide setting that is in force while any thread needs it, and put back when the last is done."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting, self._lock, self._users, self._entered = setting, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._entered.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._entered.close()
