"""What the columns of a table mean, and how tables that name their categories differently agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dxgb.data.categories import are_text, of_one_kind, positions_in, unite_categories, with_new_names
from dxgb.errors import InputError, listing

Array = NDArray[Any]
Values = Any  # float32, rows by columns: a NumPy array or a SciPy CSR matrix
CATEGORICAL = "c"
BLANK = ""  # the type of a column that has held only missing values


@dataclass(frozen=True, eq=False)
class Schema:
    """The columns of a table: their number, names, types and categories.

    If a categorical column has an entry in `categories`, its values are positions in that entry.
    """

    width: int
    names: tuple[str, ...] | None = None
    types: tuple[str, ...] | None = None  # XGBoost's feature types, or BLANK
    categories: Mapping[int, pd.Index] = field(default_factory=dict)

    def column(self, index: int) -> str:
        return f'column "{self.names[index]}"' if self.names else f"column {index}"

    def position(self, column: str | int) -> int:
        if not isinstance(column, str):
            return int(column)
        if column not in self._positions:
            raise InputError(f'A constraint names "{column}". Choose among {listing(self.names or ())}.')
        return self._positions[column]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names or ())}

    def type(self, index: int) -> str:
        return self.types[index] if self.types else "float"

    @property
    def categorical(self) -> list[int]:
        return [index for index, kind in enumerate(self.types or ()) if kind == CATEGORICAL]

    @property
    def blank(self) -> list[int]:
        return [index for index, kind in enumerate(self.types or ()) if kind == BLANK]

    def settled(self) -> Schema:
        """Return the schema to give XGBoost, in which a column without values counts as numbers."""
        return replace(self, types=self.types and tuple(kind or "float" for kind in self.types))

    def to_json(self) -> list[Any]:
        categories = [[index, names.tolist()] for index, names in sorted(self.categories.items())]
        return [self.width, self.names, self.types, categories]


def unite(one: Schema, other: Schema, where: str) -> Schema:
    """The schema that covers two sets of partitions. `where` names the second in an error."""
    if (one.width, one.names) != (other.width, other.names):
        raise InputError(
            f"{where} has other columns than the partitions before it: {_difference(one, other)}. "
            "Give every partition the same columns."
        )
    if one.types is None or other.types is None:
        return one
    categories = {**other.categories, **one.categories}
    for index in one.categories.keys() & other.categories.keys():
        categories[index] = unite_categories(
            one.categories[index], other.categories[index], one.column(index)
        )
    types = list(one.types)
    for index, (ours, theirs) in enumerate(zip(one.types, other.types, strict=True)):
        if ours == theirs or BLANK in (ours, theirs):
            types[index] = ours or theirs
        elif CATEGORICAL in (ours, theirs):
            raise InputError(
                f"{where} has {_holding(theirs)} in {one.column(index)}, where earlier partitions have "
                f"{_holding(ours)}. Cast the column to one type."
            )
        else:
            types[index] = "float"
    return Schema(one.width, one.names, tuple(types), categories)


def extend(model: Schema, data: Schema, *, keep_integers: bool = False) -> Schema:
    """Return `model` with the categories that only `data` has appended. Old codes keep their meaning.

    With `keep_integers`, a column is left as it is if its new names would turn its old ones into text.
    """
    sources = match_columns(model, data, "The data")
    categories = dict(model.categories)
    for index, known in model.categories.items():
        if (seen := data.categories.get(sources[index])) is not None:
            names = with_new_names(known, seen, model.column(index))
            categories[index] = known if keep_integers and are_text(names) != are_text(known) else names
    return replace(model, categories=categories)


def fill_blanks(model: Schema, data: Schema) -> Schema:
    """Return `model`, with each column that has had no values taking its type and categories from `data`."""
    sources, types, categories = match_columns(model, data, "The data"), list(model.types or ()), {}
    for index in model.blank:
        types[index] = data.type(sources[index])
        if sources[index] in data.categories:
            categories[index] = data.categories[sources[index]]
    return replace(model, types=tuple(types) or None, categories={**model.categories, **categories})


def match_columns(model: Schema, data: Schema, what: str) -> list[int] | range:
    """Return the position in `data` of each of the model's columns, matched by name if both have names."""
    sources: list[int] | range = range(model.width)
    if model.names and data.names and model.names != data.names:
        positions = {name: index for index, name in enumerate(data.names)}
        if absent := [name for name in model.names if name not in positions]:
            raise InputError(f"{what} lacks the model's columns {listing(absent)}. Add them.")
        sources = [positions[name] for name in model.names]
    elif model.width != data.width:
        raise InputError(
            f"{what} has {data.width} columns and the model has {model.width}. Pass the model's columns."
        )
    for index, source in enumerate(sources if data.categories or model.categories else ()):
        _check_column(model, index, data, source, what)
    return sources


