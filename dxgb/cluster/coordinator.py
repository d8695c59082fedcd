"""What dxgb keeps in the scheduler: leases on workers, trackers, and a watch on silent workers."""

import asyncio
import itertools
import pkgutil
import time
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.comm import get_address_host
from distributed.core import Status
from distributed.protocol import Serialized, deserialize
from distributed.protocol.pickle import dumps
from distributed.scheduler import WorkerState

from dxgb.cluster import calls, station
from dxgb.cluster.liveness import Activity, worker_activity
from dxgb.cluster.sizing import WorkerInfo
from dxgb.cluster.tracker import Tracker
from dxgb.errors import AttemptError, ClusterError

# Resolved in a thread before any call, since unpickling one would import XGBoost on the event loop.
ALL_IMPORTS = "dxgb.client:__name__"
_LEASE_SECONDS = 25
_STALL_SECONDS = 5


@dataclass
class _Run:
    client: str
    heard: float = field(default_factory=time.monotonic)
    leased: frozenset[str] = frozenset()
    wanted: frozenset[str] = frozenset()
    ticket: int = 0  # its place in the queue, while it waits
    tracker: Tracker | None = None


def install(dask_scheduler: Scheduler) -> None:
    if calls.HANDLER not in dask_scheduler.handlers:
        coordinator = Coordinator(dask_scheduler)
        dask_scheduler.add_plugin(coordinator, name=calls.HANDLER)
        dask_scheduler.handlers[calls.HANDLER] = calls.handler_for(coordinator)


