"""`cv`: the same training on each fold of one reading of the data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from distributed import Client

from dxgb.client import observed
from dxgb.cross_validation.scoreboard import Scoreboard
from dxgb.cross_validation.stages import CrossValidation
from dxgb.data.dataset import Dataset
from dxgb.data.fields import GROUP, NOUNS, QID
from dxgb.data.folds import Folding
from dxgb.driver import connection
from dxgb.driver.request import Request, as_dataset, with_option
from dxgb.errors import InputError, check_count
from dxgb.events import EventLog
from dxgb.model.params import normalise
from dxgb.protocol.plan import UserCode
from dxgb.report.watching import event_log


def cv(
    client: Client | None,
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    data: Any,
    labels: Any = None,
    *,
    num_boost_round: int = 10,
    nfold: int = 5,
    stratified: bool = False,
    groups: Any = None,
    time_ordered: bool = False,
    shuffle: bool = True,
    seed: int = 0,
    metrics: str | Sequence[str] = (),
    early_stopping_rounds: int | None = None,
    maximize: bool | None = None,
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    sample_weight: Any = None,
    dmatrix_kwargs: Mapping[str, Any] | None = None,
    verbose_eval: bool | int = True,
    n_workers: int | None = None,
) -> pd.DataFrame:
    """Cross-validate, and return what `xgboost.cv` does: each round's mean and deviation over the folds.

    With an asynchronous client, await the result. The arguments not listed are those of `train`.

    Args:
        nfold: The number of folds. The rows of a query always stay in one.
        stratified: Give each fold its share of each class.
        groups: Ids, in any form that `labels` may have. The rows of a group stay in one fold.
        time_ordered: The rows are in time order: test each fold on a stretch, and train on all before it.
        shuffle: If False, a fold is a stretch of the rows, or of each class's rows.
        seed: Decides the folds. The models' seed is in `params`.
        metrics: In place of `eval_metric` in `params`.
        early_stopping_rounds: Stop when the last metric's mean on the test rows has not improved for this
            long. The result then ends with the best round.
    """
    options = with_option(dmatrix_kwargs or {}, "groups", groups, "groups")
    whole = as_dataset(data, labels, sample_weight, options)
    folding = Folding(
        check_count("nfold", nfold, 2), check_count("seed", seed, 0), shuffle, stratified, time_ordered
    )
    _check_one_kind(folding, whole)
    request = Request(
        params=normalise(params) | normalise({"eval_metric": metrics or None}),
        train=whole,
        rounds=num_boost_round,
        validation={"test": whole},
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        user_code=UserCode(obj, custom_metric),
        n_workers=n_workers,
        temporary=[] if whole is data else [whole],
    )

    async def run(client: Client, log: EventLog) -> pd.DataFrame:
        scoreboard = Scoreboard(request, folding.count, log)
        await observed(request, log, CrossValidation(client, request, folding, scoreboard, log).run())
        return scoreboard.frame()

    return connection.run(client, lambda c: run(c, event_log(verbose_eval, c)), n_workers)


def _check_one_kind(folding: Folding, dataset: Dataset) -> None:
    asked = {
        "stratified=True": folding.stratified,
        "time_ordered=True": folding.time_ordered,
        NOUNS[GROUP]: dataset.has(GROUP),
        NOUNS[QID]: dataset.has(QID) and folding.stratified and not dataset.has(GROUP),
    }
    if len(kinds := [name for name, given in asked.items() if given]) > 1:
        raise InputError(f"The folds cannot follow both {kinds[0]} and {kinds[1]}. Leave one out.")
