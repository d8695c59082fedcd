"""The category names that a model file carries."""

import json
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from dxgb.boosting import attributes, compat
from dxgb.boosting.document import Document
from dxgb.data.categories import are_text
from dxgb.data.schema import BLANK, CATEGORICAL, Schema
from dxgb.errors import InputError

_INTEGER_TYPES = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=9))
_AS_SIGNED = bytes(byte ^ 0x80 for byte in range(256))
_TYPE_NUMBERS = {np.dtype(name): number for number, name in _INTEGER_TYPES.items()}


def schema_of(booster: xgboost.Booster, document: Document | None = None) -> Schema:
    names, types = tuple(booster.feature_names or ()), list(booster.feature_types or ())
    for index in attributes.blank_columns(booster) if types else ():
        types[index] = BLANK
    categories = {}
    if CATEGORICAL in types:
        encodings = (document or Document.of(booster)).model.get("cats", {}).get("enc", [])
        ours = bool(attributes.stages(booster))
        categories = {i: found for i, entry in enumerate(encodings) if len(found := _decode(entry, ours))}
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
        "sorted_idx": [position for names in columns for position in _order(names)],
    }


def treat_as_gaps(document: Document, old: Schema, new: Schema) -> None:
    """Make the trees send the categories that `new` appends the way of a gap, as they sent them before."""
    added = {
        index: list(range(len(names), len(new.categories[index])))
        for index, names in old.categories.items()
        if len(new.categories[index]) > len(names)
    }
    if added:
        document.trees = [_with_codes(tree, added) for tree in document.trees]


def _with_codes(text: bytes, added: dict[int, list[int]]) -> bytes:
    tree = json.loads(text)
    sets = []
    for node, start, size in zip(
        *(tree[f"categories_{k}"] for k in ("nodes", "segments", "sizes")), strict=True
    ):
        # A split lists the categories that go right.
        extra = [] if tree["default_left"][node] else added.get(tree["split_indices"][node], [])
        sets.append(tree["categories"][start : start + size] + extra)
    tree["categories"] = [code for codes in sets for code in codes]
    tree["categories_sizes"] = [len(codes) for codes in sets]
    tree["categories_segments"] = list(accumulate(tree["categories_sizes"], initial=0))[:-1]
    return json.dumps(tree, separators=(",", ":")).encode()


def _order(names: pd.Index) -> list[int]:
    """As XGBoost compares names when it looks one up."""
    if are_text(names) and not compat.HAS_UTF8_NAMES:
        names = pd.Index([name.encode().translate(_AS_SIGNED) for name in names], dtype=object)
    return list(names.argsort().tolist())


def _encode(names: pd.Index) -> dict[str, Any]:
    if not are_text(names):
        return {"type": _TYPE_NUMBERS[names.dtype], "values": names.tolist()}
    encoded = [name.encode() for name in names]
    key, byte = ("utf8_bytes", np.uint8) if compat.HAS_UTF8_NAMES else ("values", np.int8)
    return {
        "offsets": list(accumulate(map(len, encoded), initial=0)) if encoded else [],
        key: np.frombuffer(b"".join(encoded), byte).tolist(),
    }


def _decode(entry: dict[str, Any], ours: bool) -> pd.Index:
    if "type" in entry:
        return pd.Index(np.array(entry["values"], _INTEGER_TYPES[entry["type"]]))
    text = np.array(entry.get("utf8_bytes", entry.get("values")), np.int64).astype(np.uint8).tobytes()
    names = [text[start:stop].decode(errors="replace") for start, stop in pairwise(entry["offsets"])]
    if not ours and not text.isascii() and (compat.GARBLES_NAMES or "\ufffd" in "".join(names)):
        raise InputError(
            "The model has category names outside ASCII, which XGBoost before 3.4 garbles when it stores "
            "them. Train the model again with dxgb, or with a later XGBoost and use that here too."
        )
    return pd.Index(names, dtype=object)
