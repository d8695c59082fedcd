"""Each kind of model, cold and warm, with its metrics, against one-process XGBoost."""

import numpy as np
import pytest
import xgboost

import dxgb
from dxgb.events import AttemptStarted, Notice
from tests.clusters import of_kind, recorded_events
from tests.samples import assert_same_model, chunked, margins, signal

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|not used)")

FEATURES, TARGET = signal(1200)
# Sorted by their label, the ranks' rows differ as much as they can.
FEATURES, TARGET = FEATURES[np.argsort(TARGET)], np.sort(TARGET)
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.uniform(0.2, 3, 1200).astype(np.float32)
POSITIVE, YES, CLASS = np.exp(TARGET / 3), (TARGET > 0.3) * 1.0, np.digitize(TARGET, [-0.5, 0.5]) * 1.0
TWO = np.column_stack([TARGET, FEATURES[:, 3] - TARGET])
EXPOSURE = np.log(RANDOM.uniform(0.5, 2, 1200)).astype(np.float32)
QUERY = RANDOM.integers(0, 60, 1200)
UPPER = np.where(RANDOM.random(1200) < 0.3, np.inf, POSITIVE * 1.2)


def case(objective, labels, metrics=(), fields=None, **params):
    asked = {"eval_metric": list(metrics)} if metrics else {}
    return {"objective": objective, "max_depth": 3} | asked | params, labels, fields or {}


BINARY_METRICS = ["auc", "aucpr", "logloss", "error", "error@0.7", "ams@0.15", "map", "ndcg@50"]
RANK_METRICS = ["ndcg", "ndcg@3-", "map@5", "pre@3", "auc"]
CASES = {
    "regression": case("reg:squarederror", TARGET, ["rmse", "mae", "mphe", "mape"]),
    "weighted regression": case("reg:squarederror", TARGET, ["rmse", "mae"], {"weight": WEIGHTS}),
    "binary": case("binary:logistic", YES, BINARY_METRICS),
    "weighted binary": case(
        "binary:logistic", YES, BINARY_METRICS[:-2], {"weight": WEIGHTS}, scale_pos_weight=2
    ),
    "hinge": case("binary:hinge", YES),
    "multi-class": case("multi:softprob", CLASS, ["mlogloss", "merror", "auc", "aucpr"], num_class=3),
    "weighted softmax": case("multi:softmax", CLASS, ["merror", "auc"], {"weight": WEIGHTS}, num_class=3),
    "multi-output": case("reg:squarederror", TWO),
    "vector leaves": case("reg:squarederror", TWO, multi_strategy="multi_output_tree"),
    "multi-label": case("binary:logistic", (TWO > 0) * 1.0),
    "quantile": case("reg:quantileerror", TARGET, quantile_alpha=[0.2, 0.9]),
    "absolute": case("reg:absoluteerror", TARGET),
    "huber": case("reg:pseudohubererror", TARGET, huber_slope=2),
    "log error": case("reg:squaredlogerror", POSITIVE),
    "count": case("count:poisson", np.floor(POSITIVE * 2), fields={"base_margin": EXPOSURE}),
    "tweedie": case("reg:tweedie", POSITIVE, fields={"base_margin": EXPOSURE}, tweedie_variance_power=1.3),
    "gamma": case("reg:gamma", POSITIVE, ["gamma-deviance", "gamma-nloglik"]),
    "cox": case("survival:cox", POSITIVE * np.where(np.inf == UPPER, -1, 1)),
    "aft": case(
        "survival:aft",
        None,
        ["aft-nloglik", "interval-regression-accuracy"],
        {"label_lower_bound": POSITIVE, "label_upper_bound": UPPER},
        aft_loss_distribution="logistic",
    ),
    "ranking": case("rank:ndcg", YES, RANK_METRICS, {"qid": QUERY}),
    "weighted ranking": case("rank:pairwise", CLASS, (), {"qid": QUERY, "weight": WEIGHTS[QUERY]}),
    "monotone": case("reg:squarederror", TARGET, monotone_constraints=(0, 1, -1, 0, 0)),
    "interactions": case("reg:squarederror", TARGET, interaction_constraints="[[0, 2], [1, 3, 4]]"),
    "lossguide": case("reg:squarederror", TARGET, grow_policy="lossguide", max_leaves=7, max_depth=0),
    "forest": case("reg:squarederror", TARGET, num_parallel_tree=3),
    "approx": case("binary:logistic", YES, ["auc", "logloss"], tree_method="approx"),
    "exact": case("reg:squarederror", TARGET, tree_method="exact"),
    "dart without drops": case("reg:squarederror", TARGET, booster="dart"),
    "linear": case("reg:squarederror", TARGET, booster="gblinear", updater="coord_descent"),
}
ONE_RANK = {"cox", "weighted ranking", "exact", "linear"}


def matrix(rows, labels, fields):
    rows = rows[np.argsort(fields["qid"][rows], kind="stable")] if "qid" in fields else rows
    taken = {name: values[rows] for name, values in fields.items()}
    if "qid" in taken and "weight" in taken:
        taken["weight"] = taken["weight"][np.unique(taken["qid"], return_index=True)[1]]
    return xgboost.DMatrix(FEATURES[rows], None if labels is None else labels[rows], **taken)


