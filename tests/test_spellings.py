"""One value is one id, category or class however it is typed, and a date is no category."""

from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dxgb
from dxgb.data import tables
from dxgb.data.fields import QID, encode_fields
from dxgb.data.schema import Recoder, unite
from dxgb.model.dictionary import schema_of
from tests.samples import frame, oracle


def ids(values, dtype=None):
    return encode_fields({QID: pd.Series(values, dtype=dtype)}, 0, False)[0][QID].tolist()


def test_an_id_depends_on_neither_its_type_nor_its_neighbours():
    forms = [
        ids([1.0, 2.5]),
        ids([1.0, 2.5], "float32"),
        ids([1.0, 2.5], "category"),
        ids([1, 2.5], object),
        ids(["1", "2.5"]),
        ids(["1.0", "2.5"]),
        ids([Decimal("1.00"), Decimal("2.50")]),
    ]
    assert forms == [[*ids([1]), *ids([2.5])]] * len(forms)
    assert ids([1e16, 0.5])[0] == ids(["1e+16"])[0] == 10**16
    assert ids([2.0**63]) == ids([2**63], "uint64")
    assert ids([0.1], "float32") == ids([0.1])
    assert ids([1], "m8[s]") == ids([1000], "m8[ms]")
    days = [ids(["2020-01-02"], dtype) for dtype in ("M8[s]", "M8[ns]", "str")]
    assert days == [ids([date(2020, 1, 2)])] * 3


def test_different_ids_stay_apart_and_text_keeps_its_hash():
    assert len({*ids(["7", "007", "1.1", "1.10", "a"]), *ids([1e20, 2e20, np.inf])}) == 8
    hashes = pd.util.hash_array(np.array(["a", "b"], object)).view(np.int64)
    assert ids(["a", "b"]) == hashes.tolist()


def column(*names, dtype=None):
    return tables.encode(pd.DataFrame({"kind": pd.Series(names, dtype=dtype).astype("category")}))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (column(Decimal("1.50"), Decimal("2.00")), column(Decimal("1.5"), Decimal(2))),
        (column(Decimal("1.50"), Decimal("2.00")), column(1.5, 2.0)),
        (column(Decimal("1.00"), Decimal("2.00")), column(1, 2)),
        (column("1.0", "2.0"), column(1, 2)),
        (column(10**16, 3), column(1e16, 3, 2.5)),
        (column(123456792, 3), column(123456792, 3, 1e-5, dtype="float32")),
        (column(2**63, 3, dtype="uint64"), column(2.0**63, 3)),
    ],
)
def test_a_number_is_one_category_in_all_partitions_and_in_prediction(one, other):
    for (values, schema), (other_values, other_schema) in ((one, other), (other, one)):
        both = unite(schema, other_schema, "")
        assert len(both.categories[0]) == max(len(values), len(other_values))
        codes = Recoder(both, schema)(values)[:2]
        assert not np.isnan(codes).any()
        np.testing.assert_array_equal(codes, Recoder(both, other_schema)(other_values)[:2])
        if len(values) == len(other_values) and schema.categories[0].tolist() != ["1.0", "2.0"]:
            np.testing.assert_array_equal(Recoder(other_schema, schema)(values), other_values)


def test_text_that_only_looks_like_the_same_number_is_another_name():
    values, schema = column("1.10")
    assert np.isnan(Recoder(column("1.1")[1], schema)(values)).all()


def test_decimal_classes_are_scored_and_continued_in_another_spelling(client):
    table = frame(200)
    features, high = table.drop(columns="y"), table.y > 0
    long, short = (
        high.map({False: Decimal(a), True: Decimal(b)}) for a, b in (("1.50", "2.0"), ("1.5", "2"))
    )
    model = dxgb.XGBClassifier(n_estimators=3).fit(features, long)
    assert model.score(features, short) == model.score(features, long) > 0.7
    later = dxgb.XGBClassifier(n_estimators=3).fit(features, short, xgb_model=model)
    expected = dxgb.XGBClassifier(n_estimators=6).fit(features, high)
    np.testing.assert_allclose(later.predict_proba(features), expected.predict_proba(features), atol=1e-5)


def test_dates_are_no_categories_unless_the_old_model_has_them(client, tmp_path):
    table = frame(200).assign(date=np.resize(["2024-05-01", "2024-05-02"], 200))
    table.to_parquet(tmp_path, partition_cols=["date"])
    days = table.assign(date=pd.to_datetime(table.date).astype("category"))
    for data in (dd.read_parquet(tmp_path), table, days):
        with pytest.raises(dxgb.InputError, match='column "date" are dates'):
            dxgb.train(client, {}, data, "y")
    with pytest.raises(dxgb.InputError, match='column "date" are dates'):
        dxgb.cv(client, {}, table, "y")
    old = oracle({}, table.drop(columns="y").astype({"date": "category"}), table.y, 2)
    model = dxgb.train(client, {}, table.assign(date="2024-05-03"), "y", xgb_model=old, num_boost_round=1)
    assert len(schema_of(model).categories[5]) == 3
    assert len(dxgb.predict(client, model, table)) == 200
