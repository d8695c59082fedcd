import errno
import json
import os
import signal
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost

import dxgb
from dxgb.driver.checkpoint_folder import CheckpointFolder
from dxgb.events import AttemptStarted, Notice
from dxgb.protocol.rounds import Segment
from tests.clusters import of_kind, recorded_events, wait_until
from tests.faults import paced, raise_at
from tests.samples import SAMPLED, assert_same_model, binary, chunked, oracle

FEATURES, LABELS = binary(levels=None)
DYING_CALL = """
import sys, dxgb
from tests.faults import paced
from tests.samples import SAMPLED, binary, chunked
data = chunked(*binary(levels=None))
options = {"num_boost_round": 30, "callbacks": [paced(0.3)], "n_workers": 2}
dxgb.train(None, SAMPLED, *data, checkpoint=sys.argv[1], **options)
"""


def call(client, folder, data=(FEATURES, LABELS), params=SAMPLED, **options):
    """The model, and the round that its first attempt began with."""
    options = {"num_boost_round": 30, "n_workers": 2} | options
    with recorded_events() as events:
        model = dxgb.train(client, params, *chunked(*data), checkpoint=folder, **options)
    return model, next((event.first_round for event in of_kind(events, AttemptStarted)), None)


def interrupt(client, folder, after, **options):
    with pytest.raises(ZeroDivisionError):
        call(client, folder, callbacks=[raise_at(after, ZeroDivisionError())], **options)


def test_the_same_call_carries_on_after_client_and_cluster_are_killed(client, tmp_path):
    with subprocess.Popen([sys.executable, "-c", DYING_CALL, tmp_path], start_new_session=True) as process:
        try:
            wait_until(lambda: list(tmp_path.glob("*/*.zip")), 90)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    model, first_round = call(client, tmp_path, n_workers=3)
    assert 0 < first_round < 30
    assert_same_model(model, call(client, None)[0], FEATURES)


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[: len(raw) // 2], lambda raw: raw[:900] + b"????" + raw[904:]]
)
def test_a_torn_file_falls_back_to_the_one_before(client, tmp_path, damage):
    options = {"eval_set": [binary(300, 1)], "evals_result": (history := {})}
    interrupt(client, tmp_path, 5, **options)
    interrupt(client, tmp_path, 11, **options)
    newest = max(tmp_path.glob("*/*.zip"))
    with zipfile.ZipFile(newest) as archive:
        record = json.loads(archive.read("rounds.json"))
    assert record["format_version"] == 1
    newest.write_bytes(damage(newest.read_bytes()))
    model, first_round = call(client, tmp_path, **options)
    assert first_round == record["first_round"] >= 5
    assert len(history["validation_0"]["logloss"]) == 30
    assert_same_model(model, call(client, None)[0], FEATURES)


def scaled(factor):
    settings = SimpleNamespace(factor=factor)
    return lambda predictions, matrix: (
        settings.factor * (predictions - matrix.get_label()),
        predictions * 0 + 1,
    )


@pytest.mark.parametrize(
    ("today", "tomorrow"),
    [
        ({}, {"data": binary(seed=1, levels=None)}),
        ({}, {"data": (FEATURES, LABELS[::-1].copy())}),
        ({}, {"params": SAMPLED | {"eta": 0.1}}),
        ({}, {"xgb_model": oracle(SAMPLED, FEATURES, LABELS, 2)}),
        ({"obj": scaled(1)}, {"obj": scaled(2)}),
    ],
    ids=["rows", "pairs", "parameters", "old model", "objective"],
)
def test_another_runs_checkpoint_is_never_resumed(client, tmp_path, today, tomorrow):
    call(client, tmp_path, num_boost_round=4, **today)
    with recorded_events() as events:
        model, first_round = call(client, tmp_path, num_boost_round=4, **tomorrow)
    assert first_round == 0
    assert any("starting anew" in notice.text for notice in of_kind(events, Notice))
    assert_same_model(model, call(client, None, num_boost_round=4, **tomorrow)[0], FEATURES)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_url_and_a_run_that_had_stopped_early(client):
    options = {"eval_set": [binary(100, 1)], "early_stopping_rounds": 1, "params": SAMPLED | {"eta": 1}}
    first, _ = call(client, "memory://checkpoints/early", **options)
    again, first_round = call(client, "memory://checkpoints/early", **options)
    assert first_round == first.num_boosted_rounds() < 30
    assert again.best_iteration == first.best_iteration
    assert_same_model(again, first, FEATURES)


