"""Objectives and metrics in scikit-learn's form, as `train` takes them. The adapters are XGBoost's own."""

from collections.abc import Callable
from typing import Any

from xgboost.sklearn import _metric_decorator, _objective_decorator, ltr_metric_decorator

Hook = Callable[..., Any]


def custom_objective(objective: Any) -> Hook | None:
    return _objective_decorator(objective) if callable(objective) else None


def split_metrics(eval_metric: Any, *, by_query: bool) -> tuple[list[str], Hook | None]:
    """The names of built-in metrics, and one function for all the others."""
    given = eval_metric if isinstance(eval_metric, list | tuple) else filter(None, [eval_metric])
    names, functions = [], []
    for metric in given:
        if callable(metric):
            functions.append(ltr_metric_decorator(metric, 1) if by_query else _metric_decorator(metric))
        else:
            names.append(metric)

    def custom_metric(predictions: Any, matrix: Any) -> list[Any]:
        return [function(predictions, matrix) for function in functions]

    return names, custom_metric if functions else None
