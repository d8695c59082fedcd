"""Method calls on dxgb's objects in the scheduler and the workers, over Dask's own connections.

`Client.run` would log each call and open a connection for it. It only installs the handler.
"""

import inspect
import pickle
from collections.abc import Awaitable, Callable
from typing import Any

import cloudpickle

HANDLER = "dxgb"


def pack(method: str, *arguments: Any) -> bytes:
    call: bytes = cloudpickle.dumps((method, arguments))
    return call


def unpack(reply: bytes) -> Any:
    succeeded, value = pickle.loads(reply)
    if not succeeded:
        raise value
    return value


def handler_for(target: object) -> Callable[[bytes], Awaitable[bytes]]:
    async def handle(call: bytes) -> bytes:
        try:
            method, arguments = pickle.loads(call)
            result = getattr(target, method)(*arguments)
            return pickle.dumps((True, await result if inspect.isawaitable(result) else result))
        except Exception as error:
            return pickle.dumps((False, error))

    return handle
