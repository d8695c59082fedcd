"""The training parameters that a model hands down to a warm start.

XGBoost keeps them in a Booster's configuration, which a model file lacks. So dxgb puts them in an attribute.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import xgboost

from dxgb.model import attributes, configuration
from dxgb.model.document import from_bytes, to_bytes
from dxgb.model.params import ALIASES

_WORTH_NAMING = (
    "learning_rate",
    "max_depth",
    "min_child_weight",
    "subsample",
    "colsample_bytree",
    "reg_lambda",
)


def store(booster: xgboost.Booster, params: Iterable[tuple[str, Any]]) -> None:
    """Record in the model those of `params` that describe its training, and not the machine."""
    known, kept = {*_configured(booster), "updater"}, dict[str, Any]()
    for name, value in params:
        if name == "eval_metric":
            kept.setdefault(name, []).append(value)
        elif name in known:
            kept[name] = value
    booster.set_attr(**{attributes.PARAMS: json.dumps(kept, default=str, sort_keys=True)})


def handed_down(booster: xgboost.Booster) -> dict[str, Any]:
    """Return the model's stored parameters, overridden by any set on the Booster in memory since."""
    stored = attributes.params(booster) or {}
    in_memory = {ALIASES.get(name, name): text for name, text in changed_in_memory(booster).items()}
    return stored | {name: text for name, text in in_memory.items() if not _equal(stored.get(name), text)}


def changed_in_memory(booster: xgboost.Booster) -> dict[str, str]:
    """The entries of the Booster's configuration that a file of it would not give back."""
    defaults = _defaults(configuration.is_linear(booster))
    return {name: text for name, text in _configured(booster).items() if text != defaults.get(name, text)}


def defaults_in_use(params: Mapping[str, Any]) -> str:
    """The main parameters that `params` leaves to XGBoost, in words."""
    defaults = _defaults(params.get("booster") == "gblinear")
    unsaid = [name for name in _WORTH_NAMING if name in defaults and name not in params]
    words = [f"{name}={float(defaults[name]):g}" for name in unsaid]
    return ", ".join(words + ["no monotone_constraints"] * ("monotone_constraints" not in params))


@cache
def _defaults(linear: bool) -> dict[str, str]:
    with xgboost.config_context(verbosity=0):
        params = {"nthread": 1, "booster": "gblinear" if linear else "gbtree"}
        trained = xgboost.train(params, xgboost.DMatrix([[0.0]], [0.0], nthread=1), 1)
        return _configured(from_bytes(to_bytes(trained)))


def _configured(booster: xgboost.Booster) -> dict[str, str]:
    learner = configuration.learner(booster)
    outer, seed = learner["gradient_booster"], {"seed": learner["generic_param"]["seed"]}
    if outer["name"] == "gblinear":
        groups = [outer["gblinear_train_param"], *outer["updater"].values()]
        return {name: text for group in groups for name, text in group.items()} | seed
    trees = outer.get("gbtree", outer)
    method = {"tree_method": trees["gbtree_train_param"]["tree_method"].replace("hist", "auto")}
    return {**trees["tree_train_param"], **outer.get("dart_train_param", {}), **method, **seed}


def _equal(value: Any, text: str) -> bool:
    """Whether a stored value equals its text in a configuration, where numbers are rounded to float32."""
    with suppress(TypeError, ValueError):
        if isinstance(value, float):
            return bool(np.float32(value) == np.float32(text))
    return str(value).replace(" ", "") == text.replace(" ", "")
