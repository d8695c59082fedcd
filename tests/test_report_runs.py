"""Reports of real runs, with each finding caused on real workers."""

import asyncio
import json
import logging
import os
import signal
import threading
import time

import dask.array as da
import numpy as np
import psutil
import pytest
import xgboost
from distributed import Client, get_worker
from xgboost import collective

import dxgb
import dxgb.report.page
from tests.clusters import start_cluster

X = np.random.default_rng(0).random((4000, 5), np.float32)
Y = X[:, 0] + X[:, 1] ** 2


class EachRound(xgboost.callback.TrainingCallback):
    def __init__(self, action):
        self.action = action

    def after_iteration(self, model, epoch, evals_log):
        self.action(epoch)


def slow_objective(seconds_a_row):
    """Squared error at a fixed cost for each of the rank's rows, whatever else the machine is doing."""

    def objective(margins, matrix):
        time.sleep(seconds_a_row * len(margins))
        return margins - matrix.get_label(), np.ones_like(margins)

    return objective


@pytest.fixture
def reported(tmp_path, monkeypatch):
    """Trains in a report's block, and returns the run's figures. Plots are test_report_page.py's matter."""
    monkeypatch.setattr(dxgb.report.page, "_MOST_RUNS_IN_FULL", 0)

    def reported(client, params=None, data=X, labels=Y, **options):
        with dxgb.performance_report(tmp_path / "run.html", dask_report=False) as report:
            dxgb.train(
                client, params or {}, data, labels, **{"n_workers": 2, "verbose_eval": False} | options
            )
        [run] = report["runs"]
        assert sum(run["phases"].values()) == pytest.approx(run["seconds"], rel=0.05)
        return run

    return reported


@pytest.fixture
def client(client):
    """With XGBoost imported on every worker, which would otherwise count as a run's loading."""
    client.run(lambda: dxgb.train and None)
    return client


def findings(run):
    return {finding["kind"]: finding for finding in run["findings"]}


def test_a_healthy_run_is_told_so_and_its_figures_are_right(client, tmp_path):
    old = dxgb.train(client, {}, X[:1000], Y[:1000], num_boost_round=3, verbose_eval=False)
    history, options = {}, {"num_boost_round": 20, "n_workers": 2, "obj": slow_objective(5e-5)}
    with dxgb.performance_report(tmp_path / "run.html") as report:
        dxgb.train(
            client,
            {},
            X,
            Y,
            None,
            history,
            xgb_model=old,
            eval_set={"<b>-a:b\t": (X[:99], Y[:99])},
            **options,
        )

    [run] = report["runs"]
    assert list(findings(run)) == ["healthy"]
    assert sum(worker["rows"] for worker in run["workers"]) == len(X)
    assert {worker["address"] for worker in run["workers"]} < set(client.nthreads())
    assert all(worker["computing"] >= 20 * 5e-5 * worker["rows"] for worker in run["workers"])
    assert all(worker["peak_memory"] > worker["nbytes"] > 0 for worker in run["workers"])
    assert (run["rounds"]["numbers"], run["rounds"]["scores"]) == (list(range(3, 23)), history)
    assert run["model"]["stages"] == [{"rounds": 3, "rows": 1000}, {"rounds": 20, "rows": 4000}]
    assert run["phases"]["warm-start margins"] > 0 and run["phases"]["validation"] > 0
    assert 'href="run-dask.html"' in (tmp_path / "run.html").read_text()
    dask_page = (tmp_path / "run-dask.html").read_text()
    assert "Dask Performance Report" in dask_page and "dxgb-run_rank" in dask_page


def test_a_slow_worker(client, reported):
    slow = min(client.nthreads())
    slow_pid = client.run(os.getpid)[slow]
    run = reported(
        client, n_workers=4, callbacks=[EachRound(lambda _: time.sleep(0.15 * (os.getpid() == slow_pid)))]
    )
    assert findings(run)["straggler"]["workers"] == [slow]
    assert "imbalance" not in findings(run)
    for worker in run["workers"]:
        assert (worker["computing"] > worker["waiting"]) == (worker["address"] == slow)


def test_one_huge_query(client, reported):
    queries = np.maximum(0, np.arange(len(X)) - 3500) // 10
    run = reported(client, dmatrix_kwargs={"qid": queries}, obj=slow_objective(6e-5))
    largest = max(run["workers"], key=lambda worker: worker["rows"])
    assert findings(run)["imbalance"]["workers"] == [largest["address"]]
    assert "straggler" not in findings(run)


def test_too_many_workers(client, reported):
    class TwoSeconds(xgboost.callback.TrainingCallback):
        end = None

        def after_iteration(self, model, epoch, evals_log):
            self.end = self.end or time.monotonic() + 2
            return time.monotonic() > self.end

    options = {"n_workers": 4, "num_boost_round": 10**5, "callbacks": [TwoSeconds()]}
    run = reported(client, {"max_bin": 4, "eta": 0.001}, X[:200], Y[:200], **options)
    assert "n_workers=2" in findings(run)["too many workers"]["remedy"]


def test_slow_loading(client, reported):
    slow = da.from_array(X, chunks=(2000, -1)).map_blocks(lambda rows: time.sleep(1.5) or rows, meta=X)
    run = reported(client, data=slow, labels=da.from_array(Y, chunks=2000))
    assert run["findings"][0]["kind"] == "slow loading"


