"""The names of a column's categories: how they are spelled, and when two are the same."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from dxgb.errors import InputError, listing

MAX_CATEGORIES = 1_000_000
FEW_TEXTS = 50  # so few are taken for names, whatever they look like
_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?")  # 007 is a code
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_INTERVAL = re.compile(r"([(\[])([^\s,]+), ([^\s,]+)([)\]])")
_WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0")


def storable(names: pd.Index) -> pd.Index:
    """A model file holds category names as 64-bit integers or as text."""
    array = np.asarray(names.tolist() if names.dtype == object else names)
    kind = array.dtype.kind
    if kind == "i" or (kind == "u" and (array < 2**63).all()):
        return pd.Index(array)
    if kind == "b" or (kind == "f" and (np.abs(array) < 2**63).all() and (array % 1 == 0).all()):
        return pd.Index(array.astype(np.int64))
    return pd.Index(list(map(_spelled, array if kind == "f" else names.tolist())), dtype=object)


def are_text(names: pd.Index) -> bool:
    return bool(names.dtype.kind == "O")


def are_quantities_as_text(names: pd.Index) -> bool:
    return len(names) > FEW_TEXTS and _are_numbers(names) and any("." in name for name in names)


def without_point(name: str) -> str:
    """pandas writes 12 as 12.0 on a day when its column has a gap."""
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


def positions_in(known: pd.Index, seen: pd.Index, what: str) -> Any:
    """Where `known` has each name, as written or else in another spelling, or -1."""
    known, seen = of_one_kind(known, seen, what)
    found = known.get_indexer(seen)
    if are_text(known) and len(lacking := np.flatnonzero(found < 0)):
        spellings = list(map(_spellings, seen[lacking].tolist()))
        candidates = pd.Index(list(chain.from_iterable(spellings)), dtype=object)
        np.maximum.at(found, np.repeat(lacking, list(map(len, spellings))), known.get_indexer(candidates))
    return found


def with_new_names(known: pd.Index, seen: pd.Index, what: str) -> pd.Index:
    """`known`, and after it the names that it lacks."""
    if not len(new := seen[positions_in(known, seen, what) < 0]):
        return known
    if are_text(new) and not are_text(known) and all(_INTEGER.fullmatch(without_point(n)) for n in new):
        new = pd.Index([int(without_point(name)) for name in new]).unique()
    known, new = of_one_kind(known, new, what)
    narrowed = new.astype(known.dtype)
    return _within_limit(known.append(narrowed if narrowed.equals(new) else new), what)


def _spelled(name: Any) -> str:
    """As pandas writes it, but a whole float as the integer that it is in a partition of whole ones."""
    return without_point(str(name)) if isinstance(name, float | np.floating) else str(name)


def _spellings(name: str) -> list[str]:
    """With and without a point on a whole number, or on the edges of an interval from `pandas.cut`."""
    if found := _INTERVAL.fullmatch(name):
        left, low, high, right = found.groups()
        return [f"{left}{a}, {b}{right}" for a in _spellings(low) for b in _spellings(high)]
    return [plain, f"{plain}.0"] if _INTEGER.fullmatch(plain := without_point(name)) else [name]


def _are_numbers(names: Iterable[Any]) -> bool:
    return all(isinstance(name, str) and _NUMBER.fullmatch(name) for name in names)


def _as_text(names: pd.Index) -> pd.Index:
    return names if are_text(names) else pd.Index(list(map(str, names.tolist())), dtype=object)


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
