"""Progress and logging, driven by scripted events."""

import logging
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xgboost
from jupyter_client.manager import run_kernel

import dxgb
from dxgb import events
from dxgb.report.progress import Progress
from dxgb.report.watching import event_log
from tests.scripted_runs import START, Script, Worker, address

ROOT = Path(__file__).parents[1]
# A run that began a minute ago and stays held up until its display has been drawn.
HELD_UP_RUN = """
import threading, time
from dxgb import events
from dxgb.report import progress, watching

drawn, draw = threading.Event(), progress.Progress.draw
progress.Progress.draw = lambda *arguments: (draw(*arguments), drawn.set())
log = watching.event_log(True, None)
log.emit(events.RunStarted({}, 100, None, time=time.time() - 60))
log.enter(events.Phase.BOOSTING)
log.emit(events.RoundFinished(39, 0.5, {"[/red]\\x1b[2J": {"auc": 0.75}}))
drawn.wait()
log.emit(events.Waiting("Waiting for tcp://127.0.0.1:1."))
for _ in range(2):
    drawn.clear()
    drawn.wait()
print("the user's own line")
log.emit(events.RunEnded(None, None))
"""


@pytest.fixture
def caplog(caplog):
    """At the default level. A quiet cluster of another test silences caplog's handler too."""
    caplog.set_level(logging.NOTSET, "dxgb")
    return caplog


def with_restart():
    script = Script().attempt(rounds=range(6))
    script.say(events.Waiting("Waiting for a rank.")).say(events.Waiting("Waiting for a rank."))
    return script.lose(1).attempt(rounds=range(3, 10)).end()


@pytest.mark.parametrize("period", [1, 3, 4, np.int64(20)])
def test_a_number_prints_the_lines_that_xgboost_prints(period, capsys):
    rows = np.random.default_rng(0).random((50, 2))
    matrix, history = xgboost.DMatrix(rows, rows[:, 0]), {}
    xgboost.train({}, matrix, 10, evals=[(matrix, "a")], evals_result=history, verbose_eval=int(period))
    expected = capsys.readouterr().out

    script = Script()
    for number in [*range(6), *range(3, 10)]:  # as after a recovery
        script.say(events.RoundFinished(number, 1, {"a": {"rmse": history["a"]["rmse"][number]}}))
    script.end().play(period)
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize("verbose_eval", [True, False, 0, None])
def test_a_short_run_prints_nothing_and_leaves_no_thread(verbose_eval, capsys):
    log = event_log(verbose_eval, None)
    log.emit(events.RunStarted({}, 1, None))
    log.emit(events.RoundFinished(0, 1, {"a": {"rmse": 1.0}}))
    log.emit(events.RunEnded(None, None))
    assert capsys.readouterr() == ("", "")
    assert "dxgb-progress" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("verbose_eval", [-1, 2.5, "yes"])
def test_a_bad_verbose_eval_is_refused(verbose_eval):
    with pytest.raises(dxgb.InputError, match="verbose_eval"):
        event_log(verbose_eval, None)


