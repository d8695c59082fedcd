"""One rank of one attempt: it prepares its matrix, waits for the others, boosts, and reports how it goes."""

import asyncio
import pickle
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress

import xgboost
from distributed.core import error_message

from dxgb.collective.membership import Invitation, Membership
from dxgb.data.block import Block, RowRange
from dxgb.errors import ClusterError
from dxgb.model import messages
from dxgb.protocol.attempt import AttemptSpec, RankReport, RankResult, ShardId, ShardSpec, Stage
from dxgb.protocol.rounds import Segment
from dxgb.worker import allocator
from dxgb.worker.loop import BoostingLoop
from dxgb.worker.meter import Meter
from dxgb.worker.peers import PeerLostError, Peers
from dxgb.worker.preparation import prepare
from dxgb.worker.shards import CachedShard, ShardCache

_REPORT_SECONDS = 1


class _StoppedError(Exception):
    """The rank was told to stop, or its worker is closing."""


class Rank:
    """One worker's part in an attempt. `run` has a task's thread; the other methods run on the event loop."""

    def __init__(
        self, spec: AttemptSpec, old_model: bytes | None, shards: ShardCache, worker_lives: Callable[[], bool]
    ) -> None:
        self.spec = spec
        self.blocks: dict[ShardId, dict[RowRange, Block]] = {}  # as they are delivered
        self._old_model, self._shards, self._worker_lives = old_model, shards, worker_lives
        self._meter = Meter(spec.first_round)
        self._membership = Membership()
        self._invitation: Invitation | None = None
        self._stage, self._result = Stage.QUEUED, RankResult(broken="it was stopped")
        self._segments: deque[Segment] = deque()
        self._messages: deque[str] = deque(maxlen=1000)
        self._released, self._stopped = threading.Event(), threading.Event()
        self._changed, self._loop = asyncio.Event(), asyncio.get_running_loop()

    @property
    def ended(self) -> bool:
        return self._stage is Stage.ENDED

    def run(self, train: ShardSpec, validation: Mapping[str, ShardSpec], threads: int) -> None:
        """Do the rank's work. It raises nothing: the last report says how it ended."""
        plan = self.spec.plan
        # XGBoost takes no more threads than OpenMP's setting, which a nanny makes 1.
        config = {**plan.config, "nthread": threads}
        try:
            self._check()
            self._enter(Stage.PREPARING)
            config["verbosity"] = int(plan.params.get("verbosity", config["verbosity"]))
            with messages.messages_to(self._messages.append), xgboost.config_context(**config):
                shards = self._shard(train), {name: self._shard(spec) for name, spec in validation.items()}
                self._result = self._boost(*shards, threads)
        except BaseException as error:
            if isinstance(error, _StoppedError | PeerLostError) or messages.is_collective_error(error):
                self._result = RankResult(broken=messages.plain_message(error) or "it was stopped")
            elif messages.is_nccl_unusable(error):
                failure = ClusterError(
                    f"XGBoost cannot use NCCL on a worker: {messages.plain_message(error)[:300]} Give each "
                    "worker its own GPU and the NCCL that the xgboost package requires, or pass n_workers=1."
                )
                self._result = RankResult(error=_pickled(failure))
            else:
                self._result = RankResult(error=_pickled(error))
            traceback.clear_frames(error.__traceback__)
        finally:
            self.blocks.clear()
            self._enter(Stage.ENDED)

    def start_boosting(self, invitation: Invitation | None) -> None:
        """A lone rank needs no collective, and gets no invitation."""
        self._invitation = invitation
        self._released.set()

    async def report(self, seen: Stage) -> RankReport:
        """Answers as soon as the rank is past the stage last seen or has new rounds, and else in a second."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_REPORT_SECONDS):
                while self._stage <= seen and not self._segments:
                    await self._changed.wait()
                    self._changed.clear()
        stage = self._stage  # read first: a rank that has ended has sent everything
        result = self._result if stage is Stage.ENDED else RankResult(broken=self._cut_link())
        segments = [self._segments.popleft() for _ in range(len(self._segments))]
        printed = [self._messages.popleft() for _ in range(len(self._messages))]
        return RankReport(stage, self._meter.status(), segments, printed, result)

    async def stop(self) -> None:
        self._stopped.set()
        self._released.set()
        if self._stage is Stage.QUEUED:
            self.blocks.clear()
            self._enter(Stage.ENDED)
        await self._membership.sever_until(lambda: self.ended)

    def _shard(self, spec: ShardSpec) -> CachedShard:
        return self._shards.get(spec, self.blocks.get(spec.id, {}), self.spec.plan)

    def _boost(self, train: CachedShard, validation: Mapping[str, CachedShard], threads: int) -> RankResult:
        inputs = prepare(self.spec, self._old_model, train, validation, threads, self._meter, self._check)
        allocator.give_back()  # what building has left, before boosting adds to it
        self._enter(Stage.READY)
        while not self._released.wait(1):
            self._check()
        self._check()
        with ExitStack() as stack:
            if self._invitation is not None:
                stack.enter_context(self._membership.joined(self._invitation))
            self._enter(Stage.CONNECTED)
            peers = stack.enter_context(closing(Peers(self._meter)))
            loop = BoostingLoop(self.spec, inputs, peers, self._meter, self._hand_over, self._check)
            result = stack.enter_context(closing(loop)).run()
            if (margins := loop.margins_to_keep()) is not None:
                for cached in {train, *validation.values()}:
                    cached.margins[self.spec.run] = margins[cached.shard]
        return result

    def _check(self) -> None:
        """Called often by the work, which it ends by raising."""
        if self._stopped.is_set() or not self._worker_lives():
            raise _StoppedError
        if self._stage is Stage.PREPARING:
            self._meter.sample_memory()

    def _cut_link(self) -> str | None:
        if self._invitation and self._membership.is_cut_off(seconds := self._invitation.patience):
            return f"a link to another worker carried nothing for {seconds:g} s"
        return None

    def _enter(self, stage: Stage) -> None:
        self._stage = stage
        self._wake_report()

    def _hand_over(self, segment: Segment) -> None:
        self._segments.append(segment)
        self._wake_report()

    def _wake_report(self) -> None:
        with suppress(RuntimeError):  # the worker's loop has closed
            self._loop.call_soon_threadsafe(self._changed.set)


def _pickled(error: BaseException) -> bytes:
    """With its traceback. One that does not survive pickling goes as a RuntimeError with its text."""
    with suppress(Exception):  # even the error's `__str__` may raise
        packed: bytes = error_message(error)["exception"].data
        if type(pickle.loads(packed)) is type(error):
            return packed
    return pickle.dumps(RuntimeError("".join(traceback.format_exception(error))))
