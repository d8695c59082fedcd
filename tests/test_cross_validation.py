import asyncio
import os
import re
import runpy
import signal
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

import dxgb
import dxgb.cross_validation.stages
from dxgb import cross_validation, events
from dxgb.data.folds import Folding, balance, deal
from tests import samples
from tests.clusters import of_kind, plugin_of, start_cluster, wait_until
from tests.samples import BINARY, chunked

ROWS = 601
X, Y = samples.binary(ROWS)
STOPPING = {"nfold": 3, "shuffle": False, "num_boost_round": 100, "early_stopping_rounds": 3}


def oracle(params, features=X, labels=Y, fields=None, **options):
    matrix = xgboost.DMatrix(features, labels, enable_categorical=True, **fields or {})
    return xgboost.cv(params | {"nthread": 1}, matrix, **options)


def assert_same_scores(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-5, rtol=0)


def folds_of(client, tmp_path, features, labels, params=BINARY, fields=None, **options):
    """The numbers of each fold's training and test rows. They travel as base margins that change nothing."""
    log = tmp_path / "rows"
    log.write_text("")
    marks = np.arange(ROWS, dtype=np.float32) / 1024

    def note_rows(margins, matrix):
        with log.open("a") as file:
            print(*np.rint(margins * 1024).astype(int), file=file)
        return "rows", matrix.num_row()

    dxgb.cv(
        client,
        params,
        features,
        labels,
        num_boost_round=1,
        nfold=3,
        dmatrix_kwargs={"base_margin": marks, **(fields or {})},
        obj=lambda margins, _: (np.zeros_like(margins), np.ones_like(margins)),
        custom_metric=note_rows,
        **options,
    )
    rows = [sorted(map(int, line.split())) for line in log.read_text().splitlines()]
    return list(zip(rows[::2], rows[1::2], strict=True))


def assert_each_row_is_tested_once(folds):
    assert sorted(row for _, test in folds for row in test) == list(range(ROWS))
    assert all(sorted(train + test) == list(range(ROWS)) for train, test in folds)


@pytest.fixture
def heard(monkeypatch):
    """The events of each run as a report would get them. Add to `heard.listeners` to act on them."""

    class Heard(list):
        def __init__(self):
            self.listeners = [self.append]

    heard = Heard()
    monkeypatch.setattr(cross_validation, "event_log", lambda *_: events.EventLog(heard.listeners))
    return heard


@given(st.integers(2, 12), st.integers(13, 400), st.integers(0, 2**40))
def test_rows_are_dealt_evenly_and_as_the_libraries_do(count, total, seed):
    places = np.arange(total)
    shuffled = deal(places, total, Folding(count, seed))
    assert np.ptp(np.bincount(shuffled, minlength=count)) <= 1
    assert shuffled.max() == count - 1
    assert deal(places[7:], total, Folding(count, seed)).tolist() == shuffled[7:].tolist()
    in_order = deal(places, total, Folding(count, shuffle=False))
    for fold, rows in enumerate(np.array_split(places, count)):
        assert places[in_order == fold].tolist() == rows.tolist()
    timed = deal(places, total, Folding(count, time_ordered=True))
    for fold, (train, test) in enumerate(TimeSeriesSplit(count).split(places)):
        assert (places[timed < fold].tolist(), places[timed == fold].tolist()) == (
            train.tolist(),
            test.tolist(),
        )


def test_a_shuffle_depends_on_the_seed_and_follows_no_period():
    one, other = (deal(np.arange(50_000), 50_000, Folding(5, seed)) for seed in (0, 1))
    assert np.mean(one == other) == pytest.approx(0.2, abs=0.02)
    assert np.bincount(one[::5]) / 10_000 == pytest.approx([0.2] * 5, abs=0.02)


@given(st.integers(2, 6), st.lists(st.integers(1, 1000), min_size=6, max_size=40))
def test_groups_leave_no_fold_empty_or_needlessly_large(count, sizes):
    loads = np.bincount(balance(np.array(sizes), count), sizes, count)
    assert loads.min() > 0
    assert np.ptp(loads) <= max(sizes)


