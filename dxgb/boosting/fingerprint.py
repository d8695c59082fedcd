"""What a user's function does, as far as that reads the same in another process."""

import hashlib
import logging
import sys
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_DEPTH = 40


def fingerprint(root: Any) -> Any:
    """Its code and the values that it refers to, as JSON. A pickle would hold paths and addresses."""
    followed: dict[int, Any] = {}  # holding them keeps their ids apart

    def describe(thing: Any, depth: int) -> Any:
        if thing is None or isinstance(thing, bool | int | float | str | bytes | np.generic):
            return repr(thing)
        if isinstance(thing, np.ndarray | pd.Series | pd.DataFrame | pd.Index):
            return hashlib.sha256(pd.util.hash_array(np.asarray(thing).ravel()).tobytes()).hexdigest()
        name = thing.__name__ if isinstance(thing, type | ModuleType) else type(thing).__name__
        if not isinstance(thing, tuple | frozenset):  # equal constants may or may not be one object
            if id(thing) in followed:
                return [name, followed[id(thing)][0]]
            followed[id(thing)] = len(followed), thing
        parts = [describe(part, depth - 1) for part in _parts(thing)] if depth else []
        return [name, sorted(parts, key=str) if isinstance(thing, set | frozenset) else parts]

    return describe(root, _DEPTH)


def _parts(thing: Any) -> list[Any]:
    match thing:
        case dict():
            return [*thing, *thing.values()]
        case tuple() | list() | set() | frozenset():
            return list(thing)
        case CodeType():
            return [thing.co_code, thing.co_names, *thing.co_consts]
        case FunctionType():
            cells = [cell.cell_contents for cell in thing.__closure__ or ()]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *cells, *_globals_of(thing)]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case type():
            own = [kind for kind in thing.__mro__ if _is_users(sys.modules.get(kind.__module__))]
            return [value for kind in own for name, value in vars(kind).items() if not name.startswith("__")]
        case ModuleType() | logging.Logger():
            return []
    kind = type(thing)
    slots = [n for k in kind.__mro__ for n, v in vars(k).items() if isinstance(v, MemberDescriptorType)]
    state = [getattr(thing, name, None) for name in slots if not name.startswith("__")]
    return [getattr(thing, "__dict__", None), *state, kind, kind.__call__ if callable(thing) else None]


def _globals_of(function: FunctionType) -> list[Any]:
    """With what it may read from the user's other modules, as in `settings.ALPHA`."""
    if not _is_users(sys.modules.get(function.__module__)):
        return []
    names = _names_in(function.__code__)
    used = [function.__globals__.get(name) for name in names]
    modules = [each for each in used if isinstance(each, ModuleType) and _is_users(each)]
    return used + [vars(module).get(name) for module in modules for name in names]


def _names_in(code: CodeType) -> list[str]:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for each in nested for name in _names_in(each))]


def _is_users(module: ModuleType | None) -> bool:
    """A library's globals are its own state, and not what the user passes in."""
    standard = module is not None and module.__name__.partition(".")[0] in sys.stdlib_module_names
    return not standard and "-packages" not in (getattr(module, "__file__", None) or "")
