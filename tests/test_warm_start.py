import json

import numpy as np
import pandas as pd
import pytest
import xgboost

import dxgb
from dxgb.events import AttemptStarted, Notice
from dxgb.model.document import Document
from dxgb.worker.plugin import DxgbWorkerPlugin
from tests.clusters import of_kind, patched_on, plugin_of, recorded_events
from tests.faults import raise_at
from tests.samples import BINARY, assert_same_model, binary, chunked, frame, margins, oracle, signal


def test_drifted_rows_start_from_the_old_models_true_predictions(client):
    old = oracle({}, *signal(levels=None), rounds=20)
    features, labels = signal(seed=1, levels=None)
    features, labels = features * 3 + 1, labels + 1
    held_out = signal(500, seed=2, levels=None)
    history = {}

    class Starts(Exception):
        pass

    def reveal(predictions, matrix):
        raise Starts(predictions, matrix.get_label())

    X, y = chunked(features, labels)
    with pytest.raises(Starts) as seen:
        dxgb.train(client, {"max_bin": 8}, X, y, xgb_model=old, obj=reveal, n_workers=1)
    starts, their_labels = seen.value.args
    np.testing.assert_array_equal(
        starts[np.argsort(their_labels)], margins(old, features)[np.argsort(labels)]
    )

    sets = {"train": (X, y), "held-out set": held_out}
    model = dxgb.train(client, {"max_bin": 8}, X, y, None, history, xgb_model=old, eval_set=sets, n_workers=4)
    for name, (rows, truth) in {"train": (features, labels), "held-out set": held_out}.items():
        assert history[name]["rmse"][-1] == pytest.approx(
            np.sqrt(np.mean((margins(model, rows) - truth) ** 2)), 1e-6
        )


def test_the_old_model_counts_once_and_is_left_alone(client):
    old = oracle(BINARY, *binary())
    old.set_attr(owner="risk team", best_iteration="3")
    before = old.save_raw()
    model = dxgb.train(
        client, BINARY | {"base_score": 0.9}, *chunked(*binary(seed=1)), xgb_model=old, n_workers=4
    )
    assert old.save_raw() == before
    assert Document.of(model).trees[:10] == Document.of(old).trees
    assert_same_model(model[:10], old, binary()[0], tolerance=0)
    assert model.attributes() == {
        "owner": "risk team",
        "dxgb_params": '{"max_depth": 4}',
        "dxgb_stages": json.dumps([{"rounds": 10, "rows": 2000}]),
    }


@pytest.mark.parametrize("form", ["booster", "estimator", "bytes", "path", "url"])
def test_the_old_model_may_come_in_any_form_and_hands_down_its_objective(client, tmp_path, form):
    features, labels = binary()
    estimator = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(features, labels)
    old = estimator.get_booster()
    old.save_model(path := tmp_path / "old.ubj")
    given = {
        "booster": old,
        "estimator": estimator,
        "bytes": old.save_raw(),
        "path": path,
        "url": f"file://{path}",
    }
    model = dxgb.train(client, {}, features, labels, xgb_model=given[form], num_boost_round=5, n_workers=2)
    assert_same_model(model, oracle({"objective": "binary:logistic"}, features, labels), features)


def test_a_booster_in_memory_hands_down_its_parameters_as_in_xgboost(client):
    features, labels = signal()
    old = oracle({"eta": 0.05, "max_depth": 2}, features, labels)
    model = dxgb.train(client, {"learning_rate": 0.1}, features, labels, xgb_model=old, n_workers=2)
    assert_same_model(model, oracle({"eta": 0.1}, features, labels, xgb_model=old), features)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "params",
    [
        {"eta": 0.05, "max_depth": 2, "monotone_constraints": {"c": -1}, "subsample": 0.7, "seed": 4},
        {"max_bin": 700, "interaction_constraints": [["a", "b"], ["c"]], "lambda": 30, "eval_metric": "mae"},
        {"tree_method": "exact", "gamma": 3},
        {"booster": "gblinear", "updater": "coord_descent", "eta": 0.1, "alpha": 0.01},
    ],
    ids=["sampled", "bins", "exact", "linear"],
)
def test_a_file_hands_down_its_parameters_from_day_to_day(client, tmp_path, params):
    features, labels = signal(6000, levels=None)
    table, path = pd.DataFrame(features, columns=list("abcde")).assign(y=labels), tmp_path / "model.json"
    histories = {}, {}
    whole = dxgb.train(
        client, params, table, "y", None, histories[0], num_boost_round=6, eval_set=[(table, "y")]
    )
    dxgb.train(client, params, table, "y", num_boost_round=2).save_model(path)
    options = {"num_boost_round": 2, "xgb_model": path, "eval_set": [(table, "y")]}
    with recorded_events() as events:
        dxgb.train(
            client, {}, table[list("ydcbea")] if "max_bin" in params else table, "y", **options
        ).save_model(path)
        model = dxgb.train(client, {}, table, "y", None, histories[1], **options)
    assert_same_model(model, whole, table.drop(columns="y"))
    assert list(histories[1]["validation_0"]) == list(histories[0]["validation_0"])
    assert not [notice for notice in of_kind(events, Notice) if "defaults" in notice.text]


