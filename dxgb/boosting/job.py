"""What every rank of an attempt is told, and what comes back."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
import xgboost

from dxgb.boosting import attributes, dictionary, parameters
from dxgb.boosting.document import Document, from_bytes, to_bytes
from dxgb.boosting.recipe import Recipe
from dxgb.boosting.rerouting import treat_as_missing
from dxgb.data.schema import Array, Schema
from dxgb.events import Scores

History = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Hooks:
    """The user's own code."""

    objective: Callable[..., Any] | None = None
    metric: Callable[..., Any] | None = None
    callbacks: Sequence[xgboost.callback.TrainingCallback] = ()
    config: Mapping[str, Any] = field(
        default_factory=xgboost.get_config
    )  # global, but to each thread its own

    def __bool__(self) -> bool:
        return bool(self.objective or self.metric or self.callbacks)


@dataclass(frozen=True)
class Footprint:
    """What the user's code has done in a run. Only code that does the same resumes its checkpoint."""

    gradients: Sequence[float] = ()  # a custom objective's answer to fixed margins, as a few sums
    callbacks: Sequence[str] = ()  # their classes
    steering: Sequence[str] = ()  # of those, the ones that set parameters or stop early
    settings: str = ""  # a digest of the parameters that they set, round by round


@dataclass(frozen=True)
class Segment:
    """Finished rounds, from `first_round` on. It replaces any earlier report of those rounds."""

    first_round: int
    model: bytes  # only these rounds' trees, or the whole model if the recipe is native
    scores: Sequence[Scores]
    seconds: Sequence[float] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)  # set by callbacks and early stopping
    settings: Mapping[str, str] = field(default_factory=dict)  # parameters that callbacks have set
    final: bool = False  # no round follows
    footprint: Footprint | None = None  # dxgb 0.1 recorded none

    @property
    def end(self) -> int:
        return self.first_round + len(self.scores)


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    rounds: int
    schema: Schema  # what the trees are grown on
    full_schema: Schema  # with the categories that only validation sets have
    classes: pd.Index | None
    missing_codes: Mapping[int, int]  # by column, the category that is named as the missing value
    feature_weights: Array | None
    old_rounds: int
    old_attributes: Mapping[str, str]
    rows: int
    validation_rows: Mapping[str, int]
    early_stopping_rounds: int | None
    maximize: bool | None
    data_is_kept: bool  # by the user, for later calls
    is_checkpointed: bool
    config: Mapping[str, Any]  # XGBoost's global configuration
    has_objective: bool  # a custom one
    hooks: bytes  # pickled, so that each rank of each attempt has callbacks of its own

    def assemble(
        self, old: Document | None, added: Sequence[xgboost.Booster], notes: Mapping[str, str]
    ) -> xgboost.Booster:
        """The whole model: the old trees, the added ones, the dictionary and the attributes."""
        if self.recipe.native and added:
            old, added = None, added[-1:]
        if old is None and len(added) == 1 and not self.schema.categories:
            return self.sign(added[0], notes)
        document = splice([old.copy()] if old else [], added)
        treat_as_missing(document, self.full_schema, dictionary.appended_codes(self.schema, self.full_schema))
        treat_as_missing(
            document, self.full_schema, {column: [code] for column, code in self.missing_codes.items()}
        )
        dictionary.write(document, self.full_schema)
        return self.sign(document.booster(), notes)

    def sign(self, booster: xgboost.Booster, notes: Mapping[str, str]) -> xgboost.Booster:
        """Give a model its names, attributes and parameters."""
        booster.feature_names = self.schema.names and list(self.schema.names)
        booster.feature_types = list(self.schema.settled().types or ()) or None
        booster.set_attr(**dict.fromkeys(booster.attributes()))
        booster.set_attr(**{**self.old_attributes, **notes})
        self._record_stage(booster)
        unbound = ("base_score", "nthread", "verbosity")
        params = [pair for pair in flatten(self.recipe.params, self.schema) if pair[0] not in unbound]
        with xgboost.config_context(verbosity=0):  # the ranks have reported any warning
            booster.set_param(params)
            parameters.store(
                booster, params
            )  # this configures it too, which must not wait for the collective
        return booster

    def _record_stage(self, booster: xgboost.Booster) -> None:
        stages = json.loads(self.old_attributes.get(attributes.STAGES, "[]"))
        if added := booster.num_boosted_rounds() - self.old_rounds:
            stages.append({"rounds": added, "rows": self.rows})
        booster.set_attr(**{attributes.STAGES: json.dumps(stages)})


def splice(documents: list[Document], boosters: Sequence[xgboost.Booster]) -> Document:
    """Append all to the first."""
    first, *rest = documents + [Document.of(booster) for booster in boosters]
    for document in rest:
        first.append(document)
    return first


def merge_segments(segments: Sequence[Segment], native: bool) -> Segment | None:
    if len(segments) < 2:
        return segments[0] if segments else None
    last = segments[-1]
    model = last.model if native else to_bytes(splice([], [from_bytes(s.model) for s in segments]).booster())
    scores = [scores for segment in segments for scores in segment.scores]
    return replace(last, first_round=segments[0].first_round, model=model, scores=scores, seconds=())


def add_scores(history: History, scores: Scores) -> None:
    for name, metrics in scores.items():
        for metric, value in metrics.items():
            history.setdefault(name, {}).setdefault(metric, []).append(value)


def flatten(params: Mapping[str, Any], schema: Schema) -> list[tuple[str, Any]]:
    """Parameters as `Booster.set_param` takes them: constraints by position, and one pair a metric."""
    pairs = [(name, value) for name, value in params.items() if name != "eval_metric"]
    pairs = [(name, _by_position(name, value, schema)) for name, value in pairs]
    return pairs + [("eval_metric", metric) for metric in params.get("eval_metric", ())]


def _by_position(name: str, value: Any, schema: Schema) -> Any:
    if name == "monotone_constraints" and isinstance(value, Mapping):
        directions = {schema.position(column): direction for column, direction in value.items()}
        return tuple(directions.get(index, 0) for index in range(schema.width))
    if name == "interaction_constraints" and not isinstance(value, str):
        return [[schema.position(column) for column in group] for group in value]
    return value
