"""Finding a client, and running one coroutine for synchronous and asynchronous callers alike."""

import asyncio
import logging
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, get_client, get_worker, worker_client
from distributed.utils import silence_logging_cmgr

from dxgb.errors import CarriedError, InputError
from dxgb.report.recording import before_closing

Work = Callable[[Client], Coroutine[Any, Any, Any]]
_WIND_DOWN_SECONDS = 30


def current_client(client: Client | None = None) -> Client | None:
    """The given client, else Dask's current one, else None."""
    if client is None:
        with suppress(ValueError):
            return get_client()
    elif not isinstance(client, Client):
        raise InputError(f"The first argument is a {type(client).__name__}. Pass a Dask Client, or None.")
    return client


@contextmanager
def embedded_client(n_workers: int | None = None) -> Iterator[Client]:
    """A cluster on loopback: `n_workers` processes, or by default one worker inside this process."""
    quiet = silence_logging_cmgr(logging.CRITICAL)  # the cluster's own silence ends before its last words
    with quiet, _main_hidden_from_children(), _start_cluster(n_workers) as cluster, Client(cluster) as client:
        try:
            yield client
        finally:
            before_closing(client)


def _start_cluster(n_workers: int | None) -> LocalCluster:
    # Ctrl-C reaches every process of the terminal. The workers inherit this mask and leave it to the client.
    if n_workers:
        resource_tracker.ensure_running()  # starting it later would undo the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return LocalCluster(
            n_workers=n_workers or 1,
            threads_per_worker=max(1, CPU_COUNT // (n_workers or 1)),
            processes=n_workers is not None,
            host="127.0.0.1" if n_workers else None,
            protocol="tcp://" if n_workers else "inproc://",
            scheduler_port=0,
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None if n_workers else "127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **({"preload": ["dxgb.client"]} if n_workers else {}),  # all import at once, as they start
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _main_hidden_from_children() -> Iterator[None]:
    # A spawned process runs the user's script again, unless its module is named "__main__".
    main = sys.modules["__main__"]
    spec, main.__spec__ = main.__spec__, ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def run(client: Client | None, job: Work, n_workers: int | None = None) -> Any:
    """Run `job(client)` on the client's event loop. For an asynchronous client, return an awaitable.

    `job` is called in the caller's thread; only the coroutine that it returns runs on the loop.
    """
    found = current_client(client)
    if found is not None and found.asynchronous:
        return _unwrapping(job(found))
    with ExitStack() as stack:
        if found is None:
            found = stack.enter_context(embedded_client(n_workers))
        elif _inside_task():
            # This frees the task's thread, which the job's own tasks may need.
            stack.enter_context(worker_client())
        return _wait_for(found, job)


async def _unwrapping(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except CarriedError as carried:
        raise carried.error from None


def _inside_task() -> bool:
    with suppress(ValueError):
        return get_worker() is not None
    return False


def _wait_for(client: Client, job: Work) -> Any:
    """Unlike `Client.sync`, this cancels the job on Ctrl-C and lets it clean up."""
    ended = threading.Event()

    async def run_job() -> Any:
        try:
            return await work
        finally:
            ended.set()

    if client.loop is None or client.status != "running":
        raise InputError(f"The Dask client is {client.status}. Pass one that is running.")
    work = job(client)
    result = asyncio.run_coroutine_threadsafe(run_job(), client.loop.asyncio_loop)  # type: ignore[attr-defined]
    try:
        return result.result()
    except CarriedError as carried:
        raise carried.error from None
    except BaseException:
        result.cancel()
        ended.wait(_WIND_DOWN_SECONDS)
        raise
