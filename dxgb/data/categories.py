"""The names of a column's categories: how they are spelled, and when two are the same."""

import re
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dxgb.errors import InputError, listing
from dxgb.io.spelling import DATE

MAX_CATEGORIES = 1_000_000
FEW_TEXTS = 50  # so few are taken for names, whatever they look like
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]\d{1,3})?")  # 007 is a code
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,99})(\.0)?|-?[1-9](\.[0-9]+)?e\+[0-9]{2,3}")  # as programs print one
_INTERVAL = re.compile(r"([(\[])([^\s,]+), ([^\s,]+)([)\]])")
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0")


class Numeral(str):
    """The name of a category that was a number. Unlike text, it is the same name in any spelling."""

    __slots__ = ()


def storable(names: pd.Index) -> pd.Index:
    """A model file holds category names as 64-bit integers or as text."""
    array = np.asarray(names.tolist() if names.dtype == object else names)
    if names.dtype == object and array.dtype.kind == "f" and array.tolist() != names.tolist():
        array = np.asarray(names)  # floats would round its large integers
    kind = array.dtype.kind
    if kind == "i" or (kind == "u" and (array < 2**63).all()):
        return pd.Index(array)
    if kind == "b" or (kind == "f" and (np.abs(array) < 2**63).all() and (array % 1 == 0).all()):
        return pd.Index(array.astype(np.int64))
    return pd.Index(list(map(spelled, array if names.dtype.kind == "f" else names.tolist())), dtype=object)


def are_text(names: pd.Index) -> bool:
    return bool(names.dtype.kind == "O")


def are_quantities_as_text(names: pd.Index) -> bool:
    return len(names) > FEW_TEXTS and _are_numbers(names) and any("." in name for name in names)


def are_dates(names: pd.Index) -> bool:
    """Whether most of the names are."""
    if not are_text(names):
        return False
    matches = pc.match_substring_regex(pa.array(names.tolist(), pa.large_string()), f"^({DATE})$")
    return bool(2 * matches.true_count > len(names))


def spelled(name: Any) -> str:
    """As pandas writes it, but a whole float as the integer that it is in a partition of whole ones."""
    if isinstance(name, float | np.floating) and float(name).is_integer():
        return Numeral(int(name))
    is_number = isinstance(name, int | float | Decimal | np.integer | np.floating) and not isinstance(
        name, bool
    )
    return Numeral(name) if is_number else str(name)


def whole_number(name: str) -> int | None:
    """The integer that a name stands for, if it does."""
    if not isinstance(name, Numeral) and not _WHOLE.fullmatch(name):
        return None
    value = Decimal(name)
    return int(value) if value.is_finite() and value == int(value) else None


def without_point(name: str) -> str:
    """pandas writes 12 as 12.0 on a day when its column has a missing value."""
    return whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(name)) else name


def of_one_kind(one: pd.Index, other: pd.Index, what: str) -> tuple[pd.Index, pd.Index]:
    """Integers become text where the other side has numbers as text, as it must for 2.5."""
    if are_text(one) != are_text(other) and _are_numbers(one if are_text(one) else other):
        return _as_text(one), _as_text(other)
    _check_same_kind(one, other, what)
    return one, other


def unite_names(one: pd.Index, other: pd.Index, what: str) -> pd.Index:
    """Names keep their order if both sides agree on it, and are sorted if not."""
    if one.equals(other):
        return one
    _check_same_kind(one, other, what)
    return _within_limit(one.append(other).unique().sort_values(), what)


def unite_categories(one: pd.Index, other: pd.Index, what: str) -> pd.Index:
    """As `unite_names`, but a number that is there in several spellings keeps one: text, or the shortest."""
    one, other = of_one_kind(one, other, what)
    if not are_text(one) or Numeral not in set(map(type, names := [*one.tolist(), *other.tolist()])):
        return unite_names(one, other, what)
    texts = {name for name in names if not isinstance(name, Numeral)}
    taken = _by_value(texts)
    numerals = sorted({name for name in names if isinstance(name, Numeral)}, key=lambda n: (len(n), n))
    kept = texts | {name for value, name in _by_value(numerals).items() if value not in taken}
    ordered = one.tolist() if one.equals(other) and len(kept) == len(one) else sorted(kept)
    return _within_limit(pd.Index(ordered, dtype=object), what)


