"""One run's events, folded into what a report needs. Times are seconds since the run started."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

lazy import xgboost

from dxgb import events
from dxgb.events import Phase, RankShare, RankStatus
from dxgb.report.wording import redacted, redacted_option

_MOST_SAMPLES = 48
_MOST_FEATURES = 20
_IN_THE_LOOP = (Phase.BOOSTING, Phase.VALIDATION, Phase.CHECKPOINTS)
# What the client sees as one phase, the ranks can tell apart: each part's whole, and whose time counts.
_PARTS: dict[Phase, tuple[Phase, Callable[[list[float]], float]]] = {
    Phase.MARGINS: (Phase.BINNING, fmean),
    Phase.VALIDATION: (Phase.BOOSTING, min),  # the others' includes waiting for the slowest tree
    Phase.CHECKPOINTS: (Phase.BOOSTING, max),  # one rank takes them, and all wait
}


def computing_seconds(status: RankStatus) -> float:
    return max(0.0, sum(status.seconds.get(phase, 0.0) for phase in _IN_THE_LOOP) - status.waiting)


@dataclass
class Span:
    """A labelled stretch of a run's time. `end` is None while it lasts."""

    label: str
    start: float
    end: float | None = None

    def seconds(self, now: float) -> float:
        return (now if self.end is None else self.end) - self.start


@dataclass
class RankRecord:
    """One rank's share in one attempt, and samples of its status over time."""

    share: RankShare
    samples: list[tuple[float, RankStatus]] = field(default_factory=list)
    _interval: float = 0.0

    def add(self, time: float, status: RankStatus) -> None:
        """Keep the latest status, and a bounded number of evenly spaced earlier ones."""
        kept = self.samples
        if len(kept) > 1 and kept[-1][0] - kept[-2][0] < self._interval:
            kept = kept[:-1]
        if len(kept) >= _MOST_SAMPLES:
            kept = kept[::2]
            self._interval = (time - kept[0][0]) / len(kept)
        self.samples = [*kept, (time, status)]

    @property
    def status(self) -> RankStatus | None:
        return self.samples[-1][1] if self.samples else None

    @property
    def computing(self) -> float:
        return computing_seconds(self.status) if self.status else 0.0

    @property
    def waiting(self) -> float:
        return self.status.waiting if self.status else 0.0

    @property
    def peak_memory(self) -> int:
        return self.status.peak_memory if self.status else 0

    def seconds(self, phase: Phase) -> float:
        return self.status.seconds.get(phase, 0.0) if self.status else 0.0


@dataclass
class AttemptRecord:
    """One attempt: when and from which round it started, and its ranks by address."""

    number: int
    start: float
    first_round: int
    workers: int
    ranks: dict[str, RankRecord]

    @property
    def reporting_ranks(self) -> list[RankRecord]:
        return [rank for rank in self.ranks.values() if rank.status]


@dataclass(frozen=True)
class Failure:
    """When and why an attempt failed, and which workers it lost."""

    attempt: int
    time: float
    workers: tuple[str, ...]
    cause: str


@dataclass(frozen=True)
class ModelFigures:
    """What the report shows of a run's model.

    They are copied when the run ends, because the user may change the model and a block may hold many runs.
    """

    rounds: int
    best_iteration: int | None
    importance: dict[str, float]


