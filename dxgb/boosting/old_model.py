"""The model that a run starts from, and whether it fits the new data."""

import hashlib
from functools import cache, cached_property
from typing import Any

import pandas as pd
import xgboost

from dxgb.boosting import attributes, compat, dictionary
from dxgb.boosting.document import Document, from_bytes, to_bytes
from dxgb.boosting.model_files import load_model, missing_value
from dxgb.boosting.rerouting import treat_as_missing
from dxgb.data.fields import class_names
from dxgb.data.schema import Schema, extend, fill_blanks
from dxgb.errors import InputError, listing


class OldModel:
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
        names = attributes.classes(booster)
        self.classes: pd.Index | None = None if names is None else class_names(names)
        self.targets = attributes.targets(booster)
        self.tuning = _tuning(booster)

    @cached_property
    def digest(self) -> str:
        return digest(self.raw)

    @property
    def identity(self) -> str:
        """With the parameters that the new rounds inherit."""
        return digest(repr([self.digest, sorted(self.tuning.items())]).encode())

    @property
    def shape(self) -> dict[str, str]:
        shape: dict[str, str] = self.document.learner["learner_model_param"]
        return shape

    @property
    def params(self) -> dict[str, Any]:
        """What holds for the new rounds unless they say otherwise, as in `xgboost.train`."""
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
        if self.schema.names and (extra := [n for n in data.names or () if n not in set(self.schema.names)]):
            lacking = [name for name in self.schema.names if name not in set(data.names or ())]
            raise InputError(
                f"The data has columns that the old model lacks: {listing(extra)}"
                + (f", and lacks the model's {listing(lacking)}" if lacking else "")
                + ". Pass the columns that it was trained on, or train a new model."
            )
        schema = fill_blanks(extend(self.schema, data), data)
        if set(data.categorical) - set(schema.categorical) and not data.categories:
            raise InputError("feature_types has categorical columns that the old model holds as numbers.")
        return Schema(schema.width, schema.names or data.names, schema.types, schema.categories)

    def for_ranks(self, schema: Schema, native: bool) -> tuple[Document, bytes]:
        """The model as it reads the codes of `schema`, and its bytes for the ranks."""
        document = self.document.copy()
        treat_as_missing(document, schema, dictionary.appended_codes(self.schema, schema))
        if document.trees == self.document.trees and not (native and schema.categories):
            return document, self.raw
        # XGBoost would not go on training a model that has names from a matrix that has only codes.
        dictionary.write(document, Schema(schema.width))
        return document, to_bytes(document.booster())


def objective_params(learner: dict[str, Any]) -> dict[str, Any]:
    """The objective of a model or a configuration, with its own parameters."""
    params = {"objective": learner["objective"]["name"]}
    for group in learner["objective"].values():
        params |= group if isinstance(group, dict) else {}
    return params


def digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()


def _tuning(booster: xgboost.Booster) -> dict[str, str]:
    """The tree parameters that a Booster in memory remembers. A file keeps none."""
    defaults = _default_tuning()
    return {
        name: value for name, value in _tree_params(booster).items() if value != defaults.get(name, value)
    }


@cache
def _default_tuning() -> dict[str, str]:
    trained = xgboost.train({"nthread": 1}, xgboost.DMatrix([[0.0]], [0.0], nthread=1), 1)
    return _tree_params(from_bytes(to_bytes(trained)))


def _tree_params(booster: xgboost.Booster) -> dict[str, str]:
    learner = compat.configuration(booster)
    settings = learner["gradient_booster"]
    trees = settings.get("gbtree", settings).get("tree_train_param", {})
    return {**trees, **settings.get("dart_train_param", {}), "seed": learner["generic_param"]["seed"]}
