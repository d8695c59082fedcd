"""What a user's function does, as far as that reads the same in another process."""

import copyreg
import hashlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_DEPTH = 40


def fingerprint(root: Any) -> Any:
    """Its code and the values that it reaches, as JSON. A pickle would hold paths and addresses."""
    walk = _Walk()
    found = [walk.describe(root)]
    while members := walk.members_in_use():
        found += [[name, walk.describe(value)] for name, value in members]
    return found


class _Walk:
    """Of the user's classes and modules, only the members count that some code on the way names."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}  # holding each object keeps its id from being reused
        self._names = {"__call__"}
        self._members: list[tuple[str, Any]] = []

    def describe(self, thing: Any, depth: int = _DEPTH) -> Any:
        if thing is None or isinstance(thing, bool | int | float | complex | str | bytes | np.generic):
            return repr(thing)
        if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
            return [thing.shape, str(thing.dtype), hashlib.sha256(thing.tobytes()).hexdigest()]
        name = thing.__name__ if isinstance(thing, type | ModuleType) else type(thing).__name__
        if not isinstance(thing, tuple | frozenset):  # equal constants may or may not be one object
            if id(thing) in self._seen:
                return [name, self._seen[id(thing)][0]]
            self._seen[id(thing)] = len(self._seen), thing
        if isinstance(thing, type | ModuleType):
            self._members += _users_members(thing)
            return name
        if isinstance(thing, CodeType):
            self._names.update(thing.co_names, (text for text in thing.co_consts if isinstance(text, str)))
        return [name, [self.describe(part, depth - 1) for part in _parts(thing)] if depth else []]

    def members_in_use(self) -> list[tuple[str, Any]]:
        """Each is returned once."""
        used = [member for member in self._members if member[0] in self._names]
        self._members = [member for member in self._members if member[0] not in self._names]
        return used


def _parts(thing: Any) -> list[Any]:
    match thing:
        case dict():
            return [*thing, *thing.values()]
        case tuple() | list():
            return list(thing)
        case set() | frozenset():
            return sorted(thing, key=lambda member: getattr(member, "__qualname__", None) or repr(member))
        case np.ndarray() | pd.Index():
            return [thing.shape, *np.asarray(thing, object).ravel()]
        case pd.Series() | pd.DataFrame():
            return [thing.to_numpy(), *map(np.asarray, thing.axes)]
        case CodeType():
            return [thing.co_code, thing.co_names, *thing.co_consts]
        case FunctionType():
            names = _names_in(thing.__code__) if _is_users(sys.modules.get(thing.__module__)) else []
            used = [thing.__globals__.get(name) for name in names]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, thing.__closure__, *used]
        case CellType():
            with suppress(ValueError):  # it is empty
                return [thing.cell_contents]
            return []
        case MethodType():
            return [thing.__func__, thing.__self__]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
    return [type(thing), *_state(thing)]


def _state(thing: Any) -> list[Any]:
    """What a copy would be made from."""
    recipe: Any = None
    with suppress(Exception):  # a lock or an open file, which says nothing about the model
        reducer = copyreg.dispatch_table.get(type(thing))
        recipe = reducer(thing) if reducer else thing.__reduce_ex__(4)
    if isinstance(recipe, tuple):
        return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]
    return [recipe, getattr(thing, "__wrapped__", None)]


def _names_in(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for each in nested for name in _names_in(each))]


def _users_members(holder: type | ModuleType) -> list[tuple[str, Any]]:
    if isinstance(holder, ModuleType):
        return list(vars(holder).items()) if _is_users(holder) else []
    own = [kind for kind in holder.__mro__ if _is_users(sys.modules.get(kind.__module__))]
    return [member for kind in own for member in vars(kind).items()]


def _is_users(module: ModuleType | None) -> bool:
    """A library's globals are its own state, and not what the user passes in."""
    standard = module is not None and module.__name__.partition(".")[0] in sys.stdlib_module_names
    return not standard and "-packages" not in (getattr(module, "__file__", None) or "")
