import asyncio
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from distributed import Client
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import dxgb
from dxgb import XGBClassifier, XGBRanker, XGBRegressor
from dxgb.events import AttemptStarted
from dxgb.model import attributes
from tests import samples
from tests.clusters import of_kind, recorded_events
from tests.samples import chunked

SMALL = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1}
X, TARGET = samples.signal(600)
TWO, THREE = (TARGET > 0.3).astype(int), np.digitize(TARGET, [-0.5, 0.5])
ANIMALS = np.array(["ant", "bee", "Zürich"])
QUERIES = np.arange(600) // 10


def close(one, other, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(one), other, atol=tolerance, rtol=0)


def same(one, other):
    np.testing.assert_array_equal(np.asarray(one), other)


def table(**columns):
    return pd.DataFrame(X, columns=list("abcde"), index=np.arange(600) * 2).assign(**columns)


def test_a_regressor_takes_what_xgboosts_takes_and_gives_its_model(client):
    weights, margins = 1 + np.arange(600) % 3, X[:, 3] / 2
    given = {"eval_metric": ["rmse", mean_absolute_error], **SMALL}
    theirs = xgboost.XGBRegressor(**given).fit(
        X,
        TARGET,
        sample_weight=weights,
        base_margin=margins,
        eval_set=[(X[:200], TARGET[:200])],
        sample_weight_eval_set=[weights[:200]],
        base_margin_eval_set=[margins[:200]],
        verbose=False,
    )
    features, labels, lazy_weights, lazy_margins = chunked(X, TARGET, weights, margins, parts=3)
    with recorded_events() as events:
        ours = XGBRegressor(n_workers=2, **given).fit(
            features,
            labels,
            sample_weight=lazy_weights,
            base_margin=lazy_margins,
            eval_set=[(features[:200], labels[:200])],
            sample_weight_eval_set=[lazy_weights[:200]],
            base_margin_eval_set=[lazy_margins[:200]],
        )
    assert len(of_kind(events, AttemptStarted)[0].ranks) == 2
    lazy = ours.predict(features, base_margin=lazy_margins)
    assert isinstance(lazy, da.Array)
    close(lazy, theirs.predict(X, base_margin=margins))
    same(ours.apply(X), theirs.apply(X))
    close(ours.feature_importances_, theirs.feature_importances_)
    for metric in ("rmse", "mean_absolute_error"):
        close(ours.evals_result()["validation_0"][metric], theirs.evals_result()["validation_0"][metric])


def test_a_custom_objective_has_scikit_learns_form(client):
    def squared(labels, predictions):
        return predictions - labels, np.ones_like(labels)

    ours = XGBRegressor(objective=squared, **SMALL).fit(X, TARGET)
    close(ours.predict(X), xgboost.XGBRegressor(objective=squared, **SMALL).fit(X, TARGET).predict(X))


@pytest.mark.parametrize(
    "names", [["no", "yes"], [1, 2], [-1, 1], [False, True], ["a", "b", "東京"]], ids=str
)
def test_labels_come_back_by_their_names(client, names):
    numbers = TWO if len(names) == 2 else THREE
    theirs = xgboost.XGBClassifier(**SMALL).fit(X, numbers)
    # Sorted, so that each worker lacks a class.
    rows = table(y=np.array(names)[numbers]).iloc[np.argsort(numbers, stable=True)]
    frame = dd.from_pandas(rows, npartitions=4, sort=False)
    ours = XGBClassifier(n_workers=2, **SMALL).fit(frame, "y")
    assert ours.classes_.tolist() == names
    assert ours.n_classes_ == len(names)
    expected = table(y=np.array(names)[theirs.predict(X)])["y"]
    assert ours.predict(frame).compute().sort_index().to_dict() == expected.to_dict()
    assert ours.predict(table()).tolist() == expected.tolist()
    close(ours.predict_proba(table()), theirs.predict_proba(X))
    assert ours.score(frame, "y") == pytest.approx(theirs.score(X, numbers))


@pytest.mark.parametrize(
    ("objective", "labels"),
    [
        ("binary:logitraw", TWO),
        ("multi:softmax", THREE),
        ("binary:logistic", np.column_stack([TWO, 1 - TWO])),
    ],
    ids=["logitraw", "softmax", "multi-label"],
)
def test_lazy_classes_and_probabilities_are_the_local_ones(client, objective, labels):
    model = XGBClassifier(objective=objective, **SMALL).fit(*chunked(X, labels, parts=2))
    probabilities = model.predict_proba(X)
    assert probabilities.min() > 0 and probabilities.max() < 1
    assert accuracy_score(labels, model.predict(X)) > 0.6
    for features in (da.from_array(X, chunks=(250, 2)), dd.from_pandas(table(), npartitions=2)):
        close(model.predict_proba(features)[:, 1], probabilities[:, 1], 0)
        same(model.predict(features).compute(), model.predict(X))


