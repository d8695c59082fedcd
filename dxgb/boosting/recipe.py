"""What the user's parameters mean for a distributed run. Pure decisions, made once on the client."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dxgb.boosting.old_model import OldModel
from dxgb.boosting.parameters import ALIASES
from dxgb.data.fields import LABEL, QID, WEIGHT
from dxgb.data.summary import Summary
from dxgb.errors import InputError

Params = dict[str, Any]

_SAME_MARGINS = {"multi:softmax": "multi:softprob", "reg:linear": "reg:squarederror"}
_MEAN_INTERCEPT = (
    "reg:squarederror",
    "reg:logistic",
    "binary:logistic",
    "reg:gamma",
    "reg:tweedie",
    "count:poisson",
)
_SAMPLERS = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


@dataclass(frozen=True)
class Recipe:
    params: Params  # as the returned model reports them
    native: bool  # the old model is continued in place, on raw values; else new trees are appended to it
    row_share: float  # below 1, dxgb draws each round's rows itself
    one_rank_because: str | None

    @property
    def objective(self) -> str:
        return str(self.params["objective"])

    @property
    def max_bin(self) -> int:
        return max_bin(self.params)

    @property
    def on_gpu(self) -> bool:
        return str(self.params.get("device", "cpu")).startswith(("cuda", "gpu"))

    @property
    def rank_params(self) -> Params:
        return self.params | ({"subsample": 1} if self.row_share < 1 else {})

    @property
    def reweights(self) -> bool:
        """Whether a round may change what the earlier ones predict, as in dart and linear models."""
        drops = float(self.params.get("rate_drop", 0)) > 0 or is_on(self.params, "one_drop")
        return drops or self.params.get("booster", "gbtree") != "gbtree"

    @property
    def estimates_bias(self) -> bool:
        """Whether the objective carries position biases from one round to the next."""
        return (
            self.objective.startswith("rank:")
            and is_on(self.params, "lambdarank_unbiased")
            and not self.native
        )

    @property
    def is_random(self) -> bool:
        """Whether XGBoost itself draws random numbers."""
        samples = any(float(self.rank_params.get(name, 1)) < 1 for name in _SAMPLERS)
        return samples or self.native or self.objective.startswith("rank:")


def normalise(params: Mapping[str, Any] | Iterable[tuple[str, Any]] | None) -> Params:
    """One name for each parameter, and `eval_metric` as a list."""
    try:
        pairs = list(params.items() if isinstance(params, Mapping) else params or ())
        pairs = [(name, value) for name, value in pairs if value is not None]
        # Of two names for one parameter, XGBoost obeys the one that sorts last.
        obeyed = {ALIASES.get(name, name): name for name in sorted(name for name, _ in pairs)}
        pairs = [(ALIASES.get(name, name), value) for name, value in pairs if name in obeyed.values()]
    except TypeError, ValueError:
        raise InputError(
            f"params is a {type(params).__name__}. Pass a dict of XGBoost's parameters."
        ) from None
    result: Params = {}
    for name, value in pairs:
        if callable(value) or (isinstance(value, list | tuple) and any(map(callable, value))):
            raise InputError(f'params["{name}"] is a function. Pass it as obj= or custom_metric=.')
        if name == "eval_metric":
            metrics = [*result.get(name, ()), *([value] if isinstance(value, str) else value)]
            value = list(dict.fromkeys(metrics))
        elif name == "monotone_constraints" and isinstance(value, list | np.ndarray):
            value = tuple(np.asarray(value).tolist())
        result[name] = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    for name in ("n_estimators", "num_boost_round", "num_round"):
        if name in result:
            raise InputError(
                f"XGBoost ignores {name} in params. Pass num_boost_round={result[name]} instead."
            )
    _check_ranges(result)
    return result


def is_on(params: Mapping[str, Any], name: str) -> bool:
    """Whether a boolean parameter is set, in any of XGBoost's spellings."""
    return str(params.get(name, 0)).lower() in ("1", "true")


def max_bin(params: Params) -> int:
    return int(params.get("max_bin", 256))


def inherit(params: Params, old: OldModel | None) -> Params:
    """What is not said again stays as the old model has it. Its intercept always does."""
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


def decide(
    params: Params, summary: Summary, classes: int | None, old: OldModel | None, custom: bool
) -> Recipe:
    """`classes` counts the class names, if the labels are names. `custom` is for a custom objective."""
    params = _with_objective(params, summary, classes, is_new=old is None)
    objective, widths = str(params["objective"]), summary.contents.widths
    if old is not None and objective not in ("reg:quantileerror", "reg:expectileerror", "reg:normal"):
        _check_unchanged("number of targets", int(old.shape["num_target"]), widths.get(LABEL, 1))
    if "base_score" not in params and not custom:
        params = params | _intercept(params, summary, classes)
    native = (
        params.get("booster", "gbtree") != "gbtree"
        or params.get("tree_method", "hist") not in ("hist", "auto")
        or "updater" in params
        or float(params.get("rate_drop", 0)) > 0
        or is_on(params, "one_drop")
        or (old is not None and not old.document.is_additive)
    )
    # A weight of zero leaves a row out only where each row has a gradient of its own, for one tree.
    by_weights = not (
        native
        or int(params.get("num_parallel_tree", 1)) > 1
        or params.get("sampling_method", "uniform") != "uniform"
        or QID in widths
        or objective == "survival:cox"
    )
    share = float(params.get("subsample", 1)) if by_weights else 1.0
    return Recipe(params, native, share, _needs_one_rank(params, WEIGHT in widths))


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


def _needs_one_rank(params: Params, weighted: bool) -> str | None:
    objective = params["objective"]
    reasons = {
        "a linear booster does not share its updates": params.get("booster") == "gblinear",
        "the exact tree method needs all rows": params.get("tree_method") == "exact",
        "Cox regression compares each row with all others": objective == "survival:cox",
        "XGBoost scales query weights on each rank alone": objective.startswith("rank:") and weighted,
        "XGBoost estimates position bias on each rank alone": is_on(params, "lambdarank_unbiased"),
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _check_ranges(params: Params) -> None:
    """XGBoost checks the rest; these dxgb reads first."""
    rules: tuple[tuple[str, Callable[[Any], bool], str], ...] = (
        ("max_bin", lambda value: int(value) >= 2, "a whole number of at least 2"),
        ("max_depth", lambda value: int(value) >= 0, "a whole number, or 0 for no limit"),
        ("num_class", lambda value: int(value) >= 0, "a whole number"),
        ("num_parallel_tree", lambda value: int(value) >= 1, "a whole number of at least 1"),
        ("nthread", lambda value: int(value) >= -1, "a whole number"),
        ("scale_pos_weight", lambda value: float(value) >= 0, "a number of 0 or more"),
        ("seed", lambda value: int(value) == float(value), "a whole number"),
        *((name, lambda value: 0 < float(value) <= 1, "above 0 and at most 1") for name in _SAMPLERS),
    )
    for name, valid, wanted in rules:
        try:
            fine = name not in params or valid(params[name])
        except TypeError, ValueError:
            fine = False
        if not fine:
            raise InputError(f"{name} is {params[name]!r}. It must be {wanted}.")
    if params.get("process_type", "default") != "default":
        raise InputError("dxgb adds rounds and never rewrites old trees. Remove process_type from params.")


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
