"""Dask's own performance report, fetched as text.

`distributed.performance_report` needs the current client before the first run, embeds the calling code with
any credentials in it, and has no deadline. So this calls the scheduler's undocumented handler, as it does.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any, cast

lazy from distributed import Client

from dxgb.errors import ClusterError


class DaskReport:
    """Dask's performance report of one cluster, from when this is made until it is fetched."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._start = time.time()
        self._loop = cast(Any, client.loop).asyncio_loop
        self._monitor_count = asyncio.run_coroutine_threadsafe(self._begin(), self._loop)

    async def _begin(self) -> int:
        await self.client.get_task_stream(start=0, stop=0)  # makes the scheduler keep one
        return int(await self.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.monitor.count))

    async def _page(self) -> str:
        count = await asyncio.wrap_future(self._monitor_count)
        assert self.client.scheduler is not None
        report = self.client.scheduler.performance_report
        return str(await report(start=self._start, last_count=count, code="(left out)", mode="inline"))

    def fetch(self, seconds: float) -> str:
        if self.client.status != "running":
            raise ClusterError("the client was closed before the block ended")
        if _running_loop() is self._loop:
            raise ClusterError("with an asynchronous client it needs `async with`")
        page = asyncio.run_coroutine_threadsafe(self._page(), self._loop)
        try:
            return page.result(seconds)
        except TimeoutError:
            raise ClusterError(f"the cluster did not send it within {seconds} s") from None
        finally:
            page.cancel()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
