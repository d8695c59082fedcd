"""`cv`: the same training on each fold of one reading of the data."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from dask.task_spec import TaskRef
from distributed import Client

from dxgb import events
from dxgb.boosting import recipe
from dxgb.boosting.callbacks import ModelView, Stopping
from dxgb.boosting.job import Hooks
from dxgb.boosting.request import Request, as_dataset, check_count
from dxgb.client import observed
from dxgb.cluster import connection
from dxgb.cluster.supply import Supply
from dxgb.cluster.training import Outcome, Training
from dxgb.data import bins
from dxgb.data.dataset import Dataset
from dxgb.data.fields import GROUP, NOUNS, QID
from dxgb.data.folds import Folding, Split, split
from dxgb.data.graphs import Graph
from dxgb.data.summary import check_trainable
from dxgb.errors import InputError
from dxgb.events import EventLog, RoundFinished, Scores
from dxgb.report.watching import event_log

_MEMORY_SHARE = 1 / 3  # of a worker's limit, that the folds which wait for their next stage may fill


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
    options = {**(dmatrix_kwargs or {}), **({} if groups is None else {"groups": groups})}
    whole = as_dataset(data, labels, sample_weight, options)
    check_count("nfold", nfold, 2)
    check_count("seed", seed, 0)
    folding = Folding(int(nfold), int(seed), shuffle, stratified, time_ordered)
    _check_one_kind(folding, whole)
    request = Request(
        params=recipe.normalise(params) | recipe.normalise({"eval_metric": metrics or None}),
        train=whole,
        rounds=num_boost_round,
        validation={"test": whole},
        early_stopping_rounds=early_stopping_rounds,
        maximize=maximize,
        hooks=Hooks(obj, custom_metric),
        n_workers=n_workers,
        temporary=[] if whole is data else [whole],
    )

    async def run(client: Client, log: EventLog) -> pd.DataFrame:
        scoreboard = _Scoreboard(request, folding.count, log)
        await observed(request, log, _CrossValidation(client, request, folding, scoreboard, log).run())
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


class _Scoreboard:
    """Takes each fold's rounds. A round is finished when every fold has had it."""

    def __init__(self, request: Request, folds: int, log: EventLog) -> None:
        self._planned, self._patience, self._log = request.rounds, request.early_stopping_rounds, log
        self._pending: list[dict[int, RoundFinished]] = [{} for _ in range(folds)]
        self._rows: list[dict[str, float]] = []
        self.stopping = Stopping(self._patience, request.maximize, 0)
        self.best = ModelView(None, None, 0, {})  # early stopping notes the best round on it

    @property
    def rounds(self) -> int:
        return len(self._rows)

    @property
    def finished(self) -> bool:
        return self.stopping.reached or self.rounds == self._planned

    @property
    def patience_left(self) -> int:
        return self.best.best_iteration + 1 + (self._patience or 0) - self.rounds

    def add(self, fold: int, event: RoundFinished) -> None:
        if event.round >= self.rounds:
            self._pending[fold][event.round] = event
        while not self.finished and all(self.rounds in pending for pending in self._pending):
            self._finish([pending.pop(self.rounds) for pending in self._pending])

    def frame(self) -> pd.DataFrame:
        kept = self.best.best_iteration + 1 if self.stopping.reached else self.rounds
        return pd.DataFrame(self._rows[:kept])

    def _finish(self, folds: Sequence[RoundFinished]) -> None:
        means: Scores = {}
        row: dict[str, float] = {}
        for name, metrics in folds[0].scores.items():
            for metric in metrics:
                values = [fold.scores[name][metric] for fold in folds]
                mean = means.setdefault(name, {})[metric] = float(np.mean(values))
                row |= {f"{name}-{metric}-mean": mean, f"{name}-{metric}-std": float(np.std(values))}
        if not row:
            raise InputError("There is no metric to cross-validate. Pass metrics= or custom_metric=.")
        self._log.emit(RoundFinished(self.rounds, sum(fold.seconds for fold in folds), means))
        self._rows.append(row)
        self.stopping.record([means], self.best)


@dataclass
class _Fold:
    number: int
    train: Dataset
    test: Dataset
    model: xgboost.Booster | None = None
    rounds: int = 0

    def close(self) -> None:
        self.train.close()
        self.test.close()


