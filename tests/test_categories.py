import decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

import dxgb
from dxgb.model.dictionary import schema_of
from tests.samples import assert_same_model, margins, oracle

EFFECTS = dict(
    zip(
        [*"abcdefgh", "Zürich", "Zug", "東京", "京都"], [3, -2, 5, 0, -4, 1, 9, -9, 7, -7, 4, -5], strict=True
    )
)


def rows(names, count=600, seed=0, missing=0.0):
    random = np.random.default_rng(seed)
    kind = pd.Series(random.choice(list(names), count)).mask(random.random(count) < missing)
    x = random.integers(0, 10, count).astype(float)
    return pd.DataFrame({"x": x, "kind": kind, "y": kind.map(EFFECTS).astype(float).fillna(2) + x / 10})


def as_categories(table):
    return table.drop(columns="y").astype({"kind": "category"})


def partitions(*tables):
    return dd.from_delayed([dask.delayed(table) for table in tables], meta=tables[0][:0], verify_meta=False)


@pytest.mark.parametrize("dtype", ["category", "str", object, pd.ArrowDtype(pa.string())])
def test_partitions_that_know_different_categories_share_one_dictionary(client, tmp_path, dtype):
    tables = [rows("abcdef"), rows("bdf", seed=1), rows("a", 0), rows("a", 50, missing=1)]
    typed = [t.assign(kind=t.kind.astype(dtype)) for t in tables]
    model = dxgb.train(client, {}, partitions(*typed), "y", n_workers=4)
    whole = pd.concat(tables)
    model.save_model(tmp_path / "model.json")
    plain = xgboost.Booster(model_file=tmp_path / "model.json")
    expected = oracle({}, as_categories(whole), whole.y)
    assert_same_model(plain, expected, as_categories(whole))
    assert_same_model(plain, expected, as_categories(tables[1]))


def test_booleans_nullable_arrow_and_integer_categories(client):
    random = np.random.default_rng(0)
    plain = pd.DataFrame(random.integers(0, 2, (500, 8)), columns=list("abcdefgh")).astype(float)
    plain = plain.mask(random.random(plain.shape) < [0, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0])
    labels = plain.fillna(-1) @ np.arange(1, 9)
    plain["h"] = (plain.h * 40 + 2).astype("int32").astype("category")
    typed = plain.astype({"a": bool, "b": "boolean", "c": "Int16", "d": "Float64", "e": "int64[pyarrow]"})
    typed["f"] = plain.f.map(bool, na_action="ignore").astype(object)
    typed["g"] = plain.g.map(decimal.Decimal, na_action="ignore").astype(object)
    model = dxgb.train(client, {}, typed, labels, n_workers=2)
    assert_same_model(model, oracle({}, plain, labels), plain)
    lost_dtype = typed.astype({"h": int})
    np.testing.assert_array_equal(dxgb.predict(client, model, lost_dtype), margins(model, plain))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pd.date_range("2020-01-01", periods=600), "holds dates or times.*month"),
        ([f"order-{n}" for n in range(600)], "600 different values in 600 rows"),
        ([1, "one"] * 300, "neither numbers nor text"),
    ],
)
def test_a_column_that_cannot_be_a_feature_gets_advice(client, column, message):
    with pytest.raises(ValueError, match=message):
        dxgb.train(client, {}, rows("ab").assign(extra=column), "y")


def test_an_unseen_category_is_missing_also_when_only_validation_has_it(client):
    training, validation, history = rows("abcdef", missing=0.2), rows("abg", seed=1), {}
    model = dxgb.train(client, {}, training, "y", None, history, eval_set=[(validation, "y")], n_workers=2)
    as_missing = validation.assign(kind=validation.kind.mask(validation.kind == "g"))
    expected = margins(dxgb.train(client, {}, training, "y"), as_categories(as_missing))
    np.testing.assert_array_equal(margins(model, as_categories(validation)), expected)
    np.testing.assert_array_equal(dxgb.predict(client, model, validation.replace({"g": "new"})), expected)
    assert history["validation_0"]["rmse"][-1] == pytest.approx(
        np.sqrt(np.mean((expected - validation.y) ** 2))
    )


@pytest.mark.parametrize("params", [{}, {"max_cat_to_onehot": 1}, {"tree_method": "approx"}])
@pytest.mark.parametrize("trainer", ["dxgb", "xgboost"])
def test_a_warm_start_appends_categories_and_keeps_old_predictions(client, params, trainer):
    yesterday, today = rows("bcdef", missing=0.2), rows("adgh", seed=1, missing=0.2)
    if trainer == "dxgb":
        old = dxgb.train(client, params, yesterday, "y", num_boost_round=20)
    else:
        old = oracle(params, as_categories(yesterday), yesterday.y, 20)
    model = dxgb.train(client, params, today, "y", xgb_model=old, num_boost_round=30, n_workers=3)
    both = pd.concat([yesterday, today])
    before = dxgb.predict(client, old, both)
    np.testing.assert_array_equal(dxgb.predict(client, model, both, iteration_range=(0, 20)), before)
    np.testing.assert_allclose(margins(model, as_categories(today)), today.y, atol=0.1)
    names = dict(model.get_categories(export_to_arrow=True).to_arrow())["kind"].to_pylist()
    assert names == list("bcdefagh")


