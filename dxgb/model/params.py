"""XGBoost's training parameters, in one spelling."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from dxgb.data.schema import Schema
from dxgb.errors import InputError

Params = dict[str, Any]

ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "random_state": "seed",
    "n_jobs": "nthread",
}
SAMPLERS = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")


def normalise(params: Mapping[str, Any] | Iterable[tuple[str, Any]] | None) -> Params:
    """Return the parameters, checked, under their main names and with `eval_metric` as a list."""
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


def flatten(params: Mapping[str, Any], schema: Schema) -> list[tuple[str, Any]]:
    """Return the pairs for `Booster.set_param`: constraints by position, and a pair for each metric."""
    pairs = [(name, value) for name, value in params.items() if name != "eval_metric"]
    pairs = [(name, _by_position(name, value, schema)) for name, value in pairs]
    return pairs + [("eval_metric", metric) for metric in params.get("eval_metric", ())]


def _by_position(name: str, value: Any, schema: Schema) -> Any:
    if name == "monotone_constraints" and isinstance(value, Mapping):
        directions = {schema.position(column): direction for column, direction in value.items()}
        return tuple(directions.get(index, 0) for index in range(schema.width))
    if name == "interaction_constraints" and not isinstance(value, str):
        return [[schema.position(column) for column in group] for group in value]
    return value


def _check_ranges(params: Params) -> None:
    """Check the parameters that dxgb reads before XGBoost does. XGBoost checks the rest."""
    rules: tuple[tuple[str, Callable[[Any], bool], str], ...] = (
        ("max_bin", lambda value: int(value) >= 2, "a whole number of at least 2"),
        ("max_depth", lambda value: int(value) >= 0, "a whole number, or 0 for no limit"),
        ("num_class", lambda value: int(value) >= 0, "a whole number"),
        ("num_parallel_tree", lambda value: int(value) >= 1, "a whole number of at least 1"),
        ("nthread", lambda value: int(value) >= -1, "a whole number"),
        ("scale_pos_weight", lambda value: float(value) >= 0, "a number of 0 or more"),
        ("seed", lambda value: int(value) == float(value), "a whole number"),
        *((name, lambda value: 0 < float(value) <= 1, "above 0 and at most 1") for name in SAMPLERS),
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
