"""`XGBRegressor`."""

from collections.abc import Sequence
from typing import Any, Unpack

import xgboost.sklearn
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from dxgb.data.fields import LABEL, WEIGHT
from dxgb.estimators.base import Estimator, FitOptions


class XGBRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """`xgboost.XGBRegressor` on a Dask cluster. It also takes `train`'s `n_workers` and `checkpoint`."""

    _local = xgboost.sklearn.XGBRegressor
    _default_objective = "reg:squarederror"

    def __init__(self, *, objective: Any = _default_objective, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(  # type: ignore[override, unused-ignore]
        self,
        X: Any,
        y: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        **options: Unpack[FitOptions],
    ) -> Any:
        """`X`, `y` and the per-row fields are what `train` takes."""
        return self._fit(
            X,
            y,
            {},
            eval_set,
            sample_weight,
            sample_weight_eval_set,
            eval_metric,
            early_stopping_rounds,
            **options,
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """R squared."""

        def r_squared(predictions: Any, fields: Any) -> Any:
            return r2_score(fields[LABEL], predictions, sample_weight=fields.get(WEIGHT))

        return self._score(r_squared, X, {LABEL: y, WEIGHT: sample_weight})