def test_names_outside_ascii(client, tmp_path):
    first, second = rows(["Zürich", "Zug", "a"]), rows(["東京", "京都", "Zürich"], seed=1)
    dxgb.train(client, {}, first, "y", num_boost_round=25).save_model(tmp_path / "old.ubj")
    both = pd.concat([first, second], ignore_index=True)
    model = dxgb.train(
        client, {}, partitions(first, second), "y", xgb_model=tmp_path / "old.ubj", num_boost_round=25
    )
    np.testing.assert_allclose(
        dxgb.predict(client, model, dd.from_pandas(both, 5)).compute(), both.y, atol=0.1
    )
    foreign = oracle({}, as_categories(second), second.y, 25)
    np.testing.assert_allclose(margins(model, as_categories(second)), second.y, atol=0.1)
    np.testing.assert_allclose(dxgb.predict(client, foreign, second), second.y, atol=0.1)


def test_codes_in_an_array_with_feature_types(client):
    table = rows("abcdef")
    features = np.column_stack([table.x, table.kind.astype("category").cat.codes])
    options = {"feature_types": ["q", "c"], "feature_names": ["x", "kind"]}
    model = dxgb.train(client, {}, features, table.y, options, n_workers=2)
    expected = oracle({}, features, table.y, **options)
    np.testing.assert_allclose(
        dxgb.predict(client, model, features), expected.inplace_predict(features), atol=1e-5
    )
    with pytest.raises(ValueError, match='-1 in column "kind"'):
        dxgb.train(client, {}, features - 1, table.y, options)


def test_large_integer_categories_must_keep_their_dtype(client):
    table = pd.DataFrame({"shop": pd.Categorical(100_000_000 + np.arange(60) % 6), "y": np.arange(60) % 6})
    model = dxgb.train(
        client, {}, table, "y", num_boost_round=30, eval_set=[(table.assign(day=pd.Timestamp(0)), "y")]
    )
    np.testing.assert_allclose(dxgb.predict(client, model, table), table.y, atol=0.05)
    with pytest.raises(ValueError, match="category dtype"):
        dxgb.predict(client, model, table.astype(int))


def test_a_column_without_values_may_turn_out_to_be_text(client):
    empty, filled = rows("a", missing=1), rows("abc", seed=1)
    old = dxgb.train(client, {}, empty, "y", eval_set=[(filled, "y")])
    np.testing.assert_array_equal(
        dxgb.predict(client, old, filled), dxgb.predict(client, old, filled.assign(kind=None))
    )
    model = dxgb.train(client, {}, filled, "y", xgb_model=old[:6], num_boost_round=30, n_workers=2)
    np.testing.assert_allclose(margins(model, as_categories(filled)), filled.y, atol=0.1)
    assert model.attributes() == {
        "dxgb_params": "{}",
        "dxgb_stages": '[{"rounds": 6, "rows": 600}, {"rounds": 30, "rows": 600}]',
    }


def coded(*names, dtype=None):
    """Rows whose label is the position of their category's name."""
    return pd.DataFrame(
        {"kind": pd.Series(names * 40, dtype=dtype).astype("category"), "y": list(range(len(names))) * 40}
    )


def intervals(*edges):
    return coded(*pd.IntervalIndex.from_breaks(edges))


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        (coded(0.1, 0.2), coded(0.1, 0.2, dtype="float32")),
        (coded(decimal.Decimal("1.50"), decimal.Decimal(20)), coded("1.50", "20.0")),
        (intervals(0, 1.5, 3), coded("(0.0, 1.5]", "(1.5, 3.0]")),
        (intervals(0, 5, 10), intervals(0.0, 5.0, 10.0)),
        (coded(4.0, 5.0, 3.5), coded(4.0, 5.0)),
        (coded("10.0", "20.0"), coded(10, 20)),
        (coded(10, 20), coded("10.0", "20")),
        (coded("1", "1.0", "007", "7"), coded("1", "1.0", "007")),
        (coded(1, 2, 2**63, dtype="uint64"), coded(1, 2, dtype="uint64")),
    ],
    ids=[
        "float32",
        "decimals",
        "intervals as text",
        "intervals",
        "halves",
        "integers",
        "text",
        "all differ",
        "hashes",
    ],
)
def test_a_category_is_known_however_its_number_is_typed(client, trained, scored):
    model = dxgb.train(client, {"eta": 1}, trained, "y")
    np.testing.assert_allclose(dxgb.predict(client, model, scored), scored.y, atol=0.01)


