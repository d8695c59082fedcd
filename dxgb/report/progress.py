"""Where a run stands, and when to say so."""

import logging
import sys
from dataclasses import dataclass, field
from typing import Protocol

from dxgb import events
from dxgb.errors import listing
from dxgb.events import Phase, Scores
from dxgb.report.wording import counted, duration, printable, redacted, score_texts
lazy from dxgb.report.displays import open_display  # short runs never pay for importing rich

QUIET_SECONDS = 2  # a shorter run shows nothing
_LONG_CALL_SECONDS = 3
_SAME_BATCH_SECONDS = 0.1


@dataclass
class Standing:
    started: float = 0.0
    phase: Phase = Phase.LOADING
    planned_rounds: int = 0
    rounds: int = 0
    ranks: int = 0
    scores: Scores = field(default_factory=dict)
    held_up_by: str = ""
    seconds_a_round: float = 0.0
    timed_from: events.RoundFinished | None = None
    in_user_code: dict[str, tuple[int, float]] = field(default_factory=dict)  # in which round, since when

    def update(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self.started, self.planned_rounds = event.time, event.rounds
            case events.PhaseStarted():
                self.phase, self.held_up_by = event.phase, ""
            case events.AttemptStarted():
                self.ranks, self.rounds, self.in_user_code = len(event.ranks), event.first_round, {}
            case events.RankReported():
                rounds, since = self.in_user_code.pop(event.address, (-1, 0.0))
                if event.status.in_user_code:
                    since = since if rounds == event.status.rounds else event.time
                    self.in_user_code[event.address] = event.status.rounds, since
            case events.RoundFinished():
                self.rounds, self.scores, self.held_up_by = event.round + 1, event.scores, ""
                if event.seconds:
                    self._time(event)
            case events.Waiting():
                self.held_up_by = redacted(event.reason)

    def _time(self, event: events.RoundFinished) -> None:
        """By the clock once there is enough of it, since a round's own `seconds` in `cv` are all folds'."""
        start = self.timed_from
        if start is None or event.time - start.time < _SAME_BATCH_SECONDS or event.round <= start.round:
            self.timed_from, self.seconds_a_round = event, event.seconds
        else:
            self.seconds_a_round = (event.time - start.time) / (event.round - start.round)

    def waiting_for(self, now: float) -> str:
        """The run's own reason, else the ranks that have been in the user's code for a while."""
        slow = [name for name, (_, since) in self.in_user_code.items() if now - since >= _LONG_CALL_SECONDS]
        if slow and not self.held_up_by:
            return f"Waiting for {listing(slow)}, inside your callback, objective or metric."
        return self.held_up_by

    def summary(self, now: float) -> str:
        parts = [str(self.phase)]
        if self.rounds:
            parts.append(f"round {self.rounds:,} of {self.planned_rounds:,}")
        parts.append(f"{duration(now - self.started)} so far")
        if self.waiting_for(now):
            parts.append("held up")
        elif self.seconds_a_round and self.rounds < self.planned_rounds:
            left = (self.planned_rounds - self.rounds) * self.seconds_a_round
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
        if isinstance(event, events.Notice) and not logging.getLogger("dxgb").isEnabledFor(logging.INFO):
            say(f"dxgb: {printable(redacted(event.text))}")  # otherwise the log has it
        if isinstance(event, events.RunEnded) and self._display:
            self._display.close(self._standing.last_words(event))

    def draw(self, now: float) -> None:
        if now - self._standing.started < QUIET_SECONDS:
            return
        if self._display is None:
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


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