def test_costly_validation(client, reported):
    run = reported(client, eval_set=[(X, Y)], custom_metric=lambda *_: time.sleep(0.15) or ("slow", 0.0))
    assert "costly validation" in findings(run)
    assert "straggler" not in findings(run)


def test_memory_pressure_and_a_killed_rank(reported, tmp_path, caplog):
    def misbehave(epoch):
        if epoch == 4 and collective.get_rank() == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if epoch == 9 and collective.get_rank() == 0:
            dxgb.ballast = np.ones(int(0.85e9) - psutil.Process().memory_info().rss, np.uint8)

    with start_cluster(2, memory_limit=10**9) as cluster, Client(cluster) as client:
        caplog.set_level(logging.NOTSET, "dxgb")  # a quiet cluster silences caplog's handler too
        before = set(client.nthreads())
        run = reported(client, callbacks=[EachRound(misbehave)])
        [killed] = before - set(client.nthreads())
    assert findings(run)["restarts"]["workers"] == [killed]
    assert len(findings(run)["memory pressure"]["workers"]) == 1
    assert [worker["address"] for worker in run["workers"] if worker["lost"]] == [killed]
    assert run["phases"]["recovery"] > 0 and run["rounds"]["numbers"] == list(range(10))
    assert sum("Training was cut short" in message for message in caplog.messages) == 1


def test_a_failed_run_gets_its_report(client, reported, tmp_path):
    with pytest.raises(ZeroDivisionError):
        reported(client, callbacks=[EachRound(lambda epoch: 1 / (epoch - 3))])
    [run] = json.loads((tmp_path / "run.json").read_text())["runs"]
    assert (run["status"], run["error"]) == ("failed", "ZeroDivisionError: division by zero")
    assert [worker["last_seen"]["rounds"] for worker in run["workers"]] == [3, 3]


def test_an_interrupted_run_names_the_rank_that_was_stuck(client, reported, tmp_path):
    def stick(epoch):
        if epoch == 2 and collective.get_rank() == 1:
            (tmp_path / "stuck").write_text(get_worker().address)
            while not (tmp_path / "free").exists():
                time.sleep(0.01)

    def interrupt():
        while not (tmp_path / "stuck").exists():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            reported(client, callbacks=[EachRound(stick)])
    finally:
        (tmp_path / "free").touch()
    [run] = json.loads((tmp_path / "run.json").read_text())["runs"]
    assert findings(run)["interrupted"]["workers"] == [(tmp_path / "stuck").read_text()]


def test_observing_changes_nothing(client, tmp_path, caplog, monkeypatch):
    def model(verbose_eval):
        params, data = {"subsample": 0.5}, da.from_array(X, chunks=(100, -1))
        return dxgb.train(client, params, data, Y, n_workers=2, verbose_eval=verbose_eval).save_raw()

    monkeypatch.setattr(dxgb.report.page, "_MOST_RUNS_IN_FULL", 0)
    unobserved = model(False)
    with (
        caplog.at_level(logging.DEBUG, "dxgb"),
        dxgb.performance_report(tmp_path / "run.html", dask_report=False) as report,
    ):
        assert model(1) == unobserved
    assert report["runs"][0]["rounds"]["scores"] == {}
    lines = [record.message for record in caplog.records if record.name == "dxgb"]
    assert 0 < len(lines) <= 5 and max(map(len, lines)) < 100


def test_cv_and_an_estimators_fit_are_one_run_each(client, tmp_path):
    with dxgb.performance_report(tmp_path / "run.html", dask_report=False) as report:
        table = dxgb.cv(client, {}, X, Y, nfold=2, num_boost_round=3)
        dxgb.XGBRegressor(n_estimators=2).fit(X, Y)
    validated, fitted = report["runs"]
    assert validated["rounds"]["scores"]["test"]["rmse"] == pytest.approx(list(table["test-rmse-mean"]))
    assert sum(validated["phases"].values()) == pytest.approx(validated["seconds"], rel=0.05)
    assert (validated["data"]["rows"], fitted["model"]["rounds"]) == (len(X), 2)


def test_an_asynchronous_client(cluster, tmp_path):
    async def run():
        async with (
            Client(cluster.scheduler_address, asynchronous=True) as client,
            dxgb.performance_report(tmp_path / "run.html") as report,
        ):
            await asyncio.gather(*(dxgb.train(client, {}, X, Y, num_boost_round=n) for n in (2, 3)))
        return report

    report = asyncio.run(run())
    assert sorted(run["model"]["rounds"] for run in report["runs"]) == [2, 3]
    assert report["dask_report"] == {"file": "run-dask.html", "problem": None}


def test_a_client_that_closes_first_costs_only_dasks_report(cluster, tmp_path):
    with dxgb.performance_report(tmp_path / "run.html") as report, Client(cluster) as client:
        dxgb.train(client, {}, X, Y, num_boost_round=1)
    assert report["runs"][0]["status"] == "finished"
    assert "the client was closed" in (tmp_path / "run.html").read_text()


def test_an_embedded_cluster_leaves_dasks_report_too(tmp_path):
    with dxgb.performance_report(tmp_path / "run.html") as report:
        dxgb.train(None, {}, X, Y)
    assert report["dask_report"] == {"file": "run-dask.html", "problem": None}
