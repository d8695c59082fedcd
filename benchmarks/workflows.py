"""What users do, once with dxgb and once with xgboost.dask at its best.

A workflow takes a client and a scale, and yields its contenders and a function that scores their results.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse
import xgboost
from distributed import wait
from sklearn.metrics import accuracy_score, ndcg_score, roc_auc_score
from xgboost import dask as peer
lazy import lightgbm

import dxgb
from benchmarks import data
from examples.flights import read_flights

PARAMS = {"objective": "binary:logistic", "max_depth": 6, "learning_rate": 0.1}
WORKFLOWS = {}


@dataclass(frozen=True)
class Workflow:
    title: str
    headline: bool
    set_up: object


def workflow(title, headline=False):
    """The headline ones make up the geometric mean."""

    def register(set_up):
        WORKFLOWS[set_up.__name__] = Workflow(title, headline, set_up)
        return set_up

    return register


def ours(client, *data, params=PARAMS, rounds=100, **options):
    return dxgb.train(client, params, *data, num_boost_round=rounds, verbose_eval=False, **options)


def theirs(client, matrix, params=PARAMS, rounds=100, **options):
    return peer.train(client, params, matrix, rounds, verbose_eval=False, **options)["booster"]


def both(client, X, y, **options):
    return {
        "dxgb": lambda: ours(client, X, y, **options),
        "xgboost.dask": lambda: theirs(client, peer.DaskQuantileDMatrix(client, X, y), **options),
    }


def auc_on(features, labels):
    def score(model):
        predict = getattr(model, "inplace_predict", None) or model.predict
        return roc_auc_score(labels, predict(features))

    return score


def held_out(columns, **options):
    return auc_on(*data.binary(50_000, columns, 99, **options))


def cold_run(client, rows, columns, rounds=100, **placement):
    X, y = data.persisted(client, data.binary, rows, columns, **placement)
    return X, y, both(client, X, y, rounds=rounds)


def with_yardsticks(client, rows, columns, rounds=100):
    """Also LightGBM, and the limit: XGBoost boosting in one process, with all threads, on a ready matrix."""
    X, y, contenders = cold_run(client, rows, columns, rounds)
    settings = {"n_estimators": rounds, "max_depth": 6, "num_leaves": 64, "learning_rate": 0.1, "verbose": -1}
    contenders["lightgbm.dask"] = lambda: (
        lightgbm.DaskLGBMClassifier(client=client, **settings).fit(X, y).booster_
    )
    if client.cluster is not None:
        ready = xgboost.QuantileDMatrix(X.compute(), y.compute())
        threads = {"nthread": sum(client.nthreads().values())}
        contenders["ready matrix"] = lambda: xgboost.train(PARAMS | threads, ready, rounds)
    yield contenders, held_out(columns)


@workflow("Cold, 1M x 28", headline=True)
def cold(client, scale):
    yield from with_yardsticks(client, int(1_000_000 * scale), 28)


@workflow("Flights: missing values, categories, AUC each round", headline=True)
def flights(client, scale):
    table = read_flights().sample(frac=min(scale, 1), random_state=0).sort_index(ignore_index=True)
    table = table.astype(dict.fromkeys(["carrier", "origin", "dest", "manufacturer"], "category"))
    parts = [
        dd.from_pandas(table[table.index % 5 == 0 if valid else table.index % 5 > 0], 8) for valid in (0, 1)
    ]
    X, y, X_valid, y_valid = client.persist(
        [c for part in parts for c in (part.drop(columns="late"), part.late)]
    )
    wait([X, y, X_valid, y_valid])
    client.rebalance()
    params = PARAMS | {"eval_metric": "auc"}

    def with_peer():
        matrix = peer.DaskQuantileDMatrix(client, X, y, enable_categorical=True)
        valid = peer.DaskQuantileDMatrix(client, X_valid, y_valid, ref=matrix, enable_categorical=True)
        return theirs(client, matrix, params, evals=[(valid, "valid")])

    contenders = {"dxgb": lambda: ours(client, X, y, params=params, eval_set=[(X_valid, y_valid)])}
    yield contenders | {"xgboost.dask": with_peer}, auc_on(X_valid.compute(), y_valid.compute())


@workflow("The cold data, all on one worker", headline=True)
def skewed(client, scale):
    *_, contenders = cold_run(client, int(1_000_000 * scale), 28, workers=sorted(client.nthreads())[:1])
    yield contenders, held_out(28)


@workflow("Small, 10k rows", headline=True)
def small(client, scale):
    yield from with_yardsticks(client, 10_000, 28)


@workflow("Wide, 40k x 600, 30 rounds", headline=True)
def wide(client, scale):
    yield from with_yardsticks(client, int(40_000 * scale), 600, 30)


@workflow("Warm start: 20 rounds on 300, new data", headline=True)
def warm(client, scale):
    old = xgboost.train(PARAMS, xgboost.QuantileDMatrix(*data.binary(50_000, 28, 7)), 300)
    X, y = data.persisted(client, data.binary, int(1_000_000 * scale), 28, drift=0.2)
    yield both(client, X, y, rounds=20, xgb_model=old), held_out(28, drift=0.2)


def on_one_dataset(client, scale, runs):
    """`runs` takes a function that trains on the prepared data."""
    X, y = data.persisted(client, data.binary, int(1_000_000 * scale), 28)

    def with_dxgb():
        with dxgb.Dataset(X, y) as dataset:
            return runs(lambda **options: ours(client, dataset, rounds=20, **options))

    def with_peer():
        matrix = peer.DaskQuantileDMatrix(client, X, y)
        return runs(lambda **options: theirs(client, matrix, rounds=20, **options))

    yield {"dxgb": with_dxgb, "xgboost.dask": with_peer}, held_out(28)


@workflow("Five stages of 20 rounds on one Dataset", headline=True)
def stages(client, scale):
    def runs(train, model=None):
        for _ in range(5):
            model = train(xgb_model=model)
        return model

    yield from on_one_dataset(client, scale, runs)


@workflow("Six parameter sets of 20 rounds on one Dataset", headline=True)
def search(client, scale):
    settings = [
        {"learning_rate": rate, "min_child_weight": weight} for rate in (0.05, 0.1, 0.3) for weight in (1, 20)
    ]
    yield from on_one_dataset(
        client, scale, lambda train: [train(params=PARAMS | each) for each in settings][-1]
    )


@workflow("Cross-validation, 250k x 28, 5 folds of 20 rounds")
def cv(client, scale):
    X, y = data.persisted(client, data.binary, int(250_000 * scale), 28)
    params = PARAMS | {"eval_metric": "auc"}

    def with_peer():
        folds, scores = da.arange(len(y), chunks=y.chunks) % 5, []
        for fold in range(5):
            matrix = peer.DaskQuantileDMatrix(client, X[folds != fold], y[folds != fold])
            test = peer.DaskQuantileDMatrix(client, X[folds == fold], y[folds == fold], ref=matrix)
            result = peer.train(
                client, params, matrix, 20, evals=[(matrix, "train"), (test, "test")], verbose_eval=False
            )
            scores.append(result["history"]["test"]["auc"][-1])
        return np.mean(scores)

    def with_dxgb():
        return dxgb.cv(client, params, X, y, num_boost_round=20, verbose_eval=False)["test-auc-mean"].iloc[-1]

    yield {"dxgb": with_dxgb, "xgboost.dask": with_peer}, float


def prediction(client, rows, with_peer, **options):
    model = xgboost.train(PARAMS, xgboost.QuantileDMatrix(*data.binary(50_000, 28, 7)), 100)
    X, _ = data.persisted(client, data.binary, rows, 28)
    contenders = {
        "dxgb": lambda: dxgb.predict(client, model, X, **options).mean().compute(),
        "xgboost.dask": lambda: with_peer(client, model, X, **options).mean().compute(),
    }
    yield contenders, float


@workflow("Prediction, 1M rows")
def predict(client, scale):
    yield from prediction(client, int(1_000_000 * scale), peer.inplace_predict)


@workflow("SHAP values, 16k rows")
def shap(client, scale):
    yield from prediction(client, int(16_000 * scale), peer.predict, pred_contribs=True)


def sparse_block(rows, columns, seed):
    random = np.random.default_rng(seed)
    dense, labels = data.binary(rows, 12, seed)
    rest = scipy.sparse.random(rows, columns - 12, 0.01, "csr", np.float32, random)
    return scipy.sparse.hstack([scipy.sparse.csr_matrix(dense), rest], "csr"), labels


@workflow("Sparse, 200k x 2,000 at 1.6%, 20 rounds")
def sparse(client, scale):
    X, y = data.persisted(client, sparse_block, int(200_000 * scale), 2000)
    yield both(client, X, y, rounds=20), auc_on(*sparse_block(20_000, 2000, 99))


@workflow("Five classes, 250k x 28, 30 rounds")
def multiclass(client, scale):
    X, y = data.persisted(client, data.classes, int(250_000 * scale), 28)
    features, labels = data.classes(50_000, 28, 99)
    contenders = both(client, X, y, params=PARAMS | {"objective": "multi:softmax", "num_class": 5}, rounds=30)
    yield contenders, lambda model: accuracy_score(labels, model.inplace_predict(features))


@workflow("Ranking, 1,200 scattered queries, 10 rounds")
def ranking(client, scale):
    queries = int(1200 * scale)
    features, labels = data.classes(20 * queries, 28, 0)
    qid = np.random.default_rng(0).permutation(len(labels)) % queries
    table = dd.from_pandas(pd.DataFrame(features).add_prefix("f").assign(y=labels, qid=qid), 8)
    X, y, qid = client.persist([table.drop(columns=["y", "qid"]), table.y, table.qid])
    test, truth = data.classes(20_000, 28, 99)
    settings = {"n_estimators": 10, "max_depth": 6, "objective": "rank:ndcg"}
    contenders = {
        "dxgb": lambda: dxgb.XGBRanker(**settings).fit(X, y, qid=qid, verbose=False).get_booster(),
        "xgboost.dask": lambda: peer.DaskXGBRanker(**settings).fit(X, y, qid=qid).get_booster(),
    }
    yield contenders, lambda m: ndcg_score(truth.reshape(-1, 20), m.inplace_predict(test).reshape(-1, 20))


@workflow("5,000 partitions of 40 rows, 20 rounds")
def tiny(client, scale):
    *_, contenders = cold_run(client, 40 * int(5000 * scale), 28, 20, parts=int(5000 * scale))
    yield contenders, held_out(28)


@workflow("XGBClassifier.fit, 250k x 28")
def estimator(client, scale):
    X, y = data.persisted(client, data.binary, int(250_000 * scale), 28)
    settings = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}
    contenders = {
        "dxgb": lambda: dxgb.XGBClassifier(**settings).fit(X, y, verbose=False).get_booster(),
        "xgboost.dask": lambda: peer.DaskXGBClassifier(**settings).fit(X, y).get_booster(),
    }
    yield contenders, held_out(28)


def command_line(client, scale, kind):
    """Whole processes, start-up included, each against the running cluster."""
    features, labels = data.binary(int(500_000 * scale), 28, 0)
    table = dd.from_pandas(pd.DataFrame(features).add_prefix("f").assign(y=labels), 8)
    with tempfile.TemporaryDirectory() as folder:
        files, model, scheduler = (
            f"{folder}/data/*.{kind}",
            Path(folder, "model.ubj"),
            client.scheduler.address,
        )
        if kind == "csv":
            table.to_csv(files, index=False, compute_kwargs={"scheduler": "sync"})
        else:
            table.to_parquet(f"{folder}/data", write_index=False, compute_kwargs={"scheduler": "sync"})

        def run(*arguments):
            subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
            return xgboost.Booster(model_file=model)

        options = [part for name, value in PARAMS.items() for part in ("-p", f"{name}={value}")]
        options += ["--label", "y", "--rounds", 100, "--model", model, "--scheduler", scheduler]
        contenders = {
            "dxgb": lambda: run("dxgb", "train", files, *options),
            "xgboost.dask": lambda: run(
                "benchmarks.peer_script", kind, files, model, scheduler, repr(PARAMS)
            ),
        }
        yield contenders, held_out(28)


@workflow("Command line, 500k x 28 in Parquet")
def parquet(client, scale):
    yield from command_line(client, scale, "parquet")


@workflow("Command line, 500k x 28 in CSV")
def csv(client, scale):
    yield from command_line(client, scale, "csv")
