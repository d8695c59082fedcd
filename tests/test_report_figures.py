"""The figures and findings of scripted runs. test_report_runs.py causes the findings on real workers."""

import math

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st

from dxgb import events
from dxgb.events import Phase
from dxgb.report.wording import duration, redacted, redacted_option
from tests.scripted_runs import Script, Worker, address


def kinds(script):
    return [finding["kind"] for finding in script.figures()["findings"]]


@pytest.mark.parametrize(
    ("workers", "expected"),
    [
        ([Worker(10)], ["healthy"]),
        ([Worker(9.5), Worker(9), Worker(8.5)], ["healthy"]),
        ([Worker(9.5), Worker(3), Worker(3)], ["straggler"]),
        ([Worker(9.5), Worker(9.4), Worker(3), Worker(3)], ["straggler"]),
        ([Worker(9.5, rows=300_000), Worker(3.2), Worker(3.2)], ["imbalance"]),
        ([Worker(9.6, rows=300_000), Worker(1.2), Worker(1.2)], ["straggler", "imbalance"]),
        ([Worker(9), Worker(9), Worker(4, rows=1000)], ["imbalance"]),
        ([Worker(2)] * 4, ["too many workers"]),
        ([Worker(validation=5)] * 2, ["costly validation"]),
        ([Worker(checkpoints=5), *[Worker(4.5)] * 9], ["costly checkpoints"]),
        ([Worker(9.5, validation=5), Worker(4.5, validation=5)], ["costly validation"]),
        ([Worker(), Worker(4, validation=5), Worker(4, validation=5)], ["straggler"]),
        ([Worker(5, validation=3), Worker(8, validation=3), Worker(5, validation=3)], ["straggler"]),
        ([Worker(peak_memory=int(0.9 * 2**31)), Worker()], ["memory pressure"]),
    ],
)
def test_findings_about_the_ranks(workers, expected):
    assert kinds(Script().attempt(workers).end()) == expected


@pytest.mark.parametrize(
    ("phase", "kind"),
    [
        (Phase.LOADING, "slow loading"),
        (Phase.MOVING, "costly preparation"),
        (Phase.BROADCAST, "costly warm start"),
        (Phase.CLEAN_UP, "slow start"),
        (Phase.WAITING, "held up"),
    ],
)
def test_a_phase_is_a_finding_only_when_it_is_long(phase, kind):
    assert kinds(Script().phase(phase, 30).attempt().end()) == [kind]
    assert kinds(Script().phase(phase, 1).attempt().end()) == ["healthy"]


def test_a_fraction_of_a_second_is_no_finding():
    assert kinds(Script().attempt([Worker(0.29), Worker(0.01)], seconds=0.3).end()) == ["healthy"]


def test_a_straggler_is_named_with_its_cost_and_its_fewer_threads():
    workers = [Worker(3, threads=4), Worker(9, threads=1), Worker(3, threads=4)]
    [finding] = Script().attempt(workers).end().figures()["findings"]
    assert finding["workers"] == [address(1)]
    assert finding["seconds"] == pytest.approx(6)
    assert "1 thread and the others 4" in finding["remedy"]


def test_a_straggler_costs_its_time_in_every_attempt():
    workers = [Worker(9), Worker(3)]
    run = Script().attempt(workers).lose(1).attempt(workers).end().figures()
    assert (run["findings"][0]["kind"], run["findings"][0]["seconds"]) == ("straggler", pytest.approx(12))


def test_a_restart_costs_the_time_from_the_last_round_to_boosting_again():
    run = (
        Script()
        .attempt([Worker(6)] * 2, 6, range(6))
        .lose(1)
        .attempt([Worker(6)], 6, range(4, 10))
        .end()
        .figures()
    )
    [finding] = run["findings"]
    assert (finding["kind"], finding["workers"]) == ("restarts", [address(1)])
    assert finding["seconds"] == pytest.approx(2 + 0.3)
    assert run["rounds"]["numbers"] == list(range(10))
    assert [worker["lost"] for worker in run["workers"]] == [False, True]