def dataset(rows, labels, fields):
    X, *rest = chunked(FEATURES[rows], *(values[rows] for values in fields.values()), parts=5)
    return dxgb.Dataset(
        X,
        None if labels is None else chunked(labels[rows], parts=5)[0],
        **dict(zip(fields, rest, strict=True)),
    )


@pytest.mark.parametrize("name", CASES)
def test_cold_and_warm_equal_xgboost(client, name):
    params, labels, fields = CASES[name]
    training, validation = np.flatnonzero(np.arange(1200) % 4), np.arange(0, 1200, 4)
    theirs, ours, later = {}, {}, {}
    evals = [(matrix(validation, labels, fields), "valid")]
    arguments = {"evals": evals, "evals_result": theirs, "verbose_eval": False}
    expected = xgboost.train(params | {"nthread": 1}, matrix(training, labels, fields), 6, **arguments)

    options = {
        "eval_set": {"valid": dataset(validation, labels, fields)},
        "num_boost_round": 3,
        "n_workers": 3,
    }
    with recorded_events() as events:
        cold = dxgb.train(client, params, dataset(training, labels, fields), evals_result=ours, **options)
    warm = dxgb.train(
        client,
        params,
        dataset(training, labels, fields),
        evals_result=later,
        xgb_model=cold.save_raw(),
        **options,
    )

    assert_same_model(warm, expected, FEATURES[training])
    assert list(ours["valid"]) == list(theirs["valid"])
    for metric, values in theirs["valid"].items():
        assert ours["valid"][metric] + later["valid"][metric] == pytest.approx(values, abs=1e-5, rel=1e-5), (
            metric
        )
    assert len(of_kind(events, AttemptStarted)[0].ranks) == (1 if name in ONE_RANK else 3)
    assert any("on one worker" in notice.text for notice in of_kind(events, Notice)) == (name in ONE_RANK)


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.3},
        {"num_parallel_tree": 4, "subsample": 0.6, "colsample_bynode": 0.8},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.5, "subsample": 0.7},
    ],
    ids=["dart", "forest", "quantile"],
)
def test_random_models_score_as_xgboosts_and_report_true_metrics(client, params):
    (features, labels), (held_out, truth), history = signal(6000), signal(3000, seed=1), {}
    params = params | {"eval_metric": "rmse", "max_depth": 4}
    options = {"eval_set": [(held_out, truth)], "evals_result": history, "n_workers": 2}
    model = dxgb.train(client, params, *chunked(features, labels), **options)
    model = dxgb.train(client, params, *chunked(features, labels), xgb_model=model, **options)
    error = np.sqrt(np.mean((margins(model, held_out) - truth) ** 2))
    assert history["validation_0"]["rmse"][-1] == pytest.approx(error, abs=1e-5)
    runs = [
        xgboost.train(params | {"seed": s, "nthread": 1}, xgboost.DMatrix(features, labels), 20)
        for s in range(12)  # fewer understate the spread, which for the forest is 0.03
    ]
    errors = [np.sqrt(np.mean((margins(run, held_out) - truth) ** 2)) for run in runs]
    assert error == pytest.approx(np.mean(errors), abs=0.02 + 4 * float(np.std(errors)))
    first, second = model.get_dump()[:2]
    assert first != second


def test_metrics_are_global_when_a_worker_has_no_validation_rows(client):
    params, history = {"objective": "binary:logistic", "eval_metric": ["logloss", "auc", "error"]}, {}
    rows = [0, 700, 1199]
    model = dxgb.train(
        client, params, FEATURES, YES, None, history, eval_set=[(FEATURES[rows], YES[rows])], n_workers=4
    )
    line = model.eval(xgboost.DMatrix(FEATURES[rows], YES[rows]))
    expected = [float(entry.split(":")[1]) for entry in line.split("\t")[1:]]
    assert [values[-1] for values in history["validation_0"].values()] == pytest.approx(expected)


def test_text_labels_become_classes_that_a_warm_start_keeps(client):
    names = np.array(["low", "mid", "high"])[CLASS.astype(int)]
    model = dxgb.train(client, {}, *chunked(FEATURES, names), n_workers=3)
    assert model.attr("dxgb_classes") == '["high", "low", "mid"]'
    some = names != "high"
    model = dxgb.train(client, {}, FEATURES[some], names[some], xgb_model=model, num_boost_round=1)
    assert (
        np.mean(np.array(["high", "low", "mid"])[model.inplace_predict(FEATURES).argmax(axis=1)] == names)
        > 0.8
    )
    with pytest.raises(ValueError, match="classes 'new'"):
        dxgb.train(client, {}, FEATURES[:2], ["low", "new"], xgb_model=model)


def test_rows_of_one_query_must_share_their_weight(client):
    with pytest.raises(ValueError, match="same weight"):
        dxgb.train(client, {"objective": "rank:ndcg"}, FEATURES, YES, {"qid": QUERY, "weight": WEIGHTS})