def test_the_frame_is_xgboosts_and_the_run_is_one(client, heard):
    weights = 1 + np.arange(ROWS) % 3
    options = {"nfold": 3, "shuffle": False, "metrics": ["auc", "error"], "num_boost_round": 4}
    features, labels, lazy_weights = chunked(X, Y, weights, parts=4)
    ours = dxgb.cv(client, BINARY, features, labels, sample_weight=lazy_weights, n_workers=2, **options)
    assert_same_scores(ours, oracle(BINARY, fields={"weight": weights}, **options))

    assert [type(heard[0]), type(heard[-1])] == [events.RunStarted, events.RunEnded]
    assert len(of_kind(heard, events.RunStarted)) == 1
    assert [event.rows for event in of_kind(heard, events.DataSurveyed)] == [ROWS]
    assert [(event.attempt, len(event.ranks)) for event in of_kind(heard, events.AttemptStarted)] == [
        (number, 2) for number in range(3)
    ]
    rounds = of_kind(heard, events.RoundFinished)
    assert [event.round for event in rounds] == [0, 1, 2, 3]
    assert [event.scores["test"]["auc"] for event in rounds] == ours["test-auc-mean"].tolist()


@pytest.mark.parametrize("room", [1 / 3, 0], ids=["folds kept", "one fold at a time"])
def test_early_stopping_follows_the_mean(client, heard, monkeypatch, room):
    monkeypatch.setattr(dxgb.cross_validation.stages, "_MEMORY_SHARE", room)
    # The first fold's labels are noise, so it stops long before the mean does.
    labels = np.where(np.arange(ROWS) < 201, np.arange(ROWS) % 2, Y)
    params = BINARY | {"eta": 0.1, "eval_metric": "logloss"}
    ours = dxgb.cv(client, params, *chunked(X, labels, parts=2), **STOPPING)
    assert_same_scores(ours, oracle(params, labels=labels, **STOPPING))
    assert any(event.first_round for event in of_kind(heard, events.AttemptStarted)), "there was one stage"
    assert len(of_kind(heard, events.RoundFinished)) == len(ours) + 3
    assert heard[-1].model.best_iteration == len(ours) - 1


def test_running_out_of_rounds_keeps_them_all(client):
    options = STOPPING | {"nfold": 2, "num_boost_round": 6, "early_stopping_rounds": 20, "maximize": True}
    assert_same_scores(dxgb.cv(client, BINARY, X, Y, **options), oracle(BINARY, **options))


def test_shuffled_folds_do_not_depend_on_partitions_or_workers(client, tmp_path):
    folds = folds_of(client, tmp_path, X, Y, n_workers=1)
    assert_each_row_is_tested_once(folds)
    assert folds == folds_of(client, tmp_path, *chunked(X, Y, parts=5), n_workers=3)
    assert folds != folds_of(client, tmp_path, X, Y, seed=1)


def test_stratified_folds_share_each_class(client, tmp_path):
    labels = np.where(np.arange(ROWS) % 100 == 0, "rare", "common")
    frame = dd.from_pandas(pd.DataFrame(X).assign(y=labels), npartitions=9)
    folds = folds_of(client, tmp_path, frame, "y", stratified=True)
    assert_each_row_is_tested_once(folds)
    assert sorted((labels[test] == "rare").sum() for _, test in folds) == [2, 2, 3]
    assert [(labels[test] == "common").sum() for _, test in folds] == [198] * 3


def test_a_group_stays_in_one_fold(client, tmp_path):
    users = np.array(["ann", "bo", "cy", "di", "ed", "flo"])[np.arange(ROWS) % 6]
    frame = dd.from_pandas(pd.DataFrame(X).assign(y=Y, user=users), npartitions=20)
    folds = folds_of(client, tmp_path, frame, "y", groups="user")
    assert_each_row_is_tested_once(folds)
    assert [(len(set(users[train])), len(set(users[test]))) for train, test in folds] == [(4, 2)] * 3


def test_scattered_queries_stay_whole(client, tmp_path):
    queries = np.arange(ROWS) % 30
    ranking = {"objective": "rank:ndcg"}
    folds = folds_of(client, tmp_path, *chunked(X, Y, parts=3), ranking, {"qid": queries})
    assert_each_row_is_tested_once(folds)
    assert [(len(set(queries[train])), len(set(queries[test]))) for train, test in folds] == [(20, 10)] * 3


def test_ranking_scores_are_xgboosts(client):
    params, queries = {"objective": "rank:ndcg", "base_score": 0}, np.arange(600) // 10
    options = {"nfold": 3, "shuffle": False, "num_boost_round": 3}
    ours = dxgb.cv(client, params, *chunked(X[:600], Y[:600]), dmatrix_kwargs={"qid": queries}, **options)
    assert_same_scores(ours, oracle(params, X[:600], Y[:600], {"qid": queries}, **options))


