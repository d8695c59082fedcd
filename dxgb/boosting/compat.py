"""What differs between XGBoost's releases, and what dxgb uses of it that is not documented."""

import ctypes
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xgboost

VERSION = tuple(int(part) for part in re.findall(r"\d+", xgboost.__version__)[:2])

# With a base margin on the matrix, each round would replay all the trees before it.
MARGIN_DEFEATS_CACHE = VERSION >= (3, 5)
# The leaves or the intercept of absolute and quantile error are averages of each rank's own quantiles.
AVERAGES_QUANTILES = VERSION < (3, 5)
# The column sampler reads the seed once, when the tree updater is made.
SAMPLER_KEEPS_SEED = VERSION < (3, 4)
HAS_WORKER_PORT = "worker_port" in xgboost.collective.Config.__dataclass_fields__
# Category names are cut by characters, not bytes, which garbles any outside ASCII.
GARBLES_NAMES = VERSION < (3, 4)
# Before that, names are stored and ordered as signed bytes.
HAS_UTF8_NAMES = VERSION >= (3, 5)

_LOG_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_COLLECTIVE_SOURCE = re.compile(r"src/collective/|/collective/\w+\.h|\[(comm|loop|socket|tracker)\.(cc|h):")


def clear_base_margin(matrix: xgboost.DMatrix) -> None:
    """A booster that has cached predictions for the matrix goes on from those."""
    matrix.set_base_margin(np.empty(0, np.float32))


def renew_updater(booster: xgboost.Booster) -> None:
    """Loading a configuration makes a new tree updater and keeps the prediction cache."""
    booster.load_config(booster.save_config())


def configuration(booster: xgboost.Booster) -> dict[str, Any]:
    learner: dict[str, Any] = json.loads(booster.save_config())["learner"]
    return learner


def intercept(booster: xgboost.Booster) -> str:
    return str(configuration(booster)["learner_model_param"]["base_score"])


def is_linear(booster: xgboost.Booster) -> bool:
    return bool(configuration(booster)["gradient_booster"]["name"] == "gblinear")


def is_collective_error(error: BaseException) -> bool:
    """XGBoost has one error type. Only its text tells a lost peer from a fault of this rank."""
    return isinstance(error, xgboost.core.XGBoostError) and bool(_COLLECTIVE_SOURCE.search(str(error)))


def plain_message(text: object) -> str:
    """XGBoost's message without its time, its place in the source and its stack trace."""
    message = str(text).partition("Stack trace:")[0]
    return " ".join(re.sub(r"\[\d\d:\d\d:\d\d\] |WARNING: |/\S+:\d+: ", "", message).split())


@contextmanager
def messages_to(receive: Callable[[str], None]) -> Iterator[None]:
    """Take what XGBoost would print on this thread."""
    callback = _LOG_CALLBACK(lambda message: receive(message.decode(errors="replace")))
    library = xgboost.core._LIB  # type: ignore[attr-defined, unused-ignore]
    library.XGBRegisterLogCallback(callback)
    try:
        yield
    finally:
        library.XGBRegisterLogCallback(library.callback)