class RunRecord:
    """All that a report knows of one run, built up from its events.

    Another thread may read it meanwhile, so its lists only grow or are replaced whole.
    """

    def __init__(self, start: events.RunStarted) -> None:
        self.started = start.time
        self.params: dict[str, Any] = redacted_option("", start.params)
        self.planned_rounds = start.rounds
        self.checkpoint = redacted(start.checkpoint) if start.checkpoint else None
        self.data: events.DataSurveyed | None = None
        self.phases: list[Span] = []
        self.waits: list[Span] = []
        self.attempts: list[AttemptRecord] = []
        self.failures: list[Failure] = []
        self.rounds: dict[int, events.RoundFinished] = {}
        self.setbacks: list[Span] = []  # each from the last progress before a failure to boosting again
        self.notices: list[str] = []
        self.last_progress = 0.0
        self.ended: float | None = None
        self.status = "running"
        self.error: str | None = None
        self.model: ModelFigures | None = None
        self.stages: list[dict[str, int]] = []

    def add(self, event: events.Event) -> None:
        time = event.time - self.started
        match event:
            case events.PhaseStarted():
                self._move_on(time)
                _close(self.phases, time)
                self.phases.append(Span(event.phase, time))
                if event.phase is Phase.BOOSTING:
                    _close(self.setbacks, time)
            case events.DataSurveyed():
                self.data = event
            case events.AttemptStarted():
                ranks = {share.address: RankRecord(share) for share in event.ranks}
                self.attempts.append(
                    AttemptRecord(event.attempt, time, event.first_round, event.workers, ranks)
                )
            case events.RankReported() if self.attempts and event.attempt == self.attempts[-1].number:
                self.attempts[-1].ranks[event.address].add(time, event.status)
            case events.RoundFinished():
                self._move_on(time)
                if event.seconds or event.round not in self.rounds:
                    self.rounds[event.round] = event
            case events.Waiting():
                self._add_wait(time, redacted(event.reason))
            case events.AttemptFailed():
                self.failures.append(Failure(event.attempt, time, event.workers, redacted(event.cause)))
                if not self.setbacks or self.setbacks[-1].end is not None:
                    self.setbacks.append(Span("", self.last_progress))
            case events.Notice():
                self.notices.append(redacted(event.text))
            case events.RunEnded():
                self._end(time, event)

    def phase_seconds(self, now: float) -> dict[Phase, float]:
        """The wall time by phase. The ranks' times split the phases that the client sees as one."""
        seconds: dict[Phase, float] = defaultdict(float)
        for span in self.phases:
            seconds[Phase(span.label)] += span.seconds(now)
        gangs = [ranks for attempt in self.attempts if (ranks := attempt.reporting_ranks)]
        for part, (whole, pick) in _PARTS.items():
            moved = min(seconds[whole], sum(pick([rank.seconds(part) for rank in ranks]) for ranks in gangs))
            seconds[whole] -= moved
            seconds[part] += moved
        return {phase: seconds[phase] for phase in Phase}

    def _move_on(self, time: float) -> None:
        self.last_progress = time
        _close(self.waits, time)

    def _add_wait(self, time: float, reason: str) -> None:
        if not self.waits or self.waits[-1].end is not None or self.waits[-1].label != reason:
            _close(self.waits, time)
            self.waits.append(Span(reason, time))

    def _end(self, time: float, event: events.RunEnded) -> None:
        self.ended = time
        if event.error is None:
            self.status = "finished"
        elif isinstance(event.error, Exception):
            self.status, self.error = "failed", redacted(f"{type(event.error).__name__}: {event.error}")
        else:
            self.status = "interrupted"
        self.stages = [dict(stage) for stage in event.stages]
        if event.model is not None:
            self.model = _model_figures(event.model)


def _close(spans: list[Span], time: float) -> None:
    if spans and spans[-1].end is None:
        spans[-1].end = time


def _model_figures(model: xgboost.Booster) -> ModelFigures:
    best = model.attr("best_iteration")
    return ModelFigures(model.num_boosted_rounds(), None if best is None else int(best), _importance(model))


def _importance(model: xgboost.Booster) -> dict[str, float]:
    """The leading features' shares of the total gain. Linear models and vector leaves have no gain."""
    try:
        scores: dict[str, Any] = model.get_score(importance_type="total_gain")
    except xgboost.core.XGBoostError:
        return {}
    total = sum(scores.values()) or 1.0
    return {
        name: scores[name] / total for name in sorted(scores, key=lambda name: -scores[name])[:_MOST_FEATURES]
    }
