"""What a rank exchanges with the others, beyond what XGBoost does by itself."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xgboost
from xgboost import collective

from dxgb.data.schema import Array
from dxgb.worker.meter import Meter


class PeerLostError(Exception):
    """An exchange gave a wrong sum, as it may when a peer dies."""


class Peers:
    """The collective, from one rank. All ranks must make the same calls in one order, except to `alone`."""

    def __init__(self, meter: Meter) -> None:
        self.count = collective.get_world_size()
        self.leads = collective.get_rank() == 0
        self._meter = meter
        config = xgboost.get_config() | {"verbosity": 0}
        self._outside = ThreadPoolExecutor(1, "dxgb-alone", lambda: xgboost.set_config(**config))

    def close(self) -> None:
        self._outside.shutdown()

    def alone[Result](
        self, function: Callable[..., Result], *arguments: Any, user_code: bool = False
    ) -> Result:
        """Call XGBoost as one process would. The communicator belongs to this thread, so use another."""
        with self._meter.own_work(user_code=user_code):
            if self.count == 1:
                return function(*arguments)
            return self._outside.submit(function, *arguments).result()

    def any(self, flag: bool) -> bool:
        """Whether any rank's flag is set.

        A peer's death can give a wrong sum and no error. If this returns, all sums so far were right.
        """
        present, raised = divmod(int(self.sum(np.array([2**32 + flag], np.int64))[0]), 2**32)
        if present != self.count:
            raise PeerLostError("an allreduce came back incomplete")
        return bool(raised)

    def gather(self, rows: Array, positions: Array, total: int) -> Array:
        """All ranks' rows, each in its place."""
        whole = np.zeros((total, *rows.shape[1:]), rows.dtype)
        whole[positions] = rows
        return self.sum(whole)

    def share(self, value: Any) -> Any:
        """One rank's value, as JSON, for all. The others pass None."""
        text = b"" if value is None else json.dumps(value).encode()
        buffer = np.zeros(self.sum(np.array([len(text)], np.int64))[0], np.uint8)
        buffer[: len(text)] = np.frombuffer(text, np.uint8)
        return json.loads(self.sum(buffer).tobytes() or b"null")

    def sum(self, array: Array) -> Array:
        """The elementwise sum over all ranks."""
        if self.count == 1 or not array.size:
            return array
        return collective.allreduce(array, collective.Op.SUM).reshape(array.shape)
