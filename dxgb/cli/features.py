"""Reading a table's columns as a model knows them."""

import re
from collections.abc import Sequence

import xgboost

from dxgb.data.schema import BLANK
from dxgb.errors import InputError, listing
from dxgb.io.columns import Column, Kind
from dxgb.io.reading import Table
from dxgb.model.dictionary import schema_of

DECIMAL_MARKS = {None: None, "point": ".", "comma": ","}


def model_features(booster: xgboost.Booster, table: Table, not_features: Sequence[str]) -> list[Column]:
    """By name, or for a model without names, the columns apart from `not_features` in their order."""
    schema = schema_of(booster)
    names = schema.names or table.others(not_features)
    if len(names) != schema.width:
        raise InputError(
            f"The model has {schema.width} features without names, and the data has {len(names)} columns "
            f"({listing(names)}). Name those that are not features with --ignore."
        )
    if not schema.names and _is_data(names):
        raise InputError(f"{table.files[0].path} starts with {listing(names)}. Add a header above that row.")
    columns = []
    for index, name in enumerate(names):
        known = schema.categories.get(index)
        if schema.type(index) == BLANK:
            columns.append(Column(name))
        elif known is None:
            columns.append(Column(name, Kind.NUMBER))
        elif known.dtype == object:
            columns.append(Column(name, Kind.CATEGORY, tuple(known)))
        else:
            columns.append(Column(name, Kind.CODE))
    return columns


def _is_data(names: Sequence[str]) -> bool:
    """Whether a header is really a row of numbers. pandas names columns 0, 1, 2 by default."""
    numbered = list(names) == [str(index) for index in range(len(names))]
    return not numbered and all(re.fullmatch(r"[-+]?[.,]?\d[-+\d.,eE]*", name) for name in names)
