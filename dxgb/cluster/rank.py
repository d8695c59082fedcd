"""One rank of one attempt, on its worker: prepare, wait for the others, boost, and say how it goes."""

import asyncio
import pickle
import threading
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import cloudpickle
import xgboost
from tblib import pickling_support

from dxgb.boosting import compat
from dxgb.boosting.job import Job, Segment
from dxgb.boosting.loop import Loop
from dxgb.boosting.meter import Meter
from dxgb.boosting.peers import PeerLostError, Peers
from dxgb.boosting.preparation import Holding, Layout, Start, prepare
from dxgb.boosting.verification import MarginSample
from dxgb.cluster import allocator
from dxgb.cluster.collective import Invitation, Membership
from dxgb.events import RankStatus

Holdings = tuple[Holding, Mapping[str, Holding]]  # training, and validation by name

_SEVER_SECONDS = 30


class Stage(IntEnum):
    QUEUED = 0
    PREPARING = 1
    READY = 2
    CONNECTED = 3
    ENDED = 4


@dataclass(frozen=True)
class Orders:
    """The same for every rank of an attempt."""

    run: str
    job: Job
    start: Start
    layout: Layout


@dataclass(frozen=True)
class Report:
    stage: Stage
    status: RankStatus
    segments: list[Segment]
    messages: list[str]  # that XGBoost would have printed
    error: bytes | None = None  # pickled; the cause of a failure, if it lies with this rank
    broken: str | None = None  # why the rank ended early, if the cause lies elsewhere
    replacement: bytes | None = None
    samples: Sequence[MarginSample] = ()


class _StoppedError(Exception):
    pass


class Rank:
    """`work` runs in a task's thread. The other methods run on the worker's event loop."""

    def __init__(self, orders: Orders, worker_lives: Callable[[], bool]) -> None:
        self.job = orders.job
        self._orders, self._worker_lives = orders, worker_lives
        self._meter = Meter(orders.start.first_round)
        self._membership = Membership()
        self._stage = Stage.QUEUED
        self._segments: deque[Segment] = deque()
        self._messages: deque[str] = deque(maxlen=1000)
        self._outcome: dict[str, Any] = {}
        self._invitation: Invitation | None = None
        self._released, self._stopped = threading.Event(), threading.Event()
        self._changed, self._loop = asyncio.Event(), asyncio.get_running_loop()

    @property
    def ended(self) -> bool:
        return self._stage is Stage.ENDED

    def release(self, invitation: Invitation | None) -> None:
        """Start boosting. A lone rank needs no collective."""
        self._invitation = invitation
        self._released.set()

    async def report(self, seen: Stage, patience: float) -> Report:
        """Answers as soon as the rank is past the stage last seen, or has new rounds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while self._stage <= seen and not self._segments:
                    await self._changed.wait()
                    self._changed.clear()
        stage = self._stage  # read first: a rank that has ended has sent everything
        segments = [self._segments.popleft() for _ in range(len(self._segments))]
        messages = [self._messages.popleft() for _ in range(len(self._messages))]
        report = Report(stage, self._meter.status(), segments, messages)
        if stage is Stage.ENDED:
            return replace(report, **self._outcome)
        if self._invitation and self._membership.is_cut_off(seconds := self._invitation.patience):
            return replace(report, broken=f"a link to another worker carried nothing for {seconds:g} s")
        return report

    async def stop(self) -> None:
        self._stopped.set()
        self._released.set()
        if self._stage is Stage.QUEUED:
            self._outcome, self._stage = {"broken": "it was stopped"}, Stage.ENDED
            self._changed.set()
        deadline = self._loop.time() + _SEVER_SECONDS
        while not self.ended and self._loop.time() < deadline:
            self._membership.sever()
            await asyncio.sleep(0.02)

    def work(self, hold: Callable[[], Holdings], threads: int) -> None:
        try:
            self._check()
            self._enter(Stage.PREPARING)
            # XGBoost takes no more threads than OpenMP's setting, which a nanny makes 1.
            config = {**self.job.config, "nthread": threads}
            config["verbosity"] = int(self.job.recipe.params.get("verbosity", config["verbosity"]))
            with compat.messages_to(self._messages.append), xgboost.config_context(**config):
                self._boost(hold(), threads)
        except BaseException as error:
            if isinstance(error, _StoppedError | PeerLostError) or compat.is_collective_error(error):
                self._outcome = {"broken": compat.plain_message(error) or "it was stopped"}
            else:
                self._outcome = {"error": _pickled(error)}
            traceback.clear_frames(error.__traceback__)
        finally:
            self._enter(Stage.ENDED)

    def _boost(self, holdings: Holdings, threads: int) -> None:
        job, start, (train, validation) = self._orders.job, self._orders.start, holdings
        ready = prepare(job, start, self._orders.layout, train, validation, threads, self._meter, self._check)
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
            loop = Loop(job, start, ready, peers, self._meter, self._hand_over, self._check)
            finish = stack.enter_context(closing(loop)).run()
        self._outcome = {"replacement": finish.replacement, "samples": finish.samples}
        if finish.margins is not None:
            for name, holding in validation.items():
                holding.margins[self._orders.run] = finish.validation_margins[name]
            train.margins[self._orders.run] = finish.margins

    def _check(self) -> None:
        if self._stopped.is_set() or not self._worker_lives():
            raise _StoppedError
        if self._stage is Stage.PREPARING:
            self._meter.sample_memory()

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
    try:
        pickling_support.install(error)
        packed: bytes = cloudpickle.dumps(error)
        pickle.loads(packed)
    except Exception:
        return pickle.dumps(RuntimeError("".join(traceback.format_exception(error))))
    return packed
