"""The plan of a run: all that decides its model, settled once on the client from the data's summaries."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import xgboost

from dxgb.data.schema import Array, Schema, Values
from dxgb.model.params import SAMPLERS, Params, is_on, max_bin


class UserCode(NamedTuple):
    """The user's functions that run on the ranks."""

    objective: Callable[..., Any] | None = None
    metric: Callable[..., Any] | None = None
    callbacks: Sequence[xgboost.callback.TrainingCallback] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingPlan:
    """What to train. Every attempt of a run has the same plan, whichever workers it gets."""

    params: Params  # as the returned model reports them
    rounds: int  # to add
    early_stopping_rounds: int | None
    maximize: bool | None
    native: bool  # the old model is continued in place, on raw values; else new trees are spliced onto it
    row_share: float  # below 1, dxgb draws each round's rows itself
    ranks: int | None  # None lets the cost model pick
    one_rank_because: str | None
    may_reorder: bool  # whether the order of a rank's rows is free
    config: Mapping[str, Any]  # XGBoost's global configuration
    user_code: bytes  # a pickled UserCode, so that each rank of each attempt has callbacks of its own
    has_objective: bool  # a custom one

    rows: int
    validation_rows: Mapping[str, int]
    schema: Schema  # what the trees are grown on
    full_schema: Schema  # with the categories that only validation sets have
    classes: pd.Index | None
    missing_codes: Mapping[int, int]  # by column, the category that is named as the missing value
    edges: Values  # sparse, (bins, columns): each bin's smallest value
    feature_weights: Array | None  # (columns,)
    encoding: str  # a digest of how rows become numbers, under which workers cache them
    data_is_kept: bool  # by the user, for later calls

    old_rounds: int
    old_tag: str  # under which the workers may have the old model's margins
    attributes: Mapping[str, str]  # that the model starts with
    checkpoint_key: str | None  # a digest of all that decides the model, if the run has a checkpoint

    @property
    def objective(self) -> str:
        return str(self.params["objective"])

    @property
    def max_bin(self) -> int:
        return max_bin(self.params)

    @property
    def threads(self) -> int:
        """The threads that the user has asked of each rank, or 0 for all of its workers'."""
        limits = int(self.params.get("nthread", 0)), self.config["nthread"]
        return min((limit for limit in limits if limit > 0), default=0)

    @property
    def on_gpu(self) -> bool:
        return str(self.params.get("device", "cpu")).startswith(("cuda", "gpu"))

    @property
    def rank_params(self) -> Params:
        return self.params | ({"subsample": 1} if self.row_share < 1 else {})

    @property
    def reweights(self) -> bool:
        """Whether a round may change what the earlier ones predict, as in dart and linear models."""
        drops = float(self.params.get("rate_drop", 0)) > 0 or is_on(self.params, "one_drop")
        return drops or self.params.get("booster", "gbtree") != "gbtree"

    @property
    def estimates_bias(self) -> bool:
        """Whether the objective carries position biases from one round to the next."""
        return (
            self.objective.startswith("rank:")
            and is_on(self.params, "lambdarank_unbiased")
            and not self.native
        )

    @property
    def is_random(self) -> bool:
        """Whether XGBoost itself draws random numbers."""
        samples = any(float(self.rank_params.get(name, 1)) < 1 for name in SAMPLERS)
        return samples or self.native or self.objective.startswith("rank:")