@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]], ids=["numbers", "text"])
def test_time_ordered_folds_may_meet_a_new_class_and_category(client, names):
    late = np.arange(ROWS) > 500
    numbers = np.where(late & (X[:, 0] > 0), 2, Y).astype(int)
    towns = np.where(late, "Bern", np.array(["Oslo", "Rome"])[(X[:, 2] > 0) * 1])
    rows = pd.DataFrame(X, columns=list("abcde")).assign(town=towns)
    frame = dd.from_pandas(rows.assign(y=np.array(names)[numbers]), npartitions=6)
    params = {"objective": "multi:softprob", "max_depth": 2, "base_score": 0.5}
    ours = dxgb.cv(client, params, frame, "y", nfold=2, time_ordered=True, num_boost_round=3)
    folds = list(TimeSeriesSplit(2).split(rows))
    rows = rows.astype({"town": "category"})
    assert_same_scores(ours, oracle(params | {"num_class": 3}, rows, numbers, folds=folds, num_boost_round=3))


def test_the_data_is_read_once_and_nothing_is_left(client, tmp_path):
    def read(part):
        with (tmp_path / "reads").open("a") as reads:
            reads.write("x")
        return samples.frame(200, part)

    def leftovers():
        kept = client.run(lambda dask_worker: plugin_of(dask_worker).inventory())
        return [*client.who_has(), *(name for names in kept.values() for name in names)]

    frame = dd.from_map(read, range(3), meta=samples.frame().iloc[:0])
    dxgb.cv(client, {}, frame, "y", **STOPPING | {"nfold": 2})
    assert (tmp_path / "reads").read_text() == "xxx"
    wait_until(lambda: not leftovers())
    with dxgb.Dataset(frame, "y") as data:
        dxgb.cv(client, {}, data, nfold=2, num_boost_round=1)
        dxgb.train(client, {}, data, num_boost_round=1)
    assert (tmp_path / "reads").read_text() == "xxxxxx"
    wait_until(lambda: not leftovers())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nfold": 1}, "nfold is 1"),
        ({"nfold": 700}, "601 rows are too few"),
        ({"stratified": True, "groups": Y}, "both stratified=True and groups"),
        ({"groups": Y}, "2 groups or queries are too few"),
        ({"stratified": True, "labels": X[:, 0]}, "need one column of classes"),
        ({"stratified": True, "labels": np.arange(ROWS)}, "No class has more than 1 rows"),
        ({"time_ordered": True, "dmatrix_kwargs": {"qid": np.arange(ROWS) % 9}}, "order, which was lost"),
        ({"groups": np.arange(ROWS), "dmatrix_kwargs": {"qid": np.arange(ROWS) // 9}}, "in several groups"),
        ({"data": pd.DataFrame({"id": [f"row {n}" for n in range(ROWS)]})}, "like an id"),
        ({"params": {"disable_default_eval_metric": True}}, "no metric"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(client, options, message):
    with pytest.raises(dxgb.InputError, match=message):
        dxgb.cv(client, **{"params": {}, "data": X, "labels": Y, "nfold": 3} | options)


def test_an_asynchronous_client_awaits_the_result(cluster):
    options = {"nfold": 2, "shuffle": False, "num_boost_round": 2}

    async def work():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            return await dxgb.cv(client, BINARY, *chunked(X, Y), **options)

    assert_same_scores(asyncio.run(work()), oracle(BINARY, **options))


def test_killed_workers_change_no_score(heard):
    """Local data has no graph to compute it again from, so the whole must be sent out anew."""
    with start_cluster(2) as cluster, Client(cluster) as client:
        processes = list(client.run(os.getpid).values())

        def kill_in_the_second_fold(event):
            if isinstance(event, events.AttemptStarted) and event.attempt == 1:
                for process in processes:
                    os.kill(process, signal.SIGKILL)

        heard.listeners.append(kill_in_the_second_fold)
        ours = dxgb.cv(client, BINARY, X, Y, n_workers=2, **STOPPING)
    assert of_kind(heard, events.AttemptFailed)[0].attempt == 1
    assert_same_scores(ours, oracle(BINARY, **STOPPING))


def test_the_optuna_example_runs(cluster, monkeypatch, capsys):
    script = Path(__file__).parents[1] / "examples" / "optuna_search.py"
    monkeypatch.setattr(sys, "argv", [script.name, "--trials", "2", "--scheduler", cluster.scheduler_address])
    runpy.run_path(str(script), run_name="__main__")
    assert float(re.search(r"log loss (\S+) after", capsys.readouterr().out)[1]) < 0.5
