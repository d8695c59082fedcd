import asyncio
import json
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
import xgboost
from distributed import Client

import dxgb
from dxgb.data import sparsity
from dxgb.events import AttemptStarted, Phase, RankReported
from tests.clusters import of_kind, persist_on, plugin_of, recorded_events, start_cluster, wait_until
from tests.samples import BINARY, SAMPLED, assert_same_model, binary, chunked, frame, margins, oracle, signal


@pytest.mark.parametrize(
    "form", ["dask array", "numpy", "float64", "dask frame", "columns", "pandas", "dataset"]
)
def test_every_form_of_input_gives_xgboosts_model(client, form):
    table = frame()
    features, labels = table.drop(columns="y"), table.y
    lazy = dd.from_pandas(table, 5)
    data = {
        "dask array": lambda: chunked(features.to_numpy(), labels.to_numpy()),
        "numpy": lambda: (features.to_numpy(), labels.tolist()),
        "float64": lambda: chunked(features.to_numpy(np.float64), labels.to_numpy(np.float64)),
        "dask frame": lambda: (lazy.drop(columns="y"), lazy.y),
        "columns": lambda: (lazy, "y"),
        "pandas": lambda: (features, labels),
        "dataset": lambda: (dxgb.Dataset(lazy, "y"),),
    }[form]()
    model = dxgb.train(client, {}, *data, n_workers=3)
    named = model.feature_names is not None
    assert named == (form not in ("dask array", "numpy", "float64"))
    features = features if named else features.to_numpy()
    assert type(model) is xgboost.Booster
    assert_same_model(model, oracle({}, features, labels), features)


def test_sparse_blocks_stay_sparse(client):
    # Dense, this would take 32 GB.
    random = np.random.default_rng(0)
    rows, width = 40_000, 200_000
    columns = np.column_stack([random.integers(0, 5, rows), random.integers(5, width, rows)]).ravel()
    values = random.integers(1, 9, 2 * rows).astype(np.float32)
    features = scipy.sparse.csr_matrix((values, columns, np.arange(0, 2 * rows + 1, 2)), (rows, width))
    labels = (columns[::2] + values[::2] > 6).astype(np.float32)
    params = BINARY | {"max_depth": 2}
    model = dxgb.train(client, params, *chunked(features, labels), num_boost_round=2, n_workers=2)
    assert_same_model(model, oracle(params, features, labels, 2), features)
    np.testing.assert_allclose(
        dxgb.predict(client, model, chunked(features)[0]).compute(), model.inplace_predict(features)
    )


def test_rows_predict_the_same_dense_or_sparse_whichever_the_model_was_trained_on(client, monkeypatch):
    monkeypatch.setattr(sparsity, "_DENSE_CELLS", 700)
    dense, labels = signal(levels=6)
    sparse, margin = scipy.sparse.csr_matrix(dense), labels / 9
    for trained, other in ((dense, sparse), (sparse, dense)):
        model = dxgb.train(client, {}, trained, labels).save_raw()
        plain = xgboost.Booster(model_file=model)
        assert abs(plain.inplace_predict(other) - plain.inplace_predict(trained)).max() > 0.1
        for options in ({}, {"pred_contribs": True}):
            expected = plain.predict(xgboost.DMatrix(trained, base_margin=margin), **options)
            np.testing.assert_array_equal(
                dxgb.predict(client, model, other, base_margin=margin, **options), expected
            )
        np.testing.assert_array_equal(
            dxgb.predict(client, model, *chunked(other)).compute(), plain.inplace_predict(trained)
        )
        np.testing.assert_array_equal(
            dxgb.predict(client, model, other, missing=np.nan), plain.inplace_predict(other)
        )
        with pytest.raises(dxgb.InputError, match=r"is sparse.*is dense"):
            dxgb.train(client, {}, trained, labels, eval_set=[(other, labels)])
        with pytest.raises(dxgb.InputError, match="old model's data"):
            dxgb.train(client, {}, other, labels, xgb_model=model)
    dxgb.train(client, {}, dense, labels, {"missing": 0}, xgb_model=model, eval_set=[(sparse, labels)])
    sparse.data[::7] = 0
    with pytest.raises(dxgb.InputError, match="stored zeros"):
        dxgb.predict(client, dxgb.train(client, {}, sparse, labels), dense)


