"""The columns that a command wants from a table, and how they reach pandas."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import pandas as pd
import pyarrow as pa

from dxgb.errors import InputError, listing
from dxgb.io.spelling import as_names, as_text, respell, tidy

Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like `map`, here or on a cluster


class Kind(Enum):
    """The way in which a column's values are to be read."""

    ANY = auto()  # whatever the values are
    NUMBER = auto()
    CATEGORY = auto()  # names, even if they look like numbers; 12.0 is 12
    TEXT = auto()  # names that were found not to be numbers, and so are left as written
    CODE = auto()  # categories that a model knows as integers
    VERBATIM = auto()  # an identifier: text in a CSV file, and its own type in Parquet


@dataclass(frozen=True)
class Column:
    """A column that is wanted from a table, and how to read it."""

    name: str
    kind: Kind = Kind.ANY
    known: tuple[str, ...] = ()  # a model's spelling of the categories
    alias: str | None = None  # its name in the frame, if that is another


def matching(name: str, names: Sequence[str]) -> list[int]:
    """The positions of `name`, or else of the names that differ from it only in case or spacing."""
    return [index for index, other in enumerate(names) if other == name] or [
        index for index, other in enumerate(names) if tidy(other).casefold() == tidy(name).casefold()
    ]


def find_column(name: str, names: Sequence[str], where: str) -> int:
    positions = matching(name, names)
    if len(positions) > 1:
        raise InputError(f"{where} has {len(positions)} columns named {name!r}. Give each its own name.")
    if not positions:
        raise InputError(
            f"{where} has no column {name!r}. Its columns are {listing(filter(None, names), 12)}."
        )
    return positions[0]


def find_columns(columns: Sequence[Column], names: Sequence[str], where: str) -> list[int]:
    exact = {name: index for index, name in enumerate(names)} if len(set(names)) == len(names) else {}
    return [exact[c.name] if c.name in exact else find_column(c.name, names, where) for c in columns]


def as_frame(columns: Sequence[Column], arrays: Sequence[Any]) -> pd.DataFrame:
    pairs = zip(columns, arrays, strict=True)
    return pd.DataFrame({c.alias or c.name: _as_series(c, array) for c, array in pairs}, copy=False)


def tidy_text(cells: Any) -> Any:
    return respell(cells, lambda text: tidy(text) or None)


def _as_series(column: Column, array: Any) -> Any:
    if column.kind is Kind.VERBATIM:
        return pd.arrays.ArrowExtensionArray(array)
    if column.kind is Kind.CATEGORY:
        return as_names(array, column.known, column.name).to_pandas().astype("category")
    if column.kind is Kind.TEXT:
        return as_text(array).to_pandas()
    if column.kind is Kind.CODE and pa.types.is_integer(array.type):
        # Beside a missing value pandas would make floats of them, and round the long ones.
        return array.dictionary_encode().to_pandas()
    if pa.types.is_boolean(array.type) and array.null_count:
        array = array.cast(pa.float32())
    return array.to_pandas().astype("category") if column.kind is Kind.CODE else array.to_pandas()
