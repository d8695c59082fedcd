"""Training the folds, as one run."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import xgboost
from dask.task_spec import TaskRef
from distributed import Client

from dxgb import events
from dxgb.boosting import recipe
from dxgb.boosting.request import Request
from dxgb.cluster.supply import Supply
from dxgb.cluster.training import Outcome, Training
from dxgb.cross_validation.scoreboard import Scoreboard
from dxgb.data import bins
from dxgb.data.dataset import Dataset
from dxgb.data.folds import Folding, Split, split
from dxgb.data.graphs import Graph
from dxgb.data.summary import check_trainable
from dxgb.events import EventLog, RoundFinished

_MEMORY_SHARE = 1 / 3  # of a worker's limit, that the folds which wait for their next stage may fill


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
        points = bins.resolution(recipe.max_bin(request.params)) if request.keeps_data else 0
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
