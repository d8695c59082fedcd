"""Reaching dxgb's plugin in a client's scheduler, and installing it there first."""

import asyncio
import pkgutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client

from dxgb.errors import ClusterError
from dxgb.protocol import calls
from dxgb.scheduler.plugin import DxgbSchedulerPlugin, install

_installed: weakref.WeakSet[Client] = weakref.WeakSet()


def forget_later(client: Client, token: str) -> None:
    """Have the workers drop a data set. Safe from any thread, and from a finaliser."""

    async def forget() -> None:
        with suppress(ClusterError):
            await call_plugin(client, calls.pack(DxgbSchedulerPlugin.forget, [token]))

    if client.status == "running" and client.loop is not None:
        client.loop.add_callback(forget)


async def call_plugin(client: Client, call: bytes) -> Any:
    if client not in _installed:
        await _install(client)
    with _scheduler_of(client) as scheduler:
        reply = await scheduler.dxgb(call=call)
    if reply is None:  # another scheduler has started at that address, and lacks the handler
        await _install(client)
        return await call_plugin(client, call)
    return calls.unpack(reply)


async def ping(client: Client) -> None:
    with _scheduler_of(client) as scheduler:
        await scheduler.echo()


@contextmanager
def _scheduler_of(client: Client) -> Iterator[Any]:
    try:
        if client.scheduler is None:
            raise ConnectionError("the client has closed")
        yield client.scheduler
    except (OSError, RuntimeError) as error:
        raise lost_scheduler(error) from None


def lost_scheduler(reason: object) -> ClusterError:
    return ClusterError(
        f"The connection to the scheduler failed: {reason}. Start the cluster again and repeat the call; "
        "with checkpoint= it carries on where it was."
    )


async def _install(client: Client) -> None:
    try:
        await client.run_on_scheduler(asyncio.to_thread, pkgutil.resolve_name, calls.ALL_IMPORTS)
        await client.run_on_scheduler(install)
    except OSError as error:
        raise lost_scheduler(error) from None
    except (ImportError, AttributeError) as error:
        raise ClusterError(
            f"The scheduler cannot load dxgb: {error}. Install the client's dxgb there too."
        ) from None
    _installed.add(client)
