"""Every argument has its effect, or is refused."""

import pickle

import joblib
import numpy as np
import pytest
import xgboost
from distributed import Client, Worker
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

import dxgb
import dxgb.estimators.whereabouts
from tests.clusters import start_cluster
from tests.samples import frame, oracle, signal

X, Y = signal(300)
SMALL = {"n_estimators": 3, "max_depth": 3, "n_jobs": 1}
THREE = np.digitize(Y, [-0.5, 0.5])


def test_the_training_data_scores_as_its_copy_does(client):
    given = {"base_margin": X[:, 3] * 5, "eval_set": [(X, Y), (X.copy(), Y)], "verbose": False}
    ours, theirs = (kind(**SMALL).fit(X, Y, **given) for kind in (dxgb.XGBRegressor, xgboost.XGBRegressor))
    for name, scores in theirs.evals_result().items():
        np.testing.assert_allclose(ours.evals_result()[name]["rmse"], scores["rmse"], rtol=1e-5)
    for features in (X, X.copy()):
        with pytest.raises(dxgb.InputError, match="needs qid"):
            dxgb.XGBRanker().fit(X, THREE, qid=np.arange(300) // 10, eval_set=[(features, THREE)])


def test_a_validation_frame_gives_its_margins_and_features_by_name(client):
    table, history = frame(300).assign(y=THREE, m0=1.0, m1=X[:, 0], m2=-X[:, 1]), {}
    options = {"base_margin": ["m0", "m1", "m2"], "feature_names": list("vwxyz")}
    sets = {"same": (table, "y"), "turned": (table.iloc[:, ::-1], "y")}
    dxgb.train(client, {"objective": "multi:softprob"}, table, "y", options, history, eval_set=sets)
    np.testing.assert_allclose(history["turned"]["mlogloss"], history["same"]["mlogloss"], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: dxgb.train(None, {}, X, Y, eval_set={"valid": (X, Y)}, sample_weight_eval_set={"val": Y}),
            "weights for 'val', and the validation sets are 'valid'",
        ),
        (lambda: dxgb.train(None, {}, X, Y, {"weight": Y}, sample_weight=Y + 1), "Both sample_weight="),
        (lambda: dxgb.cv(None, {}, X, Y, groups=Y, dmatrix_kwargs={"groups": THREE}), "Both groups="),
        (lambda: dxgb.Dataset(X, Y, classes="ab"), "classes is 'ab'"),
        (lambda: dxgb.XGBRanker().fit(X, Y, eval_qid=[Y], eval_group=[[300]]), "both as eval_qid="),
        (lambda: dxgb.XGBRegressor(feature_types=["c"] * 5).fit(dxgb.Dataset(X, Y)), "its own labels"),
    ],
)
def test_an_argument_that_would_be_ignored_is_refused(call, message):
    with pytest.raises(dxgb.InputError, match=message):
        call()


@pytest.mark.parametrize("absent", [2, 0])
def test_num_class_keeps_a_place_for_an_absent_class(client, absent):
    params, some = {"objective": "multi:softprob", "num_class": 3}, absent != THREE
    first = dxgb.XGBClassifier(**params, **SMALL).fit(X[some], THREE[some])
    second = dxgb.XGBClassifier(**params, **SMALL).fit(X, THREE, xgb_model=first)
    assert first.classes_.tolist() == second.classes_.tolist() == [0, 1, 2]
    theirs = None
    for ours, rows in ((first, some), (second, slice(None))):
        theirs = oracle(params | {"max_depth": 3}, X[rows], THREE[rows], 3, theirs)
        np.testing.assert_allclose(ours.predict_proba(X), theirs.inplace_predict(X), atol=1e-4)
    with pytest.raises(dxgb.InputError, match="the others have no names"):
        dxgb.XGBClassifier(**params).fit(X, np.where(some, "a", "b"))


def must_run_on(client):
    address = client.scheduler.address

    class Check(xgboost.callback.TrainingCallback):
        def before_training(self, model):
            assert any(worker.scheduler.address == address for worker in Worker._instances)
            return model

    return [Check()]


@pytest.mark.parametrize("backend", ["loky", "dask"])
def test_a_parallel_search_trains_on_the_estimators_cluster(client, backend):
    model = dxgb.XGBRegressor(client=client, callbacks=must_run_on(client), **SMALL)
    search = GridSearchCV(model, {"max_depth": [3]}, cv=2, n_jobs=2, refit=False, error_score="raise")
    expected = cross_val_score(xgboost.XGBRegressor(**SMALL), X, Y, cv=2)
    with joblib.parallel_config(backend=backend):
        assert search.fit(X, Y).best_score_ == pytest.approx(expected.mean(), abs=1e-4)
        model.client = None  # Dask's current one
        np.testing.assert_allclose(cross_val_score(model, X, Y, cv=2, n_jobs=2), expected, atol=1e-4)
    if backend == "loky":
        joblib.externals.loky.get_reusable_executor().shutdown()


def test_a_stored_estimator_outlives_its_cluster(client, monkeypatch):
    monkeypatch.setattr(dxgb.estimators.whereabouts, "_CONNECT_SECONDS", 0.2)
    with start_cluster(1) as cluster, Client(cluster, set_as_default=False) as other:
        model = dxgb.XGBRegressor(client=other, **SMALL)
        unfitted, sent = pickle.dumps(model), pickle.dumps(clone(model))
        fitted = pickle.dumps(model.fit(X, Y))
        assert other.scheduler.address.encode() not in fitted
    np.testing.assert_array_equal(pickle.loads(fitted).predict(X), model.predict(X))
    np.testing.assert_array_equal(pickle.loads(unfitted).fit(X, Y).predict(X), model.predict(X))
    with pytest.raises(dxgb.ClusterError, match="cannot reach its client's cluster"):
        pickle.loads(sent).fit(X, Y)
