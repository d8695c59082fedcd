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
    """Convert category names to what a model file can hold: integers of up to 64 bits, or text."""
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
    """Whether most of the names are dates written as text."""
    if not are_text(names):
        return False
    matches = pc.match_substring_regex(pa.array(names.tolist(), pa.large_string()), f"^({DATE})$")
    return bool(2 * matches.true_count > len(names))


def spelled(name: Any) -> str:
    """Return a category's name as text, the way that pandas writes it.

    A whole float is written as an integer, to match partitions that hold only whole numbers.
    """
    if isinstance(name, float | np.floating) and float(name).is_integer():
        return Numeral(int(name))
    is_number = isinstance(name, int | float | Decimal | np.integer | np.floating) and not isinstance(
        name, bool
    )
    return Numeral(name) if is_number else str(name)


def whole_number(name: str) -> int | None:
    """The integer that a name stands for, or None if it stands for none."""
    if not isinstance(name, Numeral) and not _WHOLE.fullmatch(name):
        return None
    value = Decimal(name)
    return int(value) if value.is_finite() and value == int(value) else None


def without_point(name: str) -> str:
    """Return "12" for "12.0", and any other name unchanged.

    pandas writes 12 as 12.0 whenever its column has a missing value.
    """
    return whole[1] if (whole := _WHOLE_WITH_POINT.fullmatch(name)) else name


def of_one_kind(one: pd.Index, other: pd.Index, what: str) -> tuple[pd.Index, pd.Index]:
    """Return both sets of names as integers or both as text, or raise if they cannot agree.

    Integers become text if the other side has numbers as text, as it must for 2.5.
    """
    if are_text(one) != are_text(other) and _are_numbers(one if are_text(one) else other):
        return _as_text(one), _as_text(other)
    _check_same_kind(one, other, what)
    return one, other


def unite_names(one: pd.Index, other: pd.Index, what: str) -> pd.Index:
    """Return the union of two sets of names: in their order if they are equal, and else sorted."""
    if one.equals(other):
        return one
    _check_same_kind(one, other, what)
    return _within_limit(one.append(other).unique().sort_values(), what)


def unite_categories(one: pd.Index, other: pd.Index, what: str) -> pd.Index:
    """Return the union of two columns' categories, with one spelling for each number.

    The spelling that was text wins, or else the shortest. The order is that of `unite_names`.
    """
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
    """Return the position in `known` of each name in `seen`, or -1, with shape (len(seen),).

    A name that is not there as written may match in another spelling.
    """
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
    """Return the position in `known` of each class in `seen`, or -1, with shape (len(seen),).

    Classes also match as text, because a model stores as text the names that JSON has no type for.
    """
    places = {name: place for place, name in enumerate(known.tolist())}  # here True is 1, unlike in pandas
    found = np.array([places.get(name, -1) for name in seen.tolist()], np.intp)
    if (lacking := found < 0).any():
        found[lacking] = positions_in(_as_text(storable(known)), _as_text(storable(seen[lacking])), "")
    return found


def with_new_names(known: pd.Index, seen: pd.Index, what: str) -> pd.Index:
    """Return `known`, followed by the names in `seen` that it lacks."""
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
    """Map each number among the names to its first spelling."""
    return {Decimal(name): name for name in reversed(list(names)) if _is_number(name)}


def _spellings(name: str) -> list[str]:
    """Return the ways to write a name, with and without ".0" on a whole number.

    The edges of an interval from `pandas.cut` count as numbers too.
    """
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