def test_nans_weights_and_a_missing_value_count_as_in_xgboost(client):
    features, labels = binary()
    features[np.random.default_rng(1).random(features.shape) < 0.2] = -999
    weights = np.random.default_rng(2).uniform(0, 3, len(labels)).astype(np.float32)
    X, y, w = chunked(features, labels, weights)
    model = dxgb.train(client, BINARY, X, y, {"missing": -999}, None, w, n_workers=4)
    with_nans = np.where(features == -999, np.nan, features)
    assert_same_model(model, oracle(BINARY, with_nans, labels, weight=weights), with_nans)
    np.testing.assert_array_equal(dxgb.predict(client, model, features), model.inplace_predict(with_nans))


def test_continuous_features_score_as_in_xgboost_and_a_rare_value_keeps_its_bin(client):
    features, labels = signal(30_000, levels=None)
    features[:, 4] = 0
    features[[5, 14_000, 29_000], 4], labels[[5, 14_000, 29_000]] = 1, 50
    model = dxgb.train(client, {}, *chunked(features, labels), num_boost_round=30, n_workers=4)
    assert model.inplace_predict(features[[5, 14_000, 29_000]]).min() > 30
    held_out, truth = signal(30_000, seed=1, levels=None)
    held_out[:, 4] = 0
    ours, theirs = (np.std(margins(m, held_out) - truth) for m in (model, oracle({}, features, labels, 30)))
    assert ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.timeout(240)
def test_one_model_on_any_cluster_cold_and_warm(tmp_path):
    features, labels = binary(6000, levels=None)
    with start_cluster(8) as cluster, Client(cluster) as client:
        X, y = chunked(features, labels, parts=5)
        whole = dxgb.train(client, SAMPLED, X, y, num_boost_round=20, n_workers=1)
        for count in (2, 4, 8):
            assert_same_model(
                dxgb.train(client, SAMPLED, X, y, num_boost_round=20, n_workers=count), whole, features
            )
            dxgb.train(client, SAMPLED, X, y, n_workers=count).save_model(tmp_path / "half.json")
            resumed = dxgb.train(client, SAMPLED, X, y, xgb_model=tmp_path / "half.json", n_workers=count)
            assert_same_model(resumed, whole, features)
        lumped = persist_on(client, next(iter(client.nthreads())), X, y)
        assert_same_model(
            dxgb.train(client, SAMPLED, *lumped, num_boost_round=20, n_workers=8), whole, features
        )
        assert_same_model(dxgb.train(client, SAMPLED, X, y, num_boost_round=20), whole, features)
        reseeded = dxgb.train(client, SAMPLED | {"seed": 4}, X, y, num_boost_round=20)
        assert np.abs(margins(reseeded, features) - margins(whole, features)).max() > 0.1

        weeks = {1: None, 8: None}
        for day in range(7):
            today, truth = binary(1500, seed=day, levels=None)
            for count, old in weeks.items():
                data = chunked(today + day / 5, truth)
                weeks[count] = dxgb.train(
                    client, SAMPLED, *data, num_boost_round=3, xgb_model=old, n_workers=count
                )
        assert_same_model(weeks[1], weeks[8], features)
        assert json.loads(weeks[8].attr("dxgb_stages")) == [{"rounds": 3, "rows": 1500}] * 7


def test_reordered_rows_give_the_same_model_and_metrics(client):
    features, labels = binary(150_000, columns=16)
    features[::7, 2] = np.nan
    weights, offsets = np.random.default_rng(0).random((2, 150_000), np.float32)
    params, history = SAMPLED | {"eval_metric": ["auc", "logloss"]}, {}
    data = dxgb.Dataset(*chunked(features, labels, parts=3), weight=weights, base_margin=offsets)
    options = {"num_boost_round": 2, "eval_set": [data], "evals_result": history}
    in_order = dxgb.train(client, params, data, n_workers=4, **options | {"num_boost_round": 4})
    expected = {metric: values[2:] for metric, values in history["validation_0"].items()}
    half = dxgb.train(client, params, data, n_workers=2, **options)
    assert_same_model(
        dxgb.train(client, params, data, n_workers=1, xgb_model=half, **options), in_order, features
    )
    assert history["validation_0"] == {metric: pytest.approx(values) for metric, values in expected.items()}


