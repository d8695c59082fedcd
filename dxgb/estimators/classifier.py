"""`XGBClassifier`."""

from collections.abc import Sequence
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import xgboost.sklearn
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from dxgb.data.categories import class_positions
from dxgb.data.containers import as_column
from dxgb.data.dataset import Dataset
from dxgb.data.fields import LABEL, NOUNS, WEIGHT, class_names
from dxgb.data.schema import Array
from dxgb.errors import InputError, listing
from dxgb.estimators.base import Estimator, FitOptions
from dxgb.estimators.results import map_rows, then
from dxgb.model import attributes, configuration
from dxgb.model.classes import ClassDecoder


class XGBClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """`xgboost.XGBClassifier` on a Dask cluster, for labels of any kind.

    It also takes `n_workers` and `checkpoint`, as `train` does.
    """

    _local = xgboost.sklearn.XGBClassifier
    _default_objective = "binary:logistic"

    def __init__(self, *, objective: Any = _default_objective, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def classes_(self) -> Array:
        """In the order of `predict_proba`'s columns."""
        names = attributes.classes(self.get_booster())
        return np.arange(self.n_classes_) if names is None else np.array(names)

    def fit(  # type: ignore[override, unused-ignore]
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        **options: Unpack[FitOptions],
    ) -> Any:
        """`X`, `y` and the per-row fields are what `train` takes. Give `classes` if `y` may lack some."""
        if classes is not None:
            # In a warm start they may name an old model's outputs, so their order counts.
            classes = (np.unique if options.get("xgb_model") is None else pd.unique)(
                np.asarray(as_column(classes, "classes"))
            )
        elif not isinstance(X, Dataset) and not _has_several_labels(y):
            classes = "infer"
        return self._fit(
            X,
            y,
            {"classes": classes},
            eval_set,
            sample_weight,
            sample_weight_eval_set,
            eval_metric,
            early_stopping_rounds,
            **options,
        )

    def predict(  # type: ignore[override, unused-ignore]
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
    ) -> Any:
        """Each row's class, by the name that it had in `fit`. Lazy for Dask input, else a NumPy array."""
        margins = self._predict(X, iteration_range, output_margin=True, base_margin=base_margin)
        labels = self._decoder().labels
        return margins if output_margin else then(margins, lambda found: map_rows(labels, found))

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Any = None
    ) -> Any:
        """An array with a column for each of `classes_`. Lazy for Dask input."""
        margins = self._predict(X, iteration_range, output_margin=True, base_margin=base_margin)
        probabilities = self._decoder().probabilities
        return then(margins, lambda found: map_rows(probabilities, found, as_array=True))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Accuracy."""
        decoder = self._decoder()

        def accuracy(margins: Array, fields: Any) -> Any:
            truth, found = fields[LABEL], decoder.positions(margins)
            truth = _positions(decoder.classes, truth) if found.ndim == 1 else truth
            return accuracy_score(truth, found, sample_weight=fields.get(WEIGHT))

        fields = {LABEL: y, WEIGHT: sample_weight}
        named = attributes.classes(self.get_booster()) is not None
        return self._score(accuracy, X, fields, output_margin=True, as_classes=named)

    def _take(self, booster: xgboost.Booster, history: dict[str, Any]) -> Self:
        outputs = int(configuration.learner(booster)["learner_model_param"]["num_class"])
        self.n_classes_ = len(attributes.classes(booster) or range(max(2, outputs)))
        return super()._take(booster, history)

    def _decoder(self) -> ClassDecoder:
        return ClassDecoder(self.classes_, self._objective().startswith("multi:"))


def _positions(classes: Array, labels: Array) -> Array:
    """Where `classes` has each label, or -1 for one that the model cannot predict."""
    codes, names = pd.factorize(labels.ravel())
    found = class_positions(class_names(classes), class_names(names))
    if (found < 0).all() and isinstance(names[0], str) != isinstance(classes[0], str):
        raise InputError(
            f"The labels are {listing(names.tolist())}, and the model's classes are "
            f"{listing(classes.tolist())}. Pass the labels as they were in fit."
        )
    return np.asarray(found[codes])


def _has_several_labels(y: Any) -> bool:
    if y is None or isinstance(y, str | int):
        return False
    column = as_column(y, NOUNS[LABEL])
    return column.ndim == 2 and (len(column.columns) if hasattr(column, "columns") else column.shape[1]) > 1
