"""XGBoost's own metrics on given margins, through a model without trees and a matrix without features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import xgboost

from dxgb.data.fields import LABEL, QID, WEIGHT
from dxgb.data.matrix import Matrix, set_fields
from dxgb.data.schema import Array
from dxgb.model import configuration
from dxgb.model.document import Document
from dxgb.model.params import is_on

# XGBoost adds these up over the ranks before it divides. The others it averages, or leaves local.
_SUMMED = {
    *("rmse", "rmsle", "mae", "mape", "mphe", "logloss", "error", "merror", "mlogloss", "quantile"),
    *("poisson-nloglik", "gamma-nloglik", "gamma-deviance", "tweedie-nloglik"),
    *("aft-nloglik", "interval-regression-accuracy"),
}
_OF_TREES = {
    *("booster", "updater", "tree_method", "num_parallel_tree", "multi_strategy", "device", "base_score"),
    *("monotone_constraints", "interaction_constraints", "rate_drop", "one_drop", "skip_drop"),
    *("sampling_method", "eval_metric", "verbosity"),
}


def is_summed(metric: str, has_queries: bool) -> bool:
    """Whether XGBoost gets a metric's global value by adding up the ranks' parts.

    A ranking metric qualifies only if there are queries. Without them it takes all rows as one query.
    """
    name = metric.partition("@")[0].rstrip("-")
    return name in _SUMMED or (has_queries and name in ("ndcg", "map"))


def metric_names(params: Mapping[str, Any], outputs: int) -> list[str]:
    """The names of the metrics that `params` asks for, or else of the objective's default."""
    if params.get("eval_metric") or is_on(params, "disable_default_eval_metric"):
        return list(params.get("eval_metric", ()))
    booster = _treeless(params, outputs, [])
    booster.eval_set([])  # makes XGBoost look up the default
    return [metric["name"] for metric in configuration.learner(booster)["metrics"]]


class Scorer:
    """Computes XGBoost's metrics for one set of labels and weights, from margins that the caller sets."""

    def __init__(
        self, params: Mapping[str, Any], metrics: Sequence[str], fields: dict[str, Array], outputs: int
    ) -> None:
        rows = len(next(iter(fields.values())))
        self.matrix = _featureless(rows, params["nthread"])
        set_fields(self.matrix, fields)
        # One sort with NumPy is many times faster than XGBoost's AUC.
        quick = "auc" in metrics and outputs == 1 and _is_plain_binary(params, fields)
        self._positive = fields[LABEL] == 1 if quick else None
        self._metrics = [metric for metric in metrics if not (quick and metric == "auc")]
        self._booster = _treeless(params, outputs, self._metrics)

    def set_margins(self, margins: Array) -> None:
        """Set the margins to score, of shape (rows,) or (rows, outputs). Call it outside the collective."""
        self.matrix.set_base_margin(margins)
        self._booster.reset()  # XGBoost does not promise that a new margin ends its cached predictions
        self._booster.save_config()  # configures it now

    def score(self) -> dict[str, tuple[str, float]]:
        """Return, for each metric, the name that XGBoost reports it under and its value."""
        line = self._booster.eval_set([(self.matrix, "data")]) if self._metrics else ""
        entries = [entry.removeprefix("data-").rpartition(":") for entry in line.split("\t")[1:]]
        scores = {m: (name, float(value)) for m, (name, _, value) in zip(self._metrics, entries, strict=True)}
        if self._positive is not None:
            scores["auc"] = ("auc", auc(self.predictions(), self._positive))
        return scores

    def predictions(self) -> Array:
        return self._booster.predict(self.matrix)


def auc(probabilities: Array, positive: Array) -> float:
    """Return the area under the ROC curve, for float32 `probabilities` and boolean `positive`, both (rows,).

    It is the share of pairs of a positive and a negative row that are in order. A tie counts as a half.
    """
    # A float32 of 0 or more sorts as its bits do, and its sign leaves room for the label.
    keys = np.sort(probabilities.view(np.uint32) << 1 | positive)
    places = np.flatnonzero((keys & 1).astype(bool))
    positives, negatives = len(places), len(keys) - len(places)
    in_order_or_tied = int(places.sum()) - positives * (positives - 1) // 2
    turns = np.flatnonzero(keys[1:] ^ keys[:-1] == 1) + 1  # within one value, from negatives to positives
    tied = (turns - np.searchsorted(keys, keys[turns - 1])) @ (
        np.searchsorted(keys, keys[turns], "right") - turns
    )
    return (2 * in_order_or_tied - int(tied)) / (2 * positives * negatives)


def _is_plain_binary(params: Mapping[str, Any], fields: dict[str, Array]) -> bool:
    unweighted = WEIGHT not in fields and QID not in fields
    return (
        unweighted
        and params["objective"] in ("binary:logistic", "reg:logistic")
        and np.unique(fields[LABEL]).tolist() == [0, 1]
    )


def _featureless(rows: int, threads: int) -> Matrix:
    return Matrix(scipy.sparse.csr_matrix((rows, 1), dtype=np.float32), nthread=threads)


def _treeless(params: Mapping[str, Any], outputs: int, metrics: Sequence[str]) -> xgboost.Booster:
    kept = [(name, value) for name, value in params.items() if name not in _OF_TREES]
    one_label = "num_class" in params or params["objective"] in (
        "reg:normal",
        "reg:quantileerror",
        "reg:expectileerror",
    )
    seed = _featureless(1, 1)
    seed.set_label(np.zeros((1, 1 if one_label else outputs)))
    with xgboost.config_context(verbosity=0):
        # XGBoost evaluates only a model that has had a round.
        booster = xgboost.Booster(kept, [seed])
        booster.boost(seed, 0, grad=np.zeros((1, outputs)), hess=np.ones((1, outputs)))
        document = Document.of(booster)
        document.drop_trees()
        booster = document.booster()
        booster.set_param(kept + [("eval_metric", metric) for metric in metrics])
        booster.save_config()  # configures it now, outside the collective
    return booster
