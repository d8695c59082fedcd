"""What the three estimators share. Parameters, saving and the fitted attributes are XGBoost's own."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self, TypedDict

import numpy as np
import pandas as pd
import xgboost
from distributed import Client
from xgboost import sklearn as local

from dxgb.client import submit
from dxgb.data.alignment import lined_up
from dxgb.data.containers import as_table
from dxgb.data.dataset import Dataset
from dxgb.data.fields import LABEL, MARGIN, QID, WEIGHT
from dxgb.driver.labels import check_order
from dxgb.driver.request import Request, datasets
from dxgb.errors import InputError
from dxgb.estimators import hooks
from dxgb.estimators.results import collect, then
from dxgb.estimators.whereabouts import Whereabouts
from dxgb.events import History
from dxgb.model import attributes, configuration, dictionary, files
from dxgb.model.document import to_bytes
from dxgb.model.params import normalise
from dxgb.prediction import predict
from dxgb.protocol.plan import UserCode

_OWN_PARAMS = ("n_workers", "checkpoint")
_CONNECTION = ("client", "_is_clone", "_whereabouts")
_FIXED_BY_FIT = ("objective", "booster", "base_score", "num_class", "num_parallel_tree", "multi_strategy")


class FitOptions(TypedDict, total=False):
    """The keyword-only arguments of every estimator's `fit`."""

    base_margin: Any
    base_margin_eval_set: Sequence[Any] | None
    feature_weights: Any
    xgb_model: Any
    verbose: bool | int | None


