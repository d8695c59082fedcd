"""Pairing a field's rows with the features', where both have a pandas index."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from dxgb.data.containers import has_index
from dxgb.data.fields import NOUNS
from dxgb.data.schema import Array
from dxgb.errors import InputError


def hash_index(index: pd.Index) -> Array:
    return np.asarray(pd.util.hash_pandas_object(index))


def lined_up(name: str, column: Any, table: Any) -> Any:
    """Return a local field with its rows in the order of the local features."""
    if not (has_index(table) and has_index(column)) or table.index.equals(column.index):
        return column
    return _reordered(name, column, _plain(table.index), _plain, None)


def in_order_of(hashes: Array, name: str, column: Any, partition: int) -> Any:
    """Return a field with its rows in the order of a block, given the `hashes` (rows,) of its index."""
    if not has_index(column):
        return column
    return _reordered(name, column, pd.Index(hashes), lambda index: pd.Index(hash_index(index)), partition)


def _reordered(
    name: str, column: Any, wanted: pd.Index, keys: Callable[[pd.Index], pd.Index], partition: int | None
) -> Any:
    if wanted.equals(found := keys(column.index)):
        return column
    unique = len(wanted) == len(found) and found.is_unique and wanted.is_unique
    if not unique or (order := found.get_indexer(wanted)).min() < 0:
        raise _unpaired(name, partition, "is not that of the features, or is in another order")
    # A new frame or `reset_index` numbers rows 0, 1, 2, ... in any order, so that index identifies none.
    counting = keys(pd.RangeIndex(len(found)))
    if counting.equals(wanted) or counting.equals(found):
        raise _unpaired(
            name, partition, "is in another order than the features', and one of the two may have been reset"
        )
    return column.iloc[order]


def _plain(index: pd.Index) -> pd.Index:
    """Return an index that is looked up by equality alone.

    pandas looks up the levels of a MultiIndex, and intervals, by rules of their own.
    """
    return index.astype(object) if isinstance(index, pd.IntervalIndex) else index.to_flat_index()


def _unpaired(name: str, partition: int | None, fault: str) -> InputError:
    problem = f"index of the {NOUNS[name]} {fault}, so their rows cannot be paired."
    if partition is None:
        return InputError(
            f"The {problem} Pass them with .to_numpy() to pair by position, or with .loc[X.index] to pair "
            "by index."
        )
    return InputError(
        f"In partition {partition}, the {problem} Put both in one frame and pass the column's name. Mind "
        "that dask.dataframe.from_pandas sorts rows by their index."
    )