def test_without_a_terminal_an_hour_takes_a_few_plain_lines(capsys, monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    progress = Progress()
    for event in Script(rounds=3600).attempt(seconds=3600, rounds=range(3600), reports=3600).end().events:
        progress.draw(event.time if event.time > START else 0)
        progress(event)
    lines = capsys.readouterr().err.splitlines()
    assert 5 <= len(lines) <= 12
    assert lines[0].startswith(
        "dxgb: boosting, round 4 of 3,600, 5.5 s so far, about 59 min 56 s left  valid-rmse:"
    )
    assert lines[-1].startswith("dxgb: finished 3,600 rounds in 1 h 0 min on 2 workers")


def test_time_left_goes_by_the_clock_when_rounds_come_in_batches(capsys):
    progress, script = Progress(), Script(rounds=100)
    for number in range(40):
        script.say(events.RoundFinished(number, 2.5, {}), then=5 * (number % 10 == 9))
    for event in script.events:
        progress(event)
    progress.draw(script.now)
    assert "about 30.0 s left" in capsys.readouterr().err


def test_a_rank_that_stays_in_the_users_code_is_named(capsys):
    progress, script = Progress(), Script().attempt([Worker(), Worker(in_user_code=True)])
    for event in script.events:
        progress(event)
    progress.draw(script.now + 1)
    assert "Waiting for" not in capsys.readouterr().err
    progress.draw(script.now + 60)
    assert f"Waiting for '{address(1)}', inside your callback" in capsys.readouterr().err


@pytest.mark.parametrize("level", [logging.WARNING, logging.INFO])
def test_a_notice_is_shown_once_at_any_log_level(level, capsys, caplog):
    with caplog.at_level(level, "dxgb"):
        Script().say(events.Notice("Using external memory.")).end().play(True)
    assert (capsys.readouterr().err + caplog.text).count("Using external memory.") == 1


def test_a_terminal_gets_a_live_display_and_a_redirected_stdout_keeps_its_lines(tmp_path):
    ours, theirs = pty.openpty()
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLUMNS": "120"}
    with (tmp_path / "out").open("w") as out:
        command = [sys.executable, "-c", HELD_UP_RUN]
        child = subprocess.Popen(command, stdout=out, stderr=theirs, env=environment, cwd=ROOT)
    os.close(theirs)
    shown = b""
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            shown += chunk
    assert child.wait() == 0
    text = shown.decode()
    assert "boosting, round 40 of 100" in text and "about 30.0 s left" in text
    assert "\x1b[33mWaiting for tcp://127.0.0.1:1." in text
    assert "[/red]\\x1b[2J-auc:0.75000" in text and "\x1b[2J" not in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")  # the cursor is back
    assert "dxgb: finished 40 rounds" in text.splitlines()[-1]
    assert (tmp_path / "out").read_text() == "the user's own line\n"


def test_a_notebook_gets_one_output_that_is_updated(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    messages = []
    with run_kernel(cwd=str(ROOT)) as kernel:
        reply = kernel.execute_interactive(HELD_UP_RUN, output_hook=messages.append, timeout=60)
    assert reply["content"]["status"] == "ok"
    shown = [message for message in messages if message["msg_type"].endswith("display_data")]
    assert [message["msg_type"] for message in shown].count("display_data") == 1
    pages = [message["content"]["data"]["text/html"] for message in shown]
    assert "round 40 of 100" in pages[-2] and "Waiting for tcp://127.0.0.1:1." in pages[-2]
    assert "dxgb: finished 40 rounds" in pages[-1]


def test_by_default_only_waits_and_restarts_are_logged_once_each(caplog):
    with_restart().play()
    assert caplog.messages == [
        "Waiting for a rank.",
        "Training was cut short: it died",
    ]


def test_a_run_logs_a_handful_of_short_lines(caplog):
    with caplog.at_level(logging.DEBUG, "dxgb"):
        with_restart().play()
    assert len(caplog.messages) == 6
    assert max(map(len, caplog.messages)) < 100


def test_a_blocked_log_handler_does_not_hold_up_the_run(caplog):
    released = threading.Event()
    caplog.handler.addFilter(blocker := lambda record: released.wait())
    *during, end = with_restart().events
    log = event_log(False, None)
    for event in during:
        log.emit(event)
    assert caplog.messages == []
    released.set()
    log.emit(end)
    caplog.handler.removeFilter(blocker)
    assert len(caplog.messages) == 2


def test_a_closed_stdout_does_not_stop_the_run_or_its_log(monkeypatch, tmp_path, caplog):
    with (tmp_path / "out").open("w") as closed:
        monkeypatch.setattr(sys, "stdout", closed)
    with_restart().play(1)
    assert len(caplog.messages) == 2


def test_a_run_without_a_report_imports_no_plotting():
    code = (
        "import sys; from tests.scripted_runs import Script; Script().attempt().end().play(True); "
        "print([name for name in ('bokeh', 'dxgb.report.page') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "[]\n"
