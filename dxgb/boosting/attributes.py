"""What dxgb notes in a model's attributes, each as JSON."""

import json
from typing import Any

import xgboost

STAGES, CLASSES, MISSING = "dxgb_stages", "dxgb_classes", "dxgb_missing"


def stages(booster: xgboost.Booster) -> list[dict[str, int]]:
    """The rounds and rows of each training that made the model, oldest first."""
    return list(_read(booster, STAGES) or [])


def classes(booster: xgboost.Booster) -> list[Any] | None:
    """The names of the classes, if the labels were names."""
    names: list[Any] | None = _read(booster, CLASSES)
    return names


def missing(booster: xgboost.Booster) -> float | None:
    """The value that stood for a gap in the training data, if it was not NaN."""
    value: float | None = _read(booster, MISSING)
    return value


def _read(booster: xgboost.Booster, name: str) -> Any:
    return json.loads(booster.attr(name) or "null")
