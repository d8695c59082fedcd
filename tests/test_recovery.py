import os
import signal
import time

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import xgboost
from distributed import Client

import dxgb
from dxgb.collective.membership import Membership
from dxgb.data import bins, tables
from dxgb.data.shard import Shard
from dxgb.events import AttemptFailed, AttemptStarted, RoundFinished
from dxgb.prediction import lazy
from dxgb.worker.loop import BoostingLoop
from dxgb.worker.margins import add_margins
from dxgb.worker.plugin import DxgbWorkerPlugin
from dxgb.worker.validation import Validation
from tests.clusters import leftovers, of_kind, recorded_events, start_cluster, wait_until
from tests.faults import AtRounds, KillWithin, kill_at, once, strike_in
from tests.samples import SAMPLED, assert_same_model, binary, chunked, frame, oracle

FEATURES, LABELS = binary(3000, levels=None)
HELD_OUT = binary(500, seed=1, levels=None)
OLD = oracle({"objective": "binary:logistic"}, *binary(seed=2), rounds=3).save_raw()
PARAMS = SAMPLED | {"eta": 0.6, "eval_metric": ["auc", "logloss"]}


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(2) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client
        wait_until(lambda: not leftovers(client))


def run(client, data=None, params=PARAMS, **options):
    history = {}
    defaults = {"num_boost_round": 60, "early_stopping_rounds": 8, "xgb_model": OLD, "n_workers": 2}
    with recorded_events() as events:
        model = dxgb.train(
            *(client, params, *(data or chunked(FEATURES, LABELS))),
            eval_set=[chunked(*HELD_OUT, parts=3)],
            evals_result=history,
            **defaults | options,
        )
    return model, history, events


@pytest.fixture(scope="module")
def undisturbed(cluster):
    with Client(cluster) as client:
        model, history, _ = run(client)
    assert 16 < model.num_boosted_rounds() < 60
    return model, history


def assert_recovered(result, undisturbed, failures=1):
    (model, history, events), (expected, expected_history) = result, undisturbed
    assert len(of_kind(events, AttemptFailed)) >= failures
    assert_same_model(model, expected, FEATURES)
    assert model.attributes().keys() == expected.attributes().keys()
    assert (model.attr("best_iteration"), model.attr("dxgb_stages")) == (
        expected.attr("best_iteration"),
        expected.attr("dxgb_stages"),
    )
    for metric, values in expected_history["validation_0"].items():
        assert history["validation_0"][metric] == pytest.approx(values, abs=1e-9)
    assert [event.round for event in of_kind(events, RoundFinished)] == list(range(len(values)))


@pytest.mark.parametrize(("rank", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)])
def test_a_rank_dies_while_boosting(client, undisturbed, tmp_path, rank, number):
    result = run(client, callbacks=[kill_at(tmp_path, [12], rank, number, pause=0.07)])
    assert_recovered(result, undisturbed)
    first, second = of_kind(result[2], AttemptStarted)
    assert second.first_round > 0
    assert len(second.ranks) == 2
    survivor = first.ranks[1 - rank].address
    assert [share.moved_bytes for share in second.ranks if share.address == survivor] == [0]


def test_rounds_reach_the_client_as_soon_as_the_rank_hands_them_over(client, tmp_path):
    # The first round takes 0.6 s, and the kill comes 0.2 s later: between two half-second polls.
    slow = AtRounds([0], lambda _: time.sleep(0.4))
    options = {"num_boost_round": 2, "callbacks": [slow, kill_at(tmp_path, [1], pause=0.2)]}
    assert [event.first_round for event in of_kind(run(client, **options)[2], AttemptStarted)] == [0, 1]


@pytest.mark.parametrize(
    "target",
    [
        tables.encode,
        bins.merge,
        DxgbWorkerPlugin.receive_model,
        Shard.batches,
        add_margins,
        Membership.joined,
        Validation.score,
        BoostingLoop._finish,
    ],
)
def test_a_worker_dies_in_any_phase(client, undisturbed, tmp_path, target):
    strike_in(client, target, tmp_path / "struck")
    # Dask alone recovers a task of the loading, and a rank that has finished may be spared.
    quiet = target in (tables.encode, bins.merge, BoostingLoop._finish)
    assert_recovered(run(client), undisturbed, failures=0 if quiet else 1)
    assert (tmp_path / "struck").exists()


def test_local_data_is_sent_again_and_progress_renews_the_budget(client, tmp_path):
    options = {"data": (FEATURES, LABELS), "xgb_model": None, "params": PARAMS | {"scale_pos_weight": 2}}
    with dask.config.set({"dxgb.restarts": 1}):
        result = run(client, callbacks=[kill_at(tmp_path, [2, 5, 8], rank=1)], **options)
    assert_recovered(result, run(client, **options)[:2], failures=3)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_dart_recovers_too(client, tmp_path):
    options = {
        "params": PARAMS | {"booster": "dart", "rate_drop": 0.2, "subsample": 1},
        "num_boost_round": 14,
    }
    options["data"] = chunked(*binary())  # few values, so that XGBoost's own bins do not depend on the ranks
    result = run(client, callbacks=[kill_at(tmp_path, [6], rank=1, pause=0.15)], **options)
    assert_recovered(result, run(client, **options)[:2])
    assert of_kind(result[2], AttemptStarted)[1].first_round > 0


