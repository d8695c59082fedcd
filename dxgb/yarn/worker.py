"""A worker's container. There is no nanny: the container is watched by YARN and replaced by the master."""

import asyncio
import os
import time

import dask
import skein
from distributed import Worker

from dxgb.config import timeout
from dxgb.io.hdfs import register_hdfs
from dxgb.yarn import container
from dxgb.yarn.plan import SCHEDULER_KEY


def find_scheduler() -> str:
    """skein's own wait for a key can miss it. If none comes, the application ends, and this with it."""
    with skein.ApplicationClient.from_current() as application:
        while not (address := application.kv.get(SCHEDULER_KEY)):
            time.sleep(0.2)
    return str(address.decode())


async def work(scheduler: str) -> None:
    resources = skein.properties.container_resources
    async with Worker(
        scheduler,
        name=skein.properties.container_id,
        host=container.host(),
        protocol="tls",
        nthreads=resources.vcores,
        memory_limit=resources.memory * 2**20,
        local_directory=str(container.folder()),
        dashboard_address=container.NO_DASHBOARD,
        death_timeout=timeout("workers"),
    ) as worker:
        await worker.finished()
    os._exit(0)  # a task's thread may never return


if __name__ == "__main__":
    container.use_application_credentials()
    register_hdfs()
    dask.config.set({"distributed.worker.http.routes": []})
    asyncio.run(work(find_scheduler()))