def test_a_class_may_be_absent_from_the_first_or_the_new_data(client):
    labels, some = ANIMALS[THREE], THREE != 1
    first = XGBClassifier(**SMALL).fit(X[some], labels[some], classes=ANIMALS)
    second = XGBClassifier(**SMALL).fit(X, labels, xgb_model=first)
    third = XGBClassifier(**SMALL).fit(X[~some], labels[~some], xgb_model=second)
    assert first.classes_.tolist() == third.classes_.tolist() == sorted(ANIMALS)
    assert [model.get_booster().num_boosted_rounds() for model in (first, second, third)] == [5, 10, 15]
    params, theirs = {"objective": "multi:softprob", "num_class": 3, "max_depth": 3}, None
    for rows in (some, slice(None), ~some):
        theirs = samples.oracle(params, X[rows], np.searchsorted(first.classes_, labels[rows]), 5, theirs)
    samples.assert_same_model(third.get_booster(), theirs, X, 1e-4)
    with pytest.raises(dxgb.InputError, match="'cat'"):
        XGBClassifier(**SMALL).fit(X, np.where(some, labels, "cat"), xgb_model=first)


def test_a_lazy_graph_is_computed_once(client, tmp_path):
    def read(part):
        with (tmp_path / "reads").open("a") as reads:
            reads.write("x")
        return rows.iloc[part::3]

    rows = table(y=ANIMALS[THREE])
    frame = dd.from_map(read, range(3), meta=rows.iloc[:0])
    features, labels = frame[list("abcde")], frame["y"]
    model = XGBClassifier(**SMALL).fit(features, labels, eval_set=[(features, labels)])
    model.predict(features), model.predict_proba(features)
    assert (tmp_path / "reads").read_text() == "xxx"
    model.score(features, labels)
    assert (tmp_path / "reads").read_text() == "xxxxxx"


def test_a_score_pairs_rows_by_their_index(client):
    rows = table(y=TARGET)
    model = XGBRegressor(**SMALL).fit(rows, "y")
    truth = r2_score(TARGET, model.predict(rows))
    features = dd.from_pandas(table(), npartitions=3)
    backwards = dd.from_pandas(rows["y"], npartitions=3).map_partitions(lambda part: part.iloc[::-1])
    assert model.score(features, backwards) == pytest.approx(truth)
    assert model.score(dxgb.Dataset(rows, "y")) == pytest.approx(truth)
    assert model.score(da.from_array(X, chunks=(70, 5)), da.from_array(TARGET, chunks=250)) == pytest.approx(
        truth
    )


def test_predictions_end_at_the_best_round(client):
    given = SMALL | {"n_estimators": 60, "learning_rate": 0.9}
    held_out = [(X[400:], TWO[400:])]
    theirs = xgboost.XGBClassifier(early_stopping_rounds=3, eval_metric="auc", **given)
    theirs.fit(X[:400], TWO[:400], eval_set=held_out, verbose=False)
    # In dask-xgboost's order.
    ours = XGBClassifier(**given).fit(X[:400], TWO[:400], [0, 1], held_out, None, None, "auc", 3)
    rounds = ours.get_booster().num_boosted_rounds()
    assert ours.best_iteration == theirs.best_iteration == rounds - 4
    close(ours.predict_proba(X), theirs.predict_proba(X))
    close(ours.to_local().predict_proba(X), theirs.predict_proba(X))
    everything = {"iteration_range": (0, rounds)}
    close(ours.predict_proba(X, **everything), theirs.predict_proba(X, **everything))


