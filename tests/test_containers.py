"""Data keeps its names, text and missing values, whatever it comes in."""

from collections import namedtuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dxgb
from tests.samples import assert_same_model, chunked, frame, margins, oracle, signal

TABLE = frame(300)[["a", "b", "y"]].assign(town=np.resize(["Oslo", "Zürich", None], 300))
TABLE = TABLE.assign(a=TABLE.a.mask(TABLE.index % 7 == 0), y=TABLE.y + 3 * (TABLE.town == "Oslo"))
FEATURES = TABLE.drop(columns="y").astype({"town": "category"})
TURNED = TABLE.iloc[:, ::-1]


def records(table):
    return table.astype({"town": object}).to_records(index=False)


def masked_records(table):
    array = records(table.fillna({"a": -9999, "town": "?"})).view(np.ndarray)
    array = array.astype([(name, "S9" if name == "town" else ">f4") for name in table.columns], copy=False)
    return np.ma.array(array, mask=list(map(tuple, table.isna().to_numpy())))


TABLES = {
    "polars": pl.from_pandas,
    "polars categories": lambda table: pl.from_pandas(table).cast({"town": pl.Categorical}),
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
    "stream": lambda table: pa.Table.from_pandas(table.set_axis(table.index[::-1].tolist())).to_reader(),
    "records": records,
    "dask records": lambda table: da.from_array(records(table), 100),
    "dicts": lambda table: table.to_dict("records"),
    "named tuples": lambda table: [namedtuple("Row", table.columns)(*row) for row in table.to_numpy()],
}


@pytest.fixture(scope="module")
def expected():
    return oracle({}, FEATURES, TABLE.y)


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_a_table_is_predicted_by_name(client, expected, convert):
    found = dxgb.predict(client, expected, convert(TURNED))
    np.testing.assert_allclose(np.asarray(found), margins(expected, FEATURES), atol=1e-5)


def test_a_masked_structured_array_of_bytes():
    table = TABLE.replace({"Zürich": "Zug"})
    features = table.drop(columns="y").astype({"town": "category"})
    model = oracle({}, features, table.y)
    found = dxgb.predict(None, model, masked_records(table.iloc[:, ::-1]))
    np.testing.assert_allclose(found, margins(model, features), atol=1e-5)


@pytest.mark.parametrize("kind", ["lazy polars", "stream", "dask records"])
def test_a_table_is_trained_on_validated_and_scored_by_name(client, expected, kind):
    convert = TABLES[kind]
    model = dxgb.XGBRegressor(n_estimators=10)
    model.fit(convert(TABLE), "y", eval_set=[(convert(TURNED.assign(day=pd.Timestamp(0))), "y")])
    assert_same_model(model.get_booster(), expected, FEATURES)
    error = np.mean((margins(expected, FEATURES) - TABLE.y) ** 2)
    assert model.evals_result()["validation_0"]["rmse"][-1] == pytest.approx(error**0.5, rel=1e-4)
    assert model.score(convert(TURNED), "y") == pytest.approx(1 - error / TABLE.y.var(ddof=0), rel=1e-4)


def test_rows_without_an_index_pair_by_position(client, expected):
    backwards = TABLE.set_axis(TABLE.index[::-1])
    for features, labels in (
        (pl.from_pandas(FEATURES), backwards.y),
        (backwards.drop(columns="y"), pl.Series(TABLE.y)),
        (dd.from_pandas(backwards.drop(columns="y"), 3, sort=False), pa.array(TABLE.y)),
    ):
        assert_same_model(dxgb.train(client, {}, features, labels), expected, FEATURES)
    shifted = dxgb.predict(client, expected, backwards, base_margin=pl.Series(TABLE.b))
    np.testing.assert_array_equal(shifted, dxgb.predict(client, expected, TABLE, base_margin=TABLE.b))


def test_polars_names_classes_and_queries(client):
    table = pl.from_pandas(TABLE.assign(town=TABLE.town.fillna("Bern"), qid=TABLE.index // 10))
    labels = table["town"].cast(pl.Enum(["Zürich", "Oslo", "Bern"]))
    classifier = dxgb.XGBClassifier(n_estimators=2).fit(table.drop("town"), labels)
    assert classifier.classes_.tolist() == ["Bern", "Oslo", "Zürich"]
    assert classifier.score(table, labels) == np.mean(classifier.predict(table) == labels.to_numpy())
    ranker = dxgb.XGBRanker(n_estimators=2).fit(table.to_arrow(), table["y"] > 1)
    assert "qid" not in ranker.feature_names_in_


class Labelled:
    columns, shape = ("b", "a"), (300, 2)

    def __array__(self, *_, **__):
        return TABLE[["b", "a"]].to_numpy()


def test_a_container_that_is_not_understood_is_refused(expected):
    for call in (
        lambda: dxgb.Dataset(Labelled(), TABLE.y),
        lambda: dxgb.Dataset(FEATURES, Labelled()),
        lambda: dxgb.predict(None, expected, Labelled()),
        lambda: dxgb.predict(None, expected, FEATURES, base_margin=Labelled()),
    ):
        with pytest.raises(dxgb.InputError, match="is a Labelled"):
            call()
    with pytest.raises(dxgb.InputError, match="another order"):
        dxgb.Dataset(FEATURES, pl.from_pandas(TABLE).lazy().select("y"))


@pytest.mark.parametrize("lazy", [False, True])
def test_masked_features_are_missing_and_masked_fields_are_refused(client, lazy):
    features, labels = signal(300)
    features = np.round(features * 5)
    hidden = np.random.default_rng(0).random(features.shape) < 0.2
    masked = np.ma.array(np.where(hidden, -9999, features).astype(int), mask=hidden)
    given = da.from_array(masked, (100, 2), asarray=False) if lazy else masked
    features[hidden] = np.nan
    model = dxgb.train(client, {}, given, labels)
    assert_same_model(model, oracle({}, features, labels), features)
    np.testing.assert_array_equal(np.asarray(dxgb.predict(client, model, given)), margins(model, features))
    field = np.ma.array(np.ones(300, int), mask=hidden[:, 0])
    field = chunked(field, parts=7)[0] if lazy else field
    for name in ("labels", "weight", "qid", "base_margin"):
        with pytest.raises(dxgb.InputError, match="that are NaN"):
            dxgb.train(client, {}, dxgb.Dataset(features, **{"labels": labels, name: field}))


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.array(["a", "b"] * 2, mask=[0, 0, 0, 1]),
        ["a", "b", "a", np.nan],
        ["a", "b", "a", np.ma.masked],
        pl.Series(["a", "b", "a", None]),
    ],
    ids=["masked", "list", "masked item", "polars"],
)
def test_a_missing_class_is_not_scored(labels):
    model = dxgb.XGBClassifier()
    booster = oracle({"objective": "binary:logistic"}, np.eye(4), [0, 1, 0, 1], 1)
    booster.set_attr(dxgb_classes='["a", "b"]')
    model.load_model(booster.save_raw())
    with pytest.raises(dxgb.InputError, match="1 labels that are NaN"):
        model.score(np.eye(4), labels)


def test_names_given_beside_the_data_count():
    model = oracle({}, TABLE[["a", "b"]], TABLE.y)
    turned = dxgb.Dataset(TABLE[["b", "a"]].to_numpy(), feature_names=["b", "a"])
    np.testing.assert_array_equal(dxgb.predict(None, model, turned), margins(model, TABLE[["a", "b"]]))
    weights = pd.Series({"town": 3, "b": 2, "a": 1})
    assert dxgb.Dataset(TABLE, "y", feature_weights=weights).feature_weights.tolist() == [1, 2, 3]
