"""Turning a classifier's margins into classes and probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from dxgb.data.schema import Array


@dataclass(frozen=True)
class ClassDecoder:
    """Turns a classifier's margins into classes and probabilities.

    Margins have shape (rows,) for two classes, and (rows, outputs) for more classes or several labels. If a
    model has more outputs than there are classes, the extra ones are left out.
    """

    classes: Array
    multiclass: bool

    def positions(self, margins: Array) -> Array:
        """Each row's position in `classes`, (rows,). For several labels it is 0 or 1, (rows, labels)."""
        if self._is_multilabel(margins):
            return (margins > 0).astype(np.int64)
        return np.asarray(self._by_class(margins).argmax(axis=1))

    def labels(self, margins: Array) -> Array:
        """Each row's class, (rows,). For several labels it is 0 or 1, (rows, labels)."""
        positions = self.positions(margins)
        return positions if self._is_multilabel(margins) else np.asarray(self.classes[positions])

    def probabilities(self, margins: Array) -> Array:
        """The probabilities, with shape (rows, classes) or (rows, labels)."""
        return np.asarray(
            expit(margins) if self._is_multilabel(margins) else softmax(self._by_class(margins), 1)
        )

    def _is_multilabel(self, margins: Array) -> bool:
        return margins.ndim == 2 and not self.multiclass

    def _by_class(self, margins: Array) -> Array:
        columns = margins if self.multiclass else np.column_stack([np.zeros_like(margins), margins])
        return columns[:, : len(self.classes)]
