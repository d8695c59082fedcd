"""What the client learns of the workers."""

import platform
from dataclasses import dataclass

import xgboost

from dxgb.version import VERSION


@dataclass(frozen=True)
class WorkerInfo:
    """One worker, as the scheduler sees it."""

    address: str
    host: str
    threads: int
    memory_limit: int = 0
    processors: str = ""  # the same for workers that draw on one CPU quota; empty if unknown
    has_nanny: bool = True
    retiring: bool = False
    paused: bool = False
    busy: bool = False  # with tasks that are not dxgb's
    leased: bool = False  # to another run
    silence: float = 0.0


def required_versions() -> dict[str, str]:
    """What must be the same on the client and the workers."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"Python": python, "dxgb": VERSION, "XGBoost": xgboost.__version__}
