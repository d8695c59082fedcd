"""What a run on GPUs needs of dxgb, as far as that shows without one."""

import time
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import xgboost
from distributed import Worker

import dxgb
from dxgb.driver.assignment import Assignment
from dxgb.driver.sizing import RankWorkers, choose_gpu_workers
from dxgb.events import AttemptFailed, AttemptStarted
from dxgb.protocol.workers import WorkerInfo
from dxgb.worker import gpu, preparation, validation
from tests.clusters import of_kind, patched_on, recorded_events
from tests.faults import AtRounds, raise_at
from tests.samples import assert_same_model, frame, oracle, signal

pytestmark = pytest.mark.filterwarnings("ignore:.*(GPU|Device)")
FEATURES, LABELS = signal()
CUDA = {"device": "cuda"}


def with_gpus(client, *names):
    """The workers claim these GPUs, and XGBoost falls back to the CPU."""
    gpus = dict(zip(sorted(client.nthreads()), names, strict=True))
    return patched_on(
        client, None, gpu, "find_gpu", lambda _: lambda _: gpus[next(iter(Worker._instances)).address]
    )


def test_each_gpu_gets_one_rank_and_a_worker_without_one_gets_none():
    workers = [WorkerInfo(name, "host", 1) for name in "abcde"]
    gpus = {"a": "one", "b": "one", "c": None, "d": "two"}
    assert [rank.addresses for rank in choose_gpu_workers(workers, {"b": 9}, gpus, None)] == [["b"], ["d"]]
    assert len(choose_gpu_workers(workers, {}, gpus, 1)) == 1


def test_small_data_uses_every_gpu_and_ranks_never_share_one(client):
    with with_gpus(client, "one", "one", None, "two"):
        with recorded_events() as events:
            model = dxgb.train(client, CUDA, FEATURES, LABELS)
        with pytest.raises(dxgb.ClusterError, match="n_workers is 3, and the workers have 2 GPUs"):
            dxgb.train(client, CUDA, FEATURES, LABELS, n_workers=3)
    assert len(of_kind(events, AttemptStarted)[0].ranks) == 2
    assert_same_model(model, oracle({}, FEATURES, LABELS), FEATURES)


def test_workers_without_a_gpu_are_no_reason_to_regroup():
    ours, *others = [WorkerInfo(name, "host", 1, paused=name == "a") for name in "abc"]
    plan = SimpleNamespace(on_gpu=True, ranks=None)
    assignment = Assignment(plan, None, [RankWorkers(ours)], {}, {"a": "one", "b": None, "c": None})
    assert assignment.with_free_workers([ours, *others]) == (1, 1.0)


def test_a_rank_that_cannot_be_freed_gives_up_on_its_peers_in_time(client):
    stalled = AtRounds([1], lambda _: time.sleep(3), rank=1)
    settings = {"dxgb.timeouts.gpu": "1s", "dxgb.restarts": 0}
    with with_gpus(client, "one", "two", None, None), dask.config.set(settings):
        with pytest.raises(dxgb.RecoveryError, match="lost its peers"):
            dxgb.train(client, CUDA, FEATURES, LABELS, callbacks=[stalled])
        dxgb.train(client, {}, FEATURES, LABELS, callbacks=[stalled], n_workers=2)


def test_a_missing_nccl_is_named_and_not_retried(client):
    text = "[12:00:00] /src/collective/nccl_stub.cc:54: Failed to load NCCL from path: `libnccl.so.2`."
    with recorded_events() as events, pytest.raises(dxgb.ClusterError, match="cannot use NCCL"):
        dxgb.train(
            client,
            {},
            FEATURES,
            LABELS,
            callbacks=[raise_at(0, xgboost.core.XGBoostError(text))],
            n_workers=2,
        )
    assert not of_kind(events, AttemptFailed)


def test_ranks_with_other_numbers_of_validation_batches_stay_in_step(client):
    def making_matrices(add_margins):
        """As `inplace_predict` does on a GPU, here with another number of them on each rank."""

        def add(booster, batches, *arguments):
            batches = list(batches)
            for _ in range(len(batches[0])):
                xgboost.DMatrix(batches[0])
            return add_margins(booster, batches, *arguments)

        return add

    rows, labels = signal(9, seed=1)
    with (
        patched_on(client, None, validation, "add_margins", making_matrices),
        patched_on(client, None, preparation, "RESIDENT_VALIDATION_BYTES", lambda _: 0),
    ):
        model = dxgb.train(
            client, {}, FEATURES, LABELS, None, history := {}, eval_set=[(rows, labels)], n_workers=2
        )
    error = np.sqrt(np.mean((model.inplace_predict(rows) - labels) ** 2))
    assert history["validation_0"]["rmse"][-1] == pytest.approx(error)


def test_data_of_gpu_libraries_is_read_through_their_own_conversions(client):
    table = frame(200)
    array = type("ndarray", (), {"__module__": "cupy._core.core", "get": lambda _: FEATURES})()
    cudf = type("DataFrame", (), {"__module__": "cudf.core.dataframe", "to_pandas": lambda _: table})()
    assert_same_model(dxgb.train(client, {}, array, LABELS), oracle({}, FEATURES, LABELS), FEATURES)
    model = dxgb.train(client, {}, cudf, "y")
    assert dxgb.predict(client, model, cudf).equals(dxgb.predict(client, model, table))
