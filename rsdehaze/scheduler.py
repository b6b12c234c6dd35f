"""Where the tiles of a file run: on threads here, or on a cluster."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from rsdehaze.errors import ClusterError
from rsdehaze.options import ComputeOptions
from tiling.cluster import active_client, stream_on
from tiling.schedule import default_workers, stream

CONNECT_TIMEOUT_S = 5


@dataclass(frozen=True)
class Scheduler:
    """Runs tiles by `stream(function, items, consume, progress=...)`. `address` is None for local threads."""

    stream: Callable[..., None]
    threads: int
    address: str | None = None


@contextmanager
def connect(options: ComputeOptions) -> Iterator[Scheduler]:
    """The cluster that `--scheduler` names, else the caller's dask Client, else threads here."""
    threads = options.workers or default_workers()
    client = active_client() if options.scheduler is None else _connect(options.scheduler)
    if client is None:
        yield Scheduler(partial(stream, workers=threads), threads)
        return
    try:
        yield Scheduler(partial(_stream_or_explain, client), threads, client.scheduler.address)
    finally:
        if options.scheduler is not None:
            client.close()


def _connect(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ClusterError(f"cannot reach a dask scheduler at {address}: {error}") from error


def _stream_or_explain(client: Any, function: Any, items: Any, consume: Any, progress: Any = None) -> None:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    address = client.scheduler.address
    try:
        stream_on(client, function, items, consume, progress)
    except TimeoutError as error:
        raise ClusterError(f"the cluster at {address} has no workers") from error
    except KilledWorker as error:
        raise ClusterError(
            f"workers at {address} keep dying on one tile; give them more memory or lower --tile-size"
        ) from error
    except (CancelledError, CommClosedError) as error:
        raise ClusterError(f"lost the scheduler at {address}") from error
    except ModuleNotFoundError as error:
        raise ClusterError(f"a worker at {address} lacks {error.name}; install rsdehaze on every worker") from error
