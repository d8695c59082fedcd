"""One run's line to the scheduler and, through it, to the workers."""

import asyncio
import time
import uuid
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future
from distributed.comm import CommClosedError

from dxgb import config, scratch
from dxgb.collective.membership import Invitation
from dxgb.driver.scheduler_link import call_plugin, lost_scheduler, ping
from dxgb.driver.sizing import RankWorkers
from dxgb.errors import AttemptError, ClusterError, InputError, listing
from dxgb.events import EventLog, Phase, Waiting
from dxgb.protocol import calls
from dxgb.protocol.workers import WorkerInfo, required_versions
from dxgb.scheduler.plugin import DxgbSchedulerPlugin
from dxgb.scheduler.trackers import Network, PortInUseError
from dxgb.worker.plugin import DxgbWorkerPlugin

_BEAT_SECONDS = 0.5
_LATE_SECONDS = 1.5
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 8
_A_WEEK = 7 * 24 * 3600
_DEMAND = 10  # an adaptive cluster adds a thread for about this many tasks of unknown length
_WIND_DOWN_SECONDS = 5


class Session:
    """One run's connection to the cluster. It calls the plugins, and keeps a list of the workers."""

    def __init__(self, client: Client, log: EventLog, temporary: Collection[str] = ()) -> None:
        """`temporary` are the tokens of data sets that the workers drop with the run."""
        self.client, self.log = client, log
        self.run = uuid.uuid4().hex
        self.workers: dict[str, WorkerInfo] = {}
        self._temporary = temporary
        self._demand: list[Future[Any]] = []  # tasks that keep an adaptive cluster up for the run
        self._patience, self._deserted = config.timeout("silence"), config.timeout("workers")
        self._greeted: set[str] = set()
        self._have_model: set[str] = set()
        self._reason = ""
        self._scheduler_patience, self._scheduler_is_frozen = config.timeout("scheduler"), False

    async def supervise[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        """Do `work` while the lease is renewed and silent workers are given up. Then leave nothing behind."""
        working = asyncio.ensure_future(self._after_first_beat(work))
        watches = [asyncio.ensure_future(watch) for watch in (self._watch_scheduler(), self._keep_beating())]
        try:
            done, _ = await asyncio.wait([working, *watches], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                done.pop().result()
            return working.result()
        except (CommClosedError, CancelledError) as error:  # from one of Dask's own calls
            raise lost_scheduler(error) from None
        finally:
            for task in (working, *watches):
                task.cancel()
            await asyncio.gather(working, *watches, return_exceptions=True)
            work.close()
            for future in self._demand:
                future.release()
            await self.try_to(self.call_scheduler(DxgbSchedulerPlugin.forget, [self.run, *self._temporary]))

    async def call_scheduler[**Arguments, Result](
        self,
        method: calls.Method[DxgbSchedulerPlugin, Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        if self._scheduler_is_frozen:  # winding down must not wait for it again
            raise ClusterError("The scheduler does not answer.")
        result: Result = await call_plugin(self.client, calls.pack(method, *args, **kwargs))
        return result

    async def call_workers[**Arguments, Result](
        self,
        addresses: Iterable[str],
        method: calls.Method[DxgbWorkerPlugin, Arguments, Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> dict[str, Result]:
        """Each worker's result. It raises `AttemptError` if one of them is lost."""
        call = calls.pack(method, *args, **kwargs)
        replies = await self.call_scheduler(DxgbSchedulerPlugin.forward, list(addresses), call)
        return {address: calls.unpack(reply) for address, reply in replies.items()}

    async def try_to(self, call: Coroutine[Any, Any, Any], seconds: float = _WIND_DOWN_SECONDS) -> None:
        """Await a call that winds something down. Its failure must neither hide an earlier one nor hang."""
        with suppress(ClusterError, TimeoutError):
            await asyncio.wait_for(call, seconds)

    async def refresh(self) -> dict[str, WorkerInfo]:
        workers = await self.call_scheduler(
            DxgbSchedulerPlugin.heartbeat, self.run, self.client.id, self._patience, self._deserted
        )
        self.workers = {worker.address: worker for worker in workers if not worker.retiring}
        return self.workers

    async def greet(self, addresses: Collection[str], clean_up: bool = False) -> scratch.Freed:
        """Begin the run on those of these workers that are new to it, and check their versions."""
        freed, ours = scratch.Freed(), required_versions()
        if new := set(addresses) - self._greeted:
            replies = await self.call_workers(
                new, DxgbWorkerPlugin.begin_run, self.client.id, self.run, clean_up
            )
            for address, (theirs, swept) in replies.items():
                freed += swept
                if odd := [
                    f"{name} {theirs[name]} (here {ours[name]})"
                    for name in ours
                    if theirs[name] != ours[name]
                ]:
                    raise ClusterError(f"Worker {address} has {', '.join(odd)}. Install the same on all.")
            self._greeted |= new
        return freed

    async def send_model(self, addresses: Collection[str], model: bytes) -> None:
        """Send the run's old model to those of these workers that lack it."""
        if lacking := set(addresses) - self._have_model:
            self.log.enter(Phase.BROADCAST)
            await self.call_workers(lacking, DxgbWorkerPlugin.receive_model, self.run, model)
            self._have_model |= lacking

    async def await_workers(self, count: int, seconds: float) -> bool:
        """Returns whether `count` workers are there in time."""
        if len(self.workers) >= count:
            return True
        # An adaptive cluster grows, and stays, only for tasks, so show it some that no worker will ever take.
        name = f"dxgb-demand-{self.run}"
        self._demand += self.client.map(int, range(_DEMAND * count), key=name, resources={name: 1})
        began = time.monotonic()
        while len(await self.refresh()) < count and time.monotonic() - began < seconds:
            if time.monotonic() - began > _LATE_SECONDS:
                self.held_up(
                    f"Waiting for workers: the run wants {count} and the cluster has {len(self.workers)}."
                )
            await asyncio.sleep(_POLL_SECONDS)
        return len(self.workers) >= count

    async def require_workers(self, count: int) -> None:
        if len(self.workers) < count:
            self.log.enter(Phase.WAITING)
        if not await self.await_workers(count, self._deserted):
            raise ClusterError(
                f"The run needs {count} workers, and after {self._deserted:g} s the cluster has "
                f"{len(self.workers)}. Add workers, lower n_workers, or raise dxgb.timeouts.workers."
            )

    async def try_lease(self, addresses: Collection[str]) -> list[str]:
        """Lease all of these workers, or return those that another run holds or waits for."""
        return await self.call_scheduler(DxgbSchedulerPlugin.lease, self.run, addresses)

    async def lease(self, choose: Callable[[Sequence[WorkerInfo]], list[RankWorkers]]) -> list[RankWorkers]:
        """Wait until the workers that `choose` picks are free, and lease them until the attempt ends."""
        began, limit = time.monotonic(), config.timeout("start")
        while True:
            if not (await self.refresh() and (ranks := choose(list(self.workers.values())))):
                raise AttemptError("every worker left the cluster")
            wanted = [*rank.addresses for rank in ranks]
            if not (taken := await self.try_lease(wanted)):
                return ranks
            if self.log.phase is not Phase.WAITING:
                self.log.enter(Phase.WAITING)
            if time.monotonic() - began > _LATE_SECONDS:
                self.held_up(f"Waiting for {listing(taken)}, in use by another training.")
            if time.monotonic() - began > limit:
                raise ClusterError(
                    f"Another training has kept {listing(taken)} for {limit:g} s. Wait for it to end, or "
                    "raise dxgb.timeouts.start."
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def start_tracker(self, addresses: Sequence[str], on_gpu: bool = False) -> dict[str, Invitation]:
        """Each worker's invitation to a new collective. The scheduler stops the tracker with the attempt."""
        network, deadline = _network(on_gpu), time.monotonic() + config.timeout("start")
        while True:
            try:
                return await self.call_scheduler(
                    DxgbSchedulerPlugin.start_tracker, self.run, addresses, network
                )
            except PortInUseError as awaited:
                if time.monotonic() > deadline:
                    raise ClusterError(f"Gave up waiting for {awaited}. Configure other ports.") from None
                self.held_up(f"Waiting for {awaited}.")
            await asyncio.sleep(_BEAT_SECONDS / 2)

    def held_up(self, reason: str) -> None:
        if reason != self._reason:
            self._reason = reason
            self.log.emit(Waiting(reason))

    async def _after_first_beat[Result](self, work: Coroutine[Any, Any, Result]) -> Result:
        await self.refresh()
        return await work

    async def _watch_scheduler(self) -> None:
        """Counts turns of the event loop and not time, so that a client which stood still blames nobody."""
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            answer, waited = asyncio.ensure_future(ping(self.client)), 0.0
            try:
                while not (await asyncio.wait([answer], timeout=_BEAT_SECONDS))[0]:
                    if (waited := waited + _BEAT_SECONDS) >= self._scheduler_patience:
                        self._scheduler_is_frozen = True
                        raise lost_scheduler(
                            f"it has not answered for {waited:g} s (see dxgb.timeouts.scheduler)"
                        )
                    if waited >= _LATE_SECONDS:
                        self.held_up("Waiting for the scheduler, which does not answer.")
            finally:
                answer.cancel()
            answer.result()

    async def _keep_beating(self) -> None:
        last_seen = last_able = time.monotonic()
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            if await self.refresh():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > self._deserted:
                raise no_workers(self._deserted)
            loading = self.log.phase in (Phase.LOADING, Phase.RECOVERY)
            paused = [worker.address for worker in self.workers.values() if worker.paused and loading]
            if not paused or len(paused) < len(self.workers):
                last_able = time.monotonic()
            elif time.monotonic() - last_able > self._deserted:
                raise ClusterError(
                    f"Dask has paused every worker for lack of memory for {self._deserted:g} s, so the data "
                    "cannot load. Release persisted data, use smaller partitions, or add memory."
                )
            if paused:
                self.held_up(waiting_for_paused(paused))
            elif quiet := [
                worker.address for worker in self.workers.values() if worker.silence > _QUIET_SECONDS
            ]:
                self.held_up(f"Waiting for {listing(quiet)}, which the scheduler has not heard from.")


def no_workers(seconds: float) -> ClusterError:
    return ClusterError(
        f"The cluster has had no workers for {seconds:g} s. Start some, or raise dxgb.timeouts.workers."
    )


def waiting_for_paused(addresses: Iterable[str]) -> str:
    return f"Waiting for {listing(addresses)}, which Dask has paused for lack of memory."


def _network(on_gpu: bool) -> Network:
    setting = str(config.setting("worker-port") or 0)
    first, _, last = setting.partition(":")
    if not (first.isdecimal() and (last or first).isdecimal() and int(first) <= int(last or first)):
        raise InputError(f'dxgb.worker-port is "{setting}". Give a port, or a range such as "9100:9107".')
    return Network(
        tracker_host=str(host) if (host := config.setting("tracker.host")) else None,
        tracker_port=int(config.setting("tracker.port")),
        worker_ports=range(int(first), int(last or first) + 1) if int(first) else range(0),
        connect_seconds=config.timeout("connect"),
        # dxgb tells slow from dead and frees a rank by breaking its sockets. It cannot break NCCL's wait.
        exchange_seconds=config.timeout("gpu") if on_gpu else _A_WEEK,
        silence_seconds=config.timeout("silence"),
    )