class Coordinator(SchedulerPlugin):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._runs: dict[str, _Run] = {}
        self._tickets = itertools.count(1)
        self._stations: dict[str, asyncio.Future[None]] = {}  # each is done when its worker has left
        self._installed: dict[str, str] = {}  # with the name of each worker's processors
        self._first_heard: dict[str, float] = {}  # when a worker was seen alive before it imported dxgb
        self._suspects: set[str] = set()
        self._causes: dict[str, str] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._last_beat = self._awake_since = 0.0

    def beat(self, run: str, client: str, patience: float, import_patience: float) -> list[WorkerInfo]:
        """Renew a run's lease, give up silent workers, and describe the others."""
        self._runs.setdefault(run, _Run(client)).heard = time.monotonic()
        now = time.time()
        if now - self._last_beat > _STALL_SECONDS:
            self._awake_since = now  # if the scheduler itself stood still, that is not the workers' silence
        self._last_beat = now
        leased = {a for name, other in self._live_runs() if name != run for a in other.leased}
        workers = [self._describe(state, now, leased) for state in self._scheduler.workers.values()]
        for worker in workers:
            if (
                worker.silence > patience
                and worker.address not in self._suspects
                and self._needs(run, worker.address)
            ):
                self._suspects.add(worker.address)
                self._start(self._give_up(worker.address, patience, import_patience))
        return workers

    def lease(self, run: str, addresses: Collection[str]) -> list[str]:
        """All or none, first come first served. Returns those that stand in the way."""
        mine = self._runs[run]
        mine.leased, mine.wanted, mine.ticket = (
            frozenset(),
            frozenset(addresses),
            mine.ticket or next(self._tickets),
        )
        others = [other for _, other in self._live_runs()]
        ahead = [
            other.leased | (other.wanted if other.ticket < mine.ticket else frozenset()) for other in others
        ]
        if not (taken := mine.wanted & frozenset().union(*ahead)):
            mine.leased, mine.wanted, mine.ticket = mine.wanted, frozenset(), 0
        return sorted(taken)

    async def forward(self, addresses: Sequence[str], call: bytes) -> dict[str, bytes | str]:
        """Each worker's reply or, as text, what became of it."""
        replies = await asyncio.gather(*(self._forward(address, call) for address in addresses))
        return dict(zip(addresses, replies, strict=True))

    async def open_tracker(self, run: str, host: str, port: int) -> int | None:
        """Returns its port, or None while another run has that one."""
        await self._stop_tracker(self._runs[run])
        if port and any(other.tracker and other.tracker.port == port for other in self._runs.values()):
            return None
        tracker = self._runs[run].tracker = Tracker(host, self.hosts()[0], port)
        return tracker.port

    def start_tracker(self, run: str, ranks: int) -> int:
        """Returns its port."""
        if (tracker := self._runs[run].tracker) is None:
            raise AttemptError("the tracker was stopped before it started")
        tracker.start(ranks)
        return tracker.port

    def guard_tracker(self, run: str) -> None:
        if tracker := self._runs[run].tracker:
            tracker.drop_strangers()

    def hosts(self) -> list[str]:
        """This machine's addresses: those that workers have connected to, then the one it gives out."""
        used = [stream.comm.local_address for stream in self._scheduler.stream_comms.values() if stream.comm]
        hosts = [get_address_host(a) for a in [*used, self._scheduler.address] if not a.startswith("inproc")]
        return sorted(dict.fromkeys(hosts), key=lambda host: host.startswith("127.")) or ["127.0.0.1"]

    async def end_attempt(self, run: str) -> None:
        if state := self._runs.get(run):
            state.leased = state.wanted = frozenset()
            await self._stop_tracker(state)

    async def forget(self, names: Collection[str]) -> None:
        """End the runs of these names or clients, and have the workers drop what they keep for them."""
        for run in [run for run, state in self._runs.items() if run in names or state.client in names]:
            await self._stop_tracker(self._runs.pop(run, _Run("")))
        telling = self._start(self.forward(list(self._installed), calls.pack("forget", names)))
        await asyncio.wait([telling], timeout=1)  # a frozen worker must not hold up the result

    def inventory(self) -> list[str]:
        return list(self._runs)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._start(self.forget([client]))

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        if self._live_runs():  # it may be given their tasks at once
            self._first_heard[worker] = time.time()

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._installed.pop(worker, None)
        self._first_heard.pop(worker, None)
        if (departure := self._stations.pop(worker, None)) is not None:
            departure.set_result(None)

    async def close(self) -> None:
        for state in list(self._runs.values()):
            await self._stop_tracker(state)

    def _live_runs(self) -> list[tuple[str, _Run]]:
        """A frozen client stops renewing, and its lease lapses."""
        return [
            (name, run) for name, run in self._runs.items() if time.monotonic() - run.heard < _LEASE_SECONDS
        ]

    def _needs(self, run: str, address: str) -> bool:
        """While a run loads, any worker may hold it up. After that, only those with its ranks or data."""
        leased, state = self._runs[run].leased, self._scheduler.workers[address]
        tasks = itertools.chain(state.processing, state.has_what)
        return not leased or address in leased or any(task.prefix.name.startswith("dxgb") for task in tasks)

    def _describe(self, state: WorkerState, now: float, leased: set[str]) -> WorkerInfo:
        tasks = itertools.islice(state.processing - state.long_running, 8)
        return WorkerInfo(
            address=state.address,
            host=state.host,
            threads=state.nthreads,
            memory_limit=state.memory_limit or 0,
            processors=self._installed.get(state.address, ""),
            has_nanny=bool(state.nanny),
            retiring=state.status not in (Status.running, Status.paused, Status.init),
            paused=state.status is Status.paused,
            busy=any(not task.prefix.name.startswith("dxgb") for task in tasks),
            leased=state.address in leased,
            silence=now - max(state.last_seen, self._awake_since),
        )

    async def _forward(self, address: str, call: bytes) -> bytes | str:
        if address in self._scheduler.workers:
            departure = self._stations.setdefault(address, asyncio.get_running_loop().create_future())
            sending = asyncio.ensure_future(self._send(address, call))
            either: list[asyncio.Future[Any]] = [sending, departure]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            sending.cancel()
            if sending.done():
                with suppress(OSError):
                    return sending.result()
                await asyncio.wait([departure], timeout=1)
            if not departure.done():
                return "dropped its connection"
        return self._causes.get(address, "left the cluster: it died, was killed or was retired")

    async def _send(self, address: str, call: bytes) -> bytes:
        worker = self._scheduler.rpc(address)
        if address not in self._installed:
            await worker.echo()
            self._first_heard[address] = time.time()
            try:
                await _run(worker, asyncio.to_thread, pkgutil.resolve_name, ALL_IMPORTS)
                self._installed[address] = await _run(worker, station.install)
            except (ImportError, AttributeError) as error:
                raise ClusterError(
                    f"Worker {address} cannot load dxgb: {error}. Install the client's dxgb on every worker."
                ) from None
        reply: bytes = await getattr(worker, calls.HANDLER)(call=call)
        return reply

    async def _give_up(self, address: str, patience: float, import_patience: float) -> None:
        """A silent worker is spared while it holds the GIL, or may be importing from a slow disk."""
        try:
            activity, state = await self._activity(address), self._scheduler.workers.get(address)
            starting = time.time() - self._first_heard.get(address, 0) < import_patience
            importing = address not in self._installed and (
                activity == "asleep" or (activity is None and starting)
            )
            limit = max(patience, import_patience) if importing else patience
            if activity != "computing" and state is not None and time.time() - state.last_seen > limit:
                self._causes[address] = f"was given up after {limit:g} s of silence: it is frozen or cut off"
                await self._scheduler.remove_worker(address, stimulus_id=f"dxgb-silent-{time.time()}")
        finally:
            self._suspects.discard(address)

    async def _activity(self, address: str) -> Activity | None:
        """As the worker's nanny sees it, if there is one that answers."""
        with suppress(Exception):
            nanny = self._scheduler.rpc(self._scheduler.workers[address].nanny)
            activity: Activity = await asyncio.wait_for(_run(nanny, worker_activity), 3)
            return activity
        return None

    async def _stop_tracker(self, run: _Run) -> None:
        tracker, run.tracker = run.tracker, None
        if tracker is not None:
            await asyncio.to_thread(tracker.stop)

    def _start(self, chore: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        self._chores.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._chores.discard)
        return task


async def _run(server: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """As `Client.run` does, from the scheduler."""
    reply = await server.run(function=dumps(function), args=dumps(arguments))
    if reply["status"] != "OK":
        raise ClusterError(f"{server.addr} failed to run dxgb: {reply['exception_text']}")
    result = reply["result"]  # the scheduler's connections leave it packed
    return (
        deserialize(result.header, result.frames)
        if isinstance(result, Serialized)
        else getattr(result, "data", result)
    )
