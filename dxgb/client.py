"""`train`, and the steps of a training."""

import os
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import xgboost
from distributed import Client

from dxgb.data.containers import refuse_dmatrix
from dxgb.data.dataset import Dataset
from dxgb.data.fields import WEIGHT
from dxgb.driver import connection
from dxgb.driver.request import Request, datasets
from dxgb.driver.rounds import FinishedRounds
from dxgb.driver.run import Outcome, Run
from dxgb.errors import AttemptError, ClusterError, InputError
from dxgb.events import EventLog, History, RunEnded, RunStarted
from dxgb.model import attributes
from dxgb.model.params import normalise
from dxgb.protocol.plan import UserCode
from dxgb.report.watching import event_log

_OTHER_NAMES = {
    "evals": 'Pass eval_set=[(X_valid, y_valid)], or eval_set={"valid": (X_valid, y_valid)} to name it',
    "dtrain": "Pass the data itself: dxgb.train(client, params, X, y)",
    "missing": 'Pass dmatrix_kwargs={"missing": ...}',
    "feval": "Pass the function as custom_metric=",
    "coll_cfg": "Set dxgb.tracker.host, dxgb.tracker.port and dxgb.worker-port in Dask's configuration",
}


def train(
    client: Client | None,
    params: Mapping[str, Any] | Sequence[tuple[str, Any]],
    data: Any = None,
    labels: Any = None,
    dmatrix_kwargs: Mapping[str, Any] | None = None,
    evals_result: dict[str, Any] | None = None,
    sample_weight: Any = None,
    *,
    num_boost_round: int = 10,
    xgb_model: Any = None,
    eval_set: Any = None,
    sample_weight_eval_set: Any = None,
    early_stopping_rounds: int | None = None,
    maximize: bool | None = None,
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    callbacks: Sequence[xgboost.callback.TrainingCallback] | None = None,
    verbose_eval: bool | int = True,
    n_workers: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **unknown: Any,
) -> xgboost.Booster:
    """Train on a Dask cluster and return a plain Booster. With an asynchronous client, await the result.

    Args:
        client: A Dask client. None is the current one, or else an embedded cluster for this call.
        params: XGBoost's parameters.
        data: A Dask DataFrame or Array, local pandas, Polars, Arrow, NumPy or SciPy data, or a `Dataset`.
        labels: A collection, local data, or the name of a column of `data`.
        dmatrix_kwargs: `Dataset`'s keyword arguments, such as `missing` or `qid`.
        evals_result: A dict to fill with each round's scores, by validation set and metric.
        sample_weight: Row weights, in any form that `labels` may have.
        num_boost_round: The rounds to add.
        xgb_model: The model to start from: a Booster, an estimator, bytes, a path or a URL.
        eval_set: A list, or a dict by name, of `(data, labels)` pairs or `Dataset`s.
        sample_weight_eval_set: Row weights for each of those.
        early_stopping_rounds: Stop when the last metric of the last set has not improved for this long.
        maximize: Whether that metric is better when higher. By default XGBoost tells from its name.
        obj: A custom objective. It sees one rank's rows.
        custom_metric: A custom metric. It sees the predictions and labels of all rows.
        callbacks: XGBoost's callbacks. A copy of each runs on every rank.
        verbose_eval: Whether to show progress. A number shows the scores of every n-th round.
        n_workers: Wait for this many workers and run one rank on each. By default dxgb picks.
        checkpoint: A folder or URL from which the same call carries on after the cluster has died.
    """
    refuse_dmatrix(data)
    if isinstance(labels if isinstance(data, Dataset) else dmatrix_kwargs, int):
        raise InputError("The number of rounds goes by name. Pass it as num_boost_round=.")
    for name in unknown:
        raise InputError(
            f"train() has no argument {name}. {_OTHER_NAMES.get(name, 'XGBoost parameters go in params')}."
        )
    dataset, validation, temporary = datasets(
        data, labels, sample_weight, dmatrix_kwargs or {}, eval_set, {WEIGHT: sample_weight_eval_set}
    )
    request = Request(
        params=normalise(params),
        train=dataset,
        rounds=num_boost_round,
        validation=validation,
        old_model=xgb_model,
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        user_code=UserCode(obj, custom_metric, tuple(callbacks or ())),
        n_workers=n_workers,
        checkpoint=checkpoint,
        temporary=temporary,
    )
    booster: xgboost.Booster = submit(client, request, verbose_eval, evals_result)
    return booster


async def _steps(run: Run) -> FinishedRounds:
    """A whole training. Each attempt after the first is a warm start from the rounds that the client has."""
    await run.clean_worker_space()
    data = await run.load()
    plan = await run.plan(data)
    rounds = await run.restore(plan)
    while not rounds.complete:
        try:
            async with await run.new_attempt(data, rounds) as attempt:
                await attempt.broadcast_old_model()
                await attempt.scatter(data)
                invitations = await attempt.start_tracker()
                await attempt.boost(invitations)
        except AttemptError as failure:
            await run.recover(failure)
        if not rounds.complete:
            data = await run.load()
    return rounds


async def run_training(client: Client, request: Request, log: EventLog) -> Outcome:
    """Do one training, on the client's event loop."""
    run = await Run.open(client, request, log)
    return await run.supervise(_steps(run))


def submit(
    client: Client | None, request: Request, verbose_eval: bool | int, evals_result: History | None
) -> Any:
    """Train from the caller's thread, and return the model or, for an asynchronous client, an awaitable."""

    async def model(client: Client, log: EventLog) -> xgboost.Booster:
        outcome = await observed(request, log, run_training(client, request, log))
        if evals_result is not None:
            evals_result.update(outcome.history)
        return outcome.model

    return connection.run(
        client, lambda found: model(found, event_log(verbose_eval, found)), request.n_workers
    )


async def observed(request: Request, log: EventLog, work: Awaitable[Outcome]) -> Outcome:
    """Put the first and the last event around a run, however it ends."""
    checkpoint = None if request.checkpoint is None else os.fspath(request.checkpoint)
    log.emit(RunStarted(request.params, request.rounds, checkpoint))
    try:
        outcome = await work
    except BaseException as error:
        model = error.model if isinstance(error, ClusterError) else None
        log.emit(RunEnded(model, error, attributes.stages(model) if model else ()))
        raise
    log.emit(RunEnded(outcome.model, None, attributes.stages(outcome.model)))
    for text in outcome.warnings:
        warnings.warn(f"XGBoost: {text}", stacklevel=1)
    return outcome
