"""`XGBRanker`."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import xgboost.sklearn

from dxgb.data.containers import as_column, as_table
from dxgb.data.dataset import Dataset
from dxgb.data.fields import LABEL, QID, encode_fields
from dxgb.data.schema import Array
from dxgb.errors import InputError
from dxgb.estimators.base import Estimator, FitOptions
from dxgb.model import configuration
from dxgb.model.metrics import Scorer, metric_names
from dxgb.model.old_model import objective_params
from dxgb.model.params import normalise


class XGBRanker(Estimator):
    """`xgboost.XGBRanker` on a Dask cluster. The rows of a query may lie anywhere.

    It also takes `n_workers` and `checkpoint`, as `train` does.
    """

    _local = xgboost.sklearn.XGBRanker
    _default_objective = "rank:ndcg"
    _estimator_type = "ranker"  # XGBoost notes it in a saved model

    def __init__(self, *, objective: str = _default_objective, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def fit(  # type: ignore[override, unused-ignore]
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        eval_set: Any = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        **options: Unpack[FitOptions],
    ) -> Any:
        """Name each row's query with `qid` or a column "qid", or give the queries' sizes as `group`."""
        if not str(self.objective).startswith("rank:"):
            raise InputError(
                f'The objective is {self.objective!r}. XGBRanker takes those that start "rank:".'
            )
        X = X if isinstance(X, Dataset) else as_table(X)
        if eval_group is not None and eval_qid is not None:
            raise InputError("The queries are given both as eval_qid= and as eval_group=. Leave one out.")
        if eval_group is not None:
            eval_qid = [_query_ids(None, None, sizes) for sizes in eval_group]
        return self._fit(
            X,
            y,
            {QID: _query_ids(X, qid, group)},
            eval_set,
            sample_weight,
            sample_weight_eval_set,
            eval_metric,
            early_stopping_rounds,
            eval_qid=eval_qid,
            **options,
        )

    def score(self, X: Any, y: Any = None, qid: Any = None) -> Any:
        """The last of `eval_metric`, or else the objective's own metric."""
        X = X if isinstance(X, Dataset) else as_table(X)
        qid = _query_ids(X, qid, None)
        if qid is None and not (isinstance(X, Dataset) and X.has(QID)):
            raise InputError('Scoring a ranker needs the queries. Pass qid=, or give X a column "qid".')
        return self._score(self._rank_score, X, {LABEL: y, QID: qid})

    def _rank_score(self, predictions: Array, columns: dict[str, Array]) -> float:
        fields, _ = encode_fields(columns, 0, as_classes=False)
        order = np.argsort(fields[QID], stable=True)
        names, custom_metric = self._metrics(self.eval_metric)
        own = objective_params(configuration.learner(self.get_booster())) | {
            "eval_metric": names or None,
            "nthread": 1,
        }
        params = normalise(self.get_xgb_params() | own)
        metric = metric_names(params, 1)[-1]
        scorer = Scorer(params, [metric], {name: array[order] for name, array in fields.items()}, 1)
        if custom_metric is not None:
            return float(custom_metric(predictions[order], scorer.matrix)[-1][1])
        scorer.set_margins(predictions[order])
        return scorer.score()[metric][1]


def _query_ids(X: Any, qid: Any, group: Any) -> Any:
    sizes = None if group is None else np.asarray(as_column(group, "group sizes"))
    if sizes is not None and not (sizes >= 0).all():
        raise InputError("group has missing or negative sizes. Give each query's number of rows.")
    forms = {
        "qid=": qid,
        "group=": None if sizes is None else np.repeat(np.arange(len(sizes)), sizes.astype(np.intp)),
        'the column "qid"': QID
        if QID in list(getattr(X, "columns", ())) and not isinstance(qid, str)
        else None,
    }
    given = {name: form for name, form in forms.items() if form is not None}
    if len(given) > 1:
        raise InputError(f"The queries are given both as {' and as '.join(given)}. Leave one out.")
    return next(iter(given.values()), None)
