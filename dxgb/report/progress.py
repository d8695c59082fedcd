"""When to show progress, and the lines of scores."""

import logging

from dxgb import events
from dxgb.report.standing import Standing
from dxgb.report.wording import printable, redacted, say, score_texts
lazy from dxgb.report.displays import Display, open_display  # short runs never pay for importing rich

QUIET_SECONDS = 2  # a shorter run shows nothing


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
