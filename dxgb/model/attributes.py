"""What dxgb notes in a model's attributes, each as JSON."""

import json
from typing import Any

import xgboost

from dxgb.data.sparsity import Sparsity

STAGES, CLASSES, MISSING, BLANK = "dxgb_stages", "dxgb_classes", "dxgb_missing", "dxgb_blank_columns"
TARGETS, MISSING_CATEGORIES = "dxgb_targets", "dxgb_missing_categories"
PARAMS, SPARSE = "dxgb_params", "dxgb_sparse"
ESTIMATOR = "scikit_learn"  # XGBoost's own, in a file that an estimator has saved


def stages(booster: xgboost.Booster) -> list[dict[str, int]]:
    """The rounds and rows of each training that made the model, oldest first."""
    found, left = [], booster.num_boosted_rounds()
    for stage in _read(booster, STAGES) or ():
        if left > 0:  # the model may have been cut at its best round since
            found.append(stage | {"rounds": min(left, stage["rounds"])})
        left -= stage["rounds"]
    return found


def params(booster: xgboost.Booster) -> dict[str, Any] | None:
    """The parameters of the model's last training, if dxgb did it."""
    stored: dict[str, Any] | None = _read(booster, PARAMS)
    return stored


def sparsity(booster: xgboost.Booster) -> Sparsity | None:
    """The form of the training data. It is unknown if the model is from XGBoost or from dxgb 0.1."""
    return None if params(booster) is None else Sparsity(_read(booster, SPARSE) or Sparsity.DENSE)


def classes(booster: xgboost.Booster) -> list[Any] | None:
    """The names of the classes, if the labels were names."""
    names: list[Any] | None = _read(booster, CLASSES)
    return names


def spell_classes(names: list[Any]) -> str:
    """Return class names as JSON. Names that JSON has no type for, such as intervals, become text."""
    return json.dumps(names, default=str, ensure_ascii=False)


def targets(booster: xgboost.Booster) -> list[str]:
    """The names of the labels' columns, if there were several."""
    return list(_read(booster, TARGETS) or ())


def missing(booster: xgboost.Booster) -> float | None:
    """The value that stood for a missing one in the training data, if it was not NaN."""
    value: float | None = _read(booster, MISSING)
    return value


def missing_categories(booster: xgboost.Booster) -> list[int] | None:
    """The columns that have the value of `missing` as a category, and whose splits take it for missing."""
    columns: list[int] | None = _read(booster, MISSING_CATEGORIES)
    return columns


def blank_columns(booster: xgboost.Booster) -> list[int]:
    """The columns that have held only missing values, and may yet turn out to be numbers or categories."""
    return list(_read(booster, BLANK) or ())


def _read(booster: xgboost.Booster, name: str) -> Any:
    return json.loads(booster.attr(name) or "null")
