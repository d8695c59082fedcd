import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost

import dxgb
import dxgb.prediction.lazy
from tests.samples import chunked, frame, oracle

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated")

TABLE = frame(300).set_axis(pd.Index(np.random.default_rng(0).permutation(300) * 7, name="id"))
FEATURES = TABLE.drop(columns="y")
MODELS = {
    "regression": oracle({"max_depth": 3}, FEATURES, TABLE.y, 4),
    "classes": oracle(
        {"objective": "multi:softprob", "num_class": 3, "max_depth": 3}, FEATURES, np.arange(300) % 3, 4
    ),
}
OPTIONS = [
    {},
    {"output_margin": True, "iteration_range": (1, 3)},
    {"strict_shape": True},
    {"pred_leaf": True},
    {"pred_contribs": True},
    {"pred_interactions": True},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options) or "values")
@pytest.mark.parametrize("name", MODELS)
def test_every_output_equals_xgboosts_for_every_input(client, name, options):
    model = MODELS[name]
    expected = model.predict(xgboost.DMatrix(FEATURES), **options)
    shuffled_columns = TABLE[list("yecabd")].assign(when=pd.Timestamp(0))
    lazy = dd.from_pandas(shuffled_columns, 4, sort=False)
    for data in (
        shuffled_columns,
        FEATURES.to_numpy(),
        lazy,
        da.from_array(FEATURES.to_numpy(), ((100, 0, 200), (2, 3))),
    ):
        result = dxgb.predict(client, model, data, **options)
        assert hasattr(result, "compute") == hasattr(data, "compute")
        assert len(result.shape) == expected.ndim
        result = result.compute() if hasattr(result, "compute") else result
        np.testing.assert_allclose(result, expected, atol=1e-6)
        if hasattr(data, "columns") and expected.ndim <= 2:
            pd.testing.assert_index_equal(result.index, TABLE.index)


def test_it_is_lazy_and_its_result_can_be_assigned(client):
    def explode(part):
        raise ZeroDivisionError

    lazy = dd.from_pandas(TABLE, 5)
    result = dxgb.predict(client, MODELS["regression"], lazy.map_partitions(explode, meta=TABLE[:0]))
    with pytest.raises(ZeroDivisionError):
        result.compute()
    few = lazy[lazy.index.to_series() < 70]
    scored = few.assign(score=dxgb.predict(client, MODELS["regression"], few)).compute()
    np.testing.assert_array_equal(scored.score, MODELS["regression"].inplace_predict(scored[list("abcde")]))


def test_base_margins_and_linear_models(client):
    offset = np.linspace(0, 1, 300, dtype=np.float32)
    for model in (MODELS["regression"], oracle({"booster": "gblinear"}, FEATURES, TABLE.y)):
        expected = model.predict(xgboost.DMatrix(FEATURES, base_margin=offset))
        lazy = dd.from_pandas(TABLE.assign(offset=offset), 3, sort=False)
        np.testing.assert_allclose(
            dxgb.predict(client, model, lazy, base_margin="offset").compute(), expected, 1e-6
        )
        result = dxgb.predict(
            client, model, chunked(FEATURES.to_numpy())[0], base_margin=da.from_array(offset, 70)
        )
        np.testing.assert_allclose(result.compute(), expected, 1e-6)


@pytest.mark.parametrize("limit", [0, 2**30], ids=["scattered", "in the graph"])
def test_each_worker_gets_the_model_once(client, monkeypatch, limit):
    monkeypatch.setattr(dxgb.prediction.lazy, "_GRAPH_BYTES", limit)
    model = oracle({"max_depth": 10, "eta": 0.01}, FEATURES, TABLE.y, 60)

    def sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    before = sum(client.run(sent).values())
    result = dxgb.predict(client, model, da.zeros((400, 5), chunks=(10, 5))).compute()
    assert sum(client.run(sent).values()) - before < 4 * len(model.save_raw())
    np.testing.assert_array_equal(result, model.inplace_predict(np.zeros((400, 5))))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE.drop(columns="c"), {}, "lacks the model's columns 'c'"),
        (np.ones((3, 4)), {}, "4 columns and the model has 5"),
        (TABLE.assign(c="text"), {}, 'categories in column "c"'),
        (TABLE, {"iteration_range": (0, 9)}, "of 4 rounds"),
    ],
)
def test_data_that_does_not_fit_is_refused(data, options, message):
    with pytest.raises(dxgb.InputError, match=message):
        dxgb.predict(None, MODELS["regression"], data, **options)