def test_brackets_in_the_folders_name_are_no_pattern(client, tmp_path):
    interrupt(client, tmp_path / "model[v1]", 5)
    assert call(client, tmp_path / "model[v1]")[1] > 0


def test_clearing_a_store_leaves_a_folder_that_its_brackets_would_match(tmp_path):
    ours, neighbour = (CheckpointFolder(f"memory://{tmp_path.name}/{name}") for name in ("v[1]", "v1"))
    earlier, later = "a" * 24, "b" * 24
    for folder in (ours, neighbour):
        folder.write(earlier, Segment(0, b"model", [{}]))
        folder.finish(earlier)
    ours.finish(later)
    assert ours.others(later) == []
    assert [segment.model for segment in neighbour.read(earlier)] == [b"model"]


def test_a_store_that_fails_at_the_end_does_not_cost_the_model(client, tmp_path, monkeypatch):
    def expired(*_):
        raise LookupError("credentials have expired")

    monkeypatch.setattr(CheckpointFolder, "finish", expired)
    with recorded_events() as events:
        assert call(client, tmp_path)[0].num_boosted_rounds() == 30
    assert any("expired" in notice.text for notice in of_kind(events, Notice))


@pytest.mark.parametrize("argument", ["checkpoint", "xgb_model"])
def test_an_unknown_kind_of_url_is_named(client, argument):
    with pytest.raises(dxgb.InputError, match=r"kind of URL.*s4"):
        dxgb.train(client, {}, FEATURES, LABELS, **{argument: "s4://bucket/model"})


def test_a_later_format_and_a_bad_folder_are_refused(client, tmp_path):
    interrupt(client, tmp_path, 2)
    with zipfile.ZipFile(path := max(tmp_path.glob("*/*.zip")), "w") as archive:
        archive.writestr("rounds.json", '{"format_version": 2}')
    with pytest.raises(dxgb.InputError, match="has format 2"):
        call(client, tmp_path)
    with pytest.raises(dxgb.InputError, match="cannot be written"):
        call(client, path / "below a file")


