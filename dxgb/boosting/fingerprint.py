"""What a user's function does, as far as that reads the same in another process."""

import hashlib
import logging
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_DEPTH = 8


def fingerprint(thing: Any, depth: int = _DEPTH) -> Any:
    """Its code and the values that it refers to, as JSON. A pickle would hold paths and addresses."""
    if thing is None or isinstance(thing, bool | int | float | str | bytes | np.generic):
        return repr(thing)
    if isinstance(thing, np.ndarray | pd.Series | pd.DataFrame | pd.Index):
        return hashlib.sha256(pd.util.hash_array(np.asarray(thing).ravel()).tobytes()).hexdigest()
    if isinstance(thing, type | ModuleType):
        return thing.__name__
    parts = [fingerprint(part, depth - 1) for part in _parts(thing)] if depth else []
    return [type(thing).__name__, sorted(parts, key=str) if isinstance(thing, set | frozenset) else parts]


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
            # A library's globals are its own state, and not what the user passes in.
            own = "site-packages" not in thing.__code__.co_filename
            used = [thing.__globals__.get(name) for name in thing.__code__.co_names if own]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *cells, *used]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case partial():
            return [thing.func, thing.args, thing.keywords]
    state = {} if isinstance(thing, logging.Logger) else getattr(thing, "__dict__", {})
    return [state, type(thing).__call__ if callable(thing) else None]
