"""Operational settings, kept in Dask's configuration under `dxgb`."""

from importlib.resources import files
from typing import Any

import dask
import yaml
from dask.utils import parse_timedelta

dask.config.update_defaults(yaml.safe_load(files("dxgb").joinpath("defaults.yaml").read_text()))


def setting(name: str) -> Any:
    return dask.config.get(f"dxgb.{name}")


def timeout(name: str) -> float:
    """One of `dxgb.timeouts`, in seconds."""
    return float(parse_timedelta(setting(f"timeouts.{name}")))
