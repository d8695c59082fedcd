"""What the user's parameters mean for a distributed run. Pure decisions, made once on the client."""

from typing import Any

import numpy as np

from dxgb.data.fields import LABEL
from dxgb.data.summary import Summary
from dxgb.errors import InputError
from dxgb.model.old_model import OldModel
from dxgb.model.params import Params, is_on, normalise

_SAME_MARGINS = {"multi:softmax": "multi:softprob", "reg:linear": "reg:squarederror"}
_MEAN_INTERCEPT = (
    "reg:squarederror",
    "reg:logistic",
    "binary:logistic",
    "reg:gamma",
    "reg:tweedie",
    "count:poisson",
)


def inherit(params: Params, old: OldModel | None) -> Params:
    """`params`, completed with the old model's. The intercept is always the old model's."""
    if old is None:
        return params
    before = normalise(old.params)
    _check_unchanged("objective", *(_SAME_MARGINS.get(p, p) for p in _both("objective", before, params)))
    _check_unchanged("booster", *(str(b).replace("dart", "gbtree") for b in _both("booster", before, params)))
    if "quantile_alpha" in before:
        _check_unchanged("quantile_alpha", *map(_numbers, _both("quantile_alpha", before, params)))
    if int(old.shape["num_class"]) > 1:
        before["num_class"] = int(old.shape["num_class"])
        _check_unchanged("num_class", *map(int, _both("num_class", before, params)))
    return before | params | {"base_score": old.shape["base_score"]}


def complete(
    params: Params, summary: Summary, classes: int | None, old: OldModel | None, custom: bool
) -> Params:
    """`params` with the objective, the number of classes and the intercept that the data implies.

    `classes` counts the class names, if the labels are names. `custom` is for a custom objective.
    """
    params = _with_objective(params, summary, classes, is_new=old is None)
    objective, widths = str(params["objective"]), summary.contents.widths
    if old is not None and objective not in ("reg:quantileerror", "reg:expectileerror", "reg:normal"):
        _check_unchanged("number of targets", int(old.shape["num_target"]), widths.get(LABEL, 1))
    return params if "base_score" in params or custom else params | _intercept(params, summary, classes)


def is_native(params: Params, old: OldModel | None) -> bool:
    """Whether XGBoost must continue the model in place: it reweights old trees or needs raw values."""
    return (
        params.get("booster", "gbtree") != "gbtree"
        or params.get("tree_method", "hist") not in ("hist", "auto")
        or "updater" in params
        or float(params.get("rate_drop", 0)) > 0
        or is_on(params, "one_drop")
        or (old is not None and not old.document.is_additive)
    )


def row_share(params: Params, native: bool, has_queries: bool) -> float:
    """The share of rows that dxgb draws for each round, as weights of 0 or 1. With 1, XGBoost draws them."""
    # A weight of zero leaves a row out only where each row has a gradient of its own, for one tree.
    left_to_xgboost = (
        native
        or has_queries
        or int(params.get("num_parallel_tree", 1)) > 1
        or params.get("sampling_method", "uniform") != "uniform"
        or params["objective"] == "survival:cox"
    )
    return 1.0 if left_to_xgboost else float(params.get("subsample", 1))


def _with_objective(params: Params, summary: Summary, classes: int | None, is_new: bool) -> Params:
    objective = params.get("objective", "reg:squarederror" if classes is None else "binary:logistic")
    if is_new and objective == "binary:logistic" and (classes or 0) > 2:
        objective = "multi:softprob"
    if not objective.startswith("multi:"):
        return params | {"objective": objective}
    largest = max((extent.label_range[1] for extent in summary.extents if extent.label_range), default=0)
    return {"num_class": max(2, classes or int(largest) + 1)} | params | {"objective": objective}


def _intercept(params: Params, summary: Summary, classes: int | None) -> Params:
    """XGBoost's own mean is rounded on each rank, so it would depend on where the rows lie."""
    contents = summary.contents
    if params["objective"].startswith("rank:"):
        return {"base_score": 0.0}
    if params["objective"] not in _MEAN_INTERCEPT or classes or float(params.get("scale_pos_weight", 1)) != 1:
        return {}
    mean = (contents.label_sums / contents.weight).astype(np.float32)
    degenerate = params["objective"] != "reg:squarederror" and np.isin(mean, (0, 1)).any()
    return {} if degenerate or not len(mean) else {"base_score": mean.tolist()}


def why_one_rank(params: Params, weighted: bool) -> str | None:
    """What XGBoost would compute wrongly across workers, if anything."""
    objective = params["objective"]
    reasons = {
        "a linear booster does not share its updates": params.get("booster") == "gblinear",
        "the exact tree method needs all rows": params.get("tree_method") == "exact",
        "Cox regression compares each row with all others": objective == "survival:cox",
        "XGBoost scales query weights on each rank alone": objective.startswith("rank:") and weighted,
        "XGBoost estimates position bias on each rank alone": is_on(params, "lambdarank_unbiased"),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _both(name: str, before: Params, params: Params) -> tuple[Any, Any]:
    old = before.get(name, "gbtree")  # the booster is the one that may go unsaid
    return old, params.get(name, old)


def _numbers(value: Any) -> list[float]:
    return [round(float(part), 6) for part in str(value).strip("[]()").split(",") if part.strip()]


def _check_unchanged(what: str, old: Any, new: Any) -> None:
    if old != new:
        raise InputError(
            f"The old model's {what} is {old}, and this run's is {new}. Keep the old one, or "
            "train a new model."
        )
