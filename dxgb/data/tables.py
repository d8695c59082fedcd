"""Turning a pandas, NumPy or SciPy table into float32 values and a schema."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from pandas.api import types as dtypes

from dxgb.data.categories import storable
from dxgb.data.schema import BLANK, CATEGORICAL, Array, Schema, Values
from dxgb.errors import InputError

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TIMES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}
_TYPE_BY_KIND = {"b": "i", "i": "int", "u": "int"}
_CACHED_CELLS = 2**16


def encode(table: Any, missing: float | None = None) -> tuple[Values, Schema]:
    """Return a table's values as float32 of shape (rows, columns), and its schema.

    Missing values become NaN. The input is never changed, and a float32 array or CSR matrix is not copied
    unless `missing` is set.
    """
    with np.errstate(over="ignore"):  # too large for float32 becomes infinite, and is refused as that
        if isinstance(table, pd.DataFrame):
            return _encode_frame(table, missing)
        if hasattr(table, "tocsr"):
            return _encode_sparse(table, missing), Schema(table.shape[1])
        values = _encode_array(table)
    return _without(values, missing), Schema(values.shape[1])


def describe(schema: Schema, names: Sequence[str] | None, types: Sequence[str] | None) -> Schema:
    """Apply the names and types that the user gave."""
    for option, given in (("feature_names", names), ("feature_types", types)):
        if given is not None and len(given) != schema.width:
            raise InputError(f"{option} has {len(given)} entries for {schema.width} columns. Give one each.")
    if names is not None:
        schema = replace(schema, names=tuple(map(str, names)))
    if types is not None:
        kinds = (CATEGORICAL if index in schema.categories else kind for index, kind in enumerate(types))
        schema = replace(schema, types=tuple(kinds))
    return schema


def column_names(frame: Any) -> tuple[str, ...]:
    """A frame's column names, as XGBoost spells them."""
    return tuple(" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns)


def is_text(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return bool(dtypes.infer_dtype(column, skipna=True) == "string")


def numbers(column: Any) -> Array:
    """Convert one pandas or NumPy column, or several, to a float32 array of the same shape."""
    if isinstance(column, pd.Series | pd.DataFrame):
        column = column.to_numpy(dtype=np.float32, na_value=np.nan) if _has_own_nulls(column) else column
    return np.asarray(column, dtype=np.float32)


def _has_own_nulls(table: pd.Series | pd.DataFrame) -> bool:
    kinds = table.dtypes if isinstance(table, pd.DataFrame) else [table.dtype]
    return not all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds)


def _without(values: Array, missing: float | None) -> Array:
    if missing is None or np.isnan(missing):
        return values
    return np.where(values == np.float32(missing), np.float32("nan"), values)


def _encode_array(table: Any) -> Array:
    array = np.asarray(table)
    if array.ndim != 2:
        raise InputError(f"The features have shape {array.shape}. Reshape them to rows by columns.")
    try:
        return np.ascontiguousarray(array.astype(np.float32, "K", _casting(array), copy=False))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The features are an array of {array.dtype} that does not hold real numbers ({error}). "
            "Pass text and categories in a DataFrame."
        ) from None


def _casting(array: Array) -> Any:
    return "unsafe" if array.dtype == object else "same_kind"


def _encode_sparse(table: Any, missing: float | None) -> Values:
    matrix = scipy.sparse.csr_matrix(table.tocsr())
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    data = _without(matrix.data.astype(np.float32, copy=False), missing)
    return scipy.sparse.csr_matrix((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def _encode_frame(frame: pd.DataFrame, missing: float | None) -> tuple[Array, Schema]:
    names = column_names(frame)
    categories = {}
    if _has_own_nulls(frame):
        columns = np.empty(frame.shape[::-1], np.float32)
        for index, (_, column) in enumerate(frame.items()):
            columns[index], found = _encode_column(column, names[index], missing)
            if found is not None and len(found):
                categories[index] = found
        values = _row_major(columns.T)
    else:
        values = _without(_row_major(frame.to_numpy(dtype=np.float32)), missing)
    types = [_TYPE_BY_KIND.get(kind.kind, "float") for kind in frame.dtypes]
    for index in np.flatnonzero(np.isnan(values[:1]).all(axis=0)).tolist():
        if np.isnan(values[:, index]).all():
            types[index] = BLANK
    for index in categories:
        types[index] = CATEGORICAL
    return values, Schema(len(names), names, tuple(types), categories)


def _row_major(values: Array) -> Array:
    """Return `values` (rows, columns) in C order.

    Transposing in slices that fit the processor's cache is several times faster than all at once.
    """
    if values.flags.c_contiguous:
        return values
    result = np.empty(values.shape, np.float32)
    step = max(64, _CACHED_CELLS // values.shape[1])
    for start in range(0, len(values), step):
        result[start : start + step] = values[start : start + step]
    return result


def _encode_column(column: pd.Series, name: str, missing: float | None) -> tuple[Array, pd.Index | None]:
    if str(column.dtype).startswith("dictionary<"):
        column = column.astype(object).astype("category")
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, names = column.cat.codes.to_numpy(), column.cat.categories
    elif is_text(column):
        codes, names = pd.factorize(column, sort=True)
    elif (held := dtypes.infer_dtype(column, skipna=True)) in _NUMBERS or column.isna().all():
        return _without(numbers(column), missing), None
    elif held in _TIMES or column.dtype.kind in "mM":
        raise InputError(
            f'Column "{name}" holds dates or times, which trees cannot split on. Replace it with numbers, '
            "such as its month, weekday and hour, or drop it."
        )
    else:
        raise InputError(
            f'Column "{name}" holds {held} values, which are neither numbers nor text. '
            "Cast it to one of those, or drop it."
        )
    return np.where(codes < 0, np.nan, codes), storable(names)