def test_a_ranker_takes_its_queries_in_every_form(client):
    given = SMALL | {"eval_metric": "ndcg@5"}
    theirs = xgboost.XGBRanker(base_score=0, **given).fit(table(qid=QUERIES), THREE)
    scattered = table(qid=QUERIES, y=THREE).iloc[np.argsort(np.arange(600) % 10, stable=True)]
    frame = dd.from_pandas(scattered, npartitions=3, sort=False)
    by_column = XGBRanker(**given).fit(frame, "y", eval_set=[(frame, "y")])
    by_size = XGBRanker(**given).fit(X, THREE, group=[10] * 60, eval_set=[(X, THREE)], eval_group=[[10] * 60])
    features, labels, ids = chunked(X, THREE, QUERIES, parts=7)
    by_id = XGBRanker(**given).fit(features, labels, qid=ids, eval_set=[(features, labels)], eval_qid=[ids])
    truth = theirs.score(table(qid=QUERIES), THREE)
    for model in (by_column, by_size, by_id):
        close(model.predict(table(qid=QUERIES) if model is by_column else X), theirs.predict(table()))
        assert model.evals_result()["validation_0"]["ndcg@5"][-1] == pytest.approx(truth)
    assert by_column.score(frame, "y") == pytest.approx(truth)
    assert by_id.score(X, THREE, qid=QUERIES) == pytest.approx(truth)
    with pytest.raises(dxgb.InputError, match="both as qid= and as group="):
        XGBRanker().fit(X, THREE, qid=QUERIES, group=[600])
    with pytest.raises(dxgb.InputError, match="needs the queries"):
        by_id.score(X, THREE)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (XGBClassifier, {"y": ANIMALS[THREE]}),
        (XGBRegressor, {"y": TARGET}),
        (XGBRanker, {"y": THREE, "qid": QUERIES}),
    ],
    ids=["classifier", "regressor", "ranker"],
)
def test_a_model_survives_pickling_saving_and_conversion(client, tmp_path, kind, fields):
    rows = table(town=pd.Categorical(np.array(["Oslo", "Rome", "Bern"])[THREE * TWO]))
    model = kind(client=client, missing=0.0, n_workers=1, max_cat_to_onehot=2, **SMALL).fit(rows, **fields)
    expected = model.predict(rows)

    copied = pickle.loads(pickle.dumps(model))
    assert copied.client is None
    same(copied.predict(rows), expected)

    model.save_model(tmp_path / "model.ubj")
    loaded = kind()
    loaded.load_model(tmp_path / "model.ubj")
    same(loaded.predict(rows), expected)

    local = loaded.to_local()
    assert type(local) is getattr(xgboost, kind.__name__)
    same(model.classes_[local.predict(rows)] if kind is XGBClassifier else local.predict(rows), expected)

    fresh = clone(model)
    assert fresh.client is client
    assert fresh.get_params() == model.get_params()
    assert fresh.n_workers == 1
    with pytest.raises(NotFittedError):
        fresh.predict(rows)


def test_a_grid_search_over_a_pipeline_scores_as_with_xgboost(client):
    def search(kind, labels):
        pipeline = make_pipeline(StandardScaler(), kind(**SMALL))
        grid = {"xgbclassifier__max_depth": [1, 3]}
        return GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, error_score="raise").fit(X, labels)

    ours, theirs = search(XGBClassifier, ANIMALS[TWO]), search(xgboost.XGBClassifier, TWO)
    close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    same(ours.predict(X), ANIMALS[theirs.predict(X)])


