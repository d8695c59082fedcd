"""A model's true predictions, from raw values. XGBoost would replay its trees on bin edges."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xgboost

from dxgb.data.fields import MARGIN
from dxgb.data.schema import Array, Values
from dxgb.model import configuration
from dxgb.model.document import from_bytes
from dxgb.protocol.attempt import AttemptSpec
from dxgb.worker.shards import CachedShard


def add_margins(
    booster: xgboost.Booster, batches: Iterable[Values], start: Array | None, rounds: tuple[int, int] = (0, 0)
) -> Array | None:
    """Margins of shape (rows,) or (rows, outputs), or None for no rows.

    They are `start`, or else the intercept, plus the trees one by one: the very sums that boosting makes.
    """
    parts, row = [], 0
    for values in batches:
        base = None if start is None else start[row : row + values.shape[0]]
        parts.append(
            booster.inplace_predict(
                values,
                iteration_range=rounds,
                predict_type="margin",
                base_margin=base,
                validate_features=False,
            )
        )
        row += values.shape[0]
    return np.concatenate(parts) if parts else None


@dataclass
class ModelSoFar:
    """The old model and the run's finished rounds, each parsed only if something needs it."""

    spec: AttemptSpec
    old_model: bytes | None
    threads: int
    check: Callable[[], None]

    def margins(self, cached: CachedShard) -> Array | None:
        """Those that the attempt's new trees add to. The old model's part is cached with the shard."""
        margins, tag = cached.shard.fields.get(MARGIN), self.spec.plan.old_tag
        if self.spec.plan.native:  # XGBoost itself adds the model so far
            return margins
        if tag in cached.margins:
            margins = cached.margins[tag]
        elif self._old is not None:
            margins = add_margins(self._old, self._batches(cached), margins)
        cached.margins = {tag: margins}
        return (
            margins if self._resumed is None else add_margins(self._resumed, self._batches(cached), margins)
        )

    def intercept(self) -> str | None:
        """As an earlier attempt estimated it."""
        return None if self._resumed is None else configuration.intercept(self._resumed)

    def objective(self) -> Mapping[str, Any] | None:
        """The objective's configuration after the last round so far."""
        latest = self._old if self._resumed is None else self._resumed
        return None if latest is None else configuration.learner(latest)["objective"]

    @cached_property
    def _old(self) -> xgboost.Booster | None:
        return self._load(self.old_model)

    @cached_property
    def _resumed(self) -> xgboost.Booster | None:
        return self._load(self.spec.resumed.model if self.spec.resumed else None)

    def _batches(self, cached: CachedShard) -> Iterator[Values]:
        for values in cached.shard.batches():
            self.check()
            yield values

    def _load(self, raw: bytes | None) -> xgboost.Booster | None:
        if raw is None:
            return None
        booster = from_bytes(raw)
        booster.set_param({"nthread": self.threads})
        return booster
