"""A model's true predictions, from raw values. XGBoost would replay its trees on bin edges."""

from collections.abc import Iterable

import numpy as np
import xgboost

from dxgb.data.schema import Array, Values


def add_margins(
    booster: xgboost.Booster, batches: Iterable[Values], start: Array | None, rounds: tuple[int, int] = (0, 0)
) -> Array | None:
    """`start`, or else the intercept, plus the trees one by one: the very sums that boosting makes."""
    parts, row = [], 0
    for values in batches:
        base = None if start is None else start[row : row + values.shape[0]]
        parts.append(
            booster.inplace_predict(
                values,
                iteration_range=rounds,
                predict_type="margin",
                base_margin=base,
                validate_features=False,
            )
        )
        row += values.shape[0]
    return np.concatenate(parts) if parts else None