def positions_in(known: pd.Index, seen: pd.Index, what: str) -> Any:
    """Where `known` has each name, as written or else in another spelling, or -1."""
    known, seen = of_one_kind(known, seen, what)
    found = known.get_indexer(seen)
    if are_text(known) and len(lacking := np.flatnonzero(found < 0)):
        names = seen[lacking].tolist()
        by_value = _by_value(known.tolist()) if Numeral in set(map(type, names)) else {}
        spellings = [
            [by_value.get(Decimal(name), name)] if isinstance(name, Numeral) else _spellings(name)
            for name in names
        ]
        candidates = pd.Index(list(chain.from_iterable(spellings)), dtype=object)
        np.maximum.at(found, np.repeat(lacking, list(map(len, spellings))), known.get_indexer(candidates))
    return found


def class_positions(known: pd.Index, seen: pd.Index) -> Any:
    """Where `known` has each class, or -1. A model keeps as text the names that JSON has no type for."""
    places = {name: place for place, name in enumerate(known.tolist())}  # here True is 1, unlike in pandas
    found = np.array([places.get(name, -1) for name in seen.tolist()], np.intp)
    if (lacking := found < 0).any():
        found[lacking] = positions_in(_as_text(storable(known)), _as_text(storable(seen[lacking])), "")
    return found


def with_new_names(known: pd.Index, seen: pd.Index, what: str) -> pd.Index:
    """`known`, and after it the names that it lacks."""
    if not len(new := seen[positions_in(known, seen, what) < 0]):
        return known
    if are_text(new) and not are_text(known):
        integers = [whole_number(name) for name in new]
        if all(number is not None and abs(number) < 2**63 for number in integers):
            new = pd.Index(integers).unique()
    known, new = of_one_kind(known, new, what)
    narrowed = new.astype(known.dtype)
    return _within_limit(known.append(narrowed if narrowed.equals(new) else new), what)


def _by_value(names: Iterable[str]) -> dict[Decimal, str]:
    """For each number among the names, its first spelling."""
    return {Decimal(name): name for name in reversed(list(names)) if _is_number(name)}


def _spellings(name: str) -> list[str]:
    """With and without a point on a whole number, or on the edges of an interval from `pandas.cut`."""
    if found := _INTERVAL.fullmatch(name):
        left, low, high, right = found.groups()
        return [f"{left}{a}, {b}{right}" for a in _spellings(low) for b in _spellings(high)]
    return [name] if (number := whole_number(name)) is None else [str(number), f"{number}.0"]


def _are_numbers(names: Iterable[Any]) -> bool:
    return all(map(_is_number, names))


def _is_number(name: Any) -> bool:
    return isinstance(name, Numeral) or (isinstance(name, str) and _NUMBER.fullmatch(name) is not None)


def _as_text(names: pd.Index) -> pd.Index:
    return names if are_text(names) else pd.Index(list(map(Numeral, names.tolist())), dtype=object)


def _check_same_kind(one: pd.Index, other: pd.Index, what: str) -> None:
    if are_text(one) != are_text(other):
        raise InputError(
            f"The names in {what} are {listing(one[:2])} in one place and {listing(other[:2])} in another. "
            "Cast them all to text, or all to integers."
        )


def _within_limit(names: pd.Index, what: str) -> pd.Index:
    if len(names) > MAX_CATEGORIES:
        raise InputError(
            f"There are more than {MAX_CATEGORIES:,} different values in {what}, too many for categories. "
            "Drop the column, or group its rare values."
        )
    return names
