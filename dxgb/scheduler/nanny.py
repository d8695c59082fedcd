"""What a nanny can see of its silent worker. It imports little, since the nanny must answer at once."""

import asyncio
from typing import Any, Literal

import psutil

Activity = Literal["computing", "stopped", "asleep"]


async def worker_activity(dask_worker: Any) -> Activity:
    """`dask_worker` is the nanny."""
    process = psutil.Process(dask_worker.pid)
    process.cpu_percent()
    await asyncio.sleep(1)
    if process.cpu_percent() > 5:
        return "computing"
    return "stopped" if process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP) else "asleep"
