"""Train XGBoost on a Dask cluster."""

from typing import NoReturn

from dxgb.errors import ClusterError, DxgbError, InputError, RecoveryError
from dxgb.version import VERSION

# Lazy, so that `dxgb --help` does not wait for Dask and XGBoost.
lazy import dxgb.yarn as yarn  # noqa: F401 (not in __all__, since it needs an extra)
lazy from dxgb.client import train
lazy from dxgb.cross_validation import cv
lazy from dxgb.data.dataset import Dataset
lazy from dxgb.estimators import XGBClassifier, XGBRanker, XGBRegressor
lazy from dxgb.prediction import predict
lazy from dxgb.report.recording import performance_report
lazy from dxgb.scratch import clean_worker_space

__version__ = VERSION
__all__ = [
    "ClusterError",
    "Dataset",
    "DxgbError",
    "InputError",
    "RecoveryError",
    "XGBClassifier",
    "XGBRanker",
    "XGBRegressor",
    "clean_worker_space",
    "cv",
    "performance_report",
    "predict",
    "train",
]
# XGBoost's tutorial imports xgboost.dask under this package's name.
_OF_XGBOOST_DASK = {
    "DaskDMatrix": "dxgb.train(client, params, X, y), or dxgb.Dataset(X, y) to prepare data once",
    "DaskQuantileDMatrix": "dxgb.train(client, params, X, y), or dxgb.Dataset(X, y) to prepare data once",
    "inplace_predict": "dxgb.predict",
    **{f"Dask{name}": f"dxgb.{name}" for name in __all__ if name.startswith("XGB")},
}


def __getattr__(name: str) -> NoReturn:
    if name in _OF_XGBOOST_DASK:
        raise AttributeError(f"dxgb has no {name}; that is xgboost.dask's. Use {_OF_XGBOOST_DASK[name]}.")
    raise AttributeError(f"module 'dxgb' has no attribute {name!r}")