def test_what_a_callback_has_set_holds_after_a_resume(client, tmp_path):
    class SlowDown(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                model.set_param({"learning_rate": 0.01})

    with pytest.raises(ZeroDivisionError):
        call(client, tmp_path, callbacks=[SlowDown(), raise_at(4, ZeroDivisionError())])
    model, first_round = call(client, tmp_path, callbacks=[SlowDown()])
    assert first_round == 4
    assert_same_model(model, call(client, None, callbacks=[SlowDown()])[0], FEATURES)


def test_a_file_of_format_1_opens(tmp_path):
    model = bytes(oracle(SAMPLED, FEATURES, LABELS, 1).save_raw())
    (folder := tmp_path / f"run-{'a' * 24}").mkdir()
    with zipfile.ZipFile(folder / "rounds-0000000-0000001.zip", "w") as archive:
        archive.writestr("model.ubj", model)
        archive.writestr(
            "rounds.json",
            '{"format_version": 1, "first_round": 0, "scores": [{"valid": {"auc": 0.75}}], '
            '"attributes": {"best_iteration": "0"}, "settings": {"eta": "0.1"}}',
        )
    expected = Segment(0, model, [{"valid": {"auc": 0.75}}], (), {"best_iteration": "0"}, {"eta": "0.1"})
    assert CheckpointFolder(tmp_path).read("a" * 64) == [expected]


@pytest.mark.parametrize("save_best", [False, True])
def test_an_early_stopping_callback_decides_the_same_when_resumed_or_repeated(client, tmp_path, save_best):
    stopper = xgboost.callback.EarlyStopping(rounds=4, save_best=save_best)
    options = {"eval_set": [binary(100, 1)], "params": SAMPLED | {"eta": 1}}
    expected, _ = call(client, None, callbacks=[stopper], **options)
    cut = expected.best_iteration + 3
    with pytest.raises(ZeroDivisionError):
        call(client, tmp_path, callbacks=[stopper, raise_at(cut, ZeroDivisionError())], **options)
    for start in (cut, 0):
        model, first_round = call(client, tmp_path, callbacks=[stopper], **options)
        assert (first_round, model.best_iteration) == (start, expected.best_iteration)
        assert_same_model(model, expected, FEATURES)


class Schedule(xgboost.callback.TrainingCallback):
    """It keeps state, as one that watches the scores would."""

    def __init__(self, decay):
        self.decay, self.rate = decay, 0.3

    def after_iteration(self, model, epoch, evals_log):
        self.rate *= self.decay
        model.set_param("learning_rate", self.rate)


def huber(delta):
    return lambda margins, matrix: (
        np.clip(margins - matrix.get_label(), -delta, delta),
        np.ones_like(margins),
    )


def quantile(share):
    return {"eval_set": [binary(300, 1)], "custom_metric": lambda found, _: ("q", np.quantile(found, share))}


def test_a_finished_checkpoint_is_not_returned_to_a_call_without_its_callback(client, tmp_path):
    call(client, tmp_path, num_boost_round=5, callbacks=[Schedule(0.1)])
    model, first_round = call(client, tmp_path, num_boost_round=5)
    assert first_round == 0
    assert_same_model(model, call(client, None, num_boost_round=5)[0], FEATURES)


@pytest.mark.parametrize(
    ("then", "now", "resumes"),
    [
        ({"obj": huber(0.5)}, {"obj": huber(0.5), "n_workers": 3}, True),
        ({"obj": huber(0.5)}, {"obj": huber(0.501)}, False),
        (quantile(0.5), quantile(0.5), True),
        (quantile(0.5), quantile(0.6), False),
        ({"callbacks": [Schedule(0.9)]}, {"callbacks": [Schedule(0.9), paced(0)]}, True),
        ({"callbacks": [Schedule(0.9)]}, {"callbacks": [Schedule(0.8)]}, False),
        ({"callbacks": [Schedule(0.9)]}, {}, False),
        ({}, {"callbacks": [Schedule(0.9)]}, False),
    ],
)
def test_an_unfinished_checkpoint_is_resumed_only_by_code_that_does_the_same(
    client, tmp_path, then, now, resumes
):
    stop = {"callbacks": [*then.get("callbacks", ()), raise_at(4, ZeroDivisionError())]}
    with pytest.raises(ZeroDivisionError):
        call(client, tmp_path, num_boost_round=8, **then | stop)
    histories = {}, {}
    with recorded_events() as events:
        model, _ = call(client, tmp_path, num_boost_round=8, evals_result=histories[0], **now)
    assert [event.first_round for event in of_kind(events, AttemptStarted)] == ([4] if resumes else [4, 0])
    assert_same_model(
        model, call(client, None, num_boost_round=8, evals_result=histories[1], **now)[0], FEATURES
    )
    assert histories[0] == histories[1]


def test_a_full_checkpoint_disk_does_not_cost_the_finished_rounds(client, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(CheckpointFolder, "write", full)
    with pytest.raises(dxgb.ClusterError, match="No space left") as caught:
        call(client, tmp_path, callbacks=[paced(0.2)])
    rounds = caught.value.model.num_boosted_rounds()
    assert_same_model(caught.value.model, call(client, None, num_boost_round=rounds)[0], FEATURES)
