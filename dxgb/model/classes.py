"""Turning a classifier's margins into classes and probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from dxgb.data.schema import Array


@dataclass(frozen=True)
class ClassDecoder:
    """Reads margins of shape (rows,) for two classes, or (rows, outputs) for more classes or several labels.

    A model may have more outputs than there are classes. Those are left out.
    """

    classes: Array
    multiclass: bool

    def positions(self, margins: Array) -> Array:
        if self._is_multilabel(margins):
            return (margins > 0).astype(np.int64)
        return np.asarray(self._by_class(margins).argmax(axis=1))

    def labels(self, margins: Array) -> Array:
        positions = self.positions(margins)
        return positions if self._is_multilabel(margins) else np.asarray(self.classes[positions])

    def probabilities(self, margins: Array) -> Array:
        return np.asarray(
            expit(margins) if self._is_multilabel(margins) else softmax(self._by_class(margins), 1)
        )

    def _is_multilabel(self, margins: Array) -> bool:
        return margins.ndim == 2 and not self.multiclass

    def _by_class(self, margins: Array) -> Array:
        columns = margins if self.multiclass else np.column_stack([np.zeros_like(margins), margins])
        return columns[:, : len(self.classes)]
