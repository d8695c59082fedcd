"""dxgb's plugin on a worker. It holds the worker's ranks, the old model and the shards of open data sets."""

import asyncio
import hashlib
import os
import platform
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, override

from distributed import Worker, WorkerPlugin, get_worker, secede
from distributed.core import Status

from dxgb import scratch
from dxgb.collective import routes
from dxgb.collective.membership import Invitation
from dxgb.data.block import Block, RowRange
from dxgb.data.spool import use_disk_of
from dxgb.errors import AttemptError
from dxgb.protocol import calls
from dxgb.protocol.attempt import AttemptSpec, RankReport, ShardId, ShardSpec, Stage
from dxgb.protocol.workers import required_versions
from dxgb.worker import allocator, gpu
from dxgb.worker.rank import Rank
from dxgb.worker.shards import ShardCache


class DxgbWorkerPlugin(WorkerPlugin):
    """dxgb's plugin on a worker. The client calls its coroutines, which run on the worker's event loop."""

    @override
    def setup(self, worker: Worker) -> None:
        self.shards = ShardCache()
        self.ranks: dict[str, Rank] = {}  # by attempt
        self.working: set[Rank] = set()  # also those of forgotten attempts that have not ended yet
        self._worker = worker
        self._runs: dict[str, bytes | None] = {}  # with each one's old model
        self._owners: dict[str, str] = {}  # the client of each run and data set
        self._stopping: set[asyncio.Task[None]] = set()
        use_disk_of(worker)
        worker.handlers[calls.NAME] = calls.handler_for(self)

    async def begin_run(self, client: str, run: str, clean_up: bool) -> tuple[dict[str, str], scratch.Freed]:
        """Returns this worker's versions, and the stale scratch space that it has removed."""
        self._owners[run] = client
        self._runs.setdefault(run)
        allocator.keep_freed_memory(allocator.has_room(self._worker.memory_manager.memory_limit))
        places = scratch.default_places(self._worker.local_directory) if clean_up else []
        return required_versions(), await asyncio.to_thread(scratch.sweep, places)

    async def receive_model(self, run: str, model: bytes) -> None:
        if run in self._runs:
            self._runs[run] = model

    async def expect_rank(
        self, client: str, spec: AttemptSpec, shards: Collection[ShardId]
    ) -> dict[ShardId, str]:
        """Returns the keys of those shards that this worker has cached, and so need not be sent."""
        self._owners |= dict.fromkeys([spec.run, *(token for token, _ in shards)], client)
        # A rank of an earlier attempt that is still winding down keeps its matrices, and is not waited for.
        keys = self.shards.reserve(shards, anew=any(not rank.ended for rank in list(self.working)))
        self.ranks[spec.name] = Rank(spec, self._runs.get(spec.run), self.shards, self._lives)
        return keys

    async def find_gpu(self, device: str) -> str | None:
        return await asyncio.to_thread(gpu.find_gpu, device)

    async def find_route(self, host: str, port: int, seconds: float) -> routes.Route | str:
        return await asyncio.to_thread(routes.probe, host, port, seconds)

    async def survey_ports(self, ports: range) -> tuple[list[int], int]:
        return await asyncio.to_thread(routes.survey_ports, ports)

    async def start_boosting(self, attempt: str, invitations: Mapping[str, Invitation]) -> None:
        self._rank(attempt).start_boosting(invitations.get(self._worker.address))

    async def report(self, attempt: str, seen: Stage) -> RankReport:
        if self._worker.status is Status.paused:  # freed memory must not be what keeps it so
            allocator.keep_freed_memory(False)
        return await self._rank(attempt).report(seen)

    async def stop(self, attempt: str) -> None:
        """Tell the attempt's rank to stop, without waiting for it."""
        if attempt in self.ranks:
            self._stopping.add(task := asyncio.create_task(self.ranks[attempt].stop()))
            task.add_done_callback(self._stopping.discard)

    async def forget(self, names: Collection[str]) -> None:
        """Drop the runs and data sets of these names, and all that clients of these names own."""
        names = {*names, *(name for name, client in self._owners.items() if client in names)}
        for attempt in [attempt for attempt, rank in self.ranks.items() if rank.spec.run in names]:
            await self.stop(attempt)
            del self.ranks[attempt]
        self.shards.drop(names)
        for name in names:
            self._runs.pop(name, None)
            self._owners.pop(name, None)
        if not self._runs:
            allocator.keep_freed_memory(False)

    def inventory(self) -> list[str]:
        """The names of all that is kept here."""
        return sorted({*self.ranks, *self._runs, *self._owners, *(token for token, _ in self.shards.cached)})

    def _rank(self, attempt: str) -> Rank:
        if attempt not in self.ranks:
            raise AttemptError(f"worker {self._worker.address} dropped its rank", [self._worker.address])
        return self.ranks[attempt]

    def _lives(self) -> bool:
        return self._worker.status not in (Status.closing, Status.closed, Status.failed)


async def install(dask_worker: Worker) -> str:
    """Returns a name for the processors that this worker may use: containers on one host share none."""
    if calls.NAME not in dask_worker.plugins:
        await dask_worker.plugin_add(DxgbWorkerPlugin(), calls.NAME, catch_errors=False)
    groups = Path("/proc/self/cgroup")
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    quota = groups.exists() and groups.read_text(), os.environ.get("CONTAINER_ID"), allowed
    return hashlib.sha256(repr((platform.node(), quota)).encode()).hexdigest()[:16]


def deliver(attempt: str, shard: ShardId, blocks: Mapping[RowRange, Block]) -> None:
    """The task that brings some of a rank's blocks to its worker.

    The rank's own task cannot take them all: Dask refuses inputs above a worker's memory limit.
    """
    if (plugin := _plugin()) and (rank := plugin.ranks.get(attempt)) and not rank.ended:
        rank.blocks.setdefault(shard, {}).update(blocks)


def run_rank(
    attempt: str, threads: int, train: ShardSpec, validation: Mapping[str, ShardSpec], _after: Any
) -> None:
    """The task that is a rank. It depends on the rank's deliveries through `_after`."""
    if (plugin := _plugin()) and (rank := plugin.ranks.get(attempt)):
        secede()  # a rank that kept its thread could block a task that one of its peers is waiting for
        plugin.working.add(rank)
        rank.run(train, validation, threads)
        plugin.working.discard(rank)


def _plugin() -> DxgbWorkerPlugin | None:
    """None on a worker that has taken over a dead one's address, and with it that one's tasks."""
    plugin = get_worker().plugins.get(calls.NAME)
    return plugin if isinstance(plugin, DxgbWorkerPlugin) else None