def test_a_fit_writes_its_checkpoint(client, tmp_path):
    def interrupted():
        class Interrupt(xgboost.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                if epoch == 2 and not (tmp_path / "go on").exists():
                    raise ZeroDivisionError

        return XGBRegressor(checkpoint=tmp_path / "run", callbacks=[Interrupt()], **SMALL)

    with pytest.raises(ZeroDivisionError):
        interrupted().fit(X, TARGET)
    (tmp_path / "go on").touch()
    with recorded_events() as events:
        model = interrupted().fit(X, TARGET)
    assert of_kind(events, AttemptStarted)[0].first_round > 0
    assert attributes.stages(model.get_booster()) == [{"rounds": 5, "rows": 600}]


def test_an_asynchronous_client_awaits_the_same_calls(cluster):
    features, labels = chunked(X, ANIMALS[THREE], parts=2)

    async def work():
        async with Client(cluster.scheduler_address, asynchronous=True) as client:
            model = await XGBClassifier(**SMALL).fit(features, labels)
            lazy = await model.predict(features)
            return await client.compute(lazy), await model.predict(X), await model.score(features, labels)

    lazy, local, score = asyncio.run(work())
    same(lazy, local)
    assert score == accuracy_score(ANIMALS[THREE], local) > 0.6


def test_without_a_client_a_fit_brings_its_own_cluster():
    ours = XGBRegressor(**SMALL).fit(X, TARGET)
    assert ours.score(X, TARGET) == pytest.approx(
        xgboost.XGBRegressor(**SMALL).fit(X, TARGET).score(X, TARGET)
    )


OWN_WORDS = "dxgb refuses it with a ValueError in its own words, and the check wants scikit-learn's"
LAST_BIT = "the probabilities differ in the last bit of a float32, and the check allows less"
EXPECTED_FAILURES = {
    "check_complex_data": OWN_WORDS,
    "check_estimators_empty_data_messages": OWN_WORDS,
    "check_n_features_in_after_fitting": OWN_WORDS,
    "check_requires_y_none": OWN_WORDS,
    "check_regressor_multioutput": "XGBoost predicts float32, and the check wants float64",
}
CLASSIFIERS_FAILURES = EXPECTED_FAILURES | {
    "check_supervised_y_2d": "labels in one column are taken without the warning that the check wants",
    "check_sample_weight_equivalence_on_dense_data": LAST_BIT,
    "check_sample_weight_equivalence_on_sparse_data": LAST_BIT,
}


def scikit_learns_checks():
    for kind, failures in ((XGBClassifier, CLASSIFIERS_FAILURES), (XGBRegressor, EXPECTED_FAILURES)):
        for estimator, check in estimator_checks.estimator_checks_generator(kind(n_estimators=5, n_jobs=1)):
            name = check.func.__name__
            marks = [pytest.mark.xfail(reason=failures[name])] if name in failures else []
            yield pytest.param(estimator, check, id=f"{kind.__name__}-{name}", marks=marks)


@pytest.mark.parametrize(("estimator", "check"), list(scikit_learns_checks()))
def test_scikit_learns_check(client, estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
    ],
)
def test_a_ranker_passes_the_checks_that_need_no_queries(check):
    check("XGBRanker", XGBRanker())


@pytest.mark.parametrize(
    "labels", [pd.cut(TARGET, [-99, 0.3, 99]), (TWO > 0).astype(object)], ids=["cut", "bool"]
)
def test_labels_that_are_objects_can_be_scored(client, labels):
    model, plain = (XGBClassifier(client=client, **SMALL).fit(X, y) for y in (labels, TWO))
    assert model.score(X, labels) == plain.score(X, TWO)


def test_setting_a_parameter_leaves_the_fitted_model_alone(client):
    model = XGBClassifier(client=client, **SMALL).fit(X, THREE)
    before = model.predict_proba(X)
    assert model.set_params(n_jobs=2, max_depth=1, base_score=0.3).max_depth == 1
    same(model.predict_proba(X), before)
    longer = dxgb.train(client, {}, X, THREE, xgb_model=model, num_boost_round=1)
    assert longer.get_dump()[-1].count("leaf") == 2


def test_several_labels_in_another_order_are_not_scored(client):
    labels = pd.DataFrame({"u": TARGET, "v": -TARGET})
    with pytest.raises(ValueError, match="in that order"):
        XGBRegressor(client=client, **SMALL).fit(X, labels).score(X, labels[["v", "u"]])


def test_classes_name_an_old_models_outputs_in_the_order_given(client):
    old, names = xgboost.XGBClassifier(**SMALL).fit(X, THREE), np.array(["low", "mid", "high"])
    model = XGBClassifier(client=client, **SMALL).fit(X, names[THREE], classes=names, xgb_model=old)
    numbered = XGBClassifier(client=client, **SMALL).fit(X, THREE, xgb_model=old)
    same(model.predict(X), names[numbered.predict(X)])
    same(model.fit(X, names[THREE], classes=sorted(names), xgb_model=model).classes_, names)


def test_a_loaded_ranker_scores_as_it_did(client, tmp_path):
    model = XGBRanker(client=client, lambdarank_num_pair_per_sample=2, **SMALL).fit(X, THREE, qid=QUERIES)
    model.save_model(tmp_path / "model.ubj")
    (loaded := XGBRanker()).load_model(tmp_path / "model.ubj")
    assert loaded.score(X, THREE, QUERIES) == model.score(X, THREE, QUERIES)


def test_a_loaded_estimator_fits_anew_with_its_missing_value(client, tmp_path):
    rows = table(town=ANIMALS[TWO])
    model = XGBClassifier(client=client, missing=-1.0, **SMALL).fit(rows, THREE)
    model.save_model(tmp_path / "model.ubj")
    (loaded := XGBClassifier(client=client, **SMALL)).load_model(tmp_path / "model.ubj")
    turned, four = rows.iloc[:, ::-1], THREE + TWO * (X[:, 0] > 0)
    same(loaded.fit(turned, four).predict_proba(rows), model.fit(turned, four).predict_proba(rows))
