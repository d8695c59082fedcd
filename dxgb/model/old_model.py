"""The model that a run starts from, and whether it fits the new data."""

import hashlib
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
import xgboost

from dxgb.data.fields import class_names
from dxgb.data.schema import Schema, extend, fill_blanks
from dxgb.errors import InputError, listing
from dxgb.model import attributes, dictionary, inheritance
from dxgb.model.document import Document, to_bytes
from dxgb.model.files import load_model, missing_value
from dxgb.model.rerouting import treat_as_missing

_RELEASE = b"i\x03i\x05i\x00}"  # how a model of XGBoost 3.5.0 ends


class StartingModel(NamedTuple):
    """The old model as one run uses it."""

    document: Document  # that the new trees are spliced onto
    raw: bytes  # that the ranks get


class OldModel:
    """The model that a warm start continues, with all that it says of its training."""

    def __init__(self, source: Any) -> None:
        booster = dictionary.migrated(load_model(source))
        try:
            self.raw = to_bytes(booster)
        except xgboost.core.XGBoostError:
            raise InputError("xgb_model has not been trained. Pass a trained model, or None.") from None
        self.document = Document.of(booster)
        self.schema = dictionary.schema_of(booster, self.document)
        self.rounds = booster.num_boosted_rounds()
        self.stages = attributes.stages(booster)
        self.missing = missing_value(source, booster)
        self.missing_categories = attributes.missing_categories(booster) or []
        self.sparsity = attributes.sparsity(booster)
        names = attributes.classes(booster)
        self.classes: pd.Index | None = None if names is None else class_names(names)
        self.targets = attributes.targets(booster)
        self.tuning = inheritance.handed_down(booster)
        self._changed_in_memory = inheritance.changed_in_memory(booster)
        self.knows_params = attributes.params(booster) is not None or bool(self.tuning)

    @cached_property
    def digest(self) -> str:
        return digest(self.raw)

    @property
    def identity(self) -> str:
        """A digest of the model together with the inherited parameters that its bytes do not hold."""
        return hashlib.sha256(
            repr([self.digest, sorted(self._changed_in_memory.items())]).encode()
        ).hexdigest()

    @property
    def shape(self) -> dict[str, str]:
        shape: dict[str, str] = self.document.learner["learner_model_param"]
        return shape

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that the new rounds inherit unless they set their own, as in `xgboost.train`."""
        params = self.tuning | objective_params(self.document.learner)
        if (name := self.document.learner["gradient_booster"]["name"]) != "gbtree":
            params["booster"] = name
        if (forest := self.document.model.get("gbtree_model_param", {}).get("num_parallel_tree", "1")) != "1":
            params["num_parallel_tree"] = forest
        if self.document.trees and not self.document.trees[-1].endswith((b'"1"}}', b'"0"}}')):
            params["multi_strategy"] = "multi_output_tree"
        return params

    def extended_schema(self, data: Schema) -> Schema:
        """The old model's columns, with the data's new categories appended."""
        ours, theirs = set(self.schema.names or ()), set(data.names or ())
        if ours and (extra := [name for name in data.names or () if name not in ours]):
            lacking = [name for name in self.schema.names or () if name not in theirs]
            raise InputError(
                f"The data has columns that the old model lacks: {listing(extra)}"
                + (f", and lacks the model's {listing(lacking)}" if lacking else "")
                + ". Pass the columns that it was trained on, or train a new model."
            )
        schema = fill_blanks(extend(self.schema, data), data)
        if set(data.categorical) - set(schema.categorical) and not data.categories:
            raise InputError("feature_types has categorical columns that the old model holds as numbers.")
        return Schema(schema.width, schema.names or data.names, schema.types, schema.categories)

    def for_ranks(self, schema: Schema, native: bool) -> StartingModel:
        """Return this model, rewritten to read the category codes of `schema`."""
        document = self.document.copy()
        treat_as_missing(document, schema, dictionary.appended_codes(self.schema, schema))
        if document.trees == self.document.trees and not (native and schema.categories):
            return StartingModel(document, self.raw)
        # XGBoost would not go on training a model that has names from a matrix that has only codes.
        dictionary.write(document, Schema(schema.width))
        return StartingModel(document, to_bytes(document.booster()))


def objective_params(learner: dict[str, Any]) -> dict[str, Any]:
    """Return the objective of a model or a configuration, and that objective's own parameters."""
    params = {"objective": learner["objective"]["name"]}
    for group in learner["objective"].values():
        params |= group if isinstance(group, dict) else {}
    return params


def digest(raw: bytes) -> str:
    """Return the SHA-256 of a model in UBJSON, ignoring which release of XGBoost wrote it.

    Otherwise an upgrade of XGBoost would orphan every checkpoint.
    """
    return hashlib.sha256(raw[: -len(_RELEASE)] + _RELEASE).hexdigest()
