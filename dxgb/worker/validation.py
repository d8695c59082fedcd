"""Scores on all rows of a validation set, whose features stay spread over the ranks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dxgb.data.fields import GROUP, QID
from dxgb.data.matrix import Storage, build_matrix
from dxgb.data.schema import Array
from dxgb.model.metrics import Scorer, is_summed, metric_names
from dxgb.protocol.plan import TrainingPlan
from dxgb.worker.grower import Grower
from dxgb.worker.margins import add_margins
from dxgb.worker.peers import Peers
from dxgb.worker.preparation import RankInputs


class Validation:
    """One validation set on one rank. Metrics that are not sums are computed by the first rank."""

    def __init__(self, name: str, plan: TrainingPlan, inputs: RankInputs, peers: Peers, outputs: int) -> None:
        self._shard = inputs.validation[name]
        self.margins = inputs.margins[self._shard]
        self._plan, self._user_code, self._peers, self._outputs = plan, inputs.user_code, peers, outputs
        self._total, self._positions = plan.validation_rows[name], self._shard.positions()
        self._advance = self._choose_advance(inputs)
        params = plan.params | {"nthread": inputs.threads}
        self._metrics = peers.alone(metric_names, params, outputs)
        fields = {name: array for name, array in self._shard.fields.items() if name != GROUP}
        all_have_rows = not peers.any(not self._shard.rows)
        summed = [metric for metric in self._metrics if all_have_rows and is_summed(metric, QID in fields)]
        gathered = [metric for metric in self._metrics if metric not in summed]
        self._local = peers.alone(Scorer, params, summed, fields, outputs) if summed else None
        self._gathers = bool(gathered or inputs.user_code.metric)
        self._whole = None
        if self._gathers:
            whole = self._gather_fields(fields)
            self._whole = peers.alone(Scorer, params, gathered, whole, outputs) if peers.leads else None

    def score(self, grower: Grower) -> dict[str, float]:
        """Call it after each round. Before the first, it scores the model that the attempt starts from."""
        if self._shard.rows and (grower.grown or self._plan.native):
            self.margins = self._advance(grower)
        shape = (self._shard.rows, self._outputs) if self._outputs > 1 else (self._shard.rows,)
        margins = np.empty(shape, np.float32) if self.margins is None else self.margins.reshape(shape)
        scores, custom = {}, []
        if self._local:
            self._peers.alone(self._local.set_margins, margins)
            scores = self._local.score()
        if self._gathers:
            whole = self._peers.gather(margins, self._positions, self._total)
            gathered, custom = self._peers.share(self._whole and self._score_whole(self._whole, whole))
            scores |= gathered
        return dict([*(scores[metric] for metric in self._metrics), *custom])

    def _score_whole(self, scorer: Scorer, margins: Array) -> Any:
        self._peers.alone(scorer.set_margins, margins)
        scores, custom = self._peers.alone(scorer.score), []
        if metric := self._user_code.metric:
            # As in XGBoost, a metric sees margins if the objective is custom too.
            seen = margins if self._user_code.objective else self._peers.alone(scorer.predictions)
            result = self._peers.alone(metric, seen, scorer.matrix, user_code=True)
            custom = [
                (str(name), float(value))
                for name, value in (result if isinstance(result, list) else [result])
            ]
        return scores, custom

    def _gather_fields(self, fields: dict[str, Array]) -> dict[str, Array]:
        # A rank without rows knows neither the fields nor their shapes.
        has_first_row = bool(self._shard.rows) and self._positions.min() == 0
        layout = [(name, array.dtype.str, array.shape[1:]) for name, array in fields.items()]
        return {
            name: self._peers.gather(
                fields.get(name, np.empty((0, *shape), dtype)), self._positions, self._total
            )
            for name, dtype, shape in self._peers.share(layout if has_first_row else None)
        }

    def _choose_advance(self, inputs: RankInputs) -> Callable[[Grower], Array | None]:
        shard = self._shard
        if shard is inputs.train:
            return Grower.margins
        if self._plan.params.get("booster") != "gblinear" and shard not in inputs.resident:
            return self._from_disk()
        if not shard.rows:
            return lambda _: None
        matrix = self._peers.alone(build_matrix, shard, Storage.RAW, None, 0, inputs.threads, bool)
        if self.margins is not None:
            matrix.set_base_margin(self.margins)
        return lambda grower: grower.booster.predict(matrix, output_margin=True, validate_features=False)

    def _from_disk(self) -> Callable[[Grower], Array | None]:
        """Applies only the rounds that are new since the last call, unless they reweight the older ones."""
        start, applied = self.margins, 0

        def advance(grower: Grower) -> Array | None:
            nonlocal applied
            before = (start, 0) if self._plan.reweights else (self.margins, applied)
            applied = grower.booster.num_boosted_rounds()
            # On a GPU each batch becomes a DMatrix, which would talk to peers with other numbers of batches.
            return self._peers.alone(
                add_margins, grower.booster, self._shard.batches(), before[0], (before[1], applied)
            )

        return advance