def test_parameters_given_later_win_over_the_stored_ones_and_strangers_are_not_stored(client):
    features, labels = signal()
    with pytest.warns(UserWarning, match="token"):
        old = dxgb.train(
            client, {"eta": 0.05, "max_depth": 2, "token": "secret", "nthread": 1}, features, labels
        )
    loaded = xgboost.Booster(model_file=old.save_raw())
    loaded.set_param({"max_depth": 3})
    model = dxgb.train(client, {"min_child_weight": 5}, features, labels, xgb_model=loaded)
    expected = {"learning_rate": 0.05, "max_depth": "3", "min_child_weight": 5}
    assert json.loads(model.attr("dxgb_params")) == expected
    assert_same_model(model, oracle(expected, features, labels, xgb_model=old.save_raw()), features)


def test_a_file_without_parameters_names_the_defaults_that_apply(client):
    with recorded_events() as events:
        dxgb.train(client, {"max_depth": 2}, *signal(), xgb_model=oracle({"eta": 0.05}, *signal()).save_raw())
    (text,) = (notice.text for notice in of_kind(events, Notice) if "defaults" in notice.text)
    assert "learning_rate=0.3" in text
    assert "max_depth" not in text


@pytest.mark.parametrize("pairs", [{}, {"lambdarank_num_pair_per_sample": 4}])
def test_position_bias_carries_over_to_a_warm_start_and_a_resumed_run(client, tmp_path, pairs):
    features, target = signal()
    clicks, queries = target > 0.5, np.arange(len(target)) // 10
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True} | pairs
    with dxgb.Dataset(features, clicks, qid=queries) as data:
        whole = dxgb.train(client, params, data, num_boost_round=9)
        model = dxgb.train(client, params, data, num_boost_round=3)
        for _ in range(2):
            model = dxgb.train(client, {}, data, num_boost_round=3, xgb_model=model.save_raw())
        options = {"num_boost_round": 9, "checkpoint": tmp_path}
        with pytest.raises(KeyError):
            dxgb.train(client, params, data, callbacks=[raise_at(4, KeyError())], **options)
        with recorded_events() as events:
            resumed = dxgb.train(client, params, data, **options)
    assert of_kind(events, AttemptStarted)[0].first_round == 4
    for other in (model, resumed):
        assert_same_model(other, whole, features)
    assert_same_model(
        whole, oracle(params | {"base_score": 0}, features, clicks, 9, qid=queries), features, 1e-4
    )


def test_columns_in_another_order_are_matched_by_name(client):
    table = frame()
    features = table.drop(columns="y")
    old = oracle({}, features, table.y)
    model = dxgb.train(client, {}, table[list("ydcbea")], "y", xgb_model=old, n_workers=2)
    assert_same_model(model, oracle({}, features, table.y, 20), features)


