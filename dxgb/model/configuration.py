"""Reading a Booster's configuration."""

import json
from typing import Any

import xgboost


def learner(booster: xgboost.Booster) -> dict[str, Any]:
    """The "learner" section of a Booster's configuration, which is all of it but the version."""
    found: dict[str, Any] = json.loads(booster.save_config())["learner"]
    return found


def intercept(booster: xgboost.Booster) -> str:
    return str(learner(booster)["learner_model_param"]["base_score"])


def is_linear(booster: xgboost.Booster) -> bool:
    return bool(learner(booster)["gradient_booster"]["name"] == "gblinear")
