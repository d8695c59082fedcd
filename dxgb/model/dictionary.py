"""The category names that a model file carries."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from dxgb.data.categories import are_text
from dxgb.data.schema import BLANK, CATEGORICAL, Schema
from dxgb.errors import InputError
from dxgb.model import attributes
from dxgb.model.configuration import is_linear
from dxgb.model.document import Document
from dxgb.model.rerouting import treat_as_missing

_INTEGER_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))
_TYPE_NUMBERS = {np.dtype(name): number for number, name in _INTEGER_TYPES.items()}


def schema_of(booster: xgboost.Booster, document: Document | None = None) -> Schema:
    """Return the names, types and categories of a model's columns."""
    names, types = tuple(booster.feature_names or ()), list(booster.feature_types or ())
    for index in attributes.blank_columns(booster) if types else ():
        types[index] = BLANK
    categories = {}
    if CATEGORICAL in types:
        encodings = (document or Document.of(booster)).model.get("cats", {}).get("enc", [])
        categories = {i: found for i, entry in enumerate(encodings) if len(found := _decode(entry))}
    return Schema(booster.num_features(), names or None, tuple(types) or None, categories)


def write(document: Document, schema: Schema) -> None:
    """Store the dictionary, so that plain XGBoost can recode a pandas frame."""
    if "cats" not in document.model:
        return
    empty = pd.Index([], dtype=object)
    columns = [schema.categories.get(i, empty) for i in range(schema.width)] if schema.categories else []
    document.model["cats"] = {
        "enc": [_encode(names) for names in columns],
        "feature_segments": list(accumulate(map(len, columns), initial=0)) if columns else [],
        "sorted_idx": [position for names in columns for position in names.argsort().tolist()],
    }


def appended_codes(old: Schema, new: Schema) -> dict[int, range]:
    """Return, by column, the codes of the categories that `new` has after those of `old`."""
    return {
        index: range(len(names), len(new.categories[index]))
        for index, names in old.categories.items()
        if len(new.categories[index]) > len(names)
    }


def codes_hidden_by(missing: float | None, schema: Schema) -> dict[int, list[int]]:
    """Return, by column, the code that dxgb 0.1 took for a missing value before the trees saw it."""
    if missing is None:
        return {}
    return {
        column: [int(missing)] for column, names in schema.categories.items() if missing in range(len(names))
    }


def migrated(booster: xgboost.Booster) -> xgboost.Booster:
    """Return a model that predicts as `booster` did when it was trained.

    That is `booster` itself, unless dxgb 0.1 trained it with a `missing` value that hid a category's code.
    Then it is a copy whose trees treat that code as missing.
    """
    missing = attributes.missing(booster)
    if missing is None or attributes.missing_categories(booster) is not None or is_linear(booster):
        return booster
    document = Document.of(booster)
    schema = schema_of(booster, document)
    if not (codes := codes_hidden_by(missing, schema)):
        return booster
    treat_as_missing(document, schema, codes)
    copy = document.booster()
    copy.load_config(booster.save_config())
    copy.set_attr(**{attributes.MISSING_CATEGORIES: "[]"})
    return copy


def _encode(names: pd.Index) -> dict[str, Any]:
    if not are_text(names):
        return {"type": _TYPE_NUMBERS[names.dtype], "values": names.tolist()}
    encoded = [name.encode() for name in names]
    return {
        "offsets": list(accumulate(map(len, encoded), initial=0)) if encoded else [],
        "utf8_bytes": list(b"".join(encoded)),
    }


def _decode(entry: dict[str, Any]) -> pd.Index:
    if "type" in entry:
        return pd.Index(np.array(entry["values"], _INTEGER_TYPES[entry["type"]]))
    text = bytes(entry["utf8_bytes"])
    try:
        return pd.Index(
            [text[start:stop].decode() for start, stop in pairwise(entry["offsets"])], dtype=object
        )
    except UnicodeDecodeError:
        raise InputError(
            "The model has category names outside ASCII, which XGBoost before 3.4 garbled when it stored "
            "them. Train the model again."
        ) from None
