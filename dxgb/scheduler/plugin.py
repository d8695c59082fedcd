"""dxgb's plugin in the scheduler. It leases workers, starts trackers, and passes calls on to workers."""

import asyncio
from collections.abc import Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any, override

from distributed import Scheduler, SchedulerPlugin

from dxgb.collective.membership import Invitation
from dxgb.errors import ClusterError
from dxgb.protocol import calls
from dxgb.protocol.workers import WorkerInfo
from dxgb.scheduler.leases import Leases
from dxgb.scheduler.trackers import Network, Trackers
from dxgb.scheduler.workers import Workers
from dxgb.worker.plugin import DxgbWorkerPlugin


def install(dask_scheduler: Scheduler) -> None:
    if calls.NAME not in dask_scheduler.handlers:
        plugin = DxgbSchedulerPlugin(dask_scheduler)
        dask_scheduler.add_plugin(plugin, name=calls.NAME)
        dask_scheduler.handlers[calls.NAME] = calls.handler_for(plugin)


class DxgbSchedulerPlugin(SchedulerPlugin):
    """dxgb's plugin in the scheduler. The client calls its coroutines, and reaches workers by `forward`."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.leases = Leases()
        self._workers = Workers(scheduler)
        self._trackers = Trackers(scheduler, self._workers)
        self._background: set[asyncio.Task[None]] = set()

    async def heartbeat(
        self, run: str, client: str, patience: float, import_patience: float
    ) -> list[WorkerInfo]:
        """Renew a run's lease, give up the silent workers that it needs, and describe all workers."""
        self.leases.renew(run, client)
        workers, held = self._workers.describe(self.leases.held_by_others(run)), self.leases.held_by(run)
        for address in [worker.address for worker in workers if worker.silence > patience]:
            # While a run loads, any worker may hold it up. After that, only those with its ranks or data.
            if not held or address in held or self._workers.has_our_tasks(address):
                self._workers.suspect(address, patience, import_patience)
        return workers

    async def lease(self, run: str, addresses: Collection[str]) -> list[str]:
        """Returns the workers that stand in the way, if the run did not get all."""
        return self.leases.acquire(run, addresses)

    async def forward(self, addresses: Collection[str], call: bytes) -> dict[str, bytes]:
        return await self._workers.forward(addresses, call)

    async def start_tracker(
        self, run: str, addresses: Sequence[str], network: Network
    ) -> dict[str, Invitation]:
        try:
            return await self._trackers.start(run, addresses, network)
        finally:
            if run not in self.leases.runs():  # it was forgotten meanwhile, so nothing else would stop it
                await self._trackers.stop(run)

    async def guard_tracker(self, run: str) -> None:
        if tracker := self._trackers.by_run.get(run):
            tracker.drop_strangers()

    async def end_attempt(self, run: str) -> None:
        self.leases.release(run)
        await self._trackers.stop(run)

    async def forget(self, names: Collection[str]) -> None:
        """End the runs of these names or clients, and have the workers drop what they keep for them."""
        for run in self.leases.end(names):
            await self._trackers.stop(run)
        telling = self._in_background(self._tell_workers_to_forget(names))
        await asyncio.wait([telling], timeout=1)  # a frozen worker must not hold up the result

    @override
    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if self.leases.runs():  # it may be given their tasks at once, and then imports dxgb
            self._workers.note_alive(worker)

    @override
    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._workers.note_departure(worker)

    @override
    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._in_background(self.forget([client]))

    @override
    async def close(self) -> None:
        for run in list(self._trackers.by_run):
            await self._trackers.stop(run)

    async def _tell_workers_to_forget(self, names: Collection[str]) -> None:
        with suppress(ClusterError):  # a lost worker has forgotten everything
            await self._workers.call(self._workers.installed, DxgbWorkerPlugin.forget, names)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)
        return task
