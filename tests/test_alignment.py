"""Rows keep their labels, and bad rows are refused."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dxgb
from dxgb.events import DataSurveyed
from tests.clusters import of_kind, recorded_events
from tests.samples import BINARY, assert_same_model, chunked, frame, oracle, signal

COLUMNS = list("abcde")


def assert_learns(table, model, **fields):
    features = table[COLUMNS] if model.feature_names else table[COLUMNS].to_numpy()
    assert_same_model(model, oracle({}, features, table.y, **fields), features, tolerance=1e-4)


@pytest.mark.parametrize(
    ("feature_chunks", "label_chunks"),
    [((70, 30), (50, 50)), ((25,) * 4, (34, 33, 33)), ((30, 40, 0, 30), (20, 40, 10, 30)), ((100,), (1, 99))],
)
@pytest.mark.parametrize("known", [True, False])
def test_arrays_chunked_differently_are_aligned(client, feature_chunks, label_chunks, known):
    table, weights = frame(100), np.linspace(0.5, 2, 100, dtype=np.float32)
    X = da.from_array(table[COLUMNS].to_numpy(), (feature_chunks, (2, 3)))
    y, w = da.from_array(table.y.to_numpy(), (label_chunks,)), da.from_array(weights, 13)
    if not known:
        X, y = X[da.ones(100, dtype=bool, chunks=(feature_chunks,))], y[y > -99]
    assert_learns(table, dxgb.train(client, {}, X, y, sample_weight=w, n_workers=3), weight=weights)


def test_many_tiny_chunks_are_joined(client):
    table = frame(1200)
    with recorded_events() as events:
        model = dxgb.train(client, {}, *chunked(table[COLUMNS].to_numpy(), table.y.to_numpy(), parts=300))
    assert of_kind(events, DataSurveyed)[0].partitions == 1
    assert_learns(table, model)


@pytest.mark.parametrize("labels", ["series", "array", "local series", "local array"])
def test_frames_partitioned_differently_are_aligned(client, labels):
    table = frame(300)
    y = {
        "series": dd.from_pandas(table.y, 3),
        "array": da.from_array(table.y.to_numpy(), 70),
        "local series": table.y,
        "local array": table.y.to_numpy(),
    }[labels]
    assert_learns(table, dxgb.train(client, {}, dd.from_pandas(table[COLUMNS], 4), y, n_workers=2))


@pytest.mark.parametrize("reads", ["once", "twice", "as arrays"])
def test_small_parquet_files_that_dask_fuses_differently(client, tmp_path, reads):
    table = frame(1200)
    for number in range(12):
        table[number * 100 : number * 100 + 100].to_parquet(tmp_path / f"{number:02}.parquet", index=False)
    lazy = dd.read_parquet(tmp_path)
    X, y = {
        "once": (lazy[COLUMNS], lazy["y"]),
        "twice": (dd.read_parquet(tmp_path, columns=COLUMNS), dd.read_parquet(tmp_path, columns=["y"])["y"]),
        "as arrays": (lazy[COLUMNS].to_dask_array(), lazy["y"].to_dask_array()),
    }[reads]
    assert_learns(table, dxgb.train(client, {}, X, y, n_workers=3))


@pytest.mark.parametrize("step", ["shuffle", "merge"])
def test_features_and_labels_from_one_lazy_shuffle(client, step):
    table = frame(1000).assign(key=np.arange(1000))
    if step == "shuffle":
        lazy = dd.from_pandas(table, 6).shuffle("key", ignore_index=True)
    else:
        labels = dd.from_pandas(table[["key", "y"]].sample(frac=1, random_state=0), 5, sort=False)
        lazy = dd.from_pandas(table.drop(columns="y"), 6).merge(labels, on="key", broadcast=False)
    assert_learns(table, dxgb.train(client, {}, lazy[COLUMNS], lazy["y"], n_workers=4))


@pytest.mark.parametrize("method", ["p2p", "disk"])
def test_arrays_from_separate_shuffles_are_refused(client, method):
    table = dd.from_pandas(frame(1000).assign(key=np.arange(1000)), 6)
    lazy = table.shuffle("key", ignore_index=True, shuffle_method=method)
    with pytest.raises(ValueError, match="separate shuffles"):
        dxgb.train(client, {}, lazy[COLUMNS].to_dask_array(), lazy["y"].to_dask_array())


def test_labels_in_another_order_are_aligned_on_the_index_or_refused(client):
    table = frame(400).set_axis(range(1000, 1400))
    shuffled = table.y.sample(frac=1, random_state=0)
    assert_learns(table, dxgb.train(client, {}, table[COLUMNS], shuffled))
    model = dxgb.XGBRegressor(client=client, n_estimators=5).fit(table, "y")
    for labels in (
        shuffled,
        shuffled.set_axis(shuffled.index.astype(float)),
        dd.from_pandas(shuffled, 1, sort=False),
    ):
        assert model.score(table, labels) == pytest.approx(model.score(table, table.y))
    X = dd.from_pandas(table[COLUMNS], 4)
    within = dd.from_pandas(table.y, 4).map_partitions(lambda part: part[::-1])
    assert_learns(table, dxgb.train(client, {}, X, within))
    with pytest.raises(ValueError, match=r"index of the labels .* another order"):
        dxgb.train(client, {}, X, dd.from_pandas(shuffled, 4, sort=False))


@pytest.mark.parametrize("reset", ["features", "labels"])
@pytest.mark.parametrize("lazy", [True, False])
def test_an_index_that_may_have_been_reset_pairs_no_rows(client, reset, lazy):
    table = frame(400).sample(frac=1, random_state=0)
    data = {"features": table[COLUMNS], "labels": table.y}
    data[reset] = data[reset].reset_index(drop=True)
    X, y = (dd.from_pandas(each, 1, sort=False) if lazy else each for each in data.values())
    with pytest.raises(ValueError, match="may have been reset"):
        dxgb.train(client, {}, X, y)
    assert_learns(table, dxgb.train(client, {}, X, table.y.to_numpy()))


@pytest.mark.parametrize("lazy", [True, False])
def test_different_lengths_give_both_counts(client, lazy):
    features, labels = signal(100)
    data = (da.from_array(features, 50), da.from_array(labels[:90], 45)) if lazy else (features, labels[:90])
    with pytest.raises(ValueError, match="100 rows of features but 90 labels"):
        dxgb.train(client, {}, *data)


def test_a_zero_weight_is_only_a_zero_weight(client):
    features, labels = signal(levels=None)
    weights = (np.arange(2000) >= 1000).astype(np.float32)
    spoiled = np.where(weights[:, None] > 0, features, features * 50)
    X, y, w = chunked(spoiled, np.where(weights > 0, labels, 1e4), weights, parts=4)
    model = dxgb.train(client, {}, X, y, sample_weight=w, n_workers=4)
    kept = chunked(features[1000:], labels[1000:], weights[1000:], parts=2)
    assert_same_model(model, dxgb.train(client, {}, kept[0], kept[1], sample_weight=kept[2]), features)


def test_empty_partitions_and_more_workers_than_rows(client):
    table = frame(400).assign(kind=np.tile(["p", "q"], 200))
    lazy = dd.from_pandas(table, 8)
    model = dxgb.train(client, {}, lazy[lazy.index.to_series() >= 300], "y", n_workers=4)
    rows = table[300:].astype({"kind": "category"})
    assert_same_model(model, oracle({}, rows.drop(columns="y"), rows.y), rows.drop(columns="y"))
    assert dxgb.train(client, {}, table[:2], "y", n_workers=4).num_boosted_rounds() == 10
    for nothing in (lazy[lazy.a > 99], table[:0]):
        with pytest.raises(ValueError, match="no rows"):
            dxgb.train(client, {}, nothing, "y")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("y", np.nan, r'Partition 2 has 1 labels that are NaN \(column "y"\)'),
        ("y", 2, r'Partition 2 of the training data has labels from 0 to 2 \(column "y"\)'),
        ("c", np.inf, 'Partition 2 has 1 values in column "c" that are infinite'),
        ("c", 1e300, "too large for float32"),
        ("w", -1, r'Partition 2 has 1 weights that are negative \(column "w"\)'),
    ],
)
def test_a_bad_value_is_refused_with_its_partition_and_column(client, column, value, message):
    table = frame(400).assign(y=np.arange(400) % 2, w=1).astype(float)
    table.loc[250, column] = value
    with pytest.raises(ValueError, match=message):
        dxgb.train(client, BINARY, dd.from_pandas(table, 4), "y", sample_weight="w")


def test_a_partition_with_other_columns(client):
    def parts(second):
        return dd.from_delayed(
            [dask.delayed(frame)(100), dask.delayed(second)], meta=frame(0), verify_meta=False
        )

    with pytest.raises(ValueError, match=r"Partition 1 has other columns .* 'c', 'z'"):
        dxgb.train(client, {}, parts(frame(100).rename(columns={"c": "z"})), "y")
    with pytest.raises(ValueError, match='Partition 1 has text or categories in column "c"'):
        dxgb.train(client, {}, parts(frame(100).assign(c="text")), "y")
    reordered = dxgb.train(client, {}, parts(frame(100, 1)[list("yedcba")]), "y")
    assert_learns(pd.concat([frame(100), frame(100, 1)]), reordered)
