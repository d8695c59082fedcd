"""Where a run stands, as its events tell."""

from dataclasses import dataclass, field

from dxgb import events
from dxgb.errors import listing
from dxgb.events import Phase, Scores
from dxgb.report.wording import counted, duration, redacted, score_texts

_LONG_CALL_SECONDS = 3
_SAME_BATCH_SECONDS = 0.1


@dataclass
class Standing:
    """The state that a progress display shows."""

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
        """Update the estimate of a round's duration.

        It goes by the clock once enough time has passed, since in `cv` a round's `seconds` cover all folds.
        """
        start = self.timed_from
        if start is None or event.time - start.time < _SAME_BATCH_SECONDS or event.round <= start.round:
            self.timed_from, self.seconds_a_round = event, event.seconds
        else:
            self.seconds_a_round = (event.time - start.time) / (event.round - start.round)

    def waiting_for(self, now: float) -> str:
        """A sentence that says what the run is waiting for, or "" if nothing.

        It is the run's own reason, or else names the ranks that have been in the user's code for a while.
        """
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