def test_row_sampling_draws_the_share_asked_for_and_other_rows_each_round(client):
    features, labels = signal(20_000)
    model = dxgb.train(client, {"subsample": 0.3, "max_depth": 1}, *chunked(features, labels), n_workers=2)
    drawn = model.trees_to_dataframe().query("Node == 0").Cover.astype(float)
    assert drawn.between(5700, 6300).all()
    assert drawn.nunique() > 5


@pytest.mark.parametrize("parts", [1, 12])
def test_data_on_one_worker_is_spread_evenly(client, parts):
    data = persist_on(client, next(iter(client.nthreads())), *chunked(*binary(), parts=parts))
    with recorded_events() as events:
        dxgb.train(client, BINARY, *data, n_workers=4)
    assert [rank.rows for rank in of_kind(events, AttemptStarted)[0].ranks] == [500] * 4


def test_balanced_data_does_not_move(client):
    features, labels = binary(400_000)
    parts = zip(client.nthreads(), np.split(features, 4), np.split(labels, 4), strict=True)
    held = [client.scatter([X, y], workers=[worker]) for worker, X, y in parts]
    X = da.concatenate([da.from_delayed(part, (100_000, 5), np.float32) for part, _ in held])
    y = da.concatenate([da.from_delayed(part, (100_000,), np.float32) for _, part in held])

    def received(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    before = sum(client.run(received).values())
    dxgb.train(client, BINARY, X, y, num_boost_round=1, n_workers=4)
    assert sum(client.run(received).values()) - before < features.nbytes / 20


@pytest.mark.parametrize("form", ["frame", "array", "column"])
def test_a_lazy_graph_is_computed_once(client, tmp_path, form):
    def part(number):
        with (tmp_path / "calls").open("a") as calls:
            calls.write(".")
        return frame(200, number)

    if form == "array":
        table = da.concatenate(
            [da.from_delayed(dask.delayed(part)(n).to_numpy(), (200, 6), "f4") for n in range(6)]
        )
        data = table[:, :5], table[:, 5]
    else:
        table = dd.from_map(part, range(6), meta=frame(0))
        data = (table[list("abcde")], table["y"]) if form == "frame" else (table, "y")
    dxgb.train(client, {}, *data, n_workers=4)
    assert (tmp_path / "calls").read_text() == "." * 6


def test_a_dataset_keeps_its_matrices_and_margins_until_it_is_closed(client):
    features, labels = binary(40_000)

    def matrices(dask_worker):
        return [id(each.matrix) for each in plugin_of(dask_worker).shards.cached.values()]

    def stage(params, old, count=2):
        with recorded_events() as events:
            model = dxgb.train(client, params, data, num_boost_round=5, xgb_model=old, n_workers=count)
        return model, max(e.status.seconds.get(Phase.MARGINS, 0) for e in of_kind(events, RankReported))

    with dxgb.Dataset(*chunked(features, labels)) as data:
        model, _ = stage(BINARY, None)
        built = client.run(matrices)
        assert sum(map(len, built.values())) == 2
        model, _ = stage(BINARY, model)
        assert client.run(matrices) == built
        assert_same_model(model, oracle(BINARY, features, labels), features)
        assert_same_model(stage(BINARY, None)[0], oracle(BINARY, features, labels, 5), features)
        assert_same_model(stage(BINARY, model, 3)[0], oracle(BINARY, features, labels, 15), features)
        stage(BINARY | {"max_bin": 1024}, None)
        coarse, _ = stage(BINARY | {"max_bin": 4}, None)
        assert coarse.trees_to_dataframe().query("Feature == 'f0'").Split.nunique() <= 3
    wait_until(lambda: not any(client.run(matrices).values()))


def test_an_asynchronous_client_awaits_the_same_functions(cluster):
    features, labels = binary()

    async def main():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            X, y = chunked(features, labels)
            models = await asyncio.gather(*(dxgb.train(client, BINARY, X, y, n_workers=n) for n in (2, 3)))
            return models, await client.compute(await dxgb.predict(client, models[0], X))

    models, predictions = asyncio.run(main())
    assert_same_model(*models, features)
    np.testing.assert_allclose(
        predictions, oracle(BINARY, features, labels).inplace_predict(features), atol=1e-5
    )


@pytest.mark.parametrize("params", [BINARY | {"scale_pos_weight": 2}, SAMPLED])
def test_changing_threads_between_rounds_changes_no_tree(params):
    class Alternate(xgboost.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            model.set_param("nthread", 1 + epoch % 2)

    def cold_then_warm(**options):
        old = dxgb.train(None, params, *binary(), **options)
        return dxgb.train(None, params, *binary(), xgb_model=old, **options)

    assert_same_model(cold_then_warm(callbacks=[Alternate()]), cold_then_warm(), binary()[0])


def test_a_script_without_a_main_guard_gets_an_embedded_cluster_and_no_noise(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy, dxgb\n"
        "print('started')\n"
        "X = numpy.arange(200.0).reshape(100, 2)\n"
        "for count in (None, 2):\n"
        "    print(dxgb.train(None, {}, X, X[:, 0], n_workers=count, "
        "verbose_eval=False).num_boosted_rounds())\n"
    )
    result = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, cwd=tmp_path, check=True
    )
    assert (result.stdout, result.stderr) == ("started\n10\n10\n", "")


def test_xgboosts_warnings_reach_the_caller_once(client):
    with pytest.warns(UserWarning, match="max_dept") as caught:
        dxgb.train(client, {"max_dept": 3}, *chunked(*signal()), n_workers=3)
    assert len([warning for warning in caught if "max_dept" in str(warning.message)]) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evals": []}, "eval_set="),
        ({"dmatrix_kwargs": {"enable_categorical": True}}, "Leave it out"),
        ({"num_boost_round": 0}, "at least 1"),
        ({"dmatrix_kwargs": 100}, "num_boost_round="),
        ({"labels": frame(50).y}, "also among the features"),
        ({"n_workers": 0}, "n_workers is 0"),
        ({"early_stopping_rounds": 3}, "needs validation data"),
        ({"params": {"subsample": 2}}, "subsample is 2"),
        ({"params": {"n_estimators": 5}}, "num_boost_round=5"),
        ({"params": {"objective": len}}, "obj="),
        ({"params": {"monotone_constraints": {"z": 1}}}, 'names "z"'),
        ({"params": {"objective": "rank:ndcg"}}, "needs qid"),
        ({"labels": "late"}, "no column 'late'"),
        ({"labels": None}, "needs label"),
        ({"data": "flights.parquet"}, "read_parquet"),
        ({"data": xgboost.DMatrix(np.ones((2, 2)))}, "not a DMatrix"),
        ({"callbacks": [print]}, "TrainingCallback"),
        ({"eval_set": [(frame(9)[["a", "y"]], "y")]}, "lacks the model's columns 'b'"),
    ],
)
def test_bad_arguments_get_the_remedy(client, changes, message):
    with pytest.raises(dxgb.InputError, match=message):
        dxgb.train(client, **{"params": {}, "data": frame(50), "labels": "y"} | changes)


