"""Which cluster a command runs on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import click
lazy import dask
lazy from distributed import Client
lazy from distributed.utils import silence_logging_cmgr

from dxgb.errors import ClusterError
lazy from dxgb.config import timeout
lazy from dxgb.driver.connection import current_client, embedded_client

_CLOSE_SECONDS = 3


def cluster_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Adds `scheduler` and `workers`, the arguments of `connect`."""
    workers = click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        callback=_only_one,
        help="Start N worker processes on this machine.",
    )
    scheduler = click.option(
        "--scheduler", metavar="ADDRESS", callback=_only_one, help="Run on the Dask cluster at this address."
    )
    return scheduler(workers(command))


def _only_one(context: click.Context, _: click.Parameter, value: object) -> object:
    if value is not None and any(
        isinstance(context.params.get(n), str | int) for n in ("scheduler", "workers")
    ):
        raise click.UsageError("--scheduler names a cluster and --workers starts one. Give one of them.")
    return value


@contextmanager
def connect(scheduler: str | None, workers: int | None) -> Iterator[Client]:
    """With neither argument: Dask's current client, else its configured scheduler, else an embedded one."""
    with _client(scheduler, workers) as client:
        yield client


def _client(scheduler: str | None, workers: int | None) -> AbstractContextManager[Client]:
    if scheduler is None and workers is None:
        if (current := current_client()) is not None:
            return nullcontext(current)
        scheduler = dask.config.get("scheduler-address", None)
    if scheduler is None:
        return embedded_client(workers)
    try:
        return _closing(Client(scheduler, timeout=timeout("connect")))
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"There is no Dask scheduler at {scheduler} ({error}). Check the address, or start a cluster "
            "on this machine with --workers."
        ) from error


@contextmanager
def _closing(client: Client) -> Iterator[Client]:
    """A scheduler that is dead or frozen by now must neither hold the command up nor change its outcome."""
    try:
        with client.as_current():
            yield client
    finally:
        # Dask logs a traceback if it is still trying to connect again.
        with suppress(OSError), silence_logging_cmgr(logging.CRITICAL):
            client.close(timeout=_CLOSE_SECONDS)
