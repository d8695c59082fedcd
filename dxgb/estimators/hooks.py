"""Objectives and metrics in scikit-learn's form, `f(y_true, y_pred)`, as `train` takes them."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xgboost

from dxgb.data.schema import Array
from dxgb.errors import InputError

Hook = Callable[..., Any]


def custom_objective(objective: Any) -> Hook | None:
    return partial(_gradients, objective) if callable(objective) else None


def split_metrics(eval_metric: Any, *, by_query: bool) -> tuple[list[str], Hook | None]:
    """The names of built-in metrics, and one function for all the others."""
    given = list(eval_metric if isinstance(eval_metric, list | tuple) else filter(None, [eval_metric]))
    functions, score = list(filter(callable, given)), _mean_over_queries if by_query else _on_all_rows

    def custom_metric(predictions: Array, matrix: xgboost.DMatrix) -> list[Any]:
        return [(function.__name__, score(function, predictions, matrix)) for function in functions]

    return [name for name in given if not callable(name)], custom_metric if functions else None


def _gradients(objective: Hook, margins: Array, matrix: xgboost.DMatrix) -> Any:
    if matrix.get_weight().size and "sample_weight" not in inspect.signature(objective).parameters:
        raise InputError(
            "The rows have weights, and the objective takes none. Give it a sample_weight argument."
        )
    return _on_all_rows(objective, margins, matrix)


def _on_all_rows(function: Hook, predictions: Array, matrix: xgboost.DMatrix) -> Any:
    weights = matrix.get_weight()
    return function(matrix.get_label(), predictions, **({"sample_weight": weights} if weights.size else {}))


def _mean_over_queries(metric: Hook, predictions: Array, matrix: xgboost.DMatrix) -> float:
    """As in XGBoost's ranker, a query of one row scores 1."""
    starts, weights = np.cumsum(matrix.get_group())[:-1], matrix.get_weight()
    queries = zip(np.split(matrix.get_label(), starts), np.split(predictions, starts), strict=True)
    scores = [metric(labels, predicted) if len(labels) > 1 else 1.0 for labels, predicted in queries]
    return float(np.average(scores, weights=weights if weights.size else None))