def test_the_habits_of_xgboost_dask_get_the_right_call(client):
    with pytest.raises(AttributeError, match=r"dxgb.train\(client, params, X, y\)"):
        dxgb.DaskDMatrix(client, *signal(50))
    with pytest.raises(dxgb.InputError, match="takes no client"):
        dxgb.Dataset(client, *signal(50))


def test_a_gpu_that_is_not_there_is_an_error(client):
    with pytest.raises(dxgb.ClusterError, match="finds no GPU"):
        dxgb.train(client, {"device": "cuda"}, *signal(50))


def test_a_validation_dataset_must_say_what_is_missing_if_the_training_data_does(client):
    features, labels = binary()
    with pytest.raises(dxgb.InputError, match="training data takes -999 for a missing value"):
        dxgb.train(client, {}, features, labels, {"missing": -999}, eval_set=[dxgb.Dataset(features, labels)])
    valid = dxgb.Dataset(features, labels, missing=np.nan)
    dxgb.train(client, {}, features, labels, {"missing": -999}, history := {}, eval_set=[valid])
    assert len(history["validation_0"]["rmse"]) == 10


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_names_for_a_parameter_xgboosts_choice_holds(client, order):
    pairs = [("eta", 0.1), ("learning_rate", 0.6), ("lambda", 1), ("reg_lambda", 50)]
    params = dict([*pairs, ("alpha", 0), ("reg_alpha", 9), ("gamma", 0), ("min_split_loss", 5)][::order])
    features, labels = signal()
    model = dxgb.train(client, params | {"monotone_constraints": np.array([0, 0, 1, 0, 0])}, features, labels)
    assert_same_model(
        model, oracle(params | {"monotone_constraints": "(0,0,1,0,0)"}, features, labels), features
    )
