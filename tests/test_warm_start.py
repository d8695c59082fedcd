import json

import numpy as np
import pytest
import xgboost

import dxgb
from dxgb.boosting.document import Document
from dxgb.events import AttemptStarted
from tests.clusters import of_kind, recorded_events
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

    def count_arrivals(dask_worker):
        station = dask_worker.extensions["dxgb"]
        receive, station.arrivals = type(station).receive_model, []
        station.receive_model = lambda *arguments: (
            station.arrivals.append(len(arguments[1])) or receive(station, *arguments)
        )

    def arrivals(dask_worker):
        station = dask_worker.extensions["dxgb"]
        del station.receive_model
        return station.__dict__.pop("arrivals")

    dxgb.train(client, {}, features, labels, num_boost_round=1)
    client.run(count_arrivals)
    dxgb.train(client, {"max_depth": 2}, *chunked(features, labels, parts=20), xgb_model=old, n_workers=4)
    assert list(client.run(arrivals).values()) == [[size]] * 4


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
