"""Putting similar rows next to each other. Trees then grow faster, and are the same trees.

Rows of one node lie closer in memory, and the processor guesses better which way a row will go.
"""

import numpy as np
import xgboost

from dxgb.data.schema import Array

_PILOT_ROWS = 4000
_COLUMNS = 8  # two bits each, less one for the label: NumPy sorts keys of 16 bits in linear time


class RowOrder:
    """A rule that orders rows by their label, then by the quartiles of the most useful columns.

    Those are the columns that a small model, trained on a sample, gains most from.
    """

    def __init__(self, values: Array, labels: Array) -> None:
        step = max(1, len(values) // _PILOT_ROWS)
        sample, targets = np.nan_to_num(values[::step]), labels[::step]
        matrix = xgboost.QuantileDMatrix(sample, targets, max_bin=16, nthread=1)
        pilot = xgboost.train({"max_bin": 16, "max_depth": 5, "nthread": 1}, matrix, 6)
        self._middle = targets.mean()
        gains = pilot.get_score(importance_type="total_gain")
        self._columns = [int(name[1:]) for name in sorted(gains, key=gains.__getitem__, reverse=True)][
            :_COLUMNS
        ]
        self._quartiles = np.quantile(sample[:, self._columns], [0.25, 0.5, 0.75], axis=0).astype(np.float32)

    def __call__(self, values: Array, labels: Array) -> Array:
        """Return the order, of shape (rows,), for `values` (rows, columns) and `labels` (rows,)."""
        halves, quarters = (labels > self._middle).astype(np.uint16), np.zeros(len(values), np.uint16)
        columns = np.ascontiguousarray(values.take(self._columns, axis=1).T)
        for column, (low, middle, high) in zip(columns, self._quartiles.T, strict=True):
            upper = column > middle
            halves = halves << 1 | upper
            quarters = quarters << 1 | (column > high) | (column > low) & ~upper
        return np.argsort(halves << _COLUMNS - 1 | quarters >> 1, kind="stable").astype(np.int32)
