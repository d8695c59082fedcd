"""Reading a model from whatever form the user has it in."""

import math
import os
from typing import Any

import xgboost

from dxgb.boosting import attributes
from dxgb.boosting.compat import is_linear, plain_message
from dxgb.boosting.document import from_bytes
from dxgb.data.files.locations import locate
from dxgb.errors import InputError


def load_model(source: Any) -> xgboost.Booster:
    """`source` is a Booster, which is returned itself, or an estimator, bytes, a path or a URL."""
    if isinstance(source, xgboost.Booster):
        return source
    if hasattr(source, "get_booster"):
        booster: xgboost.Booster = source.get_booster()
        return booster
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "The model")
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"The model is a {type(source).__name__}. Pass a Booster, an estimator, bytes, a path or a URL."
        )
    file = locate(source)
    try:
        return _parse(file.system.cat_file(file.path), f"The model {file.path}")
    except OSError as error:
        reason = error.strerror or type(error).__name__
        raise InputError(f"The model {file.path} cannot be read: {reason}. Check its path.") from None


def missing_value(source: Any, booster: xgboost.Booster) -> float | None:
    """What stands for a gap in the model's data, if not NaN. XGBoost's estimators keep it themselves."""
    own = getattr(source, "missing", None)
    return attributes.missing(booster) if own is None or math.isnan(own) else float(own)


def last_round(source: Any, booster: xgboost.Booster) -> int:
    """Where predictions stop by default, or 0 at the end. An estimator, or its file, stops at its best."""
    saved_by_one = source is not booster and booster.attr(attributes.ESTIMATOR) is not None
    stopped_early = booster.attr("best_iteration") is not None and not is_linear(booster)
    return (
        booster.best_iteration + 1
        if stopped_early and (hasattr(source, "get_booster") or saved_by_one)
        else 0
    )


def _parse(raw: bytes, what: str) -> xgboost.Booster:
    # XGBoost's parser reads past the end of a truncated file, which can crash the process.
    if not (raw.startswith(b"{") and raw.rstrip().endswith(b"}") and b"version" in raw[-256:] + raw[:256]):
        reason = "it is cut short, or is not XGBoost's JSON or UBJSON"
    else:
        try:
            return from_bytes(raw)
        except (xgboost.core.XGBoostError, UnicodeDecodeError) as error:
            reason = plain_message(error)[:120]
    raise InputError(
        f"{what} ({len(raw):,} bytes) is damaged or is no model: {reason}. "
        "Use a file written by Booster.save_model."
    )
