"""The page, in a real browser."""

import shutil

import numpy as np
import pytest
import xgboost
from playwright.sync_api import sync_playwright

import dxgb
import dxgb.report.page
from dxgb import events
from tests.scripted_runs import HOSTILE, Script, Worker, address

FEATURE = "$$x^2$$ &amp; \"é\" '{{7*7}}' @x"
# Canvases hide their text from the page, so note what is written on them.
NOTE_PAINTED_TEXT = """
    window.painted = new Set();
    const fillText = CanvasRenderingContext2D.prototype.fillText;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        painted.add(text);
        return fillText.call(this, text, ...rest);
    };
"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some scripts, offline. Any error or request for another file fails the test."""
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 900})
    problems, path = [], tmp_path / "run.html"
    page.add_init_script(NOTE_PAINTED_TEXT)
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("request", lambda request: request.url != path.as_uri() and problems.append(request.url))

    def show(*scripts):
        with dxgb.performance_report(path):
            for script in scripts:
                script.play()
        page.goto(path.as_uri())
        page.wait_for_function("() => Bokeh.documents[0]?.is_idle")
        return page

    yield show
    page.close()
    assert problems == []


def small_model():
    rows = np.random.default_rng(0).random((100, 2))
    return xgboost.train({}, xgboost.DMatrix(rows, rows[:, 0], feature_names=[FEATURE, "other"]), 3)


def test_users_text_stays_text_and_credentials_stay_out(show, tmp_path):
    params = {HOSTILE: HOSTILE, "storage_options": {"secret": "hunter2"}, "odd": "\ud800"}
    script = Script(
        params, checkpoint="s3://me:hunter2@bucket/run", old_rounds=5, sets=(HOSTILE, "$$a$$", "")
    )
    script.attempt().lose(1, f"{HOSTILE} token=hunter2").say(events.Notice(HOSTILE))
    script.say(events.RoundFinished(10, 1, {"": {HOSTILE: 1.0}}))
    page = show(script.end(small_model(), OSError(f"https://host/x?sig=hunter2 {HOSTILE}")))

    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0
    assert HOSTILE in page.inner_text("pre")
    assert f"Learning curves: {HOSTILE}" in page.locator("h3").all_inner_texts()
    painted = set(page.evaluate("[...painted]"))
    assert f"1. {FEATURE}" in painted
    legends = painted | set(page.locator(".bk-label").all_inner_texts())
    assert {"$$a$$", f"{HOSTILE[:39]}…", "warm start at 5", "restart"} <= legends
    assert not any("hunter2" in file.read_text() for file in tmp_path.iterdir())


def test_a_hundred_workers_and_ten_thousand_rounds_stay_readable(show, tmp_path):
    workers = [Worker(950 if number == 77 else 500) for number in range(100)]
    page = show(Script(rounds=10_000).attempt(workers, 1000, range(10_000), reports=100).end(small_model()))

    assert page.inner_text(".finding h3") == "Straggler"
    assert page.locator(".workers tbody th").all_inner_texts()[:2] == [address(77), address(0)]
    assert {address(number) for number in range(100)} <= set(page.evaluate("[...painted]"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200
    assert page.evaluate("document.documentElement.scrollHeight") < 4000
    assert (tmp_path / "run.html").stat().st_size < 5e6


def test_of_many_runs_all_are_listed_and_a_failed_one_is_shown_in_full(show, monkeypatch):
    monkeypatch.setattr(dxgb.report.page, "_MOST_RUNS_IN_FULL", 2)
    finished = [Script().attempt([Worker(seconds)], seconds).end() for seconds in (5, 9, 7)]
    page = show(*finished, Script().end(error=dxgb.InputError("No labels.")))

    assert page.locator(".runs tbody tr").count() == 4
    assert page.locator(".runs a").all_inner_texts() == ["Run 2", "Run 4"]
    assert page.inner_text("#run-4 pre") == "InputError: No labels."
