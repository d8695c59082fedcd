"""What happens in a run, as the client sees it. Progress and reports are functions of these events.

Rounds count the rounds that this run adds, from 0. Times are the client's `time.time()`.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

lazy import xgboost

Scores = dict[str, dict[str, float]]  # by validation set, then by metric
History = dict[str, dict[str, list[float]]]  # likewise, with an entry for each round


def add_scores(history: History, scores: Scores) -> None:
    for name, metrics in scores.items():
        for metric, value in metrics.items():
            history.setdefault(name, {}).setdefault(metric, []).append(value)


class Phase(StrEnum):
    """A part of a run whose time is measured and reported separately."""

    CLEAN_UP = "clean-up"
    LOADING = "loading"
    WAITING = "waiting for workers"
    BROADCAST = "model broadcast"
    MOVING = "moving partitions"
    BINNING = "binning"
    MARGINS = "warm-start margins"
    BOOSTING = "boosting"
    VALIDATION = "validation"
    CHECKPOINTS = "checkpoints"
    RECOVERY = "recovery"
    FINISHING = "finishing"


@dataclass(frozen=True)
class RankShare:
    """The rows, threads and memory that one rank was given."""

    address: str
    rows: int
    nbytes: int  # of its training rows, as float32
    moved_bytes: int
    threads: int
    memory_limit: int  # 0 if there is none


@dataclass(frozen=True)
class RankStatus:
    """Where one rank stands. Its figures count from the start of the attempt."""

    phase: Phase
    rounds: int  # of the run, finished
    seconds: Mapping[Phase, float]  # wall time in BINNING, MARGINS, BOOSTING, VALIDATION and CHECKPOINTS
    waiting: float  # the part of the last three spent asleep in the collective; the rest is computing
    in_user_code: bool  # inside a callback, an objective or a metric right now
    peak_memory: int  # the largest resident size of its process seen so far


@dataclass(frozen=True)
class Event:
    """Something that happened in a run, with the time at which the client learnt of it."""

    time: float = field(default_factory=time.time, kw_only=True)


@dataclass(frozen=True)
class RunStarted(Event):
    """The run has started. This is always the first event.

    `params` and `checkpoint` have not been redacted, so they may hold credentials.
    """

    params: Mapping[str, Any]
    rounds: int
    checkpoint: str | None


@dataclass(frozen=True)
class PhaseStarted(Event):
    """The run has entered a phase, which lasts until the next one starts or the run ends.

    A phase may come several times.

    MARGINS and VALIDATION happen within BINNING and BOOSTING, as do the ranks' CHECKPOINTS:
    `RankStatus.seconds` tells them apart.
    """

    phase: Phase


@dataclass(frozen=True)
class DataSurveyed(Event):
    """The data has been loaded, and its size is known."""

    rows: int
    features: int
    partitions: int
    validation_rows: Mapping[str, int]
    old_rounds: int  # in the model that the run starts from


@dataclass(frozen=True)
class AttemptStarted(Event):
    """An attempt has started on these ranks.

    If an earlier attempt reported rounds from `first_round` on, they are done again.
    """

    attempt: int
    first_round: int
    ranks: tuple[RankShare, ...]
    workers: int  # in the cluster


@dataclass(frozen=True)
class RankReported(Event):
    """A rank has sent its status. Each does so about once a second, and when it ends."""

    attempt: int
    address: str
    status: RankStatus


@dataclass(frozen=True)
class RoundFinished(Event):
    """A round has finished, with these validation scores.

    These events arrive in batches, so time a round by `seconds` and not by `time`. `seconds` is 0 for a round
    that was read from a checkpoint.
    """

    round: int
    seconds: float
    scores: Scores


@dataclass(frozen=True)
class Waiting(Event):
    """The run is held up, until the next phase or round. `reason` is a sentence that names the workers."""

    reason: str


@dataclass(frozen=True)
class AttemptFailed(Event):
    """An attempt has been cut short, as by the loss of a worker."""

    attempt: int
    workers: tuple[str, ...]  # the lost ones
    cause: str


@dataclass(frozen=True)
class Notice(Event):
    """A decision that the user should know of, such as a move to external memory."""

    text: str


@dataclass(frozen=True)
class RunEnded(Event):
    """The run has ended. This is always the last event, even after an error or an interruption."""

    model: xgboost.Booster | None
    error: BaseException | None
    stages: Sequence[Mapping[str, int]] = ()  # the model's, as `attributes.stages` gives them


Listener = Callable[[Event], None]


class EventLog:
    """Hands one run's events to its listeners. They run on the client's event loop and must not block."""

    def __init__(self, listeners: Iterable[Listener] = ()) -> None:
        self._listeners = list(listeners)
        self.phase: Phase | None = None

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            listener(event)

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        self.emit(PhaseStarted(phase))
