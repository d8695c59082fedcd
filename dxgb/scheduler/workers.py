"""The workers as the scheduler's plugin sees them: it calls them, describes them and gives up silent ones."""

import asyncio
import itertools
import pkgutil
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from distributed import Scheduler
from distributed.core import Status
from distributed.protocol import Serialized, deserialize
from distributed.protocol.pickle import dumps
from distributed.scheduler import WorkerState

from dxgb.errors import AttemptError, ClusterError
from dxgb.protocol import calls
from dxgb.protocol.workers import WorkerInfo
from dxgb.scheduler.nanny import Activity, worker_activity
from dxgb.worker.plugin import DxgbWorkerPlugin, install

_STALL_SECONDS = 5


class Workers:
    """The cluster's workers. Each gets dxgb's plugin with the first call to it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.installed: dict[str, str] = {}  # those that have the plugin, with the name of their processors
        self._scheduler = scheduler
        self._departures: dict[str, asyncio.Future[None]] = {}  # each is done when its worker has left
        self._first_heard: dict[str, float] = {}  # when a worker was seen alive before it imported dxgb
        self._suspects: dict[str, asyncio.Task[None]] = {}
        self._causes: dict[str, str] = {}  # why a worker was given up
        self._last_look = self._awake_since = 0.0

    async def call[**Arguments, Result](
        self,
        addresses: Iterable[str],
        method: calls.Method[DxgbWorkerPlugin, Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> dict[str, Result]:
        """Call the plugin on each of these workers."""
        replies = await self.forward(list(addresses), calls.pack(method, *args, **kwargs))
        return {address: calls.unpack(reply) for address, reply in replies.items()}

    async def forward(self, addresses: Collection[str], call: bytes) -> dict[str, bytes]:
        """Each worker's packed reply to a packed call. If one of them is lost, so is the attempt."""
        answers = await asyncio.gather(*(self._forward(address, call) for address in addresses))
        replies = dict(zip(addresses, answers, strict=True))
        if lost := {address: fate for address, fate in replies.items() if isinstance(fate, str)}:
            raise AttemptError("; ".join(f"worker {a} {fate}" for a, fate in list(lost.items())[:3]), lost)
        return {address: reply for address, reply in replies.items() if isinstance(reply, bytes)}

    def describe(self, leased: Collection[str]) -> list[WorkerInfo]:
        """`leased` are those that other runs hold."""
        now = time.time()
        if now - self._last_look > _STALL_SECONDS:
            self._awake_since = now  # if the scheduler itself stood still, that is not the workers' silence
        self._last_look = now
        return [self._describe(state, now, leased) for state in self._scheduler.workers.values()]

    def has_our_tasks(self, address: str) -> bool:
        state = self._scheduler.workers[address]
        return any(
            task.prefix.name.startswith("dxgb") for task in itertools.chain(state.processing, state.has_what)
        )

    def suspect(self, address: str, patience: float, import_patience: float) -> None:
        """Look into a silent worker in the background, and remove it from the cluster if it is frozen."""
        if address not in self._suspects:
            task = self._suspects[address] = asyncio.create_task(
                self._give_up(address, patience, import_patience)
            )
            task.add_done_callback(lambda _: self._suspects.pop(address))

    def note_alive(self, address: str) -> None:
        self._first_heard[address] = time.time()

    def note_departure(self, address: str) -> None:
        self.installed.pop(address, None)
        self._first_heard.pop(address, None)
        if (departure := self._departures.pop(address, None)) is not None:
            departure.set_result(None)

    def _describe(self, state: WorkerState, now: float, leased: Collection[str]) -> WorkerInfo:
        tasks = itertools.islice(state.processing - state.long_running, 8)
        return WorkerInfo(
            address=state.address,
            host=state.host,
            threads=state.nthreads,
            memory_limit=state.memory_limit or 0,
            processors=self.installed.get(state.address, ""),
            has_nanny=bool(state.nanny),
            retiring=state.status not in (Status.running, Status.paused, Status.init),
            paused=state.status is Status.paused,
            busy=any(not task.prefix.name.startswith("dxgb") for task in tasks),
            leased=state.address in leased,
            silence=now - max(state.last_seen, self._awake_since),
        )

    async def _forward(self, address: str, call: bytes) -> bytes | str:
        """The worker's reply or, as text, what became of it."""
        if address in self._scheduler.workers:
            departure = self._departures.setdefault(address, asyncio.get_running_loop().create_future())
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
        if address not in self.installed:
            await worker.echo()
            self.note_alive(address)
            try:
                await _run(worker, asyncio.to_thread, pkgutil.resolve_name, calls.ALL_IMPORTS)
                self.installed[address] = await _run(worker, install)
            except (ImportError, AttributeError) as error:
                raise ClusterError(
                    f"Worker {address} cannot load dxgb: {error}. Install the client's dxgb on every worker."
                ) from None
        reply: bytes = await worker.dxgb(call=call)
        return reply

    async def _give_up(self, address: str, patience: float, import_patience: float) -> None:
        """A silent worker is spared while it holds the GIL, or may be importing from a slow disk."""
        activity, state = await self._activity(address), self._scheduler.workers.get(address)
        starting = time.time() - self._first_heard.get(address, 0) < import_patience
        importing = address not in self.installed and (
            activity == "asleep" or (activity is None and starting)
        )
        limit = max(patience, import_patience) if importing else patience
        if activity != "computing" and state is not None and time.time() - state.last_seen > limit:
            self._causes[address] = f"was given up after {limit:g} s of silence: it is frozen or cut off"
            await self._scheduler.remove_worker(address, stimulus_id=f"dxgb-silent-{time.time()}")

    async def _activity(self, address: str) -> Activity | None:
        """As the worker's nanny sees it, if there is one that answers."""
        with suppress(Exception):
            nanny = self._scheduler.rpc(self._scheduler.workers[address].nanny)
            activity: Activity = await asyncio.wait_for(_run(nanny, worker_activity), 3)
            return activity
        return None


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
