"""One attempt: launch a rank on each leased worker, watch them all, and stop them all."""

import asyncio
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dask.task_spec import DataNode, List
from distributed import Future, KilledWorker

from dxgb import config
from dxgb.boosting.ledger import Ledger
from dxgb.cluster.meeting import invite
from dxgb.cluster.rank import Orders, Report, Stage
from dxgb.cluster.session import Session, waiting_for_paused
from dxgb.cluster.station import Share, Slot, deliver, run_rank
from dxgb.cluster.supply import Supply
from dxgb.data.graphs import Graph, mapping
from dxgb.errors import AttemptError, CarriedError, ClusterError, listing
from dxgb.events import Phase, RankReported

_TICK_SECONDS = 0.25
_REPORT_SECONDS = 1
_LATE_SECONDS = 2  # before a wait is worth a message
_LAST_WORDS_SECONDS = 2


class Gang:
    def __init__(self, session: Session, number: int, threads: Mapping[str, int], ledger: Ledger) -> None:
        """`threads` has an entry for each rank's worker, in rank order."""
        self._session, self._number, self._threads, self._ledger = session, number, threads, ledger
        self._name, self._addresses = f"{session.run}-{number}", list(threads)
        self._reports: dict[str, Report] = {}
        self._lost: list[BaseException] = []
        self._news = asyncio.Event()
        self._followers: list[asyncio.Task[None]] = []
        self._futures: list[Future[Any]] = []
        self._blocks: set[Future[Any]] = set()  # that those tasks read

    async def open(self, orders: Orders, slots: Sequence[Slot]) -> Mapping[str, Mapping[Slot, str]]:
        """Returns the keys of what each worker holds already."""
        return await self._session.tell(
            self._addresses, "open", self._session.client.id, self._name, orders, slots
        )

    def launch(
        self, address: str, train: Share, validation: Mapping[str, Share], needed: Sequence[Supply]
    ) -> None:
        cuts, pinned, client = Graph(), Graph(), self._session.client
        deliveries = [
            pinned.add(deliver, self._name, DataNode(None, supply.slot), mapping(blocks))
            for supply in needed
            for blocks in supply.deliveries(address, cuts)
        ]
        self._blocks.update(*(supply.survey.blocks for supply in needed))
        if cuts.tasks:  # these must run where their blocks are
            self._futures += client.get(cuts.tasks, list(cuts.tasks), sync=False, priority=10)
        shares = DataNode(None, train), DataNode(None, validation)
        rank = pinned.add(run_rank, self._name, self._threads[address], *shares, List(*deliveries))
        self._futures += client.get(pinned.tasks, [rank.key], workers=[address], sync=False, priority=10)
        self._followers.append(asyncio.create_task(self._follow(address)))

    async def run(self, should_regroup: Callable[[float], bool]) -> bool:
        """Returns whether the boosting has finished. `should_regroup` gets the seconds spent preparing."""
        session, began = self._session, time.monotonic()
        await self._reach(Stage.PREPARING, config.timeout("start"), self._explain_delay)
        session.log.enter(Phase.BINNING)
        await self._reach(Stage.READY)
        invitations = await invite(session, self._addresses) if len(self._addresses) > 1 else {}
        session.log.enter(Phase.BOOSTING)
        await session.tell(self._addresses, "release", self._name, invitations)
        await self._reach(Stage.CONNECTED, config.timeout("connect"))
        preparing = time.monotonic() - began
        while not await self._within(_LATE_SECONDS, Stage.ENDED):
            await session.ask("guard_tracker", session.run)
            if should_regroup(preparing):
                return False
        return True

    async def close(self) -> None:
        """Stop the ranks, and take the rounds that they had finished and their reasons for ending."""
        session = self._session
        try:
            if running := [address for address in self._addresses if self._stage(address) is not Stage.ENDED]:
                stopping = asyncio.create_task(session.try_to(session.tell(running, "stop", self._name)))
                await asyncio.wait([stopping, *self._followers], timeout=_LAST_WORDS_SECONDS)
                stopping.cancel()
        finally:
            for follower in self._followers:
                follower.cancel()
            for future in self._futures:
                future.release()
            self._blocks.clear()
            await session.try_to(session.ask("end_attempt", session.run))

    def first_cause(self) -> BaseException | None:
        """A lost worker, whose peers may then raise anything, else a rank's own exception."""
        if self._lost:
            return self._lost[0]
        for address, report in self._reports.items():
            if report.error is not None:
                error: BaseException = pickle.loads(report.error)
                error.add_note(f"Raised on worker {address}, rank {self._addresses.index(address)}.")
                return (
                    error
                    if isinstance(error, Exception) and not isinstance(error, StopIteration)
                    else CarriedError(error)
                )
        return None

    def _stage(self, address: str) -> Stage:
        return self._reports[address].stage if address in self._reports else Stage.QUEUED

    async def _follow(self, address: str) -> None:
        try:
            while (seen := self._stage(address)) is not Stage.ENDED:
                report = (await self._session.tell([address], "report", self._name, seen, _REPORT_SECONDS))[
                    address
                ]
                self._reports[address] = report
                self._ledger.take(report.segments, report.messages, report.replacement)
                self._ledger.samples += report.samples
                self._session.log.emit(RankReported(self._number, address, report.status))
                self._news.set()
        except Exception as error:
            self._lost.append(error)
            self._news.set()

    async def _reach(
        self,
        stage: Stage,
        limit: float | None = None,
        explain: Callable[[list[str]], str | None] | None = None,
    ) -> None:
        waited = 0.0
        while not await self._within(_LATE_SECONDS, stage):
            waited += _LATE_SECONDS
            late = [address for address in self._addresses if self._stage(address) < stage]
            if reason := explain and explain(late):
                self._session.held_up(reason)
            if limit is not None and waited >= limit:
                if explain is None:
                    raise AttemptError(
                        f"the ranks on {listing(late)} did not connect to each other within {limit:g} s; "
                        "a firewall may be in the way (see dxgb.worker-port)"
                    )
                raise ClusterError(
                    f"The ranks on {listing(late)} did not start within {limit:g} s. Free those workers of "
                    "their other tasks or data, or raise dxgb.timeouts.start."
                )

    async def _within(self, seconds: float, stage: Stage) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            await self._check()
            if all(self._stage(address) >= stage for address in self._addresses):
                return True
            if time.monotonic() >= deadline:
                return False
            self._news.clear()
            timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._news.set)
            await self._news.wait()
            timer.cancel()

    async def _check(self) -> None:
        if cause := self.first_cause():
            raise cause
        self._ledger.check()
        for address, report in self._reports.items():
            if report.broken:
                raise AttemptError(f"the rank on {address} lost its peers ({report.broken[:200]})")
        for future in self._futures:
            if future.status in ("error", "cancelled"):
                raise await self._why_failed(future)

    async def _why_failed(self, future: Future[Any]) -> BaseException:
        """Only what a lost worker has caused is worth another attempt."""
        error = await future.exception() if future.status == "error" else None
        if isinstance(error, ClusterError):
            return error
        if (
            error is None
            or isinstance(error, KilledWorker)
            or any(b.status != "finished" for b in self._blocks)
        ):
            return AttemptError("a rank's partitions were lost on their way to it")
        failure = ClusterError(
            f"A rank's partitions could not be brought to it: {error!r}. See the workers' logs."
        )
        failure.__cause__ = error
        return failure

    def _explain_delay(self, late: list[str]) -> str | None:
        workers = [self._session.workers[address] for address in late if address in self._session.workers]
        if paused := [worker.address for worker in workers if worker.paused]:
            return waiting_for_paused(paused)
        busy = [worker.address for worker in workers if worker.busy]
        return f"Waiting for {listing(busy)}, busy with other tasks." if busy else None
