"""What dxgb keeps on a worker: its ranks, the old model, and the matrices of open data sets."""

import asyncio
import hashlib
import os
import platform
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import xgboost
from distributed import Worker, get_worker, secede
from distributed.core import Status

from dxgb.boosting.preparation import Holding
from dxgb.cluster import allocator, calls, scratch, sockets, tracker
from dxgb.cluster.collective import Invitation
from dxgb.cluster.placement import Piece
from dxgb.cluster.rank import Holdings, Orders, Rank, Report, Stage
from dxgb.data.block import Block, Digests
from dxgb.data.shard import Shard, Span
from dxgb.data.spool import use_disk_of
from dxgb.errors import AttemptError, ChangedDataError
from dxgb.version import VERSION

Slot = tuple[str, str]  # a Dataset's token, and the role it has in the run
Delivery = Block | tuple[Block, Digests]  # a whole partition, or what `cut` returns


@dataclass(frozen=True)
class Share:
    """A rank's part of one data set."""

    slot: Slot
    key: str
    pieces: Sequence[Piece]
    positions: Sequence[int]  # of each piece's first row in the whole data set
    digests: Sequence[int]  # of each piece's partition: of its order too, if the piece is only a part


@dataclass(frozen=True)
class _Attempt:
    run: str
    rank: Rank
    delivered: dict[tuple[Slot, Piece], Delivery] = field(default_factory=dict)


