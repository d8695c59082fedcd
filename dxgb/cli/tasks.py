"""A command's own tasks on the cluster: those that look through files, and those that make its output."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures as threads
from functools import partial
from itertools import islice
from operator import call
from typing import Any

from dask.optimization import cull
from dask.task_spec import TaskRef
from distributed import Client, Future, KilledWorker

from dxgb.config import timeout
from dxgb.data.graphs import Graph
from dxgb.driver.session import no_workers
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
        room = 2 * max(1, _thread_count(client)) - len(running)
        running.extend(islice(waiting, max(0, room)))
        if not running:
            return
        yield from _gather(client, [running.popleft()])


def _partitions(collection: Any) -> list[Any]:
    delayed = collection.to_delayed(optimize_graph=False)
    return delayed if isinstance(delayed, list) else list(delayed.flat)


def _gather(client: Client, futures: Sequence[Future[Any]]) -> list[Any]:
    try:
        return list(_watched(client, partial(client.gather, futures)))
    except KilledWorker as error:
        raise ClusterError(
            f"Workers keep dying on one part of the data, last {error.last_worker.address}. Give them more "
            "memory, or write smaller files or row groups."
        ) from error
    except threads.CancelledError as error:
        raise ClusterError(f"The cluster dropped the job: {error} Run the command again.") from error


def _watched[Result](client: Client, work: Callable[[], Result]) -> Result:
    """Do `work`, which waits on the cluster, unless the scheduler stops answering or has no workers."""
    outcome: threads.Future[Result] = threads.Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # Dask's calls have no deadline, so the thread may never end. An executor's would hold up the exit.
    threading.Thread(target=run, daemon=True).start()
    patience = timeout("workers")
    deadline = time.monotonic() + patience
    while not threads.wait([outcome], timeout=min(_POLL_SECONDS, patience)).done:
        if _thread_count(client):
            deadline = time.monotonic() + patience
        elif time.monotonic() > deadline:
            raise no_workers(patience)
    if isinstance(outcome.exception(), OSError):
        _thread_count(client)  # names a dead scheduler as the cause
    return outcome.result()


def _thread_count(client: Client) -> int:
    seconds = timeout("scheduler")
    try:
        if client.scheduler is None:
            raise ConnectionError("the client has closed")
        return sum(client.sync(client.scheduler.ncores, callback_timeout=seconds).values())
    except (OSError, RuntimeError) as error:
        reason = (
            f"did not answer for {seconds:g} s" if isinstance(error, TimeoutError) else f"is gone ({error})"
        )
        raise ClusterError(
            f"The scheduler {reason}. Look at its log or start it again, and repeat the command."
        ) from None
