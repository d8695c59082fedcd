"""A run's few lines under the `dxgb` logger. Warnings are for what holds a run up."""

import logging

from dask.utils import format_bytes

from dxgb import events
from dxgb.report.wording import counted, duration, redacted

logger = logging.getLogger("dxgb")


class RunLog:
    """A listener that writes a run's main events to the `dxgb` logger."""

    def __init__(self) -> None:
        self._started = 0.0
        self._rounds = 0
        self._reasons: set[str] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted():
                self._started = event.time
            case events.DataSurveyed():
                rows, features = counted(event.rows, "row"), counted(event.features, "feature")
                logger.info("%s and %s in %s", rows, features, counted(event.partitions, "partition"))
            case events.AttemptStarted():
                logger.info(_attempt(event))
            case events.RoundFinished():
                self._rounds = event.round + 1
            case events.Waiting() if event.reason not in self._reasons:
                self._reasons.add(event.reason)
                logger.warning(redacted(event.reason))
            case events.AttemptFailed():
                self._reasons.clear()
                logger.warning("Training was cut short: %s", redacted(event.cause))
            case events.Notice():
                logger.info(redacted(event.text))
            case events.RunEnded():
                outcome = "finished" if event.error is None else f"{type(event.error).__name__} after"
                seconds = duration(event.time - self._started)
                logger.info("%s %s in %s", outcome, counted(self._rounds, "round"), seconds)


def _attempt(event: events.AttemptStarted) -> str:
    moved = sum(rank.moved_bytes for rank in event.ranks)
    return (
        f"training on {len(event.ranks)} of {counted(event.workers, 'worker')}"
        + (f" from round {event.first_round}" if event.first_round else "")
        + (f", moving {format_bytes(moved)}" if moved else "")
    )