@pytest.mark.parametrize(
    ("params", "change", "message"),
    [
        ({}, lambda t: t.drop(columns="c"), "lacks the model's columns 'c'"),
        ({}, lambda t: t.assign(f=1.0), "old model lacks: 'f'"),
        ({}, lambda t: t.assign(a="text"), 'categories in column "a"'),
        ({}, lambda t: t.assign(y=t.y + 1), "whole numbers from 0 to 2"),
        ({"monotone_constraints": (1, 0, 0, 0, 0)}, lambda t: t[list("ybacde")], "by position"),
        ({"num_class": 4}, lambda t: t, "num_class is 3, and this run's is 4"),
        ({"objective": "reg:squarederror"}, lambda t: t, "objective is multi:softprob"),
        ({"booster": "gblinear"}, lambda t: t, "booster is gbtree"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_launch(client, params, change, message):
    table = frame(300).assign(y=np.arange(300) % 3)
    old = oracle({"objective": "multi:softprob", "num_class": 3}, table.drop(columns="y"), table.y, 2)
    with recorded_events() as events, pytest.raises(dxgb.InputError, match=message):
        dxgb.train(client, params, change(table), "y", xgb_model=old)
    assert not of_kind(events, AttemptStarted)


@pytest.mark.parametrize("kind", ["json", "ubj"])
def test_a_damaged_file_is_refused(client, tmp_path, kind):
    whole = bytes(oracle({}, *signal(200), rounds=2).save_raw(kind))
    cuts = [whole[:length] for length in range(0, len(whole), 211)] + [whole[: whole.index(b"}") + 1]]
    for content in [*cuts, whole[:500] + whole[900:], b"id,y\n1,2\n"]:
        (tmp_path / "old").write_bytes(content)
        with pytest.raises(dxgb.InputError, match="damaged or is no model"):
            dxgb.train(client, {}, *signal(200), xgb_model=tmp_path / "old")
    with pytest.raises(dxgb.InputError, match=r"absent\.json cannot be read"):
        dxgb.train(client, {}, *signal(200), xgb_model=tmp_path / "absent.json")


def test_the_old_model_reaches_each_worker_once_and_outside_the_graph(client):
    features, labels = signal(5000, levels=None)
    old = oracle({"max_depth": 12, "eta": 0.01}, features, labels, 20)
    size = len(old.save_raw())

    def counting(receive):
        def count(plugin, run, model):
            plugin.__dict__.setdefault("arrivals", []).append(len(model))
            return receive(plugin, run, model)

        return count

    with patched_on(client, None, DxgbWorkerPlugin, "receive_model", counting):
        dxgb.train(client, {"max_depth": 2}, *chunked(features, labels, parts=20), xgb_model=old, n_workers=4)
    arrivals = client.run(lambda dask_worker: plugin_of(dask_worker).__dict__.pop("arrivals"))
    assert list(arrivals.values()) == [[size]] * 4


def test_no_new_rounds_give_the_old_model_back(client):
    features, labels = signal()
    old = oracle({}, features, labels)
    assert_same_model(
        dxgb.train(client, {}, features, labels, xgb_model=old, num_boost_round=0), old, features
    )


def test_the_old_models_missing_value_and_seed_still_hold(client):
    features, labels = signal()
    features[::3, 2] = -999
    params = {"subsample": 0.5, "seed": 5}
    whole = dxgb.train(client, params, features, labels, {"missing": -999}, num_boost_round=20)
    old = dxgb.train(client, params, features, labels, {"missing": -999})
    model = dxgb.train(client, {}, features, labels, xgb_model=old)
    np.testing.assert_array_equal(
        dxgb.predict(client, model, features), dxgb.predict(client, whole, features)
    )
    with pytest.raises(dxgb.InputError, match="missing=-999"):
        dxgb.train(client, {}, dxgb.Dataset(features, labels), xgb_model=old)
    estimator = xgboost.XGBRegressor(n_estimators=3, missing=-999, n_jobs=1).fit(features, labels)
    np.testing.assert_array_equal(dxgb.predict(client, estimator, features), estimator.predict(features))


def test_boolean_classes_go_on_from_a_model_without_names(client):
    features, labels = binary()
    old = oracle(BINARY, features, labels)
    model = dxgb.train(client, BINARY, features, labels > 0, {"classes": "infer"}, xgb_model=old)
    assert_same_model(model, oracle(BINARY, features, labels, 20), features)


def test_names_for_classes_that_the_old_model_only_numbers_must_be_listed(client):
    features, labels = binary()
    old, names = oracle(BINARY, features, labels), np.where(labels > 0, "late", "on time")
    with pytest.raises(dxgb.InputError, match="Name them in that order with classes="):
        dxgb.train(client, BINARY, features, names, xgb_model=old)
    model = dxgb.train(client, BINARY, features, names, {"classes": ["on time", "late"]}, xgb_model=old)
    assert_same_model(model, oracle(BINARY, features, labels, 20), features)


def test_several_labels_in_another_order_are_refused(client):
    table = frame(300).assign(z=lambda rows: -10 * rows.y)
    features = table[list("abcde")]
    old = dxgb.train(client, {}, table, ["y", "z"])
    unnamed = dxgb.train(client, {}, features, table[["y", "z"]].to_numpy(), xgb_model=old)
    with pytest.raises(dxgb.InputError, match="labels are 'z', 'y', and the model's outputs are 'y', 'z'"):
        dxgb.train(client, {}, features, table[["z", "y"]], xgb_model=unnamed)
    with pytest.raises(dxgb.InputError, match="in that order"):
        dxgb.train(client, {}, table, ["y", "z"], eval_set=[(table, ["z", "y"])])