@given(st.lists(st.tuples(st.sampled_from(Phase), st.floats(0, 100)), max_size=8), st.floats(0, 9))
def test_the_phases_add_up_to_the_wall_time(phases, validation):
    script = Script()
    for phase, seconds in phases:
        script.phase(phase, seconds)
    run = script.attempt([Worker(validation=validation)] * 2).end().figures()
    assert sum(run["phases"].values()) == pytest.approx(run["seconds"])
    assert min(run["phases"].values()) >= 0
    assert run["phases"]["validation"] >= validation - 1e-6


def test_an_interrupted_run_says_where_each_rank_stood():
    script = Script(checkpoint="saved").attempt([Worker(), Worker(in_user_code=True)], rounds=range(7))
    script.say(events.Waiting("Waiting for rank 1."), 60).say(events.RoundFinished(7, 1, {}), 2)
    run = script.end(error=KeyboardInterrupt()).figures()
    first = run["findings"][0]
    assert (run["status"], first["kind"], first["workers"]) == ("interrupted", "interrupted", [address(1)])
    assert "8 rounds" in first["text"] and "Waiting for rank 1." in first["text"]
    assert [worker["last_seen"]["in_user_code"] for worker in run["workers"]] == [False, True]


def test_a_long_run_keeps_few_evenly_spaced_samples_and_the_last():
    run = Script().attempt([Worker(4000)], seconds=5000, reports=5000).end().figures()
    [rank] = run["attempts"][0]["ranks"]
    assert 24 <= len(rank["time"]) <= 50
    assert np.diff(rank["time"]).max() < 5000 / 15
    assert rank["computing"][-1] == pytest.approx(4000)


def test_rounds_are_numbered_as_in_the_model_and_the_best_is_found():
    rounds = Script(old_rounds=20).attempt().end().figures()["rounds"]
    assert (rounds["numbers"][0], rounds["best"]) == (20, 26)


@pytest.mark.parametrize(
    ("metric", "best"), [("logloss", 0), ("auc", 2), ("ndcg@5-", 2), ("mape", 0), ("mine", None)]
)
def test_the_best_round_needs_a_known_direction(metric, best):
    script = Script()
    for number, score in enumerate([0.1, math.nan, 0.3]):
        script.say(events.RoundFinished(number, 1, {"valid": {metric: np.float32(score)}}))
    rounds = script.end().figures()["rounds"]
    assert rounds["best"] == best
    assert rounds["scores"]["valid"][metric][1] is None


@pytest.mark.filterwarnings("ignore:.*gblinear")
@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}, {"multi_strategy": "multi_output_tree"}])
def test_any_kind_of_model_is_described(params):
    rows = np.random.default_rng(0).random((100, 3))
    model = xgboost.train(params, xgboost.DMatrix(rows, rows[:, [1, 1]]), 4)
    model.set_attr(best_iteration="2")
    run = Script().attempt().end(model).figures()
    assert (run["model"]["rounds"], run["rounds"]["best"]) == (4, 2)
    if not params:
        assert next(iter(run["model"]["importance"])) == "f1"


@pytest.mark.parametrize(
    "text",
    [
        "s3://key:hunter2@bucket/run",
        "ftp://me:a/b@c#hunter2@host/run",
        "https://host/run?X-Amz-Signature=hunter2&x=1",
        "simplecache::s3://key:hunter2@bucket",
        "PermissionError: {'secret': 'hunter2 x', 'anon': False}",
        'open(aws_secret_access_key="hunter2")',
        "AccountName=me;AccountKey=hunter2;",
    ],
)
def test_credentials_leave_text(text):
    assert "hunter2" not in redacted(text)


@pytest.mark.parametrize("text", ["KeyError: 'late'", "lost tcp://10.0.0.1:4000, at ndcg@5", "design=3"])
def test_other_text_stays(text):
    assert redacted(text) == text


def test_credentials_leave_options():
    class Holder:
        def __repr__(self):
            return "hunter2"

    options = {
        "eta": np.float32(0.5),
        "store": {"key": "hunter2", "urls": ["a://b:hunter2@c"]},
        "x": Holder(),
    }
    assert redacted_option("", options) == {
        "eta": 0.5,
        "store": {"key": "***", "urls": ["a://***@c"]},
        "x": "<Holder>",
    }


def test_durations():
    shown = [duration(seconds) for seconds in (0, 0.0012, 0.25, 12.34, 125, 7260)]
    assert shown == ["0 ms", "1.2 ms", "250 ms", "12.3 s", "2 min 5 s", "2 h 1 min"]
