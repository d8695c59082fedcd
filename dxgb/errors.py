"""The errors that dxgb raises on purpose. Each gives the value, the reason and the remedy."""

import numbers
from collections.abc import Iterable

lazy import xgboost


class DxgbError(Exception):
    """Base of dxgb's own errors."""


class InputError(DxgbError, ValueError):
    """The data, parameters, model or file cannot be used as given."""


class ClusterError(DxgbError, RuntimeError):
    """The cluster cannot run the job. `model` has the rounds that were finished, if there are any."""

    model: xgboost.Booster | None = None


class RecoveryError(ClusterError):
    """A run could not go on after losing workers."""


class WrongModelError(ClusterError):
    """The model does not predict what its ranks computed, so none of its rounds can be trusted."""


class AttemptError(ClusterError):
    """An attempt failed in a way that another may not. It reaches users only as a `RecoveryError`'s cause."""

    def __init__(self, cause: str, workers: Iterable[str] = ()) -> None:
        super().__init__(cause)
        self.workers = tuple(workers)  # the lost ones


class ChangedDataError(AttemptError):
    """A partition is not what it was. If only its order has changed, loading all again mends that."""


class StaleCheckpointError(AttemptError):
    """The user's code is not that which wrote the checkpoint, so the run must start anew."""


class CarriedError(Exception):
    """Takes the user's `SystemExit` or the like past the client's event loop, which it would stop."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(repr(error))
        self.error = error


def listing(values: Iterable[object], most: int = 5) -> str:
    """Name a few values in a message without dumping them all."""
    shown = [repr(value) if isinstance(value, str) else str(value) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def check_count(name: str, value: object, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. It must be a whole number of at least {least}.")
    return int(value)
