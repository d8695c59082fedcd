"""Labels, weights and the other values that come with each row."""

from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from dxgb.data.categories import Numeral, spelled, whole_number
from dxgb.data.schema import Array
from dxgb.data.tables import is_text, numbers
from dxgb.errors import InputError

LABEL, WEIGHT, QID, MARGIN = "label", "weight", "qid", "base_margin"
LOWER, UPPER = "label_lower_bound", "label_upper_bound"
GROUP = "group"  # rows that cross-validation keeps in one fold
NOUNS = {
    LABEL: "labels",
    WEIGHT: "weights",
    QID: "query ids",
    MARGIN: "base margins",
    LOWER: "lower bounds",
    UPPER: "upper bounds",
    GROUP: "groups",
}


def encode_fields(
    columns: Mapping[str, Any], partition: int, as_classes: bool
) -> tuple[dict[str, Array], pd.Index | None]:
    """Check and convert a partition's fields. Labels that are class names become positions in the names."""
    arrays, classes = {}, None
    for name, given in columns.items():
        column = _flat(given)
        check_filled(name, column, partition)
        if name in (QID, GROUP):
            arrays[name] = _identifiers(name, column)
        elif name == LABEL and (as_classes or _holds_text(column)):
            arrays[name], classes = _class_positions(column)
        else:
            arrays[name] = _checked_numbers(name, column, partition)
    return arrays, classes


def check_filled(name: str, column: Any, partition: int) -> None:
    _refuse(pd.isna(np.asarray(column)), "NaN", name, column, partition)


def class_names(names: Any) -> pd.Index:
    """Return class names as an Index. Text is held as objects, whatever its string dtype was."""
    index = pd.Index(pd.Index(names).tolist())
    return index if index.dtype.kind in "biuf" else index.astype(object)


def source(column: Any) -> str:
    name = getattr(column, "name", None)
    return "" if name is None else f' (column "{name}")'


def _flat(column: Any) -> Any:
    if column.ndim == 2 and column.shape[1] == 1:
        return column.iloc[:, 0] if isinstance(column, pd.DataFrame) else column[:, 0]
    return column


def _holds_text(column: Any) -> bool:
    if column.ndim != 1 or column.dtype.kind in "biuf":
        return False
    return is_text(pd.Series(np.asarray(column)))


def _class_positions(column: Any) -> tuple[Array, pd.Index]:
    if column.ndim != 1:
        raise InputError(f"The labels have shape {column.shape}. Class names must come in one column.")
    positions, names = pd.factorize(np.asarray(column), sort=True)
    if names.dtype.kind == "f" and len(odd := names[np.isinf(names) | (names != np.floor(names))]):
        raise InputError(
            f"The labels{source(column)} are continuous, such as {odd[0]:g}, and cannot name classes. "
            "Use a regression objective, or turn them into whole numbers or text."
        )
    return positions.astype(np.float32), class_names(names)


def _identifiers(name: str, column: Any) -> Array:
    """Return query or group ids as int64, with shape (rows,).

    A whole number is its own id, and any other value is hashed. Neither depends on type or partition.
    """
    values = np.asarray(column)
    if values.ndim != 1:
        raise InputError(f"The {NOUNS[name]} have shape {values.shape}. Combine them into one column.")
    kind = values.dtype.kind
    if kind in "biu" or (kind == "f" and (np.abs(values) < 2**63).all() and (values % 1 == 0).all()):
        return values.astype(np.int64)
    positions, distinct = pd.factorize(values)
    keys = [_identity(value) for value in distinct]
    whole = np.array([isinstance(key, int) for key in keys], bool)
    ids = np.empty(len(keys), np.uint64)
    ids[whole] = np.array([key % 2**64 for key in keys if isinstance(key, int)], np.uint64)
    texts = np.array([key for key in keys if isinstance(key, str)], object)
    ids[~whole] = pd.util.hash_array(texts, categorize=False)
    return np.asarray(ids.view(np.int64)[positions])


def _identity(value: Any) -> int | str:
    if type(value) is str:
        name = value
    elif isinstance(value, date | np.datetime64):
        moment = pd.Timestamp(value)
        return str(moment.tz_convert("UTC") if moment.tz else moment).removesuffix(" 00:00:00")
    elif isinstance(value, timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    elif isinstance(value, bytes):
        name = value.decode(errors="backslashreplace")
    else:
        name = spelled(int(value) if isinstance(value, bool | np.bool_) else value)
    if (number := whole_number(name)) is not None:
        return number if -(2**63) <= number < 2**64 else str(number)
    return _shortest(name) if isinstance(name, Numeral) else name


def _shortest(numeral: str) -> str:
    """Spell a number as a float prints it, or in full if a float would round it."""
    value, short = Decimal(numeral), repr(float(numeral))
    return short if Decimal(short) == value else f"{value:f}".rstrip("0")


def _checked_numbers(name: str, column: Any, partition: int) -> Array:
    try:
        with np.errstate(over="ignore"):
            array = numbers(column)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Partition {partition} has {NOUNS[name]} that are not numbers{source(column)}: {error}. "
            "Convert them before training."
        ) from None
    if name not in (LOWER, UPPER):
        _refuse(np.isinf(array), "infinite", name, column, partition)
    if name == WEIGHT:
        _refuse(array < 0, "negative", name, column, partition)
    return array


def _refuse(bad: Array, fault: str, name: str, column: Any, partition: int) -> None:
    if count := np.count_nonzero(bad):
        raise InputError(
            f"Partition {partition} has {count:,} {NOUNS[name]} that are {fault}{source(column)}. "
            "Drop or fill those rows before training."
        )