def versions() -> dict[str, str]:
    """What must be the same on the client and the workers."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"Python": python, "dxgb": VERSION, "XGBoost": xgboost.__version__}


def install(dask_worker: Worker) -> str:
    """Returns a name for the processors that this worker may use: containers on one host share none."""
    if calls.HANDLER not in dask_worker.handlers:
        use_disk_of(dask_worker)
        dask_worker.extensions[calls.HANDLER] = station = Station(dask_worker)
        dask_worker.handlers[calls.HANDLER] = calls.handler_for(station)
    groups = Path("/proc/self/cgroup")
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    quota = groups.exists() and groups.read_text(), os.environ.get("CONTAINER_ID"), allowed
    return hashlib.sha256(repr((platform.node(), quota)).encode()).hexdigest()[:16]


def deliver(attempt: str, slot: Slot, blocks: Mapping[Piece, Delivery]) -> None:
    """A rank's task cannot take all its blocks itself: Dask refuses inputs above a worker's memory limit."""
    if station := get_worker().extensions.get(calls.HANDLER):
        station.take_delivery(attempt, slot, blocks)


def run_rank(attempt: str, threads: int, train: Share, validation: Mapping[str, Share], _after: Any) -> None:
    if station := get_worker().extensions.get(calls.HANDLER):
        station.run_rank(attempt, threads, train, validation)


def cut(block: Block, start: int, stop: int) -> Delivery:
    """The rows that another worker needs, and the digests of the partition that they are from."""
    return block.slice(start, stop), block.digests


class Station:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._attempts: dict[str, _Attempt] = {}
        self._runs: set[str] = set()
        self._models: dict[str, bytes] = {}  # by run
        self._holdings: dict[Slot, Holding] = {}
        self._owners: dict[str, str] = {}  # the client of each run and data set
        self._working: set[Rank] = set()
        self._stopping: set[asyncio.Task[None]] = set()

    async def greet(self, client: str, run: str, clean_up: bool) -> tuple[dict[str, str], scratch.Freed]:
        self._owners[run] = client
        self._runs.add(run)
        allocator.keep_freed_memory(allocator.has_room(self._worker.memory_manager.memory_limit))
        places = scratch.default_places(self._worker.local_directory) if clean_up else []
        return versions(), await asyncio.to_thread(scratch.sweep, places)

    async def probe(self, host: str, port: int, seconds: float) -> tracker.Route | str:
        return await asyncio.to_thread(tracker.probe, host, port, seconds)

    async def ports(self, wanted: range) -> tuple[list[int], int]:
        return await asyncio.to_thread(sockets.survey_ports, wanted)

    def receive_model(self, run: str, model: bytes) -> None:
        if run in self._runs:
            self._models[run] = model

    def open(self, client: str, attempt: str, orders: Orders, slots: Collection[Slot]) -> dict[Slot, str]:
        """Expect a rank. Returns the keys of what this worker holds already."""
        orders = replace(orders, start=replace(orders.start, old=self._models.get(orders.run)))
        self._owners |= dict.fromkeys([orders.run, *(token for token, _ in slots)], client)
        # A rank of an earlier attempt that is still winding down keeps its matrices, and is not waited for.
        if any(not rank.ended for rank in list(self._working)):
            for slot in slots:
                self._holdings.pop(slot, None)
        self._attempts[attempt] = _Attempt(orders.run, Rank(orders, self._lives))
        return {slot: self._holdings[slot].key for slot in slots if slot in self._holdings}

    def release(self, attempt: str, invitations: Mapping[str, Invitation]) -> None:
        self._rank(attempt).release(invitations.get(self._worker.address))

    async def report(self, attempt: str, seen: Stage, patience: float) -> Report:
        if self._worker.status is Status.paused:  # freed memory must not be what keeps it so
            allocator.keep_freed_memory(False)
        return await self._rank(attempt).report(seen, patience)

    def stop(self, attempt: str) -> None:
        if attempt in self._attempts:
            self._stopping.add(task := asyncio.create_task(self._attempts[attempt].rank.stop()))
            task.add_done_callback(self._stopping.discard)

    def forget(self, names: Collection[str]) -> None:
        """Drop the attempts, runs and data sets of these names, and all that clients of these names own."""
        names = {*names, *(name for name, client in self._owners.items() if client in names)}
        for attempt in [name for name, each in self._attempts.items() if name in names or each.run in names]:
            self.stop(attempt)
            del self._attempts[attempt]
        for slot in [slot for slot in list(self._holdings) if slot[0] in names]:
            del self._holdings[slot]
        for name in names:
            self._models.pop(name, None)
            self._owners.pop(name, None)
        self._runs -= names
        if not self._runs:
            allocator.keep_freed_memory(False)

    def inventory(self) -> list[str]:
        """The names of all that is kept here."""
        return sorted(
            {*self._attempts, *self._models, *self._owners, *(token for token, _ in self._holdings)}
        )

    def take_delivery(self, attempt: str, slot: Slot, blocks: Mapping[Piece, Delivery]) -> None:
        if entry := self._attempts.get(attempt):
            entry.delivered.update({(slot, piece): block for piece, block in blocks.items()})

    def run_rank(self, attempt: str, threads: int, train: Share, validation: Mapping[str, Share]) -> None:
        if (entry := self._attempts.get(attempt)) is None:
            return

        def hold() -> Holdings:
            return self._hold(train, entry), {name: self._hold(s, entry) for name, s in validation.items()}

        # A rank that kept its thread could block a task that one of its peers is waiting for.
        secede()
        self._working.add(entry.rank)
        entry.rank.work(hold, threads)
        self._working.discard(entry.rank)
        entry.delivered.clear()

    def _hold(self, share: Share, attempt: _Attempt) -> Holding:
        if share.slot in self._holdings and self._holdings[share.slot].key == share.key:
            return self._holdings[share.slot]
        self._holdings.pop(share.slot, None)
        allocator.give_back()  # what loading has left, before the matrix adds to it
        spans = [
            _span(attempt.delivered[share.slot, piece], piece, position, digest)
            for piece, position, digest in zip(share.pieces, share.positions, share.digests, strict=True)
        ]
        job = attempt.rank.job
        holding = Holding(share.key, Shard(spans, job.schema, job.classes, job.missing_codes))
        if share.slot[0] in self._owners:
            self._holdings[share.slot] = holding
        return holding

    def _rank(self, attempt: str) -> Rank:
        if attempt not in self._attempts:
            raise AttemptError(f"worker {self._worker.address} dropped its rank", [self._worker.address])
        return self._attempts[attempt].rank

    def _lives(self) -> bool:
        return self._worker.status not in (Status.closing, Status.closed, Status.failed)


def _span(given: Delivery, piece: Piece, position: int, expected: int) -> Span:
    block, digests = given if isinstance(given, tuple) else (given, given.digests)
    if expected not in digests:
        raise ChangedDataError(f"partition {piece.partition} changed when it was computed again")
    first = 0 if isinstance(given, tuple) else piece.start
    return Span(block, first, first + piece.rows, position)
