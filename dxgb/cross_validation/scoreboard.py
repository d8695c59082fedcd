"""The folds' scores, their mean, and early stopping on it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dxgb.driver.request import Request
from dxgb.errors import InputError
from dxgb.events import EventLog, RoundFinished, Scores
from dxgb.model.view import EarlyStopping, ModelView


class Scoreboard:
    """Collects the folds' scores and stops early on their mean.

    A round counts as finished when every fold has had it.
    """

    def __init__(self, request: Request, folds: int, log: EventLog) -> None:
        self._planned, self._patience, self._log = request.rounds, request.early_stopping_rounds, log
        self._pending: list[dict[int, RoundFinished]] = [{} for _ in range(folds)]
        self._rows: list[dict[str, float]] = []
        self.stopping = EarlyStopping(self._patience, request.maximize, 0)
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
        self.stopping.record(means, self.best)
