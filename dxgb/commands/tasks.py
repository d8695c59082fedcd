"""A command's own tasks on the cluster: those that look through files, and those that make its output."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import islice
from operator import call
from typing import Any

from dask.optimization import cull
from dask.task_spec import TaskRef
from distributed import Client, Future, KilledWorker, wait

from dxgb.cluster.session import no_workers
from dxgb.config import timeout
from dxgb.data.graphs import Graph
from dxgb.errors import ClusterError

_POLL_SECONDS = 1


def map_on(client: Client, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Like `map`, for small results."""
    futures = client.map(function, items, pure=False)
    return _gather(client, futures)


def partitions_in_order(client: Client, function: Callable[..., Any], *collections: Any) -> Iterator[Any]:
    """`function` of the collections' partitions, with no more under way than keep the cluster busy."""
    graph = Graph()
    # Unoptimised, a frame and what is computed from it share their tasks.
    parts = [_partitions(collection) for collection in collections]
    for delayed in parts:
        graph.tasks.update(delayed[0].__dask_graph__())
    keys = [
        graph.add(call, function, *(TaskRef(part.key) for part in row)).key
        for row in zip(*parts, strict=True)
    ]
    waiting = (client.get(cull(graph.tasks, key)[0], key, sync=False) for key in keys)
    running: deque[Future[Any]] = deque()
    while True:
        room = 2 * max(1, sum(client.nthreads().values())) - len(running)
        running.extend(islice(waiting, max(0, room)))
        if not running:
            return
        yield from _gather(client, [running.popleft()])


def _partitions(collection: Any) -> list[Any]:
    delayed = collection.to_delayed(optimize_graph=False)
    return delayed if isinstance(delayed, list) else list(delayed.flat)


def _gather(client: Client, futures: Sequence[Future[Any]]) -> list[Any]:
    try:
        _wait(client, futures)
        return list(client.gather(futures))
    except KilledWorker as error:
        raise ClusterError(
            f"Workers keep dying on one part of the data, last {error.last_worker.address}. Give them more "
            "memory, or write smaller files or row groups."
        ) from error
    except CancelledError as error:
        raise ClusterError(f"The cluster dropped the job: {error} Run the command again.") from error


def _wait(client: Client, futures: Sequence[Future[Any]]) -> None:
    patience = timeout("workers")
    deadline = time.monotonic() + patience
    while pending := [future for future in futures if not future.done()]:
        try:
            wait(pending, timeout=min(_POLL_SECONDS, patience))
        except TimeoutError:
            if client.nthreads():
                deadline = time.monotonic() + patience
            elif time.monotonic() > deadline:
                raise no_workers(patience) from None
