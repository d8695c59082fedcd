"""One run's line to the scheduler and, through it, to the workers."""

import asyncio
import pkgutil
import time
import uuid
import weakref
from collections.abc import Collection, Coroutine, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from distributed import Client, Future
from distributed.comm import CommClosedError

from dxgb import config
from dxgb.cluster import calls, coordinator, scratch
from dxgb.cluster.sizing import WorkerInfo
from dxgb.cluster.station import versions
from dxgb.errors import AttemptError, ClusterError, listing
from dxgb.events import EventLog, Notice, Phase, Waiting

_BEAT_SECONDS = 0.5
_LATE_SECONDS = 1.5
_QUIET_SECONDS = 8
_WIND_DOWN_SECONDS = 5

_installed: weakref.WeakSet[Client] = weakref.WeakSet()


class Session:
    def __init__(self, client: Client, log: EventLog) -> None:
        self.client, self.log = client, log
        self.run = uuid.uuid4().hex
        self.workers: dict[str, WorkerInfo] = {}
        self.temporary: list[str] = []  # the tokens of data sets that the workers drop with the run
        self.demand: list[Future[Any]] = []  # tasks that keep an adaptive cluster up for the run
        self._patience, self._deserted = config.timeout("silence"), config.timeout("workers")
        self._greeted: set[str] = set()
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
            raise _lost_scheduler(error) from None
        finally:
            for task in (working, *watches):
                task.cancel()
            await asyncio.gather(working, *watches, return_exceptions=True)
            work.close()
            for future in self.demand:
                future.release()
            await self.try_to(self.ask("forget", [self.run, *self.temporary]))

    async def ask(self, method: str, *arguments: Any) -> Any:
        """Call the coordinator."""
        if self._scheduler_is_frozen:  # winding down must not wait for it again
            raise ClusterError("The scheduler does not answer.")
        return await _ask(self.client, method, *arguments)

    async def tell(self, addresses: Iterable[str], method: str, *arguments: Any) -> dict[str, Any]:
        """Call the station of each worker. If one is lost, the attempt is."""
        replies = await self.ask("forward", list(addresses), calls.pack(method, *arguments))
        if lost := {address: fate for address, fate in replies.items() if isinstance(fate, str)}:
            raise AttemptError("; ".join(f"worker {a} {fate}" for a, fate in list(lost.items())[:3]), lost)
        return {address: calls.unpack(reply) for address, reply in replies.items()}

    async def try_to(self, call: Coroutine[Any, Any, Any], seconds: float = _WIND_DOWN_SECONDS) -> None:
        """For winding down, where a second failure must neither hide the first nor hang."""
        with suppress(ClusterError, TimeoutError):
            await asyncio.wait_for(call, seconds)

    async def refresh(self) -> dict[str, WorkerInfo]:
        workers = await self.ask("beat", self.run, self.client.id, self._patience, self._deserted)
        self.workers = {worker.address: worker for worker in workers if not worker.retiring}
        return self.workers

    async def greet(self, addresses: Collection[str], clean_up: bool = False) -> scratch.Freed:
        """Check the versions of workers not seen before."""
        freed, ours = scratch.Freed(), versions()
        if new := set(addresses) - self._greeted:
            replies = await self.tell(new, "greet", self.client.id, self.run, clean_up)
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

    async def clean_up(self) -> None:
        wanted = bool(config.setting("clean-up"))
        freed = await asyncio.to_thread(scratch.sweep, scratch.default_places() if wanted else [])
        with suppress(AttemptError):
            freed += await self.greet(self.workers, wanted)
        if freed:
            self.log.emit(Notice(str(freed)))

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
            answer, waited = asyncio.ensure_future(_call_scheduler(self.client, "echo")), 0.0
            try:
                while not (await asyncio.wait([answer], timeout=_BEAT_SECONDS))[0]:
                    if (waited := waited + _BEAT_SECONDS) >= self._scheduler_patience:
                        self._scheduler_is_frozen = True
                        raise _lost_scheduler(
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


def forget_later(client: Client, token: str) -> None:
    """Have the workers drop a data set. Safe from any thread, and from a finaliser."""

    async def forget() -> None:
        with suppress(ClusterError):
            await _ask(client, "forget", [token])

    if client.status == "running" and client.loop is not None:
        client.loop.add_callback(forget)


async def _ask(client: Client, method: str, *arguments: Any) -> Any:
    if client not in _installed:
        await _install(client)
    reply = await _call_scheduler(client, calls.HANDLER, call=calls.pack(method, *arguments))
    if reply is None:  # another scheduler has started at that address, and lacks the handler
        await _install(client)
        return await _ask(client, method, *arguments)
    return calls.unpack(reply)


async def _call_scheduler(client: Client, handler: str, **arguments: Any) -> Any:
    try:
        if client.scheduler is None:
            raise ConnectionError("the client has closed")
        return await getattr(client.scheduler, handler)(**arguments)
    except (OSError, RuntimeError) as error:
        raise _lost_scheduler(error) from None


def _lost_scheduler(reason: object) -> ClusterError:
    return ClusterError(
        f"The connection to the scheduler failed: {reason}. Start the cluster again and repeat the call; "
        "with checkpoint= it carries on where it was."
    )


async def _install(client: Client) -> None:
    try:
        await client.run_on_scheduler(asyncio.to_thread, pkgutil.resolve_name, coordinator.ALL_IMPORTS)
        await client.run_on_scheduler(coordinator.install)
    except OSError as error:
        raise _lost_scheduler(error) from None
    except (ImportError, AttributeError) as error:
        raise ClusterError(
            f"The scheduler cannot load dxgb: {error}. Install the client's dxgb there too."
        ) from None
    _installed.add(client)
