"""Training the folds, as one run."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pandas as pd
import xgboost
from dask.task_spec import TaskRef
from distributed import Client

from dxgb import events
from dxgb.client import run_training
from dxgb.cross_validation.scoreboard import Scoreboard
from dxgb.data import bins
from dxgb.data.dataset import Dataset
from dxgb.data.fields import LABEL
from dxgb.data.folds import Folding, Split, split
from dxgb.data.graphs import Graph
from dxgb.data.summary import Summary, check_trainable
from dxgb.driver.loading import load
from dxgb.driver.request import Request
from dxgb.driver.run import Outcome
from dxgb.errors import RecoveryError
from dxgb.events import EventLog, RoundFinished
from dxgb.model.params import max_bin

_MEMORY_SHARE = 1 / 3  # of a worker's limit, that the folds which wait for their next stage may fill


@dataclass
class _Fold:
    """One fold's training and test data, and its model so far."""

    number: int
    train: Dataset
    test: Dataset
    model: xgboost.Booster | None = None
    rounds: int = 0

    def close(self) -> None:
        self.train.close()
        self.test.close()


class CrossValidation:
    """Trains the folds in turn, in stages. Warm starts are exact, so the stages' lengths change no score."""

    def __init__(
        self, client: Client, request: Request, folding: Folding, scoreboard: Scoreboard, log: EventLog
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
        outcome = await run_training(self._client, request, EventLog([listen]))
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
    """The whole data set, from which the folds are cut.

    Each fold loads it while loading itself, so a run recovers from losing any of it.
    """

    def __init__(self, client: Client, request: Request, folding: Folding) -> None:
        self._client, self._request, self._folding = client, request, folding
        # A Dataset that the user keeps is sketched now, so that training on it later need not read it again.
        self._points = bins.resolution(max_bin(request.params)) if request.keeps_data else 0
        self.summary: Summary | None = None
        self._split: Split | None = None
        self._loading = asyncio.Lock()

    def fold(self, number: int) -> _Fold:
        train, test = (self._request.train.derive(partial(self._blocks, number, t)) for t in (False, True))
        return _Fold(number, train, test)

    async def _blocks(self, fold: int, testing: bool, graph: Graph) -> list[TaskRef]:
        async with self._loading:
            whole = await load(self._client, self._request.train, self._points)
            if self.summary is not None and whole.summary.digest != self.summary.digest:
                raise RecoveryError("the data came out with other rows when it was computed again")
            if self._split is None:
                check_trainable(whole.summary.contents)
                self.summary, self._split = (
                    whole.summary,
                    await split(self._client, whole.survey, self._folding),
                )
            return self._split.blocks(
                graph, whole.survey, fold, self._classes(whole.summary), testing=testing
            )

    def _classes(self, whole: Summary) -> pd.Index | None:
        """Return the classes that all folds share, or None if the labels are not classes.

        Numbered classes are counted on all rows, since a fold may lack the last one.
        """
        params, extents = self._request.params, [extent for extent in whole.extents if extent.rows]
        uncounted = str(params.get("objective")).startswith("multi:") and "num_class" not in params
        ends = [*(extent.label_range or (-1,)) for extent in extents]
        numbered = (
            whole.contents.widths.get(LABEL) == 1 and min(ends) >= 0 and all(e.whole_labels for e in extents)
        )
        if whole.contents.classes is None and uncounted and numbered:
            return pd.RangeIndex(max(2, int(max(ends)) + 1))
        return whole.contents.classes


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
            case events.DataSurveyed() if not self._first_attempt and (summary := self.source.summary):
                event = replace(event, rows=summary.rows, partitions=len(summary.extents), validation_rows={})
            case events.Notice() if event.text not in self._told:
                self._told.add(event.text)
            case events.DataSurveyed() | events.Notice():
                return
        self.log.emit(event)
