"""One attempt at a run's remaining rounds: a rank on each leased worker, watched until all have ended."""

import asyncio
import pickle
import time
from collections.abc import Mapping
from typing import Any, Self

from dask.task_spec import DataNode, List
from distributed import Future, KilledWorker

from dxgb import config
from dxgb.collective.membership import Invitation
from dxgb.data.graphs import Graph, mapping
from dxgb.driver import scatter
from dxgb.driver.assignment import Assignment
from dxgb.driver.checkpoint import Checkpoint
from dxgb.driver.loading import LoadedData, RunData
from dxgb.driver.recovery import worth_regrouping
from dxgb.driver.rounds import FinishedRounds
from dxgb.driver.session import Session, waiting_for_paused
from dxgb.driver.sizing import RankWorkers
from dxgb.errors import AttemptError, CarriedError, ClusterError, listing
from dxgb.events import AttemptStarted, Notice, Phase, RankReported, RankShare
from dxgb.protocol.attempt import AttemptSpec, RankReport, ShardId, Stage
from dxgb.scheduler.plugin import DxgbSchedulerPlugin
from dxgb.worker.plugin import DxgbWorkerPlugin, deliver, run_rank

_TICK_SECONDS = 0.25
_LATE_SECONDS = 2  # before a wait is worth a message
_LAST_WORDS_SECONDS = 2