def test_an_estimator_and_its_file_stop_at_the_best_round_and_a_booster_does_not(client, tmp_path):
    estimator = xgboost.XGBRegressor(early_stopping_rounds=5, learning_rate=0.9, n_jobs=1)
    estimator.fit(FEATURES[:200], TABLE.y[:200], eval_set=[(FEATURES[200:], TABLE.y[200:])], verbose=False)
    estimator.save_model(tmp_path / "model.json")
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    best, whole = estimator.predict(FEATURES), booster.inplace_predict(FEATURES)
    assert np.abs(best - whole).max() > 0.1
    for model, expected in ((estimator, best), (tmp_path / "model.json", best), (booster, whole)):
        np.testing.assert_array_equal(dxgb.predict(client, model, FEATURES), expected)


def test_a_warm_start_from_an_estimators_file_gives_a_plain_booster(client, tmp_path):
    xgboost.XGBRegressor(n_estimators=2).fit(FEATURES, TABLE.y).save_model(tmp_path / "old.json")
    options = {"eval_set": [(frame(100, 1), "y")], "early_stopping_rounds": 2, "num_boost_round": 50}
    model = dxgb.train(client, {"eta": 1}, TABLE, "y", xgb_model=tmp_path / "old.json", **options)
    model.save_model(tmp_path / "new.json")
    assert model.best_iteration + 1 < model.num_boosted_rounds()
    np.testing.assert_array_equal(
        dxgb.predict(client, tmp_path / "new.json", FEATURES), model.inplace_predict(FEATURES)
    )


@pytest.mark.parametrize("method", ["p2p", "disk"])
def test_margins_keep_their_rows_through_a_shuffle_or_are_refused(client, method):
    model, table = (
        MODELS["regression"],
        frame(3000).assign(key=np.arange(3000) % 50, y=np.arange(3000) * 100.0),
    )
    lazy = dd.from_pandas(table, 6).shuffle("key", ignore_index=True, shuffle_method=method)
    expected = np.sort(dxgb.predict(client, model, table, base_margin="y"))
    for margin in ("y", lazy.y):
        np.testing.assert_array_equal(
            np.sort(dxgb.predict(client, model, lazy, base_margin=margin).compute()), expected
        )
        pairs = dxgb.predict(client, model, lazy, base_margin=margin, pred_interactions=True)
        np.testing.assert_allclose(np.sort(pairs.compute().sum(axis=(1, 2))), expected, atol=1)
    with pytest.raises(ValueError, match="separate shuffles"):
        dxgb.predict(client, model, lazy[list("abcde")].to_dask_array(), base_margin=lazy.y.to_dask_array())


@pytest.mark.parametrize(
    ("data", "margin", "message"),
    [
        (TABLE, "why", "no column 'why'"),
        (TABLE, np.zeros(9), "300 rows but 9 base margins"),
        (da.from_array(FEATURES.to_numpy()), np.zeros(9), "300 rows but 9 base margins"),
        (TABLE, dd.from_pandas(TABLE.y, 2), "Compute it first"),
        (dd.from_pandas(TABLE, 3), dd.from_pandas(TABLE.y, 2), "without the data's 3 partitions"),
    ],
)
def test_margins_that_do_not_fit_the_rows_are_refused_at_once(client, data, margin, message):
    with pytest.raises(dxgb.InputError, match=message):
        dxgb.predict(client, MODELS["regression"], data, base_margin=margin)
