"""Showing XGBoost's callbacks what they would see in `xgboost.train`, and early stopping."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import xgboost

from dxgb.events import History, Scores, add_scores


class ModelView:
    """Stands in for the whole model, which is put together only when a callback needs its trees.

    Parameters that a callback sets go to the booster that is growing, and attributes to `notes`.
    """

    def __init__(
        self,
        growing: xgboost.Booster | None,
        assemble: Callable[[ModelView], xgboost.Booster] | None,
        rounds: int,
        notes: Mapping[str, str],
    ) -> None:
        self.rounds = rounds
        self.notes = dict(notes)
        self.settings: dict[str, str] = {}
        self.changes: list[tuple[str, str]] = []  # each parameter set, until `Callbacks` has noted it
        self._growing, self._assemble = growing, assemble
        self._cached: tuple[Any, xgboost.Booster] | None = None

    def whole(self) -> xgboost.Booster:
        state = (self.rounds, dict(self.notes), dict(self.settings))
        if self._assemble is None:
            raise TypeError("This view of a model has no trees.")
        if self._cached is None or self._cached[0] != state:
            self._cached = state, self._assemble(self)
            self._cached[1].set_param(self.settings)
        return self._cached[1]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Booster, so that the `isinstance` checks in XGBoost's own callbacks accept the view."""
        return xgboost.Booster

    def __getattr__(self, name: str) -> Any:
        return getattr(self.whole(), name)

    def __getitem__(self, rounds: Any) -> xgboost.Booster:
        return self.whole()[rounds]

    def __iter__(self) -> Iterator[xgboost.Booster]:
        return iter(self.whole())

    @property
    def best_iteration(self) -> int:
        return int(self._best("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._best("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    def _best(self, name: str) -> str:
        if name not in self.notes:
            raise AttributeError(f"{name} is only defined when early stopping is used.")
        return self.notes[name]

    def num_boosted_rounds(self) -> int:
        return self.rounds

    def set_param(self, params: Any, value: Any = None) -> None:
        changes = {params: value} if isinstance(params, str) else dict(params)
        self.changes += [(name, str(setting)) for name, setting in changes.items() if setting is not None]
        self.settings |= dict(self.changes)
        if self._growing is not None:
            self._growing.set_param(changes)

    def set_attr(self, **attributes: Any) -> None:
        for name, value in attributes.items():
            self.notes.pop(name, None)
            self.notes |= {} if value is None else {name: str(value)}

    def attr(self, key: str) -> str | None:
        return self.notes.get(key)

    def __getstate__(self) -> dict[str, Any]:
        return self.whole().__getstate__()

    def __reduce_ex__(self, _: Any) -> tuple[Any, ...]:
        return copy.copy, (self.whole(),)


class EarlyStopping:
    """XGBoost's early stopping. It depends on the scores alone, so it can be replayed after a recovery."""

    def __init__(self, patience: int | None, maximize: bool | None, old_rounds: int) -> None:
        self.history: History = {}
        self.reached = False
        self._rule = xgboost.callback.EarlyStopping(rounds=patience, maximize=maximize) if patience else None
        self._number = old_rounds

    def record(self, scores: Scores, model: ModelView) -> None:
        """Record one round's scores, and update `best_iteration` and `best_score` on the model."""
        add_scores(self.history, scores)
        if self._rule is not None:
            self.reached = self._rule.after_iteration(model, self._number, self.history)  # type: ignore[arg-type]
        self._number += 1
