"""The data of a run, as the user describes it."""

import copy
import uuid
import weakref
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from dask.base import is_dask_collection
from dask.task_spec import TaskRef
from distributed import Client

from dxgb.data.containers import as_column, as_table, has_index
from dxgb.data.fields import GROUP, LABEL, LOWER, MARGIN, NOUNS, QID, UPPER, WEIGHT, class_names
from dxgb.data.graphs import Graph
from dxgb.data.loading import Reading
from dxgb.data.schema import Array
from dxgb.errors import InputError, listing

BlockSource = Callable[[Graph], Awaitable[Sequence[TaskRef]]]
_OTHER_NAMES = {
    "label": "Pass them as labels=",
    "enable_categorical": "Leave it out: text and category columns always are categories",
    "ref": "Leave it out: validation data needs no bins",
    "max_bin": "It goes in params",
    "nthread": "It goes in params",
    "group": "Give each row's query as qid=",
}


class Dataset:
    """Features with their labels, prepared on the workers by the first call that uses them.

    They stay prepared, with their matrices and the last model's margins, until the `with` block ends,
    `close` is called or the object is collected.

    `data` is a Dask DataFrame or Array, or local pandas, Polars, Arrow, NumPy or SciPy data. `labels` and
    the other per-row fields are collections, local data, or names of columns, which are then not features.
    `classes` makes the labels names of classes: give them all, or "infer". Text labels always are.
    `groups` is for `cv`, which keeps the rows of a group in one fold.
    """

    def __init__(
        self,
        data: Any,
        labels: Any = None,
        *surplus: Any,
        weight: Any = None,
        qid: Any = None,
        base_margin: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        missing: float | None = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Sequence[float] | None = None,
        classes: Sequence[Any] | Literal["infer"] | None = None,
        groups: Any = None,
        **unknown: Any,
    ) -> None:
        if surplus or isinstance(data, Client):
            raise InputError("A Dataset takes no client, and the rest by name: dxgb.Dataset(X, y, weight=w).")
        for name in unknown:
            raise InputError(
                f"Dataset has no argument {name}. {_OTHER_NAMES.get(name, 'See its docstring')}."
            )
        self.data = as_table(data)
        self.classes = _declared(classes)
        self.reading = Reading(
            columns=tuple(self.data.columns) if hasattr(self.data, "columns") else None,
            missing=missing,
            feature_names=None if feature_names is None else list(feature_names),
            feature_types=None if feature_types is None else list(feature_types),
            as_classes=classes is not None,
        )
        self.beside: dict[str, Any] = {}  # the fields that are not columns of the data
        self.add_fields(
            {
                LABEL: labels,
                QID: qid,
                WEIGHT: weight,
                MARGIN: base_margin,
                LOWER: label_lower_bound,
                UPPER: label_upper_bound,
                GROUP: groups,
            }
        )
        self.feature_weights = None if feature_weights is None else self._by_feature(feature_weights)
        self.block_source: BlockSource | None = None
        self._start_unprepared()

    def derive(self, block_source: BlockSource | None) -> Self:
        """Return a data set like this one, whose blocks come from the tasks that `block_source` adds."""
        derived = copy.copy(self)
        derived.block_source = block_source
        derived._start_unprepared()
        return derived

    def with_missing(self, missing: float) -> Self:
        """A data set like this one, in which `missing` stands for a missing value."""
        derived = self.derive(self.block_source)
        derived.reading = replace(self.reading, missing=missing)
        return derived

    def _start_unprepared(self) -> None:
        self.token = uuid.uuid4().hex
        self._releases: dict[Hashable, Callable[[], object]] = {}
        weakref.finalize(self, _release, self._releases).atexit = False

    def add_fields(self, fields: Mapping[str, Any]) -> None:
        """Add per-row fields by name. Each is data, one or more column names, or None."""
        for name, given in fields.items():
            if given is None:
                continue
            if self._names_columns(given):
                self._check_columns(name, column_list(given))
                self.reading = replace(self.reading, named={**self.reading.named, name: given})
            else:
                self.beside[name] = as_column(given, NOUNS[name])

    def has(self, name: str) -> bool:
        return name in self.beside or name in self.reading.named

    @property
    def targets(self) -> list[str]:
        """The names of the labels' columns, if there are several."""
        names = column_list(self.reading.named.get(LABEL)) or getattr(self.beside.get(LABEL), "columns", [])
        return list(map(str, names)) if len(names) > 1 else []

    @property
    def features(self) -> list[Any]:
        """The names of a frame's feature columns: all but the labels and the other fields."""
        fields = set(column_list(*self.reading.named.values()))
        return [column for column in self.reading.columns or () if column not in fields]

    def for_validation(self, data: Any, fields: Mapping[str, Any]) -> Dataset:
        """Return a data set of other rows, read with this one's options.

        `fields` is keyed by the names in `NOUNS`, and its values may be None.
        """
        table, reading = as_table(data), self.reading
        columns = set(getattr(table, "columns", ()))
        fields = self.shared_fields(columns) | {n: given for n, given in fields.items() if given is not None}
        named = [name for name in column_list(*filter(_is_name, fields.values())) if name in columns]
        # Names and types apply by position, and a column that training lacks may be unreadable.
        for features in (self.features, reading.feature_names):
            if features and columns >= set(features):
                wanted = list(dict.fromkeys([*features, *named]))
                table = table if wanted == list(table.columns) else table[wanted]
                break
        dataset = Dataset(
            table,
            missing=reading.missing,
            feature_names=reading.feature_names,
            feature_types=reading.feature_types,
            classes="infer" if reading.as_classes else None,
        )
        dataset.add_fields(fields)
        return dataset

    def shared_fields(self, columns: Set[Any]) -> dict[str, Any]:
        """The fields that validation data with these columns has under the same names."""
        return {
            name: given
            for name, given in self.reading.named.items()
            if name in (QID, MARGIN, LOWER, UPPER) and columns >= set(column_list(given))
        }

    def on_close(self, key: Hashable, release: Callable[[], object]) -> None:
        """Call `release` when this data set is closed or collected, once for each `key`.

        `release` must not refer to the data set, or it would never be collected.
        """
        self._releases[key] = release

    def close(self) -> None:
        """Free what the workers hold. A later call would prepare the data again."""
        _release(self._releases)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        fields = ", ".join(NOUNS[name] for name in NOUNS if self.has(name)) or "no labels"
        return f"<dxgb.Dataset: {type(self.data).__name__} with {fields}>"

    def _names_columns(self, given: Any) -> bool:
        columns = self.reading.columns or ()
        if isinstance(given, list):
            if not 0 < len(given) < len(columns) or not all(isinstance(name, str) for name in given):
                return False
            return is_dask_collection(self.data) or len(given) != len(self.data)
        return isinstance(given, str | int)

    def _by_feature(self, given: Any) -> Array:
        weights = as_column(given, "feature weights")
        for names in (self.reading.feature_names or (), self.features):
            if has_index(weights) and len(weights) == len(names) and set(weights.index) == set(names):
                weights = weights.loc[list(names)]
                break
        if np.isnan(array := np.asarray(weights, np.float32)).any():
            raise InputError("feature_weights has missing values. Give each column a number.")
        return array

    def _check_columns(self, name: str, wanted: list[Any]) -> None:
        if self.reading.columns is None:
            raise InputError(
                f"The {NOUNS[name]} are named as {listing(wanted)}, but an array's columns have no names. "
                "Pass them as an array."
            )
        present = set(self.reading.columns)
        if absent := [column for column in wanted if column not in present]:
            raise InputError(
                f"There is no column {listing(absent)} for the {NOUNS[name]}. "
                f"Choose among {listing(self.reading.columns, 12)}."
            )


def column_list(*fields: Any) -> list[Any]:
    """The columns that fields name. Each is one name, a list of names, or data, which names none."""
    given = [name for each in fields for name in (each if isinstance(each, list) else [each])]
    return [name for name in given if isinstance(name, str | int)]


def _is_name(given: Any) -> bool:
    """Whether a field may be column names. A list is data unless it holds only text."""
    return not isinstance(given, list) or all(isinstance(name, str) for name in given)


def _declared(classes: Any) -> pd.Index | None:
    if isinstance(classes, str) and classes != "infer":
        raise InputError(f'classes is {classes!r}. Pass a list of all the classes, or "infer".')
    if classes is None or isinstance(classes, str):
        return None
    names = class_names(as_column(sorted(classes) if isinstance(classes, Set) else classes, "classes"))
    if names.hasnans or names.has_duplicates:
        raise InputError(f"The classes ({listing(names)}) have a missing or repeated name. Give each once.")
    return names


def _release(releases: dict[Hashable, Callable[[], object]]) -> None:
    while releases:
        releases.popitem()[1]()
