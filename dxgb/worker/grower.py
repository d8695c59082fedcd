"""Growing one round at a time, so that each depends on its number and not on the ranks or a restart."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xgboost

from dxgb.data.block import scramble
from dxgb.data.fields import WEIGHT
from dxgb.data.schema import Array
from dxgb.model import configuration
from dxgb.model.document import Document, from_bytes, to_bytes
from dxgb.model.params import flatten
from dxgb.protocol.attempt import AttemptSpec
from dxgb.worker.preparation import RankInputs

Objective = Callable[[Array, xgboost.DMatrix], tuple[Any, Any]]
_UNSET = np.empty(0, np.float32)  # an empty field is an absent one


class Grower:
    """Boosts a new model on the margins so far or, for a native plan, goes on with the model so far."""

    def __init__(self, spec: AttemptSpec, inputs: RankInputs, objective: Objective | None) -> None:
        self._plan = plan = spec.plan
        self._objective, margins = objective, inputs.margins[inputs.train]
        self._matrix, self._weights = inputs.matrix, inputs.train.fields.get(WEIGHT)
        self._seed = int(plan.params.get("seed", 0))
        self._row_keys = scramble(inputs.train.positions()) if plan.row_share < 1 else None
        self._params = plan.rank_params | {"nthread": inputs.threads}
        if inputs.intercept is not None:
            self._params["base_score"] = inputs.intercept
        self._matrix.set_base_margin(
            _UNSET if margins is None else margins
        )  # a kept matrix may have older ones
        if self._row_keys is not None and objective is None and "base_score" not in self._params:
            self._params["base_score"] = self._estimate_intercept()
        so_far = spec.resumed.model if spec.resumed else inputs.old_model
        self.booster = self._new_booster({}, so_far if plan.native else None)
        self.grown = 0
        self._idle_rounds = 0  # that the booster starts with, and that add nothing
        self._biases: list[dict[str, Any]] = []  # the objective's configuration after each round
        if inputs.bias is not None and "ti+" in inputs.bias:
            self._restore_bias(inputs.bias)

    def grow(self, number: int) -> None:
        """Grow one round. Its seed comes from `number`, which counts all the model's rounds before it."""
        key = scramble(scramble(np.array([self._seed % 2**63])) + np.uint64(number))[0]
        if self._plan.is_random:
            self.booster.set_param({"seed": int(key >> np.uint64(33))})
        if self._row_keys is None:
            self.booster.update(self._matrix, self.grown, self._objective)
        else:
            limit = np.uint64(int(self._plan.row_share * 2**64))
            self._grow_on(self._row_keys * (key | np.uint64(1)) < limit)
        self.grown += 1
        if self._plan.estimates_bias:
            # A file has the biases as float32. Each round starts from those, as a resumed one would.
            self.booster.load_config(self.booster.save_config())
            self._biases.append(configuration.learner(self.booster)["objective"])

    def margins(self) -> Array:
        """The margins of this rank's training rows, of shape (rows,) or (rows, outputs)."""
        fresh = not self.booster.num_boosted_rounds()  # such a booster predicts only for training
        return self.booster.predict(self._matrix, output_margin=True, validate_features=False, training=fresh)

    def trees(self, start: int, stop: int) -> bytes:
        """A model with these of the rounds grown, or all of a native one."""
        if self._biases:
            document = Document.of(self.booster[self._idle_rounds + start : self._idle_rounds + stop])
            document.learner["objective"] = self._biases[stop - 1]
            return to_bytes(document.booster())
        whole = self._plan.native or (start, stop) == (0, self.booster.num_boosted_rounds())
        return to_bytes(self.booster if whole else self.booster[start:stop])

    def _restore_bias(self, earlier: Mapping[str, Any]) -> None:
        """Start from the position biases of `earlier`.

        XGBoost stores them in a model, yet its LambdaRankObj resets them in a booster's first round. So
        that round is spent on a tree of zeros.
        """
        rate = configuration.learner(self.booster)["gradient_booster"]["tree_train_param"]["learning_rate"]
        self.booster.set_param({"learning_rate": 0})
        self.booster.update(self._matrix, 0)
        self._idle_rounds = 1
        config = json.loads(self.booster.save_config())
        objective = config["learner"]["objective"]
        for side in ("ti+", "tj-"):  # today's queries may have more positions, or fewer
            objective[side] = [*earlier[side], *[1.0] * len(objective[side])][: len(objective[side])]
        self.booster.load_config(json.dumps(config))
        self.booster.set_param({"learning_rate": rate})

    def _new_booster(self, changes: dict[str, Any], model: bytes | None = None) -> xgboost.Booster:
        pairs = flatten(self._params | changes, self._plan.schema)
        if model is None:
            return xgboost.Booster(pairs, [self._matrix])
        booster = from_bytes(model)
        booster.set_param([pair for pair in pairs if pair[0] != "base_score"])
        return booster

    def _estimate_intercept(self) -> str:
        """On all rows: the first real round sees only a sample."""
        stump = self._new_booster({"max_depth": 1})
        stump.update(self._matrix, 0)
        return configuration.intercept(stump)

    def _grow_on(self, drawn: Array) -> None:
        if (objective := self._objective) is not None:

            def masked(margins: Array, matrix: xgboost.DMatrix) -> tuple[Array, Array]:
                gradient, hessian = (
                    np.reshape(part, (len(drawn), -1)) for part in objective(margins, matrix)
                )
                return gradient * drawn[:, None], hessian * drawn[:, None]

            self.booster.update(self._matrix, self.grown, masked)
            return
        self._matrix.set_weight(drawn.astype(np.float32) if self._weights is None else self._weights * drawn)
        try:
            self.booster.update(self._matrix, self.grown)
        finally:
            self._matrix.set_weight(_UNSET if self._weights is None else self._weights)