class Estimator(local.XGBModel):
    """With an asynchronous client, await what `fit`, `predict` and `score` return."""

    client: Client | None = None  # None is the current client, or else an embedded cluster for each fit
    _is_clone = False  # only noted on one that has a client
    _whereabouts: Whereabouts | None = None  # in place of the client, after pickling
    # For scikit-learn's metadata routing, which cannot see into `**options`.
    __metadata_request__fit = dict.fromkeys(FitOptions.__optional_keys__)
    _local: ClassVar[type[local.XGBModel]]
    _default_objective: ClassVar[str]

    def __init__(
        self, *, n_workers: int | None = None, checkpoint: str | os.PathLike[str] | None = None, **kwargs: Any
    ) -> None:
        # The client is no parameter: scikit-learn copies those.
        if "client" in kwargs:
            self.client = kwargs.pop("client")
        super().__init__(**kwargs)
        self.n_workers = n_workers
        self.checkpoint = checkpoint

    def __getstate__(self) -> dict[str, Any]:
        """A search sends unfitted clones to other processes. A fitted model names no cluster."""
        state = {name: value for name, value in super().__getstate__().items() if name not in _CONNECTION}
        if not self.__sklearn_is_fitted__():
            inherited = self._whereabouts if self.client is None else None
            if found := inherited or Whereabouts.of(self.client, binding=self._is_clone):
                state["_whereabouts"] = found
        return state

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        if self.client is not None:
            clone.client, clone._is_clone = self.client, True
        elif self._whereabouts is not None:
            clone._whereabouts = self._whereabouts
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = False
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """XGBoost's own would impose the default objective on a fitted model that has another."""
        fitted = self.__dict__.pop("_Booster", None)
        try:
            super().set_params(**params)
        finally:
            if fitted is not None:
                self._Booster = fitted
        if fitted is not None:  # a warm start inherits its tree parameters
            changed = {name: value for name, value in self.get_xgb_params().items() if name in params}
            fitted.set_param({n: v for n, v in changed.items() if np.isscalar(v) and n not in _FIXED_BY_FIT})
        return self

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Save to a path or a URL: as JSON if it ends in .json, else as UBJSON."""
        if not _is_url(fname):
            return super().save_model(fname)
        with tempfile.TemporaryDirectory() as folder:  # only in a file does XGBoost note the estimator's kind
            super().save_model(path := Path(folder, "model.ubj"))
            booster = files.load_model(path)
        files.save_model(booster, str(fname))

    def load_model(self, fname: Any) -> None:
        """Load from a path, a URL or a bytearray.

        Unlike in XGBoost, the model's intercept and its columns' types do not bind a later fit.
        """
        base_score, feature_types = self.base_score, self.feature_types
        super().load_model(bytearray(to_bytes(files.load_model(fname))) if _is_url(fname) else fname)
        booster = self.get_booster()
        self.base_score = base_score
        self.feature_types = feature_types if booster.feature_names else self.feature_types
        if self._missing() is None and (missing := attributes.missing(booster)) is not None:
            self.missing = missing

    def get_xgb_params(self) -> dict[str, Any]:
        return {name: value for name, value in super().get_xgb_params().items() if name not in _OWN_PARAMS}

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Any = None,
    ) -> Any:
        """Lazy for Dask input, else a NumPy array. After early stopping, it uses the rounds up to the best.

        A frame's columns are taken by name, whatever `validate_features` says.
        """
        return self._predict(X, iteration_range, output_margin=output_margin, base_margin=base_margin)

    def apply(self, X: Any, iteration_range: Any = None) -> Any:
        """The leaf that each row reaches in each tree."""
        return self._predict(X, iteration_range, pred_leaf=True)

    def to_local(self) -> Any:
        """XGBoost's own estimator, with these parameters and a copy of the model."""
        booster = self.get_booster()
        params = {name: value for name, value in self.get_params().items() if name not in _OWN_PARAMS}
        estimator = self._local(**params)
        estimator.load_model(bytearray(to_bytes(dictionary.migrated(booster))))
        if (missing := attributes.missing(booster)) is not None:
            estimator.missing = missing
        if getattr(self, "evals_result_", None):
            estimator.evals_result_ = self.evals_result_
        return estimator

    def _fit(
        self,
        X: Any,
        y: Any,
        dataset_options: Mapping[str, Any],
        eval_set: Any = None,
        sample_weight: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        *,
        eval_qid: Sequence[Any] | None = None,
        base_margin: Any = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
        xgb_model: Any = None,
        verbose: bool | int | None = True,
    ) -> Any:
        """Every estimator's `fit`. `dataset_options` are its own keyword arguments for `Dataset`."""
        reading = {
            MARGIN: base_margin,
            "missing": self._missing(),
            "feature_types": None
            if isinstance(X, Dataset) and self._has_own_types(X)
            else self.feature_types,
            "feature_weights": self.feature_weights if feature_weights is None else feature_weights,
        }
        options = {name: value for name, value in {**reading, **dataset_options}.items() if value is not None}
        metrics, custom_metric = self._metrics(self.eval_metric if eval_metric is None else eval_metric)
        params = self.get_xgb_params() | {"eval_metric": metrics or None}
        if callable(self.objective):
            params["objective"] = self._default_objective
        if xgb_model is not None and params["objective"] == self._default_objective:
            del params["objective"]  # the old model's holds
        eval_fields = {WEIGHT: sample_weight_eval_set, MARGIN: base_margin_eval_set, QID: eval_qid}
        train, validation, temporary = datasets(X, y, sample_weight, options, eval_set, eval_fields)
        request = Request(
            params=normalise(params),
            train=train,
            rounds=self.get_num_boosting_rounds(),
            validation=validation,
            old_model=xgb_model,
            early_stopping_rounds=self.early_stopping_rounds
            if early_stopping_rounds is None
            else early_stopping_rounds,
            user_code=UserCode(
                hooks.custom_objective(self.objective), custom_metric, tuple(self.callbacks or ())
            ),
            n_workers=self.n_workers,
            checkpoint=self.checkpoint,
            temporary=temporary,
        )
        history: History = {}
        elsewhere = self._whereabouts if self.client is None else None
        with elsewhere.client() if elsewhere else nullcontext(self.client) as client:
            return then(
                submit(client, request, verbose or False, history),
                lambda booster: self._take(booster, history),
            )

    def _has_own_types(self, dataset: Dataset) -> bool:
        """Whether `feature_types` asks for nothing new: the data has them, or a loaded model does."""
        loaded = self.get_booster().feature_types if self.__sklearn_is_fitted__() else None
        known = (dataset.reading.feature_types, loaded)
        return self.feature_types is None or any(list(self.feature_types) == types for types in known)

    def _take(self, booster: xgboost.Booster, history: dict[str, Any]) -> Self:
        self._Booster = booster
        self.evals_result_ = history or None  # type: ignore[assignment, unused-ignore]
        return self

    def _metrics(self, eval_metric: Any) -> tuple[list[str], hooks.Hook | None]:
        return hooks.split_metrics(eval_metric, by_query=self._local is local.XGBRanker)

    def _missing(self) -> float | None:
        return None if self.missing is None or np.isnan(self.missing) else self.missing

    def _objective(self) -> str:
        """The fitted model's."""
        return str(configuration.learner(self.get_booster())["objective"]["name"])

    def _predict(self, X: Any, iteration_range: Any, **options: Any) -> Any:
        options["iteration_range"] = (0, 0) if iteration_range is None else iteration_range
        return then(predict(self.client, self, X, **options), _without_local_index)

    def _score(
        self,
        measure: Callable[[Any, Any], float],
        X: Any,
        fields: Mapping[str, Any],
        *,
        output_margin: bool = False,
        as_classes: bool = False,
    ) -> Any:
        """`measure` is given the predictions and the fields of all rows."""
        if isinstance(X, Dataset):
            given = {**X.beside, **X.reading.named, **{n: f for n, f in fields.items() if f is not None}}
            fields = {name: given.get(name) for name in fields}
        if fields[LABEL] is None:
            raise InputError("There are no labels to score against. Pass y.")
        X = X if isinstance(X, Dataset) else as_table(X)
        scored = Dataset(X.data if isinstance(X, Dataset) else X)
        scored.add_fields(fields)
        table = scored.data
        columns = scored.beside | {name: table[given] for name, given in scored.reading.named.items()}
        columns = {name: lined_up(name, column, table) for name, column in columns.items()}
        check_order(
            list(map(str, getattr(columns[LABEL], "columns", ()))), attributes.targets(self.get_booster())
        )
        predictions = predict(self.client, self, X, output_margin=output_margin)
        rows = then(predictions, lambda found: collect(self.client, found, columns, as_classes))
        return then(rows, lambda found: float(measure(*found)))


def _is_url(name: object) -> bool:
    return isinstance(name, str | os.PathLike) and "://" in str(name)


def _without_local_index(predictions: Any) -> Any:
    return predictions.to_numpy() if isinstance(predictions, pd.Series | pd.DataFrame) else predictions