def test_fractions_may_join_whole_categories_in_a_later_partition_or_stage(client):
    whole, halves = coded(4.0, 5.0), coded(4.0, 5.0, 3.5)
    old = dxgb.train(client, {"eta": 1}, whole, "y")
    for model in (
        dxgb.train(client, {"eta": 1}, partitions(whole, halves), "y"),
        dxgb.train(client, {"eta": 1}, halves, "y", xgb_model=old),
    ):
        assert len(schema_of(model).categories[0]) == 3
        np.testing.assert_allclose(dxgb.predict(client, model, halves), halves.y, atol=0.01)
    validated = dxgb.train(client, {}, whole, "y", eval_set=[(halves, "y")])
    assert schema_of(validated).categories[0].tolist() == [4, 5]
    as_text = dxgb.train(client, {"eta": 1}, coded("4", "5.0", "6.0"), "y", xgb_model=old)
    assert schema_of(as_text).categories[0].tolist() == [4, 5, 6]
    with pytest.raises(ValueError, match="all to text"):
        dxgb.predict(client, old, coded("four", "5"))


def test_missing_hides_no_text_category_as_in_xgboost(client):
    table = rows("abc", missing=0.2)
    features = as_categories(table)
    model = dxgb.train(client, {}, table, "y", {"missing": 0}, n_workers=2)
    matrix = xgboost.DMatrix(features, missing=0, enable_categorical=True)
    expected = oracle({}, features, table.y, missing=0)
    for found in (
        model.predict(matrix),
        *(dxgb.predict(client, m, table, missing=0) for m in (model, expected)),
    ):
        np.testing.assert_allclose(found, expected.predict(matrix), atol=1e-5)


@pytest.mark.parametrize("params", [{}, {"max_cat_to_onehot": 1}])
def test_an_integer_category_that_equals_missing_is_missing(client, params):
    table = rows("abcd", missing=0.2)
    table["kind"] = table.kind.map({"a": 3, "b": -1, "c": 0, "d": 8}).astype("Int64").astype("category")
    filled = table.assign(kind=table.kind.cat.remove_categories(-1))
    expected = dxgb.predict(client, dxgb.train(client, params, filled, "y", num_boost_round=20), filled)
    options = {"dmatrix_kwargs": {"missing": -1}, "eval_set": [(table.copy(), "y")], "n_workers": 2}
    old = dxgb.train(client, params, table, "y", **options)
    model = dxgb.train(client, params, table, "y", xgb_model=old, **options)
    for found in (
        *(dxgb.predict(client, model, each) for each in (table, filled, table.astype({"kind": float}))),
        margins(model, table.drop(columns="y")),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_category_that_the_old_trees_have_learnt_does_not_turn_missing(client):
    table = coded(-1, 0, 1)
    old = xgboost.XGBRegressor(n_estimators=3, missing=-1, n_jobs=1).fit(table[["kind"]], table.y)
    model = dxgb.train(client, {}, table, "y", xgb_model=old, num_boost_round=30)
    np.testing.assert_array_equal(
        dxgb.predict(client, model, table, iteration_range=(0, 3)), old.predict(table[["kind"]])
    )
    np.testing.assert_allclose(dxgb.predict(client, model, table), table.y, atol=0.01)


@pytest.mark.parametrize("params", [{}, {"multi_strategy": "multi_output_tree"}])
def test_many_categories_seen_only_in_validation_cost_no_more_than_their_names(client, params):
    table = rows("abcdefgh", missing=0.2).assign(
        y=lambda t: t.y + np.sin(np.arange(600)), z=lambda t: t.x - t.y
    )
    unseen = table.sample(5000, replace=True, random_state=0).assign(kind=[f"{n:05}" for n in range(5000)])
    labels, both = ["y", "z"] if params else "y", pd.concat([table, unseen], ignore_index=True)
    plain = dxgb.train(client, params, table, labels, num_boost_round=30)
    model = dxgb.train(client, params, table, labels, num_boost_round=30, eval_set=[(unseen, labels)])
    assert len(model.save_raw()) < len(plain.save_raw()) + 40 * len(unseen)
    expected = dxgb.predict(client, plain, both)
    np.testing.assert_array_equal(dxgb.predict(client, model, both), expected)
    features = both[model.feature_names].astype({"kind": "category"})
    np.testing.assert_array_equal(margins(model, features), expected)
    if not params:
        explained = (dxgb.predict(client, each, both[::50], pred_contribs=True) for each in (model, plain))
        np.testing.assert_allclose(*explained, atol=1e-5)


def test_quantities_that_have_turned_into_text_are_refused(client):
    table = rows("ab").assign(price=[str(n % 60 + 0.25) for n in range(600)])
    with pytest.raises(ValueError, match='column "price" is numbers'):
        dxgb.train(client, {}, table, "y")
    with pytest.raises(ValueError, match="would make 60 classes"):
        dxgb.train(client, {}, table, "price")
    assert dxgb.train(client, {}, table.astype({"price": "category"}), "y").feature_types[-1] == "c"
    model = dxgb.train(client, {"objective": "multi:softprob"}, table, "price", num_boost_round=1)
    assert dxgb.predict(client, model, table).shape == (600, 60)
