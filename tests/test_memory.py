"""Raw data waits on disk, and binned data goes there if it must."""

from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, get_worker

import dxgb
from dxgb.data.loading import load
from dxgb.driver import sizing
from dxgb.events import AttemptFailed, AttemptStarted, Notice
from dxgb.worker import preparation
from tests.clusters import leftovers, of_kind, recorded_events, start_cluster, wait_until
from tests.faults import AtRounds
from tests.samples import SAMPLED, assert_same_model, binary, chunked, oracle


def list_scratch_into(path):
    def action(_):
        files = Path(get_worker().local_directory).glob("dxgb-*")
        path.write_text("\n".join(f"{file.name} {file.stat().st_size}" for file in files))

    return AtRounds([1], action)


def test_lazy_partitions_wait_on_disk_and_give_the_model_of_persisted_ones(client, tmp_path):
    X = da.random.default_rng(0).random((400_000, 50), np.float32, chunks=(50_000, 50))
    y = X[:, 0] + X[:, 1]
    options = {"num_boost_round": 2, "n_workers": 1, "callbacks": [list_scratch_into(tmp_path / "files")]}
    spooled = dxgb.train(client, {"max_bin": 16}, X, y, **options)
    on_disk = sum(int(line.split()[1]) for line in (tmp_path / "files").read_text().splitlines())
    assert on_disk >= X.nbytes - 32 * 2**20
    wait_until(lambda: not leftovers(client))
    persisted = dxgb.train(client, {"max_bin": 16}, *client.persist([X, y]), num_boost_round=2, n_workers=4)
    assert_same_model(spooled, persisted, X[:1000].compute())


def test_external_memory_gives_the_same_model_cold_and_warm(client, tmp_path, monkeypatch):
    features, labels = binary(levels=None)
    features[::5, 1] = np.nan
    data = chunked(features, labels)
    expected = dxgb.train(client, SAMPLED, *data, num_boost_round=20)
    monkeypatch.setattr(sizing.Workload, "memory_bytes", lambda *_: 2**40)
    with recorded_events() as events:
        half = dxgb.train(client, SAMPLED, *data, callbacks=[list_scratch_into(tmp_path / "files")])
    assert ".page" in (tmp_path / "files").read_text()
    assert any("external memory" in notice.text for notice in of_kind(events, Notice))
    assert_same_model(dxgb.train(client, SAMPLED, *data, xgb_model=half, n_workers=2), expected, features)
    wait_until(lambda: not leftovers(client))


def test_a_disk_that_is_too_small_is_refused_with_the_figures(client, monkeypatch):
    monkeypatch.setattr(sizing.Workload, "matrix_bytes", lambda _: 2**51)
    with pytest.raises(dxgb.ClusterError, match=r"needs 1,073,741,824 MiB in \S+, which has [\d,]+ MiB free"):
        dxgb.train(client, {}, *binary(), n_workers=2)


def test_rows_too_many_even_for_external_memory_are_refused_before_the_worker_dies():
    X = da.random.default_rng(0).integers(0, 4, (3_000_000, 2), np.int8, chunks=(200_000, 2))
    with start_cluster(1, memory_limit="600MiB") as cluster, Client(cluster) as client:
        workers = client.nthreads()
        with pytest.raises(dxgb.ClusterError, match=r"needs 6\d\d MiB .* limit is 600 MiB. Add workers"):
            dxgb.train(client, {"objective": "multi:softprob", "num_class": 5}, X, X[:, 0])
        assert client.nthreads() == workers


def test_more_data_than_the_workers_memory_limit_trains():
    X = da.random.default_rng(0).integers(0, 4, (1_600_000, 100), np.int8, chunks=(40_000, 100))
    with (
        start_cluster(1, memory_limit="600MiB") as cluster,
        Client(cluster) as client,
        recorded_events() as events,
    ):
        model = dxgb.train(client, {"max_depth": 2, "eta": 1}, X, X[:, 0], num_boost_round=1)
    (attempt,) = of_kind(events, AttemptStarted)
    assert attempt.ranks[0].nbytes > attempt.ranks[0].memory_limit
    sample = X[:100].compute(scheduler="sync")
    assert model.inplace_predict(sample) == pytest.approx(sample[:, 0], abs=1e-3)


def test_dask_plans_transfers_by_a_blocks_full_size_and_counts_none_of_it_as_memory(client):
    X = da.ones((400_000, 25), dtype=np.float32, chunks=-1)
    with dxgb.Dataset(X, X[:, 0]) as data:
        dxgb.train(client, {}, data, num_boost_round=1)
        (key,) = (key for key in client.who_has() if load.__name__ in key[0])
        assert client.nbytes([key], summary=False)[key] > X.nbytes
        in_memory = client.run(lambda dask_worker: dask_worker.data.fast.total_weight)
        assert max(in_memory.values()) < X.nbytes / 10


def test_validation_sets_share_one_budget():
    X = da.random.default_rng(0).random((1_600_000, 50), np.float32, chunks=(50_000, 50))
    sets = [
        (part, part[:, 0]) for part in (X[start : start + 200_000] for start in range(0, len(X), 200_000))
    ]
    with (
        start_cluster(1, memory_limit="700MB") as cluster,
        Client(cluster) as client,
        recorded_events() as events,
    ):
        model = dxgb.train(
            client, {}, X[:2000], X[:2000, 0], None, history := {}, eval_set=sets, num_boost_round=2
        )
    assert not of_kind(events, AttemptFailed)
    for number in (0, 7):
        rows = sets[number][0].compute(scheduler="sync")
        error = np.sqrt(np.mean((model.inplace_predict(rows) - rows[:, 0]) ** 2))
        assert history[f"validation_{number}"]["rmse"][-1] == pytest.approx(error, 1e-5)


@pytest.mark.parametrize("params", [{}, {"tree_method": "approx"}, {"rate_drop": 0.5}])
def test_validation_from_disk_scores_as_from_memory(monkeypatch, params):
    def scores():
        data, history = dxgb.Dataset(*binary(300, 1), base_margin=np.linspace(0, 1, 300)), {}
        dxgb.train(None, params, *binary(), None, history, eval_set=[data], xgb_model=old, num_boost_round=4)
        return history["validation_0"]["rmse"]

    old = oracle(params, *binary(), 3)
    from_memory = scores()
    monkeypatch.setattr(preparation, "RESIDENT_VALIDATION_BYTES", 0)  # the embedded worker is in this process
    assert scores() == pytest.approx(from_memory, 1e-6)
