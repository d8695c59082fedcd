"""Train XGBoost on a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dxgb.version import VERSION

if TYPE_CHECKING:
    from dxgb import yarn as yarn
    from dxgb.client import train as train
    from dxgb.cluster.scratch import clean_worker_space as clean_worker_space
    from dxgb.cross_validation import cv as cv
    from dxgb.data.dataset import Dataset as Dataset
    from dxgb.errors import ClusterError as ClusterError
    from dxgb.errors import DxgbError as DxgbError
    from dxgb.errors import InputError as InputError
    from dxgb.errors import RecoveryError as RecoveryError
    from dxgb.estimators import XGBClassifier as XGBClassifier
    from dxgb.estimators import XGBRanker as XGBRanker
    from dxgb.estimators import XGBRegressor as XGBRegressor
    from dxgb.prediction import predict as predict
    from dxgb.report.recording import performance_report as performance_report

__version__ = VERSION

# Imported on first use, so that `dxgb --help` does not wait for Dask and XGBoost.
_HOMES = {
    "ClusterError": "errors",
    "Dataset": "data.dataset",
    "DxgbError": "errors",
    "InputError": "errors",
    "RecoveryError": "errors",
    "XGBClassifier": "estimators",
    "XGBRanker": "estimators",
    "XGBRegressor": "estimators",
    "clean_worker_space": "cluster.scratch",
    "cv": "cross_validation",
    "performance_report": "report.recording",
    "predict": "prediction",
    "train": "client",
}
__all__ = list(_HOMES)
# XGBoost's tutorial imports xgboost.dask under this package's name.
_OF_XGBOOST_DASK = {
    "DaskDMatrix": "dxgb.train(client, params, X, y), or dxgb.Dataset(X, y) to prepare data once",
    "DaskQuantileDMatrix": "dxgb.train(client, params, X, y), or dxgb.Dataset(X, y) to prepare data once",
    "inplace_predict": "dxgb.predict",
    **{f"Dask{name}": f"dxgb.{name}" for name in _HOMES if name.startswith("XGB")},
}


def __getattr__(name: str) -> Any:
    if name == "yarn":
        return import_module("dxgb.yarn")
    if name in _HOMES:
        return getattr(import_module(f"dxgb.{_HOMES[name]}"), name)
    if name in _OF_XGBOOST_DASK:
        raise AttributeError(f"dxgb has no {name}; that is xgboost.dask's. Use {_OF_XGBOOST_DASK[name]}.")
    raise AttributeError(f"module 'dxgb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "yarn"]
