"""The three places where progress is shown: a terminal, a notebook, and a file or pipe."""

import sys
import threading
from importlib import import_module
from typing import Protocol

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dxgb.report.standing import Standing
from dxgb.report.wording import printable, say, score_texts

_FIRST_LINE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 600
# Two live displays would draw over each other, so runs in other threads print plain lines meanwhile.
_terminal = threading.Lock()


class Display(Protocol):
    """A place that shows a run's progress, and a last line when the run ends."""

    def show(self, standing: Standing, now: float) -> None: ...

    def close(self, last_words: str) -> None: ...


def open_display() -> Display:
    console = Console(stderr=True)
    if console.is_jupyter:
        return _Notebook()
    if console.is_interactive and _terminal.acquire(blocking=False):
        return _Terminal(console)
    return _Lines()


def _picture(standing: Standing, now: float) -> Table:
    # Text, unlike str, is not read as rich's markup.
    headline = Table.grid(padding=(0, 1))
    headline.add_row(
        ProgressBar(total=standing.planned_rounds or 1, completed=standing.rounds, width=16),
        Text(standing.summary(now)),
    )
    picture = Table.grid()
    picture.add_row(headline)
    if standing.scores:
        picture.add_row(Text("  ".join(score_texts(standing.scores))))
    if reason := standing.waiting_for(now):
        picture.add_row(Text(printable(reason), style="yellow"))
    return picture


class _Terminal:
    """A live progress bar on stderr."""

    def __init__(self, console: Console) -> None:
        # rich prints redirected output on stderr, which is wrong for a stdout that goes to a file.
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
        )

    def show(self, standing: Standing, now: float) -> None:
        self._live.start()
        self._live.update(_picture(standing, now), refresh=True)

    def close(self, last_words: str) -> None:
        try:
            self._live.stop()
        finally:
            _terminal.release()
        say(last_words)


class _Notebook:
    """A notebook output that is replaced in place. rich's own `Live` would need ipywidgets."""

    def __init__(self) -> None:
        # IPython is no dependency: a notebook brings it.
        self._output = import_module("IPython.display").display(Text(""), display_id=True)

    def show(self, standing: Standing, now: float) -> None:
        self._output.update(_picture(standing, now))

    def close(self, last_words: str) -> None:
        self._output.update(Text(last_words))


class _Lines:
    """Progress for a file or a pipe: plain lines, at ever longer intervals."""

    def __init__(self) -> None:
        self._due: float = _FIRST_LINE_SECONDS

    def show(self, standing: Standing, now: float) -> None:
        elapsed = now - standing.started
        if elapsed >= self._due:
            self._due = elapsed + min(2 * elapsed, _LONGEST_PAUSE_SECONDS)
            reason = "" if standing.held_up_by else standing.waiting_for(now)  # the log has the run's own
            say("  ".join([f"dxgb: {standing.summary(now)}", *score_texts(standing.scores), reason]).rstrip())

    def close(self, last_words: str) -> None:
        say(last_words)
