"""Calling a method of dxgb's plugin in another process, over Dask's own connections.

A call is the method itself, which pickles by its name, with its arguments. So mypy and editors can
follow it. `Client.run` would log each call and open a connection for it, so it only installs the plugins.
"""

import pickle
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate

import cloudpickle

NAME = "dxgb"  # of both plugins, and of their handler
# Resolved in a thread before any call, since unpickling one would import XGBoost on the event loop.
ALL_IMPORTS = "dxgb.client:__name__"

type Method[Plugin, **Arguments, Result] = Callable[Concatenate[Plugin, Arguments], Awaitable[Result]]


def pack[**Arguments](
    method: Method[Any, Arguments, Any], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> bytes:
    call: bytes = cloudpickle.dumps((method, args, kwargs))
    return call


def unpack(reply: bytes) -> Any:
    """The method's result, or its exception raised."""
    succeeded, value = pickle.loads(reply)
    if not succeeded:
        raise value
    return value


def handler_for(plugin: object) -> Callable[[bytes], Awaitable[bytes]]:
    async def handle(call: bytes) -> bytes:
        try:
            method, args, kwargs = pickle.loads(call)
            return pickle.dumps((True, await method(plugin, *args, **kwargs)))
        except Exception as error:
            return pickle.dumps((False, error))

    return handle