def _check_column(model: Schema, index: int, data: Schema, source: int, what: str) -> None:
    known, seen = model.categories.get(index), data.categories.get(source)
    if model.type(index) == BLANK:  # no tree splits on it, so anything will do
        return
    if known is not None and seen is not None:
        of_one_kind(known, seen, model.column(index))
    elif seen is not None:
        expected = "category codes without names" if model.type(index) == CATEGORICAL else "numbers"
        raise InputError(
            f"{what} has categories in {data.column(source)}, where the model has {expected}. "
            "Convert the column to what the model was trained on."
        )
    elif known is not None and are_text(known) and _are_quantities(data, source):
        raise InputError(
            f"{what} has numbers in {data.column(source)}, where the model has categories such as "
            f"{listing(known[:2])}. Read the column as text."
        )
    elif known is not None and _are_quantities(data, source) and max(known.max(), -int(known.min())) > 2**24:
        raise InputError(
            f"{what} has plain numbers in {data.column(source)}, where the model has categories too large "
            "to tell apart as float32. Give the column the category dtype."
        )


class Recoder:
    """Converts values of shape (rows, columns) from the schema `data` to the schema `model`.

    A category that the model lacks becomes NaN. So do `missing_codes`, which are keyed by the model's column.
    """

    def __init__(self, model: Schema, data: Schema, missing_codes: Mapping[int, int] = frozendict()) -> None:
        self._model, self._missing_codes = model, missing_codes
        self._sources = match_columns(model, data, "The data")
        self._codes: dict[int, Array] = {}
        self._by_value: list[int] = []
        for index, known in model.categories.items():
            seen = data.categories.get(self._sources[index])
            if seen is not None and not known[: len(seen)].equals(seen):
                self._codes[index] = _as_codes(np.append(positions_in(known, seen, model.column(index)), -1))
            elif seen is None and _are_quantities(data, self._sources[index]):
                self._by_value.append(index)

    def __call__(self, values: Values) -> Values:
        if isinstance(self._sources, list):
            values = values[:, self._sources]
        elif self._codes or self._by_value or self._missing_codes:
            values = values.copy()
        for index, codes in self._codes.items():
            values[:, index] = codes[np.fmin(values[:, index], len(codes) - 1).astype(np.intp)]
        for index in self._by_value:
            values[:, index] = _as_codes(self._model.categories[index].get_indexer(values[:, index]))
        for index, code in self._missing_codes.items() if isinstance(values, np.ndarray) else ():
            values[values[:, index] == code, index] = np.nan
        return values


def _are_quantities(data: Schema, index: int) -> bool:
    # As in XGBoost, the numbers of an array, or of a column typed as categorical, are codes already.
    return data.types is not None and data.types[index] not in (BLANK, CATEGORICAL)


def _as_codes(positions: Array) -> Array:
    return np.asarray(np.where(positions < 0, np.nan, positions), np.float32)


def _holding(kind: str) -> str:
    return "text or categories" if kind == CATEGORICAL else "numbers"


def _difference(one: Schema, other: Schema) -> str:
    if one.names and other.names and (odd := sorted(set(one.names) ^ set(other.names))):
        return f"only one side has {listing(odd)}"
    return f"{other.width} columns against {one.width}" if one.width != other.width else "their names differ"