class Attempt:
    """The client's side of one attempt. Leaving its `async with` block stops the ranks and ends the lease."""

    def __init__(
        self,
        session: Session,
        spec: AttemptSpec,
        assignment: Assignment,
        rounds: FinishedRounds,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._session, self._spec, self._assignment = session, spec, assignment
        self._rounds, self._checkpoint = rounds, checkpoint
        self._addresses = [rank.worker.address for rank in assignment.ranks]
        self._began = time.monotonic()
        self._reports: dict[str, RankReport] = {}
        self._lost: list[BaseException] = []
        self._news = asyncio.Event()
        self._followers: list[asyncio.Task[None]] = []
        self._tasks: list[Future[Any]] = []
        self._blocks: set[Future[Any]] = set()  # that those tasks read

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, symptom: BaseException | None, __: object) -> None:
        """Take the rounds that the ranks had finished, and raise the first cause of a failure."""
        session = self._session
        try:
            if running := self._before(Stage.ENDED):
                call = session.call_workers(running, DxgbWorkerPlugin.stop, self._spec.name)
                stopping = asyncio.create_task(session.try_to(call))
                await asyncio.wait([stopping, *self._followers], timeout=_LAST_WORDS_SECONDS)
                stopping.cancel()
        finally:
            for follower in self._followers:
                follower.cancel()
            for task in self._tasks:
                task.release()
            await session.try_to(session.call_scheduler(DxgbSchedulerPlugin.end_attempt, session.run))
        if isinstance(symptom, Exception) and (cause := self._first_cause()):
            raise cause from cause.__cause__

    async def broadcast_old_model(self) -> None:
        """Send it to the workers that lack it, outside the task graph."""
        await self._session.greet(self._addresses)
        if self._rounds.old is not None:
            await self._session.send_model(self._addresses, self._rounds.old.raw)

    async def scatter(self, data: RunData) -> None:
        """Bring each rank its rows, and return when all have built their matrices."""
        session = self._session
        session.log.enter(Phase.MOVING)
        ids = [each.id for each in data.distinct]
        cached = await session.call_workers(
            self._addresses, DxgbWorkerPlugin.expect_rank, session.client.id, self._spec, ids
        )
        shares = tuple(
            self._launch(rank, data, cached[rank.worker.address]) for rank in self._assignment.ranks
        )
        session.log.emit(
            AttemptStarted(self._spec.number, self._spec.first_round, shares, len(session.workers))
        )
        if not await self._reach(Stage.PREPARING, limit := config.timeout("start")):
            raise ClusterError(
                f"The ranks on {listing(self._before(Stage.PREPARING))} did not start within {limit:g} s. "
                "Free those workers of their other tasks or data, or raise dxgb.timeouts.start."
            )
        session.log.enter(Phase.BINNING)
        await self._reach(Stage.READY, float("inf"))

    async def start_tracker(self) -> Mapping[str, Invitation]:
        """Each worker's invitation to the collective. A lone rank needs none."""
        if len(self._addresses) == 1:
            return {}
        return await self._session.start_tracker(self._addresses, self._spec.plan.on_gpu)

    async def boost(self, invitations: Mapping[str, Invitation]) -> None:
        """Return when the rounds are complete, or earlier if an attempt on more workers would end sooner."""
        session = self._session
        session.log.enter(Phase.BOOSTING)
        await session.call_workers(
            self._addresses, DxgbWorkerPlugin.start_boosting, self._spec.name, invitations
        )
        if not await self._reach(Stage.CONNECTED, limit := config.timeout("connect")):
            raise AttemptError(
                f"the ranks on {listing(self._before(Stage.CONNECTED))} did not connect to each other within "
                f"{limit:g} s; a firewall may be in the way (see dxgb.worker-port)"
            )
        preparing = time.monotonic() - self._began
        while not await self._reach(Stage.ENDED, _LATE_SECONDS):
            await session.call_scheduler(DxgbSchedulerPlugin.guard_tracker, session.run)
            count, speed_up = self._assignment.with_free_workers(session.workers.values())
            if worth_regrouping(self._rounds.seconds_left(), speed_up, preparing):
                text = (
                    f"More workers are free: going on with {count} ranks in place of {len(self._addresses)}."
                )
                session.log.emit(Notice(text))
                return
        self._rounds.mark_complete()

    def _launch(self, rank: RankWorkers, data: RunData, cached: Mapping[ShardId, str]) -> RankShare:
        """Submit one rank's task, and those that deliver the shards which its worker has not cached."""
        address, name, client = rank.worker.address, self._spec.name, self._session.client
        ranges = {each: self._assignment.placements[each.id][address] for each in data.distinct}
        specs = {each: scatter.shard_spec(each, ranges[each], self._encoding(each, data)) for each in ranges}
        needed = [each for each in specs if cached.get(each.id) != specs[each].key]
        cuts, pinned = Graph(), Graph()
        deliveries = [
            pinned.add(deliver, name, DataNode(None, each.id), mapping(blocks))
            for each in needed
            for blocks in scatter.deliveries(each, ranges[each], address, cuts)
        ]
        self._blocks.update(*(each.survey.blocks for each in needed))
        if cuts.tasks:  # these must run where their blocks are
            self._tasks += client.get(cuts.tasks, list(cuts.tasks), sync=False, priority=10)
        train, validation = specs[data.train], {n: specs[each] for n, each in data.validation.items()}
        threads = self._spec.plan.threads or rank.threads
        task = pinned.add(
            run_rank, name, threads, DataNode(None, train), DataNode(None, validation), List(*deliveries)
        )
        self._tasks += client.get(pinned.tasks, [task.key], workers=[address], sync=False, priority=10)
        self._followers.append(asyncio.create_task(self._follow(address)))
        return RankShare(
            address=address,
            rows=sum(map(len, ranges[data.train])),
            nbytes=scatter.nbytes(data.train, ranges[data.train]),
            moved_bytes=sum(scatter.nbytes(each, ranges[each], absent_from=address) for each in needed),
            threads=threads,
            memory_limit=rank.worker.memory_limit,
        )

    def _encoding(self, each: LoadedData, data: RunData) -> str:
        """All that a cached shard of this data set depends on, beside its rows."""
        spec, plan = self._spec, self._spec.plan
        if each is not data.train:
            return plan.encoding
        # XGBoost bins a native plan's matrix with its peers, so in each attempt all ranks must do that anew.
        return repr((plan.encoding, spec.storage, spec.reorder, plan.max_bin, plan.native and spec.name))

    async def _follow(self, address: str) -> None:
        """Take one rank's reports until it has ended or its worker is lost."""
        try:
            while (seen := self._stage(address)) is not Stage.ENDED:
                replies = await self._session.call_workers(
                    [address], DxgbWorkerPlugin.report, self._spec.name, seen
                )
                report = self._reports[address] = replies[address]
                self._rounds.take(report)
                self._session.log.emit(RankReported(self._spec.number, address, report.status))
                self._news.set()
        except Exception as error:
            self._lost.append(error)
            self._news.set()

    async def _reach(self, stage: Stage, seconds: float) -> bool:
        """Returns whether all ranks come to `stage` in time, and raises if the attempt fails meanwhile."""
        began = time.monotonic()
        while True:
            await self._check()
            late, waited = self._before(stage), time.monotonic() - began
            if not late or waited >= seconds:
                return not late
            if stage is Stage.PREPARING and waited >= _LATE_SECONDS:
                self._explain_delay(late)
            self._news.clear()
            timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._news.set)
            await self._news.wait()
            timer.cancel()

    async def _check(self) -> None:
        if cause := self._first_cause():
            raise cause
        if self._checkpoint is not None:
            self._checkpoint.save_if_due()
        for address, report in self._reports.items():
            if report.result.broken:
                raise AttemptError(f"the rank on {address} lost its peers ({report.result.broken[:200]})")
        for task in self._tasks:
            if task.status in ("error", "cancelled"):
                raise await self._why_failed(task)

    def _first_cause(self) -> BaseException | None:
        """A lost worker, whose peers may then raise anything, else a rank's own exception."""
        if self._lost:
            return self._lost[0]
        for address, report in self._reports.items():
            if report.result.error is not None:
                error: BaseException = pickle.loads(report.result.error)
                error.add_note(f"Raised on worker {address}, rank {self._addresses.index(address)}.")
                is_ordinary = isinstance(error, Exception) and not isinstance(error, StopIteration)
                return error if is_ordinary else CarriedError(error)
        return None

    async def _why_failed(self, task: Future[Any]) -> BaseException:
        """Only what a lost worker has caused is worth another attempt."""
        error = await task.exception() if task.status == "error" else None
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

    def _explain_delay(self, late: list[str]) -> None:
        workers = [self._session.workers[address] for address in late if address in self._session.workers]
        if paused := [worker.address for worker in workers if worker.paused]:
            self._session.held_up(waiting_for_paused(paused))
        elif busy := [worker.address for worker in workers if worker.busy]:
            self._session.held_up(f"Waiting for {listing(busy)}, busy with other tasks.")

    def _stage(self, address: str) -> Stage:
        return self._reports[address].stage if address in self._reports else Stage.QUEUED

    def _before(self, stage: Stage) -> list[str]:
        """The workers whose ranks have not come that far."""
        return [address for address in self._addresses if self._stage(address) < stage]