def test_a_frozen_worker_is_given_up_and_a_slow_one_is_not(client, undisturbed, tmp_path):
    def hold_the_gil(_):
        began = time.monotonic()
        sum(range(10**7))
        sum(range(int(10**7 * 6 / (time.monotonic() - began))))

    with dask.config.set({"dxgb.timeouts.silence": "3s", "dxgb.timeouts.replacement": "0s"}):
        slow = [AtRounds([2], hold_the_gil, rank=1), AtRounds([4], lambda _: time.sleep(5))]
        assert not of_kind(run(client, callbacks=slow)[2], AttemptFailed)
        try:
            result = run(client, callbacks=[kill_at(tmp_path, [6], number=signal.SIGSTOP)])
        finally:
            os.kill(int((tmp_path / "struck-6").read_text()), signal.SIGKILL)
    assert_recovered(result, undisturbed)
    assert "frozen or cut off" in of_kind(result[2], AttemptFailed)[0].cause


def test_a_spent_budget_names_the_worker_and_carries_the_model(client):
    with dask.config.set({"dxgb.restarts": 1}), pytest.raises(dxgb.RecoveryError) as caught:
        run(client, callbacks=[KillWithin(4)])
    assert caught.match(r"after 4 of 60 rounds.* worker tcp://127.0.0.1:\d+ left the cluster")
    assert_same_model(caught.value.model, run(client, num_boost_round=4)[0], FEATURES)


@pytest.mark.parametrize("source", ["scattered", "changing"])
def test_lost_data_that_cannot_be_had_again(client, tmp_path, source):
    if source == "scattered":
        parts = client.scatter([frame(100, seed) for seed in range(4)], hash=False)
    else:
        parts = [dask.delayed(frame, pure=False)(100, None) for _ in range(4)]
    table = dd.from_delayed(parts, meta=frame(0))
    with pytest.raises(dxgb.RecoveryError, match=r"(compute it again|other rows).* worker tcp://") as caught:
        dxgb.train(client, {}, table, "y", callbacks=[KillWithin(3, tmp_path / "struck")], n_workers=2)
    assert caught.value.model.num_boosted_rounds() == 3
    client.cancel(parts if source == "scattered" else [])


def test_a_split_partition_that_comes_back_in_another_order_still_counts_each_row_once(client, tmp_path):
    def unordered():
        (tmp_path / "holder").write_text(str(os.getpid()))
        return frame(600).sample(frac=1)

    def kill_the_holder(_):
        if once(tmp_path / "struck"):
            os.kill(int((tmp_path / "holder").read_text()), signal.SIGKILL)

    table, rows = dd.from_delayed([dask.delayed(unordered)()], meta=frame(0)), frame(600)
    model = dxgb.train(client, {}, table, "y", callbacks=[AtRounds([3], kill_the_holder)], n_workers=2)
    assert_same_model(model, oracle({}, rows.drop(columns="y"), rows.y), rows.drop(columns="y"))


def test_a_lazy_prediction_with_a_large_model_outlives_every_worker(client, monkeypatch):
    monkeypatch.setattr(lazy, "_GRAPH_BYTES", 0)
    predictions = dxgb.predict(client, OLD, chunked(FEATURES)[0])
    expected = predictions.compute()
    before = client.run(os.getpid)
    for pid in before.values():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not set(before) & set(client.nthreads()))
    np.testing.assert_array_equal(predictions.compute(), expected)


def test_retirement_then_a_new_worker_is_taken_in(undisturbed):
    with start_cluster(2) as cluster, Client(cluster) as client:

        def change_workers(event):
            if isinstance(event, RoundFinished) and event.round == 1:
                client.loop.add_callback(cluster.scheduler.retire_workers, names=[1], close_workers=True)
            if isinstance(event, AttemptStarted) and event.attempt == 1:
                cluster.worker_spec[2] = cluster.worker_spec[0]
                client.loop.add_callback(cluster._correct_state)

        class SlowWhileShort(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                time.sleep(1.5 if xgboost.collective.get_world_size() == 1 else 0.3 * (epoch < 4))

        with recorded_events(change_workers), dask.config.set({"dxgb.timeouts.replacement": "0s"}):
            result = run(client, callbacks=[SlowWhileShort()])
    assert_recovered(result, undisturbed)
    assert [len(event.ranks) for event in of_kind(result[2], AttemptStarted)] == [2, 1, 2]


def test_a_worker_that_runs_out_of_memory(undisturbed, tmp_path):
    def swell(_):
        if once(tmp_path / "swollen"):
            ballast = np.ones(700 * 2**20, np.uint8)
            time.sleep(30 * ballast[0])

    with start_cluster(2, memory_limit="700MiB") as cluster, Client(cluster) as client:
        assert_recovered(run(client, callbacks=[AtRounds([5], swell)]), undisturbed)
