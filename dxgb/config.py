"""Operational settings, kept in Dask's configuration under `dxgb`."""

from importlib.resources import files
from typing import Any, Literal

import dask
import yaml
from dask.utils import parse_timedelta

_DEFAULTS = yaml.safe_load(files("dxgb").joinpath("defaults.yaml").read_text())
dask.config.update_defaults(_DEFAULTS)


def setting(name: str) -> Any:
    # If this module is first imported inside `dask.config.set`, leaving that block removes the defaults.
    return dask.config.get(f"dxgb.{name}", dask.config.get(name, config=_DEFAULTS["dxgb"]))


def timeout(name: str) -> float:
    """One of `dxgb.timeouts`, in seconds."""
    return float(parse_timedelta(setting(f"timeouts.{name}")))


def memory_fraction(action: Literal["target", "pause", "terminate"]) -> float:
    """The share of its memory limit at which a worker spills, pauses or is killed. It is 1 if that is off."""
    return float(dask.config.get(f"distributed.worker.memory.{action}") or 1)
