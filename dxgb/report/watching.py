"""Who hears of a run: its progress display, the log, and the open performance reports."""

import contextvars
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any

lazy from distributed import Client

from dxgb.errors import InputError
from dxgb.events import Event, EventLog, Listener, RunEnded, RunStarted
from dxgb.report.logs import RunLog
from dxgb.report.progress import Progress, ScoreLines
from dxgb.report.recording import open_reports

logger = logging.getLogger("dxgb")

_TICK_SECONDS = 0.25
_LAST_WORDS_SECONDS = 2


def event_log(verbose_eval: bool | int, client: Client | None) -> EventLog:
    """The event log for one run. Call it in the thread and context of whoever asked for the run."""
    period = _period(verbose_eval)
    reports = open_reports()
    listeners: list[Listener] = [RunLog()]
    tickers: list[Callable[[float], None]] = [report.write_if_stalled for report in reports]
    if period:
        listeners.append(ScoreLines(period))
    if verbose_eval:
        progress = Progress()
        listeners.append(progress)
        tickers.append(progress.draw)
    recorders = [partial(_safely, report.recorder(client)) for report in reports]
    return EventLog([*recorders, _Narrator(listeners, tickers)])


def _period(verbose_eval: object) -> int:
    """The number of rounds between printed scores, or 0 if none are printed."""
    if verbose_eval is None or isinstance(verbose_eval, bool):
        return 0
    if isinstance(verbose_eval, Integral) and int(verbose_eval) >= 0:
        return int(verbose_eval)
    raise InputError(f"verbose_eval is {verbose_eval!r}. Pass True, False, or a number of rounds.")


def _safely(observer: Callable[[Any], None], argument: object) -> None:
    try:
        observer(argument)
    except Exception:
        # A closed pipe or a fault in the drawing must not cost the user a model.
        logger.debug("could not show or record a run's progress", exc_info=True)


class _Narrator:
    """A listener that passes events on from a thread of its own.

    The listeners behind it write to a terminal, a pipe or a log handler, any of which can block.
    """

    def __init__(self, listeners: Sequence[Listener], tickers: Sequence[Callable[[float], None]]) -> None:
        self._listeners = listeners
        self._tickers = tickers
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        # A notebook finds the cell to write to in the caller's context.
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._narrate], name="dxgb-progress", daemon=True
        )

    def __call__(self, event: Event) -> None:
        self._events.put(event)
        if isinstance(event, RunStarted):
            self._thread.start()
        elif isinstance(event, RunEnded) and self._thread.is_alive():
            # The ranks are done. This puts the run's last line before whatever the caller prints next.
            self._thread.join(_LAST_WORDS_SECONDS)

    def _narrate(self) -> None:
        next_tick = time.monotonic() + _TICK_SECONDS
        while True:
            with suppress(queue.Empty):
                event = self._events.get(timeout=_TICK_SECONDS)
                for listener in self._listeners:
                    _safely(listener, event)
                if isinstance(event, RunEnded):
                    return
            if time.monotonic() >= next_tick:
                for ticker in self._tickers:
                    _safely(ticker, time.time())
                next_tick = time.monotonic() + _TICK_SECONDS
