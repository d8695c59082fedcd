"""A trial allreduce, on a worker."""

import asyncio
import time
from statistics import median

import numpy as np
from xgboost import collective

from dxgb.collective.membership import Invitation, Membership
from dxgb.doctor.checks import LARGE_BYTES
from dxgb.errors import ClusterError
from dxgb.model import messages

_SMALL_BYTES = 2**10


async def take_part(invitation: Invitation, seconds: float) -> tuple[float, float] | ClusterError:
    """It ends by itself, so a doctor that is interrupted leaves nothing waiting."""
    membership = Membership()

    def exchange() -> tuple[float, float] | ClusterError:
        try:
            with messages.messages_to(lambda _: None), membership.joined(invitation):
                return _time_allreduce(_SMALL_BYTES, repeats=21), _time_allreduce(LARGE_BYTES, repeats=3)
        except Exception as error:
            return ClusterError(messages.plain_message(error)[:300])

    exchanging = asyncio.ensure_future(asyncio.to_thread(exchange))
    await asyncio.wait([exchanging], timeout=seconds)
    if exchanging.done():
        return exchanging.result()
    await membership.sever_until(exchanging.done)
    return ClusterError(f"It did not finish within {seconds:g} s")


def _time_allreduce(nbytes: int, repeats: int) -> float:
    ranks, seconds = collective.get_world_size(), []
    for _ in range(repeats):
        mine = np.full(nbytes // 8, collective.get_rank() + 1.0)
        start = time.perf_counter()
        total = collective.allreduce(mine, collective.Op.SUM)
        seconds.append(time.perf_counter() - start)
        if (total != ranks * (ranks + 1) / 2).any():
            raise ClusterError("The sum was wrong")
    return median(seconds)
