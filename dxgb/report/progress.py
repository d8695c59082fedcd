"""Where a run stands, and when to say so."""

from collections import deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

from dxgb import events
from dxgb.events import Phase, Scores
from dxgb.report.wording import counted, duration, redacted, score_texts

QUIET_SECONDS = 2  # a shorter run shows nothing


@dataclass
class Standing:
    started: float = 0.0
    phase: Phase = Phase.LOADING
    planned_rounds: int = 0
    rounds: int = 0
    ranks: int = 0
    scores: Scores = field(default_factory=dict)
    held_up_by: str = ""
    recent_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=50))

    def update(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.started, self.planned_rounds = event.time, event.rounds
            case events.PhaseStarted():
                self.phase, self.held_up_by = event.phase, ""
            case events.AttemptStarted():
                self.ranks, self.rounds = len(event.ranks), event.first_round
            case events.RoundFinished():
                self.rounds, self.scores, self.held_up_by = event.round + 1, event.scores, ""
                if event.seconds:
                    self.recent_seconds.append(event.seconds)
            case events.Waiting():
                self.held_up_by = redacted(event.reason)

    def summary(self, now: float) -> str:
        parts = [str(self.phase)]
        if self.rounds:
            parts.append(f"round {self.rounds:,} of {self.planned_rounds:,}")
        parts.append(f"{duration(now - self.started)} so far")
        if self.held_up_by:
            parts.append("held up")
        elif self.recent_seconds and self.rounds < self.planned_rounds:
            left = (self.planned_rounds - self.rounds) * fmean(self.recent_seconds)
            parts.append(f"about {duration(left)} left")
        return ", ".join(parts)

    def last_words(self, end: events.RunEnded) -> str:
        outcome = "finished" if end.error is None else "stopped after"
        workers = f" on {counted(self.ranks, 'worker')}" if self.ranks else ""
        line = f"dxgb: {outcome} {counted(self.rounds, 'round')} in {duration(end.time - self.started)}"
        return "  ".join([line + workers, *score_texts(self.scores)])


class Display(Protocol):
    def show(self, standing: Standing, now: float) -> None: ...

    def close(self, last_words: str) -> None: ...


class Progress:
    """Follows a run's events, and shows where it stands whenever `draw` is called."""

    def __init__(self) -> None:
        self._standing = Standing()
        self._display: Display | None = None

    def __call__(self, event: events.Event) -> None:
        self._standing.update(event)
        if isinstance(event, events.RunEnded) and self._display:
            self._display.close(self._standing.last_words(event))

    def draw(self, now: float) -> None:
        if now - self._standing.started < QUIET_SECONDS:
            return
        if self._display is None:
            from dxgb.report.displays import open_display  # short runs never pay for importing rich

            self._display = open_display()
        self._display.show(self._standing, now)


class ScoreLines:
    """Prints the scores of every nth round and of the last one, as XGBoost does."""

    def __init__(self, period: int) -> None:
        self._period = period
        self._latest: events.RoundFinished | None = None

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RoundFinished):
            # A recovery does some rounds again.
            if self._latest is None or event.round > self._latest.round:
                self._latest = event
                if event.round % self._period == 0:
                    _print_scores(event)
        elif isinstance(event, events.RunEnded) and self._latest and self._latest.round % self._period:
            _print_scores(self._latest)


def _print_scores(event: events.RoundFinished) -> None:
    if event.scores:
        print("\t".join([f"[{event.round}]", *score_texts(event.scores)]), flush=True)