class _CrossValidation:
    """Trains the folds in turn, in stages. Warm starts are exact, so the stages' lengths change no score."""

    def __init__(
        self, client: Client, request: Request, folding: Folding, scoreboard: _Scoreboard, log: EventLog
    ) -> None:
        self._client, self._request, self._scoreboard = client, request, scoreboard
        self._source = _Source(client, request, folding)
        self._relay = _Relay(log, self._source)
        self._folds = [self._source.fold(number) for number in range(folding.count)]
        self._warnings: dict[str, None] = {}

    async def run(self) -> Outcome:
        request, scoreboard, first = self._request, self._scoreboard, self._folds[0]
        try:
            # Where one fold stops by itself is a good guess at where the mean will.
            model = await self._advance(first, request.rounds, request.early_stopping_rounds)
            goal = first.rounds
            while not scoreboard.finished:
                for fold in self._folds:
                    if fold.rounds < goal:
                        model = await self._advance(fold, goal)
                if request.early_stopping_rounds:
                    # A stage costs a start on each fold, and new matrices if the old ones had to go.
                    least = goal // (8 if self._may_keep_folds() else 2)
                    goal = min(request.rounds, goal + max(least, scoreboard.patience_left))
        finally:
            for fold in self._folds:
                fold.close()
            for dataset in request.temporary:
                dataset.close()
        model.set_attr(**scoreboard.best.notes)
        return Outcome(model, scoreboard.stopping.history, list(self._warnings))

    async def _advance(self, fold: _Fold, goal: int, patience: int | None = None) -> xgboost.Booster:
        def listen(event: events.Event) -> None:
            if isinstance(event, RoundFinished):
                self._scoreboard.add(fold.number, replace(event, round=fold.rounds + event.round))
            else:
                self._relay.pass_on(event, fold.rounds)

        request = replace(
            self._request,
            train=fold.train,
            validation={"train": fold.train, "test": fold.test},
            rounds=goal - fold.rounds,
            old_model=fold.model,
            early_stopping_rounds=patience,
            temporary=(),
        )
        self._relay.begin_stage()
        outcome = await Training(self._client, request, EventLog([listen])).run()
        self._warnings |= dict.fromkeys(outcome.warnings)
        fold.model, fold.rounds = outcome.model, outcome.model.num_boosted_rounds()
        if fold.rounds == self._request.rounds or not self._may_keep_folds():
            fold.close()
        return outcome.model

    def _may_keep_folds(self) -> bool:
        return all(
            rank.nbytes * len(self._folds) <= rank.memory_limit * _MEMORY_SHARE
            for rank in self._relay.ranks
            if rank.memory_limit
        )


class _Source:
    """The whole data. The folds load it as they load themselves, so `Training` gets over any loss of it."""

    def __init__(self, client: Client, request: Request, folding: Folding) -> None:
        self._client, self._request, self._folding = client, request, folding
        # A Dataset that the user keeps is sketched now, so that training on it later need not read it again.
        points = 0 if request.temporary else bins.resolution(recipe.max_bin(request.params))
        self.whole = Supply(client, request.train, "training", points)
        self._split: Split | None = None
        self._loading = asyncio.Lock()

    def fold(self, number: int) -> _Fold:
        train, test = (self._request.train.derive(partial(self._blocks, number, t)) for t in (False, True))
        return _Fold(number, train, test)

    async def _blocks(self, fold: int, testing: bool, graph: Graph) -> list[TaskRef]:
        async with self._loading:
            await self.whole.load()
            if self._split is None:
                check_trainable(self.whole.summary.contents)
                self._count_classes()
                self._split = await split(self._client, self.whole.survey, self._folding)
            return self._split.blocks(graph, self.whole.survey, fold, testing=testing)

    def _count_classes(self) -> None:
        """Numbered classes are counted on all rows, since a fold may lack the last."""
        params, summary = self._request.params, self.whole.summary
        if str(params.get("objective")).startswith("multi:") and summary.contents.classes is None:
            params["num_class"] = recipe.decide(params, summary, None, None, False).params["num_class"]


@dataclass
class _Relay:
    """Passes the events of many trainings on as those of one run."""

    log: EventLog
    source: _Source
    ranks: Sequence[events.RankShare] = ()  # of the latest attempt
    _first_attempt: int = 0
    _next_attempt: int = 0
    _told: set[str] = field(default_factory=set)

    def begin_stage(self) -> None:
        self._first_attempt = self._next_attempt

    def pass_on(self, event: events.Event, earlier_rounds: int) -> None:
        if isinstance(event, events.AttemptStarted | events.RankReported | events.AttemptFailed):
            event = replace(event, attempt=self._first_attempt + event.attempt)
            self._next_attempt = max(self._next_attempt, event.attempt + 1)
        match event:
            case events.AttemptStarted():
                self.ranks = event.ranks
                event = replace(event, first_round=earlier_rounds + event.first_round)
            case events.RankReported():
                event = replace(
                    event, status=replace(event.status, rounds=earlier_rounds + event.status.rounds)
                )
            case events.DataSurveyed() if not self._first_attempt:
                summary = self.source.whole.summary
                event = replace(event, rows=summary.rows, partitions=len(summary.extents), validation_rows={})
            case events.Notice() if event.text not in self._told:
                self._told.add(event.text)
            case events.DataSurveyed() | events.Notice():
                return
        self.log.emit(event)
