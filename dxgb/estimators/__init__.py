"""scikit-learn estimators on top of `train` and `predict`."""

from dxgb.estimators.classifier import XGBClassifier
from dxgb.estimators.ranker import XGBRanker
from dxgb.estimators.regressor import XGBRegressor

__all__ = ["XGBClassifier", "XGBRanker", "XGBRegressor"]
