"""Which runs a `performance_report` block covers, and the files that it writes."""

import asyncio
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

import dxgb
import dxgb.report.files
import dxgb.report.page
from dxgb import events
from dxgb.report import recording
from dxgb.report.watching import event_log
from tests.scripted_runs import Script


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    """They are slow, and test_report_page.py looks at them."""
    monkeypatch.setattr(dxgb.report.page, "_MOST_RUNS_IN_FULL", 0)


def play(name):
    Script({"name": name}).attempt().end().play()


def names(report):
    return sorted(run["params"]["name"] for run in report["runs"])


def test_the_block_gives_what_the_json_file_holds(tmp_path):
    play("before")
    with dxgb.performance_report(tmp_path / "new" / "run.html") as report:
        play("inside")
    play("after")
    assert report == json.loads((tmp_path / "new" / "run.json").read_text())
    assert (report["format"], report["version"], names(report)) == ("dxgb-report", 1, ["inside"])


def test_blocks_nest_and_cover_threads_but_not_their_siblings(tmp_path):
    both_open = threading.Barrier(2)

    def in_own_block(name):
        with dxgb.performance_report(tmp_path / f"{name}.html") as report:
            both_open.wait()
            play(name)
            both_open.wait()
        return names(report)

    with dxgb.performance_report(tmp_path / "all.html") as outer, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(in_own_block, "ab")) == [["a"], ["b"]]
        with dxgb.performance_report(tmp_path / "inner.html") as inner:
            pool.submit(play, "c").result()
    assert (names(outer), names(inner)) == (["a", "b", "c"], ["c"])


def test_each_asyncio_task_has_its_own_block(tmp_path):
    async def in_own_block(name, both_open):
        async with dxgb.performance_report(tmp_path / f"{name}.html") as report:
            await both_open.wait()
            play(name)
            await both_open.wait()
        return names(report)

    async def both():
        both_open = asyncio.Barrier(2)
        return await asyncio.gather(in_own_block("a", both_open), in_own_block("b", both_open))

    assert asyncio.run(both()) == [["a"], ["b"]]


def test_the_path_may_be_a_url():
    with dxgb.performance_report("memory://reports/run.html") as report:
        play("a")
    memory = fsspec.filesystem("memory")
    assert json.loads(memory.cat("/reports/run.json")) == report
    memory.rm("/reports", recursive=True)


def test_a_file_system_of_arrows_as_hdfs_is_gets_every_write(tmp_path, monkeypatch):
    arrows = ArrowFSWrapper(pyarrow.fs.LocalFileSystem())
    monkeypatch.setattr(dxgb.report.files, "url_to_fs", lambda path: (arrows, path))
    for name in ("a", "b"):
        with dxgb.performance_report(tmp_path / "run.html") as report:
            play(name)
        assert json.loads((tmp_path / "run.json").read_text()) == report


@pytest.mark.parametrize(
    "path", ["file/run.html", "folder.html", "run.json", "nowhere://me:hunter2@x/run.html", None]
)
def test_a_bad_path_is_refused_on_entry(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "folder.html").mkdir()
    with (
        pytest.raises(dxgb.InputError, match="Cannot write a report") as caught,
        dxgb.performance_report(path),
    ):
        pytest.fail("the block was entered")
    assert "hunter2" not in str(caught.value)
    assert recording.open_reports() == []


def test_a_model_with_the_same_name_is_not_overwritten(tmp_path):
    with dxgb.performance_report(tmp_path / "model.html") as report:
        play("a")
        (tmp_path / "model.json").write_text('{"learner": {}}')
    assert (tmp_path / "model.json").read_text() == '{"learner": {}}'
    assert json.loads((tmp_path / "model-report.json").read_text()) == report


def test_a_report_that_can_no_longer_be_written_is_logged_and_still_returned(tmp_path, caplog):
    caplog.set_level("ERROR", "dxgb")
    with dxgb.performance_report(tmp_path / "gone" / "run.html") as report:
        play("a")
        shutil.rmtree(tmp_path / "gone")
    assert "Could not write the report" in caplog.text
    assert names(report) == ["a"]


def test_a_stalled_run_is_written_while_the_block_is_open(tmp_path):
    script = Script().attempt(rounds=range(3)).say(events.Waiting("Waiting for a rank."))
    long_ago = time.time() - script.now - recording.STALL_SECONDS
    with dxgb.performance_report(tmp_path / "run.html"):
        log = event_log(False, None)
        for event in script.events:
            log.emit(replace(event, time=event.time + long_ago))
        while "No run has been recorded" in (page := (tmp_path / "run.html").read_text()) or not page:
            time.sleep(0.02)
        [run] = json.loads((tmp_path / "run.json").read_text())["runs"]
        log.emit(events.RunEnded(None, KeyboardInterrupt()))
    assert run["status"] == "running"
    assert "Waiting for a rank." in run["findings"][0]["text"]


def test_a_models_name_stays_free_in_the_block_and_for_good_if_asked(tmp_path):
    with dxgb.performance_report(tmp_path / "a.html"):
        assert not (tmp_path / "a.json").exists()
    (tmp_path / "b-report.json").write_text("another model")
    with dxgb.performance_report(tmp_path / "b.html", keep_clear=[tmp_path / "b.json"]) as report:
        play("b")
    assert not (tmp_path / "b.json").exists()
    assert (tmp_path / "b-report.json").read_text() == "another model"
    assert json.loads((tmp_path / "b-report-2.json").read_text()) == report
